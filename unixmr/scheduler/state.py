"""Tasks, attempts and hosts, as the scheduler knows them."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from unixmr.plan.sources import Reach
from unixmr.runtime.graph import TaskId
from unixmr.scheduler.messages import Instruction

Emit = Callable[[Instruction], None]

SLOW_FACTOR = 2.5
SLOW_MARGIN = 3.0


class Task:
    """Idle, in progress (it has attempts) or completed."""

    __slots__ = (
        "attempts", "completed", "crashes", "digest", "failures", "holders", "host", "id", "is_pending",
        "losses", "reach", "records", "run", "sampled", "size", "started", "tried",
    )  # fmt: skip

    def __init__(
        self,
        id: TaskId,
        size: int = 0,
        holders: frozenset[str] = frozenset(),
        reach: Reach = "anywhere",
    ) -> None:
        self.id, self.size, self.holders, self.reach = id, size, holders, reach
        self.completed = self.sampled = self.is_pending = False
        # Tuples, because most stay empty and there may be 200,000 tasks.
        self.attempts: tuple[Attempt, ...] = ()
        self.failures: tuple[Host, ...] = ()
        self.tried: tuple[Host, ...] = ()  # Hosts to avoid next time.
        self.started = self.crashes = self.losses = self.records = 0
        self.host: Host | None = None  # Where its run is.
        self.run = ""
        self.digest: str | None = None

    @property
    def idle(self) -> bool:
        return not self.completed and not self.attempts and not self.is_pending

    def runs_on(self, host: "Host") -> bool:
        return any(attempt.host is host for attempt in self.attempts)


class Host:
    def __init__(self, name: str) -> None:
        self.name = name
        self.up = self.gone_for_good = self.set_aside = False
        self.general = True
        self.lacks: frozenset[str] = frozenset()
        self.slots = 0
        self.down_since = 0.0
        self.waiting_since: float | None = None  # Since when it has found only other hosts' maps.
        self.running: dict[int, Attempt] = {}
        self.runs: dict[Task, None] = {}
        # The tasks that failed here in a row, and are not known to fail elsewhere.
        self.recent_failures: list[Task] = []
        self.has_succeeded = self.last_failed = False
        self.is_to_blame = False  # One of those tasks has succeeded elsewhere.

    @property
    def free(self) -> int:
        return self.slots - len(self.running) if self.up else 0

    @property
    def takes_any_task(self) -> bool:
        return self.up and self.general and self.slots > 0 and not self.set_aside


class Attempt(NamedTuple):
    id: int
    task: Task
    host: Host
    began: float
    searches: bool


class Durations:
    """How long recent tasks of one stage took."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int]] = deque(maxlen=101)
        self._median: float | None = None

    def add(self, seconds: float, size: int) -> None:
        self._recent.append((seconds, max(size, 1)))
        self._median = None

    def median(self) -> float:
        if self._median is None:
            self._median = _low_median([seconds for seconds, _ in self._recent] or [0])
        return self._median

    def is_slow(self, seconds: float, size: int) -> bool:
        if not self._recent or seconds < _slow_after(self.median()):
            return False
        scaled = [taken * max(1, size / its_size) for taken, its_size in self._recent]
        return seconds >= _slow_after(_low_median(scaled))


def _low_median(values: list[float]) -> float:
    return sorted(values)[(len(values) - 1) // 2]


def _slow_after(usual: float) -> float:
    return max(SLOW_FACTOR * usual, usual + SLOW_MARGIN)
