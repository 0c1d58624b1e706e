"""Tracks copies on hosts that no published manifest names, until they are removed.

A manifest in an output's work folder is never a published one. A new data set's is written there
before its first copy is made, and publishing moves the replaced set's there. So however a job ends,
the manifests in its work folder name exactly the copies to remove.
"""

import contextlib
import glob
import os
from collections.abc import Iterable
from typing import NamedTuple

from unixmr.plan.manifest import Manifest
from unixmr.plan.versioned_json import VersionedJson
from unixmr.runtime.errors import Error
from unixmr.runtime.sources.glob_expansion import MANIFEST
from unixmr.runtime.system.disk import remove, state_folder
from unixmr.runtime.system.scratch import short_hash
from unixmr.transports.transport_selection import TransportOptions


class _Note(NamedTuple):
    work: str
    access: TransportOptions
    sets: dict[str, list[str]]


_NOTES: VersionedJson[_Note] = VersionedJson(
    _Note, "a note of leftover copies", "unixmr leftovers", 1
)


def _notes_folder() -> str:
    return state_folder("leftovers")


class OrphanedReplicas:
    """The leftover copies of one output. Use it only while holding its work folder's lock."""

    def __init__(self, work: str, access: TransportOptions) -> None:
        self.work, self.access = work, access
        self.path = os.path.join(_notes_folder(), f"{short_hash(work)}.json")
        self.sets: dict[str, list[str]] = {}  # Each data set's hosts file lines, by its id.
        with contextlib.suppress(OSError):
            self.sets = _NOTES.load(self.path).sets

    @classmethod
    def all(cls) -> list["OrphanedReplicas"]:
        notes = map(_NOTES.load, sorted(glob.glob(f"{glob.escape(_notes_folder())}/*.json")))
        return [cls(note.work, note.access) for note in notes]

    def note(self) -> None:
        """Lets mr-status --clear find the work folder, should this process be killed."""
        with contextlib.suppress(OSError):  # A job runs without a state folder too.
            os.makedirs(_notes_folder(), 0o700, exist_ok=True)
            _NOTES.save(self.path, _Note(self.work, self.access.from_any_folder(), self.sets))

    def add(self, dataset: str, host_lines: list[str]) -> None:
        self.sets[dataset] = host_lines

    def collect(self) -> None:
        """Moves what the work folder's manifests say into our note, and deletes them."""
        for folder in (f"{self.work}/parts", f"{self.work}/replaced"):
            if os.path.isfile(path := os.path.join(folder, MANIFEST)):
                with contextlib.suppress(Error):  # A damaged manifest locates no copies.
                    manifest = Manifest.load(folder)
                    self.sets[manifest.id] = manifest.hosts
                self.note()
                remove(path)

    def keep_only(self, dataset: str, hosts: Iterable[str]) -> None:
        """Only these hosts may still have copies of that set."""
        names, manifest = set(hosts), Manifest(dataset, self.sets.pop(dataset, []), [])
        if lines := [spec.line() for spec in manifest.holders() if spec.name in names]:
            self.sets[dataset] = lines

    def close(self) -> None:
        if self.sets:
            self.note()
        else:
            remove(self.path)
