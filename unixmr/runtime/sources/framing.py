"""Where records end, and so where input may be cut."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from unixmr.runtime.errors import DataError, UsageError
from unixmr.runtime.records.lines import CR_ADVICE, line_at, start_of
from unixmr.runtime.sort.sorter import count_lines
from unixmr.runtime.sources.csv_rows import (
    LONGEST_DOUBT,
    CsvRows,
    first_row_end,
    has_unpaired_quote,
    row_ends,
    without_quoted_fields,
)
from unixmr.runtime.sources.record_boundaries import (
    JsonValues,
    LineGroups,
    Lines,
    LinesWithoutNul,
    Rule,
    StartingLines,
    kind_of_sequences,
)

MAX_HEADER = 16 << 20

_POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "blank": r" \t", "digit": "0-9", "lower": "a-z",
    "space": r"\s", "upper": "A-Z", "xdigit": "0-9a-fA-F", "punct": r"!-/:-@\[-`{-~",
    "word": r"\w", "graph": "!-~", "print": " -~", "cntrl": r"\x00-\x1f\x7f",
}  # fmt: skip


# Where input may be cut if the user has not said what a record is. "content" means by what the
# bytes look like: FASTA, FASTQ or CSV. The last two are what jq and rev need.
Boundaries = Literal["lines", "content", "json", "no NUL"]


class Framing(NamedTuple):
    """How the mapper's input is made up. By default a record is a line."""

    header: bool = False  # Each split starts with its file's header.
    # No split has the header. --keep-header sets this too, unless --header is given. A piece that
    # starts at the top of its file then has `drop_header`.
    skip_header: bool = False
    csv: bool = False
    record_start: str | None = None
    record_lines: int = 1
    boundaries: Boundaries = "lines"
    line_group: int = 1  # Like record_lines, but inferred from the mapper's command.
    header_match: str | None = None  # The header is then all leading lines that match.
    keep_header: bool = False  # The first file's header goes above the result.
    sample: int | None = None  # Only so many records of each file are read.
    whole_files: bool = False
    each_file: bool = False  # No file is cut, and an empty one is mapped too.

    @property
    def is_the_users_choice(self) -> bool:
        """Whether the user has given any option that says how files may be cut."""
        return self._replace(sample=None, boundaries="lines", line_group=1) != Framing()

    @property
    def has_header(self) -> bool:
        return self.header or self.skip_header

    def by_content(self) -> Framing:
        """The framing for taking single records, which must stay whole whatever the mapper is."""
        return self._replace(boundaries="content") if self.boundaries == "lines" else self

    def rule(self, start: bytes = b"") -> Rule:
        """`start` are the first lines of the records."""
        if self.csv:
            return CsvRows()
        if self.record_start is not None:
            return StartingLines(line_pattern(self.record_start, "--record-start"))
        if self.record_lines > 1 or self.line_group > 1:
            return LineGroups(self.record_lines if self.record_lines > 1 else self.line_group)
        if self.boundaries == "content":
            kind = kind_of_sequences(start)
            return kind() if kind else CsvRows(may_be_unpaired=True)
        if self.boundaries == "json":
            return JsonValues()
        return LinesWithoutNul() if self.boundaries == "no NUL" else Lines()

    def rule_options(self) -> list[str]:
        if self.csv:
            return ["--csv"]
        if self.record_start is not None:
            return ["--record-start", self.record_start]
        return ["--record-lines", str(self.record_lines)] if self.record_lines > 1 else []

    def header_options(self) -> list[str]:
        matching = [] if self.header_match is None else ["--header-match", self.header_match]
        if self.header:
            return ["--header", *matching]
        return ["--skip-header", *matching] if self.skip_header else []


def line_pattern(pattern: str, option: str) -> re.Pattern[bytes]:
    source = re.sub(r"\[:(\w+):\]", lambda name: _POSIX_CLASSES.get(name[1], name[0]), pattern)
    try:
        return re.compile(os.fsencode(source.replace(r"\A", "^")), re.MULTILINE)
    except re.error as error:
        raise UsageError(f"{option} {pattern!r}: {error}") from None


def have_the_same_columns(*headers: bytes) -> bool:
    """A header's last line names the columns. Earlier lines may differ by file, as in VCF."""
    last_lines = (header.rstrip().rpartition(b"\n")[2] for header in headers)
    return len({line.removeprefix(codecs.BOM_UTF8) for line in last_lines}) == 1


class RecordCutter:
    """Cuts chunks of whole lines into splits, holding one chunk at a time."""

    def __init__(self, chunks: Iterable[bytes], framing: Framing, rule: Rule | None = None) -> None:
        self._chunks, self._framing, self._rule = iter(chunks), framing, rule
        self._held = b""

    def start(self) -> bytes:
        """The first lines that have not been taken, as many as tell what kind of records follow."""
        while (
            self.has_more()
            and self._held[:1] in b"@;\n"
            and self._held.count(b"\n", 0, 1 << 20) < 4
        ):
            if len(self._held) > MAX_HEADER or not (more := next(self._chunks, b"")):
                break
            self._held += more
        return self._held

    @property
    def rule(self) -> Rule:
        if self._rule is None:
            start = self.start() if self._framing.boundaries == "content" else b""
            self._rule = self._framing.rule(start)
        return self._rule

    def has_more(self) -> bool:
        self._held = self._held or next(self._chunks, b"")
        return bool(self._held)

    def take_header(self, source: str) -> bytes:
        """The first line, CSV row or matching lines, if the input has a header. Call it first."""
        if not self._framing.has_header or not self.has_more():
            return b""
        if self._framing.header_match is not None:
            return self._matching_lines(line_pattern(self._framing.header_match, ""), source)
        has_rows = self._framing.csv or has_unpaired_quote(self._held[: self._held.index(b"\n")])
        row_end = self._first_row_end() if has_rows else None
        if self._framing.csv and not row_end:
            raise DataError(f"{source}:1: a quote in the header is not closed where its field ends")
        end = row_end or self._held.index(b"\n") + 1
        header, self._held = self._held[:end], self._held[end:]
        if re.search(rb"\r[^\r\n]", without_quoted_fields(header) if row_end else header):
            raise DataError(f"{source}:1: the header would swallow other lines: {CR_ADVICE}")
        if end > MAX_HEADER:
            raise DataError(f"{source}:1: the header is longer than 16 MiB, the limit")
        return header

    def _matching_lines(self, pattern: re.Pattern[bytes], source: str) -> bytes:
        header = bytearray()
        while self.has_more():
            at = 0
            while at < len(self._held) and pattern.search(line := line_at(self._held, at)):
                at += len(line) + 1
            if len(header) + at > MAX_HEADER:
                raise DataError(f"{source}:1: the header is longer than 16 MiB, the limit")
            header, self._held = header + self._held[:at], self._held[at:]
            if self._held:
                break
        return bytes(header)

    def first_records(self, count: int) -> Iterator[bytes]:
        """Yields the first `count` records. The cutter must not be used afterwards."""
        self._framing = self._framing.by_content()
        while count and self.has_more():
            rule = self.rule
            are_lines = isinstance(rule, CsvRows) and rule.has_only_lines(self._held)
            if are_lines and (lines := count_lines(self._held)) <= count:
                text, self._held, count = self._held, b"", count - lines
                yield text
            elif are_lines:
                end = len(self._held) - len(self._held.split(b"\n", count)[-1])
                text, self._held, count = self._held[:end], b"", 0
                yield text
            elif isinstance(rule, CsvRows):
                # Near a backslash, the shortest split may hold several rows.
                start, split = start_of(self.take(1), LONGEST_DOUBT)
                text = b"".join(start)
                ends = row_ends(text)[:count]
                yield from split if ends[-1] == len(text) else [text[: ends[-1]]]
                count -= len(ends)
            else:
                yield from self.take(1)
                count -= 1

    def _first_row_end(self) -> int | None:
        rule, texts, size = CsvRows(), [self._held], len(self._held)
        while (
            size <= MAX_HEADER and not rule.cut(texts[-1], 1) and (text := next(self._chunks, b""))
        ):
            texts.append(text)
            size += len(text)
        self._held = b"".join(texts)
        return first_row_end(self._held)

    def rest(self) -> Iterator[bytes]:
        yield from filter(None, [self._held])
        yield from self._chunks

    def take(self, size: int) -> Iterator[bytes]:
        """The next split: up to the first record end that makes it at least `size` bytes."""
        while self.has_more():
            rule = self.rule  # Get the rule first, since that may extend `_held`.
            text, end = self._held, rule.cut(self._held, size)
            self._held = b"" if end is None else text[end:]
            if end != 0:
                yield text[:end]
            if end is not None:
                return
            size -= len(text)


def sample_in(lines: Iterable[bytes], framing: Framing, source: str) -> Iterator[bytes]:
    """A file's header and as many records as --sample asks for. No more is read."""
    cutter = RecordCutter(lines, framing)
    yield from filter(None, [cutter.take_header(source)])
    yield from cutter.first_records(framing.sample or 0)
