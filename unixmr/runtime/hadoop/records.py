"""How Hadoop divides a line into key and value.

Inside a task a record is key, one byte, value. For a separator of one byte that is the line
itself, plus the separator if it had too few. A longer separator is replaced by CR, which no
record can hold, as it ends a line.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unixmr.runtime.sort.sorter import measure


def with_plain_ends(lines: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in lines:
        yield chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk


class KeyValueSplitter(NamedTuple):
    """The key is a line's first `fields` fields, or all of it if it has no more."""

    separator: bytes
    fields: int

    @property
    def inner(self) -> "KeyValueSplitter":
        return self if len(self.separator) == 1 else KeyValueSplitter(b"\r", 1)

    def records(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        mark, escaped = self.inner.separator, re.escape(self.separator)
        field = rb"[^%s\n]*" % escaped if mark == self.separator else rb"(?:(?!%s).)*" % escaped
        key = rb"(?:%s%s){%d}%s" % (field, escaped, self.fields - 1, field)
        parts = re.compile(rb"(%s)%s(.*\n)|(.*)\n" % (key, escaped))
        for chunk in with_plain_ends(lines):
            if self.separator not in chunk:
                yield chunk.replace(b"\n", mark + b"\n")
            elif self == (mark, 1) and not measure((chunk, b"", 0), mark[0])[2]:
                yield chunk
            else:
                found = parts.findall(chunk)
                yield b"".join([key + bare + mark + (value or b"\n") for key, value, bare in found])

    def joined_by(self, records: Iterable[bytes], between: bytes) -> Iterable[bytes]:
        mark, fields = self.inner
        if between == mark:
            return records
        field = rb"[^%s\n]*" % re.escape(mark)
        key = rb"(?:%s%s){0,%d}%s" % (field, re.escape(mark), fields - 1, field)
        parts = re.compile(rb"(%s)%s(.*\n)" % (key, re.escape(mark)))
        return (b"".join(map(between.join, found)) for found in map(parts.findall, records))
