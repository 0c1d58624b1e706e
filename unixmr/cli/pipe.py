"""mr-pipe"""

import os
import re
from typing import Any

import click

from unixmr.cli import job_options
from unixmr.cli import options as shared
from unixmr.cli.command import command
from unixmr.cli.help import under
from unixmr.cli.options import PATH, option
from unixmr.plan.job import SMALL_INPUT
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import Stage
from unixmr.runtime.system.environment import locale_of


@command("mr-pipe")
@click.argument("line", metavar="'LINE' | -f SCRIPT", required=False)
@job_options.hosts_file
@under(
    "Common options",
    option(
        "-f",
        "--script",
        type=PATH,
        metavar="SCRIPT",
        help="Run this bash script, or with - that on stdin, in place of a LINE. Its arguments follow a --.",
    ),
    job_options.input_and_output,
    option(
        "--explain", is_flag=True, help="Run nothing; show where each stage would run, and why."
    ),
)
@under("Reading the input", job_options.reading)
@job_options.by_file
@job_options.surroundings
@job_options.keeping
@job_options.hosts
@job_options.resources
@job_options.faults
@job_options.telling
def main(**options: Any) -> int:
    """Print what bash prints for the pipeline LINE, with LC_COLLATE=C and LC_NUMERIC=C, using all
    cores of this machine or of the hosts in the file HOSTS.

    \b
      mr-pipe 'cut -d" " -f7 | sort | uniq -c | sort -rn | head' < access.log
      mr-pipe -H 'web[1-4]' -i '*:access.log' 'mr-map -j auto ./parse | sort -u'
      mr-pipe -f nightly.sh hosts.txt -- /logs/today

    Known commands are spread, and so are yours in mr-map -j auto and mr-reduce -j auto. Any other
    stage runs once, on this machine.
    """
    source: bytes | None = None
    arguments: list[str] = []
    if options["script"] is not None:
        from unixmr.cli.pipe_scripts import take_script

        source, arguments = take_script(options)
    elif options["line"] is None:
        raise UsageError("give a line in quotes, or a script with -f")
    elif not options["line"].strip():
        raise UsageError("the line is empty")
    plan = job_options.plan_from(options, Stage())
    given_locale = locale_of(plan.variables)
    plan = plan._replace(
        locale=_with_plain_order((plan.locale or {}) | given_locale),
        variables={
            name: value for name, value in plan.variables.items() if name not in given_locale
        },
        pack=not plan.first.framing.header and not options["each_file"],
        is_one_stream=not options["each_file"],
    )
    job = job_options.job_from(options, plan, "mr-pipe")
    if source is not None:
        from unixmr.cli.pipe_scripts import run_or_explain

        return run_or_explain(job, source, arguments, options)
    # Any other option asks for something that only a job can do.
    may_skip_the_job = not shared.given_options(
        *options.keys() - {"line", "inputs", "quiet", "hosts_file"}
    )
    may_skip_the_job &= not options["hosts_file"]
    if not options["explain"] and not (
        may_skip_the_job and job.reads_stdin_alone and 0 < os.fstat(0).st_size <= SMALL_INPUT
    ):
        job_options.warm_up(job, options)
    from unixmr.cli import pipe_actions
    from unixmr.plan.pipeline import plan_line
    from unixmr.plan.small_input import as_one_serial_stage, small_input_of

    line = plan_line(options["line"], job)
    pipe_actions.refuse_misfits(line)
    if options["explain"]:
        pipe_actions.explain(line)
        return 0
    if line.is_all_serial and not any(options[name] for name in ("output", "report", "check")):
        return pipe_actions.run_in_bash(line.job)
    if may_skip_the_job and (inputs := small_input_of(line)) is not None:
        return pipe_actions.run_in_bash(as_one_serial_stage(options["line"], line.job), inputs)
    return job_options.run(line.job, options)


def _with_plain_order(locale: dict[str, str]) -> dict[str, str]:
    """Sets LC_COLLATE and LC_NUMERIC to C. LC_ALL would override them, so its value moves to the
    other categories, where it still overrides a LANG that a stage sets."""
    if re.fullmatch(r"(?i)C|POSIX|C\.UTF-?8", locale.get("LC_ALL", "")):
        return locale
    if everything := locale.pop("LC_ALL", ""):
        locale = {name: value for name, value in locale.items() if name == "TZ"}
        locale |= dict.fromkeys(
            ["LANG", "LC_CTYPE", "LC_TIME", "LC_MESSAGES", "LC_MONETARY"], everything
        )
    return locale | {"LC_COLLATE": "C", "LC_NUMERIC": "C"}
