"""The engine around the C library: buffers, spills and merge passes."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial

from unixmr.runtime.records.blocks import BLOCK_SIZE, Block, Extent, header_for
from unixmr.runtime.records.lines import last_line_start
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import ctypes_bindings as library
from unixmr.runtime.sort.merge_input import MergeSource
from unixmr.runtime.system.disk import FileWriter, TempFolder
from unixmr.runtime.system.pipes import CHUNK
from unixmr.runtime.system.resources import spare_descriptors
from unixmr.runtime.system.threads import Background

NAME = "native"
MAX_BUFFER = 2 << 30  # Entries hold 32-bit offsets.
THREAD_BUFFER = 32 << 20
LONGEST_IN_A_SPAN = 4 << 10  # Spills hold two lines each, outside the memory limit.
MAX_FAN_IN = 1024
SPILL_BLOCK = 256 << 10  # Smaller than others, so that more spills can be merged at once.

Parts = dict[int, MergeSource]

# Memory that has been touched once is much cheaper than fresh memory.
spare_buffers: list[tuple[Order, int, library.Buffer]] = []


def _buffer_for(order: Order, size: int) -> library.Buffer:
    for index, spare in enumerate(spare_buffers):
        if spare[:2] == (order, size):
            return spare_buffers.pop(index)[2]
    return library.Buffer(order, size)


def _span_of(first: Block, last: Block) -> tuple[bytes, bytes] | None:
    first_end, last_start = first[0].index(b"\n"), last_line_start(last[0])
    if max(first_end, len(last[0]) - last_start) > LONGEST_IN_A_SPAN:
        return None
    return first[0][:first_end], last[0][last_start:-1]


def _in_a_row(sources: list[MergeSource], order: Order) -> list[MergeSource] | None:
    """The sources in order if they do not overlap, and so need no merging. Otherwise None."""

    def rank(line: bytes) -> bytes:
        return order.sort_key(line) + (b"" if order.keeps_input_order else line)

    spans = [
        (rank(source.span[0]), rank(source.span[1]), n)
        for n, source in enumerate(sources)
        if source.span
    ]
    spans.sort()
    if len(spans) < len(sources) or any(a[1] >= b[0] for a, b in zip(spans, spans[1:])):
        return None
    return [sources[n] for _, _, n in spans]


def _spill(blocks: Iterable[Block], path: str) -> Parts:
    parts = {}
    with FileWriter(path) as file:
        for part, group in itertools.groupby(blocks, lambda block: block[2]):
            start, widest, seed, first = file.size, 0, 0, None
            for block in group:
                first = first or block
                header, seed = header_for(block, seed)
                file.write(header, block[0], block[1])
                widest = max(widest, len(block[0]))
            extent = Extent(file.path, start, file.size)
            span = _span_of(first or block, block)
            parts[part] = MergeSource(extent.blocks, file.size - start, widest, span=span)
    return parts


def _hold(blocks: Iterable[Block]) -> Parts:
    parts = {}
    for part, group in itertools.groupby(blocks, lambda block: block[2]):
        held = list(group)
        size, span = sum(len(block[0]) for block in held), _span_of(held[0], held[-1])
        parts[part] = MergeSource(partial(iter, held), size, widest=0, span=span)
    return parts


def _merge_at_once(sources: list[MergeSource], order: Order, block_size: int) -> Iterator[Block]:
    return library.merged(order, [source.blocks() for source in sources], block_size)


def merge(
    sources: list[MergeSource], order: Order, memory: int, temp: TempFolder
) -> Iterator[Block]:
    """Merges some sources into files until the rest fit into memory together: the smallest, or
    neighbours where their order matters."""
    if row := _in_a_row(sources, order):
        for source in row:
            yield from source.blocks()
        return
    waiting, descriptors = list(sources), spare_descriptors()
    paths: dict[MergeSource, str] = {}  # The intermediate files that we have made.

    def cost(source: MergeSource) -> int:
        # Under -k the merger also holds two lines with their sort keys.
        needed = source.widest + 4 * (source.widest - SPILL_BLOCK) if order.keys else 0
        share = memory // (descriptors if source.holds_descriptor else MAX_FAN_IN)
        return max(source.widest, needed, share) * 5 // 4

    excess, start = sum(map(cost, sources)) - memory, 0
    while excess > 0 and len(waiting) > 2:
        if not order.keeps_input_order:
            waiting.sort(key=lambda source: source.size)
        if not order.keeps_input_order or start > len(waiting) - 2:
            start = 0
        costs = list(map(cost, waiting[start : start + 2]))
        for more in map(cost, waiting[start + 2 : start + MAX_FAN_IN]):
            # Merge no more than makes the rest fit, since every byte merged here is read twice.
            if sum(costs) + more > memory or sum(costs) - max(costs) >= excess:
                break
            costs.append(more)
        group, path = waiting[start : start + len(costs)], temp.new_path()
        merged = list(_spill(_merge_at_once(group, order, SPILL_BLOCK), path).values())
        for spent in paths.keys() & set(group):
            os.unlink(paths.pop(spent))
        paths |= dict.fromkeys(merged, path)
        waiting[start : start + len(group)] = merged
        excess, start = excess - sum(costs) + sum(map(cost, merged)), start + 1
    yield from _merge_at_once(waiting, order, BLOCK_SIZE)


class _Sorter:
    """Takes chunks of whole lines, then gives blocks in order, within `memory` bytes.

    With several threads, small buffers are sorted while the next one fills, and their
    lines stay in memory until half of it is used.
    """

    def __init__(self, order: Order, memory: int, temp: TempFolder, threads: int = 1) -> None:
        self._order, self._memory, self._temp = order, memory, temp
        self._threads = max(0, min(threads, memory // (2 << 20) - 1)) if threads > 1 else 0
        self._buffer_size, self._room_to_hold = min(memory, MAX_BUFFER), 0
        if self._threads:
            self._room_to_hold = memory // 2
            self._buffer_size = min(THREAD_BUFFER, memory // 2 // (self._threads + 1))
        self._buffer = _buffer_for(order, self._buffer_size)
        self._sorting: deque[tuple[library.Buffer, Background[Parts]]] = deque()
        self._sorted: list[Parts] = []

    def add(self, chunk: bytes) -> None:
        at = 0
        while (at := self._buffer.add(chunk, at)) < len(chunk):
            self._set_aside()

    def _set_aside(self) -> None:
        if not self._threads:
            self._sorted.append(self._empty(self._buffer, hold=False))
            return
        self._room_to_hold -= self._buffer.size()
        work = Background(partial(self._empty, self._buffer, self._room_to_hold >= 0))
        self._sorting.append((self._buffer, work))
        if len(self._sorting) > self._threads:
            self._buffer, oldest = self._sorting.popleft()
            self._sorted.append(oldest.result())
        else:
            self._buffer = library.Buffer(self._order, self._buffer_size)

    def _empty(self, buffer: library.Buffer, hold: bool) -> Parts:
        blocks = buffer.sorted_blocks(SPILL_BLOCK)
        return _hold(blocks) if hold else _spill(blocks, self._temp.new_path())

    def blocks(self) -> Iterator[Block]:
        if not self._sorted and not self._sorting:
            yield from self._buffer.sorted_blocks(BLOCK_SIZE)
            spare_buffers.append((self._order, self._buffer_size, self._buffer))
            return
        last = self._empty(self._buffer, hold=bool(self._threads))
        del self._buffer  # Free its memory for the merge.
        while self._sorting:
            self._sorted.append(self._sorting.popleft()[1].result())
        self._sorted.append(last)
        memory = self._memory * 3 // 8 if self._threads else self._memory
        for part in sorted({part for parts in self._sorted for part in parts}):
            sources = [parts[part] for parts in self._sorted if part in parts]
            for text, counts, _ in merge(sources, self._order, memory, self._temp):
                yield text, counts, part

    def close(self) -> None:
        for _, work in self._sorting:
            work.wait()  # It writes into a folder that is about to be removed.


def sort(
    chunks: Iterable[bytes], order: Order, memory: int, temp: TempFolder, threads: int
) -> Iterator[Block]:
    sorter = _Sorter(order, memory, temp, threads)
    try:
        deque(map(sorter.add, chunks), 0)  # A loop would keep the last chunk, which may be huge.
        yield from sorter.blocks()
    finally:
        sorter.close()


def blocks_of(chunks: Iterable[bytes], order: Order) -> Iterator[Block]:
    return library.merged(order, [((text, b"", 0) for text in chunks)], BLOCK_SIZE)


def free_spare_memory() -> None:
    spare_buffers.clear()


def expand(block: Block) -> Iterator[bytes]:
    return library.expand(block, CHUNK)


count_lines, measure, locate = library.count_lines, library.measure, library.locate
first_disorder, fold, divide = library.first_disorder, library.fold, library.divide
lines_up_to, tally, last_line_first = library.lines_up_to, library.tally, library.last_line_first
tagged, untagged = library.tagged, library.untagged
