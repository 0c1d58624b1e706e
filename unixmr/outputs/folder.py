"""Builds the output in a hidden work folder beside it, which is locked while the job lives."""

import contextlib
import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from unixmr.outputs.file_per_input import SameNameFiles, listed_in_marker, marker_for
from unixmr.outputs.orphaned_replicas import OrphanedReplicas
from unixmr.outputs.sink import (
    FileState,
    Notes,
    Sink,
    SinkEvent,
    SinkFailed,
    changed_part,
    check_replaceable,
)
from unixmr.runtime.errors import Damaged, Error, describe
from unixmr.runtime.sources.formats import below_header
from unixmr.runtime.sources.glob_expansion import MANIFEST, SIDE_OUTPUTS
from unixmr.runtime.sources.input_ranges import Spooled, read_checked
from unixmr.runtime.system.checksums import Checksummed
from unixmr.runtime.system.disk import (
    exchange,
    hidden_name,
    opened,
    remove,
    remove_locked,
    renamed_into_place,
    sync_folder,
    try_lock,
    write_file,
)
from unixmr.runtime.system.reading import read_file, read_range
from unixmr.runtime.system.signals import undisturbed
from unixmr.runtime.system.threads import Background, in_turn
from unixmr.runtime.task_result import PartInfo
from unixmr.runtime.text import quoted
from unixmr.transports.transport_selection import TransportOptions

SYNCS_AT_ONCE = 8


@contextlib.contextmanager
def abandoned(work: str) -> Iterator[bool]:
    """Yields whether the work folder exists and no job uses it. If so, it is removed on exit."""
    parent, name = os.path.split(work)
    target = os.path.join(parent, name[1:].removesuffix(".unixmr"))
    holds_the_result = os.path.exists(f"{work}/replaced") and not os.path.lexists(target)
    lock = None
    if work.endswith(".unixmr") and not holds_the_result:
        with contextlib.suppress(OSError):
            lock = try_lock(f"{work}/lock")
    try:
        yield lock is not None
    except BaseException:
        if lock is not None:
            os.close(lock)
        raise
    if lock is not None:
        remove_locked(work, lock)


def _named_files_in(folder: str) -> set[str]:
    with contextlib.suppress(OSError):
        return listed_in_marker(b"".join(read_file(path := f"{folder}/_SUCCESS")), path)
    return set()


def _files_below(folder: str) -> Iterator[str]:
    for top, folders, names in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(top, name))]
        for name in (os.path.relpath(os.path.join(top, name), folder) for name in names + links):
            yield f"{SIDE_OUTPUTS}/" if name.startswith(f"{SIDE_OUTPUTS}/") else name


class _Committed(NamedTuple):
    state: FileState | None
    part: PartInfo | None


class FolderSink(Sink):
    def __init__(
        self, target: str, overwrite: bool, access: TransportOptions, suffix: str = ""
    ) -> None:
        self.label, self.target = target, os.path.realpath(target)
        self._overwrite, self._suffix = overwrite, suffix
        parent, name = os.path.split(self.target)
        self.work = os.path.join(parent, f"{hidden_name(name)}.unixmr")
        self.drafts, self.staged = f"{self.work}/drafts", f"{self.work}/parts"
        self._replaced = f"{self.work}/replaced"
        self._check_target()
        try:
            os.makedirs(self.work, exist_ok=True)
            self._lock = try_lock(f"{self.work}/lock")
        except OSError as error:
            error.filename = os.path.dirname(target) or "."
            raise Error(f"cannot write {quoted(target)}: {describe(error)}") from None
        if self._lock is None:
            raise Error(f"another job is writing {quoted(target)}; mr-status shows it")
        if os.path.isdir(self._replaced) and not os.path.lexists(self.target):
            os.rename(self._replaced, self.target)  # A job died between the two renames of a swap.
        self.leftovers = OrphanedReplicas(self.work, access)
        self.leftovers.collect()
        remove(self._replaced)
        remove(self.drafts)
        for folder in (self.drafts, self.staged):
            os.makedirs(folder, exist_ok=True)
        self._parts: dict[int, _Committed] = {}
        self._moving = threading.Lock()
        self._notify: Callable[[SinkFailed], None] = lambda _: None
        self._to_sync: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._syncer = Background(self._sync_parts)

    def _check_target(self) -> None:
        if os.path.isdir(self.target):
            names = [f"{e.name}/" if e.is_dir() else e.name for e in os.scandir(self.target)]
            if written := _named_files_in(self.target):
                names = [name for name in _files_below(self.target) if name not in written]
            check_replaceable(self.label, self._overwrite, names)
        elif os.path.lexists(self.target):
            check_replaceable(self.label, self._overwrite, None)

    def holds_a_result(self) -> bool:
        entries = list(os.scandir(self.target)) if os.path.isdir(self.target) else []
        results = ("part-", MANIFEST, SIDE_OUTPUTS)
        return bool(_named_files_in(self.target)) or any(
            entry.stat().st_size for entry in entries if entry.name.startswith(results)
        )

    def listen(self, notify: Callable[[SinkEvent], None]) -> None:
        self._notify = notify

    def _path(self, index: int, digits: int = 5) -> str:
        return f"{self.staged}/part-{index:0{digits}}{self._suffix}"

    def commit(self, index: int, draft: str | None, part: PartInfo | None = None) -> None:
        with self._moving:
            if draft:
                os.replace(os.path.join(self.drafts, draft), self._path(index))
            else:
                write_file(self._path(index), [])
            self._parts[index] = _Committed(FileState.of(self._path(index)), part)
        self._to_sync.put(index)

    def revoke(self, index: int) -> None:
        with self._moving:
            if self._parts.pop(index, None):
                remove(self._path(index))

    def adopt(self, index: int, part: PartInfo) -> None:
        self._parts[index] = _Committed(FileState.of(self._path(index)), part)
        self._to_sync.put(index)

    def has(self, index: int, part: PartInfo) -> bool:
        try:
            deque(read_checked(Spooled(self._path(index), part.size, part.crc32)), 0)
            return os.path.getsize(self._path(index)) == part.size
        except (Error, OSError):
            return False

    def _sync_parts(self) -> None:
        try:
            for index in iter(self._to_sync.get, None):
                self._sync(index)
        except BaseException as error:
            self._notify(SinkFailed(error))
            raise

    def _sync(self, index: int) -> None:
        with contextlib.ExitStack() as stack:
            with self._moving:
                if index not in self._parts:
                    return  # It was revoked.
                fd, part = stack.enter_context(opened(self._path(index))), self._parts[index].part
            if part:
                deque(read := Checksummed(read_range(fd, 0, sys.maxsize)), 0)
                if (read.size, read.checksum) != (part.size, part.crc32):
                    raise Damaged(self._path(index), "it is not what its task wrote")
            os.fsync(fd)

    def _is_untouched(self, index: int) -> bool:
        """Whether a part is unchanged. Backup tools may alter its times, so a checksum decides."""
        (state, part), now = self._parts[index], FileState.of(self._path(index))
        if part:
            return state == now or self.has(index, part)
        return bool(state and now and state[:2] == now[:2])

    def _publish(self, notes: Notes) -> None:
        self._to_sync.put(None)
        self._syncer.result()
        wanted = {*map(self._path, self._parts), os.path.join(self.staged, MANIFEST)}
        for path in {entry.path for entry in os.scandir(self.staged)} - wanted:
            remove(path)
        for index in self._parts:
            if not self._is_untouched(index):
                raise changed_part(self._path(index))
        marker = self._join_parts(self.named, notes) if self.named else self._name_parts()
        if os.path.isdir(files := f"{self.drafts}/{SIDE_OUTPUTS}"):
            os.rename(files, f"{self.staged}/{SIDE_OUTPUTS}")
        for name, content in {**notes, "_SUCCESS": marker}.items():
            write_file(f"{self.staged}/{name}", [content], sync=True)
        sync_folder(self.staged)
        with undisturbed():
            self._swap()

    def _join_parts(self, named: SameNameFiles, notes: Notes) -> bytes:
        """Joins the parts into the files of --same-names, and returns the content of _SUCCESS."""
        names, top = named.names(notes), f"{self.drafts}/named"

        def write(name: str) -> None:
            if (index := named.only_part_of(name)) is None:
                write_file(f"{top}/{name}", named.content(name, self._path), sync=True)
            else:
                os.rename(self._path(index), f"{top}/{name}")

        folders = {os.path.dirname(f"{top}/{name}") for name in names} | {top}
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
        list(in_turn((partial(write, name) for name in names), SYNCS_AT_ONCE))
        for folder in folders:
            sync_folder(folder)
        remove(self.staged)
        os.rename(top, self.staged)
        return marker_for(names)

    def _name_parts(self) -> bytes:
        if self.header:
            with renamed_into_place(first := self._path(0)) as draft:
                write_file(draft, below_header(self.header, read_file(first)), sync=True)
        digits = len(str(len(self._parts) - 1))
        if digits > 5:  # So that the names sort as the parts do.
            for index in self._parts:
                os.rename(self._path(index), self._path(index, digits))
        return b""

    def _swap(self) -> None:
        self._check_target()
        if os.path.isfile(os.path.join(self.target, MANIFEST)):
            self.leftovers.note()
        if not os.path.lexists(self.target):
            os.rename(self.staged, self.target)
        elif not exchange(self.staged, self.target):
            os.rename(self.target, self._replaced)
            try:
                os.rename(self.staged, self.target)
            finally:
                if not os.path.lexists(self.target):
                    os.rename(self._replaced, self.target)
        self._parts = {}
        sync_folder(os.path.dirname(self.target))

    def close(self, keep_parts: bool = False) -> None:
        self.leftovers.collect()
        self.leftovers.close()
        keep = keep_parts and os.path.isdir(self.staged) and os.listdir(self.staged)
        if keep:
            remove(self.drafts)
        elif self._lock is not None:
            remove_locked(self.work, self._lock)
            self._lock = None
