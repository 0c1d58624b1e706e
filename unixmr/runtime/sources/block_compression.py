"""Cuts bgzip files, and zstd files of many frames, between their members.

A member can be decompressed by itself, but starts anywhere in a record. So a piece leaves out the
start of its first member, and reads on into the next piece's first member to end its last record.

Members are found by their first bytes. A false find cannot give wrong lines, since the piece before
must end exactly there.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from unixmr.runtime.errors import DataError
from unixmr.runtime.records.lines import regroup
from unixmr.runtime.sources.compressed_files import can_decompress, decompress
from unixmr.runtime.sources.csv_rows import CsvRows, has_unpaired_quote
from unixmr.runtime.sources.formats import BGZF_START
from unixmr.runtime.sources.framing import MAX_HEADER, Framing, RecordCutter
from unixmr.runtime.sources.input_ranges import FileRange, Overlap, Piece, UrlRange
from unixmr.runtime.sources.record_boundaries import LineGroups, Lines, Rule, Uncut
from unixmr.runtime.sources.splitting import Reader, growing_reads
from unixmr.runtime.system.checksums import Checksummed

_STARTS = {"gz": BGZF_START, "zst": rb"\(\xb5/\xfd"}
LONGEST_MEMBER, LONGEST_OVERLAP = 32 << 20, 32 << 20
QUOTES_WINDOW = 256 << 10  # A quoted field that is longer may be cut, unless --csv is given.


class _Cut(NamedTuple):
    offset: int  # That of a member.
    stored: int = 0  # So many bytes from there on hold the end of the record that it starts in.
    text: int = 0  # The size of that end.


def _next_member(read: Reader, start: int, end: int, codec: str) -> int | None:
    held, end = b"", min(end, start + LONGEST_MEMBER)
    for chunk in growing_reads(read, start, end):
        if found := re.search(_STARTS[codec], held := held + chunk):
            return start + found.start()
        start, held = start + max(0, len(held) - 16), held[-16:]
    return None


def _cut_at(whole: Piece, read: Reader, offset: int, rule: Rule) -> _Cut | None:
    """None if no record is seen to end soon after that member's start."""
    stored = Checksummed(growing_reads(read, offset, min(whole.size, offset + LONGEST_OVERLAP)))
    try:
        lines = regroup(decompress(stored, whole.codec, whole.source))
        if isinstance(rule, CsvRows):  # Lines without an unpaired quote are taken for whole rows.
            text = b"".join(RecordCutter(lines, Framing()).take(QUOTES_WINDOW))
            size = 0 if has_unpaired_quote(text.partition(b"\n")[2]) else len(text)
        else:
            first = next(lines, b"")
            size = first.find(b"\n") + 1
            rest = RecordCutter(filter(None, chain([first[size:]], lines)), Framing(), rule)
            size += 0 if type(rule) is Lines else sum(map(len, rest.take(1)))
            size *= rest.has_more()
    except (DataError, ValueError):
        return None
    return _Cut(offset, stored.size, size) if size and offset + stored.size < whole.size else None


def _rule_for(whole: Piece, read: Reader, framing: Framing) -> Rule | None:
    """None if where a record ends can be told only by reading all that comes before."""
    if framing.header or framing.sample or framing.each_file or not can_decompress(whole.codec):
        return None
    lines = regroup(decompress(growing_reads(read, 0, whole.size), whole.codec, whole.source))
    cutter = RecordCutter(lines, framing)
    cutter.take_header(whole.source)
    rule = cutter.rule
    is_counted = isinstance(rule, (LineGroups, Uncut)) or (
        isinstance(rule, CsvRows) and not rule.may_be_unpaired
    )
    return None if is_counted else rule


def _between(whole: Piece, start: _Cut, end: _Cut) -> Piece:
    assert isinstance(whole.content, (FileRange, UrlRange))
    content = whole.content._replace(
        offset=start.offset, length=end.offset + end.stored - start.offset
    )
    piece = whole._replace(
        content=content, dropped=start.text, overlap=Overlap(end.stored, end.text)
    )
    return piece._replace(follows_a_cut=True, drop_header=False) if start.offset else piece


def cut_between_members(whole: Piece, read: Reader, step: int, framing: Framing) -> Iterator[Piece]:
    """Pieces of about `step` stored bytes, as far as it can be cut."""
    last, rule = _Cut(0), _rule_for(whole, read, framing)
    # A header of many lines must lie in the first piece.
    at = max(step, MAX_HEADER if framing.header_match else 0)
    while (
        rule
        and at + step // 4 < whole.size
        and (offset := _next_member(read, at, whole.size, whole.codec))
    ):
        at = offset + step
        if cut := _cut_at(whole, read, offset, rule):
            yield _between(whole, last, cut)
            last, at = cut, offset + max(step, cut.stored)
    yield _between(whole, last, _Cut(whole.size))


def piece_between(
    whole: Piece, read: Reader, start: int, end: int, framing: Framing
) -> Piece | None:
    """The piece that `cut_between_members` once made at those offsets."""
    rule = _rule_for(whole, read, framing)
    first, last = (
        _Cut(offset) if offset in (0, whole.size) else rule and _cut_at(whole, read, offset, rule)
        for offset in (start, end)
    )
    return (
        _between(whole, first, last) if isinstance(first, _Cut) and isinstance(last, _Cut) else None
    )
