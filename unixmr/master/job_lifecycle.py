"""A job from start to end: opens what it needs, drives it, publishes it, and cleans up."""

import os
import signal
import sys
import time
from collections.abc import Iterator

from unixmr.cache.keys import cache_spec, fingerprint, job_key
from unixmr.cache.result_cache import ResultCache
from unixmr.cache.resume import PreviousInvocation
from unixmr.journal import journal
from unixmr.journal import record_types as f
from unixmr.journal.job_state import JobState
from unixmr.journal.recorder import Recorder
from unixmr.journal.redaction import Redactor
from unixmr.journal.summary import what_is_left
from unixmr.master import events as e
from unixmr.master.cleanup import cleared_entries, tidy_history
from unixmr.master.datasets import DatasetSink, remove_replaced
from unixmr.master.driver import Driver, Services
from unixmr.master.events import Outcome
from unixmr.master.failure_message import explain
from unixmr.master.file_server import FileServer
from unixmr.master.host_setup import HostSetup
from unixmr.master.stage_io import StageIO, line_status
from unixmr.outputs.file_per_input import SameNameFiles
from unixmr.outputs.folder import FolderSink
from unixmr.outputs.side_outputs import CollectedOutputs
from unixmr.outputs.sink import Sink
from unixmr.outputs.stream import StreamSink
from unixmr.plan.inputs import all_hosts, find_inputs, held_open
from unixmr.plan.job import Job, stage_inputs
from unixmr.plan.snapshot import take_snapshot
from unixmr.runtime.errors import CommandError, Error, Interrupted, describe, unexpected
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.glob_expansion import is_an_object
from unixmr.runtime.sources.rotation_fallback import make_room_to_hold
from unixmr.runtime.system.disk import root_with_room, unique_name
from unixmr.runtime.system.resources import raise_descriptor_limit
from unixmr.runtime.system.scratch import JobFolder, own_scratch, scratch_root
from unixmr.runtime.system.signals import undisturbed
from unixmr.runtime.text import printable
from unixmr.transports.cluster import Cluster, ClusterSettings
from unixmr.transports.hosts import LOCAL
from unixmr.transports.local import forked_worker

INCOMPLETE = 3


def run_job(job: Job, stdout: int = 1) -> int:
    """Returns the exit status of a job that has a result, and raises for one that has none."""
    try:
        invocation = Invocation(job, stdout)
    except (Error, OSError) as error:  # Replace any earlier report, which would mislead.
        report(job, _state_of_refusal(job, error))
        raise
    return invocation.to_the_end()


def _state_of_refusal(job: Job, error: Exception) -> JobState:
    began = f.JobBegan("-", job.command, os.getcwd(), job.common.output)
    return JobState([f.Timed(0, began), f.Timed(0, _ending_by(error))])


def report(job: Job, state: JobState) -> None:
    if job.cluster_options.report:
        from unixmr.journal.report import write_report

        try:
            write_report(job.cluster_options.report, state)
        except OSError as error:
            print(f"{job.program}: cannot write the report: {describe(error)}", file=sys.stderr)


def _ending_by(error: BaseException) -> f.JobEnded:
    if isinstance(error, (Interrupted, BrokenPipeError)):
        number = error.number if isinstance(error, Interrupted) else signal.SIGPIPE
        return f.JobEnded("interrupted", 128 + number, signal.Signals(number).name)
    failure = unexpected(error)
    return f.JobEnded("failed", failure.status, str(failure))


class Invocation:
    def __init__(self, job: Job, stdout: int) -> None:
        """Makes all checks that can refuse the job before anything is written to its journal."""
        self._job, self._stdout, output = job, stdout, job.common.output
        found = {stage: find_inputs(job, names) for stage, names in stage_inputs(job).items()}
        self._inputs = {stage: inputs for stage, (inputs, _) in found.items()}
        self._warnings = [warning for _, warnings in found.values() for warning in warnings]
        inputs = [item for listed in self._inputs.values() for item in listed]
        files = [item for item in inputs if isinstance(item, InputFile)]
        self._snapshot = take_snapshot(job, files, stays_here=job.is_local)
        self._cache_spec = (
            cache_spec(job, files, self._snapshot) if job.result_options.incremental else None
        )
        self._hosts = all_hosts(job, inputs)
        self._is_a_host = any(spec.is_local for spec in self._hosts)
        self._forked = forked_worker() if self._is_a_host else None
        raise_descriptor_limit()
        make_room_to_hold(len(files))
        suffix = job.plan.hadoop.suffix if job.plan.hadoop else ""
        self._folder: FolderSink | None = None
        self._output: Sink | None = None  # It stays None for stdout.
        if output and is_an_object(output):
            from unixmr.outputs.s3 import S3Sink

            self._output = S3Sink(output, job.common.overwrite)
        elif output:
            self._output = self._folder = FolderSink(
                output, job.common.overwrite, job.access, suffix
            )
        if self._output and job.plan.same_names:
            self._output.named = SameNameFiles(keeps_formats=not job.plan.first.framing.whole_files)
        self._journal = journal.Journal(
            None if job.is_a_filter or job.journal_fd else job_key(job, journal.jobs_folder()),
            job.journal_fd,
        )
        self._redactor = redactor = Redactor(self._snapshot.values())
        self._recorder = Recorder(job.program, job.common.verbosity, self._journal, redactor)
        # Resuming piped input means reading it again, so we prepare for that only on request.
        piped = job.plan.first_map not in found or not all(file.version for file in files)
        piped |= bool(job.common.input_command)
        self._resumable = self._journal.can_be_resumed and (job.cluster_options.resume or not piped)
        if job.journal_fd:  # The script may be using the terminal.
            self._recorder.stop_drawing()
        self._began = self._first_fact()
        self._scratch: JobFolder | None = None
        self._services: Services | None = None
        self._driver: Driver | None = None
        self._line_status = 0  # The status that bash would give if no command of the line fails.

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
            stages=tuple(job.plan.stages),
            keeps=self._cache_spec.job if self._cache_spec else "",
            may_pack=not (
                job.plan.pack
                or job.plan.hadoop
                or job.plan.first.framing.whole_files
                or job.plan.first.framing.each_file
                or job.plan.tag
                or job.plan.same_names
            ),
        )

    def to_the_end(self) -> int:
        try:
            status = self._execute()
        except BaseException as error:
            ending = _ending_by(error)
            # After Ctrl-C or SIGPIPE the user wants no result. SIGTERM may be just a reboot.
            unwanted = ("SIGPIPE",) if self._job.cluster_options.resume else ("SIGPIPE", "SIGINT")
            self._end(ending, keep := self._resumable and ending.message not in unwanted)
            if ending.message == "SIGINT" and not self._job.journal_fd:
                self._recorder.say_what_is_kept(can_resume=keep)
            if (stream := self._stream()) and not isinstance(error, Interrupted):
                stream.finish_part()
            if isinstance(error, Error) and (hosts := self._hosts_with_data(keep)):
                error.args = (f"{error}\n  {what_is_left(self._began.id, hosts, keep)}",)
            raise
        ending = f.JobEnded("incomplete" if status == INCOMPLETE else "succeeded", status)
        self._end(ending, keep=False)
        is_in_a_line = (stream := self._stream()) and stream.ends_in_a_line and os.isatty(1)
        if not self._job.journal_fd:
            self._recorder.summarize(bool(is_in_a_line), self._job.serial)
        return status or self._line_status

    @property
    def matches(self) -> int:
        """A bit for each grep of the spread stages, which is set if it has found a line."""
        return self._driver.matches() if self._driver else 0

    @property
    def printed(self) -> int:
        stream = self._stream()
        return stream.size_printed if stream else 0

    def _hosts_with_data(self, is_kept: bool) -> list[str]:
        """The other hosts on which a failed job has left files, or may have."""
        if not self._services or self._journal.trouble or self._job.journal_fd:
            return []
        runs = self._recorder.state.results if is_kept else ()
        hosts = {run.host for run in runs if run.output} | self._services.cluster.unclean()
        return sorted(hosts - {LOCAL})

    def _stream(self) -> StreamSink | None:
        output = self._services.stage_io.output if self._services else None
        return output if isinstance(output, StreamSink) else None

    def _open(self, token: str, cache: ResultCache) -> Services:
        job, folder, key = self._job, self._folder, self._journal.entry.key
        self._scratch = JobFolder(root_with_room(self._began.scratch), key, "master")
        self._scratch.take_over()
        temp, mail, server = self._scratch.temp, e.Mailbox(), FileServer(self._snapshot)
        preparer = HostSetup(job, self._snapshot, token, cache, folder.drafts if folder else None)
        settings = ClusterSettings(
            key, job.plan.memory, self._resumable, preparer.prepare, server.serve, mail.put
        )
        cluster = Cluster(self._hosts, job.access, temp, settings, self._forked)
        output = self._output
        if output and not folder:
            output.drafts, server.output = temp.new_folder(), output
        if folder and job.result_options.replicas:
            output = DatasetSink(
                folder, cluster, token, job.cluster_options.hosts, job.result_options.replicas
            )
        stage_io = StageIO(job, output, temp, self._recorder.make_way_for_results, self._stdout)
        server.drafts = {
            stage: sink.drafts for stage, sink in {**stage_io.sinks, "": stage_io.output}.items()
        }
        return Services(mail, cluster, server, stage_io, cache, self._recorder, temp)

    def _execute(self) -> int:
        job, recorder, trouble = self._job, self._recorder, self._journal.trouble
        recorder.record(self._began)
        for warning in self._warnings:
            recorder.warn(warning)
        for line in self._snapshot.listing() if job.common.verbosity > 0 else ():
            recorder.say(line)
        if job.cluster_options.resume and trouble:
            recorder.warn(f"this run cannot be resumed: {describe(trouble)}")
        token, entries = unique_name(), self._journal.earlier if job.cluster_options.resume else []
        earlier = PreviousInvocation.among(entries, self._began.fingerprint, self._redactor)
        cache = ResultCache(job, self._snapshot, earlier, self._cache_spec)
        self._services = services = self._open(token, cache)
        inputs = {
            stage: held_open(names, self._inputs[stage], services.temp.new_path())
            for stage, names in stage_inputs(job).items()
        }
        self._driver = Driver(job, self._snapshot, token, services)
        cluster = services.cluster.start()
        outcome = self._driver.run(inputs)
        recorder.count_the_rest_of_stderr()
        if outcome.last_failure and outcome.last_failure.failure.is_collision:
            self._resumable = False
        if outcome.last_failure and job.is_a_filter:
            raise outcome.last_failure.failure.as_error()
        if outcome.fail and outcome.fail.why == "no such field":
            shuffle = job.plan.shuffle_after(outcome.fail.task.stage)
            assert shuffle
            raise Error(shuffle.order.no_such_field())
        if outcome.fail:
            from unixmr.master.diagnosis import diagnose

            if (
                job.journal_fd
                and outcome.fail.why in ("attempts", "fatal")
                and outcome.last_failure
            ):
                failure = outcome.last_failure.failure
                if failure.status is not None or failure.is_final:
                    raise CommandError(failure.message)
            id = "" if self._journal.trouble or job.journal_fd else self._began.id
            raise Error(explain(diagnose(job, self._snapshot, outcome, cluster, id)))
        silent = cluster.specs.keys() - cluster.up().keys() - cluster.down().keys()
        for name in silent if outcome.has_input else ():
            recorder.warn(f"{name} had not answered by the end of the job")
        self._line_status = line_status(job, services.stage_io, outcome.has_matched)
        notes = dict(self._notes(outcome, cluster))
        cache.finish(outcome.maps[job.plan.first_map], cluster, recorder.warn)
        side_outputs = CollectedOutputs(
            {} if job.plan.first.framing.sample else outcome.side_outputs, job.plan
        )
        if side_outputs and self._output:
            for warning in side_outputs.warnings():
                recorder.warn(warning)
            self._output.add_files(side_outputs)
        services.stage_io.publish(outcome.has_input, notes)
        with undisturbed():
            if self._folder:
                remove_replaced(self._folder, services.temp, recorder.warn)
            elif not self._output and (side_outputs or job.is_local):
                self._put_beside(side_outputs)
        return INCOMPLETE if outcome.missing else 0

    def _put_beside(self, side_outputs: CollectedOutputs) -> None:
        put = side_outputs.put_in_place if self._job.is_local else side_outputs.put_aside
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
            if not self._output:
                self._recorder.say(f"skipped {where}: {printable(text.rstrip(), 1000)}")
        yield "_SKIPPED", b"".join(lines)

    def _end(self, ending: f.JobEnded, keep: bool) -> None:
        services, cleared = self._services, []
        with undisturbed():
            self._recorder.stop_drawing()
            if services:
                services.stage_io.close()
                if services.stage_io.output is not self._folder:
                    services.stage_io.output.close()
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
            if not self._job.is_a_filter and not self._job.journal_fd:
                tidy_history()
            report(self._job, self._recorder.state)
