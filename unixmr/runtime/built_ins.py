"""The names of the built-in reducers, and the order in which their runs lie."""

from __future__ import annotations

import re

from unixmr.runtime.errors import UsageError
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.order import Order
from unixmr.runtime.text import printable

KINDS = ("@sum", "@count", "@min", "@max", "@mean")  # In the order of aggregate.c.
NAMES = (*KINDS, "@median", "@p90", "@p95", "@p99", "@distinct", "@uniq")
WITHOUT_VALUES = ("@count", "@distinct", "@uniq")
_PERCENTILE = r"@median|@p(100|[0-9]{1,2}(\.[0-9]{1,9})?)"
EXACT = 20_000  # With this precision, -g rounds no number that a built-in accepts.


def is_built_in(line: str | None) -> bool:
    return bool(line and line.startswith("@"))


def columns_of(name: str) -> list[str]:
    """Splits a name such as @count,mean into one built-in for each column."""
    return ["@" + column.strip().removeprefix("@") for column in name.split(",")]


def is_a_percentile(column: str) -> bool:
    return bool(re.fullmatch(_PERCENTILE, column))


def is_a_report(name: str) -> bool:
    """Whether it needs all of a key's values in one place."""
    return "," in name or is_a_percentile(name)


def needs_values(name: str) -> bool:
    return not set(columns_of(name)).issubset(WITHOUT_VALUES)


def check_built_in(name: str, order: Order) -> None:
    columns = columns_of(name)
    if "|" in name:
        raise UsageError("a built-in must stand alone; pipe the job's output into what follows it")
    for column in columns if "," in name else [name]:
        if column not in NAMES and not is_a_percentile(column):
            known = ", ".join(name for name in NAMES if not name.startswith("@p"))
            raise UsageError(f"{printable(column)} is not a built-in; they are {known} and @pNN")
    if "@uniq" in columns and len(columns) > 1:
        raise UsageError("@uniq prints lines, and cannot be a column")
    if order.separator in b"0123456789.-":
        raise UsageError(f"{name} cannot work with a separator that numbers contain")
    first = order.key.first
    if not order.key.last and needs_values(name):
        raise UsageError(f"-k{order.key} leaves no value for {name}; write -k{first},{first}")
    if order.key.last_char and is_a_report(name):
        raise UsageError(f"{name} needs a key that ends with a field, such as -k{first},{first}")


def advice_for(program: str) -> str:
    """A hint to append to an error about `program`, in case the user meant a built-in."""
    if is_built_in(program):
        return f"; in a pipeline, write mr-reduce {program}"
    name = f"@{program}"
    is_known = all(column in NAMES or is_a_percentile(column) for column in columns_of(name))
    return f"; for the built-in, write {name}" if is_known else ""


def holds_partials(name: str, order: Order) -> bool:
    """Whether maps fold their lines into partial results. Equal keys are printed as their first
    line spells them, which a partial can keep only if the key starts the line and alone orders
    it."""
    key = order.key
    starts_the_line = (key.first, key.first_char, key.last_char, key.skips_first_blanks) == (
        1,
        1,
        0,
        False,
    )
    keeps_spelling = key.is_plain or (starts_the_line and len(order.keys) == 1 and not order.blanks)
    return name in KINDS and keeps_spelling and not order.unique


def order_of_runs(name: str, order: Order) -> Order:
    if is_a_report(name):
        return _by_value(order)
    if not order.keys or not holds_partials(name, order):
        return order
    # A partial result is the key followed by one number, or by two for @mean.
    key = order.key._replace(first=1, first_char=1, last=-2 if name == "@mean" else -1, last_char=0)
    key = key._replace(skips_first_blanks=False, skips_last_blanks=False)
    return order._replace(keys=(key,), hash_keys=(key,) if order.hash else (), blanks=False)


def _by_value(order: Order) -> Order:
    """Keys come as they do in `order`, and their lines by the number that follows."""
    key = order.key if order.keys else Key(last=2, last_char=-1)
    if not order.key.last:
        return order
    return order._replace(keys=(key, Key(order.key.last + 1, kind="g", precision=EXACT)))
