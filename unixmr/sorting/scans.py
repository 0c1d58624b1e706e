"""Single passes over lines: native where the module loads, else by Python's built-in loops."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, compress, count, repeat
from operator import contains, gt, mul

from unixmr.errors import DataError
from unixmr.records.blocks import Block, decode_counts
from unixmr.records.lines import last_line_start, line_at, split_lines
from unixmr.records.order import Order
from unixmr.sorting.engine import HAS_NATIVE, native
from unixmr.system.pipes import CHUNK
from unixmr.text import printable


def count_lines(text: bytes) -> int:
    return native.count_lines(text) if HAS_NATIVE else text.count(b"\n")


def lines_and_counts(block: Block) -> tuple[list[bytes], list[int]]:
    lines = split_lines(block[0])
    return lines, list(decode_counts(block[1], len(lines)))


def measure(block: Block, separator: int) -> tuple[int, int, int]:
    """With repeats written out: lines, bytes, and lines that lack the separator."""
    if HAS_NATIVE:
        return native.measure(block[0], block[1], separator)
    lines, counts = lines_and_counts(block)
    records = sum(counts)
    keyed = sum(compress(counts, map(contains, lines, repeat(separator))))
    return records, records + sum(map(mul, map(len, lines), counts)), records - keyed


def locate(block: Block, position: int, stride: int) -> list[int]:
    """With repeats written out, which lines hold byte `position` and every `stride`th after."""
    text, counts, _ = block
    if not counts:
        return [text.rfind(b"\n", 0, at) + 1 for at in range(position, len(text), stride)]
    if HAS_NATIVE:
        return native.locate(text, counts, position, stride)
    lines, repeats = lines_and_counts(block)
    sizes = list(map((1).__add__, map(len, lines)))
    starts, ends = [0, *accumulate(sizes)], list(accumulate(map(mul, sizes, repeats)))
    return [starts[bisect_right(ends, at)] for at in range(position, ends[-1], stride)]


def expand(blocks: Iterable[Block]) -> Iterator[bytes]:
    """The blocks' lines with repeats written out, in chunks of whole lines."""
    for block in blocks:
        text, counts, _ = block
        if not counts:
            yield text
        elif HAS_NATIVE:
            place = (0, 0, 0)
            while place[0] < len(text):
                chunk, place = native.expand(text, counts, CHUNK, place)
                yield chunk
        else:
            yield from _expand_in_python(block)


def _expand_in_python(block: Block) -> Iterator[bytes]:
    bare_lines, counts = lines_and_counts(block)
    lines = list(map(bytes.__add__, bare_lines, repeat(b"\n")))
    ends = [0, *accumulate(map(mul, map(len, lines), counts))]
    start = 0
    while start < len(lines):
        stop = bisect_right(ends, ends[start] + CHUNK) - 1
        if stop > start:
            yield b"".join(map(mul, lines[start:stop], counts[start:stop]))
        else:
            at_once, stop = max(1, CHUNK // len(lines[start])), start + 1
            for left in range(counts[start], 0, -at_once):
                yield lines[start] * min(left, at_once)
        start = stop


def first_disorder(order: Order, text: bytes) -> int:
    """The index of the first line that sorts before the one above it, or -1."""
    if HAS_NATIVE:
        return native.first_disorder(order.packed(), text)
    ranks = split_lines(text)
    if order.keys:
        ranks = list(map(bytes.__add__, map(order.sort_key, ranks), ranks))
    return next(compress(count(1), map(gt, ranks, ranks[1:])), -1)


def in_order(chunks: Iterable[bytes], order: Order, source: str) -> Iterator[bytes]:
    """The same chunks of whole lines, up to one that holds a line out of order."""
    last, lines_before = b"", 0
    for chunk in chunks:
        seam = last + line_at(chunk, 0) + b"\n"
        index = 0 if first_disorder(order, seam) > 0 else first_disorder(order, chunk)
        if index >= 0:
            lines = split_lines(last or b"\n") + split_lines(chunk)
            above, line = (printable(line, 60) for line in lines[index : index + 2])
            raise DataError(
                f"{source} is not sorted: line {lines_before + index + 1} ('{line}') belongs"
                f" before '{above}'; pass it through mr-shuffle first"
            )
        last, lines_before = chunk[last_line_start(chunk) :], lines_before + count_lines(chunk)
        yield chunk
