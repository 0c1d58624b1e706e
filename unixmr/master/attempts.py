"""The driver's side of attempts: it sends them to workers, and handles their reports."""

from collections.abc import Callable

from unixmr.journal import record_types as f
from unixmr.journal.recorder import Recorder
from unixmr.master import events as e
from unixmr.master import replay_command
from unixmr.master.attempt_messages import AttemptMessages, name_of
from unixmr.master.result_commit import ResultCommitter
from unixmr.plan.files_missing_on_hosts import lacking_file
from unixmr.plan.snapshot import Snapshot
from unixmr.runtime import protocol as p
from unixmr.runtime.errors import Error
from unixmr.runtime.graph import TaskId
from unixmr.runtime.task_result import Accesses, Failure, PartInfo
from unixmr.runtime.text import printable, size_text
from unixmr.scheduler import messages as m
from unixmr.transports.cluster import Cluster
from unixmr.transports.hosts import LOCAL

MUCH_TRAFFIC = 32 << 20


class Attempts:
    def __init__(
        self,
        messages: AttemptMessages,
        snapshot: Snapshot,
        cluster: Cluster,
        committer: ResultCommitter,
        recorder: Recorder,
        tell: Callable[[m.Event], None],
    ) -> None:
        """`tell` passes an event to the scheduler."""
        self._job = messages.job
        self._messages = messages
        self._snapshot = snapshot
        self._cluster = cluster
        self._committer, self._recorder, self._tell = committer, recorder, tell
        self._running: dict[int, m.Start] = {}
        self.last_failures: dict[TaskId, e.LastFailure] = {}
        self._has_warned_of_withheld = False
        self._warned_of: set[str] = set()  # Serial stages that pull much data.

    def kill_all(self) -> None:
        for start in self._running.values():
            self._send_kill(start.attempt, start.host)

    def hear(self, host: str, report: p.WorkReport) -> None:
        record = self._recorder.record
        match report:
            case p.AttemptAdvanced(id, progress) if start := self._running.get(id):
                if progress.replaces_stderr:
                    self._recorder.forget_stderr(id)
                self._recorder.record_stderr(id, progress.stderr)
                record(
                    f.AttemptProgress(
                        id, round(progress.read / max(start.size, 1), 2), progress.status
                    )
                )
            case p.AttemptEnded():
                self._attempt_ended(report)
            case p.Gathered(task):
                record(f.InputGathered(task.ordinal, host, task.stage))
                self._tell(report)
            case p.GatherFailed(task, _, message):
                self.last_failures[task] = e.LastFailure(Failure(message), host)
                self._tell(report)
            case p.RunLost(task) if self._cluster.clock.since_pause() < 1:
                # The run's worker most likely quit while we were suspended, and will return.
                self._tell(m.FetchInterrupted(task))
            case p.RunLost(task, _, message):
                self.last_failures[task] = e.LastFailure(Failure(message), host)
                record(f.RunMissed(task.ordinal, message, task.stage))
                self._tell(report)
            case p.UsedTunnel():
                record(f.Relayed())

    def _compare_files(self, start: m.Start, accesses: Accesses) -> None:
        message = lacking_file(self._snapshot.spec, start.host, start.task.stage, accesses)
        if message := message or self._committer.written_too_late(start.task, accesses.looked_for):
            self._recorder.record(f.AttemptOver(start.attempt, "failed", message))
            raise Error(message)
        if accesses.is_blind and not self._has_warned_of_withheld:
            self._has_warned_of_withheld = True
            for warning in self._snapshot.warnings():
                self._recorder.warn(warning)

    def _attempt_ended(self, report: p.AttemptEnded) -> None:
        id, result = report
        start, outcome = self._running.pop(id, None), result.outcome
        if result.replaces_stderr:
            self._recorder.forget_stderr(id)
        self._recorder.record_stderr(id, result.stderr, failed=isinstance(outcome, Failure))
        if start and not (isinstance(outcome, Failure) and outcome.is_final):
            self._compare_files(start, result.accesses)
        if start and not isinstance(outcome, Failure):
            self._recorder.record(f.AttemptOver(id, "done"))
            if isinstance(outcome, PartInfo):
                self._warn_of_traffic(start, outcome.size)
            return self._tell(m.Done(id, result))
        self._recorder.forget_stderr(id)
        self._committer.discard(id)
        if start and isinstance(outcome, Failure):
            may_skip = self._job.cluster_options.skip_bad and self._job.plan.reads_the_input(
                start.task.stage
            )
            if outcome.has_changed_files and not may_skip:
                why = "it is not tried again, since it has changed files in this folder"
                outcome = outcome._replace(message=f"{outcome.message}; {why}", fault="fatal")
            self.last_failures[start.task] = e.LastFailure(
                outcome, start.host, start.number, result.skipped
            )
            self._recorder.record(
                f.AttemptOver(
                    id, "outdated" if outcome.fault == "fallback" else "failed", outcome.message
                )
            )
            self._tell(m.Failed(id, outcome.fault))

    def _warn_of_traffic(self, start: m.Start, size: int) -> None:
        """`size` is that of one task's output, from which that of its stage is guessed."""
        reader = self._job.plan.reader_of(start.task.stage) or ""
        if reader not in self._job.serial or reader in self._warned_of or start.host == LOCAL:
            return
        command, total = self._job.serial[reader][0], size * start.tasks
        if total >= MUCH_TRAFFIC and command.reads_all:
            self._warned_of.add(reader)
            self._recorder.warn(
                f"`{printable(command.shown or command.text, 60)}` runs once, so about"
                f" {size_text(total)} will come from the hosts to this machine; --explain says why"
            )

    def send(self, host: str, message: p.ToWorker) -> None:
        """Sends to the worker that the scheduler knows, even if a new one has replaced it."""
        connection = self._messages.members[host].connection
        self._cluster.send_updates([connection])
        connection.link.send(message)

    def start(self, start: m.Start) -> None:
        (attempt, host, task, _, number, backup, *_), line = start, ""
        self._running[attempt] = start
        if self._job.common.verbosity > 0:
            line = replay_command.command_for(self._job, self._snapshot, task, self._messages.maps)
        self._recorder.record(f.AttemptBegan(attempt, host, *task, number, backup, line))
        self._committer.started(start)
        if self._job.plan.stages[task.stage].keeps_its_size:
            self._warn_of_traffic(start, start.size)
        self.send(host, self._messages.start(start))

    def _send_kill(self, attempt: int, host: str) -> None:
        if host in self._messages.members:
            self.send(host, p.KillAttempt(attempt, name_of(self._messages.token, attempt)))

    def kill(self, kill: m.Kill) -> None:
        del self._running[kill.attempt]
        self._send_kill(kill.attempt, kill.host)
        self._recorder.record(f.AttemptOver(kill.attempt, kill.why))
        if kill.why == "timeout":
            message = f"it ran for more than {kill.limit:g} s (--task-timeout)"
            self.last_failures[kill.task] = e.LastFailure(Failure(message), kill.host)
