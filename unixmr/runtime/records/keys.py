"""One -k of sort(1), and its text as bytes that compare. native/keys.c is the fast twin."""

from __future__ import annotations

import re
from typing import NamedTuple

from unixmr.runtime.records import numbers

_MONTHS = {b"JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC"[3 * n : 3 * n + 3]: n + 1 for n in range(12)}
_DIGITS = b"0123456789"
_LETTERS = bytes([*range(65, 91), *range(97, 123)])


def _all_but(kept: bytes) -> bytes:
    return bytes(range(256)).translate(None, kept)


_IGNORED = {"d": _all_but(b" \t" + _DIGITS + _LETTERS), "i": _all_but(bytes(range(32, 127)))}
# In a version, ~ sorts first, then the end of a word, then letters, then all other bytes. Words
# hold no digits, so "0" can stand for the end of a word.
_IN_A_WORD = b"~0" + _LETTERS + _all_but(b"~" + _DIGITS + _LETTERS)
_VERSION_RANKS = bytes.maketrans(_IN_A_WORD, bytes(range(len(_IN_A_WORD))))
_WORD_END = b"\1"


class Key(NamedTuple):
    """Fields `first` to `last`, counted from 1. A last field or character of 0 means the end.

    A negative `last` leaves out that many fields at the end, and a negative `last_char` ends
    the key just before its last field.
    """

    first: int = 1
    first_char: int = 1
    last: int = 0
    last_char: int = 0
    numeric: bool = False
    reverse: bool = False
    strict: bool = False  # As in Hadoop: no blanks before a number, and an empty key sorts first.
    kind: str = ""  # One of sort's flags g, h, M and V.
    only: str = ""  # Its flag d or i.
    folds_case: bool = False
    skips_first_blanks: bool = False
    skips_last_blanks: bool = False
    precision: int = 0  # For g, the bits of the master's long double.

    def __str__(self) -> str:
        text = _position(self.first, self.first_char, 1, self.skips_first_blanks)
        if self.last:
            text += "," + _position(self.last, self.last_char, 0, self.skips_last_blanks)
        flags = {"n": self.numeric, "f": self.folds_case, "r": self.reverse}
        return text + self.kind + self.only + "".join(flag for flag in flags if flags[flag])

    @property
    def is_plain(self) -> bool:
        """Whether two keys compare as equal only if their bytes are the same."""
        return not (self.numeric or self.kind or self.only or self.folds_case)

    def encode(self, text: bytes) -> bytes:
        """Bytes that compare as this key's texts do, and are no prefix of each other."""
        encoded = self._forward(text)
        return encoded.translate(numbers.INVERTED) if self.reverse else encoded

    def identity(self, text: bytes) -> bytes:
        """Equal for texts that this key does not tell apart."""
        return text if self.is_plain else self._forward(text)

    def _forward(self, text: bytes) -> bytes:
        if self.only:
            text = text.translate(None, _IGNORED[self.only])
        if self.folds_case:
            text = text.upper()
        if self.numeric:
            return numbers.decimal(text, self.strict)
        if not self.kind:
            return text.replace(b"\0", b"\0\xff") + b"\0\0"
        if self.kind == "g":
            return numbers.general(text, self.precision)
        if self.kind == "M":
            return bytes([_MONTHS.get(text.lstrip(b" \t")[:3].upper(), 0)])
        return numbers.human(text) if self.kind == "h" else _version(text)


FIRST_FIELD = Key(last=1)


def _position(field: int, character: int, usual: int, skips_blanks: bool) -> str:
    text = str(field) if character == usual else f"{field}.{character}"
    return text + "b" if skips_blanks else text


def _version(text: bytes) -> bytes:
    """Encodes a key for -V. Suffixes such as .tar.gz count only if all before them is equal."""
    group = 3 if text.startswith(b".") else 4
    if text in (b"", b".", b".."):
        group = len(text)
    # Matching on the reversed text takes only one pass.
    endings = re.match(rb"(?:[A-Za-z0-9~]*[A-Za-z~]\.)*", text[::-1])
    assert endings
    return bytes([group]) + _pairs(text[: len(text) - endings.end()]) + _pairs(text)


def _pairs(text: bytes) -> bytes:
    """Encodes a version as pairs of a word and a number."""
    pairs = re.findall(rb"([^0-9]*)0*([0-9]*)", text)
    encoded = (
        word.translate(_VERSION_RANKS) + _WORD_END + numbers.length_of(digits) + digits
        for word, digits in pairs[:-1] or pairs  # The last is an empty match at the end.
    )
    return b"".join(encoded) + _WORD_END
