"""One map that uses all slots of its host: each split of its input is a subtask.

It is for input that only this host can read and that the master could not cut beforehand: the
output of a command, a large archive, or the files of a host that answered late. Since it stays one
task, it is run again as a whole, and the output of two runs of a command is never mixed.
"""

from __future__ import annotations

import os
import queue
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Union

from unixmr.runtime.protocol import TaskProgress
from unixmr.runtime.sources.input_ranges import Piece, Spooled
from unixmr.runtime.sources.verified_reading import Reading
from unixmr.runtime.subtasks import Subtask, joined, output_like, summed
from unixmr.runtime.system.disk import TempFolder, remove
from unixmr.runtime.system.threads import Background, in_turn
from unixmr.runtime.task_result import Failure, TaskResult, bundle_of
from unixmr.runtime.task_spec import CutSpec, FromPieces, TaskSpec

Launch = Callable[[Union[TaskSpec, CutSpec], Callable[[TaskProgress], None]], TaskResult]


class MustStayWhole(Exception):
    """The trial has shown that cuts change what the mapper prints."""


class CuttingFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class ParallelMap:
    def __init__(
        self,
        spec: TaskSpec,
        slots: int,
        launch: Launch,
        allows_cuts: Callable[[Piece, list[Spooled]], bool],
        report: Callable[[TaskProgress], None],
    ) -> None:
        """`allows_cuts` tries the mapper at the cut between the first two splits of a piece."""
        assert isinstance(spec.input, FromPieces)
        self._spec, self._source, self._slots = spec, spec.input, slots
        self._launch, self._allows_cuts, self._report = launch, allows_cuts, report
        self._temp, self._done = TempFolder(spec.temp), list[Subtask]()
        self._readings: dict[int, Reading] = {}
        self._read, self._stderr = 0, b""

    def run(self) -> TaskResult:
        """The caller must kill what still runs when this returns a failure, or raises."""
        splits = enumerate(
            chain.from_iterable(map(self._splits_of, range(len(self._source.pieces))))
        )
        works = (partial(self._map, ordinal, *split) for ordinal, split in splits)
        for split, subtask in in_turn(works, self._slots):
            if carry := self._done[-1].result.carry if self._done else None:
                _, subtask = self._map(len(self._done), subtask.piece, split.after(carry))
            self._done.append(subtask)
            if isinstance(failure := subtask.result.outcome, Failure):
                return summed(self._done)._replace(outcome=failure._replace(piece=subtask.piece))
            if split.content != self._source.pieces[subtask.piece].content and isinstance(
                split.content, Spooled
            ):
                remove(split.content.path)  # This lets the cutter go on.
            else:
                self._readings.setdefault(subtask.piece, subtask.result.readings[0])
        result = joined(self._done, self._spec, lambda spec: self._launch(spec, lambda _: None))
        readings = tuple(reading for _, reading in sorted(self._readings.items()))
        return result._replace(readings=readings, stderr=self._stderr + result.stderr)

    def _map(self, ordinal: int, number: int, split: Piece) -> tuple[Piece, Subtask]:
        path, temp = self._temp.new_path(), self._temp.new_folder()
        source, output = self._source._replace(pieces=[split]), output_like(self._spec, path)
        spec = self._spec._replace(
            input=source, output=output, temp=temp, subtask=ordinal, is_alone=False
        )
        result = self._launch(
            spec, lambda progress: self._report(progress._replace(read=self._read))
        )
        if result.side_outputs:
            os.rename(bundle_of(temp), bundle_of(path))
        remove(temp)
        is_cut_here = split.content != self._source.pieces[number].content
        self._read += 0 if is_cut_here else split.size
        lines_before = (
            split.first_line - 1 - bool(split.header_size) if is_cut_here and split.content else 0
        )
        return split, Subtask(number, lines_before, path, result)

    def _splits_of(self, number: int) -> Iterator[tuple[int, Piece]]:
        piece = self._source.pieces[number]
        splits: Iterator[Piece] = self._cut(number) if piece.cut_size else iter([piece])
        if piece.cut_size and self._spec.setting.plan.cutting == "after a trial":
            first = list(islice(splits, 2))
            spools = [spool.content for spool in first if isinstance(spool.content, Spooled)]
            if first[1:] and not self._allows_cuts(piece, spools):
                raise MustStayWhole
            splits = chain(first, splits)
        return ((number, split) for split in splits)

    def _cut(self, number: int) -> Iterator[Piece]:
        """Another process cuts, so that the launcher ends an input command if this worker dies."""
        piece, updates = self._source.pieces[number], queue.SimpleQueue["TaskProgress | None"]()
        spec = CutSpec(
            self._spec.setting, self._spec.task.stage, piece, self._slots, self._temp.new_folder()
        )

        def cut() -> TaskResult:
            try:
                return self._launch(spec, updates.put)
            finally:
                updates.put(None)

        cutter, before = Background(cut), self._read
        for progress in iter(updates.get, None):
            self._read = before + progress.read
            yield from filter(None, [progress.split])
        result = cutter.result()
        if isinstance(failure := result.outcome, Failure):
            raise CuttingFailed(failure._replace(piece=number))
        self._readings[number], self._stderr = result.readings[0], self._stderr + result.stderr
