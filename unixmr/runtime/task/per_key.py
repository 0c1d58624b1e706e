"""Groups sorted lines into the values of each key, for --per-key."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, repeat
from operator import itemgetter

from unixmr.runtime.errors import DataError
from unixmr.runtime.records.lines import join_lines, split_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.text import printable

MAX_KEY = 100_000  # Linux takes 128 KiB in one variable.

Record = tuple[bytes, bytes]


def _together(lines: Iterable[bytes], order: Order) -> Iterator[Record]:
    """Groups each key's lines. It delays a bare `a` past `a\\1`, to put it beside `a\\t1`."""
    held: list[tuple[bytes, int]] = []
    separator = bytes([order.separator])
    for line in chain(lines, [None]):
        while held and (line is None or line >= held[-1][0] + separator):
            key, times = held.pop()
            yield from repeat((key, b""), times)
        if line is not None and separator in line:
            yield order.key_and_value(line)
        elif line is not None:
            held.append((line, 1 + (held.pop()[1] if held and held[-1][0] == line else 0)))


def by_key(chunks: Iterable[bytes], order: Order) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Keys that compare equal, such as 1 and 01 under -n, form one group, named by the first."""
    lines = chain.from_iterable(map(split_lines, chunks))
    records = map(order.key_and_value, lines) if order.keys else _together(lines, order)
    for _, group in groupby(records, lambda record: order.key.identity(record[0])):
        key, value = next(group)
        if b"\0" in key or len(key) > MAX_KEY:
            why = "holds a NUL byte" if b"\0" in key else f"is over {MAX_KEY:,} bytes long"
            raise DataError(f"the key '{printable(key, 60)}' {why}, and cannot be $MR_KEY")
        yield os.fsdecode(key), _in_batches(chain([value], map(itemgetter(1), group)))  # noqa: B031


def _in_batches(values: Iterator[bytes]) -> Iterator[bytes]:
    while batch := list(islice(values, 1024)):
        yield join_lines(batch)
