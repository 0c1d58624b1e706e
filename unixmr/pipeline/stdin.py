"""What the first of some stages reads: our stdin, or the output of the stages before."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator

from unixmr.pipeline.stretch import Stretch
from unixmr.runtime.errors import UsageError
from unixmr.runtime.sources.discovery import InputFile, described
from unixmr.runtime.system.pipes import enlarge, read_chunks, write_all
from unixmr.runtime.system.threads import start_thread


class Stdin:
    def __init__(self, fd: int | None, chunks: Iterable[bytes] = ()) -> None:
        """Either a descriptor, or chunks that raise at their end if their maker has failed."""
        self._fd, self._chunks = fd, chunks
        self.file: InputFile | None = None  # If it is a whole plain file.
        self._is_spent = False
        with contextlib.suppress(OSError):
            if fd is not None and stat.S_ISREG(os.fstat(fd).st_mode) and not os.lseek(fd, 0, 1):
                self.file = described(fd, "-", "-")

    @property
    def size_for_bash(self) -> int | None:
        """None where bash would give the stage a pipe."""
        return os.fstat(0).st_size if self._fd == 0 and stat.S_ISREG(os.fstat(0).st_mode) else None

    def _all_chunks(self) -> Iterable[bytes]:
        if self._fd is None:
            return self._chunks
        if os.isatty(self._fd):
            raise UsageError("stdin is a terminal; name the input with -i, or pipe it in")
        enlarge(self._fd)
        return read_chunks(self._fd)

    def as_feed(self) -> Iterable[bytes] | None:
        """None where a job can cut it as it lies. An archive is fed as it is, as bash would."""
        self._is_spent = True
        return None if self._fd == 0 and self.file and not self.file.format else self._all_chunks()

    def rewind(self) -> bool:
        """Whether it can now be read from its start."""
        if self.file and self._fd is not None:
            os.lseek(self._fd, 0, os.SEEK_SET)
        return bool(self.file) or not self._is_spent

    def start_into(self, stretch: Stretch, stdout: int) -> None:
        self._is_spent = True
        if self._fd is not None:
            return stretch.start(self._fd, stdout)
        source, sink = os.pipe()
        stretch.start(source, stdout)
        os.close(source)
        start_thread(_copy, iter(self._chunks), sink, stretch)


def _copy(chunks: Iterator[bytes], sink: int, stretch: Stretch) -> None:
    try:
        for chunk in chunks:
            write_all(sink, chunk)
    except BrokenPipeError:
        pass  # It has read all it wants.
    except Exception as error:
        stretch.fail(error)
    os.close(sink)
