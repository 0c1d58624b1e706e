"""Reading pieces, and making sure that all that was read of a file is of one version of it.

A file's size and times cannot tell an append from a rewrite that also grows. So each reading
of a piece is checksummed, and if the file was touched meanwhile, all are read again and compared.
"""

from __future__ import annotations

import contextlib
import errno
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from unixmr.runtime.errors import BadInput
from unixmr.runtime.sources.input_ranges import (
    CommandOutput,
    FileRange,
    Piece,
    Spooled,
    UrlRange,
    read_checked,
)
from unixmr.runtime.sources.versioned_file import VersionedFile
from unixmr.runtime.system.checksums import Checksummed


class Reading(NamedTuple):
    """The checksum of a piece's first `size` stored bytes, since a mapper may stop early."""

    size: int
    crc32: int
    disturbed: bool  # Whether the file had been touched since it was listed.


class ReadPiece(NamedTuple):
    piece: Piece
    reading: Reading


@contextlib.contextmanager
def _as_bad_input(piece: Piece) -> Iterator[None]:
    """No other host can read a host's own file, so trying again would not help."""
    try:
        yield
    except OSError as error:
        if piece.stored_on and error.errno in (errno.EACCES, errno.EPERM, errno.EIO):
            raise BadInput(f"{piece.source} cannot be read: {error.strerror}") from None
        raise


class PieceReader:
    """The stored bytes of a piece that is on this host: header first, still compressed."""

    def __init__(self, piece: Piece) -> None:
        self._piece, content = piece, piece.content
        self.file: VersionedFile | None = None  # A user's file stays open until the mapper is done.
        self._checked = Checksummed(())
        if isinstance(content, FileRange):
            with _as_bad_input(piece):
                self.file = file = VersionedFile(
                    content.path, content.version, piece.source, content.fallback
                )
            records = file.read(content.offset, content.length)
            self._checked = Checksummed(chain(file.read(0, piece.header_size), records))
        elif isinstance(content, UrlRange):
            from unixmr.runtime.sources.objects import read_object

            spans = ((0, piece.header_size), (content.offset, content.length))
            self._checked = Checksummed(
                chain.from_iterable(read_object(content, piece.source, *span) for span in spans)
            )
        elif isinstance(content, CommandOutput):
            from unixmr.runtime.sources.command_output import read_output

            self._checked = Checksummed(read_output(content))
        else:
            assert content is None or isinstance(content, Spooled), "it must be fetched first"

    def __iter__(self) -> Iterator[bytes]:
        with _as_bad_input(self._piece):
            content = self._piece.content
            yield from read_checked(content) if isinstance(content, Spooled) else self._checked

    def reading(self) -> Reading:
        disturbed = self.file is not None and not self.file.is_untouched()
        return Reading(self._checked.size, self._checked.checksum, disturbed)

    def __enter__(self) -> PieceReader:
        return self

    def __exit__(self, *_: object) -> None:
        if self.file:
            self.file.close()


def read_verified(piece: Piece) -> Iterator[bytes]:
    """Reads a file's only piece. If the file has changed, raises after the last chunk."""
    with PieceReader(piece) as reader:
        yield from reader
        verify_disturbed([ReadPiece(piece, reader.reading())])


def verify(readings: Iterable[ReadPiece]) -> None:
    """Raises Changed unless the files still give each of these readings."""
    for piece, reading in readings:
        content = piece.content
        assert isinstance(content, FileRange)
        header = min(piece.header_size, reading.size)
        was_read = content._replace(length=reading.size - header)
        with PieceReader(piece._replace(header_size=header, content=was_read)) as reader:
            assert reader.file
            deque(reader, 0)
            # The cuts were chosen before these readings, so check that they are still at line ends.
            is_cut = 0 < content.offset < content.version.size and not piece.codec
            is_cut_in_a_line = is_cut and b"".join(reader.file.read(content.offset - 1, 1)) != b"\n"
            if reader.reading().crc32 != reading.crc32 or is_cut_in_a_line:
                raise reader.file.changed("rewritten")


class Readings:
    """Collects the readings of a job's pieces, and says when a file's must be verified."""

    def __init__(self) -> None:
        self._unread: dict[tuple[str, str], set[Piece]] = {}
        self._read: dict[tuple[str, str], dict[ReadPiece, None]] = {}
        self._cut_to_the_end: set[tuple[str, str]] = set()
        self._disturbed: set[tuple[str, str]] = set()

    def expect(self, piece: Piece) -> None:
        if isinstance(content := piece.content, FileRange):
            self._unread.setdefault((piece.stored_on, content.path), set()).add(piece)
            if content.offset + content.length == content.version.size:
                self._cut_to_the_end.add((piece.stored_on, content.path))

    def add(self, piece: Piece, reading: Reading) -> list[ReadPiece]:
        """Returns what to verify now: nothing until every piece of the file has been read."""
        if not isinstance(piece.content, FileRange):
            return []
        file = (piece.stored_on, piece.content.path)
        self._unread[file].discard(piece)
        self._read.setdefault(file, {})[ReadPiece(piece, reading)] = None
        if reading.disturbed:
            self._disturbed.add(file)
        is_due = file in self._disturbed and file in self._cut_to_the_end and not self._unread[file]
        return list(self._read[file]) if is_due else []


def verify_disturbed(readings: Iterable[ReadPiece]) -> None:
    """Verifies the files that were touched. It must be given all readings of each file."""
    of_files = [read for read in readings if isinstance(read.piece.content, FileRange)]
    disturbed = {piece.name for piece, reading in of_files if reading.disturbed}
    verify(read for read in of_files if read.piece.name in disturbed)
