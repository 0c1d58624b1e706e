"""mr-split"""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks, say
from unixmr.cli.options import PATH, Options, access_from, option, temp_from
from unixmr.cli.stage_command_inputs import all_lines, files_from, one_split, records_of, streams_of
from unixmr.plan.sizing import even_size
from unixmr.runtime.errors import UsageError
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.framing import Framing, RecordCutter
from unixmr.runtime.sources.input_ranges import Piece, Spooled
from unixmr.runtime.sources.splitting import MAX_SPLIT, cut_file, growing_sizes, spool
from unixmr.runtime.system.disk import TempFolder, unique_name
from unixmr.runtime.system.signals import undisturbed
from unixmr.runtime.text import quoted


@command("mr-split")
@click.argument("inputs", nargs=-1, type=PATH, metavar="[INPUT]...")
@shared.split_size
@option("--list", "lists", is_flag=True, help="Print PATH, OFFSET and LENGTH of each split.")
@shared.one_range
@option(
    "-o",
    "--output",
    type=PATH,
    metavar="DIR",
    help="Write each split to a file in this new folder.",
)
@shared.overwrite
@option(
    "--scatter",
    type=PATH,
    metavar="HOSTS",
    help="With -o: spread the splits over the hosts in this file, with 3 copies by default.",
)
@shared.replicas
@option(
    "--remove", type=PATH, metavar="DIR", help="Remove a data set, with its copies on the hosts."
)
@shared.framing
@shared.access
@shared.scratch
def main(**options: Any) -> None:
    """Print the records of files, folders, globs, archives and data sets, or cut them into splits."""
    modes = shared.given_options("lists", "span", "output", "remove")
    if len(modes) > 1 or (options["remove"] and options["inputs"]):
        raise UsageError(f"{modes[0]} cannot be combined with {(*modes[1:], 'an INPUT')[0]}")
    shared.refuse_without(options, "output", "-o DIR", "scatter", "overwrite")
    shared.refuse_without(options, "scatter", "--scatter HOSTS", "replicas")
    framing = shared.framing_from(options)
    with temp_from(options) as temp:
        if options["remove"]:
            from unixmr.master.datasets import remove_dataset

            return remove_dataset(options["remove"], access_from(options), temp)
        files = files_from(options["inputs"], options["output"])
        if options["output"]:
            _write_folder(files, framing, options, temp)
        elif options["span"]:
            print_chunks(one_split(files, options["span"], framing))
        elif options["lists"]:
            print_chunks(line for file in files for line in _listing(file, framing, options, temp))
        else:
            for file, lines in streams_of(files, options, temp):
                print_chunks(records_of(file, lines, framing))


def _listing(
    file: InputFile, framing: Framing, options: Options, temp: TempFolder
) -> Iterator[bytes]:
    size = options["split_size"] or MAX_SPLIT
    is_plain = file.label.isprintable() or not (os.isatty(1) or set(file.label) & set("\t\n"))
    name = os.fsencode(file.label if is_plain else quoted(file.label))
    if file.version:
        for piece in cut_file(file, size, framing):
            yield b"%s\t%d\t%d\n" % (
                name,
                piece.offset,
                piece.size - piece.header_size - piece.overlap.stored,
            )
        return
    cutter = RecordCutter(all_lines([file], options, temp), framing)
    offset = len(cutter.take_header(file.source))
    while length := sum(map(len, cutter.take(size))):
        yield b"%s\t%d\t%d\n" % (name, offset, length)
        offset += length


def _write_folder(
    files: list[InputFile], framing: Framing, options: Options, temp: TempFolder
) -> None:
    from unixmr.master import datasets
    from unixmr.outputs.folder import FolderSink
    from unixmr.transports.cluster import Cluster
    from unixmr.transports.hosts import read_hosts

    access, hosts = access_from(options), options["scatter"] and read_hosts(options["scatter"])
    copies = datasets.copies_for(options["replicas"], hosts) if hosts else 0
    sizes: Iterator[int] = itertools.repeat(options["split_size"] or MAX_SPLIT)
    if hosts and not options["split_size"]:
        even = itertools.repeat(even_size(sum(file.size for file in files), 4 * len(hosts)))
        sizes = even if all(file.version for file in files) else growing_sizes(2 * len(hosts))

    def splits(new_path: Callable[[], str]) -> Iterator[Iterator[Piece]]:
        for file, lines in streams_of(files, options, temp):
            yield spool(lines, Piece(None, file.name, file.label), sizes, framing, new_path)

    warn = partial(say, "mr-split")
    with contextlib.ExitStack() as cleanup:
        folder = FolderSink(options["output"], options["overwrite"], access)
        cleanup.callback(undisturbed()(folder.close))
        if hosts:
            cluster = Cluster(hosts, access, temp).start()
            cleanup.callback(undisturbed()(cluster.stop))
            sink = datasets.DatasetSink(folder, cluster, unique_name(), hosts, copies)
            cleanup.callback(undisturbed()(sink.close))
            has_input = sink.scatter(splits(temp.new_path), framing)
            for host, why in cluster.down().items():
                warn(f"warning: {host} was left out: {why}")
            sink.publish(has_input)
        else:
            pieces = itertools.chain.from_iterable(
                splits(lambda: f"{folder.drafts}/{unique_name()}")
            )
            has_input = False
            for index, piece in enumerate(pieces):
                assert isinstance(piece.content, Spooled)
                folder.commit(index, piece.content.path)
                has_input = True
            folder.publish(has_input)
        datasets.remove_replaced(folder, temp, warn)
