"""Copies the input files of a host that has no worker to the master, to be mapped from there."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from unixmr.runtime.errors import Changed, DataError, Error, Unreachable, describe
from unixmr.runtime.sources.discovery import InputFile, described
from unixmr.runtime.system.disk import TempFolder, opened, remove
from unixmr.transports.hosts import HostSpec
from unixmr.transports.transport_selection import TransportOptions
from unixmr.transports.workerless_host import RemoteFile, WorkerlessHost

TRIES = 5


class HostFileCopies(NamedTuple):
    boot: str
    # The files that match each pattern, with the host's own paths and versions.
    listings: list[list[InputFile] | None]
    here: dict[str, InputFile]  # The master's copy of each file, by its path on the host.


def copy_files(
    spec: HostSpec,
    access: TransportOptions,
    patterns: list[str],
    newer_than: float | None,
    temp: TempFolder,
) -> HostFileCopies:
    """Copies the files as they were at one moment, starting again if logs are rotated meanwhile."""
    tries = 0
    while True:
        folder, tries = temp.new_folder(), tries + 1
        try:
            host = WorkerlessHost(spec, access)
        except (Error, OSError) as error:
            raise Unreachable(describe(error)) from None
        try:
            return _copy_once(host, patterns, newer_than, folder)
        except (Changed, Unreachable):
            remove(folder)
            if tries == TRIES:
                raise


def _copy_once(
    host: WorkerlessHost, patterns: list[str], newer_than: float | None, folder: str
) -> HostFileCopies:
    def listings() -> list[list[RemoteFile] | None]:
        return list(map(host.files, patterns))

    def is_wanted(file: RemoteFile) -> bool:
        if newer_than is not None and file.mtime is None:
            raise DataError("--newer-than needs `date -r FILE`, which this host lacks")
        return newer_than is None or (file.mtime or 0) >= host.now - newer_than

    try:
        first = listings()
        before = listings()
        if not _names(first) <= _names(before):
            raise Changed("its files keep being renamed or removed")
        wanted = [list(filter(is_wanted, files)) if files else None for files in before]
        there: dict[str, InputFile] = {}
        here: dict[str, InputFile] = {}
        for file in (file for files in wanted for file in files or ()):
            if file.path not in here:
                path = os.path.join(folder, str(len(here)))
                there[file.path], here[file.path] = _copied(host, file, path)
    finally:
        host.close()
    found = [None if files is None else [there[file.path] for file in files] for files in wanted]
    return HostFileCopies(host.boot, found, here)


def _names(listings: Sequence[list[RemoteFile] | None]) -> set[tuple[str, int]]:
    return {(file.path, file.inode) for files in listings for file in files or ()}


def _copied(host: WorkerlessHost, file: RemoteFile, path: str) -> tuple[InputFile, InputFile]:
    """The file as it is there, and its copy."""
    device, mtime = host.copy(file, path)
    with opened(path) as fd:
        copy = described(fd, path, file.path)
    assert copy.version
    far_version = copy.version._replace(inode=file.inode, mtime=mtime)
    return copy._replace(path=file.path, version=far_version, device=device), copy
