"""mr-reduce"""

from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks
from unixmr.cli.local_commands import run_side_by_side, running_here
from unixmr.cli.options import converted, temp_from
from unixmr.runtime.built_ins import is_a_report, is_built_in
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import Edge, Plan, Shuffle, Stage, map_and_reduce
from unixmr.runtime.sort import engine
from unixmr.runtime.sort.sorter import in_order
from unixmr.runtime.sources.discovery import standard_input
from unixmr.runtime.sources.splitting import read_input
from unixmr.runtime.system.resources import usable_cores
from unixmr.runtime.task.aggregates import BuiltIn


@command("mr-reduce")
@click.argument(
    "reducer",
    metavar="CMD|@BUILTIN",
    shell_complete=shared.complete_command,
    callback=converted(shared.parse_command),
)
@shared.jobs(
    "Cut the input between keys, run CMD on N parts at a time or on all cores, and keep their"
    " order. Default: once, on all input."
)
@shared.per_key
@shared.order
@shared.ok_status
@shared.memory
@shared.scratch
def main(**options: Any) -> None:
    """Pass sorted stdin through CMD, or through a built-in: @sum, @count, @min, @max, @mean,
    @median, @pNN, @distinct, @uniq, or several, as in @count,mean,p99. Input that is not sorted
    is an error."""
    name, order = options["reducer"], shared.order_from(options)
    if options["per_key"] and is_built_in(name):
        raise UsageError("--per-key needs a command; a built-in works by key already")
    shuffle = Shuffle(order, reducer=name, per_key=options["per_key"])
    if options["jobs"] != 1 and not is_built_in(name):
        stage = Stage(inputs=(Edge("", shuffle),), spreads_finely=True)
        plan = shared.spec_from(Plan, options, stages={"reduce": stage})
        return run_side_by_side(plan, "mr-reduce", options)
    plan = shared.spec_from(Plan, options, stages=map_and_reduce(Stage(), shuffle))
    with temp_from(options) as temp, running_here(plan, "reduce", temp) as here:
        lines = in_order(read_input(standard_input()), order, "stdin")
        if is_built_in(name) and is_a_report(name):
            by_value = here.runner.for_stage("map").run_blocks(lines, usable_cores())
            print_chunks(here.runner.reduce(shuffle, by_value, even_if_empty=True))
        elif is_built_in(name):
            print_chunks(BuiltIn(name, order).of_lines(engine.active.blocks_of(lines, order)))
        else:
            print_chunks(here.runner.through(shuffle, lines, even_if_empty=True, stdout=1))
