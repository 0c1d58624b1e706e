"""What a job's facts add up to. The progress display, reports and mr-status all read this."""

from collections.abc import Iterable
from dataclasses import dataclass

from unixmr.journal import record_types as f
from unixmr.runtime.task.stderr import add_counters
from unixmr.runtime.task_result import Counters

BUILT_IN_GROUP = "unixmr"


@dataclass
class AttemptRecord:
    start: f.AttemptBegan
    began: float
    ended: float | None = None
    outcome: str = "running"
    message: str | None = None
    fraction: float = 0
    status: str = ""

    @property
    def seconds(self) -> float:
        return (self.ended or self.began) - self.began


class StageRecord:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.sizes: list[int] = []  # Each task's input size. Every reduce counts as 1.
        self.results: dict[int, f.ResultAccepted] = {}
        self.gathered: set[int] = set()
        self.size = self.done_size = 0
        self.is_listed = False  # Whether all its tasks are known.

    def withdraw(self, task: int) -> None:
        if self.results.pop(task, None):
            self.done_size -= self.sizes[task]

    def total(self, name: str) -> int:
        return sum(result.totals.get(name, 0) for result in self.results.values())


class JobState:
    def __init__(self, facts: Iterable[f.Timed] = ()) -> None:
        self.job = f.JobBegan("", "", "", None)
        self.ending: f.JobEnded | None = None
        self.hosts: dict[str, f.HostChanged] = {}
        self.attempts: dict[int, AttemptRecord] = {}
        self.running: dict[int, AttemptRecord] = {}
        self.stages = {kind: StageRecord(kind) for kind in ("map", "reduce")}
        # A script's pipelines, each with its status, by the name of its first stage.
        self.pipelines: dict[str, tuple[f.PipelineBegan, str]] = {}
        self.relayed = False
        self.seconds = 0.0
        for timed in facts:
            self.add(timed)

    def add(self, timed: f.Timed) -> None:
        self.seconds, fact = timed
        match fact:
            case f.JobBegan():
                self.job = fact
                self.hosts = {name: f.HostChanged(name, "connecting") for name in fact.hosts}
                later = (f"reduce{number}" for number in range(2, 2 + fact.later_stages))
                self.stages = {
                    kind: StageRecord(kind) for kind in fact.stages or [*self.stages, *later]
                }
            case f.PipelineBegan(_, _, stages):
                self.pipelines[stages[0]] = fact, "running"
                self.stages |= {kind: StageRecord(kind) for kind in stages}
            case f.PipelineEnded(first, status):
                self.pipelines[first] = (began := self.pipelines[first][0]), status
                for id in [
                    id for id, attempt in self.running.items() if attempt.start.kind in began.stages
                ]:
                    self.add(f.Timed(timed.at, f.AttemptOver(id, "stopped")))
            case f.HostChanged(name, state, why):
                known = self.hosts[name]
                self.hosts[name] = (
                    fact if state == "up" else known._replace(state=state, why=why or known.why)
                )
            case f.SplitsListed(sizes, kind):
                self.stages[kind].sizes += sizes
                self.stages[kind].size += sum(sizes)
            case f.InputComplete(kind):
                self.stages[kind].is_listed = True
            case f.PartsCut(parts, _, kind):
                stage = self.stages[kind] = StageRecord(kind)
                stage.sizes, stage.size, stage.is_listed = [1] * parts, parts, True
            case f.InputGathered(part, _, kind):
                self.stages[kind].gathered.add(part)
            case f.Relayed():
                self.relayed = True
            case f.AttemptBegan():
                self.attempts[fact.attempt] = self.running[fact.attempt] = AttemptRecord(
                    fact, timed.at
                )
            case f.AttemptProgress(id, fraction, status) if attempt := self.running.get(id):
                attempt.fraction, attempt.status = fraction, status
            case f.AttemptOver(id, outcome, message) if attempt := self.running.pop(id, None):
                attempt.ended, attempt.outcome, attempt.message = timed.at, outcome, message
            case f.ResultAccepted(kind, task):
                stage = self.stages[kind]
                stage.withdraw(task)
                stage.results[task] = fact
                stage.done_size += stage.sizes[task]
            case f.ResultRevoked(kind, task):
                self.stages[kind].withdraw(task)
            case f.JobEnded():
                self.ending = fact
                for attempt in self.running.values():
                    attempt.ended, attempt.outcome = timed.at, "stopped"
                self.running = {}

    @property
    def status(self) -> str:
        return self.ending.status if self.ending else "running"

    @property
    def results(self) -> list[f.ResultAccepted]:
        return [result for stage in self.stages.values() for result in stage.results.values()]

    def stages_of(self, kind: str) -> list[StageRecord]:
        """`kind` is map, reduce or serial."""
        return [stage for name, stage in self.stages.items() if name.startswith(kind)]

    @property
    def spread_attempts(self) -> list[AttemptRecord]:
        """The attempts that ran on hosts, which are all but those of serial stages."""
        return [
            attempt
            for attempt in self.attempts.values()
            if not attempt.start.kind.startswith("serial")
        ]

    def fraction(self, stage: StageRecord) -> float:
        """The share of the stage that is done, including what running tasks have read."""
        if not stage.size:
            return len(stage.results) / max(len(stage.sizes), 1)
        under_way: dict[int, float] = {}
        for attempt in self.running.values():
            if attempt.start.kind == stage.kind and attempt.start.task not in stage.results:
                task = attempt.start.task
                part = min(attempt.fraction, 0.95) * stage.sizes[task]
                under_way[task] = max(part, under_way.get(task, 0))
        return min(1, (stage.done_size + sum(under_way.values())) / stage.size)

    def counters(self) -> Counters:
        """The job's counters. A task's counters come only from its accepted attempt."""
        counters: Counters = {}
        results = self.results
        maps, later = self.stages_of("map"), self.stages_of("reduce")
        for result in results:
            add_counters(counters, {BUILT_IN_GROUP: result.totals})
            add_counters(counters, result.counters)
        starts = [attempt.start for attempt in self.attempts.values()]
        tasks = {
            "map tasks": sum(len(stage.sizes) for stage in maps),
            "reduce tasks": sum(len(stage.sizes) for stage in later),
            "local maps": sum(result.local for stage in maps for result in stage.results.values()),
            "retries": sum(start.number > 1 and not start.backup for start in starts),
            "backup attempts": sum(start.backup for start in starts),
            "reused tasks": sum(result.reused for result in results),
            "skipped records": sum(len(result.skipped) for result in results),
        }
        add_counters(counters, {BUILT_IN_GROUP: tasks})
        return counters

    def attempts_by_task(self) -> dict[tuple[str, int], list[AttemptRecord]]:
        """Every task, in order, by the name of its stage and its ordinal."""
        tasks: dict[tuple[str, int], list[AttemptRecord]] = {
            (kind, index): []
            for kind, stage in self.stages.items()
            for index in range(len(stage.sizes))
        }
        for attempt in self.attempts.values():
            tasks.get((attempt.start.kind, attempt.start.task), []).append(attempt)
        return tasks

    def state_of(self, kind: str, index: int, attempts: list[AttemptRecord]) -> str:
        if any(attempt.outcome == "running" for attempt in attempts):
            return "in progress"  # A completed task runs again if its run was lost.
        return "completed" if index in self.stages[kind].results else "idle"

    def attempts_by_host(self) -> dict[str, list[AttemptRecord]]:
        hosts: dict[str, list[AttemptRecord]] = {name: [] for name in self.hosts}
        for attempt in self.spread_attempts:
            hosts[attempt.start.host].append(attempt)
        return hosts
