"""Prints parts in order, each whole and as its task wrote it."""

import os
import stat
import threading
from collections.abc import Callable

from unixmr.host.specs import PartInfo
from unixmr.host.system.disk import TempFolder, opened, remove
from unixmr.host.system.pipes import CHUNK, enlarge, splice_to_file, write_all
from unixmr.host.system.threads import Background
from unixmr.sinks.sink import FileState, Notes, PartsPrinted, Sink, SinkFailed, changed_part


def _is_in(fd: int, state: FileState) -> bool:
    """A failed job removes its files while the last part is printed, and that changes the ctime."""
    now = FileState.of(fd)
    return now == state or bool(now and now[:2] == state[:2] and not os.fstat(fd).st_nlink)


def _print(fd: int, state: FileState) -> None:
    """Ends at a line's end if the file changes."""
    try:
        # Not to a pipe, which would hold the file's own pages until its reader came.
        at = splice_to_file(fd, 1) if stat.S_ISREG(os.fstat(1).st_mode) else 0
        while (chunk := os.pread(fd, CHUNK, at)) and _is_in(fd, state):
            is_last = at + len(chunk) == state.size
            end = len(chunk) if is_last else chunk.rfind(b"\n") + 1 or len(chunk)
            write_all(1, memoryview(chunk)[:end])
            at += end
    except OSError as error:
        error.filename = "stdout"
        raise


class StdoutSink(Sink):
    def __init__(
        self, temp: TempFolder, before_printing: Callable[[], None] = lambda: None
    ) -> None:
        self.drafts, self._before_printing = temp.new_folder(), before_printing
        self.ends_in_a_line = False
        self._notify: Callable[[PartsPrinted | SinkFailed], None] = lambda _: None
        self._changed, self._printing = threading.Condition(), threading.Lock()
        self._waiting: dict[int, tuple[str, FileState | None]] = {}
        self._printed = 0
        self._is_held = self._is_complete = self._is_closed = False
        enlarge(1)
        self._printer = Background(self._print_in_order)

    def listen(self, notify: Callable[[PartsPrinted | SinkFailed], None]) -> None:
        self._notify = notify

    def commit(self, index: int, draft: str | None, part: PartInfo | None = None) -> None:
        path = os.path.join(self.drafts, draft) if draft else ""
        state = FileState.of(path)
        if path and (not state or (part and state.size != part.size)):
            raise changed_part(path)
        with self._changed:
            self._waiting[index] = path, state
            self._changed.notify_all()

    def revoke(self, index: int) -> None:
        with self._changed:
            remove(self._waiting.pop(index, ("", None))[0])

    def hold(self, is_held: bool) -> None:
        with self._changed:
            self._is_held = is_held
            self._changed.notify_all()

    def wait_until_printed(self, parts: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._printed >= parts or self._is_closed)
        if self._printed < parts:
            self._printer.result()

    def _next_part(self) -> tuple[str, FileState | None] | None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._is_complete or (self._printed in self._waiting and not self._is_held)
            )
            return self._waiting.pop(self._printed, None)

    def _print_in_order(self) -> None:
        try:
            while part := self._next_part():
                with self._printing:
                    if self._is_closed:
                        return
                    self._print_part(*part)
                with self._changed:
                    self._printed += 1
                    self._changed.notify_all()
                self._notify(PartsPrinted(self._printed))
        except BaseException as error:
            self.close()
            self._notify(SinkFailed(error))
            raise

    def _print_part(self, path: str, state: FileState | None) -> None:
        if FileState.of(path) != state:
            raise changed_part(path)
        if state and state.size:
            self._before_printing()
            with opened(path) as fd:
                _print(fd, state)
                if not _is_in(fd, state):
                    raise changed_part(path)
                self.ends_in_a_line = os.pread(fd, 1, state.size - 1) != b"\n"
        remove(path)

    def _publish(self, notes: Notes) -> None:
        with self._changed:
            self._is_complete = True
            self._changed.notify_all()
        self._printer.result()

    def close(self, keep_parts: bool = False) -> None:
        """No further part is begun."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def finish_part(self) -> None:
        """After `close`: waits until the reader has the rest of the part that is being printed."""
        with self._printing:
            pass
