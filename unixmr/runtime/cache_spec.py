"""What master and hosts both know of the maps that --incremental caches."""

from __future__ import annotations

from typing import NamedTuple

from unixmr.runtime.sources.input_ranges import Piece
from unixmr.runtime.system.digests import digest_of_values


class Segment(NamedTuple):
    """The bytes that one cached map has read. A plain file's piece is one, an archive has many."""

    digest: str
    line: int  # The number of lines before it in its piece.


class Segments(NamedTuple):
    """The segments of one piece that a task must map. If none is known yet, it maps them all."""

    size: int  # The size at which an archive's content is cut into segments.
    first: int = 0
    known: tuple[Segment, ...] = ()


class CacheSpec(NamedTuple):
    job: str  # This identifies the job across invocations.
    map_side: str  # A digest of everything but the input that affects a map's result.
    uses_names: bool  # Whether the mapper looks at its file's name.
    uses_position: bool  # Whether it matters if lines came before, as it does for tr -s.
    variables: list[str]  # The names that the map side uses. A host or --setup may set them.
    limit: int | None  # The most bytes that a host may cache, for all jobs together.

    def key_of(self, piece: Piece, number: int, segment: Segment) -> str:
        """The cache key of a segment. `number` is its index in the piece."""
        name = [piece.name, piece.label, piece.host] if self.uses_names else []
        follows = self.uses_position and (bool(number) or piece.follows_a_cut)
        return digest_of_values(segment.digest, name, follows, b"" if number else piece.prefix)

    def keys_of(self, piece: Piece, segments: Segments) -> list[str]:
        numbered = enumerate(segments.known, segments.first)
        return [self.key_of(piece, number, segment) for number, segment in numbered]


class CacheUse(NamedTuple):
    """Tells one attempt how to use the cache."""

    segments: list[Segments]  # There is one entry for each piece.
    is_trusted: bool
    check: str = ""  # The key of a cached map that is to be made again, and compared.


class CacheState(NamedTuple):
    """The state of one job's cached maps on one host."""

    size: int
    trouble: str = ""  # Why some were not cached.
