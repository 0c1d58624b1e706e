"""The driver's side of results: it commits, adopts and revokes them as the scheduler says."""

import os
import stat

from unixmr.cache.keys import input_version
from unixmr.journal import record_types as f
from unixmr.journal.recorder import Recorder
from unixmr.master.attempt_messages import AttemptMessages, name_of
from unixmr.master.input_recheck import InputVerifier
from unixmr.master.journal_entries import fact_of, result_fact
from unixmr.master.result_totals import ResultTotals, TaskStatuses
from unixmr.master.stage_io import StageIO
from unixmr.runtime.graph import TaskId
from unixmr.runtime.system.disk import remove
from unixmr.runtime.task.stderr import MAX_COUNTERS
from unixmr.runtime.task_result import PartInfo, RunInfo, SideOutputs, bundle_of
from unixmr.runtime.text import quoted
from unixmr.scheduler import messages as m


class ResultCommitter:
    """The only writer of the job's results. It also starts and ends their verification."""

    def __init__(
        self,
        messages: AttemptMessages,
        stage_io: StageIO,
        recorder: Recorder,
        verifier: InputVerifier,
    ) -> None:
        self._plan, self._token, self._maps = messages.job.plan, messages.token, messages.maps
        self._stage_io, self._recorder, self._cache = stage_io, recorder, messages.cache
        self.verifier, self.results, self.adopted = verifier, ResultTotals(), 0
        self.side_outputs: dict[TaskId, tuple[SideOutputs, str]] = {}
        self._carried: set[int] = set()  # The attempts that got a CarryOver, or run the fallback.

    @property
    def is_in_doubt(self) -> bool:
        """Whether an input file or a cached map is being checked."""
        return self.verifier.is_busy or self._cache.is_checking

    def written_too_late(self, task: TaskId, names: list[str]) -> str:
        """An error message if the task has looked for a side output of an earlier stage."""
        wanted, order = set(names), list(self._plan.stages).index
        for maker, (left, _) in self.side_outputs.items() if wanted else ():
            for file in left.files if order(maker.stage) < order(task.stage) else ():
                if file.name in wanted and not stat.S_ISDIR(file.mode):
                    return (
                        f"{task} reads {quoted(file.name)}, which {maker} has written; such files"
                        " appear only when the job has succeeded. Pass the data through the sort,"
                        " or append to an absolute path"
                    )
        return ""

    def started(self, start: m.Start) -> None:
        if start.options.carry or start.options.uses_fallback:
            self._carried.add(start.attempt)

    def accept(self, accept: m.Accept) -> None:
        task, result, outcome = accept.task, accept.result, accept.result.outcome
        name, version = name_of(self._token, accept.attempt), ""
        # A map with a CarryOver or the fallback is recorded without a version, so --resume reruns it.
        is_repeatable = (
            task.stage in self._maps and not self._maps[task.stage][task.ordinal].is_a_command
        )
        if is_repeatable and not result.carry and accept.attempt not in self._carried:
            version = input_version(self._maps[task.stage][task.ordinal].pieces)
        self._record(
            task, result_fact(accept, version), outcome if isinstance(outcome, RunInfo) else None
        )
        self._recorder.show_stderr(accept.attempt)
        self._cache.accepted(accept)
        self.side_outputs.pop(task, None)
        if result.side_outputs:
            self.side_outputs[task] = (
                result.side_outputs,
                os.path.join(self._stage_io.output.drafts, bundle_of(name)),
            )
        if isinstance(outcome, PartInfo):
            self._stage_io.sinks[task.stage].commit(task.ordinal, name, outcome)

    def adopt(self, task: TaskId) -> None:
        fact, run = self._cache.take_offer(task)
        self.adopted += fact.reused
        if fact.part:
            self._stage_io.output.adopt(task.ordinal, PartInfo(*fact.part))
        self._record(task, fact, run)

    def discard(self, attempt: int) -> None:
        """Removes the drafts and side outputs of an attempt whose result is not accepted."""
        for sink in [*self._stage_io.sinks.values(), self._stage_io.output]:
            sink.discard(name := name_of(self._token, attempt))
            sink.discard(bundle_of(name))

    def drop_input(self, task: TaskId) -> None:
        spool = self._maps[task.stage][task.ordinal].spool
        if spool and not self.results.has_skipped(task):
            remove(spool.path)

    def revoke(self, revoke: m.Revoke | m.Omit) -> None:
        self._recorder.record(fact_of(revoke))
        self.side_outputs.pop(task := revoke.task, None)
        self.results.drop(task)
        if sink := self._stage_io.sinks.get(task.stage):
            sink.revoke(task.ordinal)

    def omit(self, omit: m.Omit) -> None:
        self.revoke(omit)
        self._end_map(omit.task)
        if sink := self._stage_io.sinks.get(omit.task.stage):
            sink.commit(omit.task.ordinal, None)

    def _record(self, task: TaskId, fact: f.ResultAccepted, run: RunInfo | None) -> None:
        had_lost_counters = self.results.has_lost_counters
        self._recorder.record(
            self.results.with_new_accesses(self.results.with_capped_counters(fact))
        )
        if self.results.has_lost_counters and not had_lost_counters:
            self._recorder.warn(
                f"the job has more than {MAX_COUNTERS:,} counters; others are dropped"
            )
        self.results.drop(task)
        self.results.endings[task] = TaskStatuses(fact.has_matched, fact.jq_status, fact.matches)
        if task.stage in self._maps:
            pieces = self._maps[task.stage][task.ordinal].pieces
            self.results.add_map(task, fact, pieces, run)
            self.verifier.add(pieces, fact.readings)
            self._end_map(task)

    def _end_map(self, task: TaskId) -> None:
        self.results.maps_ever_done[task.stage].add(task.ordinal)
        self._cache.end_checks([task])
