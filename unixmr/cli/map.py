"""mr-map"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks
from unixmr.cli.options import MAX_PARTS, PATH, Options, converted, option
from unixmr.cli.reading import find_all, one_split, records_of, temp_from, without_header
from unixmr.cli.stage import local_stage
from unixmr.errors import UsageError
from unixmr.inputs.cutting import cut_file, even_size, growing_sizes, spool, whole_piece
from unixmr.inputs.discovery import InputFile
from unixmr.inputs.framing import Framing
from unixmr.inputs.pieces import Piece, read_piece
from unixmr.records.lines import regroup
from unixmr.sorting.runs import write_run
from unixmr.stages.recipe import Recipe
from unixmr.stages.stage import Stage
from unixmr.system.disk import read_file, remove, replacing, write_file
from unixmr.system.threads import Background


@command("mr-map")
@click.argument("mapper", metavar="CMD", callback=converted(shared.parse_command))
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
    order, framing = shared.order_from(options), shared.framing_from(options)
    recipe = Recipe(
        options["mapper"],
        options["combiner"],
        framing=framing,
        memory=options["memory"],
        order=order.hashed(options["reducers"]) if options["reducers"] else order,
        ok_statuses=options["ok_statuses"],
    )
    with temp_from(options) as temp:
        stage = local_stage(recipe, temp, {"MR_TASK": "map-00000"})
        lines = _mapped(stage, find_all(options["inputs"], options["output"]), framing, options)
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
        for file in files:
            records = without_header(records_of(file, framing, options, stage.temp), file, framing)
            yield from stage.map(records, whole_piece(file, framing))


def _pieces(
    stage: Stage, files: list[InputFile], framing: Framing, options: Options
) -> Iterator[Piece]:
    given, jobs = options["split_size"], options["jobs"]
    size = given or even_size(sum(file.size for file in files), jobs)
    for file in files:
        whole = whole_piece(file, framing)
        if file.stamp and not whole.codec:
            yield from cut_file(file, size, framing)
        else:
            records = records_of(file, Framing(), options, stage.temp)
            sizes = itertools.repeat(given) if given else growing_sizes(jobs)
            yield from spool(records, whole, sizes, framing, stage.temp.new_path)


def _in_parallel(
    stage: Stage, pieces: Iterable[Piece], framing: Framing, jobs: int
) -> Iterator[bytes]:
    def map_to_file(piece: Piece) -> str:
        path = stage.temp.new_path()
        write_file(path, stage.map(read_piece(piece, framing), piece))
        if not piece.stamp:
            remove(piece.path)
        return path

    def oldest_output() -> Iterator[bytes]:
        path = running.popleft().result()
        yield from regroup(read_file(path))
        remove(path)

    running: deque[Background[str]] = deque()
    for piece in pieces:
        if len(running) == jobs:
            running[0].wait()
        running.append(Background(map_to_file, piece))
        if len(running) > jobs:
            yield from oldest_output()
    while running:
        yield from oldest_output()
