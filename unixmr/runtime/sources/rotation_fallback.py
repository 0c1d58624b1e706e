"""Keeps planned files within reach while logs are rotated.

A file that is held open survives renaming, compression and removal. One that is copied and
truncated does not, and its copy is looked for: see rotated.py.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import resource
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.file_versions import SAMPLE_SIZE, RotationFallback
from unixmr.runtime.sources.glob_expansion import WILDCARD, absolute
from unixmr.runtime.system.checksums import crc32

MOST_PATTERNS = 8  # The patterns are limited because every piece carries them.
FIRST_BYTES = 64  # A copy that is still being written has at least this many bytes.
MOST_ALIKE = 32  # If more files start alike, they are not just a log and its copies.
# Libraries that use select() need the descriptors between these.
FEW_DESCRIPTORS, HIGH_DESCRIPTORS = 128, 1024


def make_room_to_hold(files: int) -> None:
    """Grows the descriptor table. Call it early: with threads, Linux pauses at each growth."""
    with contextlib.suppress(OSError):
        if files > FEW_DESCRIPTORS // 4:
            os.close(fcntl.fcntl(2, fcntl.F_DUPFD_CLOEXEC, HIGH_DESCRIPTORS + files))


def _out_of_the_way(fd: int, limit: int) -> int | None:
    """Moves `fd` out of the range that select() needs. None if there is no room to keep it."""
    if fd < min(FEW_DESCRIPTORS, limit):
        return fd
    try:
        if limit > HIGH_DESCRIPTORS:
            high = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, HIGH_DESCRIPTORS)
            if high < limit:
                return high
            os.close(high)
        return None
    finally:
        os.close(fd)


def _hold(file: InputFile, limit: int) -> tuple[bytes, int | None]:
    """Its first block, and a descriptor that stays open."""
    with contextlib.suppress(OSError):
        if file.version and file.label != "-":
            fd = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
            return os.pread(fd, min(SAMPLE_SIZE, file.size), 0), _out_of_the_way(fd, limit)
    return b"", None


def _may_be_rotated(file: InputFile) -> bool:
    return file.content is None and not file.at_url


def with_fallbacks(
    files: Sequence[InputFile], inputs: Sequence[str], folder: str
) -> list[InputFile]:
    """Holds the files open until we exit. Rotated copies are decompressed into `folder`."""
    since, descriptors = time.time_ns(), f"/proc/{os.getpid()}/fd"
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 if os.path.isdir(descriptors) else 0
    wide = (text for text in inputs if re.search(WILDCARD, text) or os.path.isdir(text))
    patterns = tuple(absolute(os.path.expanduser(text)) for text in islice(wide, MOST_PATTERNS))
    alike: dict[bytes | int, list[int]] = defaultdict(list)
    held = []
    for file in filter(_may_be_rotated, files):
        block, fd = _hold(file, limit)
        head, path = crc32(block), "" if fd is None else f"{descriptors}/{fd}"
        if file.version:
            alike[block[:FIRST_BYTES]].append(file.version.inode)
            alike[head].append(file.version.inode)
        held.append((head, alike[block[:FIRST_BYTES]], path))

    def secured(file: InputFile, head: int, twins: list[int], path: str) -> InputFile:
        if not file.version or file.label == "-":
            return file
        if file.size and head == crc32(b""):
            # It went away just after the listing, so any new file may be its copy.
            planned = tuple(other.version.inode for other in files if other.version)
            return file._replace(
                fallback=RotationFallback("", patterns, since, None, planned, folder)
            )
        if len(twins) > MOST_ALIKE:  # They may share a header, so compare whole first blocks.
            twins = alike[head]
        if len(twins) > MOST_ALIKE:
            return file._replace(fallback=RotationFallback(path, (), since, head, (), ""))
        return file._replace(
            fallback=RotationFallback(path, patterns, since, head, tuple(twins), folder)
        )

    found = iter(held)
    return [secured(file, *next(found)) if _may_be_rotated(file) else file for file in files]
