"""A job's private folder on one host, and the removal of those that dead jobs have left."""

from __future__ import annotations

import contextlib
import os
import stat
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from unixmr.runtime.errors import Error, describe
from unixmr.runtime.system.disk import (
    TempFolder,
    default_scratch,
    remove,
    remove_locked,
    try_lock,
    unique_name,
)
from unixmr.runtime.system.threads import in_turn

KEEP_SECONDS = 3 * 24 * 3600
LARGE_RUN = 16 << 20


def short_hash(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"


def _prefix() -> str:
    # Include the machine's name, since locks may not work between hosts that share the disk.
    return f"unixmr-job-{short_hash(os.uname().nodename)}-"


def _our_folders(root: str, prefix: str) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for path in [
            os.path.join(root, name) for name in os.listdir(root) if name.startswith(prefix)
        ]:
            with contextlib.suppress(OSError):
                info = os.lstat(path)
                if stat.S_ISDIR(info.st_mode) and info.st_uid == os.geteuid():
                    yield path


def scratch_root(given: str | None) -> str:
    return os.path.abspath(os.path.expanduser(given or default_scratch()))


def own_scratch(given: str | None) -> str:
    """-T names a folder on the hosts. A master that is not one of them need not have it."""
    return scratch_root(given if os.path.isdir(scratch_root(given)) else None)


def sweep(root: str) -> None:
    """Removes the folders of jobs that no longer run and can no longer be resumed."""
    for folder in _our_folders(root, _prefix()):
        with contextlib.suppress(OSError):
            age = time.time() - os.stat(folder).st_mtime
            if not os.path.exists(f"{folder}/lock") and age < 60:
                continue  # Its owner is about to lock it.
            if os.path.exists(f"{folder}/resumable") and age < KEEP_SECONDS:
                continue
            if (lock := try_lock(f"{folder}/lock")) is not None:
                remove_locked(folder, lock)


class JobFolder:
    """Holds `runs`, which may outlive the job for a resume, and `temp`, which never does."""

    def __init__(self, root: str, job: str = "", owner: str = "", resumable: bool = False) -> None:
        """Without a `job`, the folder has a short name and takes over no earlier folder."""
        self.root, self.is_resumable = root, resumable
        family = f"{_prefix()}{job}-{short_hash(owner)}-" if job else _prefix()
        self._earlier = list(_our_folders(root, family)) if job else []
        self.path = os.path.join(root, family + unique_name())
        self.runs = os.path.join(self.path, "runs")
        try:
            os.makedirs(root, exist_ok=True)
            os.mkdir(self.path, 0o700)
            self._lock = try_lock(f"{self.path}/locking")
            # Lock the file before giving it its name, so that `sweep` never sees it unlocked.
            os.rename(f"{self.path}/locking", f"{self.path}/lock")
            os.mkdir(self.runs)
            if resumable:
                self.make_resumable()
        except OSError as error:
            remove(self.path)
            error.filename = root
            raise Error(
                f"cannot use the scratch folder {describe(error)}; choose one with -T"
            ) from None
        self.temp = TempFolder(self.path)

    def make_resumable(self) -> None:
        open(f"{self.path}/resumable", "wb").close()
        self.is_resumable = True

    def take_over(self, is_wanted: Callable[[str], bool] = lambda _: False) -> None:
        """Moves in the wanted runs from the job's earlier folders here, and removes those."""
        for folder in self._earlier:
            with contextlib.suppress(OSError):
                for name in filter(is_wanted, os.listdir(os.path.join(folder, "runs"))):
                    os.rename(os.path.join(folder, "runs", name), os.path.join(self.runs, name))
            remove(folder)
        sweep(self.root)

    def _remove_large_runs(self) -> None:
        """Removes them in parallel, since each removal waits for the disk."""
        with contextlib.suppress(OSError, Error), os.scandir(self.runs) as entries:
            large = [entry.path for entry in entries if entry.stat().st_size > LARGE_RUN]
            list(in_turn((partial(remove, path) for path in large), 4))

    def close(self, keep_runs: bool = False) -> None:
        with contextlib.suppress(OSError):
            if keep_runs and self.is_resumable and os.listdir(self.runs):
                return remove(self.temp.path)
        self._remove_large_runs()
        if self._lock is not None:
            remove_locked(self.path, self._lock)
            self._lock = None
        for _ in range(2):  # A transfer that is being cut off may still make a file.
            remove(self.path)
