"""Notices when two tasks of one host write one file, which loses what one of them wrote."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable

from unixmr.runtime.task_result import Failure, TaskResult
from unixmr.runtime.text import quoted


class Collisions:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: dict[str, tuple[Hashable, float]] = {}  # The last writer, and its end time.

    def checked(self, task: Hashable, began: float, result: TaskResult) -> TaskResult:
        """Call it as an attempt ends. `began` is its start, from time.monotonic()."""
        with self._lock:
            for path, is_a_result in result.accesses.truncated.items():
                other, ended = self._last.get(path, (task, 0))
                self._last[path] = task, time.monotonic()
                if other != task and (is_a_result or ended > began):
                    message = (
                        f"two tasks wrote {quoted(path)}, each over the other; give each its own"
                        " name, as with $TMPDIR or $MR_TASK, or append with >>"
                    )
                    result = result._replace(outcome=Failure(message, "fatal", is_collision=True))
        return result
