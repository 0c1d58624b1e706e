"""A piece is the part of one file that one task reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unixmr.runtime.errors import Damaged
from unixmr.runtime.records.lines import Ending, ended, regroup
from unixmr.runtime.sources.formats import CODECS, not_lines, peek
from unixmr.runtime.sources.framing import Framing, RecordCutter, sample_in
from unixmr.runtime.sources.stamps import RotationFallback, Stamp
from unixmr.runtime.system.checksums import Checksummed
from unixmr.runtime.system.disk import opened, write_file
from unixmr.runtime.system.reading import read_range
from unixmr.runtime.text import quoted

ANY_CODEC = "any"  # Its first bytes tell.


class FileRange(NamedTuple):
    """Of a user's file."""

    path: str
    stamp: Stamp
    offset: int
    length: int
    fallback: RotationFallback | None = None


class UrlRange(NamedTuple):
    url: str
    offset: int
    length: int


class Spooled(NamedTuple):
    """A file of our own, which holds the piece and nothing else."""

    path: str
    size: int
    crc32: int


class Replica(NamedTuple):
    """A split of a data set."""

    dataset: str
    name: str
    size: int
    crc32: int


class Segment(NamedTuple):
    """What one kept map has read."""

    digest: str
    line: int  # Lines of its piece before it.


class Piece(NamedTuple):
    content: FileRange | UrlRange | Spooled | Replica | None  # None if the caller brings the bytes.
    name: str  # MR_INPUT_FILE
    label: str  # The file as the user named it.
    host: str = ""  # The host whose own file it is.
    codec: str = ""
    header: int = 0  # Its first bytes are the file's header. A range reads them from offset 0.
    drop_header: bool = False  # Its own first record is a header to leave out.
    first_line: int = 0  # 0 where it would have to be counted.
    nominal: tuple[int, ...] = ()  # Offset and length before the move to line ends, for Hadoop.
    copied_from: str = ""  # A host without a worker, whose file now lies on the master.
    ending: Ending = "add"
    follows_a_cut: bool = False  # Records of its file, or of mr-pipe's one stream, come before it.
    others: int = 0  # Files that the mapper reads after it, for messages.
    kept_header: bytes = b""  # Under --keep-header. Of a job's pieces, only the first keeps one.
    dropped: int = 0  # Bytes at its start to leave out: a header that a data set repeats.
    # Under --incremental. With `segments`, only those of an archive are meant.
    segment_size: int = 0
    first_segment: int = 0
    segments: tuple[Segment, ...] = ()

    @property
    def source(self) -> str:
        """The file, for messages."""
        if self.label == "-":
            return "stdin"
        host = self.host or self.copied_from
        name = f"{host}:{quoted(self.label)}" if host else quoted(self.label)
        return f"{name} or one of the next {self.others} files" if self.others else name

    @property
    def size(self) -> int:
        """As it is stored."""
        if isinstance(self.content, (FileRange, UrlRange)):
            return self.header + self.content.length
        return self.content.size if self.content else 0

    @property
    def offset(self) -> int:
        """Where in its file its records start, if that is known."""
        return (
            self.content.offset if isinstance(self.content, (FileRange, UrlRange)) else self.header
        )


NO_INPUT = Piece(None, "-", "-")  # As in the pipeline, a mapper runs on empty input too.


def pack_of(pieces: list[Piece]) -> Piece:
    """Stands for pieces that one run of the mapper reads."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    return first._replace(ending=pieces[-1].ending, others=len(pieces) - 1)


def read_checked(file: Spooled) -> Iterator[bytes]:
    """Damage is raised after the last chunk."""
    try:
        with opened(file.path) as fd:
            chunks = Checksummed(read_range(fd, 0, file.size, quickly=True))
            yield from chunks
    except FileNotFoundError:
        raise Damaged(file.path, "the file is gone") from None
    if (chunks.size, chunks.checksum) != (file.size, file.crc32):
        raise Damaged(file.path, "it fails its checksum")


def spool_file(path: str, chunks: Iterable[bytes]) -> Spooled:
    write_file(path, checked := Checksummed(chunks))
    return Spooled(path, checked.size, checked.checksum)


def unpacked(chunks: Iterable[bytes], piece: Piece) -> Iterable[bytes]:
    return _unpacked(chunks, piece) if piece.codec else chunks


def _unpacked(chunks: Iterable[bytes], piece: Piece) -> Iterator[bytes]:
    codec = piece.codec
    if codec == ANY_CODEC:
        codec, chunks = peek(chunks, up_to_a_line=True)
    if codec in CODECS:
        from unixmr.runtime.sources.archives import unpack

        inside, chunks = peek(unpack(chunks, codec, piece.source))
        if inside:
            raise not_lines(piece.label, piece.host, codec, inside)
    yield from chunks


def decode(chunks: Iterable[bytes], piece: Piece, framing: Framing) -> Iterator[bytes]:
    """What the mapper reads, from the piece's stored bytes."""
    chunks = _past(unpacked(chunks, piece), piece.dropped)
    chunks = ended(chunks, piece.source, piece.offset - piece.header, piece.ending)
    if piece.codec and framing.sample:  # Other pieces have been cut to that length.
        chunks = sample_in(regroup(chunks), framing, piece.source)
    if not piece.drop_header:
        return chunks
    return without_header(regroup(chunks), framing, piece.source)


def _past(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    for chunk in chunks:
        if len(chunk) > size:
            yield chunk[size:]
        size = max(0, size - len(chunk))


def without_header(lines: Iterable[bytes], framing: Framing, source: str) -> Iterator[bytes]:
    cutter = RecordCutter(lines, framing._replace(skip_header=True))
    cutter.take_header(source)
    return cutter.rest()
