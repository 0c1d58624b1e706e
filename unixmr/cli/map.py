"""mr-map"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks
from unixmr.cli.local_commands import LocalCommands, run_side_by_side, running_here
from unixmr.cli.options import MAX_PARTS, PATH, Options, converted, option, refuse_url, temp_from
from unixmr.cli.stage_command_inputs import files_from, one_split, records_of, streams_of
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import Plan, Shuffle, Stage, map_and_reduce
from unixmr.runtime.records.lines import whole_lines
from unixmr.runtime.sort.runs import is_run, write_run
from unixmr.runtime.sources.discovery import STDIN_NAMES, InputFile
from unixmr.runtime.sources.input_ranges import Piece
from unixmr.runtime.sources.splitting import whole_piece
from unixmr.runtime.system.disk import replacing
from unixmr.runtime.system.pipes import read_chunks
from unixmr.runtime.system.resources import usable_cores
from unixmr.runtime.system.threads import Background
from unixmr.runtime.text import quoted


@command("mr-map")
@click.argument(
    "mapper",
    metavar="CMD",
    shell_complete=shared.complete_command,
    callback=converted(shared.parse_command),
)
@shared.jobs(
    "Run CMD on N splits at a time, or on all cores, and keep their order."
    " Default: once, on all input."
)
@shared.inputs
@shared.one_range
@shared.split_size
@shared.framing
@option("-o", "--output", type=PATH, metavar="RUN", help="Write a sorted run instead of printing.")
@shared.combiner
@option(
    "-R",
    "--reducers",
    type=click.IntRange(1, MAX_PARTS),
    metavar="N",
    help="Divide the run into N parts by the hash of the key.",
)
@shared.order
@shared.ok_status
@shared.memory
@shared.scratch
@shared.access
def main(**options: Any) -> None:
    """Pass stdin through CMD, and print its lines or write them as a sorted run."""
    shared.refuse_without(options, "output", "-o RUN", "combiner", "reducers", "keys", "separator")
    if options["mapper"].startswith("@"):
        raise UsageError("built-ins are reducers; give a command to map with")
    target = options["output"]
    if target and os.path.isfile(target) and os.path.getsize(target) and not is_run(target):
        raise UsageError(f"{quoted(target)} exists and is not a run; remove it first")
    plan = _plan(options)
    is_whole = options["span"] or (options["jobs"] == 1 and not plan.split_size)
    only_maps = plan._replace(stages=map_and_reduce(plan.first))
    if not is_whole:
        from unixmr.transports.local import fork_ahead

        fork_ahead()
    with temp_from(options) as temp, running_here(plan, "map", temp) as here:

        def write(lines: Iterable[bytes], path: str) -> None:
            blocks = here.runner.run_blocks(lines, options["jobs"] or usable_cores())
            write_run(path, blocks, plan.shuffles[0].order)
            here.runner.fields.check()

        if is_whole:
            lines = _mapped_whole(here, files_from(options["inputs"], target), options)
            if not target:
                return print_chunks(lines)
            with replacing(target) as draft:
                return write(lines, draft)
        if not target:
            return run_side_by_side(only_maps, "mr-map", options)
        refuse_url(target)
        if options["inputs"] and os.path.exists(target):  # It may lie in a folder that is input.
            named = [text for text in options["inputs"] if text not in STDIN_NAMES]
            if len(named) == len(options["inputs"]):
                options["inputs"] = [file.label for file in files_from(named, target)] or [
                    os.devnull
                ]
        with replacing(target) as draft:
            reading, writing = os.pipe()
            writer = Background(
                partial(_closing, reading, lambda: write(_lines_from(reading), draft))
            )
            run_side_by_side(only_maps, "mr-map", options, writing)
            writer.result()


def _plan(options: Options) -> Plan:
    first = Stage.mapping(options["mapper"], shared.framing_from(options))
    order, shuffles = shared.order_from(options), []
    if options["output"]:
        order = order.hashed(options["reducers"]) if options["reducers"] else order
        shuffles.append(Shuffle(order, combiner=options["combiner"], checks_fields=True))
    stages = map_and_reduce(first._replace(spreads_finely=True), *shuffles)
    return shared.spec_from(Plan, options, stages=stages)


def _lines_from(pipe: int) -> Iterator[bytes]:
    return whole_lines(read_chunks(pipe), "the mapper's output")


def _closing(pipe: int, work: Callable[[], None]) -> None:
    """Closes the pipe after `work`, so that if that fails, the job writing to the pipe ends too."""
    try:
        work()
    finally:
        os.close(pipe)


def _named(piece: Piece) -> Piece:
    """Lets the caller set MR_INPUT_FILE for stdin, as the command that replays a task does."""
    return piece._replace(name=os.environ.get("MR_INPUT_FILE", "-")) if piece.name == "-" else piece


def _mapped_whole(here: LocalCommands, files: list[InputFile], options: Options) -> Iterator[bytes]:
    """The mapper runs once for each input, and its lines flow as they come."""
    framing, runner = here.setting.plan.first.framing, here.runner
    if options["span"]:
        yield from runner.map(
            one_split(files, options["span"], framing), whole_piece(files[0], framing)
        )
        return
    for file, lines in streams_of(files, options, runner.temp):
        yield from runner.map(records_of(file, lines, framing), _named(whole_piece(file, framing)))
