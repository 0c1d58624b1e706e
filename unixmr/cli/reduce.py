"""mr-reduce"""

from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks
from unixmr.cli.options import converted
from unixmr.cli.reading import temp_from
from unixmr.cli.stage import local_stage
from unixmr.errors import UsageError
from unixmr.inputs.cutting import read_input
from unixmr.inputs.discovery import standard_input
from unixmr.sorting.scans import in_order
from unixmr.sorting.sorter import blocks_of
from unixmr.stages.folding import BuiltIn, is_built_in
from unixmr.stages.recipe import Recipe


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
    recipe = Recipe(reducer=name, order=order, ok_statuses=options["ok_statuses"])
    variables = {"MR_TASK": "reduce-00000", "MR_PARTITION": "0"}
    with temp_from(options) as temp, local_stage(recipe, temp, variables) as stage:
        lines = in_order(read_input(standard_input()), order, "stdin")
        assert stage.commands.reducer
        if is_built_in(name):
            print_chunks(BuiltIn(name, order).of_lines(blocks_of(lines, order, temp)))
        else:
            print_chunks(
                stage.through(stage.commands.reducer, lines, True, options["per_key"], stdout=1)
            )
