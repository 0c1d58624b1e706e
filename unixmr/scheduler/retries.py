"""Whose fault a failure is, the task's or the host's, and so whether and where to try again."""

from collections.abc import Iterable

from unixmr.scheduler.messages import Fail, Policy, SetHostAside
from unixmr.scheduler.state import Emit, Host, Task

MOST_FAILURES_IN_A_ROW = 3
FEWEST_CRASHES = 4  # A task is given up only after at least this many hosts died under it.
LOSSES_AN_ATTEMPT = 4


class Retries:
    def __init__(self, hosts: dict[str, Host], policy: Policy, emit: Emit) -> None:
        self._hosts, self._emit = hosts, emit
        for_reduces = policy.reduce_attempts or policy.attempts
        self._attempts = {
            name: for_reduces if policy.plan.stages[name].kind == "reduce" else policy.attempts
            for name in policy.plan.spread
        }

    def failed(self, task: Task, host: Host) -> None:
        self.excuse(task, but=host)
        task.failures += (host,)
        task.tried += (host,)
        host.last_failed = True
        host.recent_failures.append(task)
        self._judge(host)

    def lost_data(self, task: Task, holder: Host | None = None) -> None:
        """Notes that the task's input, or its run on `holder`, could not be read."""
        task.losses += 1
        if holder:
            task.tried += (holder,)

    def crashed(self, task: Task, host: Host) -> None:
        task.crashes += 1
        if task.crashes > 1:  # A single lost host is most likely not the task's fault.
            task.tried += (host,)

    def reason_to_give_up(self, task: Task) -> Fail | None:
        allowed, avoided = self._attempts[task.id.stage], [host.name for host in task.tried]
        if task.losses > LOSSES_AN_ATTEMPT * max(allowed, 2):
            return Fail("losses", task.id, avoided)
        if task.crashes >= max(allowed, FEWEST_CRASHES):
            return Fail("crashes", task.id, avoided)
        if self._attempts_left(task) <= 0 and not task.attempts:
            return Fail("attempts", task.id, [host.name for host in task.failures])
        return None

    def succeeded(self, task: Task, host: Host) -> None:
        host.recent_failures, host.has_succeeded = [], True
        host.last_failed = host.is_to_blame = False
        for other in task.failures:
            if task in other.recent_failures:
                other.is_to_blame = True
                self._judge(other)
        task.failures = task.tried = ()

    def excuse(self, task: Task, but: Host | None = None) -> None:
        """Stops blaming hosts for a task that fails elsewhere too, or will not run again."""
        for host in task.failures:
            if host is not but:
                host.recent_failures = [
                    other for other in host.recent_failures if other is not task
                ]

    def _judge(self, host: Host) -> None:
        if (
            len(host.recent_failures) >= MOST_FAILURES_IN_A_ROW
            and host.is_to_blame
            and not host.set_aside
        ):
            host.set_aside = True
            self._emit(SetHostAside(host.name))
            self.reinstate_if_needed()

    def reinstate_if_needed(self) -> None:
        """Takes back the hosts that were set aside, if no other host can take tasks."""
        if not any(host.takes_any_task for host in self._hosts.values()):
            for host in self._hosts.values():
                if host.set_aside:
                    self.forget(host)

    def end_deadlock(self) -> None:
        """A host with many failures gets no new task until another has tried them. If all hosts are
        in that state, none would ever go on."""
        hosts = self._hosts.values()
        if not all(any(self.takes_new_work(stage, h) for h in hosts) for stage in self._attempts):
            for host in self._hosts.values():
                host.recent_failures = []

    @staticmethod
    def forget(host: Host) -> None:
        host.recent_failures = []
        host.last_failed = host.is_to_blame = host.set_aside = False

    def can_run(self, stage: str, host: Host) -> bool:
        """A host that lacks a program gets the task only if all lack it, to report the error."""
        others = (other for other in self._hosts.values() if other.takes_any_task)
        return host.takes_any_task and (
            stage not in host.lacks or all(stage in o.lacks for o in others)
        )

    def takes_new_work(self, stage: str, host: Host) -> bool:
        return len(host.recent_failures) < MOST_FAILURES_IN_A_ROW and self.can_run(stage, host)

    def _attempts_left(self, task: Task) -> int:
        pinned = task.reach == "pinned"
        return self._attempts[task.id.stage] - sum(
            pinned or not host.set_aside for host in task.failures
        )

    def points_to_the_input(self, task: Task) -> bool:
        """Whether the input is the likely cause, because the failure has repeated on other hosts or
        attempts, or only one attempt is left."""
        others = 0 if task.reach == "pinned" else sum(h.up for h in self._hosts.values()) - 1
        has_had_a_second_opinion = len(task.failures) >= max(1, others)
        has_one_attempt_left = len(task.failures) >= self._attempts[task.id.stage] - 1
        return has_had_a_second_opinion or has_one_attempt_left

    def _rank(self, task: Task, host: Host) -> tuple[int, ...]:
        """Lower is better. Hosts that are known to work get the repeats and the last attempt."""
        tried = task.tried.count(host)
        unproven = not host.has_succeeded and (tried or self._attempts_left(task) == 1)
        return bool(unproven), tried, host.last_failed

    def suits(self, task: Task, host: Host) -> bool:
        """Whether a task may run here, rather than wait for a better host."""
        if task.reach == "pinned":
            return host.name in task.holders
        if not task.tried:
            return self.takes_new_work(task.id.stage, host)
        if not self.can_run(task.id.stage, host):
            return False
        rank = self._rank(task, host)
        better = (other for other in self._hosts.values() if self.can_run(task.id.stage, other))
        return not any(rank) or all(self._rank(task, other) >= rank for other in better)

    def best_for(self, task: Task, hosts: Iterable[Host]) -> Host | None:
        usable = (host for host in hosts if self.can_run(task.id.stage, host))
        return min(usable, key=lambda host: (self._rank(task, host), -host.free), default=None)
