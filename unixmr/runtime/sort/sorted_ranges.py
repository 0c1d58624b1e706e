"""Finds the ranges of plain files whose lines ascend, or descend."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple, Protocol

from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import engine
from unixmr.runtime.system.checksums import crc32
from unixmr.runtime.system.resources import usable_cores
from unixmr.runtime.system.threads import in_turn

FIRST_LOOK = 16 << 10
STEP = 1 << 20  # This many bytes are read at a time.

Direction = Literal["ascending", "descending"]


class CheckedFile(Protocol):
    """An open file that notices when it is changed."""

    fd: int

    @property
    def size(self) -> int: ...
    def read_at_once(self, offset: int, length: int) -> bytes: ...
    def is_untouched(self) -> bool: ...
    def changed(self, how: str) -> Exception: ...


def _ended(text: bytes) -> bytes:
    return text if text.endswith(b"\n") else text + b"\n"


class LineRange(NamedTuple):
    """A range of a file that holds whole lines. The file's last may lack its newline."""

    file: CheckedFile
    start: int
    size: int

    def read(self) -> bytes:
        return _ended(self.file.read_at_once(self.start, self.size))


class ScannedRange(NamedTuple):
    lines: LineRange
    checksum: int

    def read_again(self) -> bytes:
        """The very lines that were scanned, whatever has become of the rest of the file."""
        file, start, size = self.lines
        text = os.pread(file.fd, size, start)
        if len(text) < size:
            raise file.changed("truncated")
        if not file.is_untouched() and crc32(text) != self.checksum:
            raise file.changed("rewritten")
        return _ended(text)


class SortedRange(NamedTuple):
    direction: Direction
    steps: list[ScannedRange]
    first_line: LineRange
    last_line: LineRange

    @property
    def size(self) -> int:
        return sum(step.lines.size for step in self.steps)


def _follows(direction: Direction, text: bytes, order: Order) -> bool:
    return engine.active.first_disorder(order, text, backwards=direction == "descending") < 0


def _direction_of(text: bytes, order: Order, likely: Direction = "ascending") -> Direction | None:
    """Lines that are all equal fit both directions, and get the `likely` one."""
    other: Direction = "ascending" if likely == "descending" else "descending"
    return next(
        (direction for direction in (likely, other) if _follows(direction, text, order)), None
    )


def may_have_sorted_ranges(file: CheckedFile, order: Order) -> bool:
    """A quick test of a few lines. They are taken from the middle, to avoid any header."""
    middle = file.size // 2
    text = file.read_at_once(middle, min(FIRST_LOOK, file.size - middle)).partition(b"\n")[2]
    return order.finds_all_fields(text) and bool(_direction_of(text, order))


def _one_step(direction: Direction, lines: LineRange, text: bytes) -> SortedRange:
    """`text` starts with those lines."""
    first_size = min(text.index(b"\n") + 1, lines.size)
    before_last = text.rfind(b"\n", 0, lines.size - 1) + 1
    first_line = LineRange(lines.file, lines.start, first_size)
    last_line = LineRange(lines.file, lines.start + before_last, lines.size - before_last)
    step = ScannedRange(lines, crc32(memoryview(text)[: lines.size]))
    return SortedRange(direction, [step], first_line, last_line)


def _scan(share: LineRange, order: Order) -> list[SortedRange | LineRange]:
    """Scans STEP bytes at a time. It gives up at a huge line, or if most steps are unsorted."""
    file, at, end = share.file, share.start, share.start + share.size
    found: list[SortedRange | LineRange] = []
    likely: Direction = "ascending"
    in_order = in_disorder = 0
    while at < end and in_disorder <= in_order + 1:
        if end - at <= STEP:
            lines = LineRange(file, at, end - at)
            text = lines.read()
        else:
            text = file.read_at_once(at, STEP)
            lines = LineRange(file, at, text.rfind(b"\n") + 1)
        if not lines.size:
            break
        if direction := _direction_of(text, order, likely):
            found.append(_one_step(direction, lines, text))
            likely, in_order = direction, in_order + 1
        else:
            found.append(lines)
            in_disorder += 1
        at += lines.size
    if at < end:
        found.append(LineRange(file, at, end - at))
    return found


def _goes_on(before: SortedRange, after: SortedRange, order: Order) -> bool:
    if before.direction != after.direction:
        return False
    return _follows(after.direction, before.last_line.read() + after.first_line.read(), order)


def sorted_ranges_of(shares: Iterable[LineRange], order: Order) -> list[SortedRange | LineRange]:
    """The sorted ranges and the lines between them, in input order. A range may span files."""
    scans = (partial(_scan, share, order) for share in shares)
    joined: list[SortedRange | LineRange] = []
    for found in chain.from_iterable(in_turn(scans, usable_cores())):
        last = joined[-1] if joined else None
        if (
            isinstance(last, SortedRange)
            and isinstance(found, SortedRange)
            and _goes_on(last, found, order)
        ):
            last.steps.extend(found.steps)
            joined[-1] = last._replace(last_line=found.last_line)
        else:
            joined.append(found)
    return joined
