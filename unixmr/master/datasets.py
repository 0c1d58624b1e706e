"""Data sets as a whole: writing, reading and removing them."""

import contextlib
import itertools
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from unixmr.outputs.folder import FolderSink
from unixmr.outputs.orphaned_replicas import OrphanedReplicas
from unixmr.outputs.sink import Notes, Sink
from unixmr.plan.manifest import Manifest
from unixmr.runtime.errors import Error, UsageError
from unixmr.runtime.protocol import PutSplit
from unixmr.runtime.records.lines import regroup
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.glob_expansion import MANIFEST
from unixmr.runtime.sources.input_ranges import Piece, Spooled, decode, read_checked, spool_file
from unixmr.runtime.system.disk import TempFolder, remove, unique_name
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.system.threads import Background
from unixmr.runtime.task_result import PartInfo, StoredSplit
from unixmr.runtime.text import counted, listed, quoted
from unixmr.runtime.worker.replica_transfer import fetch_split, spread_split
from unixmr.runtime.worker.requests import CommitDataset, CopySplit, ListSplits, RemoveDataset
from unixmr.transports.cluster import Cluster
from unixmr.transports.connection import Connection, LiveHost, ask_all
from unixmr.transports.hosts import HostSpec
from unixmr.transports.transport_selection import TransportOptions

DEFAULT_COPIES = 3
MAX_UPLOADS = 8
COMMIT_SECONDS = 3600
REMOVE_SECONDS = 5  # Short, so that a failed job ends soon. What remains is noted for later.


def copies_for(wanted: int | None, hosts: Sequence[HostSpec]) -> int:
    holders = sum(spec.reduce is not False for spec in hosts)
    if (wanted or 1) > holders:
        raise UsageError(
            f"--replicas {wanted or 1} needs as many hosts, and {holders} can keep data"
        )
    return wanted or min(DEFAULT_COPIES, holders)


def holders_among(members: Iterable[LiveHost], hosts: Iterable[HostSpec]) -> list[str]:
    """The hosts that may store copies. Names that share a kernel and a home count once."""
    willing = {spec.name for spec in hosts if spec.reduce is not False}
    first: dict[object, str] = {}
    for name, info in ((member.name, member.info) for member in members if member.name in willing):
        first.setdefault((info.boot, *info.home) if info.boot and info.home else name, name)
    return list(first.values())


class DatasetSink(Sink):
    """The parts stay on the hosts, and the folder gets their manifest."""

    def __init__(
        self, folder: FolderSink, cluster: Cluster, id: str, hosts: Sequence[HostSpec], copies: int
    ) -> None:
        self._folder, self._cluster, self._id = folder, cluster, id
        self._hosts, self._copies, self._framing = hosts, copies, Framing()
        self.drafts, self.label = folder.drafts, folder.label
        self._parts: dict[int, list[StoredSplit]] = {}
        self._holders: set[str] | None = None  # This is set when the data set is published.
        # Save a manifest before any copy is made, so that clean-up can always find the copies.
        Manifest(id, [spec.line() for spec in hosts], []).save(folder.staged)
        folder.leftovers.note()

    def commit(self, index: int, draft: str | None, part: PartInfo | None = None) -> None:
        self._parts[index] = list(part.splits if part else ())

    def revoke(self, index: int) -> None:
        self._parts.pop(index, None)

    def parts_lost_with(self, host: str) -> list[int]:
        for splits in self._parts.values():
            splits[:] = [
                s._replace(hosts=[other for other in s.hosts if other != host]) for s in splits
            ]
        return [index for index, splits in self._parts.items() if not all(s.hosts for s in splits)]

    def holds_a_result(self) -> bool:
        return self._folder.holds_a_result()

    def _holders_up(self) -> list[str]:
        if self._cluster.has_just_woken():
            self._cluster.settle(self._cluster.specs)
        return holders_among(self._cluster.up().values(), self._hosts)

    def scatter(self, files: Iterable[Iterator[Piece]], framing: Framing) -> bool:
        """Moves spooled splits to the hosts, and returns whether there were any."""
        self._cluster.settle(self._cluster.specs)
        if len(up := self._holders_up()) < self._copies:
            reasons = "; ".join(f"{host}: {why}" for host, why in self._cluster.down().items())
            usable = counted(len(up), "host")
            raise Error(
                f"{self._copies} copies need as many hosts, but {usable} can be used ({reasons})"
            )
        load: Counter[str] = Counter()
        uploads: deque[Background[StoredSplit]] = deque()
        splits: list[StoredSplit] = []
        numbered = enumerate((not index, p) for pieces in files for index, p in enumerate(pieces))
        for number, (is_first, piece) in numbered:
            assert isinstance(piece.content, Spooled)
            path, size, crc32 = piece.content
            emptiest = sorted(self._holders_up(), key=load.__getitem__)
            load.update(dict.fromkeys(emptiest[: self._copies], size))
            split = StoredSplit(f"{number:05}", size, crc32, emptiest, piece.header_size, is_first)
            uploads.append(Background(partial(self._upload, path, split, piece.source)))
            if len(uploads) >= min(MAX_UPLOADS, len(up)):
                splits.append(uploads.popleft().result())
        self._parts = {0: splits + [waiting.result() for waiting in uploads]}
        self._framing = framing._replace(skip_header=False)
        return bool(self._parts[0])

    def _upload(self, path: str, split: StoredSplit, source: str) -> StoredSplit:
        put, hosts = PutSplit(self._id, split.name, split.crc32), split.hosts
        while True:
            holders, trouble = spread_split(
                self._cluster.network, put, partial(read_file, path), hosts, self._copies
            )
            if len(holders) == self._copies:
                remove(path)
                return split._replace(hosts=holders)
            if not self._cluster.has_just_woken():
                raise Error(f"cannot make {self._copies} copies of {source}: {trouble}")
            time.sleep(0.1)
            hosts = self._holders_up()

    def _put_header_on_top(self) -> None:
        """Stores the header as a split of its own, and marks the first part as continuing it."""
        file = spool_file(os.path.join(self.drafts, name := unique_name()), [self.header])
        split = StoredSplit(name, file.size, file.crc32, self._holders_up())
        rest = [split._replace(first=False) for split in self._parts[0]]
        self._parts[0] = [self._upload(file.path, split, "the header"), *rest]

    def _with_all_copies(self, split: StoredSplit, held: dict[str, frozenset[str]]) -> StoredSplit:
        """Makes up for copies that were lost with a host."""
        holders = [host for host in split.hosts if split.name in held.get(host, ())]
        for source in list(holders):
            if lacking := self._copies - len(holders):
                others = [host for host in self._holders_up() if host not in holders]
                question = CopySplit(PutSplit(self._id, split.name, split.crc32), others, lacking)
                with contextlib.suppress(Error):
                    holders += self._cluster.ask(source, question)
        return split._replace(hosts=holders)

    def _committed(self) -> list[StoredSplit]:
        """Commits the splits on their hosts, and raises unless each has enough copies."""
        self._holders_up()
        self._cluster.send_updates()
        if self.header:
            self._put_header_on_top()
        held = ask_all(self._cluster.up().values(), lambda c: c.ask(ListSplits(self._id)))
        splits = [
            self._with_all_copies(s, held)
            for _, splits in sorted(self._parts.items())
            for s in splits
        ]

        def commit(connection: Connection) -> None:
            keep = [split.name for split in splits if connection.name in split.hosts]
            connection.ask(CommitDataset(self._id, keep), COMMIT_SECONDS)

        done = ask_all(self._cluster.up().values(), commit)
        splits = [split._replace(hosts=[h for h in split.hosts if h in done]) for split in splits]
        if (
            fewest := min((len(split.hosts) for split in splits), default=self._copies)
        ) < self._copies:
            raise Error(
                f"the hosts that are left cannot keep {self._copies} copies; a split has {fewest}"
            )
        return splits

    def _publish(self, notes: Notes) -> None:
        splits = self._committed()
        holders = {host for split in splits for host in split.hosts}
        lines = [spec.line() for spec in self._hosts if spec.name in holders]
        Manifest(self._id, lines, splits, self._framing).save(self._folder.staged)
        self._holders = holders
        self._folder.publish(True, notes)

    def close(self, keep_parts: bool = False) -> None:
        """Removes the copies unless they were published. The cluster must still be up."""
        leftovers, up, unclean = self._folder.leftovers, self._cluster.up(), self._cluster.unclean()
        leftovers.collect()
        if self._id in leftovers.sets:
            done = ask_all(up.values(), lambda c: c.ask(RemoveDataset(self._id), REMOVE_SECONDS))
            leftovers.keep_only(self._id, unclean - done.keys())
        elif self._holders is not None and (lost := unclean - up.keys() - self._holders):
            leftovers.add(self._id, [spec.line() for spec in self._hosts if spec.name in lost])


def _remove_copies(
    manifest: Manifest, access: TransportOptions, temp: TempFolder
) -> dict[str, str]:
    """Logs in to the hosts. Returns those that may still have copies, and why."""
    with Cluster(manifest.holders(), access._replace(listen=False), temp) as cluster:
        cluster.settle(cluster.specs)
        done = ask_all(cluster.up().values(), lambda c: c.ask(RemoveDataset(manifest.id)))
        return {h: cluster.down().get(h, "it could not") for h in cluster.specs if h not in done}


def _with_reasons(hosts: dict[str, str]) -> list[str]:
    return [f"{host} ({why})" for host, why in hosts.items()]


def remove_leftovers(leftovers: OrphanedReplicas, temp: TempFolder) -> list[str]:
    """Returns the hosts that may still have leftover copies, each with the reason."""
    reasons: dict[str, str] = {}
    for dataset, hosts in list(leftovers.sets.items()):
        left = _remove_copies(Manifest(dataset, hosts, []), leftovers.access, temp)
        leftovers.keep_only(dataset, left)
        reasons |= left
    return _with_reasons(reasons)


def remove_replaced(folder: FolderSink, temp: TempFolder, warn: Callable[[str], None]) -> None:
    """After publishing, removes the replaced data set's copies, and any earlier leftovers."""
    folder.leftovers.collect()
    if left := remove_leftovers(folder.leftovers, temp):
        warn(
            f"copies of an earlier data set remain on {listed(left)}; mr-status --clear removes them"
        )


def remove_dataset(folder: str, access: TransportOptions, temp: TempFolder) -> None:
    if not os.path.isfile(os.path.join(folder, MANIFEST)):
        raise UsageError(f"{quoted(folder)} is not a data set: it has no {MANIFEST}")
    if left := _with_reasons(_remove_copies(Manifest.load(folder), access, temp)):
        raise Error(
            f"copies remain on {listed(left)}; {quoted(folder)} is kept, so that you can try again"
        )
    for name in ("_SUCCESS", "_MISSING", "_SKIPPED", MANIFEST):
        remove(os.path.join(folder, name))
    with contextlib.suppress(OSError):  # Files of the user's own stay.
        os.rmdir(folder)


def read_dataset(
    folder: InputFile, access: TransportOptions, temp: TempFolder
) -> Iterator[Iterator[bytes]]:
    """Yields the lines of each original file. A split is verified before any of it is yielded."""
    manifest = Manifest.load(folder.path)
    plain = Framing(csv=manifest.framing.csv)

    def lines_of(piece: Piece, hosts: list[str]) -> Iterator[bytes]:
        if not cluster.wait_for_any(hosts, access.patience if cluster.has_just_woken() else 0):
            reasons = "; ".join(f"{host}: {cluster.down().get(host)}" for host in hosts)
            raise Error(f"no host that keeps {piece.source} is up ({reasons})")
        copy = fetch_split(cluster.network, piece, hosts, temp.new_path())
        assert isinstance(copy.content, Spooled)
        yield from regroup(decode(read_checked(copy.content), copy, plain))
        remove(copy.content.path)

    files = itertools.accumulate(split.first for split in manifest.splits)
    numbered = zip(files, manifest.pieces(folder, plain), strict=True)
    with Cluster(manifest.holders(), access, temp) as cluster:
        cluster.settle()
        for _, splits in itertools.groupby(numbered, lambda item: item[0]):
            yield (chunk for _, split in splits for chunk in lines_of(*split))
