"""Rereads input files that were modified during the job, to verify what the maps have read."""

from collections.abc import Iterable
from functools import partial

from unixmr.journal.record_types import JournaledReading
from unixmr.master import events as e
from unixmr.runtime.errors import Unreachable
from unixmr.runtime.sources.input_ranges import Piece
from unixmr.runtime.sources.verified_reading import Reading, Readings, ReadPiece, verify
from unixmr.runtime.system.disk import SLOWEST_DISK
from unixmr.runtime.worker.requests import VerifyReadings
from unixmr.transports.cluster import Cluster
from unixmr.transports.connection import USUAL_SECONDS

AT_ONCE = 8


def _verify(readings: list[ReadPiece], cluster: Cluster, patience: float) -> e.FileVerified:
    piece, host = readings[0].piece, readings[0].piece.stored_on
    seconds = USUAL_SECONDS + sum(reading.size for _, reading in readings) / SLOWEST_DISK
    try:
        if host:
            cluster.ask(host, VerifyReadings(readings), seconds, 2 * patience)
        else:
            verify(readings)
    except Unreachable as error:
        return e.FileVerified(host, f"{piece.source} changed, and cannot be checked: {error}")
    return e.FileVerified(host)


class InputVerifier:
    """Only the driver calls this. It must call `one_ended` for each FileVerified it receives."""

    def __init__(self, cluster: Cluster, patience: float, mail: e.Mailbox) -> None:
        self._cluster, self._patience, self._mail = cluster, patience, mail
        self._readings = Readings()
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
            work = partial(_verify, self._waiting.pop(), self._cluster, self._patience)
            e.post_from_a_thread(self._mail, work)
