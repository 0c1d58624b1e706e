"""The one owner of a running job's state.

Other threads only post events to it. It passes them on to the scheduler, and carries out what
the scheduler answers.
"""

import contextlib
import queue
import time
from functools import cache
from typing import NamedTuple

from unixmr.journal import facts as f
from unixmr.journal.recorder import Recorder
from unixmr.master import events as e
from unixmr.master import replay
from unixmr.master.accepting import Acceptor
from unixmr.master.background_work import BackgroundWork, Mailbox
from unixmr.master.cluster import Cluster, HostJoined, HostLeft, HostSaid
from unixmr.master.connection import Member
from unixmr.master.explain import NO_ANSWER, missing_program
from unixmr.master.holders import Holders
from unixmr.master.host_changes import arrival, departure
from unixmr.master.incremental import IncrementalJob
from unixmr.master.orders import name_of, policy_of, start_order
from unixmr.master.pacing import Backlog, Window
from unixmr.master.result_facts import fact_of
from unixmr.master.results import judge_jq
from unixmr.master.resume import Earlier, Stock
from unixmr.master.serving import Server
from unixmr.master.splits import MapInput
from unixmr.master.survey import Survey
from unixmr.outputs.sink import PartsPrinted, ReaderLeft, Sink, SinkFailed
from unixmr.plan.job import Job
from unixmr.plan.keys import identity_of
from unixmr.plan.sealing.lacking import lacking_file
from unixmr.plan.sealing.snapshot import Snapshot
from unixmr.plan.sources import Source, owners_of
from unixmr.runtime import protocol as p
from unixmr.runtime.errors import Error
from unixmr.runtime.outcomes import Accesses, Failure, PartInfo, RunInfo, bundle_of
from unixmr.runtime.specs import TaskId, stage_name, stage_number
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.text import counted
from unixmr.scheduler import messages as m
from unixmr.scheduler.core import Scheduler

TICK_SECONDS = 0.1


class Services(NamedTuple):
    """What the driver works with. Each of them looks after its own state."""

    mail: Mailbox
    cluster: Cluster
    server: Server
    sink: Sink
    recorder: Recorder
    temp: TempFolder


class Driver:
    def __init__(
        self,
        job: Job,
        snapshot: Snapshot,
        token: str,
        earlier: Earlier,
        incremental: IncrementalJob | None,
        services: Services,
    ) -> None:
        self._kept = incremental.kept if incremental else None
        self._job, self._snapshot, self._token, self._earlier = job, snapshot, token, earlier
        self._mail, self._cluster, self._server, self._sink, self._recorder, temp = services
        self._background = BackgroundWork(job, self._cluster, temp, self._mail)
        self._scheduler = Scheduler(policy_of(job, self._sink), self._cluster.specs)
        self._members: dict[str, Member] = {}  # As the scheduler knows them.
        self._maps: list[MapInput] = []
        self._holders: Holders = {}
        self._missing: dict[str, str] = {}  # Why, for each host that the scheduler has left out.
        self._reasons: dict[str, str] = {}  # Why hosts that are up have no input.
        self._owners: set[str] = set()
        self._offers: dict[TaskId, tuple[f.ResultAccepted, RunInfo | None]] = {}
        self._running: dict[int, m.Start] = {}
        self._last_failures: dict[TaskId, e.LastFailure] = {}
        self._acceptor = Acceptor(
            job, token, self._sink, self._recorder, self._background.verify, incremental
        )
        self._window, self._backlog = Window(), Backlog()
        self._only_prints = not job.plan.shuffles and self._sink.is_a_stream
        self._has_cuts = self._has_enough = self._has_warned_of_withheld = False
        self._ending: m.Finish | m.Fail | None = None

    def run(self, sources: list[Source]) -> e.Outcome:
        self._owners = owners_of(sources)
        self._sink.listen(self._mail.put)
        self._background.find_input(sources, self._earlier, self._kept, self._window)
        next_tick = time.monotonic() + TICK_SECONDS
        while self._ending is None:
            with contextlib.suppress(queue.Empty):
                self._handle(self._mail.get(timeout=max(0, next_tick - time.monotonic())))
            if time.monotonic() >= next_tick:
                self._tell(m.Tick())
                self._recorder.refresh()
                next_tick = time.monotonic() + TICK_SECONDS
            if not self._acceptor.is_in_doubt:
                self._tell(m.AllClear())
            self._pace_input()
            if self._has_cuts and self._mail.empty():
                self._cluster.send_news()
        for start in self._running.values():
            self._kill(start.attempt, start.host)
        fail = self._ending if isinstance(self._ending, m.Fail) else None
        last_failure = self._last_failures.get(fail.task) if fail else None
        results, left = self._acceptor.results, self._acceptor.left
        skipped, has_input = results.skipped(), bool(results.maps_with_input)
        if not fail and not self._has_enough:
            judge_jq(results.endings)
        last = len(self._job.plan.stages) - 1
        has_matched = any(
            own.has_matched for task, own in results.endings.items() if task.stage == last
        )
        return e.Outcome(
            fail,
            last_failure,
            self._maps,
            self._holders,
            self._missing,
            skipped,
            has_input,
            left,
            self._reasons,
            has_matched,
        )

    def hot_keys(self) -> tuple[f.HotKey, ...]:
        return self._acceptor.results.hot_keys()

    def _handle(self, event: e.DriverEvent) -> None:
        match event:
            case HostJoined(member):
                self._join(member)
            case HostLeft():
                self._leave(event)
            case HostSaid(connection, report):
                known = self._members.get(connection.name)
                if known and known.connection is connection:
                    self._hear(known.name, report)
            case e.Notice(warning):
                self._recorder.warn(warning)
            case e.InputsMissing(hosts, reasons):
                self._reasons |= reasons
                self._tell(m.OwnersMissing(hosts))
            case e.Surveyed(survey):
                self._begin(survey)
            case e.SplitsFound(inputs):
                self._add(inputs)
            case e.AllSplitsFound():
                self._end_input()
            case e.FileVerified(host, doubt):
                if doubt:
                    self._recorder.warn(doubt)
                    self._tell(m.OwnerUnchecked(host))
                self._acceptor.file_verified()
            case ReaderLeft():
                self._has_enough = True
                self._tell(m.ReaderSatisfied())
            case PartsPrinted(parts):
                self._backlog.advance(parts)
            case SinkFailed(error) | e.ThreadFailed(error):
                raise error

    # Input

    def _begin(self, survey: Survey) -> None:
        self._holders = survey.holders
        self._recorder.record(f.SplitSize(survey.sizing.size, survey.readers.slots))
        if message := missing_program([m for m in self._members.values() if m.readiness.slots]):
            raise Error(message)
        for member in self._members.values():
            for why in set(member.readiness.prepared.unfit.values()):
                self._recorder.warn(why)
        self._tell(m.InputBegan())

    def _stock(self) -> Stock:
        prepared = {name: member.readiness.prepared for name, member in self._members.items()}

        @cache
        def is_current(host: str, kind: str) -> bool:
            accesses = self._earlier.accesses_of(host, kind)
            is_checked = host in prepared and kind in prepared[host].current_stages
            lacking = lacking_file(self._snapshot.seal, host, stage_number(kind), accesses)
            # A host that is down cannot say. What known commands read is in the fingerprint.
            is_known = (
                host not in prepared and self._snapshot.seal.hints[stage_number(kind)].is_known
            )
            return (is_checked or is_known or not accesses.dependencies) and not lacking

        return Stock(
            {name: own.verified for name, own in prepared.items()}, self._sink.has, is_current
        )

    def _add(self, inputs: list[MapInput]) -> None:
        first, stock, splits = len(self._maps), self._stock(), []
        self._maps += inputs
        self._server.offer(task.pieces for task in inputs)
        self._recorder.record(f.SplitsListed([task.size for task in inputs]))
        for index, task in enumerate(inputs, first):
            self._acceptor.expect(index, task)
            offer = None
            if self._earlier.has_results:
                offer = self._earlier.offer(TaskId(0, index), stock, identity_of(task.pieces))
            if offer:
                self._offers[TaskId(0, index)] = offer.fact, offer.reused.run
            splits.append(task.as_split(offer.reused if offer else None))
        self._tell(m.SplitsAdded(splits))

    def _end_input(self) -> None:
        self._recorder.record(f.InputComplete())
        earlier = self._earlier
        stages, facts = earlier.offer_later_stages(len(self._maps), self._stock())
        self._offers |= {task: (fact, None) for task, fact in facts.items()}
        self._tell(m.InputEnded(stages))
        if (earlier.has_results or earlier.has_changed) and self._job.common.verbosity >= 0:
            why = ": the scripts, side files or options have changed" if earlier.has_changed else ""
            self._recorder.say(f"resuming: reused {counted(self._acceptor.adopted, 'task')}{why}")

    def _pace_input(self) -> None:
        slots = sum(member.readiness.slots for member in self._members.values())
        done = len(self._acceptor.results.maps_ever_done)
        self._window.move(self._backlog.printed if self._only_prints else done, slots)
        if self._only_prints:
            printed = self._backlog.printed if self._backlog.is_large else None
            self._tell(m.ReaderBehind(printed, self._acceptor.is_in_doubt))

    # Hosts

    def _join(self, member: Member) -> None:
        name, (slots, prepared, _, problems) = member.name, member.readiness
        if problems:
            raise Error(problems[0])
        self._members[name] = member
        self._recorder.record(arrival(member))
        lacks = frozenset(n for n in range(len(prepared.missing)) if not prepared.can_run(n))
        self._tell(m.HostUp(name, slots, member.spec.reduce is not False, lacks, prepared.runs))

    def _leave(self, left: HostLeft) -> None:
        self._members.pop(left.host, None)
        fact, warning = departure(left, self._cluster.specs[left.host], left.host in self._owners)
        self._recorder.record(fact)
        if warning:
            self._recorder.warn(warning)
        self._tell(m.HostLost(left.host, left.for_good, left.by_pause))
        for part in self._sink.parts_lost_with(left.host):
            self._tell(m.PartLost(part))

    def _hear(self, host: str, report: p.WorkReport) -> None:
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
                record(f.InputGathered(task.place, host, stage_name(task.stage)))
                self._tell(report)
            case p.GatherFailed(task, _, message):
                self._last_failures[task] = e.LastFailure(Failure(message), host)
                self._tell(report)
            case p.RunLost(task) if self._cluster.clock.since_pause() < 1:
                # Its holder has most likely ended because we were stopped, and will be back.
                self._tell(m.RunDoubted(task))
            case p.RunLost(task, _, message):
                self._last_failures[task] = e.LastFailure(Failure(message), host)
                record(f.RunMissed(task.place, message, stage_name(task.stage)))
                self._tell(report)
            case p.UsedTunnel():
                record(f.Relayed())

    def _compare_files(self, start: m.Start, accesses: Accesses) -> None:
        message = lacking_file(self._snapshot.seal, start.host, start.task.stage, accesses)
        if message := message or self._acceptor.left_too_late(start.task, accesses.looked_for):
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
        if start and not (isinstance(outcome, Failure) and outcome.fault == "fatal"):
            self._compare_files(start, result.accesses)
        if start and not isinstance(outcome, Failure):
            self._recorder.record(f.AttemptOver(id, "done"))
            return self._tell(m.Done(id, result))
        self._recorder.forget_stderr(id)
        self._sink.discard(name_of(self._token, id))
        self._sink.discard(bundle_of(name_of(self._token, id)))
        if start and isinstance(outcome, Failure):
            if outcome.has_changed_files and not self._job.supervision.skip_bad:
                why = "it is not tried again, since it has changed files in this folder"
                outcome = outcome._replace(message=f"{outcome.message}; {why}", fault="fatal")
            self._last_failures[start.task] = e.LastFailure(
                outcome, start.host, start.number, result.skipped
            )
            self._recorder.record(f.AttemptOver(id, "failed", outcome.message))
            self._tell(m.Failed(id, outcome.fault))

    # Instructions

    def _tell(self, event: m.Event) -> None:
        for instruction in self._scheduler.handle(event, self._cluster.clock.now()):
            self._carry_out(instruction)

    def _carry_out(self, instruction: m.Instruction) -> None:
        match instruction:
            case m.Start():
                self._start(instruction)
            case m.Kill():
                self._killed(instruction)
            case m.Accept(task=task, result=result):
                self._acceptor.accept(instruction, self._maps)
                if self._only_prints and isinstance(result.outcome, PartInfo):
                    self._backlog.add(task.place, result.outcome.size)
            case m.Adopt(task):
                self._acceptor.adopt(instruction, *self._offers.pop(task), self._maps)
            case m.Revoke():
                self._acceptor.revoke(instruction)
            case m.Omit():
                self._acceptor.omit(instruction, self._maps)
            case m.Announce(item):
                self._cluster.publish(item)
            case m.Tell(host, message):
                self._send(host, message)
            case m.CutsChosen():
                self._has_cuts = True
                self._recorder.record(fact_of(instruction))
            case m.SetAside(host):
                self._recorder.record(f.HostChanged(host, "set aside"))
                there = [s.failure.message for s in self._last_failures.values() if s.host == host]
                self._recorder.warn(
                    ": ".join([f"{host} is set aside, as its tasks succeed elsewhere", *there[-1:]])
                )
            case m.GoOnWithout(host):
                self._missing[host] = (self._cluster.down() | self._reasons).get(host, NO_ANSWER)
                self._recorder.record(f.HostChanged(host, "missing"))
            case m.Distrust():
                self._acceptor.distrust_kept_maps()
            case m.LetOut(parts):
                self._sink.let_out(parts)
            case m.Uneven():
                self._recorder.warn(
                    "the parts are very uneven: lines without a tab stay together up to their first"
                    " space, comma, semicolon or bar. End keys with a tab, or name them with -k"
                )
            case m.Finish() | m.Fail():
                self._ending = instruction

    def _send(self, host: str, message: p.ToWorker) -> None:
        """To the worker that the scheduler knows of, not to one that has replaced it meanwhile."""
        connection = self._members[host].connection
        self._cluster.send_news([connection])
        connection.link.send(message)

    def _start(self, start: m.Start) -> None:
        job, (stage, index) = self._job, start.task
        self._running[start.attempt] = start
        line = ""
        if job.common.verbosity > 0:
            line = replay.command_for(job, self._snapshot, start.task, self._maps)
        self._recorder.record(
            f.AttemptBegan(
                start.attempt,
                start.host,
                stage_name(stage),
                index,
                start.number,
                start.backup,
                line,
            )
        )
        kept = None if stage else self._acceptor.kept_use(index)
        order = start_order(
            job, start, self._members, self._maps, self._holders, self._token, self._sink, kept
        )
        self._send(start.host, order)

    def _kill(self, attempt: int, host: str) -> None:
        if host in self._members:
            self._send(host, p.KillAttempt(attempt, name_of(self._token, attempt)))

    def _killed(self, kill: m.Kill) -> None:
        del self._running[kill.attempt]
        self._kill(kill.attempt, kill.host)
        self._recorder.record(f.AttemptOver(kill.attempt, kill.why))
        if kill.why == "timeout":
            message = f"it ran for more than {kill.limit:g} s (--task-timeout)"
            self._last_failures[kill.task] = e.LastFailure(Failure(message), kill.host)
