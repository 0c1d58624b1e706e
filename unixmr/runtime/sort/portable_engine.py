"""The engine for hosts where the C library does not load: sort(1), and Python's built-in loops."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, compress, count, groupby, repeat
from operator import contains, gt, itemgetter, le, lt, methodcaller, mul

from unixmr.runtime.records.blocks import Block, encode_counts, lines_and_counts
from unixmr.runtime.records.hashing import GOLDEN, best_xxh64, mixed, part_function
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.lines import join_lines, regroup, split_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import line_sorts
from unixmr.runtime.sort.merge_input import MergeSource
from unixmr.runtime.system.disk import TempFolder, remove, write_file
from unixmr.runtime.system.pipes import CHUNK

NAME = "sort"
FAN_IN = 12
PART_DIGITS, TURN_DIGITS = 8, 16


def collapse(chunks: Iterable[tuple[list[bytes], int]]) -> Iterator[Block]:
    """Makes blocks of (sorted lines, part). As with the native sort, no line is in two blocks."""
    for part, group in groupby(chunks, itemgetter(1)):
        held: Counter[bytes] = Counter()
        for lines, _ in group:
            held.update(lines)
            last = held.popitem()
            if held:
                yield join_lines(held), encode_counts(list(held.values())), part
            held = Counter(dict([last]))
        yield join_lines(held), encode_counts(list(held.values())), part


def _is_in_any_sort(key: Key) -> bool:
    return key == Key(key.first, 1, max(key.last, 0), 0, key.numeric, key.reverse)


class _Sort:
    """Sorts in one order. If sort's options cannot express it, each line gets a sortable prefix."""

    def __init__(self, order: Order, memory: int, temp: TempFolder) -> None:
        self._order, is_sound = order, line_sorts.system_sort_is_sound()
        self._part_of = part_function(order) if order.hash else lambda line: 0
        self._tagged = bool(
            order.hash
            or order.blanks
            or order.keeps_input_order
            or (order.keys and (order.scope_fields or order.separator == 0 or not is_sound))
            or not all(map(_is_in_any_sort, order.keys))
        )
        self._turns, self._last_key = count(), b""
        self.lines: line_sorts.SystemSort | line_sorts.PythonSort
        if is_sound:
            folder = os.path.dirname(temp.new_path())
            self.lines = line_sorts.SystemSort(None if self._tagged else order, memory, folder)
        else:
            self.lines = line_sorts.PythonSort(memory, temp)

    def tag(self, chunk: bytes) -> bytes:
        return b"".join(map(self._tag_line, split_lines(chunk))) if self._tagged else chunk

    def _tag_line(self, line: bytes) -> bytes:
        key = self._order.sort_key(line).hex().encode()
        if self._order.keeps_input_order:
            key += b"%0*x" % (TURN_DIGITS, next(self._turns))
        return b"%0*x%s %s\n" % (PART_DIGITS, self._part_of(line), key, line)

    def blocks(self, output: Iterable[bytes]) -> Iterator[Block]:
        if self._order.keeps_input_order:
            return ((join_lines(lines), b"", part) for lines, part in self._untagged(output))
        return collapse(self._untagged(output))

    def _has_a_new_key(self, tagged: bytes) -> bool:
        before, self._last_key = self._last_key, tagged[: tagged.index(b" ") - TURN_DIGITS]
        return self._last_key != before

    def _untagged(self, output: Iterable[bytes]) -> Iterator[tuple[list[bytes], int]]:
        for chunk in regroup(output):
            if not self._tagged:
                yield split_lines(chunk), 0
                continue
            tagged = split_lines(chunk)
            if self._order.keys and self._order.unique:
                tagged = list(filter(self._has_a_new_key, tagged))
            for part, lines in groupby(tagged, itemgetter(slice(PART_DIGITS))):
                fields = map(methodcaller("partition", b" "), lines)
                yield list(map(itemgetter(2), fields)), int(part, 16)


def merge(
    sources: list[MergeSource], order: Order, memory: int, temp: TempFolder
) -> Iterator[Block]:
    sort = _Sort(order.unhashed(), memory, temp)
    paths = []
    for source in sources:
        paths.append(temp.new_path())
        write_file(
            paths[-1], (sort.tag(text) for block in source.blocks() for text in expand(block))
        )
    while len(paths) > FAN_IN:
        group, paths = paths[:FAN_IN], [*paths[FAN_IN:], temp.new_path()]
        write_file(paths[-1], sort.lines.merged(group))
        for path in group:
            remove(path)
    yield from sort.blocks(sort.lines.merged(paths))


def sort(
    chunks: Iterable[bytes], order: Order, memory: int, temp: TempFolder, threads: int
) -> Iterator[Block]:
    command = _Sort(order, memory, temp)
    yield from command.blocks(command.lines.sorted(map(command.tag, chunks)))


def blocks_of(chunks: Iterable[bytes], order: Order) -> Iterator[Block]:
    return collapse((split_lines(text), 0) for text in chunks)


def free_spare_memory() -> None:
    pass


def count_lines(text: bytes) -> int:
    return text.count(b"\n")


def measure(block: Block, separator: int) -> tuple[int, int, int]:
    lines, counts = lines_and_counts(block)
    records = sum(counts)
    keyed = sum(compress(counts, map(contains, lines, repeat(separator))))
    return records, records + sum(map(mul, map(len, lines), counts)), records - keyed


def locate(block: Block, position: int, stride: int) -> list[int]:
    lines, repeats = lines_and_counts(block)
    sizes = list(map((1).__add__, map(len, lines)))
    starts, ends = [0, *accumulate(sizes)], list(accumulate(map(mul, sizes, repeats)))
    return [starts[bisect_right(ends, at)] for at in range(position, ends[-1], stride)]


def expand(block: Block) -> Iterator[bytes]:
    if not block[1]:
        yield block[0]
        return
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


def first_disorder(order: Order, text: bytes, backwards: bool = False) -> int:
    ranks = split_lines(text)
    if order.keeps_input_order:
        ranks = list(map(order.sort_key, ranks))
    elif order.keys:
        ranks = list(map(bytes.__add__, map(order.sort_key, ranks), ranks))
    is_wrong = gt
    if backwards:
        is_wrong = le if order.keeps_input_order else lt
    return next(compress(count(1), map(is_wrong, ranks, ranks[1:])), -1)


def last_line_first(text: bytes) -> bytes:
    return join_lines(reversed(split_lines(text)))


def lines_up_to(order: Order, text: bytes, last: bytes) -> bytes:
    return text


def tally(block: Block, width: int, keeps_single: bool, keeps_repeated: bool) -> bytes:
    return join_lines(
        b"%*d %s" % (width, times, line) if width else line
        for line, times in zip(*lines_and_counts(block))
        if (keeps_single if times == 1 else keeps_repeated)
    )


def fold(order: Order, kind: int, partials: bool, block: Block) -> bytes | None:
    return None


def divide(text: bytes, separator: int) -> bytes | None:
    return None


def tagged(chunks: Iterable[bytes], kind: int, base: int) -> Iterator[bytes]:
    count, last, xxh64 = 0, 0, best_xxh64()
    for chunk in chunks:
        lines = []
        for line in split_lines(chunk):
            if kind == 2:
                hashed = xxh64(line)
                count, last = count + 1 if hashed == last else 0, hashed
                tag = mixed(mixed(base + hashed) + GOLDEN * count) >> 1
            else:
                tag, count = mixed(base + GOLDEN * count) >> 1 if kind else base + count, count + 1
            lines.append(bytes(128 | tag >> shift & 127 for shift in range(56, -1, -7)) + line)
        yield join_lines(lines)


def untagged(text: bytes, key_end: int) -> bytes:
    key = b"" if key_end < 0 else rb"[^\x%02x\n]*\x%02x" % (key_end, key_end)
    return re.sub(rb"(?m)^.{9}" + key, b"", text)
