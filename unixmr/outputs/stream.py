"""Writes parts in order to stdout or to a serial stage, each whole and as its task wrote it."""

import os
import stat
import threading
from collections.abc import Callable

from unixmr.outputs.sink import (
    FileState,
    Notes,
    PartsPrinted,
    ReaderLeft,
    Sink,
    SinkEvent,
    SinkFailed,
    changed_part,
)
from unixmr.runtime.sources.formats import below_header
from unixmr.runtime.system.disk import TempFolder, opened, remove
from unixmr.runtime.system.pipes import (
    CHUNK,
    enlarge,
    has_lost_its_reader,
    splice_to_file,
    write_all,
)
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.system.threads import Background, do_nothing
from unixmr.runtime.task_result import PartInfo


def _is_unchanged(fd: int, state: FileState) -> bool:
    """Ignores the ctime of an unlinked file: a failed job removes parts while one is printed."""
    now = FileState.of(fd)
    return now == state or bool(now and now[:2] == state[:2] and not os.fstat(fd).st_nlink)


class StreamSink(Sink):
    is_a_stream = True

    def __init__(
        self,
        stage: str,
        fd: int,
        temp: TempFolder,
        before_printing: Callable[[], None] = do_nothing,
    ) -> None:
        """An `fd` other than 1 is a pipe, which we close at the end. Its reader may leave early."""
        self._stage, self._fd, self._before_printing = stage, fd, before_printing
        self.drafts = temp.new_folder()
        self.ends_in_a_line, self.size_printed = False, 0
        self._notify: Callable[[SinkEvent], None] = lambda _: None
        self._changed, self._printing = threading.Condition(), threading.Lock()
        self._waiting: dict[int, tuple[str, FileState | None]] = {}
        self._printed = self._let_out = 0
        self._is_complete = self._is_closed = self._has_lost_its_reader = False
        enlarge(fd)
        self._printer = Background(self._print_in_order)

    def listen(self, notify: Callable[[SinkEvent], None]) -> None:
        self._notify = notify

    def commit(self, index: int, draft: str | None, part: PartInfo | None = None) -> None:
        path = os.path.join(self.drafts, draft) if draft else ""
        state = FileState.of(path)
        if path and (not state or (part and state.size != part.size)):
            raise changed_part(path)
        with self._changed:
            self._waiting[index] = path, state

    def revoke(self, index: int) -> None:
        with self._changed:
            remove(self._waiting.pop(index, ("", None))[0])

    def emit(self, parts: int) -> None:
        with self._changed:
            self._let_out = parts
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._is_complete = True
            self._changed.notify_all()

    def check_reader(self) -> None:
        """Call it when the reading command exits. A child of it may still be reading the pipe."""
        with self._changed:  # The pipe is closed only once the sink is complete.
            if not self._is_complete and has_lost_its_reader(self._fd):
                self._notify(ReaderLeft(self._stage))

    def wait_until_printed(self, parts: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._printed >= parts or self._is_closed)
        if self._printed < parts:
            self._printer.result()

    def _next_part(self) -> tuple[str, FileState | None] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_complete or self._printed < self._let_out)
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
                self._notify(PartsPrinted(self._stage, self._printed))
            if self._fd != 1:
                self._before_printing()
                os.close(self._fd)
        except BaseException as error:
            self.close()
            self._notify(SinkFailed(error))
            raise

    def _print_part(self, path: str, state: FileState | None) -> None:
        if FileState.of(path) != state:
            raise changed_part(path)
        try:
            if self.header and not self._printed:
                self._before_printing()
                write_all(
                    self._fd, next(below_header(self.header, read_file(path) if path else []))
                )
            if state and state.size and not self._has_lost_its_reader:
                self._before_printing()
                with opened(path) as fd:
                    self._copy(fd, state)
                    self.size_printed += state.size
                    if not _is_unchanged(fd, state):
                        raise changed_part(path)
                    self.ends_in_a_line = os.pread(fd, 1, state.size - 1) != b"\n"
        except OSError as error:
            self._has_lost_its_reader = isinstance(error, BrokenPipeError) and self._fd != 1
            if not self._has_lost_its_reader:
                error.filename = error.filename or "stdout"
                raise
            self._notify(ReaderLeft(self._stage))
        remove(path)

    def _copy(self, part: int, state: FileState) -> None:
        """Stops at a line's end if the part changes."""
        # Never splice to a pipe: it would share the part's pages, and show any later change.
        at = splice_to_file(part, self._fd) if stat.S_ISREG(os.fstat(self._fd).st_mode) else 0
        while (chunk := os.pread(part, CHUNK, at)) and _is_unchanged(part, state):
            is_last = at + len(chunk) == state.size
            end = len(chunk) if is_last else chunk.rfind(b"\n") + 1 or len(chunk)
            write_all(self._fd, memoryview(chunk)[:end])
            at += end

    def _publish(self, notes: Notes) -> None:
        self.end()
        self._printer.result()

    def close(self, keep_parts: bool = False) -> None:
        """Lets the part that is being printed finish, but starts no other."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def finish_part(self) -> None:
        """After `close`: waits until the reader has the rest of the part that is being printed."""
        with self._printing:
            pass
