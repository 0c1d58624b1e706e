"""Blocks of sorted lines, and their checksummed form on disk and on the wire.

A block is (text, counts, part): different lines, how often each occurs as LEB128 numbers
(empty if each occurs once), and their hash part. docs/formats.md has the bytes.
"""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unixmr.runtime.errors import Damaged
from unixmr.runtime.records.lines import split_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.system.checksums import crc32
from unixmr.runtime.system.disk import opened
from unixmr.runtime.system.reading import read_quickly

Block = tuple[bytes, bytes, int]

BLOCK_SIZE = 512 << 10
HEADER = struct.Struct("<IIII")  # text size, counts size, seed, checksum

_COUNT = rb"[\x80-\xff]*[\x00-\x7f]"


def encode_count(count: int) -> bytes:
    groups = [count >> shift & 127 for shift in range(0, count.bit_length() or 1, 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def encode_counts(counts: list[int]) -> bytes:
    highest = max(counts, default=1)
    if highest == 1:
        return b""
    return bytes(counts) if highest < 128 else b"".join(map(encode_count, counts))


def decode_counts(counts: bytes, lines: int) -> Iterable[int]:
    if counts.isascii():
        return counts or b"\1" * lines
    codes = re.findall(_COUNT, counts)
    values = {c: sum((byte & 127) << 7 * n for n, byte in enumerate(c)) for c in set(codes)}
    return map(values.__getitem__, codes)


def lines_and_counts(block: Block) -> tuple[list[bytes], list[int]]:
    lines = split_lines(block[0])
    return lines, list(decode_counts(block[1], len(lines)))


def split_block(block: Block, order: Order, cut: bytes) -> tuple[Block, Block]:
    """The lines below the cut, and the others."""
    text, counts, part = block
    low, high = 0, len(text)
    while low < high:
        start = text.rfind(b"\n", 0, (low + high) // 2) + 1
        end = text.index(b"\n", start)
        # The line may be huge, so copy no more of it than the comparison needs.
        line = text[start : end if order.keys else min(end, start + len(cut))]
        low, high = (end + 1, high) if order.rank(line) < cut else (low, start)
    at = text.count(b"\n", 0, low) if counts else 0
    if not counts.isascii():
        skipped = re.match(b"(?:%s){%d}" % (_COUNT, at), counts)
        assert skipped
        at = skipped.end()
    return (text[:low], counts[:at], part), (text[low:], counts[at:], part)


def header_for(block: Block, seed: int = 0) -> tuple[bytes, int]:
    """A block's header, and the checksum of its text, which can seed the next block's."""
    text, counts, _ = block
    of_text = crc32(text, seed)
    return HEADER.pack(len(text), len(counts), seed, crc32(counts, of_text)), of_text


def verified(header: bytes, text: bytes, counts: bytes, source: str) -> Block:
    text_size, counts_size, seed, checksum = HEADER.unpack(header)
    whole = text and (len(text), len(counts)) == (text_size, counts_size)
    if not whole or crc32(counts, crc32(text, seed)) != checksum:
        raise Damaged(source, "a block fails its checksum")
    return text, counts, 0


def verify_stored(stored: bytes, source: str) -> None:
    """Verifies a block that is held as one string of bytes, header first."""
    middle = HEADER.size + HEADER.unpack_from(stored)[0]
    verified(stored[: HEADER.size], stored[HEADER.size : middle], stored[middle:], source)


class Extent(NamedTuple):
    """Blocks that lie one after the other in a file."""

    path: str
    start: int
    end: int

    def stored(self) -> Iterator[tuple[bytes, bytes, bytes]]:
        """Each block's header, text and counts, not yet verified."""
        at = self.start
        while at < self.end:
            # Opened for each block, so that no descriptor limit bounds a merge's fan-in.
            try:
                with opened(self.path) as fd:
                    header = os.pread(fd, HEADER.size, at).ljust(HEADER.size, b"\xff")
                    text_size, counts_size, _, _ = HEADER.unpack(header)
                    text_at = at + HEADER.size
                    at = text_at + text_size + counts_size
                    if at > self.end:
                        raise Damaged(self.path, "a block's header is wrong or missing")
                    text = read_quickly(fd, text_size, text_at)
                    counts = os.pread(fd, counts_size, text_at + text_size) if counts_size else b""
            except FileNotFoundError:
                raise Damaged(self.path, "the file is gone") from None
            yield header, text, counts

    def blocks(self) -> Iterator[Block]:
        for header, text, counts in self.stored():
            yield verified(header, text, counts, self.path)
