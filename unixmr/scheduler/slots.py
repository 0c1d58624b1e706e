"""The attempts that are running, and the hosts that have room for more."""

import itertools
from typing import Literal

from unixmr.scheduler.messages import Kill, Start
from unixmr.scheduler.state import Attempt, Emit, Host, Task


class Slots:
    def __init__(self, emit: Emit) -> None:
        self._emit, self._ids = emit, itertools.count(1)
        self.running: dict[int, Attempt] = {}
        self.free: dict[Host, None] = {}

    def start(self, task: Task, host: Host, now: float, even_if_empty: bool = False) -> None:
        attempt = Attempt(next(self._ids), task, host, now)
        self.running[attempt.id] = host.running[attempt.id] = attempt
        task.started += 1
        history = (task.started, bool(task.attempts), len(task.failures))
        task.attempts += (attempt,)
        if not host.free:
            del self.free[host]
        self._emit(Start(attempt.id, host.name, task.kind, task.index, *history, even_if_empty))

    def end(self, attempt: Attempt) -> None:
        del self.running[attempt.id], attempt.host.running[attempt.id]
        attempt.task.attempts = tuple(a for a in attempt.task.attempts if a is not attempt)
        if attempt.host.up:
            self.free[attempt.host] = None

    def kill(
        self, attempt: Attempt, why: Literal["overtaken", "timeout", "outdated", "lost"]
    ) -> None:
        self.end(attempt)
        self._emit(Kill(attempt.id, attempt.host.name, why))
