"""Finds which splits are cached on which hosts, before they become tasks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby

from unixmr.cache.incremental_index import Index, index_key
from unixmr.plan.job import Job
from unixmr.plan.sources import Split
from unixmr.plan.splitter import Header, Item, Splitter
from unixmr.runtime.cache.segments import segments_of
from unixmr.runtime.cache_spec import CacheSpec, Segment, Segments
from unixmr.runtime.errors import Error
from unixmr.runtime.sources.input_ranges import Piece, Replica, UrlRange
from unixmr.runtime.system.disk import SLOWEST_DISK
from unixmr.runtime.system.resources import lower_threads_priority, usable_cores
from unixmr.runtime.system.threads import Background
from unixmr.runtime.worker.requests import DigestPieces
from unixmr.transports.cluster import Cluster
from unixmr.transports.connection import USUAL_SECONDS
from unixmr.transports.hosts import LOCAL


class CachedSplitFinder:
    """Runs in the input thread, once each host has reported its cached maps in `Prepared`."""

    def __init__(
        self, job: Job, spec: CacheSpec, index: Index, cluster: Cluster, splitter: Splitter
    ) -> None:
        self._framing, self._spec, self._index = job.plan.first.framing, spec, index
        self._cluster, self._splitter, members = cluster, splitter, cluster.up().values()
        self._cached = {member.name: member.readiness.prepared.cached for member in members}
        self._general = [member.name for member in members if member.takes_any_task]
        self._threads = {member.name: max(1, member.readiness.slots) for member in members}
        self._nice, self._unchecked = job.cluster_options.nice, set(self._cached)
        self._last_names = {
            (s.digest, entry.name) for entry in index.values() for s in entry.segments
        }

    def placed(self, items: Iterable[Item]) -> Iterator[Item]:
        has_cached_maps, group = any(self._cached.values()), []
        for item in items:
            if isinstance(item, Header):
                yield item
            elif isinstance(item, Split):
                split = item._replace(segments=(Segments(self._splitter.size),))
                if has_cached_maps:
                    group.append(split)
                else:  # With nothing cached, tasks digest as they map, which saves a read.
                    yield split
            elif not group or group[-1].spool:
                # The next spool may have to wait for disk room, so pass on the splits that we hold.
                yield from self._placed(group)
                yield item
                group = []
        yield from self._placed(group)

    def _placed(self, singles: list[Split]) -> list[Split]:
        pieces, size = [split.pieces[0] for split in singles], self._splitter.size
        indexed = ((p, self._index.get(index_key(p, size, self._framing))) for p in pieces)
        known = {piece: found.segments for piece, found in indexed if found}
        known |= self._digested([piece for piece in pieces if piece not in known])
        splits = [
            group
            for split in singles
            for group in self._by_host(split, known.get(split.pieces[0], ()))
        ]
        for host in self._unchecked & {split.cached_on for split in splits}:
            self._unchecked.remove(host)
            *_, key, at = min(self._checks_on(host, splits))
            splits[at] = splits[at]._replace(check=key)
        return splits

    def _checks_on(self, host: str, splits: list[Split]) -> Iterator[tuple[bool, int, str, int]]:
        """Candidates for the one cached map on each host that is run again and compared.

        The smallest wins: renamed files first, as the mapper may use the name, then the oldest.
        """
        for at, split in enumerate(splits):
            if split.cached_on == host:
                [piece], [segments] = split.pieces, split.segments
                for segment, key in zip(
                    segments.known, self._spec.keys_of(piece, segments), strict=True
                ):
                    has_its_name = (segment.digest, piece.name) in self._last_names
                    yield has_its_name, self._cached[host][key], key, at

    def _digested(self, pieces: list[Piece]) -> dict[Piece, tuple[Segment, ...]]:
        by_host = defaultdict(list)
        for piece in pieces:
            is_readable = piece.content and not isinstance(piece.content, (Replica, UrlRange))
            if is_readable and (self._cached.get(piece.stored_on) or not piece.stored_on):
                by_host[piece.stored_on].append(piece)
        asked = [
            (wanted, Background(partial(self._ask, host, wanted)))
            for host, wanted in by_host.items()
        ]
        return {
            piece: tuple(segments)
            for wanted, answer in asked
            for piece, segments in zip(wanted, answer.result(), strict=False)
        }

    def _ask(self, host: str, pieces: list[Piece]) -> list[list[Segment]]:
        threads, size = self._threads.get(host or LOCAL) or usable_cores(), self._splitter.size
        if not host:
            if self._nice:
                lower_threads_priority()
            return segments_of(pieces, size, self._framing, threads)
        seconds = USUAL_SECONDS + 10 * sum(piece.size for piece in pieces) / SLOWEST_DISK
        try:
            return self._cluster.ask(
                host, DigestPieces(pieces, size, self._framing, threads), seconds
            )
        except Error:  # If the error persists, the tasks will hit it and report it better.
            return []

    def _by_host(self, split: Split, known: tuple[Segment, ...]) -> Iterator[Split]:
        """An archive whose segments lie on several hosts becomes several tasks."""
        [piece], whole = split.pieces, split.segments[0]._replace(known=known)
        hosts = sorted(split.holders) if split.reach == "pinned" else self._general
        places = [
            next((host for host in hosts if key in self._cached.get(host, ())), "")
            for key in self._spec.keys_of(piece, whole)
        ]
        if not places:
            yield split
        first, slots = 0, sum(self._threads[host] for host in self._general) or 1
        for host, group in groupby(places):
            end = first + len(list(group))
            # Spread uncached segments over the slots. Each task must decompress the segments before
            # its own, but that is quicker than mapping them.
            step = end - first if host else -(-(end - first) // slots)
            for start in range(first, end, step):
                question = whole._replace(first=start, known=known[start : min(start + step, end)])
                yield split._replace(pieces=[piece], segments=(question,), cached_on=host)
            first = end
