"""Turns a job's sources into the input of its map tasks."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from unixmr.host.errors import DataError
from unixmr.host.inputs.discovery import InputFile
from unixmr.host.inputs.pieces import FileRange, Piece, Spooled
from unixmr.host.specs import Plan
from unixmr.host.system.disk import TempFolder
from unixmr.master.survey import Survey
from unixmr.plan.job import Job
from unixmr.plan.sources import Dataset, Feed, OwnFiles, Source
from unixmr.plan.splitting import Grouping, Splitter, weight_of
from unixmr.plan.trial import Trial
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
    splitter = Splitter(plan, files, survey.sizing, survey.readers, temp, survey.tolerance, trial)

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
                if piece.size < source.size and not plan.framing.for_file(source.label).can_seek:
                    yield None

    return (single for item in enumerate(sources) for single in singles(*item))


def _columns_in(header: bytes) -> bytes:
    """Its last line. Those before, as in VCF, may well differ among files."""
    return header.rstrip().rpartition(b"\n")[2].removeprefix(codecs.BOM_UTF8)


def _with_header_first(singles: Singles, must_agree: bool, warn: Callable[[str], None]) -> Singles:
    """Moves the first header that any file has to the job's first piece, and drops the others."""
    rest, waiting = iter(singles), []
    for early in filter(None, rest):
        waiting.append(early)
        if early.pieces[0].kept_header or early.spool:  # A stream may never end.
            break
    if not waiting:
        return
    found = waiting[-1].pieces[0]
    header = found.kept_header
    for task in chain(waiting, rest):
        if task:
            [piece] = task.pieces
            if piece.kept_header and not found.kept_header:
                why = f"{piece.source} has a header, and {found.source} before it none"
                raise DataError(f"{why}; name the file with the header first")
            own_columns = _columns_in(piece.kept_header or found.kept_header)
            if must_agree and own_columns != _columns_in(found.kept_header):
                warn(f"{piece.source} has another header than {found.source}, which is kept")
                must_agree = False
            task, header = task._replace(pieces=[piece._replace(kept_header=header)]), b""
        yield task


def _as_one_stream(singles: Singles) -> Singles:
    is_first = True
    for task in singles:
        if task:
            task = task._replace(pieces=[task.pieces[0]._replace(follows_a_cut=not is_first)])
            is_first = False
        yield task


def as_one_input(singles: Singles, plan: Plan, warn: Callable[[str], None]) -> Singles:
    """Adds what a piece owes to the other files."""
    if plan.framing.keep_header:
        singles = _with_header_first(singles, not plan.framing.header, warn)
    return _as_one_stream(singles) if plan.is_one_stream else singles


def grouped(singles: Singles, grouping: Grouping) -> Iterator[MapInput | None]:
    group: MapInput | None = None
    weight = 0
    for task in singles:
        is_beside = group and task and task.lies_with(group)
        if (
            group
            and task
            and is_beside
            and grouping.has_room(len(group.pieces), weight, *task.pieces)
        ):
            group.pieces.extend(task.pieces)
        else:
            if group:
                yield group
            group, weight = task if task and grouping.admits(*task.pieces) else None, 0
            if not group:
                yield task
        if group:
            weight += weight_of(group.pieces[-1].size, group.pieces[-1].codec)
    if group:
        yield group
