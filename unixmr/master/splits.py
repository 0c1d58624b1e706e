"""Turns a job's sources into the input of its map tasks."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from unixmr.master.survey import Survey
from unixmr.plan.job import Job
from unixmr.plan.sources import Dataset, Feed, OwnFiles, Source
from unixmr.plan.splitting import Grouping, Splitter, weight_of
from unixmr.plan.trial import Trial
from unixmr.runtime.errors import DataError
from unixmr.runtime.sources.csv_rows import CsvRows
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.pieces import FileRange, Piece, Spooled
from unixmr.runtime.sources.rules import LineGroups
from unixmr.runtime.specs import Plan
from unixmr.runtime.system.disk import TempFolder
from unixmr.scheduler.messages import Reach, Reused, Split
from unixmr.transports.hosts import LOCAL


class MapInput(NamedTuple):
    pieces: list[Piece]
    holders: frozenset[str] = frozenset()
    reach: Reach = "anywhere"
    keeper: str = ""  # Under --incremental, the host that keeps its result.
    check: str = ""  # The key of a kept map that it makes again.

    def as_split(self, reused: Reused | None) -> Split:
        if self.keeper and self.reach != "pinned":
            return Split(self.size, frozenset([self.keeper]), "kept", reused)
        return Split(self.size, self.holders, self.reach, reused)

    def lies_with(self, other: "MapInput") -> bool:
        where, theirs = ((own.holders, own.reach, own.keeper) for own in (self, other))
        return where == theirs and not self.check and not other.check

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    @property
    def spool(self) -> Spooled | None:
        content = self.pieces[0].content
        return content if isinstance(content, Spooled) else None


Singles = Iterable[MapInput | None]  # Of one piece each. None says that the next may be slow.


def single_inputs(
    job: Job, sources: list[Source], survey: Survey, trial: Trial, temp: TempFolder
) -> Singles:
    files = [source for source in sources if isinstance(source, InputFile)]
    here = {LOCAL} if any(spec.is_local for spec in job.supervision.hosts) else set()

    def held(piece: Piece) -> MapInput:
        holders = isinstance(piece.content, FileRange) and survey.holders.get(piece.content.path)
        return MapInput([piece], frozenset({*holders, *here} if holders else ()))

    if job.plan.hadoop:
        from unixmr.plan.hadoop_splits import hadoop_pieces

        folders = [source.folder for source in sources if isinstance(source, Dataset)]
        return map(held, hadoop_pieces(folders + files, job.plan.hadoop.split_size))
    files += [file for copied in survey.copied.values() for file in copied]
    plan = job.plan
    splitter = Splitter(plan, files, survey.sizing, survey.readers, temp, trial)

    def on_hosts(number: int, source: OwnFiles) -> Iterator[MapInput | None]:
        own: list[tuple[str, Piece | InputFile]] = []
        for host in source.hosts:
            own += ((host, piece) for piece in survey.own_pieces.get((number, host), ()))
            own += ((host, file) for file in survey.copied.get((number, host), ()))
        for count, (host, item) in enumerate(own, 1):
            ending = plan.ending_of(number == len(sources) - 1 and count == len(own))
            if isinstance(item, Piece):
                yield MapInput([item._replace(ending=ending)], frozenset([host]), "pinned")
                continue
            for piece in splitter.pieces(item, ending):
                yield MapInput([piece._replace(name=item.label, copied_from=host)])
                if splitter.spools(item):
                    yield None

    def singles(number: int, source: Source) -> Iterator[MapInput | None]:
        ending = plan.ending_of(is_last_file=number == len(sources) - 1)
        if isinstance(source, OwnFiles):
            yield from on_hosts(number, source)
        elif isinstance(source, Dataset):
            for piece, hosts in source.manifest.pieces(source.folder, plan.framing):
                yield MapInput([piece], frozenset(hosts), "replicas")
        elif isinstance(source, Feed):
            for piece in splitter.pieces_of_feed(source.chunks):
                yield from (MapInput([piece]), None)
        elif splitter.spools(source):
            yield None
            for piece in splitter.pieces(source, ending):
                yield from (MapInput([piece]), None)
        else:
            for piece in splitter.pieces(source, ending):
                yield held(piece)
                # Finding the next cut may take a reading of the whole split.
                if piece.size < source.size and isinstance(
                    plan.framing.rule(), (CsvRows, LineGroups)
                ):
                    yield None

    return (single for item in enumerate(sources) for single in singles(*item))


def _columns_in(header: bytes) -> bytes:
    """Its last line. Those before, as in VCF, may well differ among files."""
    return header.rstrip().rpartition(b"\n")[2].removeprefix(codecs.BOM_UTF8)


def _up_to_a_header(singles: Iterator[MapInput | None]) -> list[MapInput]:
    """Takes inputs up to the first with a header, or the first of a stream, which may never end."""
    taken = []
    for task in filter(None, singles):
        taken.append(task)
        if task.pieces[0].kept_header or task.spool:
            break
    return taken


def _with_header_first(singles: Singles, must_agree: bool, warn: Callable[[str], None]) -> Singles:
    """Moves the first header that any file has to the job's first piece, and drops the others."""
    rest = iter(singles)
    if not (start := _up_to_a_header(rest)):
        return
    model = start[-1].pieces[0]
    unplaced, columns = model.kept_header, _columns_in(model.kept_header)
    for task in chain(start, rest):
        if not task:
            yield None
            continue
        [piece] = task.pieces
        if piece.kept_header and not model.kept_header:
            why = f"{piece.source} has a header, and {model.source} before it none"
            raise DataError(f"{why}; name the file with the header first")
        if must_agree and piece.kept_header and _columns_in(piece.kept_header) != columns:
            warn(f"{piece.source} has another header than {model.source}, which is kept")
            must_agree = False  # One warning is enough.
        yield task._replace(pieces=[piece._replace(kept_header=unplaced)])
        unplaced = b""


def _as_one_stream(singles: Singles) -> Singles:
    is_first = True
    for task in singles:
        if task:
            task = task._replace(pieces=[task.pieces[0]._replace(follows_a_cut=not is_first)])
            is_first = False
        yield task


def as_one_input(singles: Singles, plan: Plan, warn: Callable[[str], None]) -> Singles:
    """Moves the kept header to the first piece, and marks later ones as continuing the stream."""
    if plan.framing.keep_header:
        singles = _with_header_first(singles, not plan.framing.header, warn)
    return _as_one_stream(singles) if plan.is_one_stream else singles


def grouped(singles: Singles, grouping: Grouping) -> Iterator[MapInput | None]:
    group: MapInput | None = None  # The one that may still grow.
    weight = 0
    for task in singles:
        if group and task and task.lies_with(group):
            [piece] = task.pieces
            if grouping.has_room(len(group.pieces), weight, piece):
                group.pieces.append(piece)
                weight += weight_of(piece.size, piece.codec)
                continue
        if group:
            yield group
            group = None
        if task and grouping.admits(piece := task.pieces[0]):
            group, weight = task, weight_of(piece.size, piece.codec)
        else:
            yield task
    if group:
        yield group
