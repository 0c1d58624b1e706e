"""Prefixes of nine bytes, by which a sort gives an order that the lines do not hold.

Such a *tag* has seven bits in each byte and the high bit set, so it holds no separator or line end.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Literal

from unixmr.runtime.records.hashing import mixed
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import engine
from unixmr.runtime.sort.sorter import expand, sort
from unixmr.runtime.system.disk import TempFolder

TAG_SIZE = 9
KEY_END = 1  # The byte between a key that awk has computed and its line.
MAX_SEED = 2**64 - 1
# A position is the task, the subtask and the line. A task without subtasks has their bits for lines.
TASK_SHIFT, SUBTASK_SHIFT = 44, 30

# "position" is the line's position in the input, and "random" a hash of that and a seed. "content"
# is for sorted lines: a hash of a seed, the line, and how many equal lines came before it. That is
# a fair order too, and it does not depend on how the input was cut.
Tag = Literal["position", "random", "content"]


def tagged(
    chunks: Iterable[bytes], tag: Tag, seed: int, task: int = 0, subtask: int = 0
) -> Iterator[bytes]:
    first = task << TASK_SHIFT | subtask << SUBTASK_SHIFT
    bases = {"position": first, "random": mixed(mixed(seed) + first), "content": mixed(seed)}
    return engine.active.tagged(chunks, list(bases).index(tag), bases[tag])


def cut_before(task: int) -> bytes:
    """It sorts between the position tags of that task and those of the one before."""
    return bytes(
        128 | (task << TASK_SHIFT) >> 7 * digit & 255 for digit in reversed(range(TAG_SIZE))
    )


def untagged(chunks: Iterable[bytes], has_keys: bool = False) -> Iterator[bytes]:
    return (engine.active.untagged(chunk, KEY_END if has_keys else -1) for chunk in chunks)


def shuffled(
    chunks: Iterable[bytes], seed: int | None, memory: int, temp: TempFolder, threads: int
) -> Iterator[bytes]:
    if seed is None:
        chunks = tagged(chunks, "random", random_seed())
    else:
        memory //= 2  # Two sorts are at work at once.
        chunks = tagged(expand(sort(chunks, Order(), memory, temp, threads)), "content", seed)
    return untagged(expand(sort(chunks, Order(), memory, temp, threads)))


def random_seed() -> int:
    return int.from_bytes(os.urandom(8), "little")
