"""Reading ranges of files, through a mapping where that is faster.

On Arm, the kernel can take seven times as long to copy from its cache as we do from a mapping.
Whether it does depends on where a file's pages lie.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
from collections.abc import Iterator

from unixmr.runtime.system.disk import opened, renamed_into_place, write_file
from unixmr.runtime.system.pipes import CHUNK

MAPPING_PAYS = sys.platform == "linux" and os.uname().machine == "aarch64"
SMALLEST_MAPPED, LARGEST_MAPPED = 64 << 10, 4 << 20  # Mapped pages count as our memory.
WINDOW = 2 << 20  # Mapped at a time, for reading in order.
MAPPED_AT_ONCE = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)


def _mapped(fd: int, size: int, offset: int) -> mmap.mmap | None:
    """Maps the range, starting at the page that holds `offset`. None if pread is better."""
    if MAPPING_PAYS and SMALLEST_MAPPED <= size <= LARGEST_MAPPED:
        before = offset % mmap.ALLOCATIONGRANULARITY
        with contextlib.suppress(ValueError, OSError):  # The file is too short, or unmappable.
            return mmap.mmap(
                fd, before + size, MAPPED_AT_ONCE, mmap.PROT_READ, offset=offset - before
            )
    return None


def read_quickly(fd: int, size: int, offset: int) -> bytes:
    """As os.pread. If the file is cut short in that very moment, SIGBUS ends the process."""
    if not (pages := _mapped(fd, size, offset)):
        return os.pread(fd, size, offset)
    with pages:
        return pages[-size:]


def read_range(fd: int, offset: int, length: int, quickly: bool = False) -> Iterator[bytes]:
    """Ends early where the file does. `quickly` has the risk of `read_quickly`."""
    end = offset + length
    while quickly and (pages := _mapped(fd, size := min(WINDOW, end - offset), offset)):
        with pages:
            for at in range(len(pages) - size, len(pages), CHUNK):
                if os.fstat(fd).st_size < offset + min(CHUNK, len(pages) - at):
                    return
                yield (chunk := pages[at : at + CHUNK])
                offset += len(chunk)
    while offset < end and (chunk := os.pread(fd, min(CHUNK, end - offset), offset)):
        offset += len(chunk)
        yield chunk


def read_file(path: str) -> Iterator[bytes]:
    with opened(path) as fd:
        yield from read_range(fd, 0, sys.maxsize)


def link_or_copy(source: str, target: str) -> None:
    with renamed_into_place(target) as draft:
        try:
            os.link(source, draft)
        except OSError:
            write_file(draft, read_file(source), mode=0o600)
