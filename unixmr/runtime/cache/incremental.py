"""A map under --incremental: each segment is taken from the cache, or mapped and cached."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from unixmr.runtime.cache.map_cache import MapCache
from unixmr.runtime.cache.segments import DigestingReader, splits_of
from unixmr.runtime.cache.store import ResultStore
from unixmr.runtime.cache_spec import CacheUse, Segment, Segments
from unixmr.runtime.errors import Changed, Stale
from unixmr.runtime.graph import Edge
from unixmr.runtime.sources.input_ranges import CarryOver, FileRange, Piece, Spooled, spool_file
from unixmr.runtime.sources.mapper_input import path_for_copy
from unixmr.runtime.sources.splitting import Slice
from unixmr.runtime.sources.verified_reading import PieceReader, Reading
from unixmr.runtime.subtasks import Subtask, joined, output_like, summed
from unixmr.runtime.system.disk import TempFolder, remove
from unixmr.runtime.system.resources import lower_threads_priority
from unixmr.runtime.task_result import REUSED_BYTES, Failure, RunInfo, TaskResult, bundle_of
from unixmr.runtime.task_spec import FromPieces, TaskSetting, TaskSpec, ToFile, ToRun

NOT_READ = Reading(0, 0, False)


class MappedSegment(NamedTuple):
    piece: int
    segment: Segment
    path: str  # The path of its run or part.
    result: TaskResult


def _bytes_of(result: TaskResult) -> object:
    outcome = result.outcome
    return outcome.digest if isinstance(outcome, RunInfo) else outcome


def _skip_to(ordinal: int, splits: Iterator[tuple[int, Slice]], piece: Piece) -> Slice:
    for reached, split in splits:
        if reached == ordinal:
            return split
        deque(split.chunks, 0)
    raise Changed(f"{piece.source} changed while the job ran: it was truncated")


def _remove_copy(piece: Piece) -> None:
    if isinstance(piece.content, Spooled):
        remove(piece.content.path)


def _unhashed(setting: TaskSetting) -> TaskSetting:
    """Removes hash partitioning, so that cached runs serve any number of reducers."""

    def unhashed(edge: Edge) -> Edge:
        shuffle = edge.shuffle
        return edge._replace(shuffle=shuffle and shuffle._replace(order=shuffle.order.unhashed()))

    stages = {
        name: stage._replace(inputs=tuple(map(unhashed, stage.inputs)))
        for name, stage in setting.plan.stages.items()
    }
    return setting._replace(plan=setting.plan._replace(stages=stages))


class IncrementalMap:
    def __init__(
        self,
        spec: TaskSpec,
        cache: MapCache,
        use: CacheUse,
        execute: Callable[[TaskSpec], TaskResult],
        bring: Callable[[int], tuple[Piece, Reading | None]],
    ) -> None:
        """`bring` takes a piece's number, and makes that piece readable on this host."""
        assert isinstance(spec.input, FromPieces) and isinstance(spec.output, (ToRun, ToFile))
        self._spec, self._source = spec, spec.input
        self._cache, self._use, self._execute, self._bring = cache, use, execute, bring
        self._temp, self._framing = TempFolder(spec.temp), spec.setting.plan.first.framing
        self._mapped: list[MappedSegment] = []
        self._readings: list[Reading] = []

    def run(self) -> TaskResult:
        # This thread decompresses and digests. It ends with the attempt, so only that is slowed.
        if self._spec.setting.nice:
            lower_threads_priority()
        if not self._use.is_trusted:
            self._cache.distrust()
        for number, piece in enumerate(self._source.pieces):
            for mapped in self._segments(number, piece.after(self._carry())):
                self._mapped.append(mapped)
                if isinstance(failure := mapped.result.outcome, Failure):
                    return summed(self._subtasks())._replace(outcome=failure._replace(piece=number))
        segments: list[list[Segment]] = [[] for _ in self._readings]
        for mapped in self._mapped:
            segments[mapped.piece].append(mapped.segment)
        is_hashed = _unhashed(self._spec.setting) != self._spec.setting
        result = joined(self._subtasks(), self._spec, self._execute, must_sort=is_hashed)
        return result._replace(readings=tuple(self._readings), segments=tuple(map(tuple, segments)))

    def _subtasks(self) -> list[Subtask]:
        return [
            Subtask(mapped.piece, mapped.segment.line, mapped.path, mapped.result)
            for mapped in self._mapped
        ]

    def _carry(self) -> CarryOver | None:
        return self._mapped[-1].result.carry if self._mapped else None

    def _cached(self, number: int, key: str, segment: Segment) -> MappedSegment | None:
        store = ResultStore(self._temp.new_folder())
        if not (result := self._cache.get(key, store)):
            return None
        totals = {**result.totals, REUSED_BYTES: result.totals.get("map input bytes", 0)}
        path = store.path(self._cache.name_of(key))
        return MappedSegment(number, segment, path, result._replace(totals=totals))

    def _segments(self, number: int, piece: Piece) -> Iterator[MappedSegment]:
        segments = self._use.segments[number]
        if segments.known:
            yield from self._known_segments(number, piece, segments)
            return self._readings.append(NOT_READ)  # The digests vouch for the content.
        here, by_master = self._bring(number)
        with PieceReader(here) as reader:
            for ordinal, split in enumerate(splits_of(reader, here, segments.size, self._framing)):
                alone, segment = self._copied(piece, ordinal, split, here)
                key = self._cache.spec.key_of(piece, ordinal, segment)
                yield self._cached(number, key, segment) or MappedSegment(
                    number, segment, *self._map(alone, key)
                )
                _remove_copy(alone)
            self._readings.append(by_master or reader.reading())

    def _known_segments(
        self, number: int, piece: Piece, segments: Segments
    ) -> Iterator[MappedSegment]:
        """Reads the piece only up to the last segment that must be mapped."""
        keys = self._cache.spec.keys_of(piece, segments)
        with contextlib.ExitStack() as stack:
            splits: Iterator[tuple[int, Slice]] | None = None
            for ordinal, (key, segment) in enumerate(zip(keys, segments.known), segments.first):
                cached = self._cached(number, key, segment)
                if cached and key != self._use.check:
                    yield cached
                    continue
                if splits is None:
                    here, _ = self._bring(number)
                    reader = stack.enter_context(PieceReader(here))
                    splits = enumerate(splits_of(reader, here, segments.size, self._framing))
                alone, found = self._copied(piece, ordinal, _skip_to(ordinal, splits, piece), here)
                if found != segment:
                    raise Changed(f"{piece.source} changed while the job ran: it was rewritten")
                yield MappedSegment(number, segment, *self._map(alone, key, cached))
                _remove_copy(alone)

    def _copied(
        self, piece: Piece, ordinal: int, split: Slice, here: Piece
    ) -> tuple[Piece, Segment]:
        """Copies a segment to a piece of its own, so the mapper gets exactly the digested bytes."""
        digested, content = DigestingReader(split, piece.ending), here.content
        if self._framing.whole_files and isinstance(content, FileRange):
            deque(digested, 0)  # Do not copy, as the mapper may use the path. The task verifies it.
        else:
            content = spool_file(path_for_copy(piece, self._temp.new_folder()), digested)
        alone = Piece(
            content, piece.name, piece.label, piece.host, "", piece.ending, split.header_size
        )
        carry = CarryOver(b"", 1) if ordinal else CarryOver(piece.prefix, int(piece.follows_a_cut))
        return alone.after(carry), digested.segment()

    def _map(
        self, piece: Piece, key: str, earlier: MappedSegment | None = None
    ) -> tuple[str, TaskResult]:
        """Maps one segment. If the cached result `earlier` is given, the new one must equal it."""
        store, temp = ResultStore(self._temp.new_folder()), self._temp.new_folder()
        name = self._cache.name_of(key)
        path, may_skip = store.path(name), self._source.may_skip
        if may_skip is not None:
            may_skip = max(0, may_skip - sum(len(mapped.result.skipped) for mapped in self._mapped))
        output = output_like(self._spec, path)
        source, setting = FromPieces([piece], may_skip), _unhashed(self._spec.setting)
        result = self._execute(
            self._spec._replace(setting=setting, input=source, output=output, temp=temp)
        )
        if isinstance(result.outcome, Failure):
            return path, result
        if result.side_outputs:
            os.rename(bundle_of(temp), bundle_of(path))
        if earlier and _bytes_of(earlier.result) != _bytes_of(result):
            self._cache.distrust()  # Drop the cached maps here, since the job may now fail.
            raise Stale(f"{piece.source} now gives other lines")
        store.record(name, result)
        if earlier:
            self._cache.renew(key)
        else:
            self._cache.put(key, store)
        return path, result
