"""Runs a pipeline's rounds as jobs, and its stretches around them.

A round stays open until all that follows it has succeeded. So the first one holds the output
folder, and keeps its maps for --resume if a later one fails.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from unixmr.journal.ledger import Ledger
from unixmr.master.invocation import JobIO
from unixmr.outputs.outlet import Outlet
from unixmr.pipeline.arranging import ONCE, Arrangement, Round, arranged
from unixmr.pipeline.kinds import PipeStage
from unixmr.pipeline.rounds import Once
from unixmr.pipeline.stdin import Stdin
from unixmr.pipeline.stretch import Stretch, steps_for
from unixmr.pipeline.stretch_outlet import StretchOutlet
from unixmr.plan.job import Job
from unixmr.runtime.errors import Error, NeedsWholeStream
from unixmr.runtime.sources.discovery import STDIN_NAMES, InputFile, find_each
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.specs import Stage
from unixmr.runtime.system.disk import TempFolder, opened
from unixmr.runtime.system.pipes import enlarge, read_chunks

PASSING_ON = Round((Stage(),), [], [])


class Wait(NamedTuple):
    """How long a stretch has held up the rest."""

    seconds: float
    commands: list[Once]


class Piping(NamedTuple):
    """Some last stages of a line, with their input and output."""

    job: Job  # All but its stages.
    stages: list[PipeStage]
    stdin: Stdin
    stdout: int = 1  # Unless the job has -o.
    printed: int = 0  # Bytes that an earlier try has printed already.
    is_a_later_round: bool = False


def has_inputs(job: Job) -> bool:
    return list(job.common.inputs) != ["-"]


def job_for(template: Job, arrangement: Arrangement, round: Round) -> Job:
    framing = template.plan.framing._replace(boundaries=round.boundaries)
    plan = template.plan._replace(
        stages=round.stages, framing=framing, file_ending=arrangement.file_ending
    )
    inputs = arrangement.files or template.common.inputs
    job = template._replace(plan=plan, common=template.common._replace(inputs=inputs))
    if arrangement.placements and arrangement.placements[0].where != ONCE:
        return job
    return _without_keeping(job)  # Its maps only pass the input on.


def _without_keeping(job: Job) -> Job:
    return job._replace(rules=job.rules._replace(incremental=False))


def _for_a_later_round(job: Job) -> Job:
    """Without the options that speak of the line's input and output."""
    return _without_keeping(job)._replace(
        plan=job.plan._replace(framing=Framing(), with_filename=False),
        common=job.common._replace(inputs=("-",), output=None),
        supervision=job.supervision._replace(newer_than=None, skip_bad=0, report=None),
    )


def _named_files(job: Job) -> list[InputFile]:
    """Those on this machine."""
    names = [name for name in job.common.inputs if name not in STDIN_NAMES]
    files = [file for listing in find_each(names) for file in listing or ()]
    return files if len(names) == len(job.common.inputs) else [InputFile("stream", "-", "-")]


class PipelineRun:
    """As a context manager, it ends the commands that still run."""

    def __init__(
        self, environment: Mapping[str, str], temp: TempFolder, run_job: Callable[[Job, JobIO], int]
    ) -> None:
        self._environment, self._temp, self._run_job = environment, temp, run_job
        self._cleanup = contextlib.ExitStack()
        self.ledgers: list[Ledger] = []  # Of the rounds, in order.
        self.status = 0  # As bash would give it, if no stage fails.
        self.waits: list[Wait] = []
        self.warnings: list[str] = []

    def __enter__(self) -> "PipelineRun":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, piping: Piping, joins_files: bool = False) -> int:
        """`joins_files` is as for `arranged`."""
        job, stages, stdin, _, printed, _ = piping
        arrangement = arranged(stages, has_inputs(job), stdin.size_for_bash, joins_files)
        first, rounds = arrangement.first, arrangement.rounds
        for commands in (first, *(round.then for round in rounds)):
            steps_for(commands, self._environment, self._temp)  # Names a missing program now.
        framing = job.plan.framing
        if (
            first
            and (framing.is_the_users_choice or framing.sample or job.plan.with_filename)
            and joins_files
        ):
            raise Error(f"`{first[0].text}` must run once on this input; name that with -i")
        if job.rules.incremental and (first_place := arrangement.placements[0]).where == ONCE:
            self.warnings.append(
                f"no kept map was used, since `{first_place.text}` ran once: {first_place.why}"
            )
        if first and not (rounds or job.common.output or job.supervision.report):
            return self._leave_it_to_bash(piping, first + _skipping(printed))
        if first:
            output = Stdin(None, self._output_of(first, job, stdin))
            rest = Piping(
                _without_keeping(job), stages[len(first) :], output, piping.stdout, printed
            )
            return self.run(rest, joins_files)

        round = rounds[0] if rounds else PASSING_ON
        own = job_for(job, arrangement, round)
        outlet = self._outlet(piping, round, may_begin_again=own.plan.may_need_whole_stream)
        feed = None if has_inputs(own) else stdin.as_feed()
        # Later rounds end first.
        job_io = JobIO(feed, outlet, partial(self.ledgers.insert, 0), piping.is_a_later_round)
        if round.ends_in_grep:
            job_io = job_io._replace(on_no_match=partial(self._take_status, 1))
        try:
            return self._run_job(own, job_io)
        except NeedsWholeStream:
            has_run_commands = isinstance(outlet, StretchOutlet) and outlet.has_started
            is_piped = has_inputs(own) and any(f.kind == "stream" for f in _named_files(own))
            if joins_files or has_run_commands or is_piped or not stdin.rewind():
                raise
            del self.ledgers[:1]
            printed += outlet.passed if outlet and not outlet.has_commands else 0
            return self.run(piping._replace(printed=printed), joins_files=True)
        finally:
            if isinstance(outlet, StretchOutlet):
                self.waits.append(Wait(outlet.waited, round.then))

    def _take_status(self, status: int) -> None:
        self.status = status

    def _stretch(self, commands: list[Once], job: Job) -> Stretch:
        steps = steps_for(commands, self._environment, self._temp)
        deciding = next((n for n, once in enumerate(commands) if once.gives_the_status), None)
        on_status = {} if deciding is None else {deciding: self._take_status}
        stretch = Stretch(steps, self._environment, job.plan.ok_statuses, on_status)
        self._cleanup.callback(stretch.end)
        return stretch

    def _leave_it_to_bash(self, piping: Piping, commands: list[Once]) -> int:
        began, stretch = time.monotonic(), self._stretch(commands, piping.job)
        piping.stdin.start_into(stretch, piping.stdout)
        stretch.wait()
        self.waits.append(Wait(time.monotonic() - began, commands))
        return 0

    def _output_of(self, commands: list[Once], job: Job, stdin: Stdin) -> Iterator[bytes]:
        source, sink = os.pipe()
        enlarge(source)
        stdin.start_into(stretch := self._stretch(commands, job), sink)
        os.close(sink)
        waited, since = 0.0, time.monotonic()
        for chunk in read_chunks(source):
            waited += time.monotonic() - since
            yield chunk
            since = time.monotonic()
        stretch.wait()
        self.waits.append(Wait(waited + time.monotonic() - since, commands))

    def _new_file(self) -> tuple[str, int]:
        path = self._temp.new_path()
        self._cleanup.callback(os.close, fd := os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
        return path, fd

    def _outlet(self, piping: Piping, round: Round, may_begin_again: bool) -> Outlet | None:
        """None where the parts go into the job's folder as they are."""
        job, stdout, result = piping.job, piping.stdout, None
        commands = round.then + _skipping(piping.printed)
        if round.rest:
            commands = round.then or [Once("cat")]
        if not commands:
            return None if job.common.output else Outlet(stdout)
        if job.common.output:
            result, stdout = self._new_file()
        between, its_stdout = self._new_file() if round.rest else ("", stdout)

        def run_the_rest() -> str | None:
            if round.rest:
                with opened(between) as fd:
                    later = _for_a_later_round(job)
                    self.run(Piping(later, round.rest, Stdin(fd), stdout, piping.printed, True))
            return result

        lines = commands[0].wanted_lines
        hold = (sys.maxsize if lines is None else lines) if may_begin_again else 0
        return StretchOutlet(self._stretch(commands, job), its_stdout, run_the_rest, hold)


def _skipping(printed: int) -> list[Once]:
    """A line that begins again prints the same, up to where it stopped."""
    return [Once(f"tail -c +{printed + 1}")] if printed else []
