"""A piece is the part of one file that one task reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from unixmr.runtime.errors import Damaged
from unixmr.runtime.records.lines import Ending, ended, regroup
from unixmr.runtime.sources.file_versions import FileVersion, RotationFallback
from unixmr.runtime.sources.formats import CODECS, not_lines, peek
from unixmr.runtime.sources.framing import Framing, RecordCutter, sample_in
from unixmr.runtime.system.checksums import Checksummed
from unixmr.runtime.system.disk import opened, write_file
from unixmr.runtime.system.reading import read_range
from unixmr.runtime.text import host_text, quoted

ANY_CODEC = "any"  # The codec is detected from the first bytes.


class FileRange(NamedTuple):
    """A range of bytes in one of the user's files."""

    path: str
    version: FileVersion
    offset: int
    length: int
    fallback: RotationFallback | None = None
    host: str = ""  # Where it lies, unless that is the master.


class UrlRange(NamedTuple):
    """A range of bytes in an object."""

    url: str
    offset: int
    length: int
    size: int = 0  # That of the whole object.
    etag: str = ""  # Its version: an ETag in quotes, or else the time of its last change.
    signed: str = ""  # The URL by which a host reads it. It is set only on the way to that host.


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


class CommandOutput(NamedTuple):
    """What --input-command prints on one host. Each reading runs the command anew."""

    line: str
    host: str
    ok_statuses: tuple[int, ...] = ()


class CarryOver(NamedTuple):
    """What a piece of mr-pipe's stream must know of those before it: see split_carry_over.py."""

    prefix: bytes  # The unfinished line or group of lines that it continues.
    lines_before: int  # Counted only as far as it matters.


class Overlap(NamedTuple):
    """What a part of an archive reads of the next one, to end its last record."""

    stored: int = 0
    text: int = 0  # So many of the bytes that those hold belong to that record.


class Piece(NamedTuple):
    # It is None if the caller has the bytes.
    content: FileRange | UrlRange | Spooled | Replica | CommandOutput | None
    name: str  # MR_INPUT_FILE
    label: str  # The file as the user named it. It is empty for the output of a command.
    host: str = ""  # The host whose own file it is from.
    codec: str = ""
    ending: Ending = "add"
    header_size: int = 0  # Of the header that it starts with, which a range reads at offset 0.
    drop_header: bool = False  # Its own first record is a header to leave out.
    follows_a_cut: bool = False  # Records of its file, or of mr-pipe's one stream, come before it.
    prefix: bytes = b""  # This and the next come from a CarryOver.
    lines_before: int = 0
    first_line: int = 0  # The number of its first line in the file, or 0 if not known.
    dropped: int = 0  # Bytes at its start to leave out: a repeated header, or the end of a record.
    overlap: Overlap = Overlap()
    nominal: tuple[int, ...] = ()  # Offset and length before the move to line ends, for Hadoop.
    # Its host cuts it into splits of up to this size as it reads it. It is 0 if it is mapped whole.
    cut_size: int = 0
    output_name: str = ""  # Under --same-names, the file that its lines go to.
    output_codec: str = ""  # How its task compresses those.

    def after(self, carry: CarryOver | None) -> Piece:
        if not carry:
            return self
        prefix, lines = carry
        return self._replace(prefix=prefix, lines_before=lines, follows_a_cut=lines > 0)

    @property
    def source(self) -> str:
        """The file, for messages."""
        if self.label == "-":
            return "stdin"
        if not self.label:
            return f"the input command on {host_text(self.host)}"
        return f"{self.host}:{quoted(self.label)}" if self.host else quoted(self.label)

    @property
    def stored_on(self) -> str:
        """The only host that can read it, or "". It is "" for a file copied to the master."""
        return self.content.host if isinstance(self.content, (FileRange, CommandOutput)) else ""

    @property
    def size(self) -> int:
        """The stored (perhaps compressed) size."""
        if isinstance(self.content, (FileRange, UrlRange)):
            return self.header_size + self.content.length
        return self.content.size if isinstance(self.content, (Spooled, Replica)) else 0

    @property
    def offset(self) -> int:
        """Where in its file its records start, if that is known."""
        return (
            self.content.offset
            if isinstance(self.content, (FileRange, UrlRange))
            else self.header_size
        )


NO_INPUT = Piece(None, "-", "-")  # As in the pipeline, a mapper runs on empty input too.


def source_of(pieces: Sequence[Piece]) -> str:
    """For messages about pieces that one run of the mapper reads."""
    others = f" or one of the next {len(pieces) - 1} files" if pieces[1:] else ""
    return pieces[0].source + others


def read_checked(file: Spooled) -> Iterator[bytes]:
    """Verifies the checksum, and so raises Damaged only after the last chunk."""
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


def decompressed(chunks: Iterable[bytes], piece: Piece) -> Iterable[bytes]:
    return _decompressed(chunks, piece) if piece.codec else chunks


def _decompressed(chunks: Iterable[bytes], piece: Piece) -> Iterator[bytes]:
    codec = piece.codec
    if codec == ANY_CODEC:
        codec, chunks = peek(chunks, up_to_a_line=True)
    if codec in CODECS:
        from unixmr.runtime.sources.compressed_files import decompress, decompress_part

        if piece.overlap.stored:
            chunks = decompress_part(
                chunks, codec, piece.source, piece.size - piece.overlap.stored, piece.overlap.text
            )
        else:
            chunks = decompress(chunks, codec, piece.source)
        inside, chunks = ("", chunks) if piece.dropped else peek(chunks)
        if inside:
            raise not_lines(piece.label, piece.host, codec, inside)
    elif codec and "://" in piece.label:  # No one has looked into this object before.
        raise not_lines(piece.label, piece.host, codec)
    yield from chunks


def decode(chunks: Iterable[bytes], piece: Piece, framing: Framing) -> Iterator[bytes]:
    """Turns a piece's stored bytes into its records."""
    chunks = _past(decompressed(chunks, piece), piece.dropped)
    chunks = ended(chunks, piece.source, piece.offset - piece.header_size, piece.ending)
    if piece.codec and framing.sample:  # Plain files were cut to the sample's length already.
        chunks = sample_in(regroup(chunks), framing, piece.source)
    if piece.drop_header:
        chunks = without_header(regroup(chunks), framing, piece.source)
    return chunks


def _past(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    for chunk in chunks:
        if len(chunk) > size:
            yield chunk[size:]
        size = max(0, size - len(chunk))


def without_header(lines: Iterable[bytes], framing: Framing, source: str) -> Iterator[bytes]:
    cutter = RecordCutter(lines, framing._replace(skip_header=True))
    cutter.take_header(source)
    return cutter.rest()
