"""Moving bytes through descriptors with as few copies and wake-ups as the system allows."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
from collections.abc import Iterator

CHUNK = 512 << 10

# Larger pipes overflow the CPU's cache. Also, Linux shrinks a user's new pipes once all of that
# user's pipes exceed 64 MiB.
LARGE_PIPE = (512 << 10) if (os.cpu_count() or 1) <= 32 else (128 << 10)


def enlarge(pipe: int) -> bool:
    with contextlib.suppress(OSError, AttributeError):
        return fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, LARGE_PIPE) >= LARGE_PIPE
    return False


def wait_until(fd: int, event: int, seconds: float | None = None) -> bool:
    poller = select.poll()
    poller.register(fd, event)
    return bool(poller.poll(None if seconds is None else seconds * 1000))


def has_lost_its_reader(pipe: int) -> bool:
    poller = select.poll()
    poller.register(pipe, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


def read_chunks(fd: int) -> Iterator[bytes]:
    while True:
        try:
            chunk = os.read(fd, CHUNK)
        except BlockingIOError:  # Another program left the descriptor non-blocking.
            wait_until(fd, select.POLLIN)
            continue
        if not chunk:
            return
        yield chunk


def write_all(fd: int, data: bytes | memoryview) -> None:
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(fd, left) :]
        except BlockingIOError:
            wait_until(fd, select.POLLOUT)


def splice_to_file(source: int, target: int) -> int:
    """Copies as far as the system allows, and returns how far. It is faster than sendfile."""
    if not hasattr(os, "splice"):
        return 0
    out_of, into = os.pipe()
    enlarge(into)
    start, copied = os.lseek(target, 0, os.SEEK_CUR), 0

    def next_step() -> int:
        """Each step ends at an aligned offset, which lets the kernel use large pages."""
        return LARGE_PIPE - (start + copied) % LARGE_PIPE

    try:
        while left := os.splice(source, into, next_step(), offset_src=copied):
            while left:
                moved = os.splice(out_of, target, left)
                copied, left = copied + moved, left - moved
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EAGAIN, errno.EPERM):
            raise
    finally:
        os.close(out_of)
        os.close(into)
    return copied


def keep_heap_warm() -> None:
    """Free one large block: glibc then reuses chunk-sized ones instead of mapping each anew."""
    bytes(8 << 20)
