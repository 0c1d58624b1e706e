"""Idle maps, queued by who holds their input."""

from collections import defaultdict, deque
from collections.abc import Iterator

from unixmr.scheduler.messages import Reach
from unixmr.scheduler.state import Host, Task

QueueKey = tuple[frozenset[str], Reach]
NOWHERE: QueueKey = (frozenset(), "anywhere")


class MapQueue:
    """Maps with the same holders share a queue, so a shared file system costs M, not M x hosts."""

    def __init__(self, hosts: dict[str, Host]) -> None:
        self._hosts = hosts
        self._queues: dict[QueueKey, deque[Task]] = {}
        self._movable: dict[QueueKey, None] = {}
        self._held_by: dict[str, dict[QueueKey, None]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._queues)

    def has_unpinned(self) -> bool:
        return bool(self._movable) or NOWHERE in self._queues

    def add(self, task: Task, first: bool = False) -> None:
        place = (task.holders, task.reach)
        if place not in self._queues:
            self._queues[place] = deque()
            for name in task.holders:
                self._held_by[name][place] = None
            if task.holders and task.reach != "pinned":
                self._movable[place] = None
        (self._queues[place].appendleft if first else self._queues[place].append)(task)

    def _take(self, place: QueueKey, last: bool = False) -> Task:
        queue = self._queues[place]
        task = queue.pop() if last else queue.popleft()
        if not queue:
            self.drop(place)
        return task

    def drop(self, place: QueueKey) -> None:
        self._queues.pop(place, None)
        self._movable.pop(place, None)
        for name in place[0]:
            self._held_by[name].pop(place, None)

    def take_own(self, host: Host) -> Task | None:
        place: QueueKey = (frozenset([host.name]), "pinned")
        return self._take(place) if place in self._queues else None

    def take_held(self, host: Host) -> Task | None:
        place = next(iter(self._held_by[host.name]), None)
        return self._take(place) if place else None

    def take_unheld(self) -> Task | None:
        return self._take(NOWHERE) if NOWHERE in self._queues else None

    def take_from_others(self, has_waited: bool) -> Task | None:
        """From the far end, which its holders would have come to last."""
        for place in reversed(self._movable):
            holders = [self._hosts[name] for name in place[0]]
            if place[1] == "replicas" and not any(holder.up for holder in holders):
                continue
            if has_waited or not any(holder.takes_any_task for holder in holders):
                return self._take(place, last=True)
            return None
        return None

    def only_on(self, host: Host) -> Iterator[Task]:
        """One map of each queue that cannot run without this host or another holder."""
        return (
            self._queues[place][0] for place in self._held_by[host.name] if place[1] != "anywhere"
        )
