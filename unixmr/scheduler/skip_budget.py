"""What the user has allowed the result to lack, and how much of that is used up."""

from unixmr.plan.sources import Reach
from unixmr.runtime.graph import TaskId
from unixmr.scheduler.messages import Policy


class SkipBudget:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.hosts: set[str] = set()  # Their own files are left out.
        self._skipped: dict[TaskId, int] = {}

    def allows(self, more_hosts: frozenset[str]) -> bool:
        return len(self.hosts | more_hosts) <= self._policy.allow_missing

    def add(self, more_hosts: frozenset[str]) -> None:
        self.hosts |= more_hosts

    def leaves_out(self, reach: Reach, holders: frozenset[str]) -> bool:
        return reach == "pinned" and holders <= self.hosts

    def note_skipped(self, task: TaskId, records: int) -> None:
        self._skipped.pop(task, None)
        if records:
            self._skipped[task] = records

    def records_left(self, but: TaskId | None = None) -> int:
        """Negative if too many have been skipped. `but` is a task that is about to run again."""
        skipped = sum(records for task, records in self._skipped.items() if task != but)
        return self._policy.skip_bad - skipped
