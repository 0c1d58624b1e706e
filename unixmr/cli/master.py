"""mr-master"""

from typing import Any

import click

from unixmr.cli import job_options
from unixmr.cli import options as shared
from unixmr.cli.command import command
from unixmr.cli.help import under
from unixmr.cli.options import MAX_PARTS, Options, converted, option
from unixmr.runtime.built_ins import is_a_report, is_built_in
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import Plan, Shuffle, Stage
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.system.environment import given_environment


def _parse_reducers(text: str) -> int | str:
    if text.lower() == "auto":
        return "auto"
    if not (text.isascii() and text.isdigit() and len(text) < 9 and int(text) <= MAX_PARTS):
        raise UsageError(f"{text!r} is neither auto nor a number from 0 to {MAX_PARTS}")
    return int(text)


_command = converted(shared.parse_command)
_ABOUT_LINES = ("split_size", "pack", "with_filename", *set(Framing._fields) - {"whole_files"})


@command("mr-master")
@job_options.hosts_file
@under(
    "Common options",
    option(
        "-m",
        "--mapper",
        metavar="CMD",
        shell_complete=shared.complete_command,
        callback=_command,
        help="Pass each split of the input through CMD. Default: take the lines as they are.",
    ),
    option(
        "-r",
        "--reducer",
        metavar="CMD",
        shell_complete=shared.complete_command,
        callback=_command,
        help="Pass the sorted lines through CMD, or through a built-in: @sum, @count, @min, @max,"
        " @mean, @median, @pNN, @distinct, @uniq, or several, as in @count,mean,p99."
        " Default: print them.",
    ),
    job_options.input_and_output,
)
@under(
    "Sorting and reducing",
    shared.order,
    option(
        "-R",
        "--reducers",
        metavar="N|auto",
        callback=converted(_parse_reducers),
        help="How many reducers; 0 only maps. Default: 1 for a command, else auto.",
    ),
    option(
        "--partition",
        type=click.Choice(["range", "hash"], case_sensitive=False),
        default="range",
        help="range: the parts, in order, are the sorted whole (default). hash: XXH64(key) mod N.",
    ),
    shared.per_key,
    shared.combiner,
)
@under(
    "Reading the input",
    job_options.reading,
    shared.keep_header,
    option(
        "--pack",
        is_flag=True,
        help="Let small files share a run of the mapper. $MR_INPUT_FILE is then unset.",
    ),
    option(
        "--whole-files",
        is_flag=True,
        help="Give each file to one mapper as it is, on stdin and at the path $MR_INPUT_FILE.",
    ),
)
@job_options.by_file
@job_options.surroundings
@job_options.keeping
@job_options.hosts
@job_options.resources
@job_options.faults
@job_options.telling
def main(**options: Any) -> int:
    """Print what `cat INPUT | MAPPER | LC_ALL=C sort | REDUCER` prints, using all cores of this
    machine or of the hosts in the file HOSTS.

    \b
      mr-master -m map.sh -r reduce.py -i 'logs/*.gz'
      mr-master -m "cut -d' ' -f9" -r @count -H 'web[1-4]' -i '*:access.log'

    The mapper prints key<TAB>value lines, and the reducer reads them sorted by key.
    """
    job = job_options.job_from(options, _plan(options), "mr-master")
    job_options.warm_up(job, options)
    job_options.check_plan(job)
    from unixmr.shell.filters.mapper_analysis import with_cutting

    job = job._replace(plan=with_cutting(job.plan, given_environment() | job.plan.variables))
    return job_options.run(job, options)


def _shuffle(options: Options) -> Shuffle | None:
    parts, reducer, combiner = options["reducers"], options["reducer"], options["combiner"]
    order, has_command = shared.order_from(options), reducer and not is_built_in(reducer)
    for naming in shared.given_options("tag", "same_names")[:1]:
        sorting = shared.given_options("reducer", "combiner", "keys", *["reducers"] * bool(parts))
        if sorting:
            raise UsageError(
                f"{naming} cannot tell the files apart after a sort, and so cannot use {sorting[0]}"
            )
        parts = 0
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
        parts = 1  # `wc -l` or a top ten is right only with a single reducer.
    if is_built_in(combiner) and combiner == reducer:
        combiner = None  # A built-in reducer already combines on the map side, and correctly.
    if combiner in ("@mean", "@distinct") or (is_built_in(combiner) and is_a_report(combiner)):
        raise UsageError(f"{combiner} cannot be a combiner: the result would depend on the splits")
    return Shuffle(order, None if parts == "auto" else parts, combiner, reducer, options["per_key"])


def _plan(options: Options) -> Plan:
    if is_built_in(options["mapper"]):
        raise UsageError("built-ins are reducers; give a command to map with")
    shuffle = _shuffle(options)
    shuffles = [shuffle._replace(checks_fields=True)] if shuffle else []
    plan = job_options.plan_from(options, Stage.mapping(options["mapper"]), *shuffles)
    for packing in (
        shared.given_options("pack", "with_filename") if plan.first.framing.header else ()
    ):
        raise UsageError(f"{packing} would put headers between the records; give --skip-header")
    if shuffle and not options["mapper"] and plan.first.framing.header:
        raise UsageError("--header is for a mapper; to sort, give --keep-header or --skip-header")
    if shuffle and not options["mapper"] and plan.first.framing.csv:
        raise UsageError("--csv is for a mapper: the sort takes lines, and knows no quotes")
    if plan.first.framing.whole_files and not options["mapper"]:
        raise UsageError("--whole-files needs a mapper")
    if plan.first.framing.whole_files and (cuts := shared.given_options(*_ABOUT_LINES)):
        raise UsageError(f"--whole-files gives files as they are, and cannot use {cuts[0]}")
    return plan
