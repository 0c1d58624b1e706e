"""The files that accepted attempts have left in their folders, and where they end up."""

import contextlib
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unixmr.host.errors import Error
from unixmr.host.inputs.pieces import Spooled, read_checked
from unixmr.host.outcomes import LeftFile, LeftFiles
from unixmr.host.specs import TaskId
from unixmr.host.system.disk import opened, replacing, sync_folder, write_file
from unixmr.host.system.reading import read_range
from unixmr.host.text import counted, quoted


class _Version(NamedTuple):
    """What one run of a command has left under one name."""

    maker: str
    file: LeftFile
    bundle: str
    offset: int

    def read(self, start: int = 0, end: int = sys.maxsize) -> Iterator[bytes]:
        with opened(self.bundle) as fd:
            yield from read_range(fd, self.offset + start, min(end, self.file.size) - start)


def _inside(name: str) -> str:
    """A name from a host, as one that cannot lead out of a folder."""
    parts = name.split("/")
    if "\0" in name or {"", "."} & set(parts):
        raise Error(f"a task has left a file with the impossible name {quoted(name)}")
    return "/".join("_parent" if part == ".." else part for part in parts)


def _parents(name: str) -> Iterator[str]:
    while name := os.path.dirname(name):
        yield name


class Harvest:
    """`bundles` has each task's list of files, and the path that holds their bytes in a row."""

    def __init__(self, bundles: dict[TaskId, tuple[LeftFiles, str]]) -> None:
        self._versions: dict[str, list[_Version]] = defaultdict(list)
        self._removed = {file.name: file for left, _ in bundles.values() for file in left.removed}
        dropped = [left.dropped for left, _ in bundles.values() if left.dropped]
        self.warning = ""
        if dropped:
            self.warning = (
                f"files whose names start with a dot are not kept, such as {quoted(dropped[0])}"
            )
        for task, (left, path) in sorted(bundles.items()):
            for _ in read_checked(Spooled(path, sum(file.size for file in left.files), left.crc32)):
                pass
            offset = 0
            for file in left.files:
                _inside(file.name)
                maker = f"{task.name}.{file.piece}" if file.piece else task.name
                self._versions[file.name].append(_Version(maker, file, path, offset))
                offset += file.size

    def __bool__(self) -> bool:
        return bool(self._versions)

    def _clashing(self) -> set[str]:
        """Names that several have used, also where one made a folder of that name."""
        folders = {parent for name in self._versions for parent in _parents(name)}
        makers = {version.maker for own in self._versions.values() for version in own}
        return {
            name
            for name, own in self._versions.items()
            if len(own) > 1 or name in folders or name.partition("/")[0] in makers
        }

    def write_into(self, folder: str, names: Iterable[str] | None = None) -> None:
        """The folder is new. Files of one name are kept apart, as TASK/NAME."""
        clashing, folders = self._clashing(), set()
        for name in self._versions if names is None else names:
            for version in self._versions[name]:
                path = os.path.join(
                    folder, version.maker if name in clashing else "", _inside(name)
                )
                if os.path.lexists(path):  # A disk that ignores letter case.
                    raise Error(f"tasks have left two files that would both be {quoted(path)}")
                os.makedirs(os.path.dirname(path), exist_ok=True)
                write_file(path, version.read(), sync=True, mode=_mode(version))
                folders.add(os.path.dirname(path))
        for made in folders:
            sync_folder(made)

    def put_aside(self, job_id: str, names: list[str] | None = None) -> str:
        """Into a new folder beside the user's files. Returns a line that says so."""
        folder, draft = f"unixmr-files-{job_id}", f".unixmr-files-{job_id}"
        try:
            self.write_into(draft, names)
            os.rename(draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        count = sum(len(self._versions[name]) for name in names or self._versions)
        return f"{counted(count, 'file')} that tasks left went to {folder}"

    def put_in_place(self, job_id: str) -> str:
        """As the pipeline would. Only for tasks of this machine, as names may lead anywhere."""
        clashing, aside = self._clashing(), []
        for name, versions in self._versions.items():
            first = versions[0]
            is_appended = all(own.file.appended_at is not None for own in versions)
            is_unseen = os.path.lexists(name) and not first.file.may_replace
            if os.path.isdir(name) or (not is_appended and (name in clashing or is_unseen)):
                aside.append(name)
                continue
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            if is_appended:
                with open(name, "ab") as file:
                    for own in versions:
                        file.writelines(own.read(own.file.appended_at or 0))
            elif os.path.lexists(name):
                with replacing(name) as draft:
                    write_file(draft, first.read(), mode=_mode(first))
                    if os.path.isfile(name):
                        shutil.copymode(name, draft)
            else:  # Nothing can be lost here, so it is not synced, as in the pipeline.
                write_file(name, first.read(), mode=_mode(first))
        line = self.put_aside(job_id, aside) if aside else ""
        if not self.warning:  # Or a file that was renamed to a dot-name would be lost.
            self._remove_as_tasks_did()
        return line

    def _remove_as_tasks_did(self) -> None:
        """Only files that are still those that tasks saw, and folders that are empty by then."""
        links = {name for name in self._removed if os.path.islink(name)}
        for name in sorted(self._removed.keys() - self._versions.keys(), reverse=True):
            if not links.isdisjoint(_parents(name)):  # Removing a link leaves what it leads to.
                continue
            with contextlib.suppress(OSError):
                info, file = os.lstat(name), self._removed[name]
                if name in links or (info.st_size, info.st_mtime_ns) == (file.size, file.mtime):
                    os.unlink(name)
                elif os.path.isdir(name):
                    os.rmdir(name)


def _mode(version: _Version) -> int:
    return version.file.mode & 0o777 | 0o600
