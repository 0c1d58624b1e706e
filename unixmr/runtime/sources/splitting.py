"""Cutting files into pieces in place, and streams into files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple

from unixmr.runtime.errors import UsageError
from unixmr.runtime.records.lines import Ending, ended, whole_lines
from unixmr.runtime.sort.sorter import count_lines
from unixmr.runtime.sources.csv_rows import CsvRows, has_unpaired_quote
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.file_versions import FileVersion
from unixmr.runtime.sources.formats import HEAD_SIZE
from unixmr.runtime.sources.framing import Framing, RecordCutter
from unixmr.runtime.sources.header_change_check import HeaderChangeCheck
from unixmr.runtime.sources.input_ranges import (
    ANY_CODEC,
    FileRange,
    Piece,
    UrlRange,
    decompressed,
    spool_file,
)
from unixmr.runtime.sources.record_boundaries import LineGroups, Lines, Rule, Uncut
from unixmr.runtime.sources.verified_reading import read_verified
from unixmr.runtime.sources.versioned_file import VersionedFile
from unixmr.runtime.system.disk import opened
from unixmr.runtime.system.pipes import CHUNK, enlarge, read_chunks

MAX_SPLIT, FIRST_OF_A_STREAM = 64 << 20, 1 << 20
ARCHIVE_RATIO = 4  # A guess at how much an archive grows.
NEAR = 1 << 20  # A quoted field that is longer may be cut, unless --csv is given.

Reader = Callable[[int, int], Iterable[bytes]]


def growing_reads(read: Reader, start: int, end: int) -> Iterator[bytes]:
    """Small reads first: a cut is nearly always a line away."""
    size = 4096
    while start < end:
        yield from read(start, min(size, end - start))
        start, size = start + size, min(2 * size, CHUNK)


def _cutter(read: Reader, start: int, end: int, framing: Framing, source: str) -> RecordCutter:
    return RecordCutter(whole_lines(growing_reads(read, start, end), source, start), framing)


def header_end(read: Reader, size: int, framing: Framing, source: str) -> int:
    return min(size, len(_cutter(read, 0, size, framing, source).take_header(source)))


def _line_end(read: Reader, at: int, end: int, source: str) -> int:
    """The end of the line that holds byte `at`. The line is never held in memory whole."""
    for chunk in ended(growing_reads(read, at, end), source, at):
        if (newline := chunk.find(b"\n")) >= 0:
            return at + newline + 1
        at += len(chunk)
    return end


def _has_quotes_near(read: Reader, start: int, cut: int) -> bool:
    """Whether the cut may lie inside a field, by the lines before it."""
    near = b"".join(read(max(start, cut - NEAR), min(cut - start, NEAR)))
    return has_unpaired_quote(near if cut - start <= NEAR else near.partition(b"\n")[2])


def ranges(
    read: Reader, start: int, end: int, size: int, framing: Framing, source: str
) -> Iterator[tuple[int, int]]:
    """The offset and length of each split of the records from `start` to `end`."""
    head = b""
    if framing.boundaries == "content" and end - start > size:
        head = _cutter(read, start, end, framing, source).start()

    def length_from(offset: int, rule: Rule, least: int) -> int:
        lines = whole_lines(growing_reads(read, offset, end), source, offset)
        return sum(map(len, RecordCutter(lines, framing, rule).take(least)))

    while start < end:
        rule = framing.rule(head)
        is_guessed = isinstance(rule, CsvRows) and rule.may_be_unpaired
        if end - start <= size or isinstance(rule, Uncut):
            length = end - start
        elif type(rule) is Lines or is_guessed:
            length = _line_end(read, start + size - 1, end, source) - start
            if isinstance(rule, CsvRows) and _has_quotes_near(read, start, start + length):
                in_rows = length_from(start, rule, size)
                if rule.is_in_quotes:  # A quote is never closed, so this is not CSV.
                    framing = Framing()
                    continue
                length = in_rows
        elif isinstance(rule, (CsvRows, LineGroups)):  # These must read all that comes before.
            length = length_from(start, rule, size)
        else:
            length = size - 1 + length_from(start + size - 1, rule, 1)
        yield start, min(length, end - start)
        start += length


def whole_piece(file: InputFile, framing: Framing, host: str = "", ending: Ending = "add") -> Piece:
    if framing.whole_files:
        file = file._replace(format="")
    file.require_lines(host)
    version, skips = file.version, framing.skip_header
    content = FileRange(file.path, version, 0, file.size, file.fallback, host) if version else None
    codec = file.format if file.is_examined or framing.whole_files else ANY_CODEC
    return Piece(
        file.at_url or content, file.name, file.label, host, codec, ending, drop_header=skips
    )


@contextmanager
def reading(file: InputFile, host: str = "") -> Iterator[tuple[InputFile, Reader]]:
    """The file with its format known, and a way to read it."""
    source = Piece(None, file.name, file.label, host).source
    if file.at_url:
        from unixmr.runtime.sources.objects import read_object

        read = partial(read_object, file.at_url, source)
        yield (file if file.is_examined else file.with_head(b"".join(read(0, HEAD_SIZE)))), read
    else:
        assert file.version
        with VersionedFile(file.path, file.version, source, file.fallback) as planned:
            yield file, planned.read


def part_of(whole: Piece, offset: int, length: int, header: int = 0) -> Piece:
    assert isinstance(whole.content, (FileRange, UrlRange))
    content = whole.content._replace(offset=offset, length=length)
    return whole._replace(content=content, header_size=header, drop_header=False)


def _is_one_piece(whole: Piece, size: int, framing: Framing) -> bool:
    is_small = 0 < whole.size <= size and not framing.has_header
    is_small = (is_small or framing.each_file) and not (framing.sample and whole.size)
    return is_small or bool(whole.codec) or framing.whole_files


def header_of(whole: Piece, read: Reader, framing: Framing) -> bytes:
    lines = whole_lines(decompressed(growing_reads(read, 0, whole.size), whole), whole.source)
    return RecordCutter(lines, framing).take_header(whole.source)


def header_of_file(file: InputFile, framing: Framing, host: str = "") -> bytes:
    with reading(file, host) as (file, read):
        return header_of(whole_piece(file, framing, host), read, framing)


def cut_readable(whole: Piece, read: Reader, size: int, framing: Framing) -> Iterator[Piece]:
    """An archive is one piece, and an empty file none."""
    if _is_one_piece(whole, size, framing):
        yield whole
        return
    start, end = header_end(read, whole.size, framing, whole.source), whole.size
    header = start if framing.header else 0
    if start == end and header:
        yield part_of(whole, start, 0, header)
    if framing.sample:
        sampled = _cutter(read, start, end, framing, whole.source).first_records(framing.sample)
        end = min(end, start + sum(map(len, sampled)))
    for offset, length in ranges(read, start, end, size, framing, whole.source):
        yield part_of(whole, offset, length, header)
        whole = whole._replace(follows_a_cut=True)


def cut_file(
    file: InputFile,
    size: int,
    framing: Framing,
    host: str = "",
    ending: Ending = "add",
    cuts_archives: bool = True,
) -> Iterator[Piece]:
    whole = whole_piece(file, framing, host, ending)
    step = size // ARCHIVE_RATIO + 1
    has_members = cuts_archives and not framing.whole_files and file.size > step
    if (
        file.is_examined
        and not (has_members and file.may_have_members)
        and _is_one_piece(whole, size, framing)
    ):
        yield whole  # It need not be opened.
        return
    with reading(file, host) as (file, read):
        whole = whole_piece(file, framing, host, ending)
        if has_members and file.may_have_members:
            from unixmr.runtime.sources.block_compression import cut_between_members

            yield from cut_between_members(whole, read, step, framing)
        else:
            yield from cut_readable(whole, read, size, framing)


class CutFile(NamedTuple):
    header: bytes  # This is empty except under --keep-header.
    pieces: list[Piece]
    file: InputFile | None = None  # For an object, with its format known.


def cut_with_header(
    file: InputFile, size: int, framing: Framing, host: str, cuts_archives: bool
) -> CutFile:
    if not file.is_examined:
        with reading(file) as (file, _):
            pass
    header = header_of_file(file, framing, host) if framing.keep_header else b""
    pieces = list(cut_file(file, size, framing, host, cuts_archives=cuts_archives))
    return CutFile(header, pieces, file if file.at_url else None)


def cut_range(file: InputFile, offset: int, length: int, framing: Framing) -> Piece:
    """The piece at a place that `cut_file` once chose."""
    with reading(file) as (file, read):
        whole = whole_piece(file, framing)
        if (offset, length) == (0, file.size):
            return whole
        if whole.codec:
            from unixmr.runtime.sources.block_compression import piece_between

            if piece := file.may_have_members and piece_between(
                whole, read, offset, offset + length, framing
            ):
                return piece
            raise UsageError(
                f"{whole.source} is an archive, and has only the splits that --list shows"
            )
        header = header_end(read, file.size, framing, whole.source)
    start, whole = max(offset, header), whole._replace(follows_a_cut=offset > header)
    return part_of(whole, start, max(0, offset + length - start), header if framing.header else 0)


def lines_before(path: str, version: FileVersion, offsets: list[int]) -> list[int]:
    """How many lines of a file end before each of these ascending offsets."""
    counts, at = [0], 0
    with VersionedFile(path, version, path) as file:
        for offset in offsets:
            counts.append(counts[-1] + sum(map(count_lines, file.read(at, offset - at))))
            at = offset
    return counts[1:]


def read_bytes(file: InputFile) -> Iterable[bytes]:
    """All bytes of a file or stream, decompressed."""
    whole = whole_piece(file, Framing())
    if file.version or file.at_url:
        return decompressed(read_verified(whole), whole)
    return decompressed(_read_stream(file), whole._replace(codec=whole.codec or ANY_CODEC))


def read_as_it_is(file: InputFile) -> Iterable[bytes]:
    whole = whole_piece(file._replace(format=""), Framing())
    return read_verified(whole) if file.version or file.at_url else _read_stream(file)


def read_input(file: InputFile, ending: Ending = "add") -> Iterator[bytes]:
    """Like `read_bytes`, but in chunks of whole lines."""
    return whole_lines(read_bytes(file), file.source, ending=ending)


def _read_stream(file: InputFile) -> Iterator[bytes]:
    with opened(file.path) if file.fd is None else nullcontext(file.fd) as fd:
        enlarge(fd)
        yield from read_chunks(fd)


def growing_sizes(slots: int) -> Iterator[int]:
    """For a stream of unknown length: small splits get every slot going, large ones cost less."""
    size = FIRST_OF_A_STREAM
    while True:
        yield from repeat(size, slots)
        size = min(2 * size, MAX_SPLIT)


class Slice(NamedTuple):
    chunks: Iterator[bytes]
    header_size: int  # The number of leading bytes that are the header.
    first_line: int


def splits_in(
    chunks: Iterable[bytes], sizes: Iterator[int], framing: Framing, source: str
) -> Iterator[Slice]:
    """Cuts a stream of whole lines into splits. Read each split before asking for the next."""
    cutter = RecordCutter(chunks, framing)
    header = cutter.take_header(source)
    lines = count_lines(header)
    header = header if framing.header else b""
    headers = HeaderChangeCheck(header, framing)

    def counted(split: Iterable[bytes]) -> Iterator[bytes]:
        nonlocal lines
        for chunk in headers.watch(split):
            lines += count_lines(chunk)
            yield chunk

    header_alone = bool(header)
    while cutter.has_more() or header_alone:
        headers.check_before_a_cut(source)
        yield Slice(chain([header], counted(cutter.take(next(sizes)))), len(header), lines + 1)
        header_alone = False


def spool(
    chunks: Iterable[bytes],
    whole: Piece,
    sizes: Iterator[int],
    framing: Framing,
    new_path: Callable[[], str],
) -> Iterator[Piece]:
    """Writes each split of a file's lines to a file of its own, as soon as it has come."""
    for number, split in enumerate(splits_in(chunks, sizes, framing, whole.source)):
        yield whole._replace(
            content=spool_file(new_path(), split.chunks),
            header_size=split.header_size,
            first_line=split.first_line,
            follows_a_cut=number > 0,
        )
