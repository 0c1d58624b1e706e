"""Lays out a snapshot's files on a host, as the template for each attempt's own folder."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Callable, Iterable

from unixmr.runtime.snapshot_spec import SnapshotFile, SnapshotSpec
from unixmr.runtime.system.disk import is_under, write_file
from unixmr.runtime.task_spec import Template


def _folders_of(snapshot: SnapshotSpec) -> list[str]:
    """Parents come first."""
    folders = {snapshot.folder, *snapshot.folders}
    folders.update(map(os.path.dirname, [*(file.name for file in snapshot.files), *snapshot.links]))
    for folder in list(folders):
        while folder != "/":
            folders.add(folder := os.path.dirname(folder))
    return sorted(folders)


def lay_out(
    snapshot: SnapshotSpec,
    root: str,
    read: Callable[[SnapshotFile], Iterable[bytes]],
    on_master: bool,
) -> None:
    """On the master, a large file is copied only when an attempt's folder turns out to need it."""
    for folder in _folders_of(snapshot):
        os.makedirs(root + folder, exist_ok=True)
    for file in snapshot.files:
        if not (file.is_shared and on_master):
            write_file(root + file.name, read(file), mode=file.mode)
            os.utime(root + file.name, ns=(file.mtime, file.mtime))
    for name, target in snapshot.links.items():
        os.symlink(os.path.relpath(target, os.path.dirname(name)), root + name)


def is_the_same_here(snapshot: SnapshotSpec, root: str, path: str) -> bool:
    """Whether this host's own `path`, and the snapshot's files beside it, equal the master's."""
    names = [file.name for file in snapshot.files if is_under(file.name, os.path.dirname(path))]
    try:
        return all(filecmp.cmp(name, root + name, shallow=False) for name in {path, *names})
    except OSError:
        return False


def template_at(root: str, snapshot: SnapshotSpec, watcher: str, temp: str) -> Template:
    """Call it once `root` is complete. Empty folders from --setup become folders for output."""
    with os.scandir(root + snapshot.folder) as entries:
        made = [e.name for e in entries if e.is_dir(follow_symlinks=False) and not os.listdir(e)]
    folders = sorted(
        {*_folders_of(snapshot), *(os.path.join(snapshot.folder, name) for name in made)}
    )
    return Template(
        root,
        snapshot.folder,
        folders,
        snapshot.files,
        snapshot.links,
        snapshot.hints,
        snapshot.outputs,
        watcher,
        temp,
    )
