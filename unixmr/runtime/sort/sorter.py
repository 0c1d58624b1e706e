"""Sorting, merging and scanning lines, by whichever engine this host has."""

from collections.abc import Iterable, Iterator

from unixmr.runtime.errors import DataError
from unixmr.runtime.records.blocks import Block
from unixmr.runtime.records.lines import last_line_start, line_at, split_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import engine
from unixmr.runtime.sort.merge_input import MergeSource
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.resources import within_address_limit
from unixmr.runtime.text import printable


def sort(
    chunks: Iterable[bytes], order: Order, memory: int, temp: TempFolder, threads: int = 1
) -> Iterator[Block]:
    blocks = engine.active.sort(chunks, order, within_address_limit(memory), temp, threads)
    return without_repeats(blocks) if order.unique else blocks


def without_repeats(blocks: Iterable[Block]) -> Iterator[Block]:
    return ((text, b"", part) for text, _, part in blocks)


def merge(
    sources: list[MergeSource], order: Order, memory: int, temp: TempFolder
) -> Iterator[Block]:
    if not sources:
        return iter(())
    blocks = engine.active.merge(sources, order, within_address_limit(memory), temp)
    return without_repeats(blocks) if order.unique else blocks


def count_lines(text: bytes) -> int:
    return engine.active.count_lines(text)


def measure(block: Block, separator: int) -> tuple[int, int, int]:
    return engine.active.measure(block, separator)


def locate(block: Block, position: int, stride: int) -> list[int]:
    text, counts, _ = block
    if counts:
        return engine.active.locate(block, position, stride)
    return [text.rfind(b"\n", 0, at) + 1 for at in range(position, len(text), stride)]


def expand(blocks: Iterable[Block]) -> Iterator[bytes]:
    for block in blocks:
        yield from engine.active.expand(block) if block[1] else [block[0]]


class MissingFieldCheck:
    """Notices a -k for a field that no line has, which sort(1) would ignore."""

    def __init__(self, order: Order) -> None:
        self._order, self._has_lines = order, False
        self.has_found_them = order.highest_field == 1

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._has_lines = True
            self.has_found_them = self.has_found_them or self._order.finds_all_fields(chunk)
            yield chunk

    def check(self) -> None:
        if self._has_lines and not self.has_found_them:
            raise DataError(self._order.no_such_field())

    def checked(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        yield from self.watch(chunks)
        self.check()


def in_order(chunks: Iterable[bytes], order: Order, source: str) -> Iterator[bytes]:
    """Passes chunks of whole lines on, and raises at the first line that is out of order."""
    first_disorder, last, lines_before = engine.active.first_disorder, b"", 0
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
