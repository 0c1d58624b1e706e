"""What master and hosts both know of the maps that --incremental caches."""

from __future__ import annotations

from typing import NamedTuple

from unixmr.runtime.sources.pieces import Piece
from unixmr.runtime.system.digests import digest_of_values


class Segment(NamedTuple):
    """The bytes that one cached map has read. A plain file's piece is one, an archive has many."""

    digest: str
    line: int  # Lines of its piece before it.


class Segments(NamedTuple):
    """Those of one piece that a task is to map. If none is known yet, it maps them all."""

    size: int  # At which an archive's lines are cut.
    first: int = 0
    known: tuple[Segment, ...] = ()


class CacheSpec(NamedTuple):
    job: str  # Names the job from night to night.
    map_side: str  # A digest of all but the input that decides a map's result.
    uses_names: bool  # Whether the mapper looks at its file's name.
    uses_position: bool  # Whether it matters if lines came before, as it does for tr -s.
    variables: list[str]  # That the map side names. A host or --setup may set them.
    limit: int | None  # Of all that a host caches, in bytes.

    def key_of(self, piece: Piece, number: int, segment: Segment) -> str:
        """For the segment with that number in its piece."""
        name = [piece.name, piece.label, piece.host] if self.uses_names else []
        follows = self.uses_position and (bool(number) or piece.follows_a_cut)
        return digest_of_values(segment.digest, name, follows, b"" if number else piece.prefix)

    def keys_of(self, piece: Piece, segments: Segments) -> list[str]:
        numbered = enumerate(segments.known, segments.first)
        return [self.key_of(piece, number, segment) for number, segment in numbered]


class CacheUse(NamedTuple):
    """For one attempt."""

    segments: list[Segments]  # Of each piece.
    is_trusted: bool
    check: str = ""  # The key of a cached map that is to be made again, and compared.


class CacheState(NamedTuple):
    """Of one job's cached maps on one host."""

    size: int
    trouble: str = ""  # Why some were not cached.
