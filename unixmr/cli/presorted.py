"""mr-shuffle's short cut for files that are mostly in order already, or in the opposite order.

Such stretches are read twice, and never held or spilled. What is left is sorted, and merged in.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

from unixmr.cli.stretches import STEP, Lines, Stretch, starts_with_a_stretch, stretches_of
from unixmr.host.inputs.discovery import InputFile
from unixmr.host.inputs.planned import PlannedFile
from unixmr.host.records.blocks import Block
from unixmr.host.records.lines import last_line_start, whole_lines
from unixmr.host.records.order import Order
from unixmr.host.sorting import engine
from unixmr.host.sorting.sorter import expand, merge, sort
from unixmr.host.sorting.sources import MergeSource
from unixmr.host.system.disk import TempFolder
from unixmr.host.system.resources import spare_descriptors, usable_cores

SMALLEST_FILE, SMALLEST_INPUT = 1 << 20, 8 << 20
MEMORY_OF_A_STRETCH = 4 * STEP


def _worth_a_scan(files: list[InputFile], order: Order) -> dict[int, PlannedFile]:
    """By their places. They stay open until they have been printed."""
    opened: dict[int, PlannedFile] = {}
    for place, file in enumerate(files):
        if not file.stamp or file.format or file.size < SMALLEST_FILE:
            continue
        planned = PlannedFile(file.path, file.stamp, file.source)
        is_overwritten = os.path.sameopenfile(planned.fd, 1)
        if not is_overwritten and starts_with_a_stretch(planned, order):
            opened[place] = planned
        else:
            planned.close()
        if len(opened) >= spare_descriptors() // 2:
            break
    return opened


def _ascending(stretch: Stretch, order: Order) -> Iterator[bytes]:
    descends, last_line = stretch.course == "descending", b""
    for step in reversed(stretch.steps) if descends else stretch.steps:
        text = engine.active.last_line_first(step.read()) if descends else step.read()
        # The file's own checks miss a small edit if it has also grown.
        is_in_doubt = not step.file.is_untouched()
        if is_in_doubt and engine.active.first_disorder(order, last_line + text) >= 0:
            raise step.file.changed("rewritten")
        last_line = text[last_line_start(text) :]
        yield text


def _source(stretch: Stretch, order: Order) -> MergeSource:
    def blocks() -> Iterator[Block]:
        return ((text, b"", 0) for text in _ascending(stretch, order))

    return MergeSource(blocks, stretch.size, STEP)


def _chunks_of(ranges: list[Lines]) -> Iterator[bytes]:
    for file, start, end in ranges:
        yield from whole_lines(file.read(start, end - start), file.source, start)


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
    if size < SMALLEST_INPUT or is_slow_to_check:
        return None
    opened = _worth_a_scan(files, order)
    found = stretches_of(opened.values(), order)
    stretches = [own for own in found if isinstance(own, Stretch)]
    between = [own for own in found if isinstance(own, Lines)]
    other_files = [file for place, file in enumerate(files) if place not in opened]
    size_of_rest = size - sum(stretch.size for stretch in stretches)

    memory //= 2  # One half merges, and the other sorts the rest.
    pays = size_of_rest < size / 2 and len(stretches) <= max(1, memory // MEMORY_OF_A_STRETCH)
    rest_comes_last = found == stretches + between and other_files == files[len(opened) :]
    if not pays or (order.keeps_input_order and not rest_comes_last):
        for file in opened.values():
            file.close()
        return None

    sources = [_source(stretch, order) for stretch in stretches]
    if between or other_files:
        rest = chain(_chunks_of(between), read(other_files))
        sorting = partial(sort, rest, order, memory, temp, usable_cores())
        sources.append(MergeSource(sorting, size_of_rest))
    if len(sources) == 1 and not order.unique:
        return _ascending(stretches[0], order)
    return expand(merge(sources, order, memory, temp))
