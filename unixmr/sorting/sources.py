"""What a merge reads from."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from unixmr.records.blocks import BLOCK_SIZE, Block


class Source(NamedTuple):
    """Sorted blocks, and what a merge must know to plan its passes before it reads them."""

    blocks: Callable[[], Iterable[Block]]
    size: int
    widest: int = BLOCK_SIZE
    holds_descriptor: bool = False
