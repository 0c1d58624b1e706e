"""The map tasks: which are idle, which host should take one, and where finished runs are."""

from collections.abc import Iterator

from unixmr.scheduler.blame import Blame
from unixmr.scheduler.locality import MapQueue
from unixmr.scheduler.messages import Announce, MapOutput, Split
from unixmr.scheduler.state import Emit, Host, Pace, Task

SHORTEST_WAIT, LONGEST_WAIT = 1.0, 3.0  # For a busy holder, before another host takes its map.


class Maps:
    def __init__(self, hosts: dict[str, Host], blame: Blame, emit: Emit) -> None:
        self._hosts, self._blame, self._emit = hosts, blame, emit
        self.tasks: list[Task] = []
        self.pace = Pace()
        self.left = self.input_size = self.mapped_size = self.records = 0
        self.lost: dict[Task, None] = {}  # Completed, but their runs are gone.
        self.awaited: dict[Task, Host] = {}  # Lost, but their hosts should soon bring them back.
        self._queue = MapQueue(hosts)
        self._retries: dict[Task, None] = {}  # Idle, with a host to avoid.

    def add(self, split: Split) -> Task:
        task = Task("map", len(self.tasks), split.size, split.holders, split.reach)
        self.tasks.append(task)
        self.left, self.input_size = self.left + 1, self.input_size + split.size
        if not split.earlier:
            self._queue.add(task)
        return task

    def complete(self, task: Task) -> None:
        task.completed, self.left = True, self.left - 1

    def place(self, task: Task, host: Host | None, output: MapOutput) -> None:
        self.mapped_size += task.size * (task.digest is None)
        self.records += output.records - task.records
        task.host, task.run, task.digest, task.records = (
            host,
            output.run,
            output.digest,
            output.records,
        )
        if host:
            host.runs[task.index] = task
        elif output.digest:
            self.lost[task] = None
        self._emit(Announce(task.index, host.name if host else None, output.run, output.digest))

    def lose_run(self, task: Task) -> None:
        assert task.host and task.digest
        del task.host.runs[task.index]
        task.host, self.lost[task] = None, None
        self._emit(Announce(task.index, None, task.run, task.digest))

    def find_runs(self, host: Host, runs: frozenset[str]) -> None:
        for task in [task for task in self.lost if task.run in runs]:
            del self.lost[task]
            self.place(task, host, MapOutput(task.run, task.digest or "", records=task.records))
        self.stop_awaiting(host)

    def stop_awaiting(self, host: Host) -> None:
        if self.awaited:
            self.awaited = {task: own for task, own in self.awaited.items() if own is not host}

    def reopen(self, task: Task) -> None:
        self.lost.pop(task, None)
        task.completed, self.left = False, self.left + 1
        self.requeue(task)

    def requeue(self, task: Task) -> None:
        if task.idle and task.tried and task.reach != "pinned":
            self._retries[task] = None
        elif task.idle:
            self._queue.add(task, first=True)

    def withdraw(self, own: list[Task]) -> None:
        """Takes all maps of one host's own files out of the queue, finished or not."""
        self._queue.drop((own[0].holders, "pinned"))
        for task in own:
            self.lost.pop(task, None)
            self._blame.excuse(task)
            self.left += task.completed
            task.completed = False

    def can_read(self, task: Task) -> bool:
        return task.reach == "anywhere" or any(self._hosts[name].up for name in task.holders)

    def can_back_up(self, task: Task) -> bool:
        """Only at the phase's end: a slot that waits for a holder is not spare."""
        return task.reach != "pinned" and self.can_read(task) and not self._queue.has_unpinned()

    def wait_for_owners_only(self) -> bool:
        return bool(self.left) and not self._queue.has_unpinned() and not self._retries

    def bound_to(self, host: Host) -> Iterator[Task]:
        """Idle maps that need this host or another holder: at least one for each set of holders."""
        yield from self._queue.only_on(host)
        yield from (task for task in self._retries if task.reach == "replicas")

    def next_for(self, host: Host, now: float) -> Task | None:
        for retry in self._retries:
            if self._blame.suits(retry, host) and self.can_read(retry):
                del self._retries[retry]
                return retry
        if not self._queue:
            return None
        task = self._queue.take_own(host)
        if task or not self._blame.takes_new_work("map", host):
            return task
        if task := self._queue.take_held(host) or self._queue.take_unheld():
            host.waiting_since = None
            return task
        if host.waiting_since is None:
            host.waiting_since = now
        wait = min(max(SHORTEST_WAIT, self.pace.median()), LONGEST_WAIT)
        return self._queue.take_from_others(has_waited=now - host.waiting_since >= wait)
