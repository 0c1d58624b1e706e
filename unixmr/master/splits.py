"""Turns a job's sources into the input of its map tasks."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from unixmr.host.inputs.discovery import InputFile
from unixmr.host.inputs.pieces import FileRange, Piece, Spooled
from unixmr.host.specs import Plan
from unixmr.host.system.disk import TempFolder
from unixmr.master.survey import Survey
from unixmr.plan.job import Job
from unixmr.plan.sources import Dataset, Feed, OwnFiles, Source
from unixmr.plan.splitting import Packing, Splitter, weight_of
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
        return self[1:4] == other[1:4] and not self.check and not other.check

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    @property
    def spool(self) -> Spooled | None:
        content = self.pieces[0].content
        return content if isinstance(content, Spooled) else None


Singles = Iterable[MapInput | None]  # Of one piece each. None says that the next may be slow.


def map_inputs(
    job: Job,
    sources: list[Source],
    survey: Survey,
    trial: Trial,
    temp: TempFolder,
    place: Callable[[Singles], Singles] | None,
) -> Iterator[MapInput | None]:
    """None says that the next one may be slow. `place` finds the kept ones, under --incremental."""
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
    splitter = Splitter(job.plan, files, survey.split_size, survey.readers, temp, trial)
    plan = job.plan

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

    tasks: Singles = (single for item in enumerate(sources) for single in singles(*item))
    tasks = as_one_input(tasks, plan)
    count = survey.file_count if trial.allows_packs else 0
    packing = Packing.of(plan, survey.split_size, count, survey.readers.slots)
    return packed(place(tasks) if place else tasks, packing)


def as_one_input(singles: Singles, plan: Plan) -> Singles:
    """Adds what a piece owes to the files before it."""
    is_first, has_a_header = True, False
    for task in singles:
        if task and (plan.is_one_stream or plan.framing.keep_header):
            [piece] = task.pieces
            header = b"" if has_a_header else piece.kept_header
            piece = piece._replace(
                continues=plan.is_one_stream and not is_first, kept_header=header
            )
            task = task._replace(pieces=[piece])
            is_first, has_a_header = False, has_a_header or bool(header)
        yield task


def packed(singles: Singles, packing: Packing) -> Iterator[MapInput | None]:
    pack: MapInput | None = None
    weight = 0
    for task in singles:
        lies_with_it = pack and task and task.lies_with(pack)
        if (
            pack
            and task
            and lies_with_it
            and packing.has_room(len(pack.pieces), weight, *task.pieces)
        ):
            pack.pieces.extend(task.pieces)
        else:
            if pack:
                yield pack
            pack, weight = task if task and packing.admits(*task.pieces) else None, 0
            if not pack:
                yield task
        if pack:
            weight += weight_of(pack.pieces[-1].size, pack.pieces[-1].codec)
    if pack:
        yield pack
