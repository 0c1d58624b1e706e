"""Carries out what the fetch planner decides, in threads that take no task's slot."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable
from functools import cache, lru_cache, partial

from unixmr.runtime.errors import Error, unexpected
from unixmr.runtime.graph import TaskId
from unixmr.runtime.net.exchange import Exchange
from unixmr.runtime.net.network import Network
from unixmr.runtime.protocol import GetShare, ShareHead, ToMaster
from unixmr.runtime.records.blocks import verify_stored
from unixmr.runtime.sort.runs import Run, Selection
from unixmr.runtime.system.disk import FileWriter, remove
from unixmr.runtime.system.scratch import JobFolder
from unixmr.runtime.system.threads import start_thread
from unixmr.runtime.task_spec import FetchedBlocks, FromRuns, RunHere, Span
from unixmr.runtime.worker.fetch_planner import (
    FETCHES_AT_ONCE,
    DamageFound,
    Discard,
    Fetch,
    FetchDone,
    FetchEvent,
    FetchFailed,
    FetchPlanner,
)

_open_run = lru_cache(maxsize=256)(Run)


def send_share(path: str, selection: Selection, exchange: Exchange) -> None:
    run = _open_run(path)
    share = run.locate(selection)
    exchange.send(ShareHead(share.size, run.widest))
    exchange.send_body(map(b"".join, share.stored()))


class Fetcher:
    def __init__(
        self, host: str, folder: JobFolder, network: Network, tell: Callable[[ToMaster], None]
    ) -> None:
        self._folder, self._network, self._tell = folder, network, tell
        self._planner, self._lock = FetchPlanner(host), threading.Lock()
        self._files: dict[int, tuple[str, int]] = {}  # By share: its path, and the size reserved.
        self._fetches: queue.SimpleQueue[Fetch] = queue.SimpleQueue()
        self._threads = 0
        self._run_here = cache(lambda run: RunHere(os.path.join(folder.runs, run)))

    def handle(self, event: FetchEvent) -> None:
        with self._lock:
            for instruction in self._planner.handle(event):
                if isinstance(instruction, Fetch):
                    self._fetches.put(instruction)
                    if self._threads < FETCHES_AT_ONCE:
                        self._threads += 1
                        start_thread(self._fetch_for_ever)
                elif not isinstance(instruction, Discard):
                    self._tell(instruction)
                elif file := self._files.pop(instruction.share, None):
                    start_thread(remove, file[0])

    def input_of(self, task: TaskId, even_if_empty: bool) -> FromRuns | None:
        """None unless all of it is here."""
        with self._lock:
            if not (share := self._planner.complete_share(task)):
                return None
            found: dict[TaskId, RunHere | FetchedBlocks] = dict(share.fetched)
            found |= {source: self._run_here(run) for source, run in share.in_place.items() if run}
            shares = {
                stage: [found[source] for source in sorted(found) if source.stage == stage]
                for stage in share.inputs
            }
            return FromRuns(share.selection, shares, even_if_empty)

    def found_damage(self, task: TaskId, source: FromRuns, path: str, message: str) -> None:
        shares = [share for shares in source.shares.values() for share in shares]
        if RunHere(path) in shares:
            self.handle(DamageFound(task, os.path.basename(path), message))
        elif any(path == share.path for share in shares):
            self.handle(DamageFound(task, None, message))

    def _fetch_for_ever(self) -> None:
        while True:
            fetch = self._fetches.get()
            try:
                peer = self._network.peer(fetch.source.host or "")
                blocks = self._network.call(peer, partial(self._receive, fetch))
            except Exception as error:
                self.handle(
                    FetchFailed(fetch, str(unexpected(error)), not isinstance(error, Error))
                )
            else:
                self.handle(FetchDone(fetch, blocks))

    def _receive(self, fetch: Fetch, exchange: Exchange) -> FetchedBlocks:
        exchange.send(GetShare(fetch.source.run, fetch.selection))
        head = exchange.receive(ShareHead)
        with self._lock:
            path, start = self._files.get(fetch.share) or (self._folder.temp.new_path(), 0)
            self._files[fetch.share] = path, start + head.size
        try:
            with FileWriter(path, offset=start) as file:
                for stored in exchange.receive_body():
                    verify_stored(stored, fetch.source.run)
                    file.write(stored)
        finally:
            if self._files.get(fetch.share, ("", 0))[0] != path:  # It was discarded meanwhile.
                remove(path)
        if file.size != head.size:
            raise Error("it sent less than it announced")
        return FetchedBlocks(path, [Span(start, start + file.size)], head.widest)
