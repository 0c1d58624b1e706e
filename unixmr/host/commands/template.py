"""Lays out a sealed job's files on a host, as the pattern for each attempt's own folder."""

from __future__ import annotations

import contextlib
import filecmp
import os
from collections.abc import Callable, Iterable

from unixmr.host.seal import Seal, SealedFile
from unixmr.host.specs import SharedFile, Template
from unixmr.host.system.disk import write_file

CACHE = "__pycache__"


def _folders_of(seal: Seal) -> list[str]:
    """Parents come first."""
    folders = {seal.folder, *seal.folders}
    folders.update(map(os.path.dirname, [*(file.name for file in seal.files), *seal.links]))
    for folder in list(folders):
        while folder != "/":
            folders.add(folder := os.path.dirname(folder))
    return sorted(folders)


def lay_out(
    seal: Seal, root: str, read: Callable[[SealedFile], Iterable[bytes]], on_master: bool
) -> None:
    """On the master, shared files are not read but linked."""
    for folder in _folders_of(seal):
        os.makedirs(root + folder, exist_ok=True)
    for file in seal.files:
        if file.is_shared and on_master:
            os.symlink(file.source, root + file.name)
        else:
            write_file(root + file.name, read(file), mode=file.mode)
            os.utime(root + file.name, ns=(file.mtime, file.mtime))
    for name, target in seal.links.items():
        os.symlink(os.path.relpath(target, os.path.dirname(name)), root + name)


def link_the_rest(seal: Seal, root: str, on_master: bool) -> None:
    """Tasks on the master reach all else through links. So does a script that has an absolute
    path and lies there on this host too, as on a shared disk, within its own folder."""
    folders = _folders_of(seal)
    if not on_master:
        here = [path for path in seal.absolute_scripts if _is_here(path, root)]
        folders = sorted(set(map(os.path.dirname, here)))
    unlinked = {
        path
        for path in seal.unlinked
        if os.path.isfile(path) and not os.path.basename(path).startswith(".")
    }
    for folder in folders:
        with contextlib.suppress(OSError):
            for name in set(os.listdir(folder)) - {CACHE, *os.listdir(root + folder)}:
                if (path := os.path.join(folder, name)) not in unlinked:
                    os.symlink(path, root + path)


def _is_here(path: str, root: str) -> bool:
    return os.access(path, os.R_OK) and filecmp.cmp(path, root + path, shallow=False)


def template_at(root: str, seal: Seal, on_master: bool) -> Template:
    """For a root that is complete. Empty folders that --setup has made are there to be filled."""
    folders = _folders_of(seal)
    with os.scandir(root + seal.folder) as entries:
        made = [e.name for e in entries if e.is_dir(follow_symlinks=False) and not os.listdir(e)]
    folders = sorted({*folders, *(os.path.join(seal.folder, name) for name in made)})
    copied = [file.name for file in seal.files if not file.is_shared]
    shared = []
    for file in seal.files:
        if file.is_shared:
            mtime = file.mtime if on_master else os.stat(root + file.name).st_mtime_ns
            shared.append(SharedFile(file.name, file.size, mtime))
    return Template(root, seal.folder, folders, [*copied, *seal.links], shared, on_master)
