"""A Spark job's input, from paths, pipes and URLs, as pieces."""

import itertools
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from unixmr.master.splits import MapInput, as_one_input, grouped
from unixmr.plan.job import Job
from unixmr.plan.sources import Feed
from unixmr.plan.splitting import Grouping, Readers, Splitter, files_to_cut, sizing_for
from unixmr.plan.trial import Candidate, Trial
from unixmr.runtime.errors import UsageError
from unixmr.runtime.sources.cutting import Reader, cut_readable, whole_piece
from unixmr.runtime.sources.discovery import InputFile, find_all, holds_own_input
from unixmr.runtime.sources.formats import HEAD_SIZE, codec_by_ending, format_of
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.pieces import NO_INPUT, Piece, Spooled, UrlRange
from unixmr.runtime.spark.urls import UrlFiles, is_url
from unixmr.runtime.system.disk import TempFolder, is_under
from unixmr.runtime.task.trial import sample_of

Found = Sequence[InputFile | UrlRange | Feed]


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


def _named(file: UrlRange, read: Reader) -> InputFile:
    format = format_of(b"".join(read(0, min(file.length, HEAD_SIZE)))) or (
        codec_by_ending(file.url) if file.length else ""
    )
    return InputFile("file", file.url, file.url, format=format)


def _candidates(
    found: Found, size: int, framing: Framing, urls: UrlFiles, temp: TempFolder
) -> Iterator[Candidate]:
    for file in found:
        if isinstance(file, InputFile):
            yield from files_to_cut([file], size, framing)
        elif isinstance(file, UrlRange) and file.length > size:
            read = partial(urls.read, file.url, temp)
            if not (named := _named(file, read)).format:
                yield Candidate(named, size, partial(sample_of, read, file.length, size, framing))


def splits_of(
    job: Job, found: Found, trial: Trial, context: Any, urls: UrlFiles, temp: TempFolder
) -> list[list[Piece]]:
    plan, slots = job.plan, context.defaultParallelism
    files = [file for file in found if isinstance(file, InputFile)]
    at_urls = sum(file.length for file in found if isinstance(file, UrlRange))
    sizing = sizing_for(plan, files, slots, at_urls)
    size = sizing.size
    trial.hold(_candidates(found, size, plan.framing, urls, temp))
    # A spool is sent to every executor.
    readers = Readers(slots, can_open_stdin=False, get_spools_cheaply=False)
    splitter = Splitter(plan, [], sizing, readers, temp, trial)
    pieces: list[Piece] = []
    for number, file in enumerate(found, 1):
        ending = plan.ending_of(is_last_file=number == len(found))
        if isinstance(file, UrlRange):
            read = partial(urls.read, file.url, temp)
            whole = whole_piece(_named(file, read), plan.framing, ending=ending)
            own_size = trial.size_of_splits(size)
            pieces += cut_readable(whole._replace(content=file), read, own_size, plan.framing)
        elif isinstance(file, Feed):
            pieces += splitter.pieces_of_feed(file.chunks)
        elif file.kind == "dataset":
            raise UsageError(f"{file.source} is a data set on SSH hosts, which Spark cannot read")
        else:
            pieces += splitter.pieces(file, ending)
    for piece in pieces:
        if isinstance(piece.content, Spooled):
            context.addFile(piece.content.path)
    singles = as_one_input([MapInput([piece]) for piece in pieces or [NO_INPUT]], plan, trial.warn)
    grouping = Grouping.of(plan, size, len(found), slots)
    return [task.pieces for task in grouped(singles, grouping) if task]
