"""mr-shuffle's short cut for files that are mostly in order already, or in the opposite order.

Their sorted ranges are read twice, and never held or spilled. The rest is sorted, and merged in.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from unixmr.runtime.records.blocks import Block
from unixmr.runtime.records.lines import whole_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import engine
from unixmr.runtime.sort.merge_input import MergeSource
from unixmr.runtime.sort.sorted_ranges import (
    STEP,
    LineRange,
    ScannedRange,
    SortedRange,
    may_have_sorted_ranges,
    sorted_ranges_of,
)
from unixmr.runtime.sort.sorter import expand, merge, sort, without_repeats
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.splitting import part_of, ranges, whole_piece
from unixmr.runtime.sources.verified_reading import read_verified
from unixmr.runtime.sources.versioned_file import VersionedFile
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.resources import spare_descriptors, usable_cores

SMALLEST_FILE, SMALLEST_INPUT = 1 << 20, 8 << 20
SHARE = 16 << 20  # One thread scans this many bytes.
MEMORY_OF_A_SORTED_RANGE = 6 * STEP  # With less, a merge by keys would need several passes.


class _Input(NamedTuple):
    """All lines of the files, each in one of the three lists."""

    sorted_ranges: list[SortedRange]
    between: list[LineRange]
    other_files: list[InputFile]
    sorted_ranges_come_first: bool

    @property
    def has_a_rest(self) -> bool:
        return bool(self.between or self.other_files)

    @property
    def is_one_sorted_range(self) -> bool:
        return len(self.sorted_ranges) == 1 and not self.has_a_rest


def _worth_a_scan(files: list[InputFile], order: Order) -> dict[VersionedFile, InputFile]:
    """Opens the files that are large enough and seem to be sorted."""
    opened: dict[VersionedFile, InputFile] = {}
    for file in files:
        if not file.version or file.format or file.size < SMALLEST_FILE:
            continue
        planned = VersionedFile(file.path, file.version, file.source)
        is_the_output_too = os.path.sameopenfile(planned.fd, 1)  # As with `1<> FILE`.
        if not is_the_output_too and may_have_sorted_ranges(planned, order):
            opened[planned] = file
        else:
            planned.close()
        if len(opened) >= spare_descriptors() // 2:
            break
    return opened


def _scanned(
    files: list[InputFile], opened: dict[VersionedFile, InputFile], order: Order
) -> _Input:
    shares = (
        LineRange(file, *span)
        for file in opened
        for span in ranges(file.read, 0, file.size, SHARE, Framing(), file.source)
    )
    found = sorted_ranges_of(shares, order)
    sorted_ranges = [file for file in found if isinstance(file, SortedRange)]
    between = [file for file in found if isinstance(file, LineRange)]
    other_files = list(files)
    for file in opened.values():
        other_files.remove(file)
    come_first = found[: len(sorted_ranges)] == sorted_ranges and files[: len(opened)] == [
        *opened.values()
    ]
    return _Input(sorted_ranges, between, other_files, come_first)


def _can_be_merged(input: _Input, order: Order, memory: int) -> bool:
    if input.is_one_sorted_range:
        return True
    # A merge gives ties to the earlier source, and the unsorted rest is always the last source.
    if order.keeps_input_order and not input.sorted_ranges_come_first:
        return False
    if engine.active.NAME != "native":  # The portable merge copies all sources to files.
        return False
    return len(input.sorted_ranges) <= max(1, memory // MEMORY_OF_A_SORTED_RANGE)


def _ascending(sorted_range: SortedRange) -> Iterator[bytes]:
    if sorted_range.direction == "ascending":
        return map(ScannedRange.read_again, sorted_range.steps)
    return (
        engine.active.last_line_first(step.read_again()) for step in reversed(sorted_range.steps)
    )


def _source(sorted_range: SortedRange) -> MergeSource:
    def blocks() -> Iterator[Block]:
        return ((text, b"", 0) for text in _ascending(sorted_range))

    return MergeSource(blocks, sorted_range.size, STEP)


def _chunks_of(between: list[LineRange], opened: dict[VersionedFile, InputFile]) -> Iterator[bytes]:
    for file, start, size in between:
        assert isinstance(file, VersionedFile)
        piece = part_of(whole_piece(opened[file], Framing()), start, size)
        yield from whole_lines(read_verified(piece), file.source, start)


def if_presorted(
    files: list[InputFile],
    read: Callable[[list[InputFile]], Iterable[bytes]],
    order: Order,
    memory: int,
    temp: TempFolder,
) -> Iterator[bytes] | None:
    """Their sorted bytes, or None if they must be sorted in the usual way."""
    # Without the library, sort(1) sorts by keys faster than we could check them.
    is_slow_to_check = bool(order.keys) and engine.active.NAME != "native"
    size = sum(file.size for file in files)
    if size < SMALLEST_INPUT or is_slow_to_check or any(file.at_url for file in files):
        return None
    opened = _worth_a_scan(files, order)
    input = _scanned(files, opened, order)
    size_of_rest = size - sum(sorted_range.size for sorted_range in input.sorted_ranges)
    memory //= 2  # Half is for the merge, and half for sorting the rest.
    is_of_one_moment = all(file.is_untouched() for file in opened)
    if not (is_of_one_moment and size_of_rest < size / 2 and _can_be_merged(input, order, memory)):
        for file in opened:
            file.close()
        return None

    if input.is_one_sorted_range:
        lines = _ascending(input.sorted_ranges[0])
        if order.unique:
            return expand(without_repeats(engine.active.blocks_of(lines, order)))
        return lines
    sources = list(map(_source, input.sorted_ranges))
    if input.has_a_rest:
        rest = chain(_chunks_of(input.between, opened), read(input.other_files))
        sorting = partial(sort, rest, order, memory, temp, usable_cores())
        sources.append(MergeSource(sorting, size_of_rest))
    return expand(merge(sources, order, memory, temp))
