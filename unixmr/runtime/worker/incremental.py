"""A map under --incremental: each segment is taken from the kept maps, or mapped and kept."""

from __future__ import annotations

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from unixmr.runtime.errors import Changed, Stale
from unixmr.runtime.folders.versions import joined_accesses
from unixmr.runtime.keeping import KeptUse
from unixmr.runtime.outcomes import (
    REUSED_BYTES,
    BadRecord,
    Counters,
    Failure,
    PartInfo,
    RunInfo,
    SideOutputs,
    TaskResult,
    bundle_of,
)
from unixmr.runtime.sources.cutting import Slice
from unixmr.runtime.sources.feeding import path_for_copy
from unixmr.runtime.sources.formats import below_header
from unixmr.runtime.sources.pieces import Piece, Segment, Spooled, spool_file
from unixmr.runtime.sources.readings import PieceReader, Reading
from unixmr.runtime.sources.segments import Digested, splits_of
from unixmr.runtime.specs import FromPieces, JoinRuns, RunHere, Setting, TaskSpec, ToFile, ToRun
from unixmr.runtime.system.disk import TempFolder, remove
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.system.resources import lower_threads_priority
from unixmr.runtime.task.stderr import add_counters
from unixmr.runtime.worker.kept_maps import KeptMaps
from unixmr.runtime.worker.shelf import Shelf, link_or_copy

NOT_READ = Reading(0, 0, False)


class Mapped(NamedTuple):
    piece: int
    segment: Segment
    path: str  # Of its run or part.
    result: TaskResult


def _bytes_of(result: TaskResult) -> object:
    outcome = result.outcome
    return outcome.digest if isinstance(outcome, RunInfo) else outcome


def _unhashed(setting: Setting) -> Setting:
    """Kept runs are not divided, so that they serve any number of reducers."""
    first, *later = setting.plan.stages
    if later and (shuffle := later[0].shuffle):
        later[0] = later[0]._replace(shuffle=shuffle._replace(order=shuffle.order.unhashed()))
    return setting._replace(plan=setting.plan._replace(stages=(first, *later)))


class IncrementalMap:
    def __init__(
        self,
        spec: TaskSpec,
        kept: KeptMaps,
        use: KeptUse,
        execute: Callable[[TaskSpec], TaskResult],
        bring: Callable[[int], tuple[Piece, Reading | None]],
    ) -> None:
        """`bring` makes a piece readable here, by its number."""
        assert isinstance(spec.input, FromPieces) and isinstance(spec.output, (ToRun, ToFile))
        self._spec, self._source, self._output = spec, spec.input, spec.output
        self._kept, self._use, self._execute, self._bring = kept, use, execute, bring
        self._temp = TempFolder(spec.temp)
        self._mapped: list[Mapped] = []
        self._readings: list[Reading] = []

    def run(self) -> TaskResult:
        if self._spec.setting.nice:  # This thread unpacks and digests, and ends with the attempt.
            lower_threads_priority()
        if not self._use.is_trusted:
            self._kept.distrust()
        for number, piece in enumerate(self._source.pieces):
            for mapped in self._segments(number, piece):
                self._mapped.append(mapped)
                if isinstance(failure := mapped.result.outcome, Failure):
                    return self._summed()._replace(outcome=failure._replace(piece=number))
        segments: list[list[Segment]] = [[] for _ in self._readings]
        for mapped in self._mapped:
            segments[mapped.piece].append(mapped.segment)
        return self._summed()._replace(
            outcome=self._joined(),
            left=self._joined_side_outputs(),
            readings=tuple(self._readings),
            segments=tuple(map(tuple, segments)),
        )

    def _lent(self, number: int, key: str, segment: Segment) -> Mapped | None:
        shelf = Shelf(self._temp.new_folder())
        if not (result := self._kept.lend(key, shelf)):
            return None
        totals = {**result.totals, REUSED_BYTES: result.totals.get("map input bytes", 0)}
        return Mapped(
            number, segment, shelf.path(self._kept.name_of(key)), result._replace(totals=totals)
        )

    def _segments(self, number: int, piece: Piece) -> Iterator[Mapped]:
        """The piece is read only as far as some segment is not kept."""
        keys = self._kept.keeping.keys_of(piece)
        lent = [self._lent(number, key, segment) for key, segment in zip(keys, piece.segments)]
        to_map = [n for n, key in enumerate(keys) if not lent[n] or key == self._use.check]
        reading = NOT_READ  # Its digests vouch for a piece that has them.
        if to_map or not keys:
            here, by_master = self._bring(number)
            with PieceReader(here) as reader:
                splits = splits_of(reader, here, self._spec.setting.plan.framing)
                stop = piece.first_segment + to_map[-1] + 1 if keys else None
                for n, split in enumerate(islice(splits, stop), -piece.first_segment):
                    if keys and n not in to_map:
                        deque(split.chunks, 0)
                    elif keys:
                        lent[n] = self._of_split(number, n, split, lent[n], here, reader)
                    else:
                        yield self._of_split(number, n, split, None, here, reader)
                    if (
                        keys
                        and n >= 0
                        and (mapped := lent[n])
                        and isinstance(mapped.result.outcome, Failure)
                    ):
                        break
                reading = NOT_READ if keys else by_master or reader.reading()
        for mapped in lent:
            if not mapped:
                raise Changed(f"{piece.source} changed while the job ran: it was truncated")
            yield mapped
        self._readings.append(reading)

    def _of_split(
        self,
        number: int,
        n: int,
        split: Slice,
        earlier: Mapped | None,
        here: Piece,
        reader: PieceReader,
    ) -> Mapped:
        """For the piece's nth segment. `earlier` is what was kept of it, if it is to be checked."""
        piece, keeping, digested = self._source.pieces[number], self._kept.keeping, Digested(split)
        if self._spec.setting.plan.framing.whole_files and reader.file:
            deque(digested, 0)  # The mapper may look at its path, and checks that it is the same.
            content = here.content
        else:  # It is copied, so that the mapper gets the very bytes that were digested.
            content = spool_file(path_for_copy(piece, self._temp.new_folder()), digested)
        segment, place = digested.segment(), piece.first_segment + n
        if piece.segments and segment != piece.segments[n]:
            raise Changed(f"{piece.source} changed while the job ran: it was rewritten")
        key = keeping.key_of(piece, place, segment)
        mapped = None if piece.segments else self._lent(number, key, segment)
        if not mapped:
            alone = Piece(content, piece.name, piece.label, piece.host, header=split.header)
            alone = alone._replace(
                copied_from=piece.copied_from,
                ending=piece.ending,
                follows_a_cut=keeping.follows(piece, place),
            )
            mapped = Mapped(number, segment, *self._map(alone, key, earlier))
        if isinstance(content, Spooled):
            remove(content.path)
        return mapped

    def _map(self, piece: Piece, key: str, earlier: Mapped | None) -> tuple[str, TaskResult]:
        shelf, name, temp = (
            Shelf(self._temp.new_folder()),
            self._kept.name_of(key),
            self._temp.new_folder(),
        )
        path, may_skip = shelf.path(name), self._source.may_skip
        if may_skip is not None:
            may_skip = max(0, may_skip - sum(len(mapped.result.skipped) for mapped in self._mapped))
        output = (
            ToRun(path, self._output.samples)
            if isinstance(self._output, ToRun)
            else ToFile(path, True)
        )
        source, setting = FromPieces([piece], may_skip), _unhashed(self._spec.setting)
        result = self._execute(
            self._spec._replace(setting=setting, input=source, output=output, temp=temp)
        )
        if isinstance(result.outcome, Failure):
            return path, result
        if result.left:
            os.rename(bundle_of(temp), bundle_of(path))
        if earlier and _bytes_of(earlier.result) != _bytes_of(result):
            self._kept.distrust()  # Even if the job fails now.
            raise Stale(f"{piece.source} now gives other lines")
        shelf.record(name, result)
        if earlier:
            self._kept.renew(key)
        else:
            self._kept.keep(key, shelf)
        return path, result

    # All segments as one task

    def _summed(self) -> TaskResult:
        totals, counters, skipped = Counter[str](), Counters(), []
        for piece, segment, _, result in self._mapped:
            totals.update(result.totals)
            add_counters(counters, result.counters)
            skipped += [
                BadRecord(piece, segment.line + bad.line, bad.text) for bad in result.skipped
            ]
        stderr = b"".join(mapped.result.stderr for mapped in self._mapped)
        result = TaskResult(None, dict(totals), counters, stderr, tuple(skipped))
        return result._replace(
            accesses=joined_accesses(mapped.result.accesses for mapped in self._mapped),
            has_matched=any(mapped.result.has_matched for mapped in self._mapped),
            jq_status=self._mapped[-1].result.jq_status if self._mapped else 0,
            replaces_stderr=any(mapped.result.replaces_stderr for mapped in self._mapped),
        )

    def _joined(self) -> RunInfo | PartInfo:
        target, (first, *others) = self._output.path, self._mapped
        if isinstance(self._output, ToFile):  # Never a link: the user may change it.
            chunks = chain.from_iterable(read_file(mapped.path) for mapped in self._mapped)
            part = spool_file(target, below_header(self._output.header, chunks))
            return PartInfo(part.size, part.crc32)
        runs = [run for own in self._mapped if isinstance(run := own.result.outcome, RunInfo)]
        if not others and _unhashed(self._spec.setting) == self._spec.setting:
            link_or_copy(first.path, target)
            return runs[0]._replace(name=os.path.basename(target))
        source = JoinRuns([RunHere(mapped.path) for mapped in self._mapped])
        joined = self._execute(
            self._spec._replace(input=source, temp=self._temp.new_folder())
        ).outcome
        if isinstance(joined, Failure):
            raise joined.as_error()
        assert isinstance(joined, RunInfo)
        return joined._replace(has_key_fields=any(run.has_key_fields for run in runs))

    def _joined_side_outputs(self) -> SideOutputs | None:
        lefts = [
            (n, own.path, own.result.left) for n, own in enumerate(self._mapped) if own.result.left
        ]
        if not lefts:
            return None
        contents = chain.from_iterable(read_file(bundle_of(path)) for _, path, _ in lefts)
        return SideOutputs(
            tuple(file._replace(piece=n) for n, _, left in lefts for file in left.files),
            spool_file(bundle_of(self._spec.temp), contents).crc32,
            tuple(file for _, _, left in lefts for file in left.removed),
        )
