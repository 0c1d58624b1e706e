"""The maps that this host caches for --incremental: a store for each job, within one limit.

Jobs find each other's entries, and share them by hard links. Whatever goes wrong here costs
only time.
"""

from __future__ import annotations

import contextlib
import glob
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator

from unixmr.runtime.cache.store import ResultStore, entry_of, record_of
from unixmr.runtime.cache_spec import CacheSpec, CacheState
from unixmr.runtime.errors import describe
from unixmr.runtime.folders.dependency_versions import DependencyVersions
from unixmr.runtime.system.digests import digest_of_values
from unixmr.runtime.system.disk import home_folder, is_plain_name, remove
from unixmr.runtime.system.scratch import short_hash
from unixmr.runtime.task_result import TaskResult
from unixmr.runtime.text import size_text

USUAL_LIMIT = 10 << 30  # The default is this or a tenth of the disk, whichever is less.
LEFT_FREE = 5 << 30  # Leave this much free, or a tenth of the disk if that is less.
IDLE_SECONDS = 35 * 24 * 3600  # A job's store is removed after being unused for so long.
IDLE_SECONDS_IF_FULL = 36 * 3600  # The shorter limit, used when another job needs the room.


def root_of(store: str | None) -> str:
    base = os.path.expanduser(store) if store else home_folder("XDG_CACHE_HOME", "~/.cache")
    return os.path.abspath(os.path.join(base, "kept"))


def drop_cache(root: str, job: str) -> None:
    """Removes the job's stores, including those of other hosts that share this home."""
    if is_plain_name(job):
        for folder in glob.glob(f"{glob.escape(root)}/*-{job}"):
            remove(folder)


def _files_in(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in list(entries):
            with contextlib.suppress(OSError):
                yield entry.name, entry.stat()


def _size_of(*folders: str) -> int:
    infos = (info for folder in folders for _, info in _files_in(folder))
    return sum({info.st_ino: info.st_blocks * 512 for info in infos}.values())


class MapCache:
    def __init__(
        self,
        root: str,
        host: str,
        spec: CacheSpec,
        own_part: list[str],
        versions: DependencyVersions,
    ) -> None:
        """`own_part` holds this host's locale and its values of the job's variables."""
        self._versions = versions
        self.spec, self._root, self._lock = spec, root, threading.Lock()
        self._map_side = digest_of_values(spec.map_side, own_part) + "-"
        self._prefix = os.path.join(root, f"{short_hash(host)}-")
        self._own = ResultStore(self._prefix + spec.job)
        self._trouble, self._is_trusted, self._limit = "", True, 0
        try:
            os.makedirs(root, 0o700, exist_ok=True)
            os.makedirs(self._own.folder, 0o700, exist_ok=True)
            os.utime(self._own.folder)
            os.utime(root)  # Otherwise boot.py would remove it as an unused release's code.
            disk = os.statvfs(root)
            self._limit = spec.limit or min(USUAL_LIMIT, disk.f_blocks * disk.f_frsize // 10)
        except OSError as error:
            self._trouble = describe(error)
        for name, info in _files_in(root):
            if time.time() - info.st_mtime > IDLE_SECONDS:
                remove(os.path.join(root, name))
        self._drop_all_but(lambda name: name.startswith(self._map_side))
        self._others = [
            ResultStore(folder) for folder in self._folders() if folder != self._own.folder
        ]
        self._size = _size_of(*self._folders())

    def _folders(self) -> list[str]:
        return glob.glob(glob.escape(self._prefix) + "*")

    def _drop_all_but(self, is_wanted: Callable[[str], bool]) -> None:
        for name, _ in _files_in(self._own.folder):
            if not is_wanted(entry_of(name)):
                remove(self._own.path(name))

    def listing(self) -> dict[str, int]:
        """The time at which each cached map last ran, by its key."""
        return {
            entry_of(name).removeprefix(self._map_side): info.st_mtime_ns
            for store in [*self._others, self._own]
            for name, info in _files_in(store.folder)
            if name.startswith(self._map_side) and name == record_of(entry_of(name))
        }

    def name_of(self, key: str) -> str:
        return self._map_side + key

    def get(self, key: str, target: ResultStore) -> TaskResult | None:
        """Copies an entry to `target` and verifies it there, where no other job can remove it."""
        name = self.name_of(key)
        for store in [self._own, *self._others]:
            if not os.path.exists(store.path(record_of(name))):
                continue
            with contextlib.suppress(OSError):
                store.copy_to(target, name)
            result = target.take(name)
            if result and not self._versions.are_current(result.accesses.dependencies):
                target.drop(name)  # Another job's store may hold a newer entry.
                continue
            if result:
                with contextlib.suppress(OSError):
                    if store is not self._own:
                        store.copy_to(self._own, name)
                return result
            store.drop(name)
        return None

    def put(self, key: str, source: ResultStore) -> None:
        name = self.name_of(key)
        try:
            size = sum(os.stat(path).st_blocks * 512 for path in source.files_of(name))
            disk = os.statvfs(self._own.folder)
            free = disk.f_bavail * disk.f_frsize - min(
                LEFT_FREE, disk.f_blocks * disk.f_frsize // 10
            )
            with self._lock:
                if self._size + size > self._limit:
                    self._drop_idle_stores()
                if size > free:
                    self._trouble = "its disk is nearly full"
                    return
                if self._size + size > self._limit:
                    self._trouble = f"it may keep {size_text(self._limit)}; see --keep-at-most"
                    return
                self._size += size
            source.copy_to(self._own, name)
        except OSError as error:
            self._trouble = self._trouble or describe(error)

    def _drop_idle_stores(self) -> None:
        """Frees unused stores, such as this job's from before its command line was edited."""
        for name, info in _files_in(self._root):
            if time.time() - info.st_mtime > IDLE_SECONDS_IF_FULL:
                remove(os.path.join(self._root, name))
                self._size = _size_of(*self._folders())

    def renew(self, key: str) -> None:
        """Marks an entry as fresh, after running its map again has given the same result."""
        with contextlib.suppress(OSError):
            os.utime(self._own.path(record_of(self.name_of(key))))

    def distrust(self) -> None:
        """Drops every job's entries with this `map_side` digest. Only the first call does so."""
        with self._lock:
            if self._is_trusted:
                for folder in self._folders():
                    for path in glob.glob(glob.escape(os.path.join(folder, self._map_side)) + "*"):
                        remove(path)
                self._is_trusted, self._size = False, _size_of(*self._folders())

    def trim(self, keys: Collection[str]) -> CacheState:
        """Drops all of this job's entries except `keys`, which the finished job has used."""
        self._drop_all_but(set(map(self.name_of, keys)).__contains__)
        excess = _size_of(*self._folders()) - self._limit  # The limit may have been lowered.
        for name, info in sorted(_files_in(self._own.folder)):
            if excess > 0 or not os.path.exists(self._own.path(entry_of(name))):
                excess -= info.st_blocks * 512
                remove(self._own.path(name))
        return CacheState(_size_of(self._own.folder), self._trouble)
