"""Keeps input and output from piling up ahead of the maps and of the reader."""

import threading

SPOOL_AHEAD = 128 << 20


class InputWindow:
    """Keeps a fast or endless pipe from filling the disk ahead of slow maps or a slow reader."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._consumed = self._slots = 0

    def move(self, consumed: int, slots: int) -> None:
        with self._changed:
            if (consumed, slots) != (self._consumed, self._slots):
                self._consumed, self._slots = consumed, slots
                self._changed.notify()

    def wait_for_room(self, made: int, size: int) -> None:
        by_size = min(1000, SPOOL_AHEAD // max(size, 1))
        with self._changed:
            self._changed.wait_for(
                lambda: made - self._consumed < max(2 * self._slots + 2, by_size)
            )


class Backlog:
    """How much output of a map stage without a shuffle is waiting to be printed."""

    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}
        self._size = self.printed = 0

    def add(self, index: int, size: int) -> None:
        self._size += size - self._sizes.get(index, 0)
        self._sizes[index] = size

    def advance(self, printed: int) -> None:
        self._size -= sum(self._sizes.pop(index, 0) for index in range(self.printed, printed))
        self.printed = printed

    @property
    def is_large(self) -> bool:
        return self._size > SPOOL_AHEAD
