"""Decides what this host fetches for its parts. Events in, instructions out; no thread or I/O."""

from __future__ import annotations

import heapq
import itertools
import zlib
from collections import defaultdict
from typing import NamedTuple, Union

from unixmr.runtime.graph import TaskId
from unixmr.runtime.protocol import (
    Gather,
    Gathered,
    GatherFailed,
    Release,
    RunLost,
    RunPlaced,
    StageInvalidated,
    StageSized,
)
from unixmr.runtime.sort.runs import Selection
from unixmr.runtime.task_spec import FetchedBlocks

FETCHES_AT_ONCE = 8


class Fetch(NamedTuple):
    """Copy a selection of that run to the end of the share's file."""

    share: int
    source: RunPlaced
    selection: Selection


class Discard(NamedTuple):
    share: int


class FetchDone(NamedTuple):
    fetch: Fetch
    blocks: FetchedBlocks


class FetchFailed(NamedTuple):
    fetch: Fetch
    message: str
    is_our_fault: bool


class DamageFound(NamedTuple):
    """A task has found damage in this host's `run`, or in its fetched input if that is None."""

    task: TaskId
    run: str | None
    message: str


FetchEvent = Union[
    RunPlaced, StageSized, StageInvalidated, Gather, Release, FetchDone, FetchFailed, DamageFound
]
FetchInstruction = Union[Fetch, Discard, Gathered, GatherFailed, RunLost]


class Share:
    """One task's input. Each run that it reads is fetched, in place, or still to come."""

    def __init__(self, number: int, order: Gather) -> None:
        self.number, self.task = number, order.task
        self.inputs, self.selection = order.inputs, order.selection
        self.ticket = 0  # The ticket of the pending Gather, or 0 once that is answered.
        self.fetched: dict[TaskId, FetchedBlocks] = {}
        self.in_place: dict[TaskId, str] = {}  # The name is empty for a map that was left out.
        self.under_way: set[TaskId] = set()


class FetchPlanner:
    def __init__(self, host: str) -> None:
        self._host = host
        self._places: dict[str, dict[TaskId, RunPlaced]] = defaultdict(dict)  # By stage.
        self._sizes: dict[str, int] = {}
        self._shares: dict[TaskId, Share] = {}
        self._by_number: dict[int, Share] = {}
        self._numbers = itertools.count()
        self._wanted: list[tuple[int, int, int, TaskId]] = []  # A heap.
        self._fetching = 0
        self._out: list[FetchInstruction] = []

    def handle(self, event: FetchEvent) -> list[FetchInstruction]:
        if isinstance(event, RunPlaced):
            self._place(event)
        elif isinstance(event, StageSized):
            self._sizes[event.stage] = event.tasks
            for share in self._shares.values():
                self._answer_if_complete(share)
        elif isinstance(event, StageInvalidated):
            self._places.pop(event.stage, None)
            self._sizes.pop(event.stage, None)
            for share in self._readers_of(event.stage):
                self._release(share.task)
        elif isinstance(event, Gather):
            self._gather(event)
        elif isinstance(event, Release):
            self._release(event.task)
        elif isinstance(event, DamageFound):
            self._damaged(event)
        else:
            self._fetch_ended(event)
        self._start_fetches()
        instructions, self._out = self._out, []
        return instructions

    def complete_share(self, task: TaskId) -> Share | None:
        share = self._shares.get(task)
        return share if share and self._is_complete(share) else None

    def _is_complete(self, share: Share) -> bool:
        if not all(stage in self._sizes for stage in share.inputs):
            return False
        return len(share.fetched) + len(share.in_place) == sum(
            map(self._sizes.__getitem__, share.inputs)
        )

    def _readers_of(self, stage: str) -> list[Share]:
        return [share for share in self._shares.values() if stage in share.inputs]

    def _place(self, placed: RunPlaced) -> None:
        source, places = placed.task, self._places[placed.task.stage]
        earlier, places[source] = places.get(source), placed
        for share in self._readers_of(source.stage):
            share.in_place.pop(source, None)
            if earlier and earlier.digest != placed.digest:
                share.fetched.pop(source, None)
            self._want(share, source)
            self._answer_if_complete(share)

    def _gather(self, order: Gather) -> None:
        share = self._shares.get(order.task)
        if not share or share.selection != order.selection:
            self._release(order.task)
            share = Share(next(self._numbers), order)
            self._shares[order.task] = self._by_number[share.number] = share
        share.ticket = order.ticket
        for stage in share.inputs:
            for source in self._places[stage]:
                self._want(share, source)
        self._answer_if_complete(share)

    def _release(self, task: TaskId) -> None:
        if share := self._shares.pop(task, None):
            del self._by_number[share.number]
            self._out.append(Discard(share.number))

    def _damaged(self, found: DamageFound) -> None:
        if found.run is None:
            return self._release(found.task)  # The master asks for it again.
        for placed in [placed for places in self._places.values() for placed in places.values()]:
            if (placed.host, placed.run) == (self._host, found.run):
                self._lose(placed, found.message)

    def _lose(self, placed: RunPlaced, message: str) -> None:
        self._out.append(RunLost(placed.task, placed.run, message))
        self._place(placed._replace(host=None))

    def _answer_if_complete(self, share: Share) -> None:
        if share.ticket and self._is_complete(share):
            self._out.append(Gathered(share.task, share.ticket))
            share.ticket = 0

    def _want(self, share: Share, source: TaskId) -> None:
        placed = self._places[source.stage][source]
        if source in share.fetched or source in share.under_way:
            pass
        elif placed.host == self._host or not placed.digest:
            share.in_place[source] = placed.run
        elif placed.host:
            share.under_way.add(source)
            # Fetch early parts first. Hosts take the runs in different orders, to spread the load.
            turn = zlib.crc32(f"{self._host} {source}".encode())
            heapq.heappush(self._wanted, (share.task.ordinal, turn, share.number, source))

    def _start_fetches(self) -> None:
        while self._wanted and self._fetching < FETCHES_AT_ONCE:
            _, _, number, source = heapq.heappop(self._wanted)
            if not (share := self._by_number.get(number)):
                continue
            placed = self._places[source.stage][source]
            if placed.host and placed.host != self._host:
                self._fetching += 1
                self._out.append(Fetch(number, placed, share.selection))
            else:  # The run has moved or been lost since it was queued.
                share.under_way.discard(source)
                self._want(share, source)
                self._answer_if_complete(share)

    def _fetch_ended(self, event: FetchDone | FetchFailed) -> None:
        self._fetching -= 1
        source, share = event.fetch.source, self._by_number.get(event.fetch.share)
        if not share:
            return self._out.append(Discard(event.fetch.share))
        share.under_way.discard(source.task)
        placed = self._places[source.task.stage][source.task]
        if isinstance(event, FetchDone):
            if placed.digest == source.digest:
                share.fetched[source.task] = event.blocks
        elif event.is_our_fault:
            message = f"fetching its input: {event.message}"
            self._out.append(GatherFailed(share.task, share.ticket, message))
            return self._release(share.task)
        elif placed == source:
            return self._lose(placed, f"{self._host} could not fetch it: {event.message}")
        self._want(share, source.task)
        self._answer_if_complete(share)
