"""This host's copies of data sets' splits, in its lasting storage."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterable

from unixmr.runtime.errors import Damaged, Error
from unixmr.runtime.system.checksums import Checksummed
from unixmr.runtime.system.disk import (
    home_folder,
    is_plain_name,
    opened,
    remove,
    renamed_into_place,
    sync_folder,
    write_file,
)
from unixmr.runtime.system.scratch import KEEP_SECONDS, short_hash

STAGING = ".unsealed"


class ReplicaStore:
    """A data set is written under a staging name, and committed just before its manifest."""

    def __init__(self, roots: dict[str, str | None], host: str) -> None:
        """`roots` has each data set's folder. The key "" is for new data sets."""
        default = home_folder("XDG_DATA_HOME", "~/.local/share")
        self._roots = {
            id: os.path.abspath(os.path.expanduser(root or default)) for id, root in roots.items()
        }
        # Hosts that share a home must not take each other's copies for their own.
        self._root, self._host = self._roots[""], short_hash(host)
        self._written: set[str] = set()
        self._renaming = threading.Lock()

    def _folder(self, dataset: str) -> str:
        if not is_plain_name(dataset):
            raise Error("that is not a data set's name")
        return os.path.join(self._roots.get(dataset, self._root), f"{dataset}-{self._host}")

    def _current_folder(self, dataset: str) -> str:
        if os.path.isdir(self._folder(dataset) + STAGING):  # Perhaps begun by our last worker.
            self._written.add(dataset)
        return self._folder(dataset) + (STAGING if dataset in self._written else "")

    def path(self, dataset: str, name: str) -> str:
        if not is_plain_name(name):
            raise Error("that is not a split's name")
        return os.path.join(self._current_folder(dataset), name)

    def put(self, dataset: str, name: str, chunks: Iterable[bytes], checksum: int) -> None:
        self._written.add(dataset)
        path, checked = self.path(dataset, name), Checksummed(chunks)
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with renamed_into_place(path) as draft:
            write_file(draft, checked)
            if checked.checksum != checksum:
                raise Damaged(path, "it changed on its way here")

    def held(self, dataset: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return os.listdir(self._current_folder(dataset))
        return []

    def commit(self, dataset: str, keep: list[str]) -> None:
        """Keeps only these splits, syncs them to disk, and gives the data set its final name."""
        if not keep:
            return self.remove(dataset)
        folder = self._folder(dataset)
        for name in set(self.held(dataset)) - set(keep):
            remove(os.path.join(folder + STAGING, name))
        for name in keep:
            with opened(self.path(dataset, name)) as fd:
                os.fsync(fd)
        sync_folder(folder + STAGING)
        with self._renaming:
            os.rename(folder + STAGING, folder)
        self._written.discard(dataset)
        sync_folder(self._root)

    def remove(self, dataset: str) -> None:
        # The staging name goes first, since a commit may be renaming it.
        for folder in (self._folder(dataset) + STAGING, self._folder(dataset)):
            with self._renaming:
                remove(folder)
            if os.path.exists(folder):
                raise Error(f"cannot remove {folder}")

    def close(self) -> None:
        for dataset in list(self._written):
            remove(self._folder(dataset) + STAGING)
        with contextlib.suppress(OSError):  # Remove old staging folders of workers that died.
            for entry in os.scandir(self._root):
                if (
                    entry.name.endswith(STAGING)
                    and time.time() - entry.stat().st_mtime > 10 * KEEP_SECONDS
                ):
                    remove(entry.path)
