"""The side outputs of accepted attempts, and where they end up."""

import contextlib
import os
import shutil
import stat
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unixmr.runtime.errors import Error
from unixmr.runtime.graph import Plan, TaskId
from unixmr.runtime.sources.input_ranges import Spooled, read_checked
from unixmr.runtime.system.disk import (
    opened,
    renamed_into_place,
    replacing,
    sync_folder,
    write_file,
)
from unixmr.runtime.system.reading import read_range
from unixmr.runtime.task_result import SideOutputFile, SideOutputs
from unixmr.runtime.text import counted, quoted


class _Version(NamedTuple):
    """One side output, as one run of a command has written it."""

    maker: str
    file: SideOutputFile
    bundle: str
    offset: int

    def read(self, start: int = 0, end: int = sys.maxsize) -> Iterator[bytes]:
        with opened(self.bundle) as fd:
            yield from read_range(fd, self.offset + start, min(end, self.file.size) - start)


def _inside(name: str) -> str:
    """Makes a file name from a host safe to join to a folder, by replacing each `..`."""
    parts = name.split("/")
    if "\0" in name or {"", "."} & set(parts):
        raise Error(f"a task has left a file with the impossible name {quoted(name)}")
    return "/".join("_parent" if part == ".." else part for part in parts)


def _parents(name: str) -> Iterator[str]:
    while name := os.path.dirname(name):
        yield name


class CollectedOutputs:
    """`bundles` has each task's side outputs, and the file that holds their bytes end to end."""

    def __init__(self, bundles: dict[TaskId, tuple[SideOutputs, str]], plan: Plan) -> None:
        self._versions: dict[str, list[_Version]] = defaultdict(list)
        self._removed = {file.name: file for left, _ in bundles.values() for file in left.removed}
        order = list(plan.stages).index
        for task in sorted(bundles, key=lambda task: (order(task.stage), task.ordinal)):
            left, path = bundles[task]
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

    def warnings(self, names: Iterable[str] | None = None) -> Iterator[str]:
        """Warns if a link is dropped. Links are recreated only by `put_in_place`, since one from
        another host could lead anywhere."""
        wanted = (
            v for name in (self._versions if names is None else names) for v in self._versions[name]
        )
        if link := next((version for version in wanted if stat.S_ISLNK(version.file.mode)), None):
            yield f"links that tasks make are not kept here, such as {quoted(link.file.name)}"

    def _clashing(self) -> set[str]:
        """The file names that several tasks have written, or that are also needed for a folder."""
        folders = {parent for name in self._versions for parent in _parents(name)}
        makers = {version.maker for versions in self._versions.values() for version in versions}
        return {
            name
            for name, versions in self._versions.items()
            if not all(stat.S_ISDIR(version.file.mode) for version in versions)
            if (len(versions) > 1 and not _are_appends(versions))
            or name in folders
            or name.partition("/")[0] in makers
        }

    def write_into(self, folder: str, names: Iterable[str] | None = None) -> None:
        """Fills a new folder. Appends are joined, and other files that clash go to TASK/NAME."""
        clashing, folders = self._clashing(), {folder}
        os.makedirs(folder, exist_ok=True)
        for name in self._versions if names is None else names:
            written = self._versions[name]
            for versions in [[version] for version in written] if name in clashing else [written]:
                first = versions[0]
                path = os.path.join(folder, first.maker if name in clashing else "", _inside(name))
                if stat.S_ISDIR(first.file.mode):
                    os.makedirs(path, exist_ok=True)
                elif not stat.S_ISLNK(first.file.mode):
                    if os.path.lexists(path):  # This happens on a disk that ignores case.
                        raise Error(f"tasks have left two files that would both be {quoted(path)}")
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    write_file(path, _new_bytes(versions), sync=True, mode=_mode(first))
                    folders.add(os.path.dirname(path))
        for made in folders:
            sync_folder(made)

    def put_aside(self, job_id: str, names: list[str] | None = None) -> str:
        """Writes the side outputs to a new folder in the current one, and returns a message."""
        folder = f"unixmr-files-{job_id}"
        with renamed_into_place(folder, f".{folder}") as draft:
            self.write_into(draft, names)
        count = sum(len(self._versions[name]) for name in names or self._versions)
        line = f"{counted(count, 'file')} that tasks left went to {folder}"
        return "; ".join([line, *self.warnings(names)])

    def put_in_place(self, job_id: str) -> str:
        """Writes the side outputs where the pipeline would have. Use it only for tasks of this
        machine, since their file names may lead anywhere."""
        clashing, aside = self._clashing(), []
        for name, versions in self._versions.items():
            file = versions[0].file
            is_unseen = (
                os.path.lexists(name) and not file.may_replace and not _are_appends(versions)
            )
            is_a_folder = os.path.isdir(name) and not os.path.islink(name)
            if stat.S_ISDIR(file.mode) and name not in clashing and not os.path.isfile(name):
                os.makedirs(name, exist_ok=True)
            elif name in clashing or is_unseen or is_a_folder or stat.S_ISDIR(file.mode):
                aside.append(name)
            else:
                os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
                _put(name, versions)
        line = self.put_aside(job_id, aside) if aside else ""
        self._remove_as_tasks_did()
        return line

    def _remove_as_tasks_did(self) -> None:
        """Repeats the tasks' removals, but only of unchanged files and of empty folders."""
        links = {name for name in self._removed if os.path.islink(name)}
        made = {*self._versions, *(parent for name in self._versions for parent in _parents(name))}
        for name in sorted(self._removed.keys() - made, reverse=True):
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


def _are_appends(versions: list[_Version]) -> bool:
    return all(version.file.appended_at is not None for version in versions)


def _new_bytes(versions: list[_Version]) -> Iterator[bytes]:
    for version in versions:
        yield from version.read(version.file.appended_at or 0)


def _put(name: str, versions: list[_Version]) -> None:
    file, content = versions[0].file, _new_bytes(versions)
    if stat.S_ISLNK(file.mode):
        with renamed_into_place(name) as draft:
            return os.symlink(b"".join(content), draft)
    if file.is_renamed and os.path.islink(name):
        os.unlink(name)
    if not os.path.lexists(name):  # Nothing can be lost here, so it is not synced.
        write_file(name, content, mode=_mode(versions[0]))
    elif _are_appends(versions):
        with open(name, "ab") as target:
            target.writelines(content)
    elif os.path.isfile(name) and os.stat(name).st_nlink > 1 and not file.is_renamed:
        write_file(name, content)
    else:
        with replacing(name) as draft:
            write_file(draft, content, mode=_mode(versions[0]))
            if os.path.isfile(name):
                shutil.copymode(name, draft)
    if file.sets_mode and os.path.isfile(name):
        os.chmod(name, file.mode & 0o777)
