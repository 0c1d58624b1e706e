"""Decides whether files may be cut without -s, by trying the mapper on samples."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from unixmr.plan.sizing import may_be_cut
from unixmr.plan.sources import WHOLE, Source
from unixmr.runtime.graph import Plan
from unixmr.runtime.sources.file_list_detection import are_file_names
from unixmr.runtime.task_result import TrialResult

MOST_CANDIDATES = 5
_REASONS = {
    "differs": "the mapper gives other lines when its input is cut",
    "fails": "the mapper fails on samples of its input",
    "too slow": "the mapper does not finish even a few records",
    None: "the mapper could not be tried at a cut",
}


class Candidate(NamedTuple):
    """A source that would be cut."""

    source: Source
    size: int  # The size of its first split.
    sample: list[bytes] | None  # The records around some cuts. If None, its host reads them.


class Trial:
    """The trial runs once: on the first file that would be cut, or else the first long stream."""

    def __init__(
        self,
        plan: Plan,
        try_mapper: Callable[[Candidate], TrialResult | None],
        warn: Callable[[str], None],
    ) -> None:
        """`try_mapper` gives None if no host can try it, or if the file has no cut after all."""
        self._plan, self._try_mapper, self.warn = plan, try_mapper, warn
        self.is_awaited = plan.cutting != "anywhere"
        self._allows_cuts = not self.is_awaited and not plan.first.framing.each_file
        self.result: TrialResult | None = None

    def size_of_splits(self, wanted: int) -> int:
        return wanted if self._allows_cuts else WHOLE

    def size_on_hosts(self, wanted: int) -> int:
        """For input that its host cuts as it reads it. The host runs its own trial."""
        return wanted if self._allows_cuts or self._plan.cutting == "after a trial" else WHOLE

    def run_if_due(self, sources: Iterable[Source], size: int, cuts_archives: bool = False) -> None:
        if not self.is_awaited:
            return
        framing = self._plan.first.framing
        cut = list(
            islice(
                (source for source in sources if may_be_cut(source, size, cuts_archives)),
                MOST_CANDIDATES,
            )
        )
        if cut:
            candidates = (Candidate(source, size, source.sample(size, framing)) for source in cut)
            self._decide(candidates, may_have_no_cut=all(source.file.format for source in cut))

    def run_on_a_stream(self, source: Source, lines: Iterator[bytes], size: int) -> Iterator[bytes]:
        """Runs the trial on the stream's start if it is still due, and returns all its lines."""
        if not self.is_awaited:
            return lines
        from unixmr.runtime.task.splittability_trial import sample_of_stream

        sample, lines = sample_of_stream(lines, size, self._plan.first.framing)
        if sample is not None:
            self._decide([Candidate(source, size, sample)], may_have_no_cut=False)
        return lines

    def _decide(self, candidates: Iterable[Candidate], may_have_no_cut: bool) -> None:
        why = self._plan.why_whole
        if self._plan.cutting == "after a trial" and not self._plan.first.framing.sample:
            findings = list(islice(self._findings(candidates), 1))
            if not findings and may_have_no_cut:
                return  # These archives are smaller than they seemed.
            self.result = findings[0] if findings else None
            finding = self.result.finding if self.result else None
            self._allows_cuts, why = finding == "same", _REASONS.get(finding, "")
        self.is_awaited = False
        if why and not self._plan.first.framing.sample:
            self.warn(
                f"each file is mapped whole, on one core, since {why}; to cut it all the same give"
                " -s, or --header if the mapper needs one"
            )

    def _findings(self, candidates: Iterable[Candidate]) -> Iterator[TrialResult]:
        for candidate in candidates:
            source, _, sample = candidate
            if sample and are_file_names(sample[0], os.getcwd()):
                # The input names files, which a trial's mapper would act on.
                yield TrialResult("same")
            elif (sample or source.host or source.file.at_url) and (
                finding := self._try_mapper(candidate)
            ):
                yield finding
