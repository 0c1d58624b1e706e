"""On the master, copies the real files that an attempt has looked for into its own folder."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from unixmr.runtime.file_access_watcher import log as kinds
from unixmr.runtime.file_access_watcher.log import Log
from unixmr.runtime.folders.attempt_folder import (
    CACHE,
    AttemptFolder,
    FolderEntry,
    changed_since_the_start,
)
from unixmr.runtime.folders.dependency_versions import may_be_a_module, version_of
from unixmr.runtime.system.disk import renamed_into_place
from unixmr.runtime.task_spec import LARGEST_COPIED, Template


class CopyLimit(NamedTuple):
    files: int
    size: int


QUICK = CopyLimit(1000, 64 << 20)  # For copies that may not be needed.
FAIR = CopyLimit(10_000, 256 << 20)  # Beyond this, a task uses the real folder if it can.
BEARABLE = CopyLimit(100_000, 4 << 30)  # The most to copy when the real folder cannot be used.


def is_an_environment(folder: str) -> bool:
    """Whether it is a venv, a conda environment or node_modules, which break if copied."""
    signs = (os.path.join(folder, sign) for sign in ("pyvenv.cfg", "conda-meta"))
    return folder.endswith("/node_modules") or any(map(os.path.exists, signs))


def holds_modules(folder: str) -> bool:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return any(entry.name.endswith((".py", ".so")) for entry in entries)
    return False


def _below(folder: str, is_deep: bool) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name != CACHE:
                yield entry.path
                if is_deep and entry.is_dir(follow_symlinks=False):
                    yield from () if is_an_environment(entry.path) else _below(entry.path, True)


def within(names: Iterable[str], limit: CopyLimit) -> list[str] | None:
    """The names as a list, or None if they exceed the limit. It stops reading at the limit."""
    taken, size = list(islice(names, limit.files + 1)), 0
    for name in filter(os.path.isfile, taken):
        size += os.path.getsize(name)
    return taken if len(taken) <= limit.files and size <= limit.size else None


class MissingPaths:
    """The real files and folders that one run needed, and that its own folder did not have."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        self.listed: set[str] = set()
        self.moved: set[str] = set()  # Folders that are needed with all below them.
        self.entries_read = 0  # The number of log entries that have been examined.

    def __bool__(self) -> bool:
        return bool(self.paths or self.listed or self.moved)


class OnDemandCopier:
    def __init__(self, template: Template, folder: AttemptFolder) -> None:
        self._template, self._folder = template, folder
        self._snapshot_files = {file.name: file for file in template.files}
        self._tried: set[str] = set()
        self._complete: set[tuple[str, bool]] = set()  # Copied folders, and whether recursively.
        self.versions: dict[str, str] = {}  # The real files' versions when they were copied.

    # What is lacking

    def source_of(self, name: str) -> str:
        return self._snapshot_files[name].source if name in self._snapshot_files else name

    def _is_lacking(self, name: str) -> bool:
        is_new = name not in self._folder.entries and name not in self._tried
        return is_new and f"/{CACHE}" not in name and os.path.lexists(self.source_of(name))

    def lacking_in(self, folder: str, is_deep: bool = False) -> Iterator[str]:
        is_complete = (folder, True) in self._complete or (folder, is_deep) in self._complete
        return filter(self._is_lacking, () if is_complete else _below(folder, is_deep))

    def lacking_modules(self, folder: str) -> Iterator[str]:
        names = _below(folder, False)
        modules = (name for name in names if may_be_a_module(folder, os.path.basename(name)))
        return filter(self._is_lacking, modules)

    def update(self, lacks: MissingPaths, log: Log) -> None:
        """Adds what the log's new entries show."""
        entries = log.entries[lacks.entries_read :]
        lacks.entries_read += len(entries)
        for kind, path in entries:
            if not (name := self._folder.name_of(path)):
                continue
            if kind == kinds.SEARCHED and (name == self._template.folder or holds_modules(name)):
                lacks.paths.update(self.lacking_modules(name))
            elif kind in (kinds.LISTED, kinds.SEARCHED) and any(self.lacking_in(name)):
                lacks.listed.add(name)
            elif kind == kinds.MOVED and any(self.lacking_in(name, is_deep=True)):
                lacks.moved.add(name)
            if log.kinds_of(path)[0] in (kinds.TRUNCATED, kinds.REPLACED) or not self._is_lacking(
                name
            ):
                continue
            # A script may check the size of a file that it appends to, so copy it if it is small.
            if kind != kinds.APPENDED or self.is_small(name):
                lacks.paths.add(name)

    def is_small(self, name: str) -> bool:
        return os.path.isfile(name) and os.path.getsize(name) <= LARGEST_COPIED

    def matches(self, patterns: Iterable[str]) -> Iterator[str]:
        """The uncopied files that match the relative patterns, starting from the job's folder."""
        start = glob.escape(self._template.folder)
        for pattern in patterns:
            if not pattern.startswith(("/", "~")):
                names = map(os.path.normpath, glob.iglob(os.path.join(start, pattern)))
                yield from filter(self._is_lacking, names)

    # Copying

    def mark_complete(self, folder: str, is_deep: bool) -> None:
        """Ignores the folder's later files, or a growing folder would cause endless reruns."""
        self._complete.add((folder, is_deep))

    def copy(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError, PermissionError, RecursionError):
                self._copy(name)
            self._tried.add(name)

    def _copy(self, name: str) -> str | None:
        """Returns the name with links resolved, or None if that lies outside the own folder."""
        entries, (parent, last) = self._folder.entries, os.path.split(name)
        if name not in entries:
            if not (followed := self._copy(parent)) or entries[followed].kind != "folder":
                return None
            if (name := os.path.join(followed, last)) not in entries:
                self._folder.add(name, self._entry_for(name))
        kind, target = entries[name]
        if kind != "link":
            return name
        target = os.path.join(self._folder.path_of(os.path.dirname(name)), target)
        followed = self._folder.name_of(os.path.normpath(target))
        return followed and self._copy(followed)

    def _entry_for(self, name: str) -> FolderEntry:
        source = self.source_of(name)
        if os.path.islink(source) and name not in self._snapshot_files:
            # Point the link at the copy of its target, so that it never reaches the real file.
            target = os.readlink(source)
            return FolderEntry(
                "link", self._folder.path_of(target) if os.path.isabs(target) else target
            )
        info = os.stat(source)
        if stat.S_ISDIR(info.st_mode) and not is_an_environment(source):
            return FolderEntry("folder")
        if not stat.S_ISREG(info.st_mode):  # An environment, a socket or a pipe cannot be copied.
            return FolderEntry("link", source)
        open(source, "rb").close()
        self.versions[name] = version_of(source, self._template)
        if info.st_size <= LARGEST_COPIED and name not in self._snapshot_files:
            return FolderEntry("copy", source)
        return FolderEntry("shared", self._shared_copy(name))

    def _shared_copy(self, name: str) -> str:
        """Copies a large file once for all attempts, and returns the copy's path."""
        import hashlib

        root, original = self._template.root, self._snapshot_files.get(name)
        path = f"{root}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}"
        with open(f"{path}.lock", "ab") as lock:
            with contextlib.suppress(OSError):  # Without locks, several may copy it.
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.path.exists(path):
                info = os.stat(self.source_of(name))
                if original and (info.st_size, info.st_mtime_ns) != (original.size, original.mtime):
                    raise changed_since_the_start(original.source)
                with renamed_into_place(path) as draft:
                    shutil.copy2(self.source_of(name), draft)
        return path
