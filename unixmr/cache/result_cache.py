"""All that a job may reuse, behind one interface.

Hosts keep finished tasks in stores of one kind, and verify an entry before they reuse it. --resume
finds entries by the journal and the input's version, and --incremental by the input's digest.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from unixmr.cache.incremental_index import CacheNote, Index, IndexEntry, index_key
from unixmr.cache.keys import input_version
from unixmr.cache.resume import PreviousInvocation, SurvivingResults
from unixmr.journal import record_types as f
from unixmr.outputs.sink import Sink
from unixmr.plan.files_missing_on_hosts import lacking_file
from unixmr.plan.job import Job
from unixmr.plan.sizing import SEGMENT, Sizing
from unixmr.plan.snapshot import Snapshot
from unixmr.plan.sources import Split
from unixmr.plan.splitter import Item, Splitter
from unixmr.runtime.cache_spec import CacheSpec, CacheUse, Segment
from unixmr.runtime.graph import TaskId
from unixmr.runtime.sources.input_ranges import FileRange, Piece
from unixmr.runtime.task_result import PartInfo, RunInfo
from unixmr.runtime.text import host_text
from unixmr.runtime.worker.requests import TrimCache
from unixmr.scheduler import messages as m
from unixmr.transports.cluster import Cluster
from unixmr.transports.connection import LiveHost, ask_all

STALE = (
    "a kept map gives other lines when it runs again, so all input is mapped anew: the mapper"
    " depends on more than its input and the job's files"
)
FINE_TICK, COARSE_TICK = 20 * 10**6, 2 * 10**9  # Resolutions of file times, in nanoseconds.


def _was_at_rest(piece: Piece) -> bool:
    """False if the file was written so recently that a further write might keep its version."""
    content = piece.content
    if not isinstance(content, FileRange) or not content.fallback:
        return True
    ctime = content.version.ctime
    return content.fallback.since - ctime > (FINE_TICK if ctime % 10**9 else COARSE_TICK)


class ResultCache:
    """Other threads may use `earlier`, `spec`, `needed_hosts`, `sizing` and `placer`."""

    def __init__(
        self,
        job: Job,
        snapshot: Snapshot,
        earlier: PreviousInvocation,
        spec: CacheSpec | None = None,
    ) -> None:
        """`spec` is for --incremental, which caches the maps of the first stage."""
        self._job, self._snapshot, self.earlier, self.spec = job, snapshot, earlier, spec
        self.needed_hosts = set(earlier.runs_by_host())
        self._offers: dict[TaskId, tuple[f.ResultAccepted, RunInfo | None]] = {}
        self._listed: dict[str, int] = {}  # The number of maps in each fully listed stage.
        self._is_trusted = True
        self._checks: dict[TaskId, str] = {}
        self._mapped: dict[int, tuple[str, Sequence[tuple[Segment, ...]]]] = {}
        if spec:
            last = CacheNote.of(spec.job)
            self._index = last.take_index()
            self.needed_hosts |= last.sizes.keys()
            hosts = last.hosts | {spec.name: spec.line() for spec in job.cluster_options.hosts}
            self._note = CacheNote(
                spec.job, job.command, job.access.from_any_folder(), hosts, last.sizes
            )
            self._note.save()  # Save now, so that mr-status --clear works even after a crash.

    def caches(self, stage: str) -> bool:
        return bool(self.spec) and stage == self._job.plan.first_map

    # Cutting the input as it was cut before

    def sizing(self, stage: str, sizing: Sizing, slots: int) -> tuple[Sizing, int]:
        if self.caches(stage):
            sizing = Sizing(self._job.plan.split_size or SEGMENT, is_fixed=True)
        if earlier := self.earlier.split_sizes.get(stage):
            return sizing._replace(size=earlier.size), earlier.slots or slots
        return sizing, slots

    def placer(
        self, stage: str, cluster: Cluster, splitter: Splitter
    ) -> Callable[[Iterable[Item]], Iterable[Item]]:
        if not self.spec or not self.caches(stage):
            return iter
        from unixmr.cache.cached_splits import CachedSplitFinder

        return CachedSplitFinder(self._job, self.spec, self._index, cluster, splitter).placed

    # Results from the journal

    def remains(self, members: Mapping[str, LiveHost], output: Sink) -> SurvivingResults:
        prepared = {n: member.readiness.prepared for n, member in members.items()}
        snapshot = self._snapshot.spec

        @cache
        def is_current(host: str, stage: str) -> bool:
            accesses = self.earlier.accesses_of(host, stage)
            is_checked = host in prepared and stage in prepared[host].current_stages
            # A host that is down cannot check its files. If all commands are known ones, that is
            # safe, since the fingerprint covers what they read.
            is_known = host not in prepared and snapshot.hints[stage].is_known
            is_unchanged = is_checked or is_known or not accesses.dependencies
            return is_unchanged and not lacking_file(snapshot, host, stage, accesses)

        def has_part(task: TaskId, part: PartInfo) -> bool:
            return task.stage == self._job.plan.last and output.has(task.ordinal, part)

        return SurvivingResults(
            {name: readiness.verified for name, readiness in prepared.items()}, has_part, is_current
        )

    def offer_map(self, task: TaskId, split: Split, remains: SurvivingResults) -> m.Reused | None:
        if split.check and self._is_trusted:
            self._checks[task] = split.check
        if self.earlier.has_results and (
            offer := self.earlier.offer(task, remains, input_version(split.pieces))
        ):
            self._offers[task] = offer.fact, offer.reused.run
            return offer.reused
        return None

    def offer_reduces(
        self, stage: str, maps: int, remains: SurvivingResults
    ) -> dict[str, m.ReusedStage]:
        """Offers earlier results for the stages after `stage`, once its input has ended."""
        self._listed[stage] = maps
        stages, facts = self.earlier.offer_reduces(self._job.plan, stage, self._listed, remains)
        self._offers |= {task: (fact, None) for task, fact in facts.items()}
        return stages

    def take_offer(self, task: TaskId) -> tuple[f.ResultAccepted, RunInfo | None]:
        return self._offers.pop(task)

    # Cached maps, which --incremental finds by their input's digest

    @property
    def is_checking(self) -> bool:
        return bool(self._checks)

    def use_for(self, task: TaskId, split: Split) -> CacheUse | None:
        if not self.caches(task.stage):
            return None
        return CacheUse(list(split.segments), self._is_trusted, self._checks.get(task, ""))

    def distrust(self) -> None:
        self._is_trusted, self._checks, self._mapped = False, {}, {}

    def end_checks(self, tasks: Iterable[TaskId]) -> None:
        """Stops waiting for the checks of these maps, which have finished or will never run."""
        for task in tasks:
            self._checks.pop(task, None)

    def accepted(self, accept: m.Accept) -> None:
        if self.caches(accept.task.stage):
            self._mapped[accept.task.ordinal] = accept.host, accept.result.segments

    def finish(self, splits: list[Split], cluster: Cluster, warn: Callable[[str], None]) -> None:
        """After a job that has succeeded, hosts drop the maps that it has not used."""
        if not self.spec:
            return
        wanted: dict[str | None, list[str]] = defaultdict(list)  # None stands for any host.
        index: Index = {}
        for ordinal, split in enumerate(splits):
            host, found = self._mapped.get(ordinal) or (
                None,
                [segment.known for segment in split.segments],
            )
            for piece, planned, known in zip(split.pieces, split.segments, found, strict=True):
                wanted[host] += self.spec.keys_of(piece, planned._replace(known=known))
                key = index_key(piece, planned.size, self._job.plan.first.framing)
                before = index[key].segments if key in index else ()
                # An archive may come in several splits, and a file that is named twice comes twice.
                if key and known and _was_at_rest(piece) and len(before) == planned.first:
                    index[key] = IndexEntry(piece.name, before + known)
        states = ask_all(
            cluster.up().values(), lambda c: c.ask(TrimCache(wanted[c.name] + wanted[None]))
        )
        for name, state in states.items():
            if state.trouble:
                warn(f"{host_text(name)} could not keep all its maps: {state.trouble}")
        sizes = self._note.sizes | {name: state.size for name, state in states.items()}
        self._note._replace(sizes={name: size for name, size in sizes.items() if size}).save()
        self._note.save_index(index)
