"""mr-map"""

import itertools
import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks
from unixmr.cli.here import Here, running_here
from unixmr.cli.options import MAX_PARTS, PATH, Options, converted, option
from unixmr.cli.reading import files_from, one_split, records_of, streams_of, temp_from
from unixmr.outputs.stdout import print_in_order
from unixmr.plan.splitting import Readers, Splitter, sizing_for
from unixmr.runtime.errors import UsageError
from unixmr.runtime.records.lines import whole_lines
from unixmr.runtime.sort.runs import is_run, write_run
from unixmr.runtime.sources.cutting import whole_piece
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.pieces import NO_INPUT, Piece, Spooled
from unixmr.runtime.sources.readings import ReadPiece, verify_disturbed
from unixmr.runtime.specs import FromPieces, Plan, Shuffle, Stage
from unixmr.runtime.system.disk import remove, replacing, unique_name
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.system.resources import usable_cores
from unixmr.runtime.system.threads import in_turn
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
    plan, is_whole = _plan(options), options["jobs"] == 1
    options["jobs"] = options["jobs"] or usable_cores()
    with temp_from(options) as temp, running_here(plan, 0, temp) as here:
        files = files_from(options["inputs"], target)
        if options["span"] or (is_whole and not plan.split_size):
            lines = _mapped_whole(here, files, options)
        elif target:
            lines = _lines_of(_mapped_in_splits(here, files, options, temp.new_folder()))
        else:
            return print_in_order(partial(_mapped_in_splits, here, files, options), temp)
        if not target:
            return print_chunks(lines)
        with replacing(target) as draft:
            write_run(draft, here.runner.run_blocks(lines, options["jobs"]), plan.shuffles[0].order)
            here.runner.fields.check()


def _plan(options: Options) -> Plan:
    stages = [Stage.mapping(options["mapper"])._replace(spreads_finely=True)]
    order = shared.order_from(options)
    if options["output"]:
        order = order.hashed(options["reducers"]) if options["reducers"] else order
        stages.append(Stage(Shuffle(order, combiner=options["combiner"], checks_fields=True)))
    return shared.spec_from(
        Plan, options, stages=tuple(stages), framing=shared.framing_from(options)
    )


def _named(piece: Piece) -> Piece:
    """For stdin the caller may say what MR_INPUT_FILE is, as a replay does."""
    return piece._replace(name=os.environ.get("MR_INPUT_FILE", "-")) if piece.name == "-" else piece


def _mapped_whole(here: Here, files: list[InputFile], options: Options) -> Iterator[bytes]:
    """The mapper runs once for each input, and its lines flow as they come."""
    framing, runner = here.setting.plan.framing, here.runner
    if options["span"]:
        yield from runner.map(
            one_split(files, options["span"], framing), whole_piece(files[0], framing)
        )
        return
    for file, lines in streams_of(files, options, runner.temp):
        yield from runner.map(records_of(file, lines, framing), _named(whole_piece(file, framing)))


def _pieces(here: Here, files: list[InputFile], options: Options) -> Iterator[Piece]:
    plan, jobs, temp = here.setting.plan, options["jobs"], here.runner.temp
    splitter = Splitter(plan, files, sizing_for(plan, files, jobs), Readers(jobs, codecs=()), temp)
    for file in files:
        if file.kind != "dataset":
            yield from splitter.pieces(file)
        else:
            for _, lines in streams_of([file], options, temp):
                yield from splitter.spool(file, lines)


def _mapped_in_splits(
    here: Here, files: list[InputFile], options: Options, folder: str
) -> Iterator[str]:
    """The path of each split's output, in order."""
    from unixmr.cli.side_by_side import SideBySide

    readings: list[ReadPiece] = []
    tasks = SideBySide(here, 0, "mr-map")

    def map_to_file(place: int, piece: Piece) -> str:
        result = tasks.run(
            place, FromPieces([piece]), output := os.path.join(folder, unique_name())
        )
        readings.append(ReadPiece(piece, result.readings[0]))
        if isinstance(piece.content, Spooled):
            remove(piece.content.path)
        return output

    pieces = map(_named, _pieces(here, files, options))
    numbered = enumerate(itertools.chain([next(pieces, NO_INPUT)], pieces))
    yield from in_turn((partial(map_to_file, *item) for item in numbered), options["jobs"])
    verify_disturbed(readings)
    tasks.put_files_in_place()


def _lines_of(paths: Iterable[str]) -> Iterator[bytes]:
    for path in paths:
        yield from whole_lines(read_file(path), "the mapper's output")
        remove(path)
