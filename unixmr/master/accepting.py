"""The driver's side of results: what is done once the scheduler has said which ones stand."""

import os
import stat
from collections.abc import Callable, Sequence

from unixmr.journal import facts as f
from unixmr.journal.recorder import Recorder
from unixmr.master.incremental import STALE, IncrementalJob
from unixmr.master.orders import name_of
from unixmr.master.result_facts import fact_of, result_fact
from unixmr.master.results import Results, TaskStatuses
from unixmr.master.splits import MapInput
from unixmr.master.verifier import Verifier
from unixmr.outputs.sink import Sink
from unixmr.plan.job import Job
from unixmr.plan.keys import identity_of
from unixmr.runtime.keeping import KeptUse
from unixmr.runtime.outcomes import PartInfo, RunInfo, SideOutputs, bundle_of
from unixmr.runtime.sources.readings import ReadPiece
from unixmr.runtime.specs import TaskId
from unixmr.runtime.system.disk import remove, unique_name, write_file
from unixmr.runtime.task.stderr import MAX_COUNTERS
from unixmr.runtime.text import quoted
from unixmr.scheduler import messages as m


def _remove_spool(task: MapInput) -> None:
    if task.spool:
        remove(task.spool.path)


class Acceptor:
    """It alone changes the results, their checks and the record of kept maps."""

    def __init__(
        self,
        job: Job,
        token: str,
        sink: Sink,
        recorder: Recorder,
        verify: Callable[[list[ReadPiece]], None],
        incremental: IncrementalJob | None,
    ) -> None:
        self._job, self._token, self._sink, self._recorder = job, token, sink, recorder
        self._verifier, self._incremental = Verifier(verify), incremental
        self.results, self.adopted = Results(), 0
        self.left: dict[TaskId, tuple[SideOutputs, str]] = {}

    @property
    def is_in_doubt(self) -> bool:
        """Whether an input file or a kept map is being checked."""
        return self._verifier.is_busy or bool(self._incremental and self._incremental.is_checking)

    def expect(self, index: int, task: MapInput) -> None:
        self._verifier.expect(task.pieces)
        if self._incremental:
            self._incremental.expect(index, task)

    def left_too_late(self, task: TaskId, names: list[str]) -> str:
        """A message, if the task has looked for a file that an earlier stage has written."""
        wanted = set(names)
        for maker, (left, _) in self.left.items() if wanted else ():
            for file in left.files if maker.stage < task.stage else ():
                if file.name in wanted and not stat.S_ISDIR(file.mode):
                    return (
                        f"{task} reads {quoted(file.name)}, which {maker} has written; such files"
                        " appear only when the job has succeeded. Pass the data through the sort,"
                        " or append to an absolute path"
                    )
        return ""

    def file_verified(self) -> None:
        self._verifier.one_ended()

    def kept_use(self, index: int) -> KeptUse | None:
        return self._incremental.use_for(index) if self._incremental else None

    def distrust_kept_maps(self) -> None:
        assert self._incremental
        self._incremental.distrust()
        self._recorder.warn(STALE)

    def accept(self, accept: m.Accept, maps: Sequence[MapInput]) -> None:
        (stage, index), result, outcome = accept.task, accept.result, accept.result.outcome
        name = name_of(self._token, accept.attempt)
        fact = result_fact(accept, "" if stage else identity_of(maps[index].pieces))
        self._record(accept.task, fact, outcome if isinstance(outcome, RunInfo) else None, maps)
        self._recorder.show_stderr(accept.attempt)
        if self._incremental and not stage:
            self._incremental.accepted(index, accept.host, result.segments)
        self.left.pop(accept.task, None)
        if result.left:
            self.left[accept.task] = result.left, os.path.join(self._sink.drafts, bundle_of(name))
        if isinstance(outcome, PartInfo):
            self._sink.commit(index, name, outcome)
        if accept.is_final and not result.skipped:
            _remove_spool(maps[index])

    def adopt(
        self, adopt: m.Adopt, fact: f.ResultAccepted, run: RunInfo | None, maps: Sequence[MapInput]
    ) -> None:
        self.adopted += fact.reused
        if fact.part:
            self._sink.adopt(adopt.task.place, PartInfo(*fact.part))
        self._record(adopt.task, fact, run, maps)
        if adopt.is_final and not fact.skipped:
            _remove_spool(maps[adopt.task.place])

    def revoke(self, revoke: m.Revoke | m.Omit) -> None:
        self._recorder.record(fact_of(revoke))
        self.left.pop(revoke.task, None)
        self.results.endings.pop(revoke.task, None)
        stage, index = revoke.task
        if not stage:
            self.results.drop_map(index)
        if not self._job.plan.shuffle_after(stage):
            self._sink.revoke(index)

    def omit(self, omit: m.Omit, maps: Sequence[MapInput]) -> None:
        index = omit.task.place
        self.revoke(omit)
        self._settle_map(index)
        if self._job.plan.shuffles:
            return
        draft = None
        if header := self._job.plan.header_for(omit.task, maps[0].pieces[0]):
            write_file(os.path.join(self._sink.drafts, draft := unique_name()), [header])
        self._sink.commit(index, draft)

    def _record(
        self, task: TaskId, fact: f.ResultAccepted, run: RunInfo | None, maps: Sequence[MapInput]
    ) -> None:
        had_lost_counters = self.results.has_lost_counters
        self._recorder.record(
            self.results.with_new_accesses(self.results.with_capped_counters(fact))
        )
        if self.results.has_lost_counters and not had_lost_counters:
            self._recorder.warn(
                f"the job has more than {MAX_COUNTERS:,} counters; others are dropped"
            )
        self.results.endings[task] = TaskStatuses(fact.has_matched, fact.jq_status)
        if not task.stage:
            pieces = maps[task.place].pieces
            self.results.add_map(fact, pieces, run)
            self._verifier.add(pieces, fact.readings)
            self._settle_map(task.place)

    def _settle_map(self, index: int) -> None:
        self.results.note_done(index)
        if self._incremental:
            self._incremental.settled(index)
