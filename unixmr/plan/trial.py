"""Whether a job may cut its files by its own choice, which depends on what its mapper does."""

import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from unixmr.host.inputs.discovery import InputFile
from unixmr.host.seal import Seal
from unixmr.host.specs import Plan
from unixmr.plan.filters.table import treats_each_line_alone

WHOLE = sys.maxsize  # As the size of splits. It is always right.
MAPPED_WHOLE = (
    "the mapper's output depends on earlier lines, so each file is mapped whole, on one core;"
    " to spread files, give --header if it needs or skips one, or --record-lines N for such records"
)


NOT_TRIED = "no host could try the mapper, so each file is mapped whole; -s cuts them regardless"


class FirstLines(NamedTuple):
    file: InputFile
    lines: bytes | None  # None for a host's own file, which that host reads.
    host: str = ""

    @classmethod
    def of(cls, file: InputFile, chunks: Iterable[bytes]) -> "FirstLines":
        from unixmr.host.commands.trial import first_lines

        return cls(file, first_lines(chunks))


class Tolerance(NamedTuple):
    """What the mapper is known to bear."""

    bears_cuts: bool = True
    bears_groups: bool = True
    awaits_trial: bool = False

    @classmethod
    def before_trial(cls, plan: Plan, seal: Seal) -> "Tolerance":
        mapper = plan.stages[0].mapper
        is_users_choice = plan.split_size or plan.framing.is_the_users_choice or plan.hadoop
        if is_users_choice or plan.is_one_stream:
            return cls()
        if not mapper or treats_each_line_alone(seal.lines[mapper]):
            return cls()
        # Under --with-filename files would share the mapper unasked, and grep -n would count on.
        return cls(False, not (plan.with_filename and seal.may_count_lines), awaits_trial=True)

    def size_of_splits(self, wanted: int) -> int:
        return wanted if self.bears_cuts else WHOLE


class Trial(NamedTuple):
    """It is held once: on the first file that would be cut, or else on the first long stream."""

    depends_on_order: Callable[[FirstLines], bool | None]  # None if no host can try the mapper.
    warn: Callable[[str], None]

    def hold(self, known: Tolerance, candidates: Iterable[FirstLines]) -> Tolerance:
        """Takes the first candidate, and that only if the trial is still awaited."""
        if not known.awaits_trial or not (first := next(iter(candidates), None)):
            return known
        verdict = self.depends_on_order(first)
        if verdict is not False:
            self.warn(MAPPED_WHOLE if verdict else NOT_TRIED)
        return known._replace(bears_cuts=verdict is False, awaits_trial=False)
