"""sort's options as an Order, for mr-shuffle, mr-master and the sorts of a pipeline."""

import os
import re
from collections.abc import Collection, Sequence

from unixmr.runtime.errors import UsageError
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.order import MAX_KEYS, Order

# The long name of each flag, and what it does.
FLAGS = {
    "n": ("numeric-sort", "Compare decimal numbers."),
    "r": ("reverse", "Reverse the order."),
    "u": ("unique", "Of lines with equal keys, print only the first."),
    "f": ("ignore-case", "Take lower case for upper case."),
    "b": ("ignore-leading-blanks", "Pass over blanks at a key's start."),
    "g": ("general-numeric-sort", "Compare floating-point numbers, such as 1e-3."),
    "h": ("human-numeric-sort", "Compare sizes, such as 2K and 1G."),
    "V": ("version-sort", "Compare numbers within text: chr2 comes before chr10."),
    "M": ("month-sort", "Compare the names of months."),
    "d": ("dictionary-order", "Compare only blanks, letters and digits."),
    "i": ("ignore-nonprinting", "Compare only printable characters."),
    "s": ("stable", "Keep lines with equal keys in the order of the input."),
}
_POSITION = r"([0-9]{1,6})(?:\.([0-9]{1,6}))?([bdfghiMnrV]*)"


def parse_separator(text: str) -> int:
    data = os.fsencode({r"\t": "\t", r"\0": "\0"}.get(text, text))
    if len(data) != 1 or data == b"\n":
        raise UsageError(f"{text!r} is not one byte other than a newline")
    return data[0]


def parse_key(spec: str) -> Key:
    if not (match := re.fullmatch(f"{_POSITION}(?:,{_POSITION})?", spec)):
        raise UsageError(
            f"{spec!r} is not a key; write FIELD[.CHAR][,FIELD[.CHAR]] and any of the flags"
            " bdfghiMnrV, such as 2,2nr"
        )
    first, first_char, first_flags, last, last_char, last_flags = match.groups("")
    key = Key(int(first), int(first_char or 1), int(last or 0), int(last_char or 0))
    if not key.first or not key.first_char or (last and not key.last):
        raise UsageError(f"{spec!r} is not a key; fields and characters count from 1")
    return _with_flags(key, first_flags + last_flags)._replace(
        skips_first_blanks="b" in first_flags, skips_last_blanks="b" in last_flags
    )


def _long_double_bits() -> int:
    system = os.uname()
    if system.machine in ("x86_64", "amd64", "i386", "i686"):
        return 64
    return 53 if system.sysname == "Darwin" or system.machine.startswith("armv") else 113


def _with_flags(key: Key, flags: Collection[str]) -> Key:
    kinds, only = ([flag for flag in known if flag in flags] for known in ("nghMV", "di"))
    if len(kinds) > 1 or (only and kinds not in ([], ["V"])):
        raise UsageError(f"-{kinds[0]} and -{[*kinds, *only][1]} cannot order the same key")
    return key._replace(
        numeric="n" in flags,
        reverse="r" in flags,
        kind="".join(kinds).replace("n", ""),
        only="".join(only[:1]),
        folds_case="f" in flags,
        skips_first_blanks="b" in flags,
        skips_last_blanks="b" in flags,
        precision=_long_double_bits() if "g" in flags else 0,
    )


def order_of(
    keys: Sequence[Key], flags: Collection[str] = "", separator: int = 9, blanks: bool = False
) -> Order:
    """As in sort(1), `flags` go to each key that has none of its own, or to the whole line."""
    if len(keys) > MAX_KEYS:
        raise UsageError(f"-k is given more than {MAX_KEYS} times, the limit")
    if not keys and set(flags) - set("su"):
        keys = [Key()]
    keys = [_with_flags(key, flags) if key == Key(*key[:4]) else key for key in keys]
    unique = "u" in flags
    stable = "s" in flags and bool(keys) and not unique
    whole_reversed = Key(reverse=True)
    if "r" in flags and not stable and not unique and whole_reversed not in keys:
        keys.append(whole_reversed)  # -r also reverses the final comparison of whole lines.
    has_fields = any(key.first > 1 or key.last for key in keys)
    return Order(tuple(keys), separator, blanks=blanks and has_fields, stable=stable, unique=unique)
