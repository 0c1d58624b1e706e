"""Sends what an attempt has written to the master, to an object store, or to other hosts."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from unixmr.runtime import protocol as p
from unixmr.runtime.net.exchange import Exchange
from unixmr.runtime.sources.formats import HEAD_SIZE, format_of
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.input_ranges import Spooled, read_checked
from unixmr.runtime.sources.splitting import MAX_SPLIT, ranges
from unixmr.runtime.system.checksums import Checksummed
from unixmr.runtime.system.disk import opened
from unixmr.runtime.system.reading import read_range
from unixmr.runtime.task_result import PartInfo, StoredSplit
from unixmr.runtime.worker.replica_transfer import spread_split
from unixmr.runtime.worker.session import Session


class ResultSender:
    def __init__(
        self, session: Session, until_killed: Callable[[Iterable[bytes]], Iterator[bytes]]
    ) -> None:
        """`until_killed` passes chunks on, and raises once the attempt has been stopped."""
        self._session, self._until_killed = session, until_killed

    def upload(self, file: Spooled, stage: str, name: str) -> None:
        def send(exchange: Exchange) -> None:
            exchange.send(p.PutPart(stage, name, file.size, file.crc32))
            exchange.send_body(self._until_killed(read_checked(file)))
            exchange.receive(p.Ack)

        # The master's own worker always uses its link. Size 0 keeps that from being reported.
        size = 0 if self._session.host == ":" else file.size
        self._session.network.call(p.MASTER, send, size)

    def _upload_to_store(self, file: Spooled, start: p.StartAttempt) -> bool:
        from unixmr.runtime.sources.objects import upload
        from unixmr.runtime.system.http_client import HttpError

        def begin(exchange: Exchange) -> p.UploadUrls:
            exchange.send(p.BeginUpload(start.task.ordinal, start.name, file.size))
            return exchange.receive(p.UploadUrls)

        if not self._session.may_try_the_store():
            return False
        urls, part_size = self._session.network.call(p.MASTER, begin, 0)
        if not urls:
            return False
        deque(read_checked(file), 0)
        try:
            with opened(file.path) as fd:
                upload(fd, file.size, part_size, urls.__getitem__, is_on_a_host=True)
        except HttpError:
            self._session.note_store_failure()
            return False
        return True

    def deliver(self, start: p.StartAttempt, path: str, part: PartInfo) -> PartInfo:
        file = Spooled(path, part.size, part.crc32)
        if isinstance(start.delivery, p.UploadToStore) and self._upload_to_store(file, start):
            return part
        if isinstance(start.delivery, (p.UploadPart, p.UploadToStore)):
            self.upload(file, start.task.stage, start.name)
        elif isinstance(start.delivery, p.Replicate):
            deque(read_checked(file), 0)
            return part._replace(splits=tuple(self._replicate(file, start, start.delivery)))
        return part

    def _replicate(
        self, file: Spooled, start: p.StartAttempt, target: p.Replicate
    ) -> Iterator[StoredSplit]:
        session = self._session
        others = [host for host in target.hosts if host != session.host]
        with opened(file.path) as fd:
            cuts = ranges(partial(read_range, fd), 0, file.size, MAX_SPLIT, Framing(), "the output")
            is_packed = format_of(os.pread(fd, HEAD_SIZE, 0))
            for number, (offset, length) in enumerate([(0, file.size)] if is_packed else cuts):
                read = partial(read_range, fd, offset, length)
                deque(chunks := Checksummed(read()), 0)
                put = p.PutSplit(target.dataset, f"{start.name}-{number}", chunks.checksum)
                session.store.put(put.dataset, put.name, read(), put.crc32)
                turn = (start.attempt + number) % max(len(others), 1)
                in_turn = others[turn:] + others[:turn]
                holders, _ = spread_split(session.network, put, read, in_turn, target.copies - 1)
                yield StoredSplit(
                    put.name, length, put.crc32, [session.host, *holders], first=not number
                )
