"""Computes percentiles, and lists of built-ins, which print one line of columns for each key."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import accumulate, chain, islice

from unixmr.runtime.built_ins import columns_of, is_a_percentile
from unixmr.runtime.records.blocks import Block, lines_and_counts
from unixmr.runtime.records.lines import join_lines, split_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort.runs import Run, write_run
from unixmr.runtime.system.disk import TempFolder, remove
from unixmr.runtime.task.aggregates import BuiltIn, plain_spelling

ROWS_A_CHUNK = 4096


def _rows(run: Run, column: str, order: Order) -> Iterator[tuple[bytes, bytes]]:
    """Each key and its number."""
    for line in chain.from_iterable(
        map(split_lines, BuiltIn(column, order).of_lines(run.blocks()))
    ):
        key, _, number = line.rpartition(bytes([order.separator]))
        yield key, number


def _percentiles(run: Run, column: str, order: Order) -> Iterator[tuple[bytes, bytes]]:
    """Each key's percentile, by the nearest-rank method. Only the chosen lines are parsed."""
    share = Fraction("50" if column == "@median" else column[2:]) / 100
    blocks, before = run.blocks(), 0
    lines: list[bytes] = []
    ends = [0]  # For each line of the block at hand, the rank of its last repeat in the whole run.
    for key, count in _rows(run, "@count", order):
        rank = before + max(1, -(-int(count) * share.numerator // share.denominator))
        while ends[-1] < rank:
            lines, counts = lines_and_counts(next(blocks))
            ends = list(accumulate(counts, initial=ends[-1]))[1:]
        yield key, plain_spelling(order.key_and_value(lines[bisect_left(ends, rank)])[1])
        before += int(count)


def report(name: str, order: Order, blocks: Iterable[Block], temp: TempFolder) -> Iterator[bytes]:
    """A key's lines must come in the order of their values. Each column reads them from disk."""
    write_run(path := temp.new_path(), blocks, order)
    run, separator = Run(path), bytes([order.separator])
    columns = [
        (_percentiles if is_a_percentile(column) else _rows)(run, column, order)
        for column in columns_of(name)
    ]
    lines = (separator.join([row[0][0], *(number for _, number in row)]) for row in zip(*columns))
    while chunk := list(islice(lines, ROWS_A_CHUNK)):
        yield join_lines(chunk)
    remove(path)
