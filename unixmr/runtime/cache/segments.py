"""Cuts a piece into segments, whose digests are the keys of --incremental's cached maps.

A plain file's piece is one segment. An archive is cut where the plain file would be, so
compressing a file changes none of its segments.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial

from unixmr.runtime.cache_spec import Segment
from unixmr.runtime.records.lines import Ending, regroup
from unixmr.runtime.sources.formats import CODECS
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.input_ranges import Piece, decode
from unixmr.runtime.sources.splitting import Slice, splits_in
from unixmr.runtime.sources.verified_reading import PieceReader, ReadPiece, verify_disturbed
from unixmr.runtime.system.digests import Digester
from unixmr.runtime.system.threads import in_turn


class DigestingReader:
    """Passes the chunks of one segment on, and computes their digest."""

    def __init__(self, split: Slice, ending: Ending) -> None:
        self._split, self._ending, self._digester = split, ending, Digester()

    def __iter__(self) -> Iterator[bytes]:
        last = b"\n"
        for chunk in self._digester.watch(self._split.chunks):
            last = chunk or last
            yield chunk
        if not last.endswith(b"\n"):  # The result then depends on `ending`, so digest that too.
            deque(self._digester.watch([self._ending.encode()]), 0)

    def segment(self) -> Segment:
        """Call it only after all chunks have been read."""
        return Segment(self._digester.digest(), self._split.first_line - 1)


def splits_of(
    stored: Iterable[bytes], piece: Piece, size: int, framing: Framing
) -> Iterator[Slice]:
    """Yields the piece's segments. Each must be read before the next is asked for.

    They hold only the piece's own bytes, with no CarryOver, and their lines count from its start.
    """
    if piece.codec not in CODECS:
        lines_before = 1 if piece.drop_header else 0
        yield Slice(decode(stored, piece, framing), piece.header_size, 1 + lines_before)
        return
    lines = regroup(decode(stored, piece._replace(drop_header=False), framing))
    splits = splits_in(lines, itertools.repeat(size), framing, piece.source)
    yield next(splits, Slice(iter(()), 0, 1))  # The mapper runs on an empty archive too.
    yield from splits


def _segments_of(piece: Piece, size: int, framing: Framing) -> tuple[list[Segment], ReadPiece]:
    segments = []
    with PieceReader(piece) as reader:
        for split in splits_of(reader, piece, size, framing):
            deque(digested := DigestingReader(split, piece.ending), 0)
            segments.append(digested.segment())
        return segments, ReadPiece(piece, reader.reading())


def segments_of(
    pieces: list[Piece], size: int, framing: Framing, threads: int
) -> list[list[Segment]]:
    """Digests the segments of each piece. The pieces must be readable on this machine."""
    works = (partial(_segments_of, piece, size, framing) for piece in pieces)
    found = list(in_turn(works, threads))
    verify_disturbed([reading for _, reading in found])
    return [segments for segments, _ in found]
