"""What the table's entries share."""

import getopt
import os
from collections.abc import Sequence


class NotAdmitted(Exception):
    """Its text says why, as a sentence about the command."""


def options_in(
    words: Sequence[str], short: str, long: Sequence[str] = ()
) -> tuple[list[tuple[str, str]], list[str]]:
    """Options with their values, and operands. `short` and `long` are as getopt takes them."""
    try:
        return getopt.gnu_getopt(list(words), short, list(long))
    except getopt.GetoptError as error:
        dashes = "-" if len(error.opt) == 1 else "--"
        raise NotAdmitted(f"its option {dashes}{error.opt} is not known to allow that") from None


def is_read_once(path: str) -> bool:
    return path == "-" or path.startswith(("/dev/", "/proc/")) or not os.path.isfile(path)


def text_of(path: str) -> str:
    """Of a program that an option names."""
    if is_read_once(path):
        raise NotAdmitted("its program is no plain file")
    try:
        with open(path, encoding="latin-1", newline="") as file:
            return file.read()
    except OSError:
        raise NotAdmitted("its program cannot be read") from None
