"""The one owner of a running job's state.

Other threads only post events to it. It passes them on to the scheduler, and carries out what
the scheduler answers.
"""

import contextlib
import queue
import time
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

from unixmr.cache.result_cache import STALE, ResultCache
from unixmr.journal import record_types as f
from unixmr.journal.recorder import Recorder
from unixmr.master import events as e
from unixmr.master.attempt_messages import AttemptMessages, split_for
from unixmr.master.attempts import Attempts
from unixmr.master.backpressure import Backlog
from unixmr.master.failure_message import NO_ANSWER, missing_program
from unixmr.master.file_locality import Holders
from unixmr.master.file_server import FileServer
from unixmr.master.host_notices import arrival, departure
from unixmr.master.input_recheck import InputVerifier
from unixmr.master.input_thread import InputThread
from unixmr.master.journal_entries import fact_of
from unixmr.master.result_commit import ResultCommitter
from unixmr.master.result_totals import has_matched, judge_jq
from unixmr.master.scheduler_policy import policy_of
from unixmr.master.stage_io import StageIO
from unixmr.outputs.sink import PartsPrinted, ReaderLeft, SinkFailed
from unixmr.plan.inputs import Input, owners_of
from unixmr.plan.job import Job
from unixmr.plan.snapshot import Snapshot
from unixmr.plan.sources import Source, Split
from unixmr.runtime.errors import Error
from unixmr.runtime.graph import TaskId
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.task_result import PartInfo
from unixmr.runtime.text import counted, host_text, quoted
from unixmr.scheduler import messages as m
from unixmr.scheduler.core import Scheduler
from unixmr.transports.cluster import Cluster, HostJoined, HostLeft, HostSaid
from unixmr.transports.connection import LiveHost
from unixmr.transports.hosts import LOCAL

TICK_SECONDS = 0.1


class Services(NamedTuple):
    """What the driver works with. Each of them looks after its own state."""

    mail: e.Mailbox
    cluster: Cluster
    server: FileServer
    stage_io: StageIO
    cache: ResultCache
    recorder: Recorder
    temp: TempFolder


class Driver:
    def __init__(self, job: Job, snapshot: Snapshot, token: str, services: Services) -> None:
        self._job, self._snapshot = job, snapshot
        mail, cluster, self._server, stage_io, cache, self._recorder, temp = services
        self._mail, self._cluster, self._stage_io, self._cache = mail, cluster, stage_io, cache
        self._scheduler = Scheduler(policy_of(job, stage_io.output), cluster.specs)
        self._members: dict[str, LiveHost] = {}  # The hosts that the scheduler knows to be up.
        maps = [name for name, stage in job.plan.stages.items() if stage.kind == "map"]
        self._maps: dict[str, list[Split]] = {name: [] for name in maps}
        self._input_threads = {n: InputThread(job, n, cluster, cache, temp, mail) for n in maps}
        streamed = (
            name for name in maps if name in stage_io.sinks and stage_io.sinks[name].is_a_stream
        )
        self._backlogs = {name: Backlog() for name in streamed}
        self._holders: Holders = {}
        messages = AttemptMessages(
            job, token, self._members, self._maps, self._holders, stage_io.sinks, cache
        )
        verifier = InputVerifier(cluster, job.access.patience, mail)
        self._committer = ResultCommitter(messages, stage_io, self._recorder, verifier)
        self._missing: dict[str, str] = {}  # The reason for each host that the job has left out.
        self._reasons: dict[str, str] = {}  # Why hosts that are up have no input.
        self._owners: set[str] = set()
        self._attempts = Attempts(
            messages, snapshot, cluster, self._committer, self._recorder, self._tell
        )
        self._has_begun = self._has_cuts = False
        self._ending: m.Finish | m.Fail | None = None

    def run(self, inputs: Mapping[str, Sequence[Input | Source]]) -> e.Outcome:
        """`inputs` are for the map stages that read no serial stage."""
        self._owners = owners_of(chain.from_iterable(inputs.values()))
        self._stage_io.start(self._mail.put)
        for name in self._stage_io.serial:
            self._watch_serial(name)
        for name, thread in self._input_threads.items():
            thread.start(inputs[name] if name in inputs else [self._stage_io.sources[name]])
        next_tick = time.monotonic() + TICK_SECONDS
        while self._ending is None:
            with contextlib.suppress(queue.Empty):
                self._handle(self._mail.get(timeout=max(0, next_tick - time.monotonic())))
            if time.monotonic() >= next_tick:
                self._tell(m.Tick())
                self._recorder.refresh()
                next_tick = time.monotonic() + TICK_SECONDS
            if not self._committer.is_in_doubt:
                self._tell(m.ResultsVerified())
            self._pace_input()
            if self._has_cuts and self._mail.empty():
                self._cluster.send_updates()
        self._attempts.kill_all()
        return self._outcome()

    def _outcome(self) -> e.Outcome:
        fail = self._ending if isinstance(self._ending, m.Fail) else None
        results = self._committer.results
        return e.Outcome(
            fail,
            self._attempts.last_failures.get(fail.task) if fail else None,
            self._maps,
            self._holders,
            self._missing,
            results.skipped(),
            bool(results.maps_with_input),
            self._committer.side_outputs,
            self._why_no_input(),
            has_matched(results.endings, self._job.last_grep),
        )

    def _why_no_input(self) -> dict[str, str]:
        failures = self._attempts.last_failures.values()
        return self._reasons | {
            failure.host: failure.failure.message
            for failure in failures
            if failure.failure.fault == "bad input"
        }

    def matches(self) -> int:
        return reduce(
            or_, (ending.matches for ending in self._committer.results.endings.values()), 0
        )

    def hot_keys(self) -> tuple[f.HotKey, ...]:
        return self._committer.results.hot_keys()

    def _handle(self, event: e.DriverEvent) -> None:
        match event:
            case HostJoined(member):
                self._join(member)
            case HostLeft():
                self._leave(event)
            case HostSaid(connection, report):
                known = self._members.get(connection.name)
                if known and known.connection is connection:
                    self._attempts.hear(known.name, report)
            case e.Notice(warning):
                self._recorder.warn(warning)
            case e.InputsMissing(hosts, reasons):
                self._reasons |= reasons
                self._tell(m.InputHostsMissing(hosts))
            case e.InputListed(size, holders, sources):
                if named := self._stage_io.output.named:
                    named.expect_files(sources)
                self._holders |= holders
                self._recorder.record(size)
                self._begin()
            case e.HeaderFound(text, name) if named := self._stage_io.output.named:
                named.headers[name] = text
            case e.HeaderFound(text):
                self._stage_io.output.header = text
            case e.LateSplitFound(task, split) if task.stage in self._input_threads:
                self._maps[task.stage][task.ordinal] = split
                self._server.replace(task, split.pieces)
                self._committer.verifier.expect(split.pieces)
                self._tell(m.SplitKnown(task, split_for(split, None)))
            case e.SplitsFound(stage, splits):
                self._add(stage, splits)
            case e.AllSplitsFound(stage):
                self._end_input(stage)
            case m.SerialEnded(stage):
                self._serial_ended(stage)
            case e.FileVerified(host, doubt):
                if doubt:
                    self._recorder.warn(doubt)
                    self._tell(m.InputHostUnverified(host))
                self._committer.verifier.one_ended()
            case ReaderLeft(stage):
                self._tell(m.ReaderClosed(stage))
            case PartsPrinted(stage, parts) if stage in self._backlogs:
                self._backlogs[stage].advance(parts)
            case SinkFailed(error) | e.ThreadFailed(error):
                raise error

    # Serial stages

    def _serial_attempt(self, stage: str) -> int:
        """Serial attempts have negative ids, to stay apart from the scheduler's positive ones."""
        return -1 - list(self._stage_io.serial).index(stage)

    def _watch_serial(self, stage: str) -> None:
        def wait() -> m.SerialEnded:
            self._stage_io.serial[stage].wait()
            return m.SerialEnded(stage)

        self._recorder.record(f.SplitsListed([0], stage))
        line = " | ".join(command.shown or command.text for command in self._job.serial[stage])
        self._recorder.record(
            f.AttemptBegan(self._serial_attempt(stage), LOCAL, stage, 0, 1, False, line)
        )
        e.post_from_a_thread(self._mail, wait)

    def _serial_ended(self, stage: str) -> None:
        if self._job.plan.reader_of(stage) and (name := self._snapshot.changed_data()):
            raise Error(
                f"{name} has changed while the line ran, and the stages that are spread have it as"
                " it was; make it before the line starts"
            )
        self._recorder.record(f.AttemptOver(self._serial_attempt(stage), "done"))
        self._recorder.record(f.ResultAccepted(stage, 0, LOCAL, {}, {}))
        self._tell(m.SerialEnded(stage))

    # Input

    def _begin(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        if message := missing_program([m for m in self._members.values() if m.readiness.slots]):
            raise Error(message)
        for member in self._members.values():
            for why in set(member.readiness.prepared.unfit.values()):
                self._recorder.warn(why)
        self._tell(m.InputBegan())

    def _add(self, stage: str, splits: list[Split]) -> None:
        if stage not in self._input_threads:  # It has been stopped.
            return
        remains, added = self._cache.remains(self._members, self._stage_io.output), []
        self._server.offer(stage, (split.pieces for split in splits))
        self._recorder.record(f.SplitsListed([split.size for split in splits], stage))
        for ordinal, split in enumerate(splits, len(self._maps[stage])):
            self._committer.verifier.expect(split.pieces)
            if named := self._stage_io.output.named:
                named.expect_part(ordinal, split.pieces[0])
            added.append(
                split_for(split, self._cache.offer_map(TaskId(stage, ordinal), split, remains))
            )
        self._maps[stage] += splits
        self._tell(m.SplitsAdded(stage, added))

    def _end_input(self, stage: str) -> None:
        self._recorder.record(f.InputComplete(stage))
        remains = self._cache.remains(self._members, self._stage_io.output)
        earlier = self._cache.earlier
        self._tell(
            m.InputEnded(stage, self._cache.offer_reduces(stage, len(self._maps[stage]), remains))
        )
        is_worth_a_word = (
            earlier.has_results or earlier.has_changed
        ) and self._job.common.verbosity >= 0
        if is_worth_a_word and stage == self._job.plan.first_map:
            why = ": the scripts, side files or options have changed" if earlier.has_changed else ""
            self._recorder.say(f"resuming: reused {counted(self._committer.adopted, 'task')}{why}")

    def _pace_input(self) -> None:
        slots = sum(member.readiness.slots for member in self._members.values())
        for stage, thread in list(self._input_threads.items()):
            backlog = self._backlogs.get(stage)
            done = (
                backlog.printed if backlog else len(self._committer.results.maps_ever_done[stage])
            )
            thread.window.move(done, slots)
            if backlog:
                printed = backlog.printed if backlog.is_large else None
                self._tell(m.ReaderBehind(stage, printed, self._committer.is_in_doubt))

    def _stopped(self, stage: str) -> None:
        if thread := self._input_threads.pop(stage, None):
            thread.stop()
            self._stage_io.stop_reading(stage)
            self._cache.end_checks(
                TaskId(stage, ordinal) for ordinal in range(len(self._maps[stage]))
            )

    # Hosts

    def _join(self, member: LiveHost) -> None:
        name, (slots, prepared, _, problems) = member.name, member.readiness
        if problems:
            raise Error(problems[0])
        self._members[name] = member
        self._recorder.record(arrival(member))
        if full := member.info.full_scratch:
            self._recorder.warn(
                f"{host_text(name)} works in {quoted(member.info.scratch)}, as {quoted(full)} is full"
            )
        lacks = frozenset(stage for stage in prepared.missing if not prepared.can_run(stage))
        self._tell(m.HostUp(name, slots, member.spec.reduce is not False, lacks, prepared.runs))

    def _leave(self, left: HostLeft) -> None:
        self._members.pop(left.host, None)
        fact, warning = departure(left, self._cluster.specs[left.host], left.host in self._owners)
        self._recorder.record(fact)
        if warning:
            self._recorder.warn(warning)
        self._tell(m.HostLost(left.host, left.for_good, left.by_pause))
        for part in self._stage_io.output.parts_lost_with(left.host):
            self._tell(m.PartLost(part))

    # Instructions

    def _tell(self, event: m.Event) -> None:
        for instruction in self._scheduler.handle(event, self._cluster.clock.now()):
            self._carry_out(instruction)

    def _carry_out(self, instruction: m.Instruction) -> None:
        match instruction:
            case m.Start():
                self._attempts.start(instruction)
            case m.Kill():
                self._attempts.kill(instruction)
            case m.Accept(task=task, result=result):
                self._committer.accept(instruction)
                if task.stage in self._backlogs and isinstance(result.outcome, PartInfo):
                    self._backlogs[task.stage].add(task.ordinal, result.outcome.size)
            case m.Adopt(task):
                self._committer.adopt(task)
            case m.DropInput(task):
                self._committer.drop_input(task)
            case m.Revoke():
                self._committer.revoke(instruction)
            case m.Omit():
                self._committer.omit(instruction)
            case m.Announce(item):
                self._cluster.publish(item)
            case m.Tell(host, message):
                self._attempts.send(host, message)
            case m.CutsChosen():
                self._has_cuts = True
                self._recorder.record(fact_of(instruction))
            case m.SetHostAside(host):
                self._recorder.record(f.HostChanged(host, "set aside"))
                there = [
                    s.failure.message
                    for s in self._attempts.last_failures.values()
                    if s.host == host
                ]
                self._recorder.warn(
                    ": ".join([f"{host} is set aside, as its tasks succeed elsewhere", *there[-1:]])
                )
            case m.GoOnWithoutHost(host):
                self._missing[host] = (self._cluster.down() | self._why_no_input()).get(
                    host, NO_ANSWER
                )
                self._recorder.record(f.HostChanged(host, "missing", self._missing[host]))
            case m.InvalidateCache():
                self._cache.distrust()
                self._recorder.warn(STALE)
            case m.EmitParts(stage, parts):
                self._stage_io.sinks[stage].emit(parts)
            case m.Delivered(stage):
                judge_jq(self._committer.results.endings, self._job.plan.upstream(stage))
                self._stage_io.sinks[stage].end()
            case m.Stopped(stage):
                self._stopped(stage)
            case m.SkewedParts():
                self._recorder.warn(
                    "the parts are very uneven: lines without a tab stay together up to their first"
                    " space, comma, semicolon or bar. End keys with a tab, or name them with -k"
                )
            case m.Finish() | m.Fail():
                self._ending = instruction
