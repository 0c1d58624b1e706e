"""The folder in which one attempt works, and the changes that its commands make there.

It mirrors the master's absolute paths below a root, so that `../lib` means the same everywhere.
A *name* is such a path without the root. No link in it leads to a file of the user's.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from typing import Literal, NamedTuple

from unixmr.runtime.errors import DataError
from unixmr.runtime.system.disk import is_under, remove
from unixmr.runtime.task_spec import Template
from unixmr.runtime.text import quoted

CACHE = "__pycache__"
# Each folder gets this mtime, so that one stat shows whether an entry was added or removed.
UNTOUCHED = 10**18


class FolderEntry(NamedTuple):
    """A file that is "shared" is too large to copy for each attempt, and gets a hard link."""

    kind: Literal["folder", "copy", "shared", "link"]
    source: str = ""


class _State(NamedTuple):
    inode: int = 0
    size: int = 0
    mtime: int = 0
    mode: int = 0


def _state(path: str) -> _State:
    try:
        info = os.lstat(path)
    except OSError:
        return _State()
    return _State(info.st_ino, info.st_size, info.st_mtime_ns, info.st_mode)


def _files_under(path: str) -> Iterator[str]:
    """Yields all files below `path`, including links and empty folders."""
    if os.path.basename(path) == CACHE:
        return
    if os.path.islink(path) or os.path.isfile(path):
        yield path
    elif os.path.isdir(path):
        entries = sorted(set(os.listdir(path)) - {CACHE})
        yield from () if entries else [path]
        for entry in entries:
            yield from _files_under(os.path.join(path, entry))


def changed_since_the_start(name: str, why: str = "") -> DataError:
    return DataError(f"{quoted(name)} has changed since the job began{why}")


class AttemptFolder:
    """Attempts use the folder one after another, and `refresh` undoes each one's changes."""

    def __init__(self, template: Template, root: str) -> None:
        os.makedirs(root, exist_ok=True)
        self._root = os.path.realpath(root)  # The watcher reports paths without links.
        self.path = os.path.normpath(self._root + template.folder)
        self.entries: dict[str, FolderEntry] = {}  # By name. Parents come first.
        self._names: dict[str, set[str]] = {}  # What each folder holds.
        self._states: dict[str, _State] = {}  # Only non-folders have a state here.
        self._shared: dict[str, _State] = {}  # The state of each shared file, by its source.
        self._snapshot_files = files = {file.name: file for file in template.files}
        folders = set(template.folders)
        for folder in template.folders:
            self.add(folder, FolderEntry("folder"))
            for name in (os.path.join(folder, n) for n in os.listdir(template.root + folder)):
                source, file = template.root + name, files.get(name)
                if name in template.links:
                    self.add(name, FolderEntry("link", os.readlink(source)))
                elif file and not file.is_shared:
                    self.add(name, FolderEntry("copy", source))
                elif template.real or name in folders or name.endswith(CACHE):
                    continue
                else:  # It is large, or --setup has made it.
                    self.add(name, FolderEntry("shared" if file else "link", source))

    def path_of(self, name: str) -> str:
        return os.path.normpath(self._root + name)

    def name_of(self, path: str) -> str | None:
        """The path without the root, or None if it lies outside the root."""
        if not is_under(path + "/", self._root):
            return None
        folder, last = os.path.split(path)
        if self.entries.get(folder[len(self._root) :] or "/") != FolderEntry("folder"):
            path = os.path.join(os.path.realpath(folder), last)
        return path[len(self._root) :] or "/" if is_under(path + "/", self._root) else None

    def names_in(self, folder: str) -> set[str]:
        """The names that the folder held when the attempt began."""
        return self._names.get(folder, set())

    def add(self, name: str, entry: FolderEntry) -> None:
        """The entry's parent must have been added. It is created at the next `refresh`."""
        self.entries[name] = entry
        if name != "/":
            self._names[os.path.dirname(name)].add(os.path.basename(name))
        if entry.kind == "folder":
            self._names.setdefault(name, set())
        if entry.kind == "shared":
            self._shared[entry.source] = _state(entry.source)

    def refresh(self) -> None:
        """Undoes all changes, and creates the entries that have been added."""
        self.check_shared()
        if changes := self._changes():
            for name in changes:
                remove(self.path_of(name))
            for name, entry in self.entries.items():
                if not os.path.lexists(self.path_of(name)):
                    self._make(name, entry)
        for folder in self._names:
            os.utime(self.path_of(folder), ns=(UNTOUCHED, UNTOUCHED))

    def _make(self, name: str, entry: FolderEntry) -> None:
        path = self.path_of(name)
        if entry.kind == "folder":
            return os.mkdir(path)
        if entry.kind == "link":
            os.symlink(entry.source, path)
        elif entry.kind == "copy":
            with contextlib.suppress(FileNotFoundError):  # The user has removed it meanwhile.
                shutil.copy2(entry.source, path)
        else:
            try:
                os.link(entry.source, path)
            except OSError:
                os.symlink(entry.source, path)
        if name.endswith(".py") and name in self._snapshot_files:
            # If Python made __pycache__, it would list the folder again, as a script's glob does.
            os.makedirs(os.path.join(os.path.dirname(path), CACHE), exist_ok=True)
        self._states[name] = _state(path)

    def _changes(self) -> set[str]:
        """The names that have come, gone or changed."""
        changes = {
            name
            for name, entry in self.entries.items()
            if entry.kind != "folder" and _state(self.path_of(name)) != self._states.get(name)
        }
        for folder, expected in self._names.items():
            path = self.path_of(folder)
            if os.path.islink(path) or not os.path.isdir(path):
                changes.add(folder)
            elif _state(path).mtime != UNTOUCHED:
                found = set(os.listdir(path)) - {CACHE}
                changes.update(os.path.join(folder, name) for name in found ^ expected)
        return changes

    def was_written(self) -> bool:
        """Whether anything was written here, even a file that has since been removed."""
        times = (_state(self.path_of(folder)).mtime for folder in self._names)
        return any(time != UNTOUCHED for time in times) or bool(self._changes())

    def made(self) -> list[str]:
        """The paths of the files, links and empty folders that are new or changed."""
        tops = map(self.path_of, sorted(self._changes()))
        return list(dict.fromkeys(path for top in tops for path in _files_under(top)))

    def removed(self) -> Iterator[tuple[str, int, int]]:
        """The paths that the commands have removed, each with its former size and mtime."""
        for name in sorted(self._changes() & self.entries.keys()):
            if not os.path.lexists(path := self.path_of(name)):
                state = self._states.get(name, _State())
                yield path, state.size, state.mtime

    def take_from_beside(self, copy: str, original: str) -> None:
        """Moves files written next to an input's copy to the original's directory here."""
        folder, name = os.path.split(copy)
        parent = os.path.dirname(original)
        for entry in set(os.listdir(folder)) - {name}:
            os.makedirs(target := self.path_of(parent) if parent else self.path, exist_ok=True)
            shutil.move(os.path.join(folder, entry), os.path.join(target, entry))

    def check_shared(self) -> None:
        for name, entry in self.entries.items() if self._shared else ():
            if entry.kind == "shared" and _state(entry.source) != self._shared[entry.source]:
                why = (
                    "; it is too large to be copied for each task, so they share one copy."
                    " To change it, name it by its absolute path"
                )
                raise changed_since_the_start(name, why)
