"""The attempts that are running, and the hosts that have room for more."""

import itertools

from unixmr.scheduler.messages import Kill, KillReason, Start
from unixmr.scheduler.state import Attempt, Emit, Host, Task


class Slots:
    def __init__(self, emit: Emit) -> None:
        self._emit, self._ids = emit, itertools.count(1)
        self.running: dict[int, Attempt] = {}
        self.free: dict[Host, None] = {}

    def start(
        self,
        task: Task,
        host: Host,
        now: float,
        may_skip: int | None,
        even_if_empty: bool,
        tasks: int,
    ) -> None:
        attempt = Attempt(next(self._ids), task, host, now, searches=may_skip is not None)
        self.running[attempt.id] = host.running[attempt.id] = attempt
        task.started += 1
        is_backup = bool(task.attempts)
        task.attempts += (attempt,)
        if not host.free:
            del self.free[host]
        how = (task.started, is_backup, may_skip, even_if_empty, tasks)
        self._emit(Start(attempt.id, host.name, task.id, task.size, *how))

    def end(self, attempt: Attempt) -> None:
        del self.running[attempt.id], attempt.host.running[attempt.id]
        attempt.task.attempts = tuple(a for a in attempt.task.attempts if a is not attempt)
        if attempt.host.up:
            self.free[attempt.host] = None

    def kill(self, attempt: Attempt, why: KillReason) -> None:
        self.end(attempt)
        self._emit(Kill(attempt.id, attempt.host.name, attempt.task.id, why))
