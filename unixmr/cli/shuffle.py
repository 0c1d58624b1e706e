"""mr-shuffle"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks, say
from unixmr.cli.options import PATH, Options, option, temp_from
from unixmr.cli.stage_command_inputs import files_from, streams_of
from unixmr.runtime.errors import UsageError
from unixmr.runtime.records.blocks import Block
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort.merge_input import MergeSource
from unixmr.runtime.sort.runs import Run, Selection, is_run
from unixmr.runtime.sort.sort_prefixes import MAX_SEED, shuffled
from unixmr.runtime.sort.sorter import MissingFieldCheck, expand, in_order, merge, sort
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.framing import RecordCutter, have_the_same_columns
from unixmr.runtime.sources.presorted import if_presorted
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.pipes import CHUNK
from unixmr.runtime.system.resources import usable_cores
from unixmr.runtime.system.threads import read_ahead
from unixmr.runtime.text import quoted
from unixmr.shell.sort_options import FLAGS


@command("mr-shuffle")
@click.argument("inputs", nargs=-1, type=PATH, metavar="[FILE]...")
@shared.order
@shared.sort_flags
@shared.keep_header
@shared.header_match
@option("-m", "--merge", is_flag=True, help="Merge runs or sorted text files instead of sorting.")
@option(
    "--part",
    type=click.IntRange(0),
    metavar="N",
    help="Take just this hash part of the runs, counted from 0.",
)
@option("--random", is_flag=True, help="Put the lines in a random order, as shuf does.")
@option(
    "--seed",
    type=click.IntRange(0, MAX_SEED),
    metavar="N",
    help="With --random: the same lines and N always give the same order.",
)
@shared.memory
@shared.scratch
@shared.access
def main(**options: Any) -> None:
    """Sort lines as LC_ALL=C sort does, on all cores and within a bound on memory."""
    shared.refuse_without(options, "merge", "--merge", "part")
    shared.refuse_without(options, "random", "--random", "seed")
    ordering = [
        "merge",
        "keys",
        "separator",
        "blanks",
        *(n.replace("-", "_") for n, _ in FLAGS.values()),
    ]
    for other in shared.given_options(*ordering) if options["random"] else ():
        raise UsageError(f"--random is an order of its own, and cannot use {other}")
    files, order = files_from(options["inputs"]), shared.order_from(options)
    runs = {
        file: Run(file.path if file.label == "-" else file.label)
        for file in files
        if file.version and not file.at_url and is_run(file.path)
    }
    if runs and not options["merge"]:
        raise UsageError(f"{quoted(next(iter(runs)).label)} is a run; read it with --merge")
    with temp_from(options) as temp:
        # One part may well lack a field that the others have.
        fields = MissingFieldCheck(order if options["part"] is None else Order())
        text = _Text(options, temp)
        memory, may_cut_short = options["memory"], not options["keep_header"]
        if options["merge"]:
            lines = fields.checked(expand(_merged(files, runs, order, options, text)))
        elif options["random"]:
            lines = shuffled(text.records(files), options["seed"], memory, temp, usable_cores())
        elif may_cut_short and (ready := if_presorted(files, text.records, order, memory, temp)):
            lines = ready
        else:
            lines = fields.checked(text.records(files))
            lines = expand(sort(lines, order, memory, temp, usable_cores()))
        first = next(lines, b"")  # By then every file's header has been read.
        print_chunks(chain([text.header(files), first], read_ahead(lines, 4)))


class _Text:
    """Reads files of lines, and takes their headers out."""

    def __init__(self, options: Options, temp: TempFolder) -> None:
        self._options, self._framing, self.temp = options, shared.framing_from(options), temp
        self._headers: dict[InputFile, bytes] = {}

    def records(self, files: list[InputFile]) -> Iterator[bytes]:
        for file, lines in streams_of(files, self._options, self.temp):
            cutter = RecordCutter(lines, self._framing)
            self._headers.setdefault(file, cutter.take_header(file.source))
            yield from cutter.rest()

    def header(self, files: list[InputFile]) -> bytes:
        """The first that any file has. Warns of the first one that differs from it."""
        found = [(file.source, text) for file in files if (text := self._headers.get(file))]
        first, kept = found[0] if found else ("", b"")
        for source, text in found:
            if not have_the_same_columns(text, kept):
                say("mr-shuffle", f"{source} has another header than {first}, which is kept")
                break
        return kept


def _merged(
    files: list[InputFile], runs: dict[InputFile, Run], order: Order, options: Options, text: _Text
) -> Iterator[Block]:
    part, first = options["part"], next(iter(runs.values()), None)
    if first and not order.keys and not shared.given_options("separator"):
        order = first.order.unhashed()._replace(unique=order.unique)

    def text_blocks(file: InputFile) -> Iterator[Block]:
        return ((lines, b"", 0) for lines in in_order(text.records([file]), order, file.source))

    sources = []
    for file in files:
        run, name = runs.get(file), quoted(file.label)
        if run and run.order.unhashed() != order._replace(stable=False, unique=False):
            theirs = " ".join(map(quoted, run.order.options())) or "no -k or -t"
            raise UsageError(f"{name} was sorted in another order, with {theirs}")
        if part is None:
            sources += (
                run.sources()
                if run
                else [MergeSource(partial(text_blocks, file), file.size, 3 * CHUNK, True)]
            )
        elif not run or not first:
            raise UsageError(f"--part needs runs, and {name} is not one")
        elif part >= run.order.parts or run.order.parts != first.order.parts:
            wanted = (
                f"no part {part}"
                if part >= run.order.parts
                else f"not {first.order.parts} like the first"
            )
            raise UsageError(f"{name} was written with -R {run.order.parts}: {wanted}")
        else:
            sources.append(run.source(Selection(part)))
    return merge(sources, order, options["memory"], text.temp)
