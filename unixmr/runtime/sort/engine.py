"""The loops over lines, which exist twice: around the C library, and for hosts without it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Protocol

from unixmr.runtime.records.blocks import Block
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort.merge_input import MergeSource
from unixmr.runtime.system.disk import TempFolder


class Engine(Protocol):
    """Chunks and texts hold whole lines. Blocks come in order, and no line is in two of them,
    unless the order is stable. Sources are given in the order of the input."""

    NAME: str

    def sort(
        self, chunks: Iterable[bytes], order: Order, memory: int, temp: TempFolder, threads: int
    ) -> Iterator[Block]: ...

    def merge(
        self, sources: list[MergeSource], order: Order, memory: int, temp: TempFolder
    ) -> Iterator[Block]: ...

    def blocks_of(self, chunks: Iterable[bytes], order: Order) -> Iterator[Block]:
        """From lines that are sorted already."""

    def free_spare_memory(self) -> None:
        """Frees the buffer that a sort keeps for the next. Call it before other work needs room."""

    def count_lines(self, text: bytes) -> int: ...

    def measure(self, block: Block, separator: int) -> tuple[int, int, int]:
        """Counts lines, bytes, and lines that lack the separator, all including repeats."""

    def locate(self, block: Block, position: int, stride: int) -> list[int]:
        """Offsets of the lines at byte `position` and each `stride` after, counting repeats."""

    def expand(self, block: Block) -> Iterator[bytes]:
        """Its lines with repeats written out."""

    def first_disorder(self, order: Order, text: bytes, backwards: bool = False) -> int:
        """The index of the first line that sorts before the one above it, or -1. With `backwards`,
        the first that sorts after it. An incomplete last line is ignored."""

    def last_line_first(self, text: bytes) -> bytes: ...

    def lines_up_to(self, order: Order, text: bytes, last: bytes) -> bytes:
        """Returns the lines of `text` that sort before `last`, and perhaps others too."""

    def tally(self, block: Block, width: int, keeps_single: bool, keeps_repeated: bool) -> bytes:
        """As uniq(1) prints it; with a `width`, as uniq -c does."""

    def tagged(self, chunks: Iterable[bytes], kind: int, base: int) -> Iterator[bytes]:
        """As sort_prefixes.py describes. `kind` is 0 for a position, 1 for a random tag and 2 for content."""

    def untagged(self, text: bytes, key_end: int) -> bytes:
        """Unless `key_end` is -1, all up to that byte goes with the tag."""

    def fold(self, order: Order, kind: int, partials: bool, block: Block) -> bytes | None:
        """The fast path of the built-ins. None means that aggregates.py must fold the block."""

    def divide(self, text: bytes, separator: int) -> bytes | None:
        """The fast path that turns partials into means. None leaves that to aggregates.py."""


def _chosen() -> Engine:
    if os.environ.get("MR_SORTER") != "sort":
        with contextlib.suppress(ImportError):
            from unixmr.runtime.sort import native_engine

            return native_engine
    from unixmr.runtime.sort import portable_engine

    return portable_engine


active = _chosen()
