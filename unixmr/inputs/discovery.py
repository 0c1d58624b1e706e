"""From the names that users give to the files that they mean.

The glob module is not used: it takes a folder that cannot be read for one without matches.
"""

import contextlib
import fnmatch
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from unixmr.errors import DataError, UsageError
from unixmr.inputs.stamps import Stamp, stamp_of
from unixmr.system.disk import opened
from unixmr.text import quoted

MANIFEST = "_MANIFEST"
STDIN_NAMES = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")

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

    def is_newer_than(self, age: float | None) -> bool:
        return age is None or not self.stamp or self.stamp.mtime >= (time.time() - age) * 1e9


def absolute(path: str) -> str:
    """Unlike abspath, right when .. follows a link."""
    folder, name = os.path.split(path)
    return os.path.abspath(os.path.join(os.path.realpath(folder), name) if ".." in path else path)


def standard_input() -> InputFile:
    if stat.S_ISREG(os.fstat(0).st_mode) and not os.lseek(0, 0, os.SEEK_CUR):
        path = f"/dev/fd/{os.dup(0)}"  # Forked workers inherit it, whatever becomes of the name.
        with contextlib.suppress(OSError):  # Under sudo it may be open, but not ours to open.
            if _has_its_size(path):
                stamp = stamp_of(path)
                os.lseek(0, 0, os.SEEK_END)
                return InputFile("file", path, "-", stamp)
    return InputFile("stream", "-", "-", fd=0)


def find(pattern: str, output: str | None = None, report: str | None = None) -> list[InputFile]:
    """A file, all files of a folder, or a glob's matches; but not what the job itself writes."""
    if pattern in STDIN_NAMES:
        return [standard_input()]
    places: list[str | int] = [1, 2, *filter(None, [output, report])]
    skip = {_id_of(os.stat(place)) for place in places if os.path.exists(place)}
    is_literal = os.path.lexists(pattern)
    fixed_part = pattern if is_literal else os.path.dirname(re.split(r"[*?[]", pattern)[0])
    if is_literal:
        found = list(_walk(pattern, skip, (), named=True))
    else:
        steps = os.path.expanduser(pattern).split("/")
        matches = list(_matches("" if steps[0] else "/", list(filter(None, steps)), skip))
        if not matches:
            problem = "matches no file" if re.search(r"[*?[]", pattern) else "does not exist"
            raise NoMatch(f"the input {quoted(pattern)} {problem}")
        files = (file for match in matches for file in _walk(match, skip, (), named=True))
        found = list({file.path: file for file in files}.values())  # ** finds a file many times.
    if output and os.path.isdir(output):
        _refuse_to_replace(output, [fixed_part or ".", *(file.path for file in found)])
    return found


def _refuse_to_replace(output: str, inputs: Iterable[str]) -> None:
    inside = os.path.realpath(output).rstrip("/") + "/"
    if any((os.path.realpath(path) + "/").startswith(inside) for path in inputs):
        raise UsageError(f"{quoted(output)} holds this job's input, and cannot be its output too")


def _id_of(info: os.stat_result) -> FileId:
    return info.st_dev, info.st_ino


def _matches(folder: str, steps: list[str], skip: set[FileId]) -> Iterator[str]:
    step, rest = steps[0] if steps else "", steps[1:]
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not step:
            os.lstat(folder)
            yield folder
            return
        if not re.search(r"[*?[]", step):
            yield from _matches(os.path.join(folder, step), rest, skip)
            return
        names = sorted(os.listdir(folder or "."), key=os.fsencode)
        hidden = (".", "_") if "_SUCCESS" in names else (".",)  # A job's notes are not records.
        if step == "**":
            yield from _matches(folder or "." * (not rest), rest, skip)
        for name in fnmatch.filter(names, step.replace("[^", "[!")):
            path = os.path.join(folder, name)
            if name.startswith(hidden) and name[0] != step[0]:
                continue
            if os.path.exists(path) and _id_of(os.stat(path)) in skip:
                continue
            if step != "**" or not os.path.islink(path):
                yield from _matches(path, steps if step == "**" else rest, skip)


def _has_its_size(path: str) -> bool:
    """Files under /proc and /sys do not, and must be read to their end like pipes."""
    with opened(path) as fd:
        size = os.fstat(fd).st_size
        return bool(os.pread(fd, 1, max(size - 1, 0))) == bool(size) or os.fstat(fd).st_size != size


def _walk(
    label: str, skip: set[FileId], parents: tuple[FileId, ...], named: bool
) -> Iterator[InputFile]:
    info, path = os.stat(label), absolute(label)
    if _id_of(info) in parents or (_id_of(info) in skip and not named):
        return
    if stat.S_ISDIR(info.st_mode):
        if os.path.isfile(os.path.join(label, MANIFEST)):
            yield InputFile("dataset", path, label)
            return
        for name in sorted(os.listdir(label), key=os.fsencode):
            if not name.startswith(("_", ".")):
                yield from _walk(os.path.join(label, name), skip, (*parents, _id_of(info)), False)
    elif stat.S_ISREG(info.st_mode) and not path.startswith("/dev/fd/") and _has_its_size(label):
        yield InputFile("file", path, label, stamp_of(label))
    elif named or stat.S_ISREG(info.st_mode):  # A pipe or socket in a folder is nobody's input.
        yield InputFile("stream", path, label)
