"""Turns a job's sources into the input of its map tasks, as fast as the maps take it."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from unixmr.host.inputs.discovery import InputFile
from unixmr.host.inputs.pieces import NO_INPUT, FileRange, Piece, Spooled
from unixmr.host.system.disk import TempFolder
from unixmr.master.survey import Survey
from unixmr.plan.job import Job
from unixmr.plan.sources import Dataset, Feed, OwnFiles, Source
from unixmr.plan.splitting import WHOLE, Packing, Splitter, weight_of
from unixmr.plan.trial import Trial
from unixmr.scheduler.messages import Reach, Reused, Split
from unixmr.transports.hosts import LOCAL

MAX_BATCH = 4096
SPOOL_AHEAD = 128 << 20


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


class Window:
    """Keeps a fast or endless pipe from filling the disk ahead of slow maps or a slow reader."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._consumed = self._slots = 0

    def move(self, consumed: int, slots: int) -> None:
        with self._changed:
            self._consumed, self._slots = consumed, slots
            self._changed.notify()

    def wait_for_room(self, made: int, size: int) -> None:
        by_size = min(1000, SPOOL_AHEAD // max(size, 1))
        with self._changed:
            self._changed.wait_for(
                lambda: made - self._consumed < max(2 * self._slots + 2, by_size)
            )


class Backlog:
    """The output of a job that only maps, as far as it waits to be printed."""

    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}
        self._size = self.printed = 0

    def add(self, index: int, size: int) -> None:
        self._size += size - self._sizes.get(index, 0)
        self._sizes[index] = size

    def advance(self, printed: int) -> None:
        self._size -= sum(self._sizes.pop(index, 0) for index in range(self.printed, printed))
        self.printed = printed

    @property
    def is_large(self) -> bool:
        return self._size > SPOOL_AHEAD


def batches(tasks: Iterable[MapInput | None], window: Window) -> Iterator[list[MapInput]]:
    """In input order. A batch ends where the next input may be a while in coming."""
    batch: list[MapInput] = []
    made = 0
    for task in tasks:
        if task:
            batch.append(task)
        if batch and (task is None or len(batch) >= MAX_BATCH):
            yield batch
            made, last, batch = made + len(batch), batch[-1], []
            if last.spool:
                window.wait_for_room(made, last.size)
    yield batch if batch or made else [MapInput([NO_INPUT])]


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

    def finished(tasks: Singles) -> Singles:
        continues = has_a_header = False
        for task in tasks:
            if task:
                piece = task.pieces[0]._replace(continues=continues)
                if has_a_header:
                    piece = piece._replace(kept_header=b"")
                has_a_header |= bool(piece.kept_header)
                if place and piece.codec:
                    may_cut = not trial.is_due and not trial.forbids_cuts
                    piece = piece._replace(segment_size=survey.split_size if may_cut else WHOLE)
                task, continues = task._replace(pieces=[piece]), plan.is_one_stream
            yield task

    tasks: Singles = (single for item in enumerate(sources) for single in singles(*item))
    if place or plan.is_one_stream or plan.framing.keep_header:
        tasks = finished(tasks)
    packing = Packing.of(plan, survey.split_size, survey.file_count, survey.readers.slots)
    return _packed(place(tasks) if place else tasks, packing)


def _packed(singles: Iterable[MapInput | None], packing: Packing) -> Iterator[MapInput | None]:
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
