"""Finds the copy that rotation has made of a planned file, compressed or not."""

from __future__ import annotations

import contextlib
import glob
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

from unixmr.runtime.errors import Error
from unixmr.runtime.sources.compressed_files import decompress
from unixmr.runtime.sources.file_versions import (
    SAMPLE_SIZE,
    FileVersion,
    RotationFallback,
    sample_of,
)
from unixmr.runtime.sources.formats import CODECS, HEAD_SIZE, format_of
from unixmr.runtime.system.disk import default_scratch, opened, remove, write_file
from unixmr.runtime.system.reading import read_file

CLOCK_SLACK = 2 * 10**9  # File times may be this coarse.


def _candidates(path: str, fallback: RotationFallback) -> Iterator[str]:
    """Files that have appeared since the job began, among its inputs or under a longer name."""
    patterns = [glob.escape(path) + "?*", *fallback.patterns]
    patterns += [os.path.join(pattern, "**") for pattern in fallback.patterns]
    for name in dict.fromkeys(n for p in patterns for n in glob.iglob(p, recursive=True)):
        with contextlib.suppress(OSError):
            info = os.stat(name)
            is_new = info.st_ctime_ns >= fallback.since - CLOCK_SLACK
            # Skip files that are inputs themselves, or their lines would be counted twice.
            if is_new and info.st_ino not in fallback.planned and os.path.isfile(name):
                yield name


def _if_it_matches(path: str, version: FileVersion) -> int | None:
    with contextlib.suppress(OSError), opened(path) as fd:
        if os.fstat(fd).st_size >= version.size and sample_of(fd, version.size) == version.samples:
            return os.dup(fd)
    return None


def _first(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[:size]
        if (size := size - len(chunk)) <= 0:
            return


def _decompressed(
    archive: str, version: FileVersion, fallback: RotationFallback, kept_as: str
) -> int | None:
    with opened(archive) as fd:
        if (codec := format_of(os.pread(fd, HEAD_SIZE, 0))) not in CODECS:
            return None
    chunks, start = _first(decompress(read_file(archive), codec, archive), version.size), b""
    while len(start) < SAMPLE_SIZE and (chunk := next(chunks, None)) is not None:
        start += chunk
    if zlib.crc32(start[:SAMPLE_SIZE]) != fallback.head and fallback.head is not None:
        return None
    with contextlib.suppress(OSError):
        os.mkdir(fallback.folder, 0o700)
    # The folder is gone once the worker that listed the file has ended.
    is_shared = os.path.isdir(fallback.folder)
    fd, draft = tempfile.mkstemp(dir=fallback.folder if is_shared else default_scratch())
    os.close(fd)
    try:
        write_file(draft, chain([start], chunks))
        if (copy := _if_it_matches(draft, version)) is not None and is_shared:
            os.replace(draft, kept_as)
        return copy
    finally:
        remove(draft)


def open_copy(path: str, version: FileVersion, fallback: RotationFallback) -> int | None:
    if not fallback.folder:
        return None
    kept_as = os.path.join(fallback.folder, f"{version.inode}-{version.size}-{version.samples}")
    for _ in range(2):  # The copy may be compressed and removed while we look.
        names = [kept_as, *_candidates(path, fallback)]
        for name in names:
            if (fd := _if_it_matches(name, version)) is not None:
                return fd
        for name in names:
            with contextlib.suppress(Error, FileNotFoundError):
                if (fd := _decompressed(name, version, fallback, kept_as)) is not None:
                    return fd
    return None
