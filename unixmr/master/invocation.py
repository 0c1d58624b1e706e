"""A job from start to end: opens what it needs, drives it, publishes it, and cleans up."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from unixmr.journal import facts as f
from unixmr.journal import journal
from unixmr.journal.ledger import Ledger
from unixmr.journal.recorder import Recorder
from unixmr.journal.redaction import Redactor
from unixmr.master.background_work import Mailbox
from unixmr.master.clearing import cleared_entries, tidy_history
from unixmr.master.cluster import Cluster, ClusterSettings
from unixmr.master.datasets import DatasetSink, remove_replaced
from unixmr.master.driver import Driver, Services
from unixmr.master.events import Outcome
from unixmr.master.explain import explain
from unixmr.master.incremental import IncrementalJob
from unixmr.master.preparing import Preparer
from unixmr.master.resume import Earlier
from unixmr.master.serving import Server
from unixmr.outputs.folder import FolderSink
from unixmr.outputs.outlet import Outlet
from unixmr.outputs.piped import sink_for
from unixmr.outputs.side_outputs import Harvest
from unixmr.outputs.stdout import StdoutSink
from unixmr.plan.job import Job
from unixmr.plan.keys import fingerprint, job_key
from unixmr.plan.sealing.snapshot import take_snapshot
from unixmr.plan.sources import Feed, Source, all_hosts, find_sources, held_open
from unixmr.runtime.errors import Error, Interrupted, describe, unexpected
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.rotation_fallback import make_room_to_hold
from unixmr.runtime.system.disk import unique_name
from unixmr.runtime.system.resources import raise_descriptor_limit
from unixmr.runtime.system.scratch import JobFolder, own_scratch, scratch_root
from unixmr.runtime.system.signals import undisturbed
from unixmr.runtime.system.threads import do_nothing
from unixmr.runtime.text import printable
from unixmr.transports.local import forked_worker

INCOMPLETE = 3


class JobIO(NamedTuple):
    """For a job that is one round of a pipeline."""

    feed: Iterable[bytes] | None = None  # In place of stdin.
    outlet: Outlet | None = None  # In place of stdout.
    take_ledger: Callable[[Ledger], None] | None = None  # In place of a report and a summary.
    is_a_later_round: bool = False
    on_no_match: Callable[[], None] = do_nothing  # If the plan ends in a grep that finds nothing.


def run_job(job: Job, job_io: JobIO = JobIO()) -> int:  # noqa: B008
    """Returns the exit status of a job that has a result, and raises for one that has none."""
    try:
        invocation = Invocation(job, job_io)
    except (Error, OSError) as error:  # An earlier report must not pass for this one.
        (job_io.take_ledger or partial(report, job))(ledger_of_refusal(job, error))
        raise
    return invocation.to_the_end()


def ledger_of_refusal(job: Job, error: Exception) -> Ledger:
    began = f.JobBegan("-", job.command, os.getcwd(), job.common.output)
    return Ledger([f.Timed(0, began), f.Timed(0, _ending_by(error))])


def report(job: Job, ledger: Ledger) -> None:
    if job.supervision.report:
        from unixmr.journal.report import write_report

        try:
            write_report(job.supervision.report, ledger)
        except OSError as error:
            print(f"{job.program}: cannot write the report: {describe(error)}", file=sys.stderr)


def _ending_by(error: BaseException) -> f.JobEnded:
    if isinstance(error, (Interrupted, BrokenPipeError)):
        number = error.number if isinstance(error, Interrupted) else signal.SIGPIPE
        return f.JobEnded("interrupted", 128 + number, signal.Signals(number).name)
    failure = unexpected(error)
    return f.JobEnded("failed", failure.status, str(failure))


class Invocation:
    def __init__(self, job: Job, job_io: JobIO) -> None:
        """All that can be refused before the job has a journal."""
        self._job, self._job_io, output = job, job_io, job.common.output
        self._sources: list[Source]
        self._sources, self._warnings = (
            find_sources(job) if job_io.feed is None else ([Feed(job_io.feed)], [])
        )

        files = [source for source in self._sources if isinstance(source, InputFile)]
        self._snapshot = take_snapshot(job, files, stays_here=job.is_local)
        self._keeping = None
        if job.rules.incremental:
            from unixmr.plan.map_side import keeping_for

            self._keeping = keeping_for(job, self._sources, self._snapshot)
        self._hosts = all_hosts(job, self._sources)
        self._is_a_host = any(spec.is_local for spec in self._hosts)
        self._forked = forked_worker() if self._is_a_host else None
        raise_descriptor_limit()
        make_room_to_hold(len(files))
        suffix = job.plan.hadoop.suffix if job.plan.hadoop else ""
        self._folder = (
            FolderSink(output, job.common.overwrite, job.access, suffix) if output else None
        )
        self._journal = journal.Journal(job_key(job, journal.jobs_folder()))
        self._redactor = redactor = Redactor(self._snapshot.values())
        self._recorder = Recorder(job.program, job.common.verbosity, self._journal, redactor)
        # A pipe's bytes can be told again only by reading them, which few reruns intend.
        piped = job_io.feed is not None or not all(file.stamp for file in files)
        self._resumable = self._journal.can_be_resumed and (job.supervision.resume or not piped)
        self._began = self._first_fact()
        self._scratch: JobFolder | None = None
        self._services: Services | None = None
        self._driver: Driver | None = None

    def _first_fact(self) -> f.JobBegan:
        job, shuffles = self._job, self._job.plan.shuffles
        scratch = next((s.scratch for s in self._hosts if s.is_local), None) or job.common.scratch
        return f.JobBegan(
            self._journal.entry.id,
            job.command,
            os.getcwd(),
            job.common.output,
            hosts={spec.name: spec.line() for spec in self._hosts},
            began=time.time(),
            pid=os.getpid(),
            work=self._folder.work if self._folder else None,
            fingerprint=fingerprint(job, self._snapshot),
            access=job.access,
            scratch=scratch_root(scratch) if self._is_a_host else own_scratch(scratch),
            reducers=shuffles[0].parts if shuffles else 0,
            hadoop=bool(job.plan.hadoop),
            later_stages=max(0, len(shuffles) - 1),
            keeps=self._keeping.owner if self._keeping else "",
            may_pack=not (job.plan.pack or job.plan.hadoop or job.plan.framing.whole_files),
        )

    def to_the_end(self) -> int:
        try:
            status = self._execute()
        except BaseException as error:
            ending = _ending_by(error)
            # Ctrl-C and a reader that leaves mean "never mind"; a reboot sends SIGTERM.
            unwanted = ("SIGPIPE",) if self._job.supervision.resume else ("SIGPIPE", "SIGINT")
            self._end(ending, keep := self._resumable and ending.message not in unwanted)
            if ending.message == "SIGINT" and not self._job_io.is_a_later_round:
                self._recorder.say_what_is_kept(can_resume=keep)
            has_commands = self._job_io.outlet and self._job_io.outlet.has_commands
            if (stdout := self._stdout()) and not (has_commands or isinstance(error, Interrupted)):
                stdout.finish_part()
            raise
        self._end(f.JobEnded("incomplete" if status else "succeeded", status), keep=False)
        stdout = self._stdout()
        if not self._job_io.take_ledger:
            self._recorder.summarize(bool(stdout and stdout.ends_in_a_line and os.isatty(1)))
        return status

    def _stdout(self) -> StdoutSink | None:
        return (
            self._services.sink
            if self._services and isinstance(self._services.sink, StdoutSink)
            else None
        )

    def _open(self, token: str, earlier: Earlier) -> Services:
        job, folder, key = self._job, self._folder, self._journal.entry.key
        self._scratch = JobFolder(self._began.scratch, key, "master")
        self._scratch.take_over()
        temp, mail = self._scratch.temp, Mailbox()
        sink = sink_for(folder, self._job_io.outlet, temp, self._recorder.make_way_for_results)
        drafts = None if sink.is_a_stream else sink.drafts
        preparer = Preparer(job, self._snapshot, token, earlier, drafts, self._keeping)
        server = Server(self._snapshot, sink.drafts)
        settings = ClusterSettings(
            key, job.plan.memory, self._resumable, preparer.prepare, server.serve, mail.put
        )
        cluster = Cluster(self._hosts, job.access, temp, settings, self._forked)
        if folder and job.rules.replicas:
            sink = DatasetSink(folder, cluster, token, job.supervision.hosts, job.rules.replicas)
        return Services(mail, cluster, server, sink, self._recorder, temp)

    def _execute(self) -> int:
        job, recorder, trouble = self._job, self._recorder, self._journal.trouble
        recorder.record(self._began)
        for warning in self._warnings:
            recorder.warn(warning)
        for line in self._snapshot.listing() if job.common.verbosity > 0 else ():
            recorder.say(line)
        if job.supervision.resume and trouble:
            recorder.warn(f"this run cannot be resumed: {describe(trouble)}")
        token, entries = unique_name(), self._journal.earlier if job.supervision.resume else []
        earlier = Earlier.among(entries, self._began.fingerprint, self._redactor)
        self._services = services = self._open(token, earlier)
        sources = held_open(job, self._sources, services.temp.new_path())
        incremental = IncrementalJob(job, self._keeping) if self._keeping else None
        self._driver = Driver(job, self._snapshot, token, earlier, incremental, services)
        cluster = services.cluster.start()
        outcome = self._driver.run(sources)
        recorder.count_the_rest_of_stderr()
        if outcome.last_failure and outcome.last_failure.failure.is_collision:
            self._resumable = False
        if outcome.last_failure and outcome.last_failure.failure.needs_whole_stream:
            raise outcome.last_failure.failure.as_error()
        if outcome.fail and outcome.fail.why == "no such field":
            raise Error(job.plan.shuffles[outcome.fail.task.stage - 1].order.no_such_field())
        if outcome.fail:
            from unixmr.master.diagnosis import diagnose

            id = "" if self._journal.trouble else self._began.id
            raise Error(explain(diagnose(job, self._snapshot, outcome, cluster, id)))
        silent = cluster.specs.keys() - cluster.up().keys() - cluster.down().keys()
        for name in silent if outcome.has_input else ():
            recorder.warn(f"{name} had not answered by the end of the job")
        if not outcome.has_matched:
            self._job_io.on_no_match()
        notes = dict(self._notes(outcome, cluster))
        if incremental:
            incremental.finish(outcome.maps, cluster, recorder.warn)
        if self._job_io.outlet and self._job_io.outlet.has_commands:
            recorder.stop_drawing()  # Later rounds draw their own progress.
        harvest = Harvest({} if job.plan.framing.sample else outcome.left)
        if harvest and self._folder:
            for warning in harvest.warnings():
                recorder.warn(warning)
            self._folder.add_files(harvest)
        services.sink.publish(outcome.has_input, notes)
        with undisturbed():
            if self._folder:
                remove_replaced(self._folder, services.temp, recorder.warn)
            elif harvest or job.is_local:
                self._put_beside(harvest)
        return INCOMPLETE if outcome.missing else 0

    def _put_beside(self, harvest: Harvest) -> None:
        put = harvest.put_in_place if self._job.is_local else harvest.put_aside
        if line := put(self._began.id):
            self._recorder.say(line)

    def _notes(self, outcome: Outcome, cluster: Cluster) -> Iterator[tuple[str, bytes]]:
        for host, why in outcome.missing.items():
            self._recorder.say(f"the result leaves out the files of {host}: {why}")
        if outcome.missing:
            yield "_MISSING", "".join(f"{host}\n" for host in outcome.missing).encode()
        if not outcome.skipped:
            return
        from unixmr.master.diagnosis import located

        lines = []
        for where, text in located(outcome.skipped, cluster):
            lines += [
                b"%s\t%s\n" % (os.fsencode(where), line)
                for line in text.removesuffix(b"\n").split(b"\n")
            ]
            if not self._folder:
                self._recorder.say(f"skipped {where}: {printable(text.rstrip(), 1000)}")
        yield "_SKIPPED", b"".join(lines)

    def _end(self, ending: f.JobEnded, keep: bool) -> None:
        services, cleared = self._services, []
        with undisturbed():
            self._recorder.stop_drawing()
            if services:
                if services.sink is not self._folder:
                    services.sink.close()
                services.cluster.stop(keep_runs=keep)
            if self._folder:
                self._folder.close(keep_parts=keep)
            if self._scratch:
                self._scratch.close()
            self._recorder.record(
                ending._replace(hot_keys=self._driver.hot_keys() if self._driver else ())
            )
            if services and not keep:
                cleared = cleared_entries(self._journal, self._began, services.cluster)
            self._journal.close(cleared)
            tidy_history()
            (self._job_io.take_ledger or partial(report, self._job))(self._recorder.ledger)
