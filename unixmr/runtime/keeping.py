"""What master and hosts both know of the maps that --incremental keeps."""

from __future__ import annotations

from typing import NamedTuple

from unixmr.runtime.sources.pieces import Piece, Segment


class Keeping(NamedTuple):
    owner: str  # Names the job from night to night.
    family: str  # A hash of all but the input that decides a map's result.
    uses_names: bool  # Whether the mapper looks at its file's name.
    uses_places: bool  # Whether it matters if lines came before, as it does for tr -s.
    variables: list[str]  # That the map side names. A host or --setup may set them.
    limit: int | None  # Of all that a host keeps, in bytes.

    def follows(self, piece: Piece, number: int) -> bool:
        """Whether lines come before the segment with that number in its archive."""
        return bool(number) or piece.follows_a_cut

    def key_of(self, piece: Piece, number: int, segment: Segment) -> str:
        import hashlib

        name = [piece.name, piece.label, piece.host, piece.copied_from] if self.uses_names else []
        follows = self.uses_places and self.follows(piece, number)
        return hashlib.sha256(ascii([segment.digest, name, follows]).encode()).hexdigest()[:40]

    def keys_of(self, piece: Piece) -> list[str]:
        """Of its segments, as far as they are known."""
        numbered = enumerate(piece.segments, piece.first_segment)
        return [self.key_of(piece, number, segment) for number, segment in numbered]


class KeptUse(NamedTuple):
    """For one attempt."""

    is_trusted: bool
    check: str = ""  # The key of a kept map that is to be made again, and compared.


class KeptState(NamedTuple):
    """Of one job's kept maps on one host."""

    size: int
    trouble: str = ""  # Why some were not kept.
