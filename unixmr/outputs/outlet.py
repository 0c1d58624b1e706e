"""Where parts go that leave in order: to stdout, or through the rest of a pipeline."""

import os
import stat
from collections.abc import Callable

from unixmr.outputs.sink import FileState
from unixmr.runtime.system.pipes import CHUNK, enlarge, splice_to_file, write_all


def is_in(fd: int, state: FileState) -> bool:
    """A failed job removes its files while the last part is printed, and that changes the ctime."""
    now = FileState.of(fd)
    return now == state or bool(now and now[:2] == state[:2] and not os.fstat(fd).st_nlink)


class Outlet:
    """A plain descriptor."""

    has_commands = False

    def __init__(self, fd: int = 1) -> None:
        self.fd, self.passed = fd, 0

    def open(self, on_enough: Callable[[], None]) -> None:
        """Before the first part. `on_enough` is for commands that have stopped reading."""
        enlarge(self.fd)

    def take(self, part: int, state: FileState) -> None:
        """Ends at a line's end if the file changes."""
        try:
            at = self._splice(part)
            while (chunk := os.pread(part, CHUNK, at)) and is_in(part, state):
                is_last = at + len(chunk) == state.size
                end = len(chunk) if is_last else chunk.rfind(b"\n") + 1 or len(chunk)
                self._write(memoryview(chunk)[:end])
                at += end
        except OSError as error:
            error.filename = "stdout"
            raise
        self.passed += at

    def _splice(self, part: int) -> int:
        """Not to a pipe, which would hold the file's own pages until its reader came."""
        return splice_to_file(part, self.fd) if stat.S_ISREG(os.fstat(self.fd).st_mode) else 0

    def _write(self, data: bytes | memoryview) -> None:
        write_all(self.fd, data)

    def finish(self) -> str | None:
        """After the last part. Returns the file that holds the result, unless that was printed."""
        return None
