"""Gets a host ready for the job's tasks, and serves what it asks the master for."""

import os
from collections.abc import Iterable, Mapping

from unixmr.host import protocol as p
from unixmr.host.errors import Damaged, Error
from unixmr.host.inputs.pieces import Piece, Replica, spool_file
from unixmr.host.inputs.readings import PieceReader
from unixmr.host.keeping import Keeping
from unixmr.host.system.disk import is_plain_name, remove, unique_name, write_file
from unixmr.host.wire.exchange import Exchange, write_body
from unixmr.host.worker.questions import Prepare, SignBeside
from unixmr.master.cluster import serve_nothing
from unixmr.master.connection import Connection, Readiness
from unixmr.plan.job import Job
from unixmr.plan.sealing.snapshot import Snapshot

SETUP_SECONDS = 3600
SIGN_SECONDS = 30


class Preparer:
    """It never changes, so any host's thread may use it."""

    def __init__(
        self,
        job: Job,
        snapshot: Snapshot,
        token: str,
        earlier_runs: Mapping[str, list[str]] = {},
        drafts: str | None = None,
        keeping: Keeping | None = None,
    ) -> None:
        """`drafts` is the output's folder, which hosts may turn out to see."""
        self._job, self._seal, self._token = job, snapshot.seal, token
        self._earlier_runs, self._drafts, self._keeping = earlier_runs, drafts, keeping

    def prepare(self, connection: Connection, info: p.HostInfo) -> Readiness:
        job, spec = self._job, connection.spec
        if all(spec.name != own.name for own in job.supervision.hosts):
            return Readiness()  # It only keeps a data set.
        question = Prepare(
            plan=job.plan,
            seal=self._seal,
            on_master=spec.is_local,
            setup=job.rules.setup,
            nice=job.supervision.nice,
            earlier_runs=self._earlier_runs.get(spec.name, []),
            token=self._token,
            keeping=self._keeping,
        )
        prepared = connection.ask(question, SETUP_SECONDS)
        sees_drafts = spec.is_local or bool(
            self._drafts and _shares_folder(connection, self._drafts)
        )
        return Readiness(spec.slots or job.supervision.slots or info.slots, prepared, sees_drafts)


def _shares_folder(connection: Connection, folder: str) -> bool:
    """Each side must see a file that the other has just made."""
    token = os.path.join(folder, unique_name())
    try:
        write_file(token, [b"\n"])
        name = connection.ask(SignBeside(token), SIGN_SECONDS)
        return bool(name and os.path.exists(os.path.join(folder, os.path.basename(name))))
    except Error:
        return False
    finally:
        remove(token)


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
