"""Runs: files of sorted, checksummed blocks with an index. docs/formats.md has the bytes."""

from __future__ import annotations

import json
import os
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from unixmr.runtime.errors import Damaged, DataError
from unixmr.runtime.records.blocks import HEADER, Block, Extent, header_for, split_block
from unixmr.runtime.records.lines import join_lines, line_at, split_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort.merge_input import MergeSource
from unixmr.runtime.sort.sorter import count_lines
from unixmr.runtime.system.checksums import crc32
from unixmr.runtime.system.disk import FileWriter, opened
from unixmr.runtime.text import quoted

MAGIC = b"\x89unixmr run "
VERSIONS = (b"1\n", b"2\n")  # The second has orders with more fields.
FIELDS_OF_VERSION_1 = 7  # An order and a key each have so many fields in version 1.
ENTRY = struct.Struct("<IQ")  # part, offset
FOOTER = struct.Struct("<QQQI")  # sizes of the entries, heads and description; their checksum
HEAD_LIMIT = 256


def _stored(order: Order) -> tuple[bytes, list[Any]]:
    """The oldest version that can hold an order, and its fields there."""
    keys, hashed = (
        tuple(key[:FIELDS_OF_VERSION_1] for key in keys) for keys in (order.keys, order.hash_keys)
    )
    fields = [keys, *order[1:4], hashed, *order[5:FIELDS_OF_VERSION_1]]
    if Order.from_json(fields) == order and min(order.key.last, order.key.last_char) >= 0:
        return VERSIONS[0], fields
    return VERSIONS[1], list(order)


class _Digest:
    """A digest of a run's lines, which does not depend on how they are divided into blocks."""

    def __init__(self) -> None:
        self._of_text = self._of_counts = self._size = 0

    def add(self, block: Block) -> bytes:
        """Returns the block's header."""
        text, counts, _ = block
        header, self._of_text = header_for(block, self._of_text)
        self._of_counts = crc32(counts or b"\1" * count_lines(text), self._of_counts)
        self._size += len(text)
        return header

    def __str__(self) -> str:
        return f"{self._of_text:08x}{self._of_counts:08x}-{self._size}"


def write_run(path: str, blocks: Iterable[Block], order: Order) -> str:
    """Returns its digest."""
    entries, heads, digest, widest = [], [], _Digest(), 0
    version, fields = _stored(order)
    with FileWriter(path) as file:
        file.write(MAGIC + version)
        for block in blocks:
            text, counts, part = block
            entries.append(ENTRY.pack(part, file.size))
            heads.append(text[:HEAD_LIMIT].partition(b"\n")[0])
            file.write(digest.add(block), text, counts)
            widest = max(widest, len(text))
        description = json.dumps({"order": fields, "widest": widest}).encode()
        index = [b"".join(entries), join_lines(heads), description]
        file.write(*index, FOOTER.pack(*map(len, index), crc32(b"".join(index))))
    return str(digest)


def is_run(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with opened(path) as fd:
        return os.pread(fd, len(MAGIC), 0) == MAGIC


class Selection(NamedTuple):
    """The lines of one hash part, from one range cut up to the next."""

    part: int = 0
    low: bytes | None = None
    high: bytes | None = None


class _Share(NamedTuple):
    """The blocks of a selection. `before` and `after`, one block at most, may hold other lines."""

    before: Extent
    whole: Extent
    after: Extent
    order: Order
    selection: Selection

    def _selected(self, block: Block) -> Block:
        _, low, high = self.selection
        if high is not None:
            block = split_block(block, self.order, high)[0]
        return block if low is None else split_block(block, self.order, low)[1]

    def trimmed(self, end: Extent) -> list[Block]:
        return [block for block in map(self._selected, end.blocks()) if block[0]]

    def blocks(self) -> Iterator[Block]:
        yield from self.trimmed(self.before)
        yield from self.whole.blocks()
        yield from self.trimmed(self.after)


class LocatedSelection(NamedTuple):
    """A selection that is ready to send: whole blocks in place, and trimmed copies of its ends."""

    before: list[Block]
    extent: Extent
    after: list[Block]

    @property
    def size(self) -> int:
        ends = sum(
            HEADER.size + len(text) + len(counts) for text, counts, _ in self.before + self.after
        )
        return ends + self.extent.end - self.extent.start

    def stored(self) -> Iterator[tuple[bytes, bytes, bytes]]:
        yield from ((header_for(block)[0], *block[:2]) for block in self.before)
        yield from self.extent.stored()
        yield from ((header_for(block)[0], *block[:2]) for block in self.after)


class Run:
    def __init__(self, path: str) -> None:
        self.path = path
        try:
            with opened(path) as fd:
                self._read_index(fd)
        except FileNotFoundError:
            raise Damaged(path, "the file is gone") from None

    def _read_index(self, fd: int) -> None:
        start = os.pread(fd, len(MAGIC + VERSIONS[0]), 0)
        if start not in [MAGIC + version for version in VERSIONS]:
            if start.startswith(MAGIC) and start[len(MAGIC) :][:1].isdigit():
                raise DataError(
                    f"{quoted(self.path)} is a run of a later unixmr; upgrade to read it"
                )
            raise Damaged(self.path, "it does not begin as a run does")
        index_end = os.fstat(fd).st_size - FOOTER.size
        footer = os.pread(fd, FOOTER.size, max(0, index_end)).ljust(FOOTER.size, b"\xff")
        entries_size, heads_size, description_size, checksum = FOOTER.unpack(footer)
        index_size = entries_size + heads_size + description_size
        index = os.pread(fd, index_size, index_end - index_size) if index_size < index_end else b""
        if not index or crc32(index) != checksum:
            raise Damaged(self.path, "its index is cut short or fails its checksum")
        try:
            entries = list(ENTRY.iter_unpack(index[:entries_size]))
            description = json.loads(index[entries_size + heads_size :])
        except (struct.error, ValueError):
            raise Damaged(self.path, "its index is cut in the wrong places") from None
        self._parts = [part for part, _ in entries]
        self._offsets = [offset for _, offset in entries] + [index_end - index_size]
        self._heads = split_lines(index[entries_size : entries_size + heads_size])
        self.order = Order.from_json(description["order"])
        self.widest: int = description["widest"]

    def _extent(self, first: int, stop: int) -> Extent:
        return Extent(self.path, self._offsets[first], self._offsets[stop])

    def _block(self, index: int) -> Block:
        return next(self._extent(index, index + 1).blocks())

    def _rank(self, index: int) -> bytes:
        head = self._heads[index]
        return self.order.rank(
            head if len(head) < HEAD_LIMIT else line_at(self._block(index)[0], 0)
        )

    def _first_from(self, cut: bytes, first: int, stop: int) -> int:
        """The first of these blocks that starts at or above the cut."""
        while first < stop:
            middle = (first + stop) // 2
            first, stop = (middle + 1, stop) if self._rank(middle) < cut else (first, middle)
        return first

    def _bounds(self, selection: Selection) -> tuple[int, int]:
        """The blocks that may hold selected lines."""
        part, low, high = selection
        first, stop = bisect_left(self._parts, part), bisect_left(self._parts, part + 1)
        if high is not None:
            stop = self._first_from(high, first, stop)
        if low is not None:
            first = max(first, self._first_from(low, first, stop) - 1)
        return first, stop

    def _share(self, selection: Selection) -> _Share:
        first, stop = self._bounds(selection)
        first_whole = first if selection.low is None else min(first + 1, stop)
        stop_whole = stop if selection.high is None else max(stop - 1, first_whole)
        before, after = self._extent(first, first_whole), self._extent(stop_whole, stop)
        return _Share(before, self._extent(first_whole, stop_whole), after, self.order, selection)

    def locate(self, selection: Selection) -> LocatedSelection:
        share = self._share(selection)
        return LocatedSelection(
            share.trimmed(share.before), share.whole, share.trimmed(share.after)
        )

    def source(self, selection: Selection) -> MergeSource:
        """The source holds one block at a time and no index, since a merge may have thousands."""
        share = self._share(selection)
        return MergeSource(share.blocks, share.after.end - share.before.start, self.widest)

    def sources(self) -> list[MergeSource]:
        return [self.source(Selection(part)) for part in sorted(set(self._parts))]

    def digest(self) -> str:
        digest = _Digest()
        for block in self.blocks():
            digest.add(block)
        return str(digest)

    def blocks(self) -> Iterator[Block]:
        """All of them, each verified."""
        stored = self._extent(0, len(self._parts)).blocks()
        return ((text, counts, part) for (text, counts, _), part in zip(stored, self._parts))
