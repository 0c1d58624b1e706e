"""What the table's entries share."""

import getopt
import os
from collections.abc import Sequence


class NotAdmitted(Exception):
    """The command is not known to treat each line alone. Its text says why, as a sentence about it."""


class NotInTable(NotAdmitted):
    """Nothing is known of the program at all."""


class Remembers(NotAdmitted):
    """What it prints for a line depends on other lines."""

    def __init__(self, why: str, group: int = 0) -> None:
        """With `group`, that holds only within each group of so many lines."""
        super().__init__(why)
        self.group = group


class AddsUp(Remembers):
    """It prints totals, which a reducer may be able to add again."""


def options_in(
    words: Sequence[str], short: str, long: Sequence[str] = ()
) -> tuple[list[tuple[str, str]], list[str]]:
    """Options with their values, and operands. `short` and `long` are as getopt takes them."""
    try:
        options, operands = getopt.gnu_getopt(list(words), short, list(long))
    except getopt.GetoptError as error:
        dashes = "-" if len(error.opt) == 1 else "--"
        raise NotAdmitted(f"its option {dashes}{error.opt} is not known to allow that") from None
    # What is short for one of our options, as --version is, may be another one of the program's.
    written = {word.partition("=")[0] for word in words}
    for name in {name for name, _ in options if name.startswith("--")} - written:
        raise NotAdmitted(f"it has an option that only starts like {name}")
    return options, operands


def is_read_once(path: str) -> bool:
    return path == "-" or path.startswith(("/dev/", "/proc/")) or not os.path.isfile(path)


def text_of(path: str) -> str:
    """Of a program that an option names, as it is run."""
    from unixmr.runtime.task.script_cleanup import cleaned

    if is_read_once(path):
        raise NotAdmitted("its program is no plain file")
    try:
        with open(path, "rb") as file:
            return os.fsdecode(cleaned(file.read()))
    except OSError:
        raise NotAdmitted("its program cannot be read") from None
