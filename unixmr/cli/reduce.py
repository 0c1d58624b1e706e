"""mr-reduce"""

from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks
from unixmr.cli.here import running_here
from unixmr.cli.options import converted
from unixmr.cli.reading import temp_from
from unixmr.host.commands.folding import BuiltIn
from unixmr.host.errors import UsageError
from unixmr.host.inputs.cutting import read_input
from unixmr.host.inputs.discovery import standard_input
from unixmr.host.sorting import engine
from unixmr.host.sorting.sorter import in_order
from unixmr.host.specs import Plan, Shuffle, Stage, is_built_in


@command("mr-reduce")
@click.argument(
    "reducer",
    metavar="CMD|@BUILTIN",
    shell_complete=shared.complete_command,
    callback=converted(shared.parse_command),
)
@shared.per_key
@shared.order
@shared.ok_status
@shared.scratch
def main(**options: Any) -> None:
    """Pass sorted stdin through CMD, or through @sum, @count, @min, @max, @mean, @distinct or
    @uniq. Input that is not sorted is an error."""
    name, order = options["reducer"], shared.order_from(options)
    if options["per_key"] and is_built_in(name):
        raise UsageError("--per-key needs a command; a built-in works by key already")
    shuffle = Shuffle(order, reducer=name, per_key=options["per_key"])
    plan = shared.spec_from(Plan, options, stages=(Stage(), Stage(shuffle)))
    with temp_from(options) as temp, running_here(plan, 1, temp) as here:
        lines = in_order(read_input(standard_input()), order, "stdin")
        if is_built_in(name):
            print_chunks(BuiltIn(name, order).of_lines(engine.active.blocks_of(lines, order)))
        else:
            print_chunks(here.runner.through(shuffle, lines, even_if_empty=True, stdout=1))
