"""mr-master"""

import os
from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command
from unixmr.cli.here import check_built_ins
from unixmr.cli.options import MAX_PARTS, PATH, Options, converted, option, parse_duration
from unixmr.cli.reading import access_from
from unixmr.host.errors import UsageError
from unixmr.host.specs import Plan, Shuffle, Stage, is_built_in
from unixmr.host.system.environment import given_environment, locale_of
from unixmr.master.datasets import copies_for
from unixmr.master.invocation import run_job
from unixmr.plan.job import NOT_ON_SPARK, Common, Job, Rules, Supervision, check_report_path
from unixmr.plan.sealing.snapshot import arrival_name
from unixmr.transports.hosts import LOCAL, HostSpec, read_hosts


def _parse_reducers(text: str) -> int | str:
    if text.lower() == "auto":
        return "auto"
    if not (text.isascii() and text.isdigit() and len(text) < 9 and int(text) <= MAX_PARTS):
        raise UsageError(f"{text!r} is neither auto nor a number from 0 to {MAX_PARTS}")
    return int(text)


_command, _duration = converted(shared.parse_command), converted(parse_duration)


@command("mr-master")
@click.argument("hosts_file", metavar="[HOSTS]", required=False, type=PATH)
@option(
    "-m",
    "--mapper",
    metavar="CMD",
    shell_complete=shared.complete_command,
    callback=_command,
    help="Pass each split through CMD.",
)
@option(
    "-r",
    "--reducer",
    metavar="CMD",
    shell_complete=shared.complete_command,
    callback=_command,
    help="Pass the sorted lines through CMD, or through @sum, @count, @min, @max, @mean,"
    " @distinct or @uniq. Default: print them.",
)
@shared.combiner
@shared.per_key
@shared.inputs
@option(
    "-o",
    "--output",
    type=PATH,
    metavar="DIR",
    help="Write the parts into this new folder. Default: print them in order.",
)
@shared.overwrite
@shared.replicas
@option(
    "-R",
    "--reducers",
    metavar="N|auto",
    callback=converted(_parse_reducers),
    help="How many reducers; 0 only maps. Default: 1 for a command, else auto.",
)
@option(
    "--partition",
    type=click.Choice(["range", "hash"], case_sensitive=False),
    default="range",
    help="range: the parts, in order, are the sorted whole (default). hash: XXH64(key) mod N.",
)
@shared.order
@shared.split_size
@shared.framing
@option(
    "--newer-than",
    metavar="AGE",
    callback=_duration,
    help="Skip input files that have not changed for AGE, such as 2d.",
)
@option(
    "--file",
    "files",
    multiple=True,
    type=PATH,
    metavar="PATH",
    help="Send this file or folder with the scripts. May be repeated.",
)
@option(
    "--env",
    "variables",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=converted(shared.parse_variable),
    help="A variable for tasks; without a value, yours. May be repeated.",
)
@option(
    "--setup",
    metavar="SHELL",
    callback=_command,
    help="Run this once a host; tasks inherit the environment that it leaves.",
)
@shared.ok_status
@option(
    "-j",
    "--slots",
    type=click.IntRange(1),
    metavar="N",
    help="Tasks at a time on a host. Default: its usable cores, within its memory.",
)
@shared.memory
@shared.scratch
@option("--nice", is_flag=True, help="Run tasks at low CPU and I/O priority.")
@option(
    "--attempts",
    type=click.IntRange(1),
    default=4,
    metavar="N",
    help="Fail the job when a task has failed N times. Default: 4.",
)
@option(
    "--skip-bad",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Set aside up to N input records that make the mapper fail.",
)
@option(
    "--task-timeout",
    metavar="TIME",
    callback=_duration,
    help="Stop and retry a task that runs longer than this.",
)
@option(
    "--host-timeout",
    metavar="TIME",
    default="15",
    callback=_duration,
    help="Count a host as lost after this much silence. Default: 15 seconds.",
)
@option("--no-backup-tasks", is_flag=True, help="Never run a slow task a second time elsewhere.")
@option(
    "--allow-missing",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Go on without the own files of up to N hosts that are down, and exit 3.",
)
@option(
    "--resume", is_flag=True, help="Reuse what this job's last run finished, if it was cut short."
)
@shared.access
@option("--no-listen", is_flag=True, help="Open no ports: send all data through the logins.")
@option("--slurm", is_flag=True, help="Run on the nodes of the current Slurm allocation.")
@option("--spark", metavar="MASTER", help="Run on Spark, such as spark://HOST:7077 or yarn.")
@option("--check", is_flag=True, help="Run nothing; show whether each host could run the job.")
@option("--report", type=PATH, metavar="FILE", help="Describe the job in a .json or .html file.")
@option("-v", "--verbose", is_flag=True, help="Log each event and task command.")
@option("-q", "--quiet", is_flag=True, help="Show no progress, summary or warnings.")
def main(**options: Any) -> int:
    """Print what `cat INPUT | MAPPER | LC_ALL=C sort | REDUCER` prints, using all cores of this
    machine or of the hosts in the file HOSTS."""
    if options["spark"] == "":
        raise UsageError("--spark needs a master, such as spark://HOST:7077")
    if options["spark"] and (refused := shared.given_options(*NOT_ON_SPARK, "check")):
        raise UsageError(f"{refused[0]} means nothing with --spark")
    job = _job(options)
    if options["check"]:
        from unixmr.master.check import check

        check(job)
        return 0
    if not options["mapper"]:
        raise UsageError("give a mapper with -m; `-m cat` passes the input on as it is")
    if "-" in job.common.inputs and os.isatty(0):
        raise UsageError("stdin is a terminal; name the input with -i, or pipe it in")
    if options["spark"]:
        from unixmr.spark.driver import run_on_spark

        return run_on_spark(job, options["spark"])
    return run_job(job)


def _shuffle(options: Options) -> Shuffle | None:
    parts, reducer, combiner = options["reducers"], options["reducer"], options["combiner"]
    order, has_command = shared.order_from(options), reducer and not is_built_in(reducer)
    if options["partition"] == "hash":
        if parts in (None, "auto", 0):
            raise UsageError("--partition hash needs a number of reducers, as in -R 8")
        order = order.hashed(parts)
    if options["per_key"] and not has_command:
        raise UsageError("--per-key needs a command as the reducer")
    if parts == 0:
        if unused := shared.given_options("reducer", "combiner", "keys"):
            raise UsageError(f"-R 0 only maps, and would leave {unused[0]} unused")
        return None
    if parts is None and has_command and not options["per_key"]:
        parts = 1  # Only then are `wc -l` and a top ten right.
    if is_built_in(combiner) and combiner == reducer:
        combiner = None  # It combines by itself, and in the right way.
    if combiner in ("@mean", "@distinct"):
        raise UsageError(f"{combiner} cannot be a combiner: the result would depend on the splits")
    return Shuffle(order, None if parts == "auto" else parts, combiner, reducer, options["per_key"])


def _plan(options: Options) -> Plan:
    if is_built_in(options["mapper"]):
        raise UsageError("built-ins are reducers; give a command to map with")
    stages = [Stage(mapper=options["mapper"])]
    if shuffle := _shuffle(options):
        stages.append(Stage(shuffle))
    plan = shared.spec_from(
        Plan,
        options,
        stages=tuple(stages),
        framing=shared.framing_from(options),
        locale=locale_of(given_environment()),
        variables={name: value for name, value in options["variables"] if value is not None},
    )
    check_built_ins(plan)
    return plan


def _hosts(options: Options) -> list[HostSpec]:
    if options["slurm"]:
        if other := shared.given_options("hosts_file", "rsh", "ssh_config"):
            raise UsageError(
                f"--slurm takes its hosts from the allocation, and cannot use {other[0]}"
            )
        from unixmr.transports.slurm import allocation

        return [spec._replace(slots=options["slots"] or spec.slots) for spec in allocation()]
    shared.refuse_without(options, "hosts_file", "a hosts file", "replicas")
    hosts = read_hosts(options["hosts_file"]) if options["hosts_file"] else []
    return [*hosts, HostSpec(LOCAL)] if all(spec.runs_nothing for spec in hosts) else hosts


def _job(options: Options) -> Job:
    shared.refuse_without(options, "output", "-o DIR", "replicas")
    if options["output"] == "":
        raise UsageError("-o needs a folder's name")
    plan, hosts = _plan(options), _hosts(options)
    if plan.shuffles and all(spec.reduce is False for spec in hosts):
        raise UsageError("every host has reduce=no, so none could reduce; add one, such as `:`")
    if options["replicas"]:
        copies_for(options["replicas"], hosts)
    check_report_path(options["report"], options["output"])
    common = shared.spec_from(
        Common,
        options,
        inputs=options["inputs"] or ("-",),
        side_files=[(arrival_name(path), path) for path in options["files"]],
        sent_variables=[name for name, value in options["variables"] if value is None],
        verbosity=-1 if options["quiet"] else int(options["verbose"]),
    )
    supervision = shared.spec_from(Supervision, options, hosts=hosts, rsh=access_from(options).rsh)
    return Job(plan, common, shared.spec_from(Rules, options), supervision)
