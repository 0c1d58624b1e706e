"""The first lines of an order, found without sorting all the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from unixmr.runtime.records.blocks import Block, encode_counts, lines_and_counts
from unixmr.runtime.records.lines import join_lines, last_line_start
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import engine
from unixmr.runtime.sort.sorter import expand, measure, sort
from unixmr.runtime.system.disk import TempFolder

FIRST_ROUND = 256 << 10


def first_of(blocks: Iterable[Block], wanted: int) -> Iterator[Block]:
    """The same blocks up to that many lines, repeats counted."""
    for block in blocks:
        if (records := measure(block, 0)[0]) < wanted:
            wanted -= records
            yield block
            continue
        lines, counts = [], []
        for line, count in zip(*lines_and_counts(block)):
            if wanted:
                lines.append(line)
                counts.append(min(count, wanted))
                wanted -= counts[-1]
        if lines:
            yield join_lines(lines), encode_counts(counts), block[2]
        return


def contenders(
    chunks: Iterable[bytes], order: Order, wanted: int, memory: int, temp: TempFolder
) -> Iterator[bytes]:
    """Drops lines that cannot be among the first `wanted`. Equal keys keep their order."""
    held: list[bytes] = []
    size, next_round, chunks = 0, FIRST_ROUND, iter(chunks)
    last: bytes | None = None  # The last of the best `wanted` lines so far.
    for chunk in chunks:
        if lines := chunk if last is None else engine.active.lines_up_to(order, chunk, last):
            held.append(lines)
            size += len(lines)
        if size > memory // 8:
            break
        if size >= next_round:
            held = list(expand(first_of(sort(held, order, memory // 4, temp), wanted)))
            size = sum(map(len, held))
            next_round = 2 * size + FIRST_ROUND
            if wanted and sum(map(engine.active.count_lines, held)) == wanted:
                last = held[-1][last_line_start(held[-1]) : -1]
    yield from held
    yield from chunks
