"""What the driver has done in other threads. They ask the cluster, and post events."""

import queue
from collections.abc import Callable, Mapping
from functools import cache, partial

from unixmr.master import events as e
from unixmr.master.cluster import Cluster
from unixmr.master.connection import USUAL_SECONDS
from unixmr.master.incremental import Kept
from unixmr.master.pacing import Window, batches
from unixmr.master.resume import Earlier
from unixmr.master.splits import as_one_input, grouped, single_inputs
from unixmr.master.survey import Surveyor, try_mapper
from unixmr.plan.job import Job
from unixmr.plan.sources import Source
from unixmr.plan.splitting import Grouping
from unixmr.plan.trial import Trial
from unixmr.runtime.errors import ON_WARNING, Unreachable
from unixmr.runtime.sources.readings import ReadPiece, verify
from unixmr.runtime.system.disk import SLOWEST_DISK, TempFolder
from unixmr.runtime.system.threads import start_thread
from unixmr.runtime.worker.questions import VerifyReadings

Mailbox = queue.SimpleQueue[e.DriverEvent]


class BackgroundWork:
    def __init__(self, job: Job, cluster: Cluster, temp: TempFolder, mail: Mailbox) -> None:
        self._job, self._cluster, self._temp, self._mail = job, cluster, temp, mail

    def find_input(
        self, sources: list[Source], earlier: Earlier, kept: Kept | None, window: Window
    ) -> None:
        """Posts Surveyed, then SplitsFound any number of times, and AllSplitsFound."""
        self._in_thread(partial(self._find_input, sources, earlier, kept, window))

    def verify(self, readings: list[ReadPiece]) -> None:
        """Of one file. Posts FileVerified."""
        self._in_thread(partial(self._verify, readings))

    def _in_thread(self, work: Callable[[], e.DriverEvent]) -> None:
        def post() -> None:
            try:
                self._mail.put(work())
            except BaseException as error:
                self._mail.put(e.ThreadFailed(error))

        start_thread(post)

    def _miss(self, hosts: frozenset[str], reasons: Mapping[str, str]) -> None:
        self._mail.put(e.InputsMissing(hosts, reasons))

    def _warn(self, text: str) -> None:
        self._mail.put(e.Notice(text))

    def _find_input(
        self, sources: list[Source], earlier: Earlier, kept: Kept | None, window: Window
    ) -> e.DriverEvent:
        job, cluster = self._job, self._cluster
        ON_WARNING.set(cache(self._warn))  # A file may be read for the trial and again.
        trial = Trial(job.plan, partial(try_mapper, cluster), self._warn)
        surveyor = Surveyor(job, sources, cluster, trial, self._temp, self._warn, self._miss)
        needed = set(earlier.runs_by_host()) | (kept.hosts if kept else set())
        survey = surveyor.survey(needed, earlier.split_size)
        self._mail.put(e.Surveyed(survey))
        singles = single_inputs(job, sources, survey, trial, self._temp)
        singles = as_one_input(singles, job.plan, self._warn)
        if kept:
            from unixmr.master.kept_splits import Placer

            placer = Placer(job, kept.keeping, kept.segments, cluster, survey.readers.slots)
            singles = placer.placed(singles)
        grouping = Grouping.of(
            job.plan, survey.sizing.size, survey.file_count, survey.readers.slots
        )
        for batch in batches(grouped(singles, grouping), window):
            self._mail.put(e.SplitsFound(batch))
        return e.AllSplitsFound()

    def _verify(self, readings: list[ReadPiece]) -> e.DriverEvent:
        piece, patience = readings[0].piece, 2 * self._job.access.patience
        seconds = USUAL_SECONDS + sum(reading.size for _, reading in readings) / SLOWEST_DISK
        try:
            if piece.host:
                self._cluster.ask(piece.host, VerifyReadings(readings), seconds, patience)
            else:
                verify(readings)
        except Unreachable as error:
            doubt = f"{piece.source} changed, and cannot be checked: {error}"
            return e.FileVerified(piece.host, doubt)
        return e.FileVerified(piece.host)
