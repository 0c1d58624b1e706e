"""When join, comm and sort -m give the same bytes on parts of their inputs as on the whole.

That holds if the inputs are cut at the same keys, and each is in the order that the command expects.
"""

import re
from typing import NamedTuple

from unixmr.runtime.graph import Shuffle
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.order import Order
from unixmr.shell.filters.splittability import NotSplittable

_MISFIT = "its inputs are not sorted as it expects them"


def fit_for_comm(shuffles: list[Shuffle]) -> list[Shuffle]:
    if any(shuffle.order.keys for shuffle in shuffles):
        raise NotSplittable(_MISFIT)
    return shuffles


def fit_for_sort(order: Order, shuffles: list[Shuffle]) -> list[Shuffle]:
    def keys_of(order: Order) -> object:
        return comparable(order)._replace(unique=False, stable=order.keeps_input_order)

    if any(keys_of(shuffle.order) != keys_of(order) for shuffle in shuffles):
        raise NotSplittable(_MISFIT)
    return shuffles


def comparable(order: Order) -> Order:
    """Resets the separator if no key depends on it, so that equivalent orders compare equal."""
    has_fields = any(key.first > 1 or key.last for key in order.keys)
    return order if has_fields else order._replace(separator=9)


class JoinKeys(NamedTuple):
    fields: tuple[int, int]
    separator: int | None  # None stands for blanks.
    ignores_case: bool

    @classmethod
    def of(cls, options: list[tuple[str, str]]) -> "JoinKeys":
        fields, given = [1, 1], dict(options)
        for name, value in options:
            if name in ("-1", "-2", "-j") and not re.fullmatch("[1-9][0-9]{0,5}", value):
                raise NotSplittable(f"its option {name} is not known to allow that")
            if name in ("-1", "-j"):
                fields[0] = int(value)
            if name in ("-2", "-j"):
                fields[1] = int(value)
        if ("-o", "auto") in options:
            raise NotSplittable("its -o auto looks at the first line")
        if "-t" in given and not re.fullmatch(r"[\x01-\x09\x0b-\x7f]", given["-t"]):
            raise NotSplittable("its separator is not one byte")
        separator = ord(given["-t"]) if "-t" in given else None
        return cls((fields[0], fields[1]), separator, "-i" in given or "--ignore-case" in given)

    def fit(self, shuffles: list[Shuffle]) -> list[Shuffle]:
        fitted = [
            self._fit(shuffle, field) for shuffle, field in zip(shuffles, self.fields, strict=True)
        ]
        # The two share their cuts, so their sort keys must be of one form.
        if len({(bool(shuffle.order.keys), shuffle.uncut_if) for shuffle in fitted}) > 1:
            raise NotSplittable("its inputs are sorted in different ways")
        return fitted

    def _fit(self, shuffle: Shuffle, field: int) -> Shuffle:
        """Some sorts match join's order only if keys lack certain bytes. Maps watch for those."""
        order, separator = shuffle.order, self.separator
        if not order.keys and field == 1 and not self.ignores_case:
            end = ord(" ") if separator is None else separator
            ends = rb" \t" if separator is None else rb"\x%02x" % end
            low = bytes(set(range(end)) - {10, 9 if separator is None else 10})
            harm = rb"\n[^\n%s]*[%s]" % (ends, re.escape(low))
            harm += rb"|\n[ \t]" if separator is None else b""
            return shuffle._replace(order=order._replace(separator=end), uncut_if=harm)
        key = Key(field, last=field, folds_case=self.ignores_case)
        sort_key = order.key._replace(skips_last_blanks=False)
        if (
            separator is not None
            and order.keys
            and sort_key == key
            and (order.separator, order.blanks) == (separator, False)
        ):
            return shuffle
        if separator is None and order.blanks and sort_key == key._replace(skips_first_blanks=True):
            return shuffle
        # Without -b, the blanks before a field count as part of it.
        if separator is None and order.blanks and sort_key == key:
            return shuffle._replace(uncut_if=rb"\n[ \t]" if field == 1 else rb"\n |\t|  | \n")
        raise NotSplittable(_MISFIT)
