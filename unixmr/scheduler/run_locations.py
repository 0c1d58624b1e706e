"""Where one stage's runs are, which of them are lost, and what their keys look like."""

from unixmr.runtime.graph import Shuffle
from unixmr.runtime.protocol import RunPlaced, StageInvalidated
from unixmr.runtime.task_result import RunInfo
from unixmr.scheduler.key_sample import KeySample
from unixmr.scheduler.messages import Announce
from unixmr.scheduler.state import Emit, Host, Task


class RunLocations:
    def __init__(self, stage: str, shuffle: Shuffle, emit: Emit) -> None:
        self._stage, self._shuffle, self._emit = stage, shuffle, emit
        self.sample = KeySample(shuffle)
        self.records = 0
        self.covered = 0  # The input size of the tasks that have had a run.
        self._lost: dict[Task, None] = {}  # Completed tasks whose runs are gone.
        self._awaited: dict[Task, Host] = {}  # Lost runs whose hosts should soon return with them.

    @property
    def has_lost_runs(self) -> bool:
        return bool(self._lost)

    def add(self, task: Task, host: Host | None, run: RunInfo) -> bool:
        """Returns whether an earlier run of the task had different lines."""
        has_changed = task.digest not in (None, run.digest)
        if task.digest is None:
            self.covered += task.size
        if host and (has_changed or not task.sampled):  # A run that is gone has no sample.
            task.sampled = True
            self.sample.add(run)
        self.records += run.records - task.records
        task.run, task.digest, task.records = run.name, run.digest, run.records
        self._place(task, host)
        return has_changed

    def _place(self, task: Task, host: Host | None) -> None:
        if task.host:
            del task.host.runs[task]
        task.host = host
        if host:
            host.runs[task] = None
        if host or not task.digest:
            self._lost.pop(task, None)
        else:
            self._lost[task] = None
        self.announce(task)

    def announce(self, task: Task) -> None:
        if task.digest is not None:
            host = task.host.name if task.host else None
            self._emit(Announce(RunPlaced(task.id, host, task.run, task.digest)))

    def lose(self, task: Task, awaited_from: Host | None = None) -> None:
        self._place(task, None)
        if awaited_from:
            self._awaited[task] = awaited_from

    def take_lost(self, adopted_too: bool) -> list[Task]:
        """Returns the tasks that must now run again, and stops counting them as lost."""
        due = [t for t in self._lost if t not in self._awaited and (t.started or adopted_too)]
        for task in due:
            del self._lost[task]
        return due

    def withdraw(self, task: Task) -> None:
        """Forgets the run of a task that will run again anyway, without counting it as lost."""
        self.lose(task)
        self._lost.pop(task, None)
        self._awaited.pop(task, None)

    def find(self, host: Host, runs: frozenset[str]) -> None:
        for task in [task for task in self._lost if task.run in runs]:
            self._place(task, host)
        self.stop_awaiting(host)

    def stop_awaiting(self, host: Host) -> None:
        if self._awaited:
            self._awaited = {
                task: awaited for task, awaited in self._awaited.items() if awaited is not host
            }

    def void(self, tasks: list[Task]) -> None:
        for task in tasks:
            if task.host:
                del task.host.runs[task]
            task.host, task.run, task.digest, task.records, task.sampled = None, "", None, 0, False
        self.sample, self.records, self.covered = KeySample(self._shuffle), 0, 0
        self._lost, self._awaited = {}, {}
        self._emit(Announce(StageInvalidated(self._stage)))
