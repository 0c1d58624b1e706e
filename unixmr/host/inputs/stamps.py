"""Telling whether a file still holds the bytes that were planned, or another host's does."""

import contextlib
import os
import time
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from unixmr.host.errors import Changed
from unixmr.host.system.disk import opened, read_range

SAMPLES = 8
SAMPLE_SIZE = 4096


class Stamp(NamedTuple):
    inode: int
    size: int
    mtime: int
    samples: int
    ctime: int


def _sample(fd: int, size: int) -> int:
    """A checksum of a few blocks of the first `size` bytes, the first and last among them."""
    if size <= SAMPLES * SAMPLE_SIZE:
        return zlib.crc32(os.pread(fd, size, 0))
    offsets = ((size - SAMPLE_SIZE) * n // (SAMPLES - 1) for n in range(SAMPLES))
    return zlib.crc32(b"".join(os.pread(fd, SAMPLE_SIZE, offset) for offset in offsets))


def stamp_of_open(fd: int) -> Stamp:
    info = os.fstat(fd)
    samples = _sample(fd, info.st_size)
    return Stamp(info.st_ino, info.st_size, info.st_mtime_ns, samples, info.st_ctime_ns)


def stamp_of(path: str) -> Stamp:
    with opened(path) as fd:
        return stamp_of_open(fd)


def digest_of(path: str, size: int) -> str:
    import hashlib

    digest = hashlib.sha256()
    with opened(path) as fd:
        for chunk in read_range(fd, 0, size):
            digest.update(chunk)
    return digest.hexdigest()


class PlannedFile:
    """An open file that gives its planned bytes, or says that it changed. Appending is no change.

    Its checks are quick, and miss a small edit in a file that has also grown. See readings.py.
    """

    is_read_quickly = False  # Only in a task's process, which another can replace.

    def __init__(self, path: str, stamp: Stamp, source: str) -> None:
        self._stamp, self._source = stamp, source
        self._checked = (stamp.size, stamp.mtime)
        self._ctime = stamp.ctime
        self.fd = self._open(path)

    def _open(self, path: str) -> int:
        for candidate in self._places(path):
            with contextlib.suppress(FileNotFoundError):
                fd = os.open(candidate, os.O_RDONLY | os.O_NONBLOCK)
                info = os.fstat(fd)
                # Some network file systems have no lasting inode numbers.
                if info.st_ino == self._stamp.inode or (
                    (info.st_size, info.st_mtime_ns) == self._checked
                    and _sample(fd, info.st_size) == self._stamp.samples
                ):
                    return fd
                os.close(fd)
        raise self.changed("removed or replaced")

    def _places(self, path: str) -> Iterator[str]:
        yield path
        # A rotated log has a new name beside the old one.
        with contextlib.suppress(OSError), os.scandir(os.path.dirname(path)) as entries:
            renamed = [entry.path for entry in entries if entry.inode() == self._stamp.inode]
            yield from renamed

    def changed(self, how: str) -> Changed:
        return Changed(f"{self._source} changed while the job ran: it was {how}")

    def is_untouched(self) -> bool:
        info, stamp = os.fstat(self.fd), self._stamp
        now = (info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        return now == (stamp.size, stamp.mtime, stamp.ctime)

    def check(self) -> None:
        info = os.fstat(self.fd)
        if (info.st_size, info.st_mtime_ns) == self._checked:
            # A rename changes this time too, and so does a rewrite that puts the other back.
            if (
                info.st_ctime_ns != self._ctime
                and _sample(self.fd, self._stamp.size) != self._stamp.samples
            ):
                raise self.changed("rewritten")
            self._ctime = info.st_ctime_ns
            return
        if info.st_size == self._checked[0]:
            time.sleep(0.05)  # An append under way shows its time before its size.
            info = os.fstat(self.fd)
        if info.st_size < self._checked[0]:
            raise self.changed("truncated")
        if (
            info.st_size == self._checked[0]
            or _sample(self.fd, self._stamp.size) != self._stamp.samples
        ):
            raise self.changed("rewritten")
        self._checked = (info.st_size, info.st_mtime_ns)

    def read(self, offset: int, length: int) -> Iterator[bytes]:
        for chunk in read_range(self.fd, offset, length, self.is_read_quickly):
            self.check()
            length -= len(chunk)
            yield chunk
        if length:
            raise self.changed("truncated")

    def close(self) -> None:
        os.close(self.fd)

    def __enter__(self) -> "PlannedFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
