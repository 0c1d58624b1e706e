"""What a merge reads from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from unixmr.runtime.records.blocks import BLOCK_SIZE, Block


class MergeSource(NamedTuple):
    """Sorted blocks, and what a merge must know to plan its passes before it reads them."""

    blocks: Callable[[], Iterable[Block]]
    size: int
    widest: int = BLOCK_SIZE
    holds_descriptor: bool = False
    span: tuple[bytes, bytes] | None = None  # Its first and last line, if they are known.
