"""Turns a job's sources into the input of its map tasks, as fast as the maps take it."""

import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unixmr.host.inputs.discovery import InputFile
from unixmr.host.inputs.pieces import NO_INPUT, FileRange, Piece, Spooled
from unixmr.host.system.disk import TempFolder
from unixmr.master.survey import Survey
from unixmr.plan.job import Job
from unixmr.plan.sources import Dataset, OwnFiles, Source
from unixmr.plan.splitting import Splitter, weight_of
from unixmr.plan.trial import Trial
from unixmr.scheduler.messages import Reach
from unixmr.transports.hosts import LOCAL

MAX_FILES_A_TASK = 64
MAX_BATCH = 4096
SPOOL_AHEAD = 128 << 20


class MapInput(NamedTuple):
    pieces: list[Piece]
    holders: frozenset[str] = frozenset()
    reach: Reach = "anywhere"

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    @property
    def spool(self) -> Spooled | None:
        content = self.pieces[0].content
        return content if isinstance(content, Spooled) else None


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


def batches(
    job: Job, sources: list[Source], survey: Survey, trial: Trial, temp: TempFolder, window: Window
) -> Iterator[list[MapInput]]:
    """In input order. A batch ends where the next input may be a while in coming."""
    batch: list[MapInput] = []
    made = 0
    for task in _inputs(job, sources, survey, trial, temp):
        if task:
            batch.append(task)
        if batch and (task is None or len(batch) >= MAX_BATCH):
            yield batch
            made, last, batch = made + len(batch), batch[-1], []
            if last.spool:
                window.wait_for_room(made, last.size)
    yield batch if batch or made else [MapInput([NO_INPUT])]


def _inputs(
    job: Job, sources: list[Source], survey: Survey, trial: Trial, temp: TempFolder
) -> Iterator[MapInput | None]:
    """None says that the next one may be slow."""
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
    framing = job.plan.framing

    def singles(number: int, source: Source) -> Iterator[MapInput | None]:
        if isinstance(source, OwnFiles):
            for host in source.hosts:
                for piece in survey.own_pieces.get((number, host), ()):
                    yield MapInput([piece], frozenset([host]), "pinned")
                for file in survey.copied.get((number, host), ()):
                    for piece in splitter.pieces(file):
                        yield MapInput([piece._replace(name=file.label, copied_from=host)])
                        if splitter.spools(file):
                            yield None
        elif isinstance(source, Dataset):
            for piece, hosts in source.manifest.pieces(source.folder, framing):
                yield MapInput([piece], frozenset(hosts), "replicas")
        elif splitter.spools(source):
            yield None
            for piece in splitter.pieces(source):
                yield from (MapInput([piece]), None)
        else:
            for piece in splitter.pieces(source):
                yield held(piece)
                if piece.size < source.size and not framing.for_file(source.label).can_seek:
                    yield None

    return _packed((single for item in enumerate(sources) for single in singles(*item)), survey)


def _is_most_of_a_file(task: MapInput) -> bool:
    content = task.pieces[0].content
    return isinstance(content, FileRange) and 2 * content.length > content.stamp.size


def _packed(singles: Iterable[MapInput | None], survey: Survey) -> Iterator[MapInput | None]:
    """Small files that lie together share a task."""
    most = max(1, min(MAX_FILES_A_TASK, survey.file_count // (4 * survey.readers.slots)))

    def has_room(pack: MapInput, task: MapInput) -> bool:
        if (task.holders, task.reach) != (pack.holders, pack.reach) or len(pack.pieces) >= most:
            return False
        return (
            sum(weight_of(p.size, p.codec) for p in pack.pieces + task.pieces) <= survey.split_size
        )

    pack: MapInput | None = None
    for task in singles:
        if pack and task and _is_most_of_a_file(task) and has_room(pack, task):
            pack.pieces.extend(task.pieces)
            continue
        if pack:
            yield pack
        pack = task if task and _is_most_of_a_file(task) else None
        if not pack:
            yield task
    if pack:
        yield pack
