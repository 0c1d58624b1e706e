"""A Spark job's input, from paths, pipes and URLs, as sources."""

import itertools
import os
from collections.abc import Iterator, Sequence
from functools import partial

from unixmr.plan.job import Job
from unixmr.plan.sources import Source, Split, local_source
from unixmr.runtime.errors import UsageError
from unixmr.runtime.records.lines import Ending
from unixmr.runtime.sources.discovery import InputFile, find_all, holds_own_input
from unixmr.runtime.sources.formats import HEAD_SIZE, codec_by_ending, format_of
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.input_ranges import Piece, UrlRange
from unixmr.runtime.sources.splitting import cut_readable, header_of, whole_piece
from unixmr.runtime.spark.urls import UrlFiles, is_url
from unixmr.runtime.system.disk import TempFolder, is_under
from unixmr.runtime.task.splittability_trial import sample_of


class UrlFile(Source):
    def __init__(self, url: str, size: int, urls: UrlFiles, temp: TempFolder) -> None:
        self._read, self._content = partial(urls.read, url, temp), UrlRange(url, 0, size)
        format = format_of(b"".join(self._read(0, min(size, HEAD_SIZE))))
        self.file = InputFile(
            "file", url, url, format=format or (codec_by_ending(url) if size else "")
        )

    @property
    def size(self) -> int:
        return self._content.length

    def _whole(self, framing: Framing, ending: Ending = "add") -> Piece:
        return whole_piece(self.file, framing, ending=ending)._replace(content=self._content)

    def header(self, framing: Framing) -> bytes:
        return header_of(self._whole(framing), self._read, framing)

    def sample(self, size: int, framing: Framing) -> list[bytes] | None:
        return sample_of(self._read, self.size, size, framing)

    def cut(self, size: int, framing: Framing, ending: Ending) -> Iterator[Split]:
        for piece in cut_readable(self._whole(framing, ending), self._read, size, framing):
            yield Split([piece])


def find_sources(job: Job, names: Sequence[str], urls: UrlFiles, temp: TempFolder) -> list[Source]:
    replaced = job.common.output
    if replaced and is_url(replaced):
        system, path = urls.at(replaced)
        replaced = urls.resolved(replaced) if system.exists(path) else None
    sources: list[Source] = []
    for has_urls, texts in itertools.groupby(names, is_url):
        if has_urls:
            sources += [UrlFile(*found, urls, temp) for text in texts for found in urls.find(text)]
        else:
            sources += [local_source(file, job) for file in find_all(list(texts), replaced)]
    for file in (source.file for source in sources if source.file.kind == "dataset"):
        raise UsageError(f"{file.source} is a data set on SSH hosts, which Spark cannot read")
    if replaced:
        folder = replaced if is_url(replaced) else os.path.realpath(replaced)
        at_urls = (source.file.path for source in sources if isinstance(source, UrlFile))
        if any(is_under(urls.resolved(url), folder) for url in at_urls):
            raise holds_own_input(job.common.output or "")
    return sources
