"""Has input files read again, where they lie, if they were touched while maps read them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterable

from unixmr.errors import Error
from unixmr.inputs.pieces import Piece
from unixmr.inputs.readings import FileReadings, Reading, verify
from unixmr.master.cluster import Cluster
from unixmr.master.holders import SLOWEST_DISK
from unixmr.system.threads import Background
from unixmr.wire.exchange import Unreachable


class Verifier:
    def __init__(
        self,
        cluster: Cluster,
        patience: float,
        missing: Container[str],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._cluster, self._patience, self._missing = cluster, patience, missing
        self._on_error = on_error
        self._files: dict[tuple[str, str], FileReadings] = defaultdict(FileReadings)
        self._under_way: list[Background[None]] = []
        self._at_once = threading.Semaphore(8)

    def expect(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if piece.stamp:
                self._files[piece.host, piece.path].expect(piece)

    def add(self, pieces: Iterable[Piece], readings: Iterable[Reading]) -> None:
        for piece, reading in zip(pieces, readings, strict=True):
            if piece.stamp and (due := self._files[piece.host, piece.path].add(piece, reading)):
                self._under_way.append(Background(self._verify, piece, due))

    def wait(self) -> None:
        """No result may be printed or published before this has returned."""
        for verdict in list(self._under_way):
            verdict.result()

    def _verify(self, piece: Piece, due: list[tuple[Piece, Reading]]) -> None:
        try:
            with self._at_once:
                self._verify_on_host(piece, due) if piece.host else verify(due)
        except Exception as error:
            self._on_error(error)
            raise

    def _verify_on_host(self, piece: Piece, due: list[tuple[Piece, Reading]]) -> None:
        seconds = 600 + sum(reading.size for _, reading in due) / SLOWEST_DISK
        try:
            self._cluster.ask_patiently(
                piece.host, 2 * self._patience, "verify", seconds, readings=due
            )
        except Unreachable as error:
            if piece.host not in self._missing:
                raise Error(f"{piece.source} changed, and cannot be checked: {error}") from None
