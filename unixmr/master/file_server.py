"""Serves what hosts ask the master for."""

import os
from collections.abc import Iterable

from unixmr.outputs.sink import Sink
from unixmr.plan.snapshot import Snapshot
from unixmr.runtime import protocol as p
from unixmr.runtime.errors import Damaged, Error
from unixmr.runtime.graph import TaskId
from unixmr.runtime.net.exchange import Exchange, write_body
from unixmr.runtime.sources.input_ranges import Piece, Replica, spool_file
from unixmr.runtime.sources.verified_reading import PieceReader
from unixmr.runtime.system.disk import is_plain_name, renamed_into_place
from unixmr.transports.cluster import serve_nothing


class FileServer:
    """Hosts name files by number and never by path, so they get nothing that was not offered."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.drafts: dict[str, str] = {}  # The folder for each stage's parts, as PutPart names it.
        self.output: Sink | None = None
        # An entry never changes once a host can ask for it, so transfers need no lock.
        self._splits: dict[str, list[list[Piece]]] = {}

    def offer(self, stage: str, splits: Iterable[list[Piece]]) -> None:
        self._splits.setdefault(stage, []).extend(splits)

    def replace(self, task: TaskId, pieces: list[Piece]) -> None:
        """Fills in a late host's placeholder. Call it before any host can ask for that split."""
        self._splits[task.stage][task.ordinal] = pieces

    def serve(self, request: p.OnStream, exchange: Exchange) -> None:
        match request:
            case p.GetFiles(with_shared):
                for file in self._snapshot.spec.files:
                    if with_shared or not file.is_shared:
                        exchange.send_body(self._snapshot.read(file))
            case p.GetPiece((stage, ordinal), number):
                self._send_piece(self._splits[stage][ordinal][number], exchange)
            case p.PutPart(stage, name) if stage in self.drafts and is_plain_name(name):
                write_body(exchange, lambda body: self._take_part(request, body))
                exchange.send(p.Ack())
            case p.BeginUpload(ordinal, name, size) if self.output and self.output.takes_uploads:
                exchange.send(p.UploadUrls(*self.output.begin_upload(ordinal, name, size)))
            case _:
                serve_nothing(request, exchange)

    @staticmethod
    def _send_piece(piece: Piece, exchange: Exchange) -> None:
        # Its path is one on another host, and would name a different file here.
        if piece.stored_on or isinstance(piece.content, Replica):
            raise Error("the master does not have that piece")
        with PieceReader(piece) as reader:
            exchange.send_body(reader)
            exchange.send(reader.reading())

    def _take_part(self, part: p.PutPart, body: Iterable[bytes]) -> None:
        with renamed_into_place(os.path.join(self.drafts[part.stage], part.name)) as path:
            if spool_file(path, body) != (path, part.size, part.crc32):
                raise Damaged(part.name, "it changed on its way to the master")
