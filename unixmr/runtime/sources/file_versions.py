"""Telling whether a file still holds the bytes that were planned, or another host's does."""

from __future__ import annotations

import os
from typing import NamedTuple

from unixmr.runtime.system.checksums import crc32
from unixmr.runtime.system.digests import digest_of_chunks
from unixmr.runtime.system.disk import opened
from unixmr.runtime.system.reading import read_range

SAMPLES = 8
SAMPLE_SIZE = 4096
READ_WHOLE = 1 << 20  # For a larger file, its times stand for its content.


class FileVersion(NamedTuple):
    """A cheap sign of a file's content. `samples` is the checksum from `sample_of`."""

    inode: int
    size: int
    mtime: int
    samples: int
    ctime: int


class RotationFallback(NamedTuple):
    """How to get at a planned file's bytes once it has been rotated."""

    held: str  # A path to the file as the planning process holds it open.
    patterns: tuple[str, ...]  # The job's globs and folders, which may come to match a copy.
    since: int  # When the file was listed, by its host's clock.
    head: int | None  # The CRC-32 of its first block, if that could still be read.
    planned: tuple[int, ...]  # The inodes of planned files that start like it.
    folder: str  # Where to decompress a rotated copy. If empty, no copy is looked for.


def sample_of(fd: int, size: int) -> int:
    """A checksum of a few blocks of the first `size` bytes, the first and last among them."""
    if size <= SAMPLES * SAMPLE_SIZE:
        return crc32(os.pread(fd, size, 0))
    offsets = ((size - SAMPLE_SIZE) * n // (SAMPLES - 1) for n in range(SAMPLES))
    return crc32(b"".join(os.pread(fd, SAMPLE_SIZE, offset) for offset in offsets))


def version_of_open(fd: int, info: os.stat_result) -> FileVersion:
    samples = sample_of(fd, info.st_size)
    return FileVersion(info.st_ino, info.st_size, info.st_mtime_ns, samples, info.st_ctime_ns)


def file_version(path: str) -> FileVersion:
    with opened(path) as fd:
        return version_of_open(fd, os.fstat(fd))


def digest_of(path: str, size: int) -> str:
    with opened(path) as fd:
        return digest_of_chunks(read_range(fd, 0, size))
