"""A map stage's tasks: which are idle, and which host should take one."""

import sys
from collections.abc import Iterable, Iterator
from functools import partial

from unixmr.runtime.graph import Stage, TaskId
from unixmr.runtime.sources.input_ranges import CarryOver
from unixmr.runtime.sources.split_carry_over import StreamRules
from unixmr.scheduler.locality import MapQueue
from unixmr.scheduler.messages import SplitInfo
from unixmr.scheduler.retries import Retries
from unixmr.scheduler.state import Durations, Host, Task

SHORTEST_WAIT, LONGEST_WAIT = 1.0, 3.0  # Seconds that a map waits for a busy holder.


class Maps:
    def __init__(self, name: str, stage: Stage, hosts: dict[str, Host], retries: Retries) -> None:
        self.name, self._hosts, self._retries = name, hosts, retries
        self.carries: dict[
            int, CarryOver
        ] = {}  # Each CarryOver, by the ordinal of the map that gets it.
        self._completed_in_order = 0
        self._expects_carries = stage.stream != StreamRules()
        self._failed_early: set[Task] = set()  # They wait until their carry is known.
        self.fallback_from = sys.maxsize  # The place of the first map that runs the fallback.
        self.tasks: list[Task] = []
        self.pending: set[Task] = set()
        self._last_own: dict[frozenset[str], int] = {}  # The last ordinal of each host's own maps.
        self.is_fixed = False
        self.durations = Durations()
        self.left = self.size = 0
        self._next_printed: int | None = None  # This is set only while too much output waits.
        self._queue = MapQueue(hosts)
        self._to_retry: dict[Task, None] = {}  # Idle maps that have a host to avoid.

    def add(self, split: SplitInfo) -> Task:
        task = Task(TaskId(self.name, len(self.tasks)), split.size, split.holders, split.reach)
        self.tasks.append(task)
        self.left, self.size = self.left + 1, self.size + split.size
        task.is_pending = split.is_pending
        if split.is_pending:
            self.pending.add(task)
        elif not split.reused:
            self._queue.add(task)
        if split.reach == "pinned":
            self._last_own[split.holders] = task.id.ordinal
        return task

    def fill_in(self, task: Task, split: SplitInfo) -> None:
        self.pending.remove(task)
        task.is_pending, task.size, task.holders, task.reach = False, *split[:3]
        self.size += split.size
        self._queue.add(task)

    def is_settled(self, task: Task, allows_missing: bool) -> bool:
        """Whether its part may be printed. The result must have all of a host's files or none."""
        if not allows_missing:  # Then a late host may yet fail the job.
            return not self.pending
        if task.reach != "pinned":
            return True
        pinned = self.tasks[task.id.ordinal : self._last_own[task.holders] + 1]
        return self.is_fixed and all(
            t.completed for t in reversed(pinned) if t.holders == task.holders
        )

    def fix(self) -> None:
        self.is_fixed = True

    def carry_over(self, task: Task, carry: CarryOver | None) -> Task | None:
        """Passes the carry to the next map, and returns that map if its input has changed."""
        ordinal = task.id.ordinal + 1
        earlier = self.carries.pop(ordinal, None)
        if carry:
            self.carries[ordinal] = carry
        return self.tasks[ordinal] if carry != earlier and ordinal < len(self.tasks) else None

    def newly_completed_in_order(self) -> list[Task]:
        first = ordinal = self._completed_in_order
        while ordinal < len(self.tasks) and self.tasks[ordinal].completed:
            ordinal += 1
        self._completed_in_order = ordinal
        if ordinal < len(self.tasks) and self.tasks[ordinal] in self._failed_early:
            self.requeue(self.tasks[ordinal])
        return self.tasks[first:ordinal]

    def excuses_failure(self, task: Task) -> bool:
        """Whether the map may have failed for lack of a CarryOver. Its retry then waits for that."""
        if is_early := self._expects_carries and task.id.ordinal > self._completed_in_order:
            self._failed_early.add(task)
        return is_early

    def is_tied(self, ordinal: int) -> bool:
        """Whether that map's result depends on what the maps before it have found."""
        return ordinal in self.carries or ordinal >= self.fallback_from

    def keep_pace_with(self, printed: int | None, allows_missing: bool) -> None:
        # Parts that are not settled wait for later maps, which must then not be held back.
        may_wait = self.pending or (allows_missing and self._last_own)
        self._next_printed = None if may_wait else printed

    def complete(self, task: Task) -> None:
        task.completed, self.left = True, self.left - 1

    def reopen(self, task: Task) -> None:
        task.completed, self.left = False, self.left + 1
        self.requeue(task)

    def requeue(self, task: Task) -> None:
        self._failed_early.discard(task)
        if task.idle and task.tried and task.reach != "pinned":
            self._to_retry[task] = None
        elif task.idle:
            self._queue.add(task, first=True)

    def withdraw(self, tasks: list[Task]) -> None:
        """Takes all maps of one host's own files out of the queue, finished or not."""
        self._queue.drop((tasks[0].holders, "pinned"))
        for task in tasks:
            self._retries.excuse(task)
            self.left += task.completed
            task.completed = task.is_pending = False
            self.pending.discard(task)

    def can_read(self, task: Task) -> bool:
        is_free = task.reach in ("anywhere", "cached")
        return is_free or any(self._hosts[name].up for name in task.holders)

    def host_for_backup(self, task: Task, free: Iterable[Host]) -> Host | None:
        """Backups start only at the stage's end: a slot that waits for a holder is not spare."""
        if task.reach == "pinned" or not self.can_read(task) or self._queue.has_unpinned():
            return None
        spare = (
            host for host in free if not task.runs_on(host) and self._retries.suits(task, host)
        )
        return max(spare, key=lambda h: (h.name in task.holders, h.has_succeeded), default=None)

    def wait_for_owners_only(self) -> bool:
        return bool(self.left) and not self._queue.has_unpinned() and not self._to_retry

    def bound_to(self, host: Host) -> Iterator[Task]:
        """Idle maps that need this host or another holder: at least one for each set of holders."""
        yield from self._queue.only_on(host)
        yield from (task for task in self._to_retry if task.reach == "replicas")

    def _next_to_print(self, host: Host, first: int) -> Task | None:
        slots = sum(host.slots for host in self._hosts.values() if host.up)
        for task in self.tasks[first : first + slots]:
            is_queued = task.idle and task not in self._to_retry
            if is_queued and self._retries.suits(task, host) and self.can_read(task):
                self._queue.remove(task)
                return task
        return None

    def next_for(self, host: Host, now: float) -> Task | None:
        for retry in self._to_retry:
            if self._retries.suits(retry, host) and self.can_read(retry):
                del self._to_retry[retry]
                return retry
        if not self._queue:
            return None
        if self._next_printed is not None:
            return self._next_to_print(host, self._next_printed)
        task = self._queue.take_own(host)
        if task or not self._retries.takes_new_work(self.name, host):
            return task
        if task := self._queue.take_held(host) or self._queue.take_unheld():
            host.waiting_since = None
            return task
        if host.waiting_since is None:
            host.waiting_since = now
        wait = min(max(SHORTEST_WAIT, self.durations.median()), LONGEST_WAIT)
        has_waited = now - host.waiting_since >= wait
        return self._queue.take_from_others(
            has_waited, partial(self._retries.takes_new_work, self.name)
        )
