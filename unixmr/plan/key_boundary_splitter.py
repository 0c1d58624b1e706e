"""Cuts sorted lines between keys, for mr-reduce -j."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator

from unixmr.runtime.graph import Shuffle
from unixmr.runtime.records.blocks import Block
from unixmr.runtime.records.lines import last_line_start, line_at
from unixmr.runtime.sort.sorter import measure
from unixmr.runtime.sources.input_ranges import Spooled, spool_file


class KeyBoundarySplitter:
    """Its input is chunks of whole lines, of which only one is in memory at a time."""

    def __init__(self, chunks: Iterable[bytes], shuffle: Shuffle) -> None:
        self._chunks, self._order = iter(chunks), shuffle.order
        # A reducer command may end its keys at other bytes than our separator.
        self._has_command = not shuffle.per_key
        self._held = b""
        self._has_bare_lines = False

    def has_more(self) -> bool:
        if not self._held:
            self._held = next(self._chunks, b"")
            block: Block = (self._held, b"", 0)
            self._has_bare_lines |= bool(self._held and measure(block, self._order.separator)[2])
        return bool(self._held)

    def _group_of(self, line: bytes) -> bytes:
        """Equal for lines that must stay together. The rule is that of scheduler/key_sample.py."""
        if self._order.keys:
            return self._order.rank(line)
        if not self._has_bare_lines:
            return self._order.key_of(line)
        ends = rb" ,;|" if self._has_command else b""
        return re.split(rb"[\0-\x%02x%s]" % (self._order.separator, ends), line, maxsplit=1)[0]

    def _end_of_group(self, member: bytes, start: int) -> int:
        """Where the lines that must stay with `member` end in the held chunk, from `start` on."""
        text, group = self._held, self._group_of(member)

        def is_past(offset: int) -> bool:
            return self._group_of(line_at(text, text.rfind(b"\n", 0, offset) + 1)) != group

        if not is_past(last_line_start(text)):
            return len(text)
        return bisect_left(range(len(text)), True, lo=start, key=is_past)

    def take(self, size: int) -> Iterator[bytes]:
        """Yields the next `size` bytes, and then the remaining lines of the last key in them."""
        while self.has_more() and len(self._held) < size:
            text, self._held = self._held, b""
            size -= len(text)
            yield text
        start = self._held.rfind(b"\n", 0, size - 1) + 1
        member = line_at(self._held, start) if self._held else b""
        while self.has_more() and (end := self._end_of_group(member, start)):
            text, self._held, start = self._held[:end], self._held[end:], 0
            yield text

    def spool(self, sizes: Iterator[int], new_path: Callable[[], str]) -> Iterator[Spooled]:
        while self.has_more():
            yield spool_file(new_path(), self.take(next(sizes)))
