"""A clock that counts only the time in which this process was able to run."""

import threading
import time


class AwakeClock:
    """Leaves out the time that the process was stopped or its machine asleep.

    Any long gap between two calls of `now` counts as a pause, so a thread must call it often.
    """

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap, self._lock = longest_gap, threading.Lock()
        self._last_look = time.monotonic(), time.time()
        self._seconds = 0.0
        self._woke = float("-inf")

    def now(self) -> float:
        with self._lock:
            (steady, wall), self._last_look = self._last_look, (time.monotonic(), time.time())
            gap = self._last_look[0] - steady
            # On Linux only the wall clock goes on while the machine sleeps.
            if max(gap, self._last_look[1] - wall) > self._longest_gap:
                self._woke = self._seconds
            else:
                self._seconds += gap
            return self._seconds

    def since_pause(self) -> float:
        return self.now() - self._woke
