"""Which hosts are up, the attempts that run on them, and which have room for more."""

import itertools

from unixmr.scheduler.messages import AttemptOptions, HostUp, Kill, KillReason, Start
from unixmr.scheduler.state import Attempt, Emit, Host, Task


class Slots:
    def __init__(self, emit: Emit) -> None:
        self._emit, self._ids = emit, itertools.count(1)
        self.running: dict[int, Attempt] = {}
        self.free: dict[Host, None] = {}

    def host_up(self, host: Host, event: HostUp) -> None:
        host.up, host.slots, host.general, host.lacks = (
            True,
            event.slots,
            event.general,
            event.lacks,
        )
        self.free[host] = None

    def host_down(self, host: Host, for_good: bool, now: float) -> list[Task]:
        """Returns the tasks whose attempts have gone with it."""
        host.gone_for_good = for_good
        if host.up:
            host.up, host.down_since = False, now
            self.free.pop(host, None)
        attempts = list(host.running.values())
        for attempt in attempts:
            self.kill(attempt, "lost")
        return [attempt.task for attempt in attempts]

    def start(
        self, task: Task, host: Host, now: float, tasks: int, options: AttemptOptions
    ) -> None:
        attempt = Attempt(next(self._ids), task, host, now, searches=options.may_skip is not None)
        self.running[attempt.id] = host.running[attempt.id] = attempt
        task.started += 1
        is_backup = bool(task.attempts)
        task.attempts += (attempt,)
        if not host.free:
            del self.free[host]
        self._emit(
            Start(
                attempt.id, host.name, task.id, task.size, task.started, is_backup, tasks, options
            )
        )

    def end(self, attempt: Attempt) -> None:
        del self.running[attempt.id], attempt.host.running[attempt.id]
        attempt.task.attempts = tuple(a for a in attempt.task.attempts if a is not attempt)
        if attempt.host.up:
            self.free[attempt.host] = None

    def kill(self, attempt: Attempt, why: KillReason, limit: float = 0) -> None:
        self.end(attempt)
        self._emit(Kill(attempt.id, attempt.host.name, attempt.task.id, why, limit))

    def kill_all_of(self, task: Task, why: KillReason) -> None:
        for attempt in task.attempts:
            self.kill(attempt, why)
