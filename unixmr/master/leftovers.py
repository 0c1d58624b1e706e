"""Copies on hosts that no published manifest names, kept track of until they are gone.

A manifest in an output's work folder is never a published one. A new set's lies there before
its first copy is made, and the swap that publishes it puts the replaced set's there. So however
a job ends, the manifests in its work folder name exactly the copies to remove.
"""

import contextlib
import glob
import json
import os
from collections.abc import Iterable

from unixmr.errors import DataError, Error
from unixmr.inputs.listing import MANIFEST
from unixmr.inputs.manifest import Manifest
from unixmr.master.cluster import Cluster
from unixmr.master.holders import ask_all
from unixmr.master.sources import keepers_of
from unixmr.system.disk import TempFolder, home_folder, remove, replacing, write_file
from unixmr.system.scratch import short_hash
from unixmr.text import quoted
from unixmr.transports.access import Access

VERSION = 1


def _notes_folder() -> str:
    return os.path.join(home_folder("XDG_STATE_HOME", "~/.local/state"), "leftovers")


def remove_copies(cluster: Cluster, dataset: str, hosts: Iterable[str], seconds: float) -> set[str]:
    """Returns those of the hosts that now have none."""
    up = filter(None, map(cluster.up.get, hosts))
    return set(ask_all(up, lambda connection: connection.ask("remove", seconds, dataset=dataset)))


def log_in_and_remove(manifest: Manifest, access: Access, temp: TempFolder) -> dict[str, str]:
    """Returns the hosts that may still have copies, and why."""
    with Cluster(keepers_of(manifest), access._replace(listen=False), temp) as cluster:
        cluster.settle(cluster.specs)
        done = remove_copies(cluster, manifest.id, cluster.specs, 600)
        return {h: cluster.down.get(h, "it could not") for h in cluster.specs if h not in done}


class Leftovers:
    """Those of one output. Use it only while holding the lock of its work folder."""

    def __init__(self, work: str, access: Access) -> None:
        self.work, self.access = work, access
        self.path = os.path.join(_notes_folder(), f"{short_hash(work)}.json")
        self.sets: dict[str, list[str]] = {}  # By id: lines of a hosts file.
        with contextlib.suppress(OSError):
            self.sets = _read(self.path)[2]

    @classmethod
    def all(cls) -> list["Leftovers"]:
        paths = sorted(glob.glob(f"{glob.escape(_notes_folder())}/*.json"))
        return [cls(*_read(path)[:2]) for path in paths]

    def note(self) -> None:
        """Lets mr-status --clear find the work folder, should this process be killed."""
        content = {"version": VERSION, "work": self.work, "sets": self.sets}
        content["access"] = self.access.from_any_folder()._asdict()
        with contextlib.suppress(OSError):  # A job runs without a state folder too.
            os.makedirs(_notes_folder(), 0o700, exist_ok=True)
            with replacing(self.path) as draft:
                write_file(draft, [json.dumps(content).encode()])

    def collect(self) -> None:
        """Takes the manifests out of the work folder."""
        for folder in (f"{self.work}/parts", f"{self.work}/replaced"):
            if os.path.isfile(path := os.path.join(folder, MANIFEST)):
                with contextlib.suppress(Error):  # One that is damaged leads nowhere.
                    manifest = Manifest.load(folder)
                    self.sets[manifest.id] = manifest.hosts
                self.note()
                remove(path)

    def keep_only(self, dataset: str, hosts: Iterable[str]) -> None:
        """Only these hosts may still have copies of that set."""
        names, manifest = set(hosts), Manifest(dataset, self.sets.pop(dataset, []), [])
        if lines := [spec.line() for spec in keepers_of(manifest) if spec.name in names]:
            self.sets[dataset] = lines

    def remove(self, temp: TempFolder, but: str = "") -> list[str]:
        """Logs in to the hosts. Returns those that may still have copies, each with the reason."""
        reasons: dict[str, str] = {}
        for dataset in [dataset for dataset in self.sets if dataset != but]:
            left = log_in_and_remove(Manifest(dataset, self.sets[dataset], []), self.access, temp)
            self.keep_only(dataset, left)
            reasons |= left
        return [f"{host} ({why})" for host, why in reasons.items()]

    def close(self) -> None:
        if self.sets:
            self.note()
        else:
            remove(self.path)


def _read(path: str) -> tuple[str, Access, dict[str, list[str]]]:
    try:
        with open(path, "rb") as file:
            content = json.load(file)
        if content["version"] > VERSION:
            raise DataError(f"{quoted(path)} is from a later unixmr; upgrade to read it")
        return content["work"], Access(**content["access"]), content["sets"]
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{quoted(path)} is damaged; remove it") from None
