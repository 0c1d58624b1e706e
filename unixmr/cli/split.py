"""mr-split"""

import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click

from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks, say
from unixmr.cli.options import PATH, Options, option
from unixmr.cli.reading import (
    access_from,
    all_lines,
    files_from,
    one_split,
    streams_of,
    temp_from,
    without_header,
)
from unixmr.errors import UsageError
from unixmr.inputs.cutting import MAX_SPLIT, cut_file, even_size, growing_sizes, spool, whole_piece
from unixmr.inputs.discovery import InputFile
from unixmr.inputs.framing import Framing, Splitter
from unixmr.inputs.pieces import Piece
from unixmr.system.disk import TempFolder, unique_name
from unixmr.system.signals import undisturbed
from unixmr.text import quoted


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
                print_chunks(without_header(lines, framing, whole_piece(file, framing).source))


def _listing(
    file: InputFile, framing: Framing, options: Options, temp: TempFolder
) -> Iterator[bytes]:
    size = options["split_size"] or MAX_SPLIT
    is_plain = file.label.isprintable() or not (os.isatty(1) or set(file.label) & set("\t\n"))
    name = os.fsencode(file.label if is_plain else quoted(file.label))
    if file.stamp:
        yield from (
            b"%s\t%d\t%d\n" % (name, p.offset, p.length) for p in cut_file(file, size, framing)
        )
        return
    splitter = Splitter(all_lines([file], options, temp), framing)
    offset = len(splitter.take_header(whole_piece(file, framing).source))
    while length := sum(map(len, splitter.take(size))):
        yield b"%s\t%d\t%d\n" % (name, offset, length)
        offset += length


def _write_folder(
    files: list[InputFile], framing: Framing, options: Options, temp: TempFolder
) -> None:
    from unixmr.master import datasets
    from unixmr.master.cluster import Cluster
    from unixmr.master.output import FolderOutput, empty_input
    from unixmr.transports.hosts import read_hosts

    access, hosts = access_from(options), options["scatter"] and read_hosts(options["scatter"])
    copies = datasets.copies_for(options["replicas"], hosts) if hosts else 0
    sizes: Iterator[int] = itertools.repeat(options["split_size"] or MAX_SPLIT)
    if hosts and not options["split_size"]:
        even = itertools.repeat(even_size(sum(file.size for file in files), 4 * len(hosts)))
        sizes = even if all(file.stamp for file in files) else growing_sizes(2 * len(hosts))

    def splits(new_path: Callable[[], str]) -> Iterator[Iterator[Piece]]:
        for file, lines in streams_of(files, options, temp):
            yield spool(lines, whole_piece(file, framing), sizes, framing, new_path)

    output = FolderOutput(options["output"], options["overwrite"], access)
    dataset, warn = unique_name(), partial(say, "mr-split")
    cluster = Cluster(hosts, access, temp).start() if hosts else None
    try:
        output.clear_strays()
        if cluster:
            datasets.scatter(splits(temp.new_path), framing, output, cluster, copies, dataset)
            for host, why in cluster.down.items():
                warn(f"warning: {host} was left out: {why}")
        else:
            files_of_pieces = splits(lambda: f"{output.drafts}/{unique_name()}")
            output.take_all(piece.path for pieces in files_of_pieces for piece in pieces)
            if not output.parts and output.holds_a_result():
                raise empty_input(options["output"])
        with undisturbed():
            output.publish()
        datasets.remove_replaced(output, dataset, temp, warn)
    finally:
        with undisturbed():
            if cluster:
                datasets.end(output, cluster, dataset)
                cluster.stop()
            output.close()
