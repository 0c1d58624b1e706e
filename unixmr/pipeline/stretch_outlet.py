"""Passes a round's parts to the commands that follow it."""

import os
import time
from collections.abc import Callable

from unixmr.outputs.outlet import Outlet
from unixmr.pipeline.stretch import Stretch
from unixmr.runtime.system.pipes import enlarge, write_all
from unixmr.runtime.system.threads import do_nothing

MOST_HELD = 4 << 20


class StretchOutlet(Outlet):
    has_commands = True

    def __init__(
        self, stretch: Stretch, stdout: int, then: Callable[[], str | None], hold_lines: int
    ) -> None:
        """`then` runs what follows the stretch. Until they have `hold_lines` to read, the commands
        do not start, and so the round can still begin again."""
        super().__init__()
        self._stretch, self._stdout, self._then, self._lines_to_hold = (
            stretch,
            stdout,
            then,
            hold_lines,
        )
        self._held = bytearray()
        self._on_enough: Callable[[], None] = do_nothing
        self.has_started = False
        self.waited = 0.0  # Seconds for which the commands held up the round.

    def open(self, on_enough: Callable[[], None]) -> None:
        self._on_enough = on_enough
        if not self._lines_to_hold:
            self._start()

    def _start(self) -> None:
        self.has_started = True
        source, self.fd = os.pipe()
        enlarge(self.fd)
        self._stretch.start(source, self._stdout, self._on_enough)
        os.close(source)

    def _splice(self, part: int) -> int:
        return 0

    def _write(self, data: bytes | memoryview) -> None:
        if not self.has_started:
            self._held += data
            self._lines_to_hold -= bytes(data).count(b"\n")
            if self._lines_to_hold > 0 and len(self._held) < MOST_HELD:
                return
            self._start()
            data = bytes(self._held)
        began = time.monotonic()
        try:
            write_all(self.fd, data)
        except BrokenPipeError:
            self._on_enough()
        self.waited += time.monotonic() - began

    def finish(self) -> str | None:
        if not self.has_started:
            self._lines_to_hold = 0
            self._write(b"")
        began = time.monotonic()
        os.close(self.fd)
        self._stretch.wait()
        self.waited += time.monotonic() - began
        return self._then()
