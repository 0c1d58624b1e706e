"""Whether a job may cut its files by its own choice, which depends on what its mapper does."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.file_names import are_file_names
from unixmr.runtime.specs import Plan

if TYPE_CHECKING:
    from unixmr.runtime.task.trial import Finding

WHOLE = sys.maxsize  # As the size of splits. It is always right.
MOST_CANDIDATES = 5
_REASONS = {
    "differs": "the mapper gives other lines when its input is cut",
    "fails": "the mapper fails on samples of its input",
    "too slow": "the mapper does not finish even a few records",
    None: "the mapper could not be tried at a cut",
}


class Candidate(NamedTuple):
    """A file that would be cut."""

    file: InputFile
    size: int  # Of its first split.
    # It gives the records around some cuts. None leaves that to `host`, whose own file it is.
    sample: Callable[[], list[bytes] | None] | None
    host: str = ""


class Trial:
    """It is held once: on the first file that would be cut, or else on the first long stream."""

    def __init__(
        self,
        plan: Plan,
        try_mapper: Callable[[Candidate, list[bytes] | None], "Finding | None"],
        warn: Callable[[str], None],
    ) -> None:
        """`try_mapper` gives None if no host can try it, or if the file has no cut after all."""
        self._plan, self._try_mapper, self.warn = plan, try_mapper, warn
        self.is_awaited = plan.cutting != "anywhere"
        self._allows_cuts = not self.is_awaited

    def size_of_splits(self, wanted: int) -> int:
        return wanted if self._allows_cuts else WHOLE

    def hold(self, candidates: Iterable[Candidate]) -> None:
        candidates = list(islice(candidates, MOST_CANDIDATES if self.is_awaited else 0))
        if not candidates:
            return
        why = self._plan.why_whole
        if self._plan.cutting == "after a trial" and not self._plan.framing.sample:
            findings = list(islice(self._findings(candidates), 1))
            if not findings and all(candidate.file.format for candidate in candidates):
                return  # These archives are smaller than they seemed.
            self._allows_cuts = findings == ["same"]
            why = _REASONS.get(findings[0] if findings else None, "")
        self.is_awaited = False
        if why and not self._plan.framing.sample:
            self.warn(
                f"each file is mapped whole, on one core, since {why}; to cut it all the same give"
                " -s, or --header if the mapper needs one"
            )

    def _findings(self, candidates: list[Candidate]) -> Iterator["Finding"]:
        for candidate in candidates:
            sample = candidate.sample() if candidate.sample else None
            if sample and are_file_names(sample[0], os.getcwd()):
                yield "same"  # A trial would act on those files.
            elif (sample or candidate.host) and (finding := self._try_mapper(candidate, sample)):
                yield finding

    def hold_on_a_stream(
        self, file: InputFile, lines: Iterable[bytes], size: int
    ) -> Iterable[bytes]:
        """Returns the same lines."""
        if not self.is_awaited:
            return lines
        from unixmr.runtime.task.trial import sample_of_stream

        sample, lines = sample_of_stream(lines, size, self._plan.framing)
        if sample is not None:
            self.hold([Candidate(file._replace(format=""), size, lambda: sample)])
        return lines
