"""What one command of a pipeline can be, whatever comes before and after it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from unixmr.runtime.graph import Shuffle, Uniq
from unixmr.runtime.records.order import Order
from unixmr.runtime.sources.split_carry_over import StreamRules
from unixmr.shell.filters.splittability import Filter


class Reads(NamedTuple):
    """cat or zcat."""


class Filters(NamedTuple):
    line: str
    traits: Filter


class DropsLines(NamedTuple):
    """It drops the first `lines` lines, as `sed 1d` does."""

    lines: int


class Declared(NamedTuple):
    """The user has said that it treats each line alone."""

    line: str


class Sorts(NamedTuple):
    order: Order
    checks_fields: bool = False


class Randomizes(NamedTuple):
    """shuf, or mr-shuffle --random."""

    seed: int | None = None
    limit: int | None = None


class Deduplicates(NamedTuple):
    """awk that keeps each key's first line. These are FirstOfEachKey's programs as commands."""

    keys: str
    action: str


class Uniques(NamedTuple):
    line: str
    uniq: Uniq
    ignores_case: bool


class ReducesByKey(NamedTuple):
    """The user has said that it treats each key alone, or it is a built-in."""

    line: str
    order: Order
    per_key: bool


class Merges(NamedTuple):
    """join, comm or sort -m. Each of its operands is a <(...) or stdin."""

    line: str  # It reads the first operand on stdin, and the others from $MR_INPUT_2 and so on.
    operands: list[int | None]  # The number of a <(...), or None for stdin.
    # Given how the operands are sorted, it says how to shuffle each, or raises.
    fit: Callable[[list[Shuffle]], list[Shuffle]]


class TakesHeadOrTail(NamedTuple):
    """head or tail. It runs on each part, and again on what they give."""

    line: str
    is_head: bool
    number: int
    counts_lines: bool = True


class Counts(NamedTuple):
    """wc or grep -c. It runs on each part, and the counts are added up."""

    line: str
    columns: int = 1
    is_wc: bool = False


class AddsInParts(NamedTuple):
    """awk that keeps totals. These are the programs of Sums as command lines."""

    line: str
    fallback: str
    last_step: str
    stream: StreamRules


class Unknown(NamedTuple):
    why: str
    may_be_declared: bool = False  # Whether to suggest mr-map -j auto: it may be a filter.


Kind = (
    Reads | Filters | DropsLines | Declared | Sorts | Randomizes | Deduplicates | Uniques
    | ReducesByKey | Merges | TakesHeadOrTail | Counts | AddsInParts | Unknown
)  # fmt: skip


class PipeCommand(NamedTuple):
    text: str
    kind: Kind
    files: Sequence[str] = ()  # The files that it reads in place of stdin.
    formats: tuple[str, ...] = ("",)  # The compressions that those may have. "" means none.
    names_files: bool = False  # Whether it treats each file by itself, and prints its name.
    needs_ended_files: bool = False  # Whether it would notice a file without its last newline.
    gives_the_status: bool = False  # Whether bash would exit with its status.
