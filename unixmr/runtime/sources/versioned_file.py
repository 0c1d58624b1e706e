"""Reads the bytes of a file that were planned, wherever rotation has put them."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

from unixmr.runtime.errors import Changed
from unixmr.runtime.sources.file_versions import FileVersion, RotationFallback, sample_of
from unixmr.runtime.system.reading import read_range


class VersionedFile:
    """An open file that gives its planned bytes, or says that it changed. Appending is no change.

    Its checks are quick, and miss a small edit in a file that has also grown. See verified_reading.py.
    """

    is_read_quickly = False  # Only a task process sets this, since it risks SIGBUS.

    def __init__(
        self, path: str, version: FileVersion, source: str, fallback: RotationFallback | None = None
    ) -> None:
        self._path, self._version, self.source, self._fallback = path, version, source, fallback
        self._checked = (version.size, version.mtime)
        self._ctime = version.ctime
        fd = self._open()
        self.fd = self._open_a_copy(self.changed("removed or replaced")) if fd is None else fd

    @property
    def size(self) -> int:
        return self._version.size

    def _open(self) -> int | None:
        for candidate in self._paths():
            try:
                fd = os.open(candidate, os.O_RDONLY | os.O_NONBLOCK)
            except OSError as error:
                if candidate == self._path and not isinstance(error, FileNotFoundError):
                    raise
                continue
            info = os.fstat(fd)
            # Some network file systems have no lasting inode numbers.
            if info.st_ino == self._version.inode or (
                (info.st_size, info.st_mtime_ns) == self._checked and self._has_the_samples(fd)
            ):
                return fd
            os.close(fd)
        return None

    def _paths(self) -> Iterator[str]:
        if self._fallback and self._fallback.held:
            yield self._fallback.held
        yield self._path
        # A rotated log has a new name beside the old one.
        with contextlib.suppress(OSError), os.scandir(os.path.dirname(self._path)) as entries:
            renamed = [entry.path for entry in entries if entry.inode() == self._version.inode]
            yield from renamed

    def _has_the_samples(self, fd: int) -> bool:
        return sample_of(fd, self._version.size) == self._version.samples

    def _open_a_copy(self, change: Changed) -> int:
        if not self._fallback:
            raise change
        from unixmr.runtime.sources.rotated import open_copy

        if (fd := open_copy(self._path, self._version, self._fallback)) is None:
            raise Changed(
                f"{change}, most likely by log rotation, and no new file beside it has its bytes"
            )
        info = os.fstat(fd)
        self._checked, self._ctime = (info.st_size, info.st_mtime_ns), info.st_ctime_ns
        return fd

    def changed(self, how: str) -> Changed:
        return Changed(f"{self.source} changed while the job ran: it was {how}")

    def is_at_its_path(self) -> bool:
        """Whether its path gives the planned bytes and no others, as far as stat can tell."""
        with contextlib.suppress(OSError):
            info = os.stat(self._path)
            is_the_same = os.path.samestat(info, os.fstat(self.fd))
            return is_the_same and (info.st_size, info.st_mtime_ns) == self._version[1:3]
        return False

    def has_other_bytes_at_its_path(self) -> bool:
        return os.path.exists(self._path) and not self.is_at_its_path()

    def is_untouched(self) -> bool:
        info, version = os.fstat(self.fd), self._version
        now = (info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        return now == (version.size, version.mtime, version.ctime)

    def check(self) -> None:
        info = os.fstat(self.fd)
        if (info.st_size, info.st_mtime_ns) == self._checked:
            # A new ctime may be a rename, or a rewrite that has restored the mtime.
            if info.st_ctime_ns != self._ctime and not self._has_the_samples(self.fd):
                raise self.changed("rewritten")
            self._ctime = info.st_ctime_ns
            return
        if info.st_size == self._checked[0]:
            time.sleep(0.05)  # An append in progress changes the mtime before the size.
            info = os.fstat(self.fd)
        if info.st_size < self._checked[0]:
            raise self.changed("truncated")
        if info.st_size == self._checked[0] or not self._has_the_samples(self.fd):
            raise self.changed("rewritten")
        self._checked = (info.st_size, info.st_mtime_ns)

    def _settled_fd(self) -> int:
        """A descriptor that has the planned bytes now, switching to a rotated copy if needed."""
        try:
            self.check()
        except Changed as change:
            # If the samples still match, it was edited, not rotated. A copy might hold the edit.
            if self._has_the_samples(self.fd):
                raise
            original, self.fd = self.fd, self._open_a_copy(change)
            os.close(original)
        return self.fd

    def read(self, offset: int, length: int) -> Iterator[bytes]:
        end = offset + length
        while offset < end:
            fd = self.fd
            for chunk in read_range(fd, offset, end - offset, self.is_read_quickly):
                if self._settled_fd() != fd:
                    break
                offset += len(chunk)
                yield chunk
            if offset < end and self._settled_fd() == fd:
                raise self.changed("truncated")

    def read_at_once(self, offset: int, length: int) -> bytes:
        """Reads a range in one call. Use it only for a file without a rotation fallback."""
        text = os.pread(self.fd, length, offset)
        self.check()
        return text if len(text) == length else b"".join(self.read(offset, length))

    def close(self) -> None:
        os.close(self.fd)

    def __enter__(self) -> VersionedFile:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
