"""Bundles a task's side outputs into one file, end to end."""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Iterable

from unixmr.runtime.file_access_watcher.log import APPENDED, CHANGED, REPLACED, TRUNCATED, Log
from unixmr.runtime.folders.attempt_folder import AttemptFolder
from unixmr.runtime.system.checksums import Checksummed
from unixmr.runtime.system.disk import FileWriter, remove
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.task_result import RemovedFile, SideOutputFile, SideOutputs


def _size_if_it_starts(path: str, original: str) -> int | None:
    """The size of the original, if the file at `path` starts with all of it."""
    size = 0
    with open(path, "rb") as file:
        for chunk in read_file(original):
            if file.read(len(chunk)) != chunk:
                return None
            size += len(chunk)
    return size


class SideOutputBundle:
    def __init__(self, path: str, folder: AttemptFolder, log: Log) -> None:
        remove(path)
        self._path, self._folder, self._log = path, folder, log
        self._files: list[SideOutputFile] = []
        self._removed: list[RemovedFile] = []
        self._size = 0

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self._folder.path)

    def has_files(self) -> bool:
        return any(map(os.path.isfile, self._folder.made()))

    def _content_of(self, path: str) -> Iterable[bytes]:
        """The content of a link is its target's name, and that of a folder is empty."""
        if os.path.islink(path):
            target = os.readlink(path)
            return [os.fsencode(self._folder.name_of(target) or target)]
        return read_file(path) if os.path.isfile(path) else []

    def _described(self, path: str, size: int, piece: int) -> SideOutputFile:
        file = SideOutputFile(self._name(path), size, os.lstat(path).st_mode, piece)
        kinds = self._log.kinds_of(path)
        entry = self._folder.entries.get(self._folder.name_of(path) or "")
        is_rewritten = TRUNCATED in kinds or REPLACED in kinds
        if stat.S_ISREG(file.mode) and not is_rewritten:
            start = 0 if not entry else None
            if entry and entry.kind == "copy" and os.path.isfile(entry.source):
                start = _size_if_it_starts(path, entry.source)
            # Without this test, any file would look like an append to an empty one.
            if start or APPENDED in kinds:
                file = file._replace(appended_at=start)
        is_watched = not self._log.is_blind or is_rewritten or CHANGED in kinds
        return file._replace(
            may_replace=bool(entry) or is_watched,
            sets_mode=CHANGED in kinds or REPLACED in kinds or not stat.S_ISREG(file.mode),
            is_renamed=REPLACED in kinds,
        )

    def add(self, piece: int) -> None:
        """Adds the files that were made or removed since the folder was last refreshed."""
        self._log.update()
        self._removed += (
            RemovedFile(self._name(path), *rest) for path, *rest in self._folder.removed()
        )
        if not (paths := self._folder.made()):
            return
        with FileWriter(self._path, self._size) as bundle:
            for path in paths:
                start = bundle.size
                for chunk in self._content_of(path):
                    bundle.write(chunk)
                self._files.append(self._described(path, bundle.size - start, piece))
        self._size += bundle.size

    def described(self) -> SideOutputs | None:
        if not self._files and not self._removed:
            return None
        open(self._path, "ab").close()
        deque(chunks := Checksummed(read_file(self._path)), 0)
        return SideOutputs(tuple(self._files), chunks.checksum, tuple(self._removed))
