"""The built-in reducers.

Lines are first folded into partials, `key SEP state`, which can be folded again in any
grouping with the same result. That is what lets the map side do most of the work. The C library
folds numbers of up to 36 digits; the code here defines the result and does the rest.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from decimal import MAX_EMAX, MIN_EMIN, ROUND_05UP, ROUND_HALF_EVEN, Context, Decimal
from itertools import groupby
from operator import itemgetter

from unixmr.runtime.built_ins import KINDS, holds_partials, needs_values
from unixmr.runtime.errors import BadValue
from unixmr.runtime.records.blocks import Block, encode_counts, lines_and_counts
from unixmr.runtime.records.lines import join_lines, last_line_start, split_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import engine
from unixmr.runtime.text import printable

MEAN_PLACES = 16
MAX_DIGITS = 2000

_NUMBER = rb"\s*([-+]?(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?(?:[eE]([-+]?[0-9]+))?)\s*"

# Sums are exact at this precision. ROUND_05UP lets a quotient be rounded again without error.
_EXACT = Context(prec=4 * MAX_DIGITS, rounding=ROUND_05UP, Emin=MIN_EMIN, Emax=MAX_EMAX)

Tally = tuple[Decimal, int]  # A value, and the number of lines behind it.


def _parse(text: bytes) -> Decimal:
    if len(text) <= 2 * MAX_DIGITS:
        if not (match := re.fullmatch(_NUMBER, text)):
            raise ValueError("is not a number")
        number, whole, fraction, exponent = match.groups(b"")
        places = len(fraction) - int(exponent or 0)
        if max(len(whole + fraction) - min(places, 0), places) <= MAX_DIGITS:
            return Decimal(number.decode())
    raise ValueError(f"has more than {MAX_DIGITS} digits, the limit")


def _format(number: Decimal) -> bytes:
    return f"{_EXACT.normalize(number):f}".encode() if number else b"0"


def plain_spelling(value: bytes) -> bytes:
    return value if re.fullmatch(rb"0|-?[1-9][0-9]*", value) else _format(_parse(value))


def _without_blank_lines(block: Block) -> Block:
    kept = [(line, count) for line, count in zip(*lines_and_counts(block)) if line.strip()]
    return (
        join_lines(line for line, _ in kept),
        encode_counts([count for _, count in kept]),
        block[2],
    )


def with_numbers(blocks: Iterable[Block], name: str, order: Order) -> Iterator[Block]:
    """Passes the blocks on without blank lines, and raises for a value that is not a number."""
    checker = BuiltIn("@max", order, shown_as=name)
    for block in blocks:
        if checker.fold_natively(block, partials=False) is None:
            checker.fold_in_python(block := _without_blank_lines(block), partials=False)
        if block[0]:
            yield block


class BuiltIn:
    """One built-in reducer: any that can be folded, or @distinct or @uniq."""

    def __init__(self, name: str, order: Order, shown_as: str = "") -> None:
        self._name, self._order, self._shown = name, order, shown_as or name
        self._kind = "@count" if name == "@distinct" else name
        self._separator = bytes([order.separator])
        self._runs_hold_partials = holds_partials(name, order)

    def for_run(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The map side: sorted blocks made as small as the final result allows."""
        if self._runs_hold_partials:
            for part, group in groupby(blocks, itemgetter(2)):
                yield from ((text, b"", part) for text in self._joined(self._lifted(group)))
        elif needs_values(self._name):
            yield from with_numbers(blocks, self._name, self._order)
        elif self._name in KINDS:
            yield from blocks
        else:
            yield from ((text, b"", part) for text, _, part in blocks)

    def of_runs(self, blocks: Iterable[Block]) -> Iterator[bytes]:
        """The result, from a merge of what `for_run` made."""
        if not self._runs_hold_partials:
            return self.of_lines(blocks)
        return self._finished(self._fold(block, partials=True) for block in blocks)

    def of_lines(self, blocks: Iterable[Block]) -> Iterator[bytes]:
        if self._name == "@uniq":
            return (text for text, _, _ in blocks)
        return self._finished(self._lifted(blocks))

    def _lifted(self, blocks: Iterable[Block]) -> Iterator[bytes]:
        for text, counts, part in blocks:
            block = (text, b"" if self._name == "@distinct" else counts, part)
            yield self._fold(block, partials=False)

    def _finished(self, partials: Iterable[bytes]) -> Iterator[bytes]:
        joined = self._joined(partials)
        return map(self._divide, joined) if self._kind == "@mean" else joined

    def _joined(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Folds the partials of each key into one, also across chunks, and keeps their order."""
        held = b""
        for chunk in filter(None, chunks):
            text = self.fold_natively((held + chunk, b"", 0), partials=True)
            if text is None:
                text, held = self._join_in_python(held + chunk)
            else:
                text, held = text[: last_line_start(text)], text[last_line_start(text) :]
            if text:
                yield text
        if held:
            yield held

    def _join_in_python(self, text: bytes) -> tuple[bytes, bytes]:
        # A key's lines need not be adjacent: `a\1` sorts between `a` and `a\t1`.
        last_key = self._read_partial(text[last_line_start(text) : -1])[0]
        partials = split_lines(self.fold_in_python((text, b"", 0), partials=True))
        identity = self._order.key.identity
        done: list[bytes] = []
        held: list[bytes] = []
        for partial in partials if self._order.keys else sorted(partials):
            key = self._read_partial(partial)[0]
            apart = (
                not self._order.keys
                and last_key.startswith(key)
                and last_key < key + self._separator
            )
            (held if identity(key) == identity(last_key) or apart else done).append(partial + b"\n")
        return b"".join(done), b"".join(held)

    def _fold(self, block: Block, partials: bool) -> bytes:
        return self.fold_natively(block, partials) or self.fold_in_python(block, partials)

    def fold_natively(self, block: Block, partials: bool) -> bytes | None:
        return engine.active.fold(self._order, KINDS.index(self._kind), partials, block)

    def fold_in_python(self, block: Block, partials: bool) -> bytes:
        tallies: dict[bytes, Tally] = {}
        spellings: dict[bytes, bytes] = {}
        key = b""
        read = self._read_partial if partials else self._read_line
        if not partials and needs_values(self._name):
            block = _without_blank_lines(block)
        for line, repeats in zip(*lines_and_counts(block)):
            key, (value, count) = read(line)
            key = spellings.setdefault(self._order.key.identity(key), key)
            if self._kind not in ("@min", "@max"):
                value = _EXACT.multiply(value, repeats)
            tally = value, count * repeats
            tallies[key] = self._absorb(tallies[key], tally) if key in tallies else tally
        if key in tallies and not self._order.keys:
            tallies[key] = tallies.pop(key)  # Put it last: `_joined` holds it for the next chunk.
        return b"".join(self._write_partial(*item) for item in tallies.items())

    def _absorb(self, one: Tally, other: Tally) -> Tally:
        combine = {"@min": _EXACT.min, "@max": _EXACT.max}.get(self._kind, _EXACT.add)
        return combine(one[0], other[0]), one[1] + other[1]

    def _read_line(self, line: bytes) -> tuple[bytes, Tally]:
        key, value = self._order.key_and_value(line)
        try:
            return key, (Decimal(1) if self._kind == "@count" else _parse(value), 1)
        except ValueError as error:
            what = f"the value '{printable(value, 60)}' of the key '{printable(key, 60)}' {error}"
            if key == line:
                what = f"the line '{printable(line, 60)}' has no value after its key"
                if b" " in line.strip() and self._separator == b"\t":
                    what += "; put a tab between them, or give -t ' '"
            raise BadValue(self._shown, what) from None

    def _read_partial(self, line: bytes) -> tuple[bytes, Tally]:
        key, value, *count = line.rsplit(self._separator, 2 if self._kind == "@mean" else 1)
        return key, (Decimal(value.decode()), int(count[0]) if count else 1)

    def _write_partial(self, key: bytes, tally: Tally) -> bytes:
        count = [b"%d" % tally[1]] if self._kind == "@mean" else []
        return self._separator.join([key, _format(tally[0]), *count]) + b"\n"

    def _divide(self, text: bytes) -> bytes:
        if (means := engine.active.divide(text, self._order.separator)) is not None:
            return means
        lines = []
        for key, (total, count) in map(self._read_partial, split_lines(text)):
            last_place = Decimal(1).scaleb(int(total.as_tuple().exponent) - MEAN_PLACES)
            mean = _EXACT.divide(total, count).quantize(last_place, ROUND_HALF_EVEN, _EXACT)
            lines.append(key + self._separator + _format(mean) + b"\n")
        return b"".join(lines)
