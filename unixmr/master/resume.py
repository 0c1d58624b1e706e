"""What --resume can take from an earlier invocation's journal."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from unixmr.journal import facts as f
from unixmr.journal.journal import Entry
from unixmr.journal.redaction import Redactor
from unixmr.runtime.folders.versions import joined_accesses
from unixmr.runtime.outcomes import Accesses, PartInfo, RunInfo
from unixmr.runtime.specs import TaskId, stage_number
from unixmr.runtime.system.scratch import KEEP_SECONDS
from unixmr.scheduler import messages as m


class Stock(NamedTuple):
    """What is still there of the last invocation."""

    runs: Mapping[str, Mapping[str, RunInfo]]  # By host and name: those that verify.
    has_part: Callable[[int, PartInfo], bool]
    is_current: Callable[[str, str], bool]  # Whether a stage would read the same files on a host.


class Offer(NamedTuple):
    reused: m.Reused
    fact: f.ResultAccepted  # For the new journal.


class Earlier:
    """The standing results of an invocation. Empty if it succeeded, or if the job has changed."""

    def __init__(self, facts: Iterable[f.Fact] = (), fingerprint: str = "") -> None:
        self._results: dict[TaskId, f.ResultAccepted] = {}
        self._cuts: dict[int, m.Cuts] = {}
        self._accesses: dict[tuple[str, str], Accesses] = {}  # By host and stage.
        self._maps = 0
        self.split_size: f.SplitSize | None = None
        self.has_changed = self.is_decisive = False
        for fact in facts:
            match fact:
                case f.JobBegan() if fact.fingerprint != fingerprint:
                    self.has_changed = self.is_decisive = True
                    return
                case f.SplitSize():
                    self.split_size = fact
                case f.InputComplete():
                    self.is_decisive = True
                case f.SplitsListed(sizes):
                    self._maps += len(sizes)
                case f.PartsCut(kind=kind, are_withheld=True):
                    self._cuts.pop(stage_number(kind), None)
                case f.PartsCut(parts, ranks, kind):
                    self._cuts[stage_number(kind)] = m.Cuts(parts, ranks)
                case f.ResultAccepted(kind, task):
                    self._results[TaskId(stage_number(kind), task)] = fact
                    if fact.dependencies or fact.missed or fact.listed:
                        accesses = Accesses(fact.dependencies, fact.missed, fact.listed)
                        both = [self.accesses_of(fact.host, kind), accesses]
                        self._accesses[fact.host, kind] = joined_accesses(both)
                    self.is_decisive = True
                case f.ResultRevoked(kind, task):
                    self._results.pop(TaskId(stage_number(kind), task), None)
                case f.JobEnded(exit_status=0 | 3):
                    self._results, self.split_size = {}, None

    @classmethod
    def among(cls, entries: list[Entry], fingerprint: str, redactor: Redactor) -> "Earlier":
        """An invocation that died before it had taken stock leaves the one before it standing."""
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
        """Of all results that a stage has had on a host."""
        return self._accesses.get((host, kind), Accesses())

    def dependencies_on(self, host: str) -> dict[str, dict[str, str]]:
        kinds = [kind for own, kind in self._accesses if own == host]
        return {kind: self.accesses_of(host, kind).dependencies for kind in kinds}

    def offer(self, task: TaskId, stock: Stock, identity: str = "") -> Offer | None:
        """Files that tasks left have not been kept."""
        result = self._results.get(task)
        if not result or result.identity != identity or result.left_files:
            return None
        if not stock.is_current(result.host, result.kind):
            return None
        dependencies, missed, listed, *_ = self.accesses_of(result.host, result.kind)
        result = result._replace(dependencies=dependencies, missed=missed, listed=listed)
        skipped, reused = len(result.skipped), result._replace(reused=True)
        if result.part:
            is_there = stock.has_part(task.place, PartInfo(*result.part))
            return Offer(m.Reused(skipped=skipped), reused) if is_there else None
        assert result.output
        name, digest, records = result.output
        if run := stock.runs.get(result.host, {}).get(name):
            return Offer(m.Reused(run._replace(digest=digest), result.host, skipped), reused)
        # The run is gone, but its digest still vouches for the results that were made from it.
        gone = m.Reused(RunInfo(name, digest, records), None, skipped)
        return Offer(gone, result._replace(reused=False))

    def offer_later_stages(
        self, maps: int, stock: Stock
    ) -> tuple[list[m.ReusedStage], dict[TaskId, f.ResultAccepted]]:
        """As far as every task of the stage before is known. The scheduler takes them only if
        it has adopted all maps."""
        stages: list[m.ReusedStage] = []
        facts: dict[TaskId, f.ResultAccepted] = {}
        is_known = self._maps == maps
        while is_known and (cuts := self._cuts.get(stage := len(stages) + 1)):
            offers = {
                n: offer
                for n in range(cuts.parts)
                if (offer := self.offer(TaskId(stage, n), stock))
            }
            if not offers:
                break
            stages.append(m.ReusedStage(cuts, {n: offer.reused for n, offer in offers.items()}))
            facts |= {TaskId(stage, n): offer.fact for n, offer in offers.items()}
            is_known = len(offers) == cuts.parts
        return stages, facts
