"""`-reducer aggregate`: keys are TYPE:NAME, and the type says what to make of the values."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import reduce
from itertools import chain, groupby, islice, repeat, starmap
from operator import add, itemgetter

from unixmr.runtime.errors import DataError
from unixmr.runtime.records.blocks import Block, lines_and_counts
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.order import Order
from unixmr.runtime.text import printable

Values = Iterable[tuple[bytes, int]]  # Each different value, and how often it came.


def java_double(number: float) -> bytes:
    if not math.isfinite(number):
        return b"NaN" if math.isnan(number) else b"-Infinity" if number < 0 else b"Infinity"
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    mantissa, _, exponent = f"{Decimal(repr(number)).normalize():E}".partition("E")
    return f"{mantissa if '.' in mantissa else mantissa + '.0'}E{int(exponent)}".encode()


def _long(text: bytes) -> int:
    if not re.fullmatch(rb"[-+]?0*[0-9]{1,19}", text) or not -(2**63) <= int(text) < 2**63:
        raise ValueError(f"'{printable(text, 60)}' is not a 64-bit whole number")
    return int(text)


def _double(text: bytes) -> float:
    match = re.fullmatch(
        rb"\s*([-+]?(?:NaN|Infinity|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?))[fFdD]?\s*", text
    )
    if not match:
        raise ValueError(f"'{printable(text, 60)}' is not a number")
    return float(match[1])


def _long_sum(values: Values) -> bytes:
    return b"%d" % ((sum(_long(value) * times for value, times in values) + 2**63) % 2**64 - 2**63)


def _double_sum(values: Values) -> bytes:
    """Rounded once. Hadoop's last digit depends on the order in which it happens to add."""
    terms = [(_double(value), times) for value, times in values]
    try:
        return java_double(math.fsum(chain.from_iterable(starmap(repeat, terms))))
    except (OverflowError, ValueError):  # fsum raises on overflow, and on inf - inf.
        return java_double(sum(number * times for number, times in terms))


def _as_java_orders(value: tuple[bytes, int]) -> bytes:
    return value[0].decode(errors="replace").encode("utf-16-be")


def _histogram(values: Values) -> bytes:
    tally: Counter[bytes] = Counter()
    for value, times in values:
        item, tab, weight = value.rpartition(b"\t")
        tally[item if tab else value] += times * (_long(weight) if tab else 1)
    counts = sorted(tally.values())
    mean = sum(counts) / len(counts)
    deviation = math.sqrt(
        reduce(add, ((count - mean) * (count - mean) for count in counts)) / len(counts)
    )
    spread = (len(counts), counts[0], counts[len(counts) // 2], counts[-1])
    return b"%d\t%d\t%d\t%d\t%s\t%s" % (*spread, java_double(mean), java_double(deviation))


TYPES: dict[bytes, Callable[[Values], bytes]] = {
    b"LongValueSum": _long_sum,
    b"LongValueMax": lambda values: b"%d" % max(_long(value) for value, _ in values),
    b"LongValueMin": lambda values: b"%d" % min(_long(value) for value, _ in values),
    b"DoubleValueSum": _double_sum,
    b"StringValueMax": lambda values: max(values, key=_as_java_orders)[0],
    b"StringValueMin": lambda values: min(values, key=_as_java_orders)[0],
    b"UniqValueCount": lambda values: b"%d" % sum(1 for _ in values),
    b"ValueHistogram": _histogram,
}


def _records(blocks: Iterable[Block], order: Order) -> Iterator[tuple[bytes, tuple[bytes, int]]]:
    for block in blocks:
        for line, times in zip(*lines_and_counts(block)):
            end = order.span(Key(), line)[1]
            yield line[:end], (line[end + 1 :], times)


def _results(blocks: Iterable[Block], order: Order, separator: bytes) -> Iterator[bytes]:
    for key, group in groupby(_records(blocks, order), itemgetter(0)):
        kind, colon, name = key.partition(b":")
        try:
            if not colon or kind not in TYPES:
                raise ValueError(f"it must start with one of {b':, '.join(TYPES).decode()}:")
            yield name + separator + TYPES[kind](map(itemgetter(1), group)) + b"\n"
        except ValueError as error:
            raise DataError(f"aggregate: the key '{printable(key, 60)}': {error}") from None


def aggregate(blocks: Iterable[Block], order: Order, separator: bytes) -> Iterator[bytes]:
    results = _results(blocks, order, separator)
    while chunk := b"".join(islice(results, 4096)):
        yield chunk
