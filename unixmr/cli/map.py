"""mr-map"""

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks
from unixmr.cli.options import MAX_PARTS, PATH, Options, converted, option
from unixmr.cli.reading import files_from, one_split, streams_of, temp_from, without_header
from unixmr.cli.stage import local_stage
from unixmr.errors import UsageError
from unixmr.inputs.cutting import cut_file, even_size, growing_sizes, spool, whole_piece
from unixmr.inputs.discovery import InputFile
from unixmr.inputs.framing import Framing
from unixmr.inputs.pieces import NO_INPUT, Piece, decode
from unixmr.inputs.readings import PieceReader, Reading, verify_disturbed
from unixmr.records.lines import regroup
from unixmr.sorting.runs import is_run, write_run
from unixmr.stages.recipe import Recipe
from unixmr.stages.stage import Stage
from unixmr.system.disk import read_file, remove, replacing, write_file
from unixmr.system.threads import Background
from unixmr.text import quoted


@command("mr-map")
@click.argument(
    "mapper",
    metavar="CMD",
    shell_complete=shared.complete_command,
    callback=converted(shared.parse_command),
)
@option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Run CMD on N splits at a time, and keep their order. Default: once, on all input.",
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
    order, framing = shared.order_from(options), shared.framing_from(options)
    recipe = Recipe(
        options["mapper"],
        options["combiner"],
        framing=framing,
        memory=options["memory"],
        order=order.hashed(options["reducers"]) if options["reducers"] else order,
        ok_statuses=options["ok_statuses"],
    )
    with temp_from(options) as temp, local_stage(recipe, temp, {"MR_TASK": "map-00000"}) as stage:
        stage.passes_archives = not options["output"]
        lines = _mapped(stage, files_from(options["inputs"], options["output"]), framing, options)
        if not options["output"]:
            return print_chunks(lines)
        with replacing(options["output"]) as draft:
            write_run(draft, stage.run_blocks(lines, options["jobs"]), recipe.order)


def _mapped(
    stage: Stage, files: list[InputFile], framing: Framing, options: Options
) -> Iterator[bytes]:
    if options["span"]:
        yield from stage.map(
            one_split(files, options["span"], framing), whole_piece(files[0], framing)
        )
    elif options["jobs"] > 1 or options["split_size"]:
        yield from _in_parallel(
            stage, _pieces(stage, files, framing, options), framing, options["jobs"]
        )
    else:
        for file, lines in streams_of(files, options, stage.temp):
            piece = _named(file, framing)
            yield from stage.map(without_header(lines, framing, piece.source), piece)


def _named(file: InputFile, framing: Framing) -> Piece:
    """For stdin the caller may say what MR_INPUT_FILE is, as a replay does."""
    piece = whole_piece(file, framing)
    return piece._replace(name=os.environ.get("MR_INPUT_FILE", "-")) if piece.name == "-" else piece


def _pieces(
    stage: Stage, files: list[InputFile], framing: Framing, options: Options
) -> Iterator[Piece]:
    given, jobs = options["split_size"], options["jobs"]
    size = given or even_size(sum(file.size for file in files), jobs)
    sizes = itertools.repeat(given) if given else growing_sizes(jobs)
    for file in files:
        whole = _named(file, framing)
        if file.stamp and not whole.codec:
            yield from cut_file(file, size, framing)
            continue
        for _, lines in streams_of([file], options, stage.temp):
            yield from spool(lines, whole, sizes, framing, stage.temp.new_path)


def _in_parallel(
    stage: Stage, pieces: Iterable[Piece], framing: Framing, jobs: int
) -> Iterator[bytes]:
    readings: list[tuple[Piece, Reading]] = []

    def map_to_file(piece: Piece) -> str:
        path = stage.temp.new_path()
        with PieceReader(piece) as reader:
            write_file(path, stage.map(decode(reader, piece, framing), piece))
            readings.append((piece, reader.reading()))
        if piece.first_line:
            remove(piece.path)
        return path

    def oldest_output() -> Iterator[bytes]:
        path = running.popleft().result()
        yield from read_file(path) if stage.passes_archives else regroup(read_file(path))
        remove(path)

    running: deque[Background[str]] = deque()
    pieces = iter(pieces)
    for piece in itertools.chain([next(pieces, NO_INPUT)], pieces):
        if len(running) == jobs:
            running[0].wait()
        running.append(Background(map_to_file, piece))
        if len(running) > jobs:
            yield from oldest_output()
    while running:
        yield from oldest_output()
    verify_disturbed(readings)
