"""Reading ranges of files, through a mapping where that is faster.

On Arm, the kernel can take seven times as long to copy from its cache as we do from a mapping.
Whether it does depends on where a file's pages lie.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache

from unixmr.host.system.disk import opened
from unixmr.host.system.pipes import CHUNK

MAPPING_PAYS = sys.platform == "linux" and os.uname().machine == "aarch64"
SMALLEST_MAPPED, LARGEST_MAPPED = 64 << 10, 4 << 20  # Mapped pages count as our memory.
WINDOW = 2 << 20  # Mapped at a time, for reading in order.
MAPPED_AT_ONCE = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
RETRY_EVERY = 16  # reads

Pread = Callable[[int, int, int], bytes]


def _is_worth_mapping(size: int) -> bool:
    return MAPPING_PAYS and SMALLEST_MAPPED <= size <= LARGEST_MAPPED


def _mapped(fd: int, size: int, offset: int) -> mmap.mmap | None:
    """Up to the end of that range, from the page in which it starts. None where pread is better."""
    if _is_worth_mapping(size):
        before = offset % mmap.ALLOCATIONGRANULARITY
        with contextlib.suppress(ValueError, OSError):  # It is shorter, or cannot be mapped.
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


@cache
def _guarded_pread() -> Pread:
    """The kernel copies from our mapping for us, and stops short where we would get SIGBUS."""
    try:
        from ctypes import CDLL, c_char_p, c_int, c_long, c_size_t, c_ssize_t, c_void_p, cast

        libc = CDLL(None)
        copy = libc.process_vm_writev
    except (ImportError, AttributeError, OSError):
        return os.pread
    span = c_size_t * 2  # An address and a size.
    copy.restype, copy.argtypes = c_ssize_t, (c_int, span, c_size_t, span, c_size_t, c_size_t)
    libc.mmap.restype = c_ssize_t
    libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
    libc.munmap.argtypes = (c_ssize_t, c_size_t)

    def pread(fd: int, size: int, offset: int) -> bytes:
        # A file's last page goes on past its end, with zeros. So its size counts, before and after.
        if os.fstat(fd).st_size < offset + size:
            return os.pread(fd, size, offset)
        before = offset % mmap.ALLOCATIONGRANULARITY
        pages = libc.mmap(None, before + size, mmap.PROT_READ, MAPPED_AT_ONCE, fd, offset - before)
        if pages == -1:
            return os.pread(fd, size, offset)
        try:
            text = bytes(size)  # Nothing else has seen it yet, so the kernel may fill it.
            target = span(cast(c_char_p(text), c_void_p).value or 0, size)
            copied = copy(os.getpid(), span(pages + before, size), 1, target, 1, 0)
        finally:
            libc.munmap(pages, before + size)
        is_whole = copied == size and os.fstat(fd).st_size >= offset + size
        return text if is_whole else os.pread(fd, size, offset)

    return pread


class _FasterWay:
    """Reads in the way that last took less CPU time, and now and then in the other."""

    def __init__(self) -> None:
        self._large_reads = 0
        self._plain_cost, self._mapped_cost = 0.0, float("inf")  # Seconds a byte.

    def pread(self, fd: int, size: int, offset: int) -> bytes:
        if not _is_worth_mapping(size):
            return os.pread(fd, size, offset)
        maps = self._mapped_cost < self._plain_cost
        if self._large_reads % RETRY_EVERY == RETRY_EVERY // 2:
            maps = not maps
        read = _guarded_pread() if maps else os.pread
        began = time.thread_time()
        text = read(fd, size, offset)
        cost = (time.thread_time() - began) / size
        if len(text) == size:
            self._large_reads += 1
            if maps:
                self._mapped_cost = cost
            else:
                self._plain_cost = cost
        return text


read_safely: Pread = _FasterWay().pread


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
    while offset < end and (chunk := read_safely(fd, min(CHUNK, end - offset), offset)):
        offset += len(chunk)
        yield chunk


def read_file(path: str) -> Iterator[bytes]:
    with opened(path) as fd:
        yield from read_range(fd, 0, sys.maxsize)
