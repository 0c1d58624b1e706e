"""Finds the records that make a mapper fail, by running it on halves of its input."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from unixmr.inputs.cutting import header_end, ranges
from unixmr.inputs.framing import Framing
from unixmr.inputs.pieces import Piece, decode, stored_bytes
from unixmr.sorting.scans import count_lines
from unixmr.stages.process import CommandFailed
from unixmr.stages.stage import Stage
from unixmr.stages.stderr import StderrLog
from unixmr.system.disk import opened, read_range, remove, write_file

LONGEST_SHOWN = 1 << 20


class Culprit(NamedTuple):
    start: int
    end: int
    line: int  # Lines of the piece before it.
    text: bytes


class Search:
    """Works on an unpacked copy of one piece."""

    def __init__(self, stage: Stage, piece: Piece, framing: Framing) -> None:
        self._stage, self._piece, self._framing = stage, piece, framing
        self._path = stage.temp.new_path()
        self._size = write_file(
            self._path, decode(stored_bytes(piece), piece._replace(drop_header=False), framing)
        )
        header = Framing(header=framing.header or piece.drop_header, csv=framing.csv)
        self._start = header_end(self._read, 0, self._size, header, piece.source)
        self._header = self._start if framing.header else 0

    def _read(self, offset: int, length: int) -> Iterator[bytes]:
        with opened(self._path) as fd:
            yield from read_range(fd, offset, length)

    def _fails(self, start: int, end: int) -> bool:
        stage = self._stage
        quiet = stage.context._replace(stderr=StderrLog())
        trial = Stage(stage.commands, stage.order, stage.memory, quiet, stage.temp, stage.dialect)
        try:
            records = chain(self._read(0, self._header), self._read(start, end - start))
            deque(trial.map(records, self._piece), 0)
        except CommandFailed:
            return True
        return False

    def _middle(self, start: int, end: int) -> int:
        """A record's end near the middle; `end` if there is only one record."""
        cut = partial(
            ranges, self._read, start, end, framing=self._framing, source=self._piece.source
        )
        size = end - start
        while size > 1:
            size //= 2
            if (middle := sum(next(cut(size)))) < end:
                return middle
        return end

    def _within(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        middle = self._middle(start, end)
        if middle == end:
            if self._fails(start, end):
                yield start, end
            return
        left_fails = self._fails(start, middle)
        if left_fails:
            yield from self._within(start, middle)
        if not left_fails or self._fails(middle, end):
            yield from self._within(middle, end)

    def _can_succeed(self) -> bool:
        """Some mappers need a record to succeed on, so a few are tried after the empty input."""
        if not self._fails(self._start, self._start):
            return True
        for start in dict.fromkeys([self._start, self._middle(self._start, self._size)]):
            first = ranges(self._read, start, self._size, 1, self._framing, self._piece.source)
            if not all(self._fails(offset, offset + length) for offset, length in islice(first, 1)):
                return True
        return False

    def culprits(self, confirm_first: bool) -> Iterator[Culprit]:
        """In order, each record that fails alone. None if the mapper fails on anything."""
        if self._start == self._size or (
            confirm_first and not self._fails(self._start, self._size)
        ):
            return
        if not self._can_succeed():
            return
        at, lines = self._piece.header, 0
        for start, end in self._within(self._start, self._size):
            at, lines = start, lines + sum(map(count_lines, self._read(at, start - at)))
            yield Culprit(
                start, end, lines, b"".join(self._read(start, min(end - start, LONGEST_SHOWN)))
            )

    def without(self, culprits: list[Culprit]) -> Iterator[bytes]:
        yield from self._read(0, self._header)
        at = self._start
        for culprit in culprits:
            yield from self._read(at, culprit.start - at)
            at = culprit.end
        yield from self._read(at, self._size - at)
        remove(self._path)
