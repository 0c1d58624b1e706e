"""A job from start to end: opens what it needs, drives it, publishes it, and cleans up."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator

from unixmr.errors import Error, Interrupted, describe, unexpected
from unixmr.history import journal
from unixmr.history.ledger import BUILT_IN_GROUP, Ledger
from unixmr.history.recorder import Recorder
from unixmr.inputs.discovery import InputFile
from unixmr.inputs.framing import Framing
from unixmr.master import datasets
from unixmr.master.clearing import hosts_used, tidy_history
from unixmr.master.cluster import Cluster
from unixmr.master.dispatch import Dispatcher
from unixmr.master.driver import Driver
from unixmr.master.job import Job
from unixmr.master.output import FolderOutput, Output, StdoutOutput, empty_input
from unixmr.master.planning import Planner
from unixmr.master.results import TooManySkipped
from unixmr.master.resume import Earlier, fingerprint, job_key
from unixmr.master.sources import all_hosts, find_sources
from unixmr.scheduler.messages import Fail
from unixmr.stages.shipping import plan_shipment
from unixmr.system.resources import raise_descriptor_limit
from unixmr.system.scratch import JobFolder, scratch_root
from unixmr.system.signals import undisturbed
from unixmr.text import printable, quoted
from unixmr.transports.local import ForkedWorker

INCOMPLETE = 3


def run_job(job: Job) -> int:
    """Returns the exit status of a job that has a result, and raises for one that has none."""
    try:
        run = _Run(job)
    except (Error, OSError) as error:  # The last run's report must not pass for this one's.
        start = {"fact": "job", "at": 0, "id": "-", "hosts": {}, **_described(job)}
        ending = {
            "status": "failed",
            "exit_status": getattr(error, "status", 1),
            "message": describe(error),
        }
        _report(job, Ledger([start, {"fact": "finish", "at": 0, **ending}]))
        raise
    return run.to_the_end()


def _described(job: Job) -> dict[str, object]:
    command = " ".join(map(quoted, [job.program, *job.arguments]))
    return {"command": command, "folder": os.getcwd(), "output": job.output}


def _report(job: Job, ledger: Ledger) -> None:
    if job.report:
        from unixmr.history.report import write_report

        try:
            write_report(job.report, ledger)
        except OSError as error:
            print(f"{job.program}: cannot write the report: {describe(error)}", file=sys.stderr)


class _Run:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._sources, self._warnings = find_sources(job)
        self._shipment = plan_shipment(job.recipe.lines, job.side_files)
        self._hosts = all_hosts(job, self._sources)
        self._forked = ForkedWorker() if any(spec.is_local for spec in self._hosts) else None
        raise_descriptor_limit()
        self._folder = (
            FolderOutput(job.output, job.overwrite, job.access, job.part_suffix)
            if job.output
            else None
        )
        self._recorder = Recorder(job.program, job.verbosity, journal.Journal(job_key(job)))
        self._scratch: JobFolder | None = None
        self._driver: Driver | None = None
        self._output: Output | None = self._folder
        # A pipe's bytes can be told again only by reading them, which few reruns intend.
        piped = any(isinstance(source, InputFile) and not source.stamp for source in self._sources)
        self._resumable = self._recorder.journal.can_be_resumed and (job.resume or not piped)

    def to_the_end(self) -> int:
        try:
            status = self._execute()
        except BaseException as error:
            with undisturbed():
                self._end_badly(error)
            if isinstance(self._output, StdoutOutput) and not isinstance(error, Interrupted):
                self._output.finish_part()
            raise
        with undisturbed():
            self._end("incomplete" if status else "succeeded", status, None, keep=False)
        ends_in_a_line = isinstance(self._output, StdoutOutput) and self._output.ends_in_a_line
        self._recorder.summarize(on_a_new_line=ends_in_a_line and os.isatty(1))
        return status

    def _start(self) -> Driver:
        job, recorder, entry = self._job, self._recorder, self._recorder.journal.entry
        marks = fingerprint(job, self._shipment)
        recorder.record(
            "job",
            version=journal.VERSION,
            id=entry.id,
            began=time.time(),
            pid=os.getpid(),
            **_described(job),
            work=self._folder and self._folder.work,
            fingerprint=marks,
            hosts={spec.name: spec.line() for spec in self._hosts},
            access=job.access._asdict(),
            scratch=self._scratch_root(),
            reducers=job.reducers,
            hadoop=bool(job.recipe.hadoop),
        )
        for warning in self._warnings:
            recorder.warn(warning)
        if job.resume and recorder.journal.trouble:
            recorder.warn(f"this run cannot be resumed: {describe(recorder.journal.trouble)}")
        earlier = Earlier(recorder.journal.earlier if job.resume else [], marks)
        self._scratch = scratch = JobFolder(self._scratch_root(), entry.key, "master")
        scratch.take_over([])
        output = self._output = self._folder or StdoutOutput(scratch.temp, self._before_printing)
        dispatcher = Dispatcher(job, self._shipment, output)
        dispatcher.earlier_runs, dispatcher.resumable = earlier.runs_by_host(), self._resumable
        cluster = Cluster(
            self._hosts, job.access, scratch.temp, dispatcher, entry.key, self._forked
        )
        planner = Planner(job, self._sources, cluster, scratch.temp, recorder.warn)
        self._driver = Driver(job, recorder, cluster, dispatcher, planner, output, earlier)
        if self._folder and job.replicas:
            datasets.begin(self._folder, job.hosts, dispatcher.token)
        cluster.start()
        return self._driver

    def _before_printing(self) -> None:
        assert self._driver
        self._driver.verifier.wait()
        self._recorder.make_way_for_results()

    def _scratch_root(self) -> str:
        """-T names a folder on the hosts. A master that is not one of them need not have it."""
        own = next((spec.scratch for spec in self._hosts if spec.is_local), None)
        given = own or self._job.access.scratch
        return scratch_root(given if self._forked or os.path.isdir(scratch_root(given)) else None)

    def _execute(self) -> int:
        driver = self._start()
        try:
            outcome = driver.run()
        except TooManySkipped:
            from unixmr.master.explain import too_many_skipped

            raise Error(too_many_skipped(driver)) from None
        if isinstance(outcome, Fail):
            from unixmr.master.explain import explain

            raise Error(explain(driver, outcome))
        for name in (
            driver.cluster.specs.keys() - driver.cluster.up.keys() - driver.cluster.down.keys()
        ):
            self._recorder.warn(f"{name} had not answered by the end of the job")
        driver.verifier.wait()
        self._publish(driver, list(self._notes(driver)))
        return INCOMPLETE if driver.planner.missing else 0

    def _notes(self, driver: Driver) -> Iterator[tuple[str, bytes]]:
        missing = driver.planner.missing
        for host, why in missing.items():
            self._recorder.say(f"the result leaves out the files of {host}: {why}")
        if missing:
            yield "_MISSING", "".join(f"{host}\n" for host in missing).encode()
        if driver.results.skipped:
            from unixmr.master.explain import skipped_records

            records = skipped_records(driver)
            for place, text in [] if self._folder else records:
                self._recorder.say(f"skipped {place}: {printable(text.rstrip(), 1000)}")
            lines = (
                (place, line)
                for place, text in records
                for line in text.removesuffix(b"\n").split(b"\n")
            )
            yield (
                "_SKIPPED",
                b"".join(b"%s\t%s\n" % (os.fsencode(place), line) for place, line in lines),
            )

    def _publish(self, driver: Driver, notes: list[tuple[str, bytes]]) -> None:
        job, folder, cluster = self._job, self._folder, driver.cluster
        assert self._output and self._scratch
        if not folder:
            cluster.ask_to_stop()  # Hosts clean up while a slow reader takes the last parts.
            return self._output.drain()
        folder.drain()
        folder.clear_strays()
        totals = self._recorder.ledger.counters()[BUILT_IN_GROUP]
        if not totals.get("map input bytes") and folder.holds_a_result():
            raise empty_input(job.output or "")
        if job.replicas:
            splits = [split for _, own in sorted(driver.results.splits.items()) for split in own]
            splits = datasets.seal(
                cluster, job.hosts, driver.dispatcher.token, splits, job.replicas
            )
            datasets.save_manifest(folder, cluster, driver.dispatcher.token, splits, Framing())
        with undisturbed():
            folder.publish(notes)
            datasets.remove_replaced(
                folder, driver.dispatcher.token, self._scratch.temp, self._recorder.warn
            )

    def _end_badly(self, error: BaseException) -> None:
        if isinstance(self._output, StdoutOutput):
            self._output.stop()
        number = error.number if isinstance(error, Interrupted) else 0
        number = signal.SIGPIPE if isinstance(error, BrokenPipeError) else number
        # Ctrl-C and a reader that leaves mean "never mind"; a reboot sends SIGTERM.
        unwanted = number == signal.SIGPIPE or (number == signal.SIGINT and not self._job.resume)
        if number:
            self._end(
                "interrupted",
                128 + number,
                signal.Signals(number).name,
                self._resumable and not unwanted,
            )
        else:
            failure = unexpected(error)
            self._end("failed", failure.status, str(failure), self._resumable)

    def _end(self, status: str, exit_status: int, message: str | None, keep: bool) -> None:
        recorder, driver = self._recorder, self._driver
        recorder.stop_drawing()
        if driver:
            if self._folder and self._job.replicas:
                datasets.end(self._folder, driver.cluster, driver.dispatcher.token)
            driver.cluster.stop(keep_runs=keep)
        if self._folder:
            self._folder.close(keep_parts=keep)
        if self._scratch:
            self._scratch.close()
        hot_keys = driver.results.hot_keys() if driver else []
        recorder.record(
            "finish", status=status, exit_status=exit_status, message=message, hot_keys=hot_keys
        )
        runs = [] if keep or not driver else [*recorder.journal.earlier, recorder.journal.entry]
        recorder.journal.close(filter(self._is_cleared, runs))
        tidy_history()
        _report(self._job, recorder.ledger)

    def _is_cleared(self, run: journal.Entry) -> bool:
        """Whether this run's workers have been wherever that run of the job may have left data."""
        assert self._driver
        cluster, now = self._driver.cluster, self._recorder.ledger.job
        if run == self._recorder.journal.entry:
            return cluster.boots.keys() <= cluster.stopped
        with contextlib.suppress(Error):
            if not os.path.exists(run.marker) or not (then := next(run.facts(), None)):
                return True
            same_scratch = then["access"]["scratch"] == now["access"]["scratch"]
            return same_scratch and all(
                host in cluster.stopped and then["hosts"][host] == now["hosts"][host]
                for host in hosts_used(run)
            )
        return False
