"""Making sure that all that was read of a file comes from one version of it.

A file's size and times cannot tell an append from a rewrite that also grows. So each reading
of a piece is checksummed, and if the file was touched meanwhile, all are read again and compared.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unixmr.inputs.pieces import Checksummed, Piece, planned_bytes, stored_bytes
from unixmr.inputs.stamps import PlannedFile


class Reading(NamedTuple):
    """Of the first `size` stored bytes of a piece: a mapper may stop early."""

    size: int
    crc32: int
    disturbed: bool  # Whether the file had been touched since it was listed.


class PieceReader:
    """A piece's stored bytes. It keeps a user's file open until the mapper is done with it."""

    def __init__(self, piece: Piece) -> None:
        self._piece = piece
        self.file = piece.stamp and PlannedFile(piece.path, piece.stamp, piece.source)
        self._checked = Checksummed(planned_bytes(self.file, piece) if self.file else ())

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._checked) if self.file else stored_bytes(self._piece)

    def reading(self) -> Reading:
        disturbed = self.file is not None and not self.file.is_untouched()
        return Reading(self._checked.size, self._checked.checksum, disturbed)

    def __enter__(self) -> "PieceReader":
        return self

    def __exit__(self, *_: object) -> None:
        if self.file:
            self.file.close()


def verify(readings: Iterable[tuple[Piece, Reading]]) -> None:
    """Raises Changed unless the file still gives each of these readings."""
    for piece, reading in readings:
        assert piece.stamp
        header = min(piece.header, reading.size)
        was_read = piece._replace(header=header, length=reading.size - header)
        with PlannedFile(piece.path, piece.stamp, piece.source) as file:
            again = Checksummed(planned_bytes(file, was_read))
            for _ in again:
                pass
            # The cuts were chosen before any of these readings.
            is_cut = 0 < piece.offset < piece.stamp.size
            is_cut_in_a_line = is_cut and b"".join(file.read(piece.offset - 1, 1)) != b"\n"
            if again.checksum != reading.crc32 or is_cut_in_a_line:
                raise file.changed("rewritten")


class FileReadings:
    """Collects the readings of one file's pieces, and says when they must be verified."""

    def __init__(self) -> None:
        self._unread: set[Piece] = set()
        self._has_last_piece = self._disturbed = False
        self._readings: dict[tuple[Piece, Reading], None] = {}

    def expect(self, piece: Piece) -> None:
        assert piece.stamp
        self._unread.add(piece)
        self._has_last_piece |= piece.offset + piece.length == piece.stamp.size

    def add(self, piece: Piece, reading: Reading) -> list[tuple[Piece, Reading]]:
        """Returns what to verify now: nothing until every piece has been read."""
        self._unread.discard(piece)
        self._readings[piece, reading] = None
        self._disturbed |= reading.disturbed
        is_due = self._disturbed and self._has_last_piece and not self._unread
        return list(self._readings) if is_due else []


def verify_disturbed(readings: Iterable[tuple[Piece, Reading]]) -> None:
    """For a caller that has all readings of its files."""
    of_users_files = [(piece, reading) for piece, reading in readings if piece.stamp]
    disturbed = {piece.path for piece, reading in of_users_files if reading.disturbed}
    verify((piece, reading) for piece, reading in of_users_files if piece.path in disturbed)
