"""What mr-pipe does with its line: refuses, explains, checks or runs it."""

import contextlib
import time
from functools import partial

from unixmr.cli.command import print_chunks, say
from unixmr.cli.job_options import check_plan
from unixmr.cli.options import given_options
from unixmr.journal.ledger import joined
from unixmr.journal.recorder import shows_a_summary
from unixmr.master.invocation import JobIO, ledger_of_refusal, report, run_job
from unixmr.pipeline.arranging import ONCE, arranged
from unixmr.pipeline.kinds import Unknown, classified
from unixmr.pipeline.reading import check_syntax, stages_of
from unixmr.pipeline.running import PASSING_ON, PipelineRun, Piping, has_inputs, job_for
from unixmr.pipeline.stdin import Stdin
from unixmr.plan.job import Job
from unixmr.runtime.errors import Error, UsageError
from unixmr.runtime.system.environment import given_environment, with_locale
from unixmr.runtime.system.scratch import JobFolder, own_scratch


def _run_on_spark(master: str, job: Job, job_io: JobIO) -> int:
    from unixmr.spark.driver import run_on_spark

    return run_on_spark(job, master, job_io)


class PipeCommand:
    def __init__(self, line: str, job: Job) -> None:
        self._environment = with_locale(
            given_environment() | job.plan.variables, job.plan.locale or {}
        )
        stages = [classified(text, self._environment) for text in stages_of(line)]
        last = -2 if len(stages) > 1 and stages[-1].text.startswith("cat >") else -1
        stages[last] = stages[last]._replace(gives_the_status=True)
        if any(isinstance(stage.kind, Unknown) for stage in stages):
            check_syntax(line)
        if stages[0].files:
            job = job._replace(inputs_as_written=stages[0].text)
        self._piping = Piping(job, stages, stdin := Stdin(0))
        self._arrangement = arranged(stages, has_inputs(job), stdin.size_for_bash, False)
        rounds = self._arrangement.rounds or [PASSING_ON]
        self._jobs = [job_for(job, self._arrangement, round) for round in rounds]
        self._refuse_misfits()

    def _refuse_misfits(self) -> None:
        for job in self._jobs:
            check_plan(job)
        job, (first, rounds, *_) = self._jobs[0], self._arrangement
        if job.rules.replicas and rounds and (rounds[0].then or rounds[0].rest):
            raise UsageError(
                "--replicas needs a line with no stage that runs once after the hosts'"
            )
        mappers, framing = job.plan.stages[0].mappers, job.plan.framing
        text, where, why, _ = self._arrangement.placements[0]
        if self._piping.job.rules.incremental and where == ONCE:
            raise UsageError(f"--incremental has no maps to keep: `{text}` runs once, as {why}")
        if framing.header and (first or not mappers or mappers[0].is_known):
            raise UsageError("--header needs a line that starts with mr-map -j auto")
        for option in given_options("skip_header", "sample", "with_filename") if first else ():
            raise UsageError(f"{option} needs the input to be named with -i, for this line")

    def explain(self) -> int:
        from unixmr.pipeline.explaining import explanation

        print_chunks(f"{line}\n".encode() for line in explanation(self._arrangement.placements))
        return 0

    def check(self) -> int:
        from unixmr.master.check import check

        for job in self._jobs:
            check(job)
        return 0

    def run(self, spark: str | None) -> int:
        job, began = self._piping.job, time.monotonic()
        run_round = partial(_run_on_spark, spark) if spark else run_job
        with (
            contextlib.closing(JobFolder(own_scratch(job.common.scratch))) as scratch,
            PipelineRun(self._environment, scratch.temp, run_round) as run,
        ):
            try:
                status = run.run(self._piping)
            except (Error, OSError) as error:
                if not run.ledgers:
                    run.ledgers.append(ledger_of_refusal(job, error))
                raise
            finally:
                if run.ledgers:
                    report(job, joined(run.ledgers))
        for warning in run.warnings if job.common.verbosity >= 0 else ():
            say(job.program, warning)
        if shows_a_summary(job.common.verbosity, bool(job.common.output)):
            from unixmr.journal.summary import summary_lines
            from unixmr.pipeline.explaining import advice_on

            lines = list(summary_lines(joined(run.ledgers))) if run.ledgers else []
            lines += (f"  {line}" for line in advice_on(run.waits, time.monotonic() - began))
            if lines:
                say(job.program, "\n".join(lines).lstrip())
        return status or (0 if job.common.output else run.status)
