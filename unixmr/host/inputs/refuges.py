"""Keeps planned files within reach while logs are rotated.

A file that is held open outlives a rename, packing and removal. One that is copied and
truncated does not, and its copy is looked for: see rotated.py.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import resource
import time
import zlib
from collections import defaultdict
from collections.abc import Sequence

from unixmr.host.inputs.discovery import InputFile
from unixmr.host.inputs.listing import absolute
from unixmr.host.inputs.stamps import SAMPLE_SIZE, Refuge

FIRST_BYTES = 64  # A copy that is under way has at least these.
# Libraries that use select() need the low descriptors.
LOW_DESCRIPTORS, HIGH_DESCRIPTORS = 256, 1024


def _held(fd: int) -> str:
    """The path by which other processes of ours can open it. Empty if it is closed instead."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if fd >= LOW_DESCRIPTORS // 2:
        low = fd
        try:
            fd = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, HIGH_DESCRIPTORS)
        finally:
            os.close(low)
    if fd < limit // 2 and os.path.exists(path := f"/proc/{os.getpid()}/fd/{fd}"):
        return path
    os.close(fd)
    return ""


def with_refuges(
    listings: Sequence[list[InputFile] | None], patterns: Sequence[str], folder: str
) -> list[list[InputFile] | None]:
    """This process holds the files until it ends. `folder` is for copies that must be unpacked."""
    since, found = time.time_ns(), {}
    alike: dict[bytes, set[int]] = defaultdict(set)
    for file in {file for files in listings for file in files or ()}:
        with contextlib.suppress(OSError):
            if file.stamp and file.label != "-":
                fd = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
                head = os.pread(fd, min(SAMPLE_SIZE, file.size), 0)
                alike[head[:FIRST_BYTES]].add(file.stamp.inode)
                found[file] = head, ""
                found[file] = head, _held(fd)

    def secured(file: InputFile, pattern: str) -> InputFile:
        if file not in found:
            return file
        head, held = found[file]
        twins = alike[head[:FIRST_BYTES]]
        # Many files that start alike are no logs with their copies.
        searched = absolute(os.path.expanduser(pattern)) if len(twins) <= 32 else ""
        planned = tuple(sorted(twins)) if searched else ()
        return file._replace(
            refuge=Refuge(held, searched, since, zlib.crc32(head), planned, folder)
        )

    return [
        files and [secured(file, pattern) for file in files]
        for files, pattern in zip(listings, patterns)
    ]
