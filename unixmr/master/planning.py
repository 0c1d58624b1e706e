"""Turns a job's sources into map tasks, once it is known which hosts are up."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import xxhash

from unixmr.errors import DataError, Error, describe
from unixmr.inputs.cutting import cut_file, even_size, growing_sizes, read_input, spool, whole_piece
from unixmr.inputs.discovery import InputFile, NoMatch, refuse_parts_of
from unixmr.inputs.pieces import NO_INPUT, Piece
from unixmr.inputs.stamps import Stamp
from unixmr.master.cluster import Cluster
from unixmr.master.connection import Connection
from unixmr.master.holders import SLOWEST_DISK, ask_all, find_holders
from unixmr.master.job import Job
from unixmr.master.same_files import without_twins
from unixmr.master.sources import TOO_OLD, Dataset, OwnFiles, Source
from unixmr.scheduler.messages import Reach
from unixmr.system.disk import TempFolder
from unixmr.system.threads import Background
from unixmr.text import host_text, listed, quoted
from unixmr.transports.hosts import LOCAL
from unixmr.wire.exchange import Unreachable

PACKED_RATIO = 4  # A guess at how much an archive grows.
MAX_FILES_A_TASK = 64

Place = tuple[int, str]  # The number of a source, and a host.


class MapInput(NamedTuple):
    pieces: list[Piece]
    holders: frozenset[str] = frozenset()
    reach: Reach = "anywhere"

    @property
    def size(self) -> int:
        return sum(piece.header + piece.length for piece in self.pieces)

    @property
    def is_spooled(self) -> bool:
        return bool(self.pieces[0].first_line)

    def identity(self) -> str:
        """Equal in two runs only if the mapper gets the same bytes."""
        described = [piece if piece.dataset else piece[1:] for piece in self.pieces]
        return xxhash.xxh3_64_hexdigest(json.dumps(described).encode())


def _weight(piece: Piece) -> int:
    return piece.length * (PACKED_RATIO if piece.codec else 1)


def _file_weight(file: InputFile) -> int:
    return file.size * (PACKED_RATIO if file.format else 1)


def slots_of(job: Job, connection: Connection) -> int:
    if not any(spec.name == connection.name for spec in job.hosts):
        return 0  # It only keeps a data set.
    return connection.spec.slots or job.slots or int(connection.facts["slots"])


class Planner:
    def __init__(
        self,
        job: Job,
        sources: list[Source],
        cluster: Cluster,
        temp: TempFolder,
        warn: Callable[[str], None],
    ) -> None:
        self._job, self._sources, self._cluster = job, sources, cluster
        self._temp, self._warn = temp, warn
        self._files = [source for source in sources if isinstance(source, InputFile)]
        self._own: dict[Place, list[InputFile]] = {}  # By source and host.
        self._own_pieces: dict[Place, list[Piece]] = {}
        self._to_spool: set[InputFile] = set()
        self.missing: dict[str, str] = {}
        self.holders: dict[str, dict[str, Stamp]] = {}
        self.split_size = 0
        self.slots = 1

    def survey(self, needed: Iterable[str], earlier_size: int | None) -> None:
        job, cluster = self._job, self._cluster
        owners = {
            host
            for source in self._sources
            if isinstance(source, OwnFiles)
            for host in source.hosts
        }
        cluster.settle({*needed, *owners})
        for host in sorted(owners - cluster.up.keys()):
            self._lose(host, cluster.down.get(host, "it is down"))
        names = [spec.name for spec in job.hosts]
        if not cluster.wait_for_any(names, job.policy().patience):
            raise Error(f"no host is left to run the job: {listed(names)}")
        self._find_own_files()
        able = [
            c for c in list(cluster.up.values()) if c.name in names and c.spec.reduce is not False
        ]
        self.slots = sum(slots_of(job, connection) for connection in able) or 1
        files = self._files + [file for files in self._own.values() for file in files]
        self.split_size = (
            job.split_size or earlier_size or even_size(sum(map(_file_weight, files)), self.slots)
        )
        self._files_a_task = max(1, min(MAX_FILES_A_TASK, len(files) // (4 * self.slots)))
        remote = [connection for connection in able if not connection.spec.is_local]
        self.holders = find_holders(self._files, remote)
        self._choose_archives_to_spool(remote)
        cut = partial(self._on_owners, "cut", size=self.split_size, framing=job.recipe.framing)
        self._own_pieces = {
            place: list(map(Piece.from_json, pieces))
            for place, pieces in cut(
                {place: {"files": f, "host": place[1]} for place, f in self._own.items()}
            )
        }

    def _lose(self, host: str, why: str) -> None:
        self.missing[host] = why
        if len(self.missing) > self._job.allow_missing:
            named = "; ".join(f"{name}: {reason}" for name, reason in self.missing.items())
            raise Error(
                f"the result would leave out files of hosts that are down ({named});"
                f" to accept that, give --allow-missing {len(self.missing)}"
            )

    def _on_owners(
        self, what: str, questions: dict[Place, dict[str, object]], **shared: object
    ) -> list[tuple[Place, Any]]:
        def ask(place: Place) -> Any:
            seconds = 600 + sum(file.size for file in self._own.get(place, ())) / SLOWEST_DISK
            return self._cluster.ask_patiently(
                place[1], 0, what, seconds, **shared, **questions[place]
            )

        asked = {
            place: Background(ask, place) for place in questions if place[1] not in self.missing
        }
        answers = []
        for place, answer in asked.items():
            try:
                answers.append((place, answer.result()))
            except Unreachable as error:
                self._lose(place[1], describe(error))
            except Error as error:
                raise DataError(f"{place[1]}: {describe(error)}") from None
        return [answer for answer in answers if answer[0][1] not in self.missing]

    def _find_own_files(self) -> None:
        patterns = {n: s for n, s in enumerate(self._sources) if isinstance(s, OwnFiles)}
        numbers: dict[str, list[int]] = {}
        for number, source in patterns.items():
            for host in source.hosts:
                numbers.setdefault(host, []).append(number)
        # One question a host, so that all its patterns are listed at one moment.
        questions: dict[Place, dict[str, object]] = {
            (0, host): {
                "patterns": [patterns[number].pattern for number in own],
                "output": self._output_seen_by(host),
            }
            for host, own in numbers.items()
        }
        answers = {
            (number, host): None if files is None else list(map(InputFile.from_json, files))
            for (_, host), listings in self._on_owners("find", questions, max_age=self._job.max_age)
            for number, files in zip(numbers[host], listings, strict=True)
        }
        for number, source in patterns.items():
            found = {h: answers[number, h] for h in source.hosts if (number, h) in answers}
            self._own |= {(number, h): files for h, files in self._checked(source, found).items()}
        has_others = len(patterns) < len(self._sources) or self.missing
        if self._job.max_age is not None and not self._own and not has_others:
            raise DataError(f"there is no input file{TOO_OLD}")

    def _checked(
        self, source: OwnFiles, found: dict[str, list[InputFile] | None]
    ) -> dict[str, list[InputFile]]:
        """The files to read on each host that has any. `found` is without hosts that are down."""
        without = [host for host, files in found.items() if files is None]
        if without == source.hosts:
            raise NoMatch(source.text, " on any host")
        too_old = [host for host, files in found.items() if files == []]
        for hosts, how in ((without, ""), (too_old, TOO_OLD)):
            if hosts:
                self._warn(f"{quoted(source.pattern)} matches no file{how} on {listed(hosts, 50)}")
        owned = {host: files for host, files in found.items() if files}
        for host, files in owned.items():
            for file in files:
                file.require_lines(host)
            if self._job.output:
                refuse_parts_of(self._job.output, files)
        own, twins = without_twins(owned, self._cluster.boots, self._holds)
        for host, first in twins.items():
            self._warn(
                f"{host_text(host)} has the very files that {host_text(first)} has; each is read once"
            )
        return {host: files for host, files in own.items() if files}

    def _holds(self, host: str, file: InputFile) -> bool:
        return bool(self._cluster.ask_patiently(host, 0, "holds", 600, file=file))

    def _output_seen_by(self, host: str) -> str | None:
        connection = self._cluster.up.get(host)
        return connection.facts.get("output") if connection else None

    def _choose_archives_to_spool(self, remote: list[Connection]) -> None:
        archives = [file for file in self._files if file.stamp and file.format]
        if not archives:
            return
        large = [file for file in archives if _file_weight(file) > self.split_size]
        if len(large) < self.slots:
            self._to_spool.update(large)
        known = ask_all(remote, lambda connection: connection.ask("codecs")).values()
        self._to_spool.update(
            f for f in archives if not all(f.format in codecs for codecs in known)
        )

    def tasks(self) -> Iterator[MapInput | None]:
        """In input order. None says that the next task may be a while in coming."""
        if self._job.cutter:
            singles: Iterable[MapInput | None] = (
                self._held(piece) for piece in self._job.cutter(self._files)
            )
        else:
            singles = self._packed(
                single for item in enumerate(self._sources) for single in self._singles(*item)
            )
        any_task = False
        for task in singles:
            any_task |= task is not None
            yield task
        if not any_task:
            yield MapInput([NO_INPUT])

    def _held(self, piece: Piece) -> MapInput:
        holders = set(self.holders.get(piece.path, ()))
        return MapInput(
            [piece],
            frozenset(holders | ({LOCAL} & self._cluster.specs.keys() if holders else set())),
        )

    def _singles(self, number: int, source: Source) -> Iterator[MapInput | None]:
        framing = self._job.recipe.framing
        if isinstance(source, OwnFiles):
            for host in source.hosts:
                for piece in self._own_pieces.get((number, host), ()):
                    yield MapInput([piece], frozenset([host]), "pinned")
        elif isinstance(source, Dataset):
            for piece, hosts in source.manifest.pieces(
                source.folder.path, source.folder.label, framing
            ):
                yield MapInput([piece], frozenset(hosts), "replicas")
        elif source.stamp and source not in self._to_spool:
            for piece in cut_file(source, self.split_size, framing):
                yield self._held(piece)
                yield from [None] * (not framing.can_seek and piece.length < source.size)
        else:
            given = self._job.split_size
            sizes = itertools.repeat(given) if given else growing_sizes(self.slots)
            yield None
            for piece in spool(
                read_input(source),
                whole_piece(source, framing),
                sizes,
                framing,
                self._temp.new_path,
            ):
                yield from (MapInput([piece]), None)

    def _packed(self, singles: Iterable[MapInput | None]) -> Iterator[MapInput | None]:
        """Small files that lie together share a task."""
        pack: MapInput | None = None
        for task in singles:
            piece = task.pieces[0] if task else NO_INPUT
            small = bool(piece.stamp and 2 * piece.length > piece.stamp.size)  # All of its file.
            if pack and task and small and self._has_room(pack, task):
                pack.pieces.append(piece)
                continue
            if pack:
                yield pack
            pack = task if small else None
            if not pack:
                yield task
        if pack:
            yield pack

    def _has_room(self, pack: MapInput, task: MapInput) -> bool:
        if task[1:] != pack[1:] or len(pack.pieces) >= self._files_a_task:
            return False
        return sum(map(_weight, pack.pieces + task.pieces)) <= self.split_size
