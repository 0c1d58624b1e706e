"""A piece is the part of one file that one run of the mapper reads."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from unixmr.errors import Damaged
from unixmr.inputs.formats import CODECS, not_lines, peek
from unixmr.inputs.framing import Framing, Splitter
from unixmr.inputs.stamps import PlannedFile, Stamp
from unixmr.records.lines import ended, regroup
from unixmr.sorting.scans import count_lines
from unixmr.system.checksums import crc32
from unixmr.system.disk import opened, read_range
from unixmr.text import quoted


class Piece(NamedTuple):
    path: str  # Where its bytes are. For a data set, the name of the split.
    name: str  # MR_INPUT_FILE
    label: str  # The file as the user named it.
    offset: int
    length: int
    header: int = 0  # This many bytes from the file's start come first.
    drop_header: bool = False  # Its own first record is a header to leave out.
    codec: str = ""
    stamp: Stamp | None = None  # None for files of our own.
    first_line: int = 0  # 0 where it would have to be counted.
    checksum: int | None = None  # The CRC-32 of a file of our own.
    host: str = ""  # The host whose own file it is.
    dataset: str = ""
    nominal: tuple[int, ...] = ()  # Offset and length before the move to line ends, for Hadoop.

    @classmethod
    def from_json(cls, data: list[Any]) -> "Piece":
        piece = cls(*data)._replace(nominal=tuple(data[-1]))
        return piece._replace(stamp=Stamp(*piece.stamp)) if piece.stamp else piece

    @property
    def source(self) -> str:
        """The file, for messages."""
        if self.label == "-":
            return "stdin"
        return f"{self.host}:" * bool(self.host) + quoted(self.label)

    def copied_to(self, path: str, size: int, checksum: int) -> "Piece":
        """This piece, read from a file that holds just its stored bytes."""
        place = self._replace(path=path, offset=self.header, length=size - self.header)
        return place._replace(stamp=None, checksum=checksum)


NO_INPUT = Piece("", "-", "-", 0, 0)  # As in the pipeline, a mapper runs on empty input too.


class Checksummed:
    """Passes chunks on, and keeps their size and CRC-32."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self.size = self.checksum = 0

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            self.size, self.checksum = self.size + len(chunk), crc32(chunk, self.checksum)
            yield chunk


def read_checked(path: str, size: int, checksum: int | None) -> Iterator[bytes]:
    """A file of our own. Damage is raised after the last chunk."""
    try:
        with opened(path) as fd:
            chunks = Checksummed(read_range(fd, 0, size))
            yield from chunks
    except FileNotFoundError:
        raise Damaged(path, "the file is gone") from None
    if (chunks.size, chunks.checksum) != (size, checksum):
        raise Damaged(path, "it fails its checksum")


def planned_bytes(file: PlannedFile, piece: Piece) -> Iterator[bytes]:
    return chain(file.read(0, piece.header), file.read(piece.offset, piece.length))


def stored_bytes(piece: Piece) -> Iterator[bytes]:
    """The piece as it lies in its file, header first, still packed."""
    if not piece.length and not piece.header:
        return
    if piece.stamp is None:
        yield from read_checked(piece.path, piece.offset + piece.length, piece.checksum)
        return
    with PlannedFile(piece.path, piece.stamp, piece.source) as file:
        yield from planned_bytes(file, piece)


def unpacked(chunks: Iterable[bytes], piece: Piece) -> Iterable[bytes]:
    codec = piece.codec
    if piece.dataset:  # Its manifest does not say whether the reducer packed its part.
        format, chunks = peek(chunks)
        codec = format if format in CODECS else ""
    if not codec:
        return chunks
    from unixmr.inputs.archives import unpack

    inside, chunks = peek(unpack(chunks, codec, piece.source))
    if inside:
        raise not_lines(piece.label, piece.host, codec, inside)
    return chunks


def decode(chunks: Iterable[bytes], piece: Piece, framing: Framing) -> Iterator[bytes]:
    """What the mapper reads, from the piece's stored bytes."""
    chunks = ended(unpacked(chunks, piece), piece.source, piece.offset - piece.header)
    if not piece.drop_header:
        return chunks
    splitter = Splitter(regroup(chunks), Framing(skip_header=True, csv=framing.csv))
    splitter.take_header(piece.source)
    return splitter.rest()


def read_piece(piece: Piece, framing: Framing) -> Iterator[bytes]:
    return decode(stored_bytes(piece), piece, framing)


def lines_before(path: str, stamp: Stamp, offsets: list[int]) -> list[int]:
    """How many lines of a file end before each of these ascending offsets."""
    counts, at = [0], 0
    with PlannedFile(path, stamp, path) as file:
        for offset in offsets:
            counts.append(counts[-1] + sum(map(count_lines, file.read(at, offset - at))))
            at = offset
    return counts[1:]
