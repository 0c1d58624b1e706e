"""Gives slots that are free after a dispatch to tasks that are slow."""

from collections.abc import Iterator, Mapping

from unixmr.scheduler.maps import Maps
from unixmr.scheduler.messages import Policy
from unixmr.scheduler.reduces import Reduces
from unixmr.scheduler.slots import Slots
from unixmr.scheduler.state import Host, Task

MAX_AT_ONCE = 3


def backups(
    stages: Mapping[str, Maps | Reduces], slots: Slots, policy: Policy, now: float
) -> Iterator[tuple[Task, Host]]:
    """Yields the maps to back up. For a slow reduce, it has a second host gather the part."""
    slow_parts = {stage: set[Task]() for stage in stages.values() if isinstance(stage, Reduces)}
    for attempt in list(slots.running.values()) if policy.backups and slots.free else ():
        task, stage = attempt.task, stages[attempt.task.id.stage]
        if attempt is not task.attempts[-1] or len(task.attempts) >= MAX_AT_ONCE:
            continue
        if not stage.durations.is_slow(now - attempt.began, task.size):
            continue
        if isinstance(stage, Reduces):
            slow_parts[stage].add(task)
        elif host := stage.host_for_backup(task, slots.free):
            yield task, host
    for parts, stragglers in slow_parts.items():
        parts.use_spare_hosts(slots.free, stragglers, now)
