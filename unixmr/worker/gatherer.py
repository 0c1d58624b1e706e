"""Fetches this host's parts from the maps' runs, while other tasks hold the slots."""

import heapq
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from unixmr.errors import Error, describe
from unixmr.records.blocks import verify_stored
from unixmr.sorting.runs import Run
from unixmr.system.disk import FileWriter, remove
from unixmr.system.scratch import JobFolder
from unixmr.system.threads import start_thread
from unixmr.wire.exchange import Exchange
from unixmr.wire.link import Message
from unixmr.wire.network import Network
from unixmr.worker.task import selection_from_json

FETCHERS = 8

_open_run = lru_cache(maxsize=256)(Run)


def send_segment(path: str, selection: list[Any], exchange: Exchange) -> None:
    run = _open_run(path)
    segment = run.segment(selection_from_json(selection))
    exchange.send({"size": segment.size, "widest": run.widest})
    exchange.send_body(map(b"".join, segment.stored()))


class Place(NamedTuple):
    host: str | None
    run: str
    digest: str


class Fetched(NamedTuple):
    start: int
    end: int
    widest: int


class Share:
    """One part's input. Each map is in `fetched`, in `in_place`, or still to come."""

    def __init__(self, part: int, selection: list[Any], path: str) -> None:
        self.part, self.selection, self.path = part, selection, path
        self.ticket = self.size = 0
        self.fetched: dict[int, Fetched] = {}
        self.in_place: dict[int, str] = {}
        self.under_way: set[int] = set()


class Gatherer:
    def __init__(
        self, host: str, folder: JobFolder, network: Network, tell: Callable[[Message], None]
    ) -> None:
        self._host, self._folder, self._network, self._tell = host, folder, network, tell
        self._changed = threading.Condition()
        self._places: dict[int, Place] = {}
        self._shares: dict[int, Share] = {}
        self._wanted: list[tuple[int, int, str, int, Share]] = []
        self._fetchers = 0
        self._maps: int | None = None

    def announce(self, index: int, place: Place) -> None:
        with self._changed:
            earlier, self._places[index] = self._places.get(index), place
            for share in self._shares.values():
                share.in_place.pop(index, None)
                if earlier and earlier.digest != place.digest:
                    share.fetched.pop(index, None)
                self._want(share, index)

    def expect(self, maps: int) -> None:
        with self._changed:
            self._maps = maps
            for share in self._shares.values():
                self._answer_if_ready(share)

    def gather(self, part: int, selection: list[Any], ticket: int) -> None:
        with self._changed:
            if part not in self._shares or self._shares[part].selection != selection:
                self.release(part)
                self._shares[part] = Share(part, selection, self._folder.temp.new_path())
            share = self._shares[part]
            share.ticket = ticket
            for index in self._places:
                self._want(share, index)

    def release(self, part: int) -> None:
        with self._changed:
            if (share := self._shares.pop(part, None)) and share.size:
                start_thread(remove, share.path)

    def sources(self, part: int) -> Message | None:
        """What a reduce task needs to read the part, if all of it is here."""
        with self._changed:
            share = self._shares.get(part)
            if not share or not self._is_complete(share):
                return None
            runs = [f"{self._folder.runs}/{run}" for run in share.in_place.values() if run]
            fetched = [[share.path, [one[:2]], one.widest] for one in share.fetched.values()]
            return {"selection": share.selection, "runs": runs, "fetched": fetched}

    def found_damage(self, part: int, path: str, message: str) -> None:
        with self._changed:
            if part in self._shares and self._shares[part].path == path:
                self.release(part)  # The master asks for it again.
            for index, place in self._places.items():
                if place.host == self._host and path == f"{self._folder.runs}/{place.run}":
                    self._report_lost(index, message)

    def _report_lost(self, index: int, message: str) -> None:
        place = self._places[index]
        self._tell({"op": "run lost", "map": index, "run": place.run, "message": message})
        self.announce(index, place._replace(host=None))

    def _is_complete(self, share: Share) -> bool:
        return len(share.fetched) + len(share.in_place) == self._maps

    def _answer_if_ready(self, share: Share) -> None:
        if share.ticket and self._is_complete(share):
            self._tell({"op": "gathered", "ticket": share.ticket, "part": share.part})
            share.ticket = 0

    def _want(self, share: Share, index: int) -> None:
        place = self._places[index]
        if index in share.fetched or index in share.under_way:
            pass
        elif place.host == self._host or not place.digest:
            share.in_place[index] = place.run
        elif place.host:
            share.under_way.add(index)
            # Early parts first; within one, each host starts with other sources than its peers.
            heapq.heappush(
                self._wanted, (share.part, hash((self._host, index)), share.path, index, share)
            )
            self._changed.notify()
            if self._fetchers < FETCHERS:
                self._fetchers += 1
                start_thread(self._fetch_for_ever)
        self._answer_if_ready(share)

    def _fetch_for_ever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted)
                *_, index, share = heapq.heappop(self._wanted)
                place = self._places[index]
                if self._shares.get(share.part) is not share:
                    continue
            self._fetch(share, index, place)

    def _fetch(self, share: Share, index: int, place: Place) -> None:
        fetched = trouble = None
        try:
            if place.host and place.host != self._host:
                peer = self._network.peer(place.host)
                fetched = self._network.call(peer, partial(self._receive, share, place.run))
        except (Error, OSError) as error:
            trouble = error
        with self._changed:
            share.under_way.discard(index)
            if self._shares.get(share.part) is not share:
                return remove(share.path)
            if isinstance(trouble, OSError):
                message = f"fetching its input: {describe(trouble)}"
                self._tell(
                    {
                        "op": "gather failed",
                        "ticket": share.ticket,
                        "part": share.part,
                        "message": message,
                    }
                )
                return self.release(share.part)
            if trouble and self._places[index] == place:
                return self._report_lost(
                    index, f"{self._host} could not fetch it: {describe(trouble)}"
                )
            if fetched and self._places[index].digest == place.digest:
                share.fetched[index] = fetched
            self._want(share, index)

    def _receive(self, share: Share, run: str, exchange: Exchange) -> Fetched:
        exchange.send({"op": "segment", "run": run, "selection": share.selection})
        reply = exchange.receive()
        with self._changed:
            start, share.size = share.size, share.size + reply["size"]
        with FileWriter(share.path, offset=start) as file:
            for stored in exchange.receive_body():
                verify_stored(stored, run)
                file.write(stored)
        if file.size != reply["size"]:
            raise Error("it sent less than it announced")
        return Fetched(start, start + file.size, reply["widest"])
