"""Where a line's keys lie, and how lines are ordered. sort/native/keys.c is the fast twin."""

from __future__ import annotations

import re
import struct
from functools import cache
from typing import Any, NamedTuple

from unixmr.runtime.records.keys import FIRST_FIELD, Key

MAX_KEYS = 32
HASHES = ("", "xxh64", "bytes-from-1", "bytes-from-0", "utf-16", "number")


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
    blanks: bool = False  # A field is blanks and then other bytes, as sort(1) has it by default.
    stable: bool = False  # Lines with equal keys keep the order of the input.
    unique: bool = False  # Of lines with equal keys, only the first is kept.

    @classmethod
    def from_json(cls, data: list[Any]) -> Order:
        order = cls(*data)
        return order._replace(
            keys=tuple(Key(*key) for key in order.keys),
            hash_keys=tuple(Key(*key) for key in order.hash_keys),
        )

    def hashed(self, parts: int) -> Order:
        return self._replace(hash="xxh64", parts=parts, hash_keys=(self.key,))

    def unhashed(self) -> Order:
        return self._replace(hash="", parts=1, hash_keys=())

    @property
    def key(self) -> Key:
        return self.keys[0] if self.keys else FIRST_FIELD

    @property
    def keeps_input_order(self) -> bool:
        return bool(self.keys) and (self.stable or self.unique)

    def as_struct(self) -> bytes:
        numbers = [self.separator, self.scope_separator, self.scope_fields]
        numbers += [HASHES.index(self.hash), self.parts, len(self.keys), len(self.hash_keys)]
        numbers += [self.blanks, self.keeps_input_order, self.unique]
        for key in self.keys + self.hash_keys:
            numbers += [ord(field or "\0") if isinstance(field, str) else field for field in key]
        return struct.pack(f"={len(numbers)}i", *numbers)

    def span(self, key: Key, line: bytes) -> tuple[int, int]:
        end = len(line)
        if self.scope_fields and line:
            end = _skip(line, 0, end, self.scope_separator, self.scope_fields, end) - 1
        field = self._start_of_field(line, 0, end, key.first - 1)
        stop, between = end, key.last - key.first
        if key.last < 0:
            stop = len(line.rsplit(bytes([self.separator]), -key.last)[0])
        elif key.last_char:
            last = self._start_of_field(line, field, end, between)
            stop = _advance(line, last, end, key.skips_last_blanks, max(key.last_char, 0))
        elif key.last and self.blanks:
            stop = self._start_of_field(line, field, end, between + 1)
        elif key.last:
            stop = _skip(line, field, end, self.separator, between + 1, end + 1) - 1
        start = _advance(line, field, end, key.skips_first_blanks, key.first_char - 1)
        return start, max(start, stop)

    def _start_of_field(self, line: bytes, at: int, end: int, fields: int) -> int:
        if not self.blanks:
            return _skip(line, at, end, self.separator, fields, end)
        skipped = _blank_fields(fields).match(line, at, end)
        assert skipped
        return skipped.end()

    def text(self, key: Key, line: bytes) -> bytes:
        start, stop = self.span(key, line)
        return line[start:stop]

    def key_of(self, line: bytes) -> bytes:
        if not (self.keys or self.blanks or self.scope_fields):
            return line.partition(bytes([self.separator]))[0]
        return self.text(self.key, line)

    def key_and_value(self, line: bytes) -> tuple[bytes, bytes]:
        start, stop = self.span(self.key, line)
        return line[start:stop], line[stop + 1 :]

    def sort_key(self, line: bytes) -> bytes:
        return b"".join(key.encode(self.text(key, line)) for key in self.keys)

    def rank(self, line: bytes) -> bytes:
        """What range cuts are compared with: a line at or above a cut goes to its right."""
        return self.key.encode(self.key_of(line)) if self.keys else line

    @property
    def highest_field(self) -> int:
        """The highest field at which any key starts."""
        return max((key.first for key in self.keys), default=1)

    def finds_all_fields(self, lines: bytes) -> bool:
        """Whether one of these lines has a field for each key."""
        before = self.highest_field - 1
        if self.blanks:
            return bool(re.search(rb"(?m)^[ \t]*(?:[^ \t\n]+[ \t]+){%d}[^ \t\n]" % before, lines))
        if before and self.separator not in lines:
            return False
        field = rb"[^\x%02x\n]*\x%02x" % (self.separator, self.separator)
        return bool(re.search(rb"(?m)^(?:%s){%d}" % (field, before), lines))

    def no_such_field(self) -> str:
        """The error message for input in which no line has the field that -k names."""
        ends = "blanks" if self.blanks else repr(chr(self.separator)).replace(r"'\t'", "tabs")
        return (
            f"no line has field {self.highest_field}, which -k names: fields end at {ends}."
            " Give --blanks for fields as sort(1) has them, or their separator with -t"
        )

    def options(self) -> list[str]:
        """The options of mr-shuffle that ask for this order."""
        separator = bytes([self.separator]).decode(errors="surrogateescape")
        words = [] if separator == "\t" else ["-t", separator]
        flags = {"--blanks": self.blanks, "-s": self.stable, "-u": self.unique}
        return words + [flag for flag in flags if flags[flag]] + [f"-k{key}" for key in self.keys]


@cache
def _blank_fields(count: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?:[ \t]*[^ \t]*){%d}" % count)


def _advance(line: bytes, at: int, end: int, skips_blanks: bool, by: int) -> int:
    if skips_blanks:
        at = end - len(line[at:end].lstrip(b" \t"))
    return min(end, at + by)


def _skip(line: bytes, at: int, end: int, separator: int, fields: int, missing: int) -> int:
    for _ in range(fields):
        at = line.find(separator, at, end) + 1
        if not at:
            return missing
    return at
