"""Where a front end may change records on their way to and from the user's commands."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from unixmr.runtime.graph import TaskId
from unixmr.runtime.records.blocks import Block
from unixmr.runtime.sources.input_ranges import Piece


class RecordHooks:
    """The default hooks, which change nothing. mr-streaming overrides them."""

    def variables(self, task: TaskId, attempt: int, maps: int) -> dict[str, str]:
        return {}

    def piece_variables(self, piece: Piece) -> dict[str, str]:
        return {}

    def to_mapper(self, chunks: Iterable[bytes], piece: Piece) -> Iterable[bytes]:
        return chunks

    def from_mapper(self, lines: Iterable[bytes]) -> Iterable[bytes]:
        return lines

    def to_reducer(self, lines: Iterable[bytes]) -> Iterable[bytes]:
        return lines

    def from_combiner(self, lines: Iterable[bytes]) -> Iterable[bytes]:
        return lines

    def own_reducer(self, blocks: Iterable[Block]) -> Iterator[bytes] | None:
        """The result, if these hooks reduce by themselves."""
        return None

    def to_part(self, chunks: Iterable[bytes], source: str) -> Iterable[bytes]:
        """`source` is "map", "merge" or "reducer"."""
        return chunks

    def compress(self, chunks: Iterable[bytes]) -> Iterable[bytes]:
        return chunks
