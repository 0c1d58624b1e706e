"""What --resume can take from an earlier invocation's journal."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from unixmr.journal import record_types as f
from unixmr.journal.journal import HistoryEntry
from unixmr.journal.redaction import Redactor
from unixmr.runtime.folders.dependency_versions import joined_accesses
from unixmr.runtime.graph import Plan, TaskId
from unixmr.runtime.system.scratch import KEEP_SECONDS
from unixmr.runtime.task_result import Accesses, PartInfo, RunInfo
from unixmr.scheduler import messages as m


class SurvivingResults(NamedTuple):
    """The results of the last invocation that still exist."""

    # The runs that passed verification, by host and run name.
    runs: Mapping[str, Mapping[str, RunInfo]]
    has_part: Callable[[TaskId, PartInfo], bool]
    is_current: Callable[[str, str], bool]  # Whether a stage would read the same files on a host.


class ReusableResult(NamedTuple):
    reused: m.Reused
    fact: f.ResultAccepted  # The fact to record in the new journal.


class PreviousInvocation:
    """An invocation's unrevoked results. It has none if it succeeded, or the job has changed."""

    def __init__(self, facts: Iterable[f.Fact] = (), fingerprint: str = "") -> None:
        self._results: dict[TaskId, f.ResultAccepted] = {}
        self._cuts: dict[str, m.Cuts] = {}
        self._accesses: dict[tuple[str, str], Accesses] = {}  # By host and stage.
        self._maps = Counter[str]()
        self.split_sizes: dict[str, f.SplitSize] = {}
        self.has_changed = self.is_decisive = False
        for fact in facts:
            match fact:
                case f.JobBegan() if fact.fingerprint != fingerprint:
                    self.has_changed = self.is_decisive = True
                    return
                case f.SplitSize():
                    self.split_sizes[fact.kind] = fact
                case f.InputComplete():
                    self.is_decisive = True
                case f.SplitsListed(sizes, kind):
                    self._maps[kind] += len(sizes)
                case f.PartsCut(kind=kind, are_withheld=True):
                    self._cuts.pop(kind, None)
                case f.PartsCut(parts, ranks, kind):
                    self._cuts[kind] = m.Cuts(parts, ranks)
                case f.ResultAccepted(kind, task) if fact.output or fact.part:
                    self._results[TaskId(kind, task)] = fact
                    if fact.dependencies or fact.missed or fact.listed:
                        accesses = Accesses(fact.dependencies, fact.missed, fact.listed)
                        both = [self.accesses_of(fact.host, kind), accesses]
                        self._accesses[fact.host, kind] = joined_accesses(both)
                    self.is_decisive = True
                case f.ResultRevoked(kind, task):
                    self._results.pop(TaskId(kind, task), None)
                case f.JobEnded(exit_status=0 | 3):
                    self._results, self.split_sizes = {}, {}

    @classmethod
    def among(
        cls, entries: list[HistoryEntry], fingerprint: str, redactor: Redactor
    ) -> "PreviousInvocation":
        """Reads the latest invocation, skipping any that died before it had listed its input."""
        for entry in reversed(entries):
            if not os.path.exists(entry.marker) or entry.age() > KEEP_SECONDS:
                break
            facts = (
                redactor.restored(fact) if isinstance(fact, f.ResultAccepted) else fact
                for _, fact in entry.facts()
            )
            if (earlier := cls(facts, fingerprint)).is_decisive:
                return earlier
        return cls()

    @property
    def has_results(self) -> bool:
        return bool(self._results)

    def runs_by_host(self) -> dict[str, list[str]]:
        runs = defaultdict(list)
        for result in self._results.values():
            if result.output:
                runs[result.host].append(result.output.run)
        return runs

    def accesses_of(self, host: str, kind: str) -> Accesses:
        """The combined file accesses of all the stage's results on that host."""
        return self._accesses.get((host, kind), Accesses())

    def dependencies_on(self, host: str) -> dict[str, dict[str, str]]:
        kinds = [kind for accessor, kind in self._accesses if accessor == host]
        return {kind: self.accesses_of(host, kind).dependencies for kind in kinds}

    def offer(
        self, task: TaskId, remains: SurvivingResults, version: str = ""
    ) -> ReusableResult | None:
        """`version` is that of a map's input. A task with side outputs is never reused."""
        result = self._results.get(task)
        if not result or result.identity != version or result.left_files:
            return None
        if not remains.is_current(result.host, result.kind):
            return None
        dependencies, missed, listed, *_ = self.accesses_of(result.host, result.kind)
        result = result._replace(dependencies=dependencies, missed=missed, listed=listed)
        skipped, reused = len(result.skipped), result._replace(reused=True)
        if result.part:
            is_there = remains.has_part(task, PartInfo(*result.part))
            return ReusableResult(m.Reused(skipped=skipped), reused) if is_there else None
        assert result.output
        name, digest, records = result.output
        if run := remains.runs.get(result.host, {}).get(name):
            return ReusableResult(
                m.Reused(run._replace(digest=digest), result.host, skipped), reused
            )
        # The run is gone, but its digest still shows whether the results made from it hold.
        gone = m.Reused(RunInfo(name, digest, records), None, skipped)
        return ReusableResult(gone, result._replace(reused=False))

    def offer_reduces(
        self, plan: Plan, stage: str, maps: Mapping[str, int], remains: SurvivingResults
    ) -> tuple[dict[str, m.ReusedStage], dict[TaskId, f.ResultAccepted]]:
        """Offers results for the reduce stages downstream of the map stage `stage`.

        `maps` has the number of tasks in each fully listed map stage. The scheduler takes a stage
        only if it has adopted all tasks of its inputs.
        """
        stages: dict[str, m.ReusedStage] = {}
        facts: dict[TaskId, f.ResultAccepted] = {}
        for name in plan.downstream(stage)[1:]:
            feeding = [stage for stage in plan.upstream(name) if plan.stages[stage].kind == "map"]
            if name not in self._cuts or any(
                maps.get(stage) != self._maps[stage] for stage in feeding
            ):
                break
            tasks = (TaskId(name, ordinal) for ordinal in range(self._cuts[name].parts))
            if not (
                offers := {
                    task: offered for task in tasks if (offered := self.offer(task, remains))
                }
            ):
                break
            reused = {task.ordinal: offer.reused for task, offer in offers.items()}
            stages[name] = m.ReusedStage(self._cuts[name], reused)
            facts |= {task: offer.fact for task, offer in offers.items()}
        return stages, facts
