"""Puts the files that a task's commands leave into one file, end to end."""

from __future__ import annotations

import os
from collections import deque

from unixmr.host.folders.own_folder import OwnFolder
from unixmr.host.outcomes import LeftFile, LeftFiles, RemovedFile
from unixmr.host.system.checksums import Checksummed
from unixmr.host.system.disk import FileWriter, remove
from unixmr.host.system.reading import read_file
from unixmr.host.watcher.log import APPENDED, CHANGED, REPLACED, TRUNCATED, Log


def _size_if_it_starts(path: str, original: str) -> int | None:
    """The size of the original, if the file at `path` starts with all of it."""
    size = 0
    with open(path, "rb") as file:
        for chunk in read_file(original):
            if file.read(len(chunk)) != chunk:
                return None
            size += len(chunk)
    return size


def _has_a_dot(name: str) -> bool:
    return any(part.startswith(".") and part != ".." for part in name.split("/"))


class LeftBundle:
    def __init__(self, path: str, folder: OwnFolder, log: Log) -> None:
        remove(path)
        self._path, self._folder, self._log = path, folder, log
        self._files: list[LeftFile] = []
        self._removed: list[RemovedFile] = []
        self._size, self._dropped = 0, ""

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self._folder.path)

    def has_files(self) -> bool:
        return not all(_has_a_dot(self._name(path)) for path in self._folder.made())

    def _described(self, path: str, size: int, piece: int) -> LeftFile:
        kinds, entry = (
            self._log.kinds_of(path),
            self._folder.entries.get(self._folder.name_of(path) or ""),
        )
        is_rewritten, appended_at = TRUNCATED in kinds or REPLACED in kinds, None
        if entry and entry.kind == "copy" and os.path.isfile(entry.source) and not is_rewritten:
            appended_at = _size_if_it_starts(path, entry.source)
        if not appended_at and APPENDED in kinds and not is_rewritten and not entry:
            appended_at = 0
        elif appended_at == 0 and APPENDED not in kinds:
            appended_at = None  # Every file starts with an empty one.
        is_watched = not self._log.is_blind or is_rewritten or CHANGED in kinds
        mode = os.stat(path).st_mode & 0o777
        return LeftFile(self._name(path), size, mode, piece, appended_at, bool(entry) or is_watched)

    def add(self, piece: int) -> None:
        """Takes what the commands have done since the folder was last refreshed."""
        self._log.update()
        self._removed += (
            RemovedFile(self._name(path), *rest) for path, *rest in self._folder.removed()
        )
        paths = self._folder.made()
        if not paths:
            return
        with FileWriter(self._path, self._size) as bundle:
            for path in paths:
                if _has_a_dot(name := self._name(path)):
                    self._dropped = self._dropped or name
                    continue
                start = bundle.size
                for chunk in read_file(path):
                    bundle.write(chunk)
                self._files.append(self._described(path, bundle.size - start, piece))
        self._size += bundle.size

    def described(self) -> LeftFiles | None:
        if not (self._files or self._removed or self._dropped):
            return None
        open(self._path, "ab").close()
        deque(chunks := Checksummed(read_file(self._path)), 0)
        return LeftFiles(tuple(self._files), chunks.checksum, tuple(self._removed), self._dropped)
