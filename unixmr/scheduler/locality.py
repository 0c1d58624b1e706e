"""Idle maps, queued by who holds their input."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator

from unixmr.plan.sources import Reach
from unixmr.scheduler.state import Host, Task

QueueKey = tuple[frozenset[str], Reach]
NOWHERE: QueueKey = (frozenset(), "anywhere")


class MapQueue:
    """Maps with the same holders share a queue, so each is stored once and not once per host."""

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
        key = (task.holders, task.reach)
        if key not in self._queues:
            self._queues[key] = deque()
            for name in task.holders:
                self._held_by[name][key] = None
            if task.holders and task.reach != "pinned":
                self._movable[key] = None
        (self._queues[key].appendleft if first else self._queues[key].append)(task)

    def _take(self, key: QueueKey, last: bool = False) -> Task:
        queue = self._queues[key]
        task = queue.pop() if last else queue.popleft()
        if not queue:
            self.drop(key)
        return task

    def remove(self, task: Task) -> None:
        key = (task.holders, task.reach)
        self._queues[key].remove(task)
        if not self._queues[key]:
            self.drop(key)

    def drop(self, key: QueueKey) -> None:
        self._queues.pop(key, None)
        self._movable.pop(key, None)
        for name in key[0]:
            self._held_by[name].pop(key, None)

    def take_own(self, host: Host) -> Task | None:
        key: QueueKey = (frozenset([host.name]), "pinned")
        return self._take(key) if key in self._queues else None

    def take_held(self, host: Host) -> Task | None:
        key = next(iter(self._held_by[host.name]), None)
        return self._take(key) if key else None

    def take_unheld(self) -> Task | None:
        return self._take(NOWHERE) if NOWHERE in self._queues else None

    def take_from_others(
        self, has_waited: bool, takes_new_work: Callable[[Host], bool]
    ) -> Task | None:
        """Takes a map that other hosts hold, choosing the one that they would reach last."""
        for key in reversed(self._movable):
            holders = [self._hosts[name] for name in key[0]]
            if key[1] == "replicas" and not any(holder.up for holder in holders):
                continue
            if key[1] == "cached" and any(takes_new_work(holder) for holder in holders):
                continue
            if has_waited or not any(holder.takes_any_task for holder in holders):
                return self._take(key, last=True)
            return None
        return None

    def only_on(self, host: Host) -> Iterator[Task]:
        """One map of each queue that cannot run without this host or another holder."""
        return (
            self._queues[key][0]
            for key in self._held_by[host.name]
            if key[1] in ("replicas", "pinned")
        )
