"""The ways to find where a record ends, and so where input may be cut."""

from __future__ import annotations

import re
from collections import deque
from typing import Protocol

from unixmr.runtime.records.lines import line_at
from unixmr.runtime.sort.sorter import count_lines

_BASES = rb"[A-Za-z.*=-]*\r?"


class Rule(Protocol):
    def cut(self, text: bytes, at: int) -> int | None:
        """The first place from `at` on where a record ends, if `text` has one.

        Calls walk through the input in order: the next text follows that place, or this text.
        """


class Lines:
    def cut(self, text: bytes, at: int) -> int | None:
        return text.find(b"\n", max(at - 1, 0)) + 1 or None


def _next_line_start(text: bytes, at: int) -> int | None:
    return Lines().cut(text, at) if at > 0 else 0


class Uncut:
    def cut(self, text: bytes, at: int) -> int | None:
        return None


class LineGroups(Lines):
    def __init__(self, size: int) -> None:
        self._size, self._seen = size, 0

    def cut(self, text: bytes, at: int) -> int | None:
        end = super().cut(text, at)
        self._seen += count_lines(text[:end])
        while end and self._seen % self._size:
            end = text.find(b"\n", end) + 1
            self._seen += bool(end)
        return end or None


class StartingLines:
    def __init__(self, pattern: re.Pattern[bytes]) -> None:
        self._pattern = pattern

    def cut(self, text: bytes, at: int) -> int | None:
        start = _next_line_start(text, at)
        while start is not None and (match := self._pattern.search(text, start)):
            start = text.rfind(b"\n", 0, match.start()) + 1
            end = text.find(b"\n", start)
            if end < 0:
                break
            if self._pattern.search(line_at(text, start)):  # The first match may span lines.
                return start
            start = end + 1
        return None


class FastaRecords:
    def cut(self, text: bytes, at: int) -> int | None:
        if at <= 0 and text.startswith(b">"):
            return 0
        return text.find(b"\n>", max(at - 1, 0)) + 1 or None


class FastqReads:
    """A line of qualities may start with @ or + too, so a cut comes only after a whole read."""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque(maxlen=4)

    def _is_a_read(self) -> bool:
        if len(self._lines) < 4:
            return False
        name, bases, plus, qualities = self._lines
        is_marked = name.startswith(b"@") and plus.rstrip(b"\r") in (
            b"+",
            b"+" + name[1:].rstrip(b"\r"),
        )
        return is_marked and len(bases) == len(qualities) and bool(re.fullmatch(_BASES, bases))

    def cut(self, text: bytes, at: int) -> int | None:
        start = _next_line_start(text, at - 1)
        while start is not None and (end := text.find(b"\n", start) + 1):
            self._lines.append(text[start : end - 1])
            if self._is_a_read():
                self._lines.clear()
                return end
            start = end
        return None


class JsonValues:
    """Cuts between top-level JSON values. Nested values have a comma or colon between them, so a
    line end is safe if neither is next to it, no bracket opens before it and none closes after."""

    _STARTS = rb"[ \t]*[^\s,:\]}]"
    _BETWEEN = rb"\n(?:(?<=[^\s,:\[{]\n)|(?<=[^\s,:\[{]\s\n))(?=%s)" % _STARTS

    def __init__(self) -> None:
        self._has_ended_a_value = False

    def cut(self, text: bytes, at: int) -> int | None:
        has_ended, self._has_ended_a_value = self._has_ended_a_value, False
        if at <= 0 and has_ended and re.match(self._STARTS, text):
            return 0
        if found := re.compile(self._BETWEEN).search(text, max(at - 1, 0)):
            return found.end()
        self._has_ended_a_value = bool(re.search(rb"[^\s,:\[{]\s?\n\Z", text[-3:]))
        return None


class LinesWithoutNul:
    """Cuts after a line without NUL. It skips the line at `at`, whose start it may not see."""

    def cut(self, text: bytes, at: int) -> int | None:
        start = _next_line_start(text, at)
        found = None if start is None else re.compile(rb"(?m)^[^\0\n]*\n").search(text, start)
        return found.end() if found else None


def kind_of_sequences(start: bytes) -> type[FastaRecords | FastqReads | Uncut] | None:
    """Detects FASTA or FASTQ. FASTQ with wrapped lines is Uncut, as its reads cannot be told."""
    if re.match(rb"\s*(;.*\n)*>", start):
        return FastaRecords
    if first := re.match(rb"@.*\n((?:%s\n)+?)\+" % _BASES, start):
        return FastqReads if first[1].count(b"\n") == 1 else Uncut
    return Uncut if re.match(rb"@.*\n([A-Za-z]{40,}\r?\n){2}", start) else None
