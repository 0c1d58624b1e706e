"""The options that mr-master and mr-pipe share, and the job that they describe."""

import os

import click

from unixmr.cli import options as shared
from unixmr.cli.help import under
from unixmr.cli.options import (
    PATH,
    Options,
    access_from,
    check_built_ins,
    converted,
    group,
    option,
    parse_duration,
    refuse_url,
)
from unixmr.cli.usage_advice import glob_advice, hosts_file_among
from unixmr.plan.job import (
    NOT_ON_SPARK,
    ClusterOptions,
    CommonOptions,
    Job,
    ResultOptions,
    arrival_name,
    check_report_path,
    stage_inputs,
)
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import Plan, Shuffle, Stage, map_and_reduce
from unixmr.runtime.system.environment import given_environment, locale_of
from unixmr.runtime.text import quoted
from unixmr.transports.hosts import LOCAL, HostSpec, lines_of_lists, parse_hosts, read_hosts

_duration = converted(parse_duration)

_CONFLICTS = {
    "each_file": ("split_size", "pack", "whole_files"),
    "tag": ("pack", "with_filename"),
    "same_names": ("pack", "replicas", "sample"),
    "input_command": ("keep_header", "whole_files"),
}

hosts_file = click.argument("hosts_file", metavar="[HOSTS]", nargs=-1, type=PATH)
input_and_output = group(
    shared.inputs,
    option(
        "--input-command",
        metavar="CMD",
        callback=converted(shared.parse_command),
        help="Take what CMD prints on each host as that host's input, as of 'journalctl -u app'.",
    ),
    option(
        "-o",
        "--output",
        type=PATH,
        metavar="DIR",
        help="Write the parts into this new folder, or s3://BUCKET/PREFIX. Default: print them in order.",
    ),
    shared.overwrite,
    option(
        "-H",
        "--hosts",
        "host_lists",
        multiple=True,
        metavar="LIST",
        help="Run on these hosts, such as 'web[1,3-4],db1' or 'web1 db1', in place of a hosts file.",
    ),
    option(
        "--sample",
        type=click.IntRange(1),
        metavar="N",
        help="Try the job on the first N records of each input file, and print the result.",
    ),
)
reading = group(
    shared.split_size,
    shared.framing,
    option(
        "--newer-than",
        metavar="AGE",
        callback=_duration,
        help="Skip input files that have not changed for AGE, such as 2d.",
    ),
    option(
        "--with-filename",
        is_flag=True,
        help="Put [HOST:]PATH and a tab before each line of the input.",
    ),
)
by_file = under(
    "Keeping files apart",
    option(
        "--each-file",
        is_flag=True,
        help="Run the mapper or the line once for each input file, unpacked and uncut, where it lies.",
    ),
    option("--tag", is_flag=True, help="Put [HOST:]PATH and a tab before each line of the output."),
    option(
        "--same-names",
        is_flag=True,
        help="With -o: write one file for each input file, with its name and its packing.",
    ),
)

surroundings = under(
    "What scripts need",
    option(
        "--file",
        "files",
        multiple=True,
        type=PATH,
        metavar="PATH",
        help="Send this file or folder with the scripts. May be repeated.",
    ),
    option(
        "--env",
        "variables",
        multiple=True,
        metavar="NAME[=VALUE]",
        callback=converted(shared.parse_variable),
        help="A variable for tasks; without a value, yours. May be repeated.",
    ),
    option(
        "--setup",
        metavar="SHELL",
        callback=converted(shared.parse_command),
        help="Run this once a host; tasks inherit the environment that it leaves.",
    ),
    shared.ok_status,
)
resources = under(
    "Resources",
    option(
        "-j",
        "--slots",
        type=click.IntRange(1),
        metavar="N",
        help="Tasks at a time on a host. Default: its usable cores, within its memory.",
    ),
    shared.memory,
    shared.scratch,
    option(
        "--nice",
        is_flag=True,
        help="Run tasks at the lowest CPU priority, and in the idle I/O class.",
    ),
)
faults = under(
    "Faults",
    option(
        "--attempts",
        type=click.IntRange(1),
        default=4,
        metavar="N",
        help="Fail the job when a task has failed N times. Default: 4.",
    ),
    option(
        "--skip-bad",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Set aside up to N input records that make the mapper fail.",
    ),
    option(
        "--task-timeout",
        metavar="TIME",
        callback=_duration,
        help="Stop and retry a task that runs longer than this.",
    ),
    option(
        "--host-timeout",
        metavar="TIME",
        default="15",
        callback=_duration,
        help="Count a host as lost after this much silence. Default: 15 seconds.",
    ),
    option(
        "--no-backup-tasks", is_flag=True, help="Never run a slow task a second time elsewhere."
    ),
    option(
        "--allow-missing",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Go on without the own input of up to N hosts that are down or cannot read it, and exit 3.",
    ),
    option(
        "--resume",
        is_flag=True,
        help="Reuse what this job finished last time, if it was cut short.",
    ),
)
keeping = under(
    "Repeated jobs",
    option(
        "--incremental",
        is_flag=True,
        help="Keep each map's result, and next time map only the input that is new.",
    ),
    option(
        "--keep-at-most",
        metavar="SIZE",
        callback=converted(shared.parse_size),
        help="The most that --incremental keeps on a host. Default: 10G, or a tenth of its disk.",
    ),
)
hosts = under(
    "Hosts",
    shared.access,
    option("--no-listen", is_flag=True, help="Open no ports: send all data through the logins."),
    option("--slurm", is_flag=True, help="Run on the nodes of the current Slurm allocation."),
    option("--spark", metavar="MASTER", help="Run on Spark, such as spark://HOST:7077 or yarn."),
    shared.replicas,
    option("--check", is_flag=True, help="Run nothing; show whether each host could run the job."),
)
telling = under(
    "Progress",
    option(
        "--report", type=PATH, metavar="FILE", help="Describe the job in a .json or .html file."
    ),
    option("-v", "--verbose", is_flag=True, help="Log each event and task command."),
    option("-q", "--quiet", is_flag=True, help="Show no progress, summary or warnings."),
)


def plan_from(options: Options, first: Stage, *shuffles: Shuffle) -> Plan:
    first = first._replace(
        framing=shared.framing_from(options), with_filename=options["with_filename"]
    )
    return shared.spec_from(
        Plan,
        options,
        stages=map_and_reduce(first, *shuffles),
        locale=locale_of(given_environment()),
        variables={name: value for name, value in options["variables"] if value is not None},
    )


def _named_hosts(options: Options) -> list[HostSpec]:
    path = options["hosts_file"]
    if path and options["host_lists"]:
        advice = glob_advice(options["inputs"], path) or "give either -H or a hosts file"
        raise UsageError(f"{quoted(path)} would be a hosts file beside -H; {advice}")
    if options["host_lists"]:
        if not (hosts := parse_hosts(lines_of_lists(options["host_lists"]), "-H")):
            raise UsageError("-H names no host")
        return hosts
    try:
        return read_hosts(path) if path else []
    except UsageError as error:
        advice = glob_advice(options["inputs"], path)
        advice = advice if options["inputs"] else "input is given with -i"
        advice = "a script's arguments follow a --" if options.get("script") else advice
        raise (
            UsageError(f"{error}\n  It is read as the hosts file; {advice}") if advice else error
        ) from None


def _hosts(options: Options) -> list[HostSpec]:
    named_file = ["HOSTS"] if options["hosts_file"] else []
    if options["slurm"]:
        if other := shared.given_options("host_lists", "rsh", "ssh_config") + named_file:
            raise UsageError(
                f"--slurm takes its hosts from the allocation, and cannot use {other[0]}"
            )
        from unixmr.transports.slurm import allocation

        return allocation()
    if not (hosts := _named_hosts(options)) and options["replicas"]:
        raise UsageError("--replicas needs a hosts file, or -H")
    return [*hosts, HostSpec(LOCAL)] if all(spec.runs_nothing for spec in hosts) else hosts


def warm_up(job: Job, options: Options) -> None:
    """Forks the local worker early. Call it before the master's own code is imported."""
    is_a_host = any(spec.is_local for spec in job.cluster_options.hosts)
    if is_a_host and not options["spark"] and not options["check"]:
        from unixmr.transports.local import fork_ahead

        fork_ahead()


def check_plan(job: Job) -> None:
    check_built_ins(job.plan)
    if job.plan.shuffles and all(spec.reduce is False for spec in job.cluster_options.hosts):
        raise UsageError("every host has reduce=no, so none could reduce; add one, such as `:`")


def job_from(options: Options, plan: Plan, program: str) -> Job:
    options["hosts_file"] = hosts_file_among(options["hosts_file"], options["inputs"])
    for name, others in _CONFLICTS.items():
        for other in shared.given_options(*others) if options.get(name) else ():
            raise UsageError(f"{shared.given_options(name)[0]} cannot be used with {other}")
    if options["sample"] and (whole := shared.given_options("output", "incremental", "resume")):
        raise UsageError(f"--sample gives no real result, and cannot use {whole[0]}")
    if options["spark"] == "":
        raise UsageError("--spark needs a master, such as spark://HOST:7077")
    if options["spark"] and (refused := shared.given_options(*NOT_ON_SPARK, "check")):
        raise UsageError(f"{refused[0]} means nothing with --spark")
    shared.refuse_without(options, "output", "-o DIR", "replicas", "same_names")
    shared.refuse_without(options, "incremental", "--incremental", "keep_at_most")
    if options["output"] == "":
        raise UsageError("-o needs a folder's name")
    if not options["spark"] and (
        options["replicas"] or not str(options["output"]).startswith("s3://")
    ):
        refuse_url(options["output"])
    specs = _hosts(options)
    if options["replicas"]:
        from unixmr.master.datasets import copies_for

        copies_for(options["replicas"], specs)
    check_report_path(options["report"], options["output"])
    common = shared.spec_from(
        CommonOptions,
        options,
        inputs=options["inputs"] or (() if options["input_command"] else ("-",)),
        side_files=[(arrival_name(path), path) for path in options["files"]],
        sent_variables=[name for name, value in options["variables"] if value is None],
        verbosity=-1 if options["quiet"] else int(options["verbose"]),
    )
    cluster_options = shared.spec_from(
        ClusterOptions, options, hosts=specs, rsh=access_from(options).rsh
    )
    return Job(plan, common, shared.spec_from(ResultOptions, options), cluster_options, program)


def run(job: Job, options: Options) -> int:
    if options["check"]:
        from unixmr.master.check import check

        check(job)
        return 0
    if any("-" in names for names in stage_inputs(job).values()) and os.isatty(0):
        raise UsageError("stdin is a terminal; name the input with -i, or pipe it in")
    if options["spark"]:
        from unixmr.spark.driver import run_on_spark

        return run_on_spark(job, options["spark"])
    from unixmr.master.job_lifecycle import run_job

    return run_job(job)
