"""The log that watcher.c writes for one run of a task's commands."""

from __future__ import annotations

import os
import threading
import time

from unixmr.runtime.system.disk import remove

# The letters of its entries. watcher.c says what each means.
READ, MISSED, LISTED, SEARCHED = "r", "m", "l", "i"
TRUNCATED, APPENDED, CHANGED, REPLACED, MADE_FOLDER, MOVED = "t", "a", "c", "n", "d", "v"
UNWATCHABLE, STOPPED = "u", "s"
WRITES = frozenset([TRUNCATED, APPENDED, CHANGED, REPLACED, MADE_FOLDER, MOVED])


def _normalized(path: str) -> str:
    """Only the system knows where `..` leads after a link."""
    if "/.." in path:
        folder, name = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), name)
    return "/" + os.path.normpath(path).lstrip("/")


class Log:
    """Any thread may call `update`."""

    def __init__(self, path: str) -> None:
        self.path, self.began = path, time.time_ns()
        self._file = open(path, "xb+", buffering=0)  # noqa: SIM115
        self._lock, self._unfinished = threading.RLock(), b""
        self._uses: dict[str, str] = {}  # For each path its letters, in the order first seen.
        self.entries: list[tuple[str, str]] = []  # The same, as one list that only grows.
        self.is_blind = False  # Whether some program has run that the watcher cannot see.
        self.was_stopped = False

    def add(self, kind: str, path: str) -> None:
        with self._lock:
            if kind not in (kinds := self._uses.get(path := _normalized(path), "")):
                self._uses[path] = kinds + kind
                self.entries.append((kind, path))

    def update(self) -> None:
        with self._lock:
            *entries, self._unfinished = (self._unfinished + self._file.readall()).split(b"\0")
            for entry in map(os.fsdecode, dict.fromkeys(filter(None, entries))):
                if entry[0] == STOPPED:
                    self.was_stopped = True
                elif entry[0] == UNWATCHABLE:
                    self.is_blind = True
                else:
                    self.add(entry[0], entry[1:])

    def kinds_of(self, path: str) -> str:
        return self._uses.get(path, "")

    def uses(self) -> list[tuple[str, str]]:
        with self._lock:
            return list(self._uses.items())

    def release_stopped(self) -> None:
        """A process that the watcher has stopped kills itself once the log's name is gone."""
        remove(self.path)

    def close(self) -> None:
        self.release_stopped()
        self._file.close()
