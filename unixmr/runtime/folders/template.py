"""Lays out a sealed job's files on a host, as the pattern for each attempt's own folder."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Callable, Iterable

from unixmr.runtime.seal import Seal, SealedFile
from unixmr.runtime.specs import Template
from unixmr.runtime.system.disk import is_under, write_file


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
    """On the master, a large file is copied only when an attempt's folder turns out to need it."""
    for folder in _folders_of(seal):
        os.makedirs(root + folder, exist_ok=True)
    for file in seal.files:
        if not (file.is_shared and on_master):
            write_file(root + file.name, read(file), mode=file.mode)
            os.utime(root + file.name, ns=(file.mtime, file.mtime))
    for name, target in seal.links.items():
        os.symlink(os.path.relpath(target, os.path.dirname(name)), root + name)


def is_the_same_here(seal: Seal, root: str, path: str) -> bool:
    """Whether this host has that file as the master has it, and all that travels from its folder."""
    names = [file.name for file in seal.files if is_under(file.name, os.path.dirname(path))]
    try:
        return all(filecmp.cmp(name, root + name, shallow=False) for name in {path, *names})
    except OSError:
        return False


def template_at(root: str, seal: Seal, watcher: str, temp: str) -> Template:
    """For a root that is complete. Empty folders that --setup has made are there to be filled."""
    with os.scandir(root + seal.folder) as entries:
        made = [e.name for e in entries if e.is_dir(follow_symlinks=False) and not os.listdir(e)]
    folders = sorted({*_folders_of(seal), *(os.path.join(seal.folder, name) for name in made)})
    return Template(
        root, seal.folder, folders, seal.files, seal.links, seal.hints, seal.outputs, watcher, temp
    )
