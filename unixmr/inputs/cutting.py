"""Cutting files into pieces in place, and streams into files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain

from unixmr.errors import UsageError
from unixmr.inputs.discovery import InputFile
from unixmr.inputs.framing import Framing, Splitter
from unixmr.inputs.pieces import Checksummed, Piece, unpacked
from unixmr.inputs.readings import PieceReader, verify_disturbed
from unixmr.inputs.stamps import PlannedFile
from unixmr.records.lines import whole_lines
from unixmr.sorting.scans import count_lines
from unixmr.system.disk import opened, write_file
from unixmr.system.pipes import CHUNK, enlarge, read_chunks

MAX_SPLIT = 64 << 20

Reader = Callable[[int, int], Iterable[bytes]]


def _growing(read: Reader, start: int, end: int) -> Iterator[bytes]:
    """Small reads first: a cut is nearly always a line away."""
    size = 4096
    while start < end:
        yield from read(start, min(size, end - start))
        start, size = start + size, min(2 * size, CHUNK)


def header_end(read: Reader, start: int, end: int, framing: Framing, source: str) -> int:
    lines = whole_lines(_growing(read, start, end), source, start)
    return min(end, start + len(Splitter(lines, framing).take_header(source)))


def ranges(
    read: Reader, start: int, end: int, size: int, framing: Framing, source: str
) -> Iterator[tuple[int, int]]:
    """The offset and length of each split of the records from `start` to `end`."""
    scanner = Splitter(whole_lines(_growing(read, start, end), source, start), framing)
    while start < end:
        if end - start <= size:
            length = end - start
        elif framing.can_seek:
            at = start + size - 1
            seeker = Splitter(whole_lines(_growing(read, at, end), source, at), framing)
            length = size - 1 + sum(map(len, seeker.take(1)))
        else:
            length = sum(map(len, scanner.take(size)))
        yield start, min(length, end - start)
        start += length


def whole_piece(file: InputFile, framing: Framing, host: str = "") -> Piece:
    file.require_lines(host)
    piece = Piece(file.path, file.name, file.label, 0, file.size, stamp=file.stamp)
    return piece._replace(codec=file.format, drop_header=framing.skip_header, host=host)


def cut_readable(whole: Piece, read: Reader, size: int, framing: Framing) -> Iterator[Piece]:
    """An archive is one piece, and an empty file none."""
    if whole.codec or (whole.length <= size and not framing.has_header):
        yield from [whole] * bool(whole.length or whole.codec)
        return
    start = header_end(read, 0, whole.length, framing, whole.source)
    piece = whole._replace(header=start if framing.header else 0, drop_header=False)
    if piece.header == whole.length > 0:
        yield piece._replace(offset=start, length=0)
    for offset, length in ranges(read, start, whole.length, size, framing, whole.source):
        yield piece._replace(offset=offset, length=length)


def cut_file(file: InputFile, size: int, framing: Framing, host: str = "") -> Iterator[Piece]:
    assert file.stamp
    whole = whole_piece(file, framing, host)
    with PlannedFile(file.path, file.stamp, whole.source) as planned:
        yield from cut_readable(whole, planned.read, size, framing)


def cut_range(file: InputFile, offset: int, length: int, framing: Framing) -> Piece:
    """The piece at a place that `cut_file` once chose."""
    assert file.stamp
    whole = whole_piece(file, framing)
    if (offset, length) == (0, file.size):
        return whole
    if whole.codec:
        raise UsageError(f"{whole.source} is an archive, and has only one split: 0:{file.size}")
    with PlannedFile(file.path, file.stamp, whole.source) as planned:
        header = header_end(planned.read, 0, file.size, framing, whole.source)
    start = max(offset, header)
    piece = whole._replace(offset=start, length=max(0, offset + length - start), drop_header=False)
    return piece._replace(header=header if framing.header else 0)


def read_input(file: InputFile) -> Iterator[bytes]:
    """All of a file or stream, unpacked, as chunks of whole lines."""
    whole = whole_piece(file, Framing())
    chunks = read_verified(whole) if file.stamp else _read_stream(file)
    return whole_lines(unpacked(chunks, whole), whole.source)


def read_verified(piece: Piece) -> Iterator[bytes]:
    """Its stored bytes. A change of the file meanwhile is raised after the last chunk."""
    with PieceReader(piece) as reader:
        yield from reader
        verify_disturbed([(piece, reader.reading())])


def _read_stream(file: InputFile) -> Iterator[bytes]:
    with opened(file.path) if file.fd is None else nullcontext(file.fd) as fd:
        enlarge(fd)
        yield from read_chunks(fd)


def spool(
    chunks: Iterable[bytes],
    like: Piece,
    sizes: Iterator[int],
    framing: Framing,
    new_path: Callable[[], str],
    sync: bool = False,
) -> Iterator[Piece]:
    """Writes each split of the lines to a file of its own, as soon as it has come."""
    splitter = Splitter(chunks, framing)
    header = splitter.take_header(like.source)
    lines = count_lines(header)
    header = header if framing.header else b""
    like = like._replace(header=len(header), codec="", drop_header=False)

    def counted(split: Iterable[bytes]) -> Iterator[bytes]:
        nonlocal lines
        for chunk in split:
            lines += count_lines(chunk)
            yield chunk

    header_alone = bool(header)
    while splitter.has_more() or header_alone:
        piece, header_alone = like._replace(first_line=lines + 1), False
        split = Checksummed(chain([header], counted(splitter.take(next(sizes)))))
        path = new_path()
        write_file(path, split, sync)
        yield piece.copied_to(path, split.size, split.checksum)


def growing_sizes(slots: int) -> Iterator[int]:
    """For a stream of unknown length: small splits get every slot going, large ones cost less."""
    size = 1 << 20
    while True:
        yield from [size] * slots
        size = min(2 * size, MAX_SPLIT)


def even_size(total: int, slots: int) -> int:
    """At most 64M, in whole waves over the slots, and several waves where that is not tiny."""
    waves = max(-(-total // (slots * MAX_SPLIT)), min(4, total // (slots * (16 << 20))), 1)
    return max(256 << 10, -(-total // (slots * waves)))
