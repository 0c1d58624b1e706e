"""From the names that users give to the files that they mean, as they were at one moment."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from unixmr.runtime.errors import DataError, UsageError
from unixmr.runtime.sources.file_versions import (
    SAMPLE_SIZE,
    SAMPLES,
    FileVersion,
    RotationFallback,
    version_of_open,
)
from unixmr.runtime.sources.formats import (
    BGZF_START,
    CODECS,
    HEAD_SIZE,
    codec_by_ending,
    format_of,
    not_lines,
)
from unixmr.runtime.sources.glob_expansion import WILDCARD, Kind, ListedFile, Lister, absolute
from unixmr.runtime.sources.input_ranges import UrlRange
from unixmr.runtime.sources.unfinished_compression import once_compressed
from unixmr.runtime.system.checksums import crc32
from unixmr.runtime.system.disk import is_under, opened
from unixmr.runtime.text import quoted

STDIN_NAMES = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
MAX_LISTINGS = 30
MANY_FILES = 256
SMALL_FILE = SAMPLES * SAMPLE_SIZE  # The version of such a file covers all its bytes.


class NoMatch(DataError):
    def __init__(self, pattern: str, where: str = "") -> None:
        is_name = not where and not re.search(WILDCARD, pattern)
        problem = "does not exist" if is_name else f"matches no file{where}"
        if re.search(r"\{.*,.*\}", pattern):
            problem += "; braces are not expanded, so give each pattern an -i of its own"
        super().__init__(f"the input {quoted(pattern)} {problem}")


class InputFile(NamedTuple):
    kind: Kind
    path: str
    label: str
    version: FileVersion | None = None
    fd: int | None = None  # For a stream that is open already.
    format: str = ""  # A key of formats.FORMATS, or "" for lines.
    device: int = 0
    fallback: RotationFallback | None = None
    last_member: int = 0  # The decompressed size that a gzip trailer gives, modulo 4 GiB.
    pattern: str = ""  # The name, folder or glob that has found it.
    # All its bytes, if it is small and the caller has asked for that. It need not be read again.
    content: bytes | None = None
    is_bgzf: bool = False
    at_url: UrlRange | None = None  # All of it, if it is an object.
    is_examined: bool = True  # If not, `format` is a guess from its name.

    @property
    def source(self) -> str:
        """For messages."""
        return "stdin" if self.label == "-" else quoted(self.label)

    @property
    def name(self) -> str:
        return "-" if self.label == "-" else self.path

    @property
    def may_have_members(self) -> bool:
        """Whether it is an archive that may be cut between its members."""
        return self.is_bgzf or self.format == "zst" or (bool(self.format) and not self.is_examined)

    def with_head(self, head: bytes) -> InputFile:
        format = format_of(head) or (
            codec_by_ending(self.label) if head and not self.at_url else ""
        )
        return self._replace(
            format=format, is_bgzf=bool(re.match(BGZF_START, head)), is_examined=True
        )

    @property
    def relative_name(self) -> str:
        """Its path below the folder that the pattern names, or in which its wildcards start."""
        if not self.pattern:
            return ""
        is_a_name = self.label.startswith(self.pattern)
        fixed, *wild = [self.pattern] if is_a_name else re.split(WILDCARD, self.pattern)
        folder = os.path.normpath(os.path.dirname(fixed) if wild else fixed)
        path = os.path.normpath(self.label)
        _, found, below = f"/{path}".partition(f"/{folder.strip('/')}/")
        if found or folder in (".", "/"):
            return below if found else path.lstrip("/")
        return os.path.basename(path)

    @property
    def size(self) -> int:
        return self.version.size if self.version else 0

    def is_newer_than(self, age: float | None) -> bool:
        return age is None or not self.version or self.version.mtime >= (time.time() - age) * 1e9

    def require_lines(self, host: str = "") -> None:
        if self.format and self.format not in CODECS:
            raise not_lines(self.label, host, self.format)


STDIN = InputFile("stream", "-", "-", fd=0)


def _plain_file(path: str, label: str) -> InputFile | None:
    """None for files that misstate their size, as under /proc, and must be read like pipes."""
    with opened(path if label == "-" else label) as fd:
        file = described(fd, path, label)
        ends_there = bool(os.pread(fd, 1, max(file.size - 1, 0))) == bool(file.size)
        return file if ends_there or os.fstat(fd).st_size != file.size else None


def described(fd: int, path: str, label: str) -> InputFile:
    info = os.fstat(fd)
    file = InputFile("file", path, label, version_of_open(fd, info), device=info.st_dev)
    file = file.with_head(os.pread(fd, HEAD_SIZE, 0))
    trailer = os.pread(fd, 4, max(0, info.st_size - 4)) if file.format == "gz" else b""
    return file._replace(last_member=int.from_bytes(trailer, "little"))


@cache
def stdin_path() -> str | None:
    """A path to stdin if that is a plain file. It works in forked workers, even after a rename."""
    return f"/dev/fd/{os.dup(0)}" if stat.S_ISREG(os.fstat(0).st_mode) else None


def standard_input() -> InputFile:
    if (path := stdin_path()) and not os.lseek(0, 0, os.SEEK_CUR):
        with contextlib.suppress(OSError):  # Under sudo it may be open, but not ours to open.
            if file := _plain_file(path, "-"):
                os.lseek(0, 0, os.SEEK_END)
                return file
    return STDIN


class _Examiner:
    """Opens each listed file once. It keeps the bytes of small ones, up to `room` in all."""

    def __init__(self, room: int) -> None:
        self._room, self._absolute = room, cache(absolute)

    def examined(self, listed: ListedFile, pattern: str) -> InputFile:
        label = listed.label
        folder, slash, name = label.rpartition("/")
        is_usual = listed.kind == "file" and slash
        path = (
            f"{self._absolute(folder + slash).rstrip('/')}/{name}" if is_usual else absolute(label)
        )
        if listed.kind == "dataset":
            return InputFile("dataset", path, label)
        if listed.kind == "file" and not path.startswith("/dev/fd/"):
            if self._room > 0 and (file := self._small_file(path, label, pattern)):
                return file
            if file := _plain_file(path, label):
                return file._replace(pattern=pattern)
        return InputFile("stream", path, label, format=codec_by_ending(label))

    def _small_file(self, path: str, label: str, pattern: str) -> InputFile | None:
        fd = os.open(label, os.O_RDONLY)
        try:
            info = os.fstat(fd)
            content = os.read(fd, SMALL_FILE + 1) if info.st_size <= SMALL_FILE else b""
        finally:
            os.close(fd)
        if len(content) != info.st_size or format_of(content) or codec_by_ending(label):
            return None
        self._room -= len(content)
        version = FileVersion(
            info.st_ino, info.st_size, info.st_mtime_ns, crc32(content), info.st_ctime_ns
        )
        return InputFile(
            "file", path, label, version, None, "", info.st_dev, None, 0, pattern, content
        )


def _at_one_moment(patterns: list[str], lister: Lister, room: int) -> list[list[InputFile] | None]:
    """Lists repeatedly, since logs that are rotated during a listing would be doubled or dropped.

    A listing is accepted if the next is the same. Where new files keep coming, it is also accepted
    if the one before it and the one after it differ from it by additions alone.
    """
    files: list[list[InputFile] | None] = []
    last: set[ListedFile] | None = None
    has_only_grown, gone = False, ""
    for _ in range(MAX_LISTINGS):
        try:
            listings = once_compressed(lambda: list(map(lister.names, patterns)))
            seen = {listed for listing in listings for listed in listing or ()}
            if seen == last or (has_only_grown and last is not None and last <= seen):
                return files
            examined = _Examiner(room if len(seen) > MANY_FILES else 0).examined
            files = [
                None if names is None else [examined(name, pattern) for name in names]
                for pattern, names in zip(map(os.path.expanduser, patterns), listings)
            ]
            has_only_grown, last = last is not None and last <= seen, seen
        except FileNotFoundError as error:
            if error.filename == gone and os.path.islink(gone):
                raise  # This is a dangling link, not a rotation.
            has_only_grown, last, gone = False, None, error.filename
    raise DataError(
        f"the files of {' '.join(map(quoted, patterns[:3]))} keep being renamed or removed,"
        " and cannot be listed"
    )


def find_each(
    patterns: Sequence[str], output: str | None = None, report: str | None = None, room: int = 0
) -> list[list[InputFile] | None]:
    """For each name, folder or glob: its files, or None if nothing matches.

    If there are many files, the small ones come with their bytes, up to `room` in all.
    """
    named = [pattern for pattern in patterns if pattern not in STDIN_NAMES]
    listings = iter(_at_one_moment(named, Lister([1, 2, *filter(None, [output, report])]), room))
    found = [[standard_input()] if text in STDIN_NAMES else next(listings) for text in patterns]
    if output and os.path.isdir(output):
        files = [file for listing in found for file in listing or ()]
        matched = [text for text, listing in zip(patterns, found) if listing is not None]
        refuse_paths_in(output, [*map(_fixed_part, matched), *(file.path for file in files)])
        refuse_parts_of(output, files)
    return found


def find_all(patterns: Sequence[str], output: str | None = None) -> list[InputFile]:
    files = []
    for pattern, listing in zip(patterns, find_each(patterns, output)):
        if listing is None:
            raise NoMatch(pattern)
        files += listing
    return files


def _fixed_part(pattern: str) -> str:
    if pattern in STDIN_NAMES or os.path.lexists(pattern):
        return pattern
    return os.path.dirname(re.split(WILDCARD, os.path.expanduser(pattern))[0]) or "."


def holds_own_input(output: str) -> UsageError:
    return UsageError(f"{quoted(output)} holds this job's input, and cannot be its output too")


def refuse_paths_in(output: str, paths: Iterable[str]) -> None:
    folder = os.path.realpath(output)
    if any(is_under(os.path.realpath(path) + "/", folder) for path in paths if path != "-"):
        raise holds_own_input(output)


def refuse_parts_of(output: str, files: Iterable[InputFile]) -> None:
    """Refuses input that is a file of the output, reached by a descriptor or another mount."""
    links = {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for entry in os.scandir(output):
            info = entry.stat()
            links[info.st_ino, info.st_size, info.st_mtime_ns] = info.st_nlink
    for file in (file for file in files if not file.at_url):
        if file.version:
            mark = (file.version.inode, file.version.size, file.version.mtime)
        else:
            info = os.stat(file.path if file.fd is None else file.fd)
            mark = (info.st_ino, info.st_size, info.st_mtime_ns)
        has_own_name = file.version and file.label != "-"  # A hard link outlives the folder.
        if mark in links and not (has_own_name and links[mark] > 1):
            raise holds_own_input(output)
