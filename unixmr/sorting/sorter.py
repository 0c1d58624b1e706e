"""Sorting and merging, by whichever sorter this host has."""

from collections.abc import Iterable, Iterator

from unixmr.records.blocks import Block
from unixmr.records.lines import split_lines
from unixmr.records.order import Order
from unixmr.sorting.engine import HAS_NATIVE
from unixmr.sorting.sources import Source
from unixmr.system.disk import TempFolder
from unixmr.system.resources import within_address_limit

if HAS_NATIVE:
    from unixmr.sorting import native_sorter as _sorter
else:
    from unixmr.sorting import system_sorter as _sorter  # type: ignore[no-redef]


def sort(
    chunks: Iterable[bytes], order: Order, memory: int, temp: TempFolder, threads: int = 1
) -> Iterator[Block]:
    """Blocks in order, part by part, from chunks of whole lines. No line is in two blocks."""
    sorter = _sorter.Sorter(order, within_address_limit(memory), temp, threads)
    try:
        for chunk in chunks:
            sorter.add(chunk)
        yield from sorter.blocks()
    finally:
        sorter.close()


def free_spare_memory() -> None:
    """A sort leaves its buffer for the next one. Call this before other work needs the room."""
    if HAS_NATIVE:
        _sorter.spare_buffers.clear()


def merge(sources: list[Source], order: Order, memory: int, temp: TempFolder) -> Iterator[Block]:
    return _sorter.merge(sources, order, within_address_limit(memory), temp)


def blocks_of(chunks: Iterable[bytes], order: Order, temp: TempFolder) -> Iterator[Block]:
    """Blocks from chunks of whole lines that are sorted already."""
    if HAS_NATIVE:
        return merge([Source(lambda: ((text, b"", 0) for text in chunks), 0)], order, 0, temp)
    from unixmr.sorting.system_sorter import collapse

    return collapse((split_lines(text), 0) for text in chunks)
