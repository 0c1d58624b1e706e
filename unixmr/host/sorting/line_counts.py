"""What was last counted in a chunk. A chunk that passes from hand to hand is counted once, and
not at all if the sorter has been through it."""

from __future__ import annotations

from typing import NamedTuple

LARGEST_NOTED = 1 << 20  # A huge line must not be kept alive.


class Measured(NamedTuple):
    """What `measure` gives for the block with these counts."""

    counts: bytes
    separator: int
    totals: tuple[int, int, int]


class Note(NamedTuple):
    text: bytes
    lines: int
    measured: Measured | None


_last = Note(b"", 0, None)


def note(text: bytes, lines: int, measured: Measured | None = None) -> None:
    global _last
    if len(text) < LARGEST_NOTED:
        _last = Note(text, lines, measured)


def noted(text: bytes) -> Note | None:
    last = _last  # Only once, as another thread may note its own.
    return last if last.text is text else None
