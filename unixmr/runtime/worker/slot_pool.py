"""The numbers of MR_SLOT on one host."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from unixmr.runtime.errors import Error


class SlotPool:
    """The scheduler sends no more tasks than there are slots. Subtasks may still have to wait, and
    so may a task whose killed forerunner has not ended yet."""

    def __init__(self, slots: int) -> None:
        self.size, self._free = slots, set(range(slots))
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def taken(self, is_killed: Callable[[], bool]) -> Iterator[int]:
        with self._changed:
            while not self._changed.wait_for(lambda: self._free, 0.2):
                if is_killed():
                    raise Error("it was stopped")
            self._free.remove(slot := min(self._free))
        try:
            yield slot
        finally:
            with self._changed:
                self._free.add(slot)
                self._changed.notify()
