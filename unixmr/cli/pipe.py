"""mr-pipe"""

import time
from functools import partial
from typing import Any

import click

from unixmr.cli import job_options
from unixmr.cli.command import command, print_chunks, say
from unixmr.cli.here import check_built_ins
from unixmr.cli.options import option
from unixmr.history.ledger import joined
from unixmr.history.recorder import shows_a_summary
from unixmr.history.summary import summary_lines
from unixmr.host.errors import Error, UsageError
from unixmr.host.specs import Stage
from unixmr.host.system.disk import TempFolder
from unixmr.host.system.environment import given_environment, locale_of, with_locale
from unixmr.host.system.scratch import own_scratch
from unixmr.master.invocation import Ends, ledger_of_refusal, report, run_job
from unixmr.pipeline.arranging import Arrangement, arranged
from unixmr.pipeline.explaining import advice_on, explanation
from unixmr.pipeline.kinds import Unknown, classified
from unixmr.pipeline.reading import check_syntax, stages_of
from unixmr.pipeline.running import PASSING_ON, PipelineRun, Piping, has_inputs, job_for
from unixmr.pipeline.stdin import Stdin
from unixmr.plan.job import Job


@command("mr-pipe")
@click.argument("line", metavar="'LINE'")
@job_options.hosts_file
@job_options.input_and_output
@option("--explain", is_flag=True, help="Run nothing; show where each stage would run, and why.")
@job_options.reading
@job_options.surroundings
@job_options.resources
@job_options.faults
@job_options.hosts
@job_options.telling
def main(**options: Any) -> int:
    """Print what bash prints for the pipeline LINE, with LC_COLLATE=C and LC_NUMERIC=C, using all
    cores of this machine or of the hosts in the file HOSTS."""
    if not options["line"].strip():
        raise UsageError("the line is empty")
    plan = job_options.plan_from(options, (Stage(),))
    locale = _with_plain_order(locale_of(given_environment() | plan.variables))
    environment = with_locale(given_environment() | plan.variables, locale)
    variables = {
        name: environment[name] for name in plan.variables.keys() - locale_of(plan.variables)
    }
    plan = plan._replace(
        locale=locale, variables=dict(sorted(variables.items())), pack=not plan.framing.header
    )
    job = job_options.job_from(options, plan._replace(is_one_stream=True), "mr-pipe")

    stages = [classified(text, environment) for text in stages_of(options["line"])]
    if any(isinstance(stage.kind, Unknown) for stage in stages):
        check_syntax(options["line"])
    stdin = Stdin(0)
    arrangement = arranged(stages, has_inputs(job), stdin.size_for_bash, frozenset())
    jobs = [job_for(job, arrangement, round) for round in arrangement.rounds or [PASSING_ON]]
    _refuse_misfits(jobs, arrangement)
    if options["explain"]:
        print_chunks(f"{line}\n".encode() for line in explanation(arrangement.verdicts))
        return 0
    if options["check"]:
        from unixmr.master.check import check

        for own in jobs:
            check(own)
        return 0
    return _run(Piping(job, stages, stdin), environment, options["spark"])


def _with_plain_order(locale: dict[str, str]) -> dict[str, str]:
    """LC_ALL would override the two, so it becomes LANG."""
    if locale.get("LC_ALL") in ("C", "POSIX"):
        return locale
    if everything := locale.pop("LC_ALL", ""):
        locale = {name: value for name, value in locale.items() if name == "TZ"}
        locale["LANG"] = everything
    return locale | {"LC_COLLATE": "C", "LC_NUMERIC": "C"}


def _refuse_misfits(jobs: list[Job], arrangement: Arrangement) -> None:
    for job in jobs:
        check_built_ins(job.plan)
        job_options.check_reducers(job)
    first, rounds = jobs[0], arrangement.rounds
    if first.rules.replicas and rounds and rounds[0].then:
        raise UsageError("--replicas needs a line that ends on the hosts, not in a stage run once")
    mappers, framing = first.plan.stages[0].mappers, first.plan.framing
    if framing.header and (arrangement.first or not mappers or mappers[0].is_known):
        raise UsageError("--header needs a line that starts with mr-map -j auto")
    if framing.skip_header and arrangement.first:
        raise UsageError("--skip-header needs the input to be named with -i, for this line")


def _run_on_spark(master: str, job: Job, ends: Ends) -> int:
    from unixmr.spark.driver import run_on_spark

    return run_on_spark(job, master, ends)


def _run(piping: Piping, environment: dict[str, str], spark: str | None) -> int:
    job, began = piping.job, time.monotonic()
    with (
        TempFolder(own_scratch(job.common.scratch)) as temp,
        PipelineRun(environment, temp, partial(_run_on_spark, spark) if spark else run_job) as run,
    ):
        try:
            status = run.run(piping)
        except (Error, OSError) as error:
            if not run.ledgers:
                run.ledgers.append(ledger_of_refusal(job, error))
            raise
        finally:
            if run.ledgers:
                report(job, joined(run.ledgers))
    lines = list(summary_lines(joined(run.ledgers))) if run.ledgers else []
    lines += (f"  {line}" for line in advice_on(run.waits, time.monotonic() - began))
    if lines and shows_a_summary(job.common.verbosity, bool(job.common.output)):
        say(job.program, "\n".join(lines).lstrip())
    return status
