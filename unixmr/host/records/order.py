"""What a line's key is, and how lines are ordered. sorting/native/keys.c is the fast twin."""

import re
import struct
from typing import Any, NamedTuple

from unixmr.host.errors import UsageError

MAX_KEYS = 32
HASHES = ("", "xxh64", "bytes-from-1", "bytes-from-0", "utf-16", "number")

_INVERTED = bytes(range(255, -1, -1))
_NUMBER = rb"(-?)0*([0-9]*)(?:\.([0-9]*))?"


class Key(NamedTuple):
    """Fields `first` to `last`, counted from 1. A last field or character of 0 means the end."""

    first: int = 1
    first_char: int = 1
    last: int = 0
    last_char: int = 0
    numeric: bool = False
    reverse: bool = False
    strict: bool = False  # As in Hadoop: no blanks before a number, and an empty key sorts first.

    def __str__(self) -> str:
        span = f"{self.first},{self.last}" if self.last else str(self.first)
        return span + ("n" if self.numeric else "") + ("r" if self.reverse else "")

    def encode(self, text: bytes) -> bytes:
        """Bytes that compare as this key's texts do, and are no prefix of each other."""
        encoded = (
            _number(text, self.strict) if self.numeric else text.replace(b"\0", b"\0\xff") + b"\0\0"
        )
        return encoded.translate(_INVERTED) if self.reverse else encoded

    def identity(self, text: bytes) -> bytes:
        """Equal for texts that this key does not tell apart."""
        return _number(text, self.strict) if self.numeric else text


FIRST_FIELD = Key(last=1)
HASHED_DIGITS = 256


def plain_number(text: bytes) -> bytes:
    """What is hashed of a numeric key: equal numbers must land in one part."""
    match = re.match(_NUMBER, text.lstrip(b" \t"))
    assert match
    whole, fraction = match[2][:HASHED_DIGITS], (match[3] or b"").rstrip(b"0")[:HASHED_DIGITS]
    sign = match[1] if whole or fraction else b""
    return sign + (whole or b"0") + (b"." + fraction if fraction else b"")


def _number(text: bytes, strict: bool) -> bytes:
    if strict and not text:
        return b"\0"
    match = re.match(_NUMBER, text if strict else text.lstrip(b" \t"))
    assert match
    whole, fraction = match[2], (match[3] or b"").rstrip(b"0")
    if not whole and not fraction:
        return b"\2"
    size = bytes([len(whole)]) if len(whole) < 255 else b"\xff" + len(whole).to_bytes(4, "big")
    body = size + whole + fraction + b"\0"
    return b"\1" + body.translate(_INVERTED) if match[1] else b"\3" + body


def parse_key(spec: str) -> Key:
    match = re.fullmatch(r"([0-9]{1,6})([nr]*)(?:,([0-9]{1,6})([nr]*))?", spec)
    if not match:
        raise UsageError(f"{spec!r} is not a key; write FIELD[,FIELD][n][r], such as 2,2nr")
    first, last, flags = int(match[1]), int(match[3] or 0), match[2] + (match[4] or "")
    if not first or (match[3] and last < first):
        raise UsageError(f"{spec!r} is not a key; fields count from 1, and the first comes first")
    return Key(first=first, last=last, numeric="n" in flags, reverse="r" in flags)


class Order(NamedTuple):
    """Lines sort by `keys` and then whole, within their hash part if there is a `hash`.

    With `scope_fields`, keys are looked for only in the text before that many
    `scope_separator`s, or before the line's last byte if it has fewer.
    """

    keys: tuple[Key, ...] = ()
    separator: int = 9
    hash: str = ""
    parts: int = 1
    hash_keys: tuple[Key, ...] = ()
    scope_separator: int = 9
    scope_fields: int = 0

    @classmethod
    def from_json(cls, data: list[Any]) -> "Order":
        order = cls(*data)
        return order._replace(
            keys=tuple(Key(*key) for key in order.keys),
            hash_keys=tuple(Key(*key) for key in order.hash_keys),
        )

    def hashed(self, parts: int) -> "Order":
        return self._replace(hash="xxh64", parts=parts, hash_keys=(self.key,))

    def unhashed(self) -> "Order":
        return self._replace(hash="", parts=1, hash_keys=())

    @property
    def key(self) -> Key:
        return self.keys[0] if self.keys else FIRST_FIELD

    def packed(self) -> bytes:
        numbers = [self.separator, self.scope_separator, self.scope_fields]
        numbers += [HASHES.index(self.hash), self.parts, len(self.keys), len(self.hash_keys)]
        numbers += [number for key in self.keys + self.hash_keys for number in key]
        return struct.pack(f"={len(numbers)}i", *numbers)

    def span(self, key: Key, line: bytes) -> tuple[int, int]:
        end = len(line)
        if self.scope_fields and line:
            end = _skip(line, 0, end, self.scope_separator, self.scope_fields, end) - 1
        field = _skip(line, 0, end, self.separator, key.first - 1, -1)
        if field < 0:
            return end, end
        stop, between = end, key.last - key.first
        if key.last and key.last_char:
            stop = min(end, _skip(line, field, end, self.separator, between, end) + key.last_char)
        elif key.last:
            stop = _skip(line, field, end, self.separator, between + 1, end + 1) - 1
        start = min(end, field + key.first_char - 1)
        return start, max(start, stop)

    def text(self, key: Key, line: bytes) -> bytes:
        start, stop = self.span(key, line)
        return line[start:stop]

    def key_of(self, line: bytes) -> bytes:
        return self.text(self.key, line)

    def key_and_value(self, line: bytes) -> tuple[bytes, bytes]:
        start, stop = self.span(self.key, line)
        return line[start:stop], line[stop + 1 :]

    def sort_key(self, line: bytes) -> bytes:
        return b"".join(key.encode(self.text(key, line)) for key in self.keys)

    def rank(self, line: bytes) -> bytes:
        """What range cuts are compared with: a line at or above a cut goes to its right."""
        return self.key.encode(self.key_of(line)) if self.keys else line

    def options(self) -> list[str]:
        """The -k and -t options that ask for this order."""
        separator = bytes([self.separator]).decode(errors="surrogateescape")
        words = [] if separator == "\t" else ["-t", separator]
        return words + [f"-k{key}" for key in self.keys]


def _skip(line: bytes, at: int, end: int, separator: int, fields: int, missing: int) -> int:
    for _ in range(fields):
        at = line.find(separator, at, end) + 1
        if not at:
            return missing
    return at
