"""Makes the pieces of mr-pipe's input one stream again, where a piece depends on those before it.

Each map assumes the usual: that it starts with a whole line or group of lines, and that many lines
came before. A map that finds this untrue for the next one reports a CarryOver, and that one runs again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from unixmr.runtime.sort.sorter import count_lines
from unixmr.runtime.sources.input_ranges import CarryOver, Piece


class StreamRules(NamedTuple):
    joins_files: bool = False  # A file's unfinished last line continues in the next, as with cat.
    dropped: int = 0  # The stream's first so many lines are left out.
    counted: int = 0  # The mappers learn how many lines came before, up to this number.
    group: int = 1  # The mappers get whole groups of so many lines.

    def lines_before(self, piece: Piece) -> int:
        """Counted only as far as it matters."""
        if not piece.follows_a_cut:
            return 0
        return piece.lines_before or max(1, self.dropped, self.counted)


def continued(
    chunks: Iterable[bytes],
    piece: Piece,
    rules: StreamRules,
    on_end: Callable[[CarryOver | None], None],
) -> Iterator[bytes]:
    """The piece's bytes as a part of the stream. `on_end` gets what the next piece must know."""
    held, lines = [piece.prefix], rules.lines_before(piece)
    enough = max(1, rules.dropped, rules.counted)
    for chunk in _whole_groups(chunks, piece, rules.group, held):
        start = 0
        while lines < rules.dropped and start < len(chunk):
            end = chunk.find(b"\n", start) + 1
            start, lines = end or len(chunk), lines + bool(end)
        if lines < enough:
            lines = min(enough, lines + chunk.count(b"\n", start))
        if start < len(chunk):
            yield chunk[start:]
    rest = b"".join(held)
    on_end(CarryOver(rest, lines) if rest or lines < enough else None)


def _whole_groups(
    chunks: Iterable[bytes], piece: Piece, group: int, held: list[bytes]
) -> Iterator[bytes]:
    """`held` has the bytes that come first, and at the end those that belong to the next piece."""
    # A stream of groups ends with a piece that has no content, which takes the last few lines.
    if piece.ending != "carry" and (group == 1 or not piece.content):
        yield held.pop()
        yield from chunks
        return
    lines_held = count_lines(held[0])
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if group > 1:
            lines = count_lines(chunk)
            lines_held = (lines_held + lines) % group
            for _ in range(min(lines_held, lines)):
                end = chunk.rfind(b"\n", 0, end - 1) + 1
        if end:
            yield from (*held, chunk[:end])
            held.clear()
        held.append(chunk[end:])
