"""What --incremental keeps maps by: the digests of a piece's bytes, as the mapper gets them.

A plain file's piece is one segment. An archive is cut where its unpacked stream would be, so
packing a file changes none of its segments.
"""

from __future__ import annotations

import hashlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial

from unixmr.runtime.records.lines import regroup
from unixmr.runtime.sources.cutting import Slice, splits_in
from unixmr.runtime.sources.formats import CODECS
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.pieces import Piece, Segment, decode
from unixmr.runtime.sources.readings import PieceReader, ReadPiece, verify_disturbed
from unixmr.runtime.system.threads import in_turn


class Digested:
    """Passes chunks on."""

    def __init__(self, split: Slice) -> None:
        self._split, self._hash = split, hashlib.sha256()

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._split.chunks:
            self._hash.update(chunk)
            yield chunk

    def segment(self) -> Segment:
        """Once all have passed."""
        return Segment(self._hash.hexdigest()[:40], self._split.first_line - 1)


def splits_of(stored: Iterable[bytes], piece: Piece, framing: Framing) -> Iterator[Slice]:
    """Each must be read before the next is asked for. Their lines count from the piece's start."""
    if piece.codec not in CODECS:
        lines_before = 1 if piece.drop_header else 0
        yield Slice(decode(stored, piece, framing), piece.header, 1 + lines_before)
        return
    lines = regroup(decode(stored, piece._replace(drop_header=False), framing))
    sizes = itertools.repeat(piece.segment_size)
    splits = splits_in(lines, sizes, framing, piece.source)
    yield next(splits, Slice(iter(()), 0, 1))  # The mapper runs on an empty archive too.
    yield from splits


def _segments_of(piece: Piece, framing: Framing) -> tuple[list[Segment], ReadPiece]:
    segments = []
    with PieceReader(piece) as reader:
        for digested in map(Digested, splits_of(reader, piece, framing)):
            deque(digested, 0)
            segments.append(digested.segment())
        return segments, ReadPiece(piece, reader.reading())


def segments_of(pieces: list[Piece], framing: Framing, threads: int) -> list[list[Segment]]:
    """For pieces that lie on this machine."""
    works = (partial(_segments_of, piece, framing) for piece in pieces)
    found = list(in_turn(works, threads))
    verify_disturbed([reading for _, reading in found])
    return [segments for segments, _ in found]
