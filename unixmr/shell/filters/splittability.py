"""What the table says of a command: that it is a filter, or why it is not."""

import getopt
import os
from collections.abc import Sequence
from typing import NamedTuple

from unixmr.runtime.sources.framing import Boundaries
from unixmr.runtime.sources.split_carry_over import StreamRules
from unixmr.runtime.system.disk import is_made_by_the_kernel


class Filter(NamedTuple):
    """A command that gives the same bytes for a stream as for its pieces, one after the other."""

    files: Sequence[str] = ()  # The files that it reads in place of stdin.
    keeps_a_line: bool = False  # Whether nonempty input always gives some output.
    squeezes: bool = False  # Whether it turns several line ends into one.
    boundaries: Boundaries = "lines"  # Where its input may be cut.
    # Unless both have their defaults, only mr-pipe can spread it, as its splits form one stream.
    ends_lines: bool = True  # If not, a split's output may end inside a line.
    stream: StreamRules = StreamRules()


class NotSplittable(Exception):
    """The command is not known to treat each line alone. The message says why, as in "it ..."."""

    def __init__(self, why: str, in_a_stream: Filter | None = None) -> None:
        """`in_a_stream` says how mr-pipe can spread it all the same."""
        super().__init__(why)
        self.in_a_stream = in_a_stream


class NotInTable(NotSplittable):
    """Nothing is known of the program at all."""


class Remembers(NotSplittable):
    """What it prints for a line depends on other lines."""

    @property
    def group(self) -> int:
        """N if it remembers only within each group of N lines, and otherwise 0."""
        traits = self.in_a_stream
        is_only_grouped = traits and traits.ends_lines and not traits.stream.counted
        return traits.stream.group if traits and is_only_grouped and traits.stream.group > 1 else 0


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
        raise NotSplittable(f"its option {dashes}{error.opt} is not known to allow that") from None
    # Refuse abbreviations: getopt would read --version as --version-sort, and sort would not.
    written = {word.partition("=")[0] for word in words}
    for name in sorted({name for name, _ in options if name.startswith("--")} - written):
        raise NotSplittable(f"it has an option that only starts like {name}")
    return options, operands


def is_read_once(path: str) -> bool:
    return path == "-" or is_made_by_the_kernel(path) or not os.path.isfile(path)


def text_of(path: str) -> str:
    """The text of a script file as it will be run, without CRLF or a BOM."""
    from unixmr.runtime.task.script_normalization import cleaned

    if is_read_once(path):
        raise NotSplittable("its program is no plain file")
    try:
        with open(path, "rb") as file:
            return os.fsdecode(cleaned(file.read()))
    except OSError:
        raise NotSplittable("its program cannot be read") from None
