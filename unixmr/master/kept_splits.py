"""Finds which splits are kept on which hosts, before they become tasks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby

from unixmr.journal.kept import Index
from unixmr.master.cluster import Cluster
from unixmr.master.connection import USUAL_SECONDS
from unixmr.master.splits import MapInput
from unixmr.plan.job import Job
from unixmr.plan.keys import index_key
from unixmr.runtime.errors import Error
from unixmr.runtime.keeping import Keeping
from unixmr.runtime.sources.pieces import Piece, Replica, Segment
from unixmr.runtime.sources.segments import segments_of
from unixmr.runtime.system.disk import SLOWEST_DISK
from unixmr.runtime.system.resources import lower_threads_priority, usable_cores
from unixmr.runtime.system.threads import Background
from unixmr.runtime.worker.questions import DigestPieces
from unixmr.transports.hosts import LOCAL


class Placer:
    """For the input thread. Each host has said what it keeps when it was prepared."""

    def __init__(
        self, job: Job, keeping: Keeping, index: Index, cluster: Cluster, slots: int
    ) -> None:
        self._framing, self._keeping, self._index = job.plan.framing, keeping, index
        self._cluster, members = cluster, cluster.up().values()
        self._kept: dict[str, Mapping[str, int]] = {
            m.name: m.readiness.prepared.kept for m in members
        }
        self._general = [m.name for m in members if m.takes_any_task]
        self._slots = slots
        self._threads = {m.name: max(1, m.readiness.slots) for m in members}
        self._nice, self._unchecked = job.supervision.nice, set(self._kept)
        self.has_kept_maps = any(self._kept.values())

    def placed(self, singles: Iterable[MapInput | None]) -> Iterator[MapInput | None]:
        """Without kept maps, the tasks digest what they read, and nothing is read twice."""
        if not self.has_kept_maps:
            yield from singles
            return
        group: list[MapInput] = []
        for task in filter(None, singles):
            group.append(task)
            if task.spool:  # The next may have to wait for room.
                yield from (*self._placed(group), None)
                group = []
        yield from self._placed(group)

    def _placed(self, singles: list[MapInput]) -> list[MapInput]:
        pieces = [task.pieces[0] for task in singles]
        known = {
            p: found for p in pieces if (found := self._index.get(index_key(p, self._framing)))
        }
        known |= self._digested([piece for piece in pieces if piece not in known])
        tasks = [
            own for task in singles for own in self._by_keeper(task, known.get(task.pieces[0], ()))
        ]
        for host in self._unchecked & {task.keeper for task in tasks}:
            self._unchecked.remove(host)
            _, key, at = min(
                (self._kept[host][key], key, at)
                for at, task in enumerate(tasks)
                if task.keeper == host
                for key in self._keeping.keys_of(task.pieces[0])
            )
            tasks[at] = tasks[at]._replace(check=key)
        return tasks

    def _digested(self, pieces: list[Piece]) -> dict[Piece, tuple[Segment, ...]]:
        by_host = defaultdict(list)
        for piece in pieces:
            is_readable = piece.content and not isinstance(piece.content, Replica)
            if is_readable and (self._kept.get(piece.host) or not piece.host):
                by_host[piece.host].append(piece)
        asked = [(own, Background(partial(self._ask, host, own))) for host, own in by_host.items()]
        return {
            piece: tuple(segments)
            for own, answer in asked
            for piece, segments in zip(own, answer.result(), strict=False)
        }

    def _ask(self, host: str, pieces: list[Piece]) -> list[list[Segment]]:
        threads = self._threads.get(host or LOCAL) or usable_cores()
        if not host:
            if self._nice:
                lower_threads_priority()
            return segments_of(pieces, self._framing, threads)
        seconds = USUAL_SECONDS + 10 * sum(piece.size for piece in pieces) / SLOWEST_DISK
        try:
            return self._cluster.ask(host, DigestPieces(pieces, self._framing, threads), seconds)
        except Error:  # Its tasks meet the same trouble, if it lasts, and say it better.
            return []

    def _by_keeper(self, task: MapInput, segments: tuple[Segment, ...]) -> Iterator[MapInput]:
        """An archive whose segments lie on several hosts becomes several tasks."""
        piece = task.pieces[0]._replace(segments=segments)
        hosts = sorted(task.holders) if task.reach == "pinned" else self._general
        keepers = [
            next((host for host in hosts if key in self._kept.get(host, ())), "")
            for key in self._keeping.keys_of(piece)
        ]
        if not keepers:
            yield task
        first = 0
        for keeper, group in groupby(keepers):
            end = first + len(list(group))
            # Each task unpacks what lies before its segments, which is quicker than mapping it.
            step = end - first if keeper else -(-(end - first) // self._slots)
            for start in range(first, end, step):
                own = piece._replace(
                    segments=segments[start : min(start + step, end)], first_segment=start
                )
                yield task._replace(pieces=[own], keeper=keeper)
            first = end
