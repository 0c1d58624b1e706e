"""The folder in which one attempt works, and the files that its commands leave there."""

from __future__ import annotations

import os
import shutil
from collections.abc import Container, Iterator
from typing import NamedTuple

from unixmr.host.commands.template import CACHE
from unixmr.host.errors import DataError
from unixmr.host.specs import Template
from unixmr.host.system.disk import remove
from unixmr.host.text import quoted

# Each folder is given this time, so that one stat tells whether anything has come or gone.
UNTOUCHED = 10**18


def _state(path: str) -> tuple[int, ...]:
    try:
        info = os.lstat(path)
    except OSError:
        return ()
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_mode


def _target_of(path: str) -> str:
    return os.readlink(path) if os.path.islink(path) else ""


def _files_under(path: str, our_targets: Container[str]) -> Iterator[str]:
    """One of our own links stands for a file that was moved or copied."""
    is_foreign_link = os.path.islink(path) and os.readlink(path) not in our_targets
    if os.path.basename(path) == CACHE or is_foreign_link:
        return
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path):
        for entry in sorted(os.listdir(path)):
            yield from _files_under(os.path.join(path, entry), our_targets)


class Traces(NamedTuple):
    """What commands have done to their folder. Names start from the current one."""

    made: list[str]  # Or changed.
    removed: list[str]
    dot_names: list[str]


class OwnFolder:
    """It has copies of the job's small files and links to all else in the template.

    While commands leave it as they found it, it serves one attempt after another.
    """

    def __init__(self, template: Template, root: str) -> None:
        self._template, self.root = template, root
        self.path = os.path.normpath(root + template.folder)
        self._entries: dict[str, set[str]] = {}  # By folder.
        self._copies: dict[str, tuple[int, ...]] = {}
        self._links: dict[str, str] = {}  # With their targets.

    def refresh(self) -> None:
        """Afterwards it is as new."""
        if not self._entries or self._changes():
            self._build()
        for folder in self._entries:
            os.utime(folder, ns=(UNTOUCHED, UNTOUCHED))

    def _build(self) -> None:
        template, copied = self._template, set(self._template.copied)
        remove(self.root)
        self._entries, self._copies, self._links = {}, {}, {}
        folders = set(template.folders)
        for folder in template.folders:
            os.makedirs(own := os.path.normpath(self.root + folder), exist_ok=True)
            self._entries[own] = set(os.listdir(template.root + folder)) - {CACHE}
            for entry in self._entries[own]:
                name = os.path.join(folder, entry)
                source, target = template.root + name, self.root + name
                if name in copied:
                    shutil.copy2(source, target, follow_symlinks=False)
                    self._copies[target] = _state(target)
                elif name not in folders:
                    # To the user's file itself, so that a link which is moved away outlives the job.
                    further = _target_of(source)
                    self._links[target] = further if os.path.isabs(further) else source
                    os.symlink(self._links[target], target)

    def _changes(self) -> set[str]:
        """The paths that have come, gone or changed."""
        changes = {path for path, state in self._copies.items() if _state(path) != state}
        for folder, expected in self._entries.items():
            if _state(folder)[2:3] == (UNTOUCHED,):
                continue
            if os.path.islink(folder) or not os.path.isdir(folder):
                changes.add(folder)
                continue
            with os.scandir(folder) as listing:
                found = {entry.name: entry for entry in listing if entry.name != CACHE}
            changes.update(os.path.join(folder, name) for name in found.keys() ^ expected)
            links = (entry.path for entry in found.values() if entry.path in self._links)
            changes.update(path for path in links if _target_of(path) != self._links[path])
        return changes

    def traces(self) -> Traces:
        changes, traces = sorted(self._changes()), Traces([], [], [])
        targets = set(self._links.values()) if changes else set()
        for path in dict.fromkeys(file for top in changes for file in _files_under(top, targets)):
            name = os.path.relpath(path, self.path)
            has_a_dot = any(part.startswith(".") and part != ".." for part in name.split("/"))
            (traces.dot_names if has_a_dot else traces.made).append(name)
        for path in changes:
            if (path in self._copies or path in self._entries) and not os.path.lexists(path):
                traces.removed.append(os.path.relpath(path, self.path))
        return traces

    def take_from_beside(self, copy: str, original: str) -> None:
        """What was written beside the copy of an input goes where it would lie beside that."""
        folder, name = os.path.split(copy)
        place = os.path.dirname(original)
        for entry in set(os.listdir(folder)) - {name}:
            os.makedirs(target := self.root + place if place else self.path, exist_ok=True)
            shutil.move(os.path.join(folder, entry), os.path.join(target, entry))

    def check_shared(self, after_use: bool) -> None:
        """On the master a shared file is the user's own, so a change by the last task is not lost."""
        if after_use and self._template.on_master:
            return
        for name, size, mtime in self._template.shared:
            now = os.stat(self._template.root + name)
            if (now.st_size, now.st_mtime_ns) != (size, mtime):
                raise DataError(
                    f"{quoted(name)} has changed since the job began; it is too large to be copied"
                    " for each task, so they share it"
                )
