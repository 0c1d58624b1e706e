"""The driver's side of --incremental: what has been checked, and what each host should go on keeping."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from unixmr.journal.kept import Index, KeptNote
from unixmr.master.cluster import Cluster
from unixmr.master.connection import Connection, ask_all
from unixmr.master.splits import MapInput
from unixmr.plan.job import Job
from unixmr.plan.keys import index_key
from unixmr.runtime.keeping import Keeping, KeptState, KeptUse
from unixmr.runtime.sources.pieces import FileRange, Piece, Segment
from unixmr.runtime.text import host_text
from unixmr.runtime.worker.questions import SettleKept

STALE = (
    "a kept map gives other lines when it runs again, so all input is mapped anew: the mapper"
    " depends on more than its input and the job's files"
)
FINE_TICK, COARSE_TICK = 20 * 10**6, 2 * 10**9  # Of file times, in nanoseconds.


def _has_a_telling_stamp(piece: Piece) -> bool:
    """A file that had only just been written may have changed again within the same tick."""
    content = piece.content
    if not isinstance(content, FileRange) or not content.fallback:
        return True
    ctime = content.stamp.ctime
    return content.fallback.since - ctime > (FINE_TICK if ctime % 10**9 else COARSE_TICK)


class Kept(NamedTuple):
    """What is known of the kept maps when the job starts."""

    keeping: Keeping
    segments: Index
    hosts: set[str]


class IncrementalJob:
    def __init__(self, job: Job, keeping: Keeping) -> None:
        self._job, self.keeping = job, keeping
        earlier = KeptNote.of(keeping.owner)
        self.kept = Kept(keeping, earlier.take_index(), set(earlier.sizes))
        hosts = earlier.hosts | {spec.name: spec.line() for spec in job.supervision.hosts}
        self._note = KeptNote(
            keeping.owner, job.command, job.access.from_any_folder(), hosts, earlier.sizes
        )
        self._note.save()  # So that mr-status --clear finds it all, however the job ends.
        self._is_trusted = True
        self._checks: dict[int, str] = {}
        self._mapped: dict[int, tuple[str, Sequence[Sequence[Segment]]]] = {}

    @property
    def is_checking(self) -> bool:
        return bool(self._checks)

    def expect(self, index: int, task: MapInput) -> None:
        if task.check and self._is_trusted:
            self._checks[index] = task.check

    def use_for(self, index: int) -> KeptUse:
        return KeptUse(self._is_trusted, self._checks.get(index, ""))

    def distrust(self) -> None:
        self._is_trusted, self._checks, self._mapped = False, {}, {}

    def settled(self, index: int) -> None:
        """That map needs no check any more."""
        self._checks.pop(index, None)

    def accepted(self, index: int, host: str, segments: Sequence[Sequence[Segment]]) -> None:
        self._mapped[index] = host, segments

    def finish(self, maps: list[MapInput], cluster: Cluster, warn: Callable[[str], None]) -> None:
        """After a job that has succeeded."""
        wanted: dict[str | None, list[str]] = defaultdict(list)  # None stands for any host.
        index: Index = defaultdict(tuple)
        for number, task in enumerate(maps):
            host, segments = self._mapped.get(number) or (None, [p.segments for p in task.pieces])
            for piece, own in zip(task.pieces, segments, strict=True):
                wanted[host] += self.keeping.keys_of(piece._replace(segments=tuple(own)))
                key = index_key(piece, self._job.plan.framing)
                # A file that is named twice comes twice.
                if key and _has_a_telling_stamp(piece) and len(index[key]) == piece.first_segment:
                    index[key] += tuple(own)

        def settle(connection: Connection) -> KeptState:
            return connection.ask(SettleKept(wanted[connection.name] + wanted[None]))

        states = ask_all(cluster.up().values(), settle)
        for name, state in states.items():
            if state.trouble:
                warn(f"{host_text(name)} could not keep all its maps: {state.trouble}")
        sizes = self._note.sizes | {name: state.size for name, state in states.items()}
        self._note._replace(sizes={name: size for name, size in sizes.items() if size}).save()
        self._note.save_index(index)
