"""A Spark job's input, from paths, pipes and URLs, as pieces."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from unixmr.host.errors import UsageError
from unixmr.host.inputs.cutting import cut_readable, growing_reads, whole_piece
from unixmr.host.inputs.discovery import InputFile, find_all, holds_own_input
from unixmr.host.inputs.formats import HEAD_SIZE, codec_by_ending, format_of
from unixmr.host.inputs.pieces import NO_INPUT, Piece, Spooled, UrlRange
from unixmr.host.spark.urls import UrlFiles, is_url
from unixmr.host.system.disk import TempFolder, is_under
from unixmr.master.splits import MapInput, as_one_input, packed
from unixmr.plan.job import Job
from unixmr.plan.sources import Feed
from unixmr.plan.splitting import Packing, Readers, Splitter, split_size
from unixmr.plan.trial import Trial


def find_inputs(job: Job, urls: UrlFiles) -> list[InputFile | UrlRange]:
    replaced = job.common.output
    if replaced and is_url(replaced):
        system, path = urls.at(replaced)
        replaced = urls.resolved(replaced) if system.exists(path) else None
    found: list[InputFile | UrlRange] = []
    for has_urls, texts in itertools.groupby(job.common.inputs, is_url):
        if has_urls:
            found += [UrlRange(url, 0, size) for text in texts for url, size in urls.find(text)]
        else:
            found += find_all(list(texts), replaced)
    if replaced:
        folder = replaced if is_url(replaced) else os.path.realpath(replaced)
        if any(is_under(urls.resolved(f.url), folder) for f in found if isinstance(f, UrlRange)):
            raise holds_own_input(job.common.output or "")
    return found


def splits_of(
    job: Job, pieces: Iterable[Piece], size: int, slots: int, packs: bool
) -> list[list[Piece]]:
    singles = [MapInput([piece]) for piece in pieces] or [MapInput([NO_INPUT])]
    packing = Packing.of(job.plan, size, len(singles) if packs else 0, slots)
    return [task.pieces for task in packed(as_one_input(singles, job.plan), packing) if task]


def size_for(job: Job, found: Sequence[InputFile | UrlRange | Feed], slots: int) -> int:
    files = [file for file in found if isinstance(file, InputFile)]
    at_urls = sum(file.length for file in found if isinstance(file, UrlRange))
    return split_size(job.plan, files, slots, at_urls)


def pieces_of(
    job: Job,
    found: Sequence[InputFile | UrlRange | Feed],
    size: int,
    trial: Trial,
    context: Any,
    urls: UrlFiles,
    temp: TempFolder,
) -> Iterator[Piece]:
    framing = job.plan.framing
    # A spool is sent to every executor.
    readers = Readers(context.defaultParallelism, can_open_stdin=False, get_spools_cheaply=False)
    splitter = Splitter(job.plan, [], size, readers, temp, trial)
    for number, file in enumerate(found, 1):
        ending = job.plan.ending_of(is_last_file=number == len(found))
        if isinstance(file, UrlRange):
            read = partial(urls.read, file.url, temp)
            head = b"".join(read(0, min(file.length, HEAD_SIZE)))
            format = format_of(head) or codec_by_ending(file.url)
            named = InputFile("file", file.url, file.url, format=format)
            start = partial(growing_reads, read, 0, file.length)
            own_size = splitter.size_for(named, file.length, start)
            whole = whole_piece(named, framing, ending=ending)._replace(content=file)
            yield from cut_readable(whole, read, own_size, framing)
        elif isinstance(file, InputFile) and file.kind == "dataset":
            raise UsageError(f"{file.source} is a data set on SSH hosts, which Spark cannot read")
        else:
            for piece in (
                splitter.pieces_of_feed(file.chunks)
                if isinstance(file, Feed)
                else splitter.pieces(file, ending)
            ):
                if isinstance(piece.content, Spooled):
                    context.addFile(piece.content.path)
                yield piece
