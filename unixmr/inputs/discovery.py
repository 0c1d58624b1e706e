"""From the names that users give to the files that they mean."""

import contextlib
import math
import os
import stat
import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from unixmr.errors import DataError
from unixmr.inputs.stamps import Stamp, stamp_of
from unixmr.text import quoted

MANIFEST = "_MANIFEST"

FileId = tuple[int, int]


class NoMatch(DataError):
    pass


class InputFile(NamedTuple):
    kind: str  # "file", "stream" or "dataset"
    path: str
    label: str
    stamp: Stamp | None = None
    fd: int | None = None  # For a stream that is open already.

    @classmethod
    def from_json(cls, data: list[Any]) -> "InputFile":
        file = cls(*data)
        return file._replace(stamp=Stamp(*file.stamp)) if file.stamp else file

    @property
    def name(self) -> str:
        return "-" if self.label == "-" else self.path

    @property
    def size(self) -> int:
        return self.stamp.size if self.stamp else 0


def file_id(place: str | int) -> FileId:
    info = os.stat(place)
    return info.st_dev, info.st_ino


def standard_input() -> InputFile:
    info = os.fstat(0)
    if stat.S_ISREG(info.st_mode) and info.st_size and not os.lseek(0, 0, os.SEEK_CUR):
        path = f"/dev/fd/{os.dup(0)}"  # Forked workers inherit it, whatever becomes of the name.
        with contextlib.suppress(OSError):  # Under sudo it may be open, but not ours to open.
            stamp = stamp_of(path)
            os.lseek(0, 0, os.SEEK_END)
            return InputFile("file", path, "-", stamp)
    return InputFile("stream", "-", "-", fd=0)


def find(
    pattern: str, skip: Collection[FileId] = (), max_age: float | None = None
) -> list[InputFile]:
    """A file, all files of a folder, or a glob's matches. `skip` holds the job's own output."""
    if pattern == "-":
        return [standard_input()]
    if os.path.lexists(pattern):
        found = list(_walk(pattern, skip, (), named=True))
    else:
        import glob

        matches = sorted(glob.glob(os.path.expanduser(pattern), recursive=True), key=os.fsencode)
        if not matches:
            problem = "matches no file" if glob.has_magic(pattern) else "does not exist"
            raise NoMatch(f"the input {quoted(pattern)} {problem}")
        files = (file for match in matches for file in _walk(match, skip, (), named=False))
        found = list(
            {file.path: file for file in files}.values()
        )  # ** finds a file in each parent.
    oldest = -math.inf if max_age is None else (time.time() - max_age) * 1e9
    return [file for file in found if not file.stamp or file.stamp.mtime >= oldest]


def _walk(
    label: str, skip: Collection[FileId], parents: tuple[FileId, ...], named: bool
) -> Iterator[InputFile]:
    info, path = os.stat(label), absolute(label)
    identity = (info.st_dev, info.st_ino)
    if identity in parents or (identity in skip and not named):
        return
    if stat.S_ISDIR(info.st_mode):
        if os.path.isfile(os.path.join(label, MANIFEST)):
            yield InputFile("dataset", path, label)
            return
        for name in sorted(os.listdir(label), key=os.fsencode):
            if not name.startswith(("_", ".")):
                yield from _walk(os.path.join(label, name), skip, (*parents, identity), False)
    elif stat.S_ISREG(info.st_mode) and (info.st_size or not named):
        if path == "/dev/stdin":
            yield standard_input()
        else:
            yield InputFile("file", path, label, stamp_of(label))
    elif named:  # Files under /proc say that they are empty, and are read like pipes.
        yield InputFile("stream", path, label)


def absolute(path: str) -> str:
    """Unlike abspath, right when .. follows a link."""
    folder, name = os.path.split(path)
    return os.path.abspath(os.path.join(os.path.realpath(folder), name) if ".." in path else path)
