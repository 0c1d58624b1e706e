"""Serves what hosts ask the master for."""

import os
from collections.abc import Iterable

from unixmr.master.cluster import serve_nothing
from unixmr.plan.sealing.snapshot import Snapshot
from unixmr.runtime import protocol as p
from unixmr.runtime.errors import Damaged, Error
from unixmr.runtime.net.exchange import Exchange, write_body
from unixmr.runtime.sources.pieces import Piece, Replica, spool_file
from unixmr.runtime.sources.readings import PieceReader
from unixmr.runtime.system.disk import is_plain_name, remove, unique_name


class Server:
    """Hosts name files by number and never by path, so they get nothing that was not offered."""

    def __init__(self, snapshot: Snapshot, drafts: str = "") -> None:
        self._snapshot, self._drafts = snapshot, drafts
        self._splits: list[list[Piece]] = []  # It only grows, so transfers read it without a lock.

    def offer(self, splits: Iterable[list[Piece]]) -> None:
        self._splits += splits

    def serve(self, request: p.OnStream, exchange: Exchange) -> None:
        match request:
            case p.GetFiles(with_shared):
                for file in self._snapshot.seal.files:
                    if with_shared or not file.is_shared:
                        exchange.send_body(self._snapshot.read(file))
            case p.GetPiece(split, number):
                self._send_piece(self._splits[split][number], exchange)
            case p.PutPart(name) if self._drafts and is_plain_name(name):
                write_body(exchange, lambda body: self._take_part(request, body))
                exchange.send(p.Okay())
            case _:
                serve_nothing(request, exchange)

    @staticmethod
    def _send_piece(piece: Piece, exchange: Exchange) -> None:
        if piece.host or isinstance(piece.content, Replica):  # Its path means something else here.
            raise Error("the master does not have that piece")
        with PieceReader(piece) as reader:
            exchange.send_body(reader)
            exchange.send(reader.reading())

    def _take_part(self, part: p.PutPart, body: Iterable[bytes]) -> None:
        path = os.path.join(self._drafts, f"{part.name}.{unique_name()}")
        try:
            if spool_file(path, body) != (path, part.size, part.crc32):
                raise Damaged(part.name, "it changed on its way to the master")
            os.replace(path, os.path.join(self._drafts, part.name))
        finally:
            remove(path)
