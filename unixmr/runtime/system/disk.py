"""Writing files: never the last of a disk's space, and whole or not at all where it matters."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator

from unixmr.runtime.system.libc import call_libc
from unixmr.runtime.system.pipes import write_all

RESERVE = 256 << 20
FULL = 256 << 10  # A disk with less to spare is taken for full.
RECHECK_AFTER = 32 << 20
STEP = 1 << 20
SLOWEST_DISK = 20e6  # Bytes a second, for time limits.


def default_scratch() -> str:
    return os.environ.get("TMPDIR") or "/var/tmp"


def home_folder(variable: str, default: str) -> str:
    """Our folder under an XDG base directory."""
    base = os.environ.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser(default), "unixmr")


def state_folder(name: str) -> str:
    return os.path.join(home_folder("XDG_STATE_HOME", "~/.local/state"), name)


def runnable_folder(wanted: str) -> str | None:
    """`wanted`, or another folder if programs may not run there. None if there is no such place."""

    def allows_programs(folder: str) -> bool:
        return not os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0)

    if allows_programs(wanted):
        return wanted
    return next(filter(allows_programs, _other_folders()), None)


def _other_folders() -> Iterator[str]:
    """Those that may stand in for a scratch folder. The ones in memory come last."""
    cache, runtime = home_folder("XDG_CACHE_HOME", "~/.cache"), os.environ.get("XDG_RUNTIME_DIR")
    for folder in filter(None, [default_scratch(), "/tmp", cache, runtime, "/dev/shm"]):
        with contextlib.suppress(OSError):
            os.makedirs(folder, 0o700, exist_ok=True)
        if os.access(folder, os.W_OK):
            yield folder


def root_with_room(wanted: str) -> str:
    """`wanted`, or another folder if its disk is full."""
    if not os.path.isdir(wanted) or spare_space(wanted) >= FULL:
        return wanted
    return next((folder for folder in _other_folders() if spare_space(folder) >= 16 * FULL), wanted)


def size_of_folder(path: str) -> int:
    size = 0
    for top, _, names in os.walk(path):
        for name in names:
            with contextlib.suppress(OSError):
                size += os.lstat(os.path.join(top, name)).st_size
    return size


def is_under(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip("/") + "/")


def is_made_by_the_kernel(path: str) -> bool:
    """Whether it lies among the devices and processes. /dev/shm has ordinary files."""
    return path.startswith(("/dev/", "/proc/", "/sys/")) and not path.startswith("/dev/shm/")


def hidden_name(name: str) -> str:
    """A dot and the name, cut so that an ending can be added within the limit of 255 bytes."""
    while len(os.fsencode(name)) > 200:
        name = name[:-1]
    return f".{name}"


def unique_name() -> str:
    return os.urandom(6).hex()


def is_plain_name(name: str) -> bool:
    """Whether a name from a peer or a manifest is like ours, and so safe in a path."""
    return bool(re.fullmatch(r"[0-9a-z][0-9a-z-]*", name))


def spare_space(file: str | int) -> int:
    """Free bytes beyond those left for others: 5% of the disk, up to 256 MiB."""
    disk = os.statvfs(file)
    if not disk.f_blocks:  # Pipes, and some network and FUSE file systems, have no size.
        return sys.maxsize
    return disk.f_bavail * disk.f_frsize - min(RESERVE, disk.f_blocks * disk.f_frsize // 20)


class FileWriter:
    """A file that stops short of filling its disk, and names its folder in errors.

    It writes in aligned steps, which lets the kernel use large pages: a third less CPU.
    """

    def __init__(self, path: str, offset: int | None = None, mode: int = 0o666) -> None:
        """With `offset`, writes there without truncating, so that writers can share a file."""
        self.path, self.size, self._allowance = path, 0, 0
        self._fd = os.open(
            path, os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if offset is None else 0), mode
        )
        self._start = offset or 0
        self._pending: list[bytes | memoryview] = []
        if offset:
            os.lseek(self._fd, offset, os.SEEK_SET)

    def write(self, *chunks: bytes) -> None:
        for chunk in chunks:
            self.size += len(chunk)
            rest = (self._start + self.size) % STEP
            if rest < len(chunk):
                view = memoryview(chunk)
                self._pending.append(view[: len(chunk) - rest])
                self._flush()
                self._pending.append(view[len(chunk) - rest :])
            else:
                self._pending.append(chunk)
        if len(self._pending) > 256:
            self._flush()

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        size = sum(map(len, pending))
        try:
            if size > self._allowance:
                spare = spare_space(self._fd)
                if size > spare:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                self._allowance = min(spare // 8, RECHECK_AFTER)
            if size and (written := os.writev(self._fd, pending)) < size:
                write_all(self._fd, b"".join(pending)[written:])
        except OSError as error:
            error.filename = os.path.dirname(self.path)
            raise
        self._allowance -= size

    def sync(self) -> None:
        self._flush()
        os.fsync(self._fd)

    def __enter__(self) -> FileWriter:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if not failure:
                self._flush()
        finally:
            os.close(self._fd)


def write_file(path: str, chunks: Iterable[bytes], sync: bool = False, mode: int = 0o666) -> int:
    with FileWriter(path, mode=mode) as file:
        for chunk in chunks:
            file.write(chunk)
        if sync:
            file.sync()
        return file.size


@contextlib.contextmanager
def opened(path: str) -> Iterator[int]:
    fd = os.open(path, os.O_RDONLY)
    try:
        yield fd
    finally:
        os.close(fd)


def sync_folder(path: str) -> None:
    with contextlib.suppress(OSError), opened(path) as fd:  # Not every file system can.
        os.fsync(fd)


@contextlib.contextmanager
def renamed_into_place(path: str, prefix: str = "") -> Iterator[str]:
    """Yields a name to write to, which takes the place of `path` if all goes well.

    The name starts with `prefix`, or else with `path`.
    """
    draft = f"{prefix or path}.{unique_name()}"
    try:
        yield draft
        os.replace(draft, path)
    finally:
        remove(draft)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Like `renamed_into_place`, for a user's file: the draft is hidden, and it is synced."""
    if os.path.exists(path) and not os.path.isfile(path):
        yield path  # A device or a pipe must not be renamed over.
        return
    folder, name = os.path.split(target := os.path.realpath(path))
    hidden = os.path.join(folder, hidden_name(name))
    try:
        with renamed_into_place(target, hidden) as draft:
            yield draft
            with opened(draft) as fd:
                os.fsync(fd)
    except OSError as error:
        if str(error.filename).startswith(f"{hidden}."):
            error.filename = path
        raise
    sync_folder(folder)


def exchange(one: str, other: str) -> bool:
    """Swap two paths in one step. False where the system or file system cannot."""
    first, second, here, swap = os.fsencode(one), os.fsencode(other), -100, 2
    if sys.platform == "darwin":
        return call_libc("renamex_np", first, second, swap) == 0
    return call_libc("renameat2", here, first, here, second, swap) == 0


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


def try_lock(path: str) -> int | None:
    """A descriptor that holds the lock until it closes or its process dies. None if taken."""
    while True:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return None
        except OSError:  # A file system without locks, such as Lustre by default.
            if not _sign(fd):
                os.close(fd)
                return None
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(fd), os.stat(path)):
                return fd
        os.close(fd)  # Its last holder removed it meanwhile.


def _sign(lock: int) -> bool:
    """Writes our process into a lock file, unless it names one that still runs on this machine."""
    machine = os.fsencode(os.uname().nodename)
    signed_on, _, pid = os.pread(lock, 512, 0).rpartition(b" ")
    if signed_on == machine and pid.isdigit():
        try:
            os.kill(int(pid), 0)
            return False
        except OSError as error:
            if not isinstance(error, ProcessLookupError):
                return False
    os.ftruncate(lock, 0)
    return bool(os.pwrite(lock, b"%s %d" % (machine, os.getpid()), 0))


def remove_locked(folder: str, lock: int) -> None:
    """Removes a folder that holds its own lock file. NFS allows that only after the close."""
    remove(folder)
    os.close(lock)
    with contextlib.suppress(OSError):
        os.rmdir(folder)


class TempFolder:
    """A private folder that is made only if a file is asked for."""

    def __init__(self, parent: str) -> None:
        self.path = os.path.join(os.path.abspath(parent), f"unixmr-{unique_name()}")

    def new_path(self) -> str:
        try:
            os.mkdir(self.path, 0o700)
        except FileExistsError:
            pass
        except OSError as error:
            error.filename = os.path.dirname(self.path)
            raise
        return os.path.join(self.path, unique_name())

    def new_folder(self) -> str:
        os.mkdir(path := self.new_path())
        return path

    def __enter__(self) -> TempFolder:
        return self

    def __exit__(self, *_: object) -> None:
        remove(self.path)
