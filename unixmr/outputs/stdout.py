"""Prints parts in order, each whole and as its task wrote it."""

import os
import threading
from collections.abc import Callable, Iterable

from unixmr.outputs.outlet import Outlet, is_in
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
from unixmr.runtime.outcomes import PartInfo
from unixmr.runtime.system.disk import TempFolder, opened, remove
from unixmr.runtime.system.threads import Background


class StdoutSink(Sink):
    is_a_stream = True

    def __init__(
        self,
        temp: TempFolder,
        before_printing: Callable[[], None] = lambda: None,
        outlet: Outlet | None = None,
    ) -> None:
        self.drafts, self._before_printing = temp.new_folder(), before_printing
        self._outlet = outlet or Outlet()
        self.ends_in_a_line = False
        self._notify: Callable[[SinkEvent], None] = lambda _: None
        self._changed, self._printing = threading.Condition(), threading.Lock()
        self._waiting: dict[int, tuple[str, FileState | None]] = {}
        self._printed = self._let_out = 0
        self._is_complete = self._is_closed = False
        self._has_lost_its_reader = False
        self._outlet.open(self._reader_left)
        self._printer = Background(self._print_in_order)

    def listen(self, notify: Callable[[SinkEvent], None]) -> None:
        self._notify = notify
        if self._has_lost_its_reader:
            notify(ReaderLeft())

    def _reader_left(self) -> None:
        self._has_lost_its_reader = True
        self._notify(ReaderLeft())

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

    def let_out(self, parts: int) -> None:
        with self._changed:
            self._let_out = parts
            self._changed.notify_all()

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
                self._notify(PartsPrinted(self._printed))
        except BaseException as error:
            self.close()
            self._notify(SinkFailed(error))
            raise

    def _print_part(self, path: str, state: FileState | None) -> None:
        if FileState.of(path) != state:
            raise changed_part(path)
        if state and state.size and not self._has_lost_its_reader:
            self._before_printing()
            with opened(path) as fd:
                self._outlet.take(fd, state)
                if not is_in(fd, state):
                    raise changed_part(path)
                self.ends_in_a_line = os.pread(fd, 1, state.size - 1) != b"\n"
        remove(path)

    def _publish(self, notes: Notes) -> None:
        self._finish()

    def _finish(self) -> str | None:
        with self._changed:
            self._is_complete = True
            self._changed.notify_all()
        self._printer.result()
        if self._outlet.has_commands:
            self._before_printing()
        return self._outlet.finish()

    def close(self, keep_parts: bool = False) -> None:
        """No further part is begun."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def finish_part(self) -> None:
        """After `close`: waits until the reader has the rest of the part that is being printed."""
        with self._printing:
            pass


def print_in_order(make_files: Callable[[str], Iterable[str]], temp: TempFolder) -> None:
    """`make_files` gets a folder to make them in."""
    sink = StdoutSink(temp)
    for index, path in enumerate(make_files(sink.drafts)):
        sink.commit(index, path)
        sink.let_out(index + 1)
        sink.wait_until_printed(index + 1)
