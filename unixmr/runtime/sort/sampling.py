"""What a map task tells the master about its output: totals, and keys spaced evenly by bytes."""

import zlib
from collections.abc import Iterable, Iterator

from unixmr.runtime.records.blocks import Block
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort.sorter import locate, measure

KEY_LIMIT, LINE_LIMIT = 4096, 1 << 20  # Truncating a sample can only make parts less even.
SAMPLES = 64  # Each map samples at least this many keys.


class Sampler:
    """Keeps between `wanted` and twice as many keys, each standing for `stride` bytes."""

    def __init__(self, order: Order, wanted: int, seed: int) -> None:
        self._order, self._wanted = order, wanted
        # Runs that are alike must not all be sampled at the same places.
        self._choices = zlib.crc32(b"%d" % seed)
        self._next = 0
        self.keys: list[bytes] = []
        self.stride = 1
        self.part_sizes = [0] * order.parts
        self.records = self.size = self.bare = 0

    def watch(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            records, size, bare = measure(block, self._order.separator)
            self.part_sizes[block[2]] += size
            while self.size + size > 2 * self._wanted * self.stride:
                self._halve()
            if self._next < self.size + size:
                offsets = locate(block, self._next - self.size, self.stride)
                keys = {at: self._key_at(block[0], at) for at in set(offsets)}
                self.keys += map(keys.__getitem__, offsets)
                self._next += len(offsets) * self.stride
            self.records += records
            self.size += size
            self.bare += bare
            yield block

    def _key_at(self, text: bytes, at: int) -> bytes:
        end = text.find(b"\n", at, at + LINE_LIMIT)
        return self._order.key_of(text[at : at + LINE_LIMIT if end < 0 else end])[:KEY_LIMIT]

    def _halve(self) -> None:
        kept = self._choices >> self.stride.bit_length() % 32 & 1
        if len(self.keys) % 2 != kept:
            self._next += self.stride
        self.keys = self.keys[kept::2]
        self.stride *= 2
