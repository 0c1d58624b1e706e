"""mr-reduce"""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks
from unixmr.cli.here import Here, running_here
from unixmr.cli.options import converted
from unixmr.cli.reading import temp_from
from unixmr.outputs.stdout import print_in_order
from unixmr.plan.key_cuts import KeyCutter
from unixmr.plan.splitting import fine_sizes
from unixmr.runtime.built_ins import is_a_report, is_built_in
from unixmr.runtime.errors import UsageError
from unixmr.runtime.sort import engine
from unixmr.runtime.sort.sorter import in_order
from unixmr.runtime.sources.cutting import read_input
from unixmr.runtime.sources.discovery import standard_input
from unixmr.runtime.sources.pieces import Spooled, spool_file
from unixmr.runtime.specs import FromSorted, Plan, Shuffle, Stage
from unixmr.runtime.system.disk import remove, unique_name
from unixmr.runtime.system.resources import usable_cores
from unixmr.runtime.system.threads import in_turn
from unixmr.runtime.task.folding import BuiltIn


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
    plan = shared.spec_from(Plan, options, stages=(Stage(), Stage(shuffle)))
    with temp_from(options) as temp, running_here(plan, 1, temp) as here:
        lines = in_order(read_input(standard_input()), order, "stdin")
        if is_built_in(name) and is_a_report(name):
            by_value = here.runner.for_stage(0).run_blocks(lines, usable_cores())
            print_chunks(here.runner.reduce(by_value, even_if_empty=True))
        elif is_built_in(name):
            print_chunks(BuiltIn(name, order).of_lines(engine.active.blocks_of(lines, order)))
        elif options["jobs"] != 1:
            print_in_order(partial(_reduced_in_parts, here, lines, options["jobs"]), temp)
        else:
            print_chunks(here.runner.through(shuffle, lines, even_if_empty=True, stdout=1))


def _reduced_in_parts(here: Here, lines: Iterable[bytes], jobs: int, folder: str) -> Iterator[str]:
    """The path of each part's output, in order."""
    from unixmr.cli.side_by_side import SideBySide

    shuffle, runner, jobs = here.setting.plan.shuffles[0], here.runner, jobs or usable_cores()
    lines, sizes = fine_sizes(lines, jobs)
    cutter = KeyCutter(lines, shuffle.order, has_command=not shuffle.per_key)
    tasks = SideBySide(here, 1, "mr-reduce")

    def reduce(place: int, part: Spooled) -> str:
        tasks.run(place, FromSorted(part), output := os.path.join(folder, unique_name()))
        remove(part.path)
        return output

    def parts() -> Iterator[Spooled]:
        yield spool_file(runner.temp.new_path(), cutter.take(next(sizes)))
        while cutter.has_more():
            yield spool_file(runner.temp.new_path(), cutter.take(next(sizes)))

    yield from in_turn((partial(reduce, *item) for item in enumerate(parts())), jobs)
    tasks.put_files_in_place()
