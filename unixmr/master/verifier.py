"""Has the files that were touched during a job read again, a few at a time."""

from collections.abc import Callable, Iterable

from unixmr.journal.facts import JournaledReading
from unixmr.runtime.sources.pieces import Piece
from unixmr.runtime.sources.readings import Reading, Readings, ReadPiece

AT_ONCE = 8


class Verifier:
    """Part of the driver's state. `begin` starts on one file, and `one_ended` must follow."""

    def __init__(self, begin: Callable[[list[ReadPiece]], None]) -> None:
        self._begin, self._readings = begin, Readings()
        self._waiting: list[list[ReadPiece]] = []
        self._under_way = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._under_way)

    def expect(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            self._readings.expect(piece)

    def add(self, pieces: Iterable[Piece], readings: Iterable[JournaledReading]) -> None:
        for piece, reading in zip(pieces, readings, strict=False):
            if due := self._readings.add(piece, Reading(*reading)):
                self._waiting.append(due)
        self._begin_more()

    def one_ended(self) -> None:
        self._under_way -= 1
        self._begin_more()

    def _begin_more(self) -> None:
        while self._waiting and self._under_way < AT_ONCE:
            self._under_way += 1
            self._begin(self._waiting.pop())
