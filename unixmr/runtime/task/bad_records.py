"""Finds the records that make a mapper fail, by running it on halves of its input.

A mapper may also fail at random, so the halving only finds suspects. Each must then fail in many
rounds, in each of which a known good input passes. The order in a round is random.
"""

from __future__ import annotations

import contextlib
import random
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from unixmr.runtime.errors import CommandFailed
from unixmr.runtime.sort.sorter import count_lines
from unixmr.runtime.sources.csv_rows import CsvRows, has_rows_of_several_lines, row_ends
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.input_ranges import Piece
from unixmr.runtime.sources.splitting import header_end, ranges
from unixmr.runtime.sources.verified_reading import PieceReader
from unixmr.runtime.system.disk import opened, remove, write_file
from unixmr.runtime.system.reading import read_range
from unixmr.runtime.task.stage_runner import StageRunner

LONGEST_SHOWN = 1 << 20
MOST_EXAMINED = 256 << 20  # This much is read to tell whether the records are CSV rows.

# Random failures blame a good record in at most half of the rounds: 1 in a million for 20.
ROUNDS_TO_SKIP = 20
ROUNDS_TO_NAME = 3
# Where no record passes, the cause may be an outage. These pauses let a short one end.
PAUSE_SECONDS = 0.5

Records = tuple[int, int]


class FailingRecord(NamedTuple):
    start: int
    end: int
    line: int  # The number of lines before it in the piece.
    text: bytes


def always_fails(runner: StageRunner, piece: Piece) -> bool:
    """Tests a whole file. With no good record to compare, it pauses to outlast an outage."""
    for round in range(ROUNDS_TO_SKIP):
        time.sleep(PAUSE_SECONDS if round else 0)
        with contextlib.suppress(CommandFailed), PieceReader(piece) as reader:
            runner.for_trials().try_on(reader, piece)
            return False
    return True


class BadRecordSearch:
    """Searches a decompressed copy of a piece. With a `complaint`, no other failure counts."""

    def __init__(
        self,
        runner: StageRunner,
        piece: Piece,
        decoded: Callable[[Piece], Iterable[bytes]],
        framing: Framing,
        complaint: str = "",
    ) -> None:
        self._complaint = complaint
        self._runner, self._piece, self._framing = runner, piece, framing
        self._path = runner.temp.new_path()
        self._size = write_file(self._path, decoded(piece._replace(drop_header=False)))
        has_header = framing.header or piece.drop_header
        header = self._framing._replace(header=has_header, skip_header=False)
        self._start = header_end(self._read, self._size, header, piece.source)
        self._header = self._start if framing.header else 0
        records = b"".join(self._read(self._start, min(self._size - self._start, MOST_EXAMINED)))
        self._framing = framing.by_content()
        self._has_rows = isinstance(self._framing.rule(records), CsvRows)
        if self._has_rows and not framing.csv and not has_rows_of_several_lines(records):
            # Use plain lines, so that a stray quote does not get good lines skipped too.
            self._framing, self._has_rows = (Framing(), False)
        # A record that has passed, if any has.
        self._harmless: Records = self._start, self._start

    def _read(self, offset: int, length: int) -> Iterator[bytes]:
        with opened(self._path) as fd:
            yield from read_range(fd, offset, length)

    def _fails(self, start: int, end: int) -> bool:
        try:
            records = chain(self._read(0, self._header), self._read(start, end - start))
            self._runner.for_trials().try_on(records, self._piece)
        except CommandFailed as error:
            return self._complaint in str(error)
        if start < end and self._harmless[0] == self._harmless[1]:
            self._harmless = self._record_at(start)
        return False

    def _record_at(self, start: int) -> Records:
        first = ranges(self._read, start, self._size, 1, self._framing, self._piece.source)
        return start, self._records_up_to_a_cut(start, sum(next(first)))[0]

    def _records_up_to_a_cut(self, start: int, end: int) -> list[int]:
        """The ends of the range's records. It may hold several, as cuts avoid backslashes."""
        if not self._has_rows:
            return [end]
        return [start + size for size in row_ends(b"".join(self._read(start, end - start)))]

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
        ends = self._records_up_to_a_cut(start, end)
        return ends[(len(ends) - 1) // 2]

    def _suspects(self, start: int, end: int) -> Iterator[Records]:
        middle = self._middle(start, end)
        if middle == end:
            if self._fails(start, end):
                yield start, end
            return
        left_fails = self._fails(start, middle)
        if left_fails:
            yield from self._suspects(start, middle)
        if not left_fails or self._fails(middle, end):
            yield from self._suspects(middle, end)

    def _can_succeed(self) -> bool:
        """Whether the mapper passes on any of a few records, or on empty input."""
        starts = {self._start, self._middle(self._start, self._size)} - {self._size}
        spans = [*map(self._record_at, sorted(starts)), (self._start, self._start)]
        return not all(self._fails(*span) for span in spans)

    def _convicted(self, suspects: list[Records], rounds: int) -> list[Records] | None:
        """The suspects that fail in every round. None if good input also fails too often."""
        clean_rounds = spoiled_rounds = 0
        while suspects and clean_rounds < rounds:
            harmless = self._harmless
            if harmless[0] == harmless[1] and rounds == ROUNDS_TO_SKIP:
                time.sleep(PAUSE_SECONDS)
            turns = random.SystemRandom().sample([*suspects, harmless], len(suspects) + 1)
            passed = {span for span in turns if not self._fails(*span)}
            if not passed.isdisjoint(suspects):
                # The others may have failed for the same temporary reason, so count again.
                suspects, clean_rounds = [span for span in suspects if span not in passed], 0
            elif passed:
                clean_rounds += 1
            elif (spoiled_rounds := spoiled_rounds + 1) > 3 * rounds:
                return None
        return suspects

    def fails_whole(self) -> bool:
        return self._fails(self._start, self._size)

    def bad_records(self, limit: int, rounds: int) -> list[FailingRecord]:
        """The first records that fail alone, every time. Empty if the mapper fails on anything."""
        if self._start == self._size or not self._can_succeed():
            return []
        suspects = self._suspects(self._start, self._size)
        convicted: list[Records] = []
        while more := list(islice(suspects, limit - len(convicted))):
            if (verdict := self._convicted(convicted + more, rounds)) is None:
                return []
            convicted = verdict
        found, at, lines = [], self._piece.header_size, 0
        for start, end in convicted:
            at, lines = start, lines + sum(map(count_lines, self._read(at, start - at)))
            size = end - start if rounds == ROUNDS_TO_SKIP else min(end - start, LONGEST_SHOWN)
            text = b"".join(self._read(start, size))
            found.append(FailingRecord(start, end, lines, text))
        return found

    def without(self, bad_records: list[FailingRecord]) -> Iterator[bytes]:
        yield from self._read(0, self._header)
        at = self._start
        for bad_record in bad_records:
            yield from self._read(at, bad_record.start - at)
            at = bad_record.end
        yield from self._read(at, self._size - at)
        remove(self._path)
