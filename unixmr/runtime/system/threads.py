"""Threads that never keep a finished command from exiting."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Generic, TypeVar

from unixmr.runtime.errors import Error, address_limit

T = TypeVar("T")

STACK_SIZE = 1 << 20  # The usual 8 MiB each would soon use up a ulimit -v.


def do_nothing() -> None:
    """For a callback that nobody needs."""


def start_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    threading.stack_size(STACK_SIZE)
    try:
        thread.start()
    except RuntimeError:
        raise Error(
            f"out of memory or of processes{address_limit()}: no thread can start"
        ) from None
    return thread


class Future(Generic[T]):
    """A value that another thread sets. Importing concurrent.futures would cost each start 5 ms."""

    def __init__(self) -> None:
        self._done = threading.Event()
        self._error: BaseException | None = None

    @property
    def is_done(self) -> bool:
        return self._done.is_set()

    def set_result(self, value: T) -> None:
        if not self.is_done:
            self._value = value
            self._done.set()

    def set_error(self, error: BaseException) -> None:
        if not self.is_done:
            self._error = error
            self._done.set()

    def wait(self, seconds: float | None = None) -> bool:
        return self._done.wait(seconds)

    def result(self) -> T:
        self.wait()
        if self._error:
            raise self._error
        return self._value


class Background(Future[T]):
    """A call in a thread of its own."""

    def __init__(self, work: Callable[[], T]) -> None:
        super().__init__()
        start_thread(self._run, work)

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self.set_result(work())
        except BaseException as error:
            self.set_error(error)


def read_ahead(items: Iterable[T], depth: int) -> Iterator[T]:
    """The same items, made by another thread up to `depth` ahead."""
    ready: queue.Queue[Any] = queue.Queue(depth)
    end = object()

    def produce() -> None:
        try:
            for item in items:
                ready.put(item)
        finally:
            ready.put(end)

    producer = Background(produce)
    while (item := ready.get()) is not end:
        yield item
    producer.result()


def in_turn(works: Iterable[Callable[[], T]], at_once: int) -> Iterator[T]:
    """Yields the results in order. `at_once` calls run at a time, and as many more may wait."""
    free, begun = threading.Semaphore(at_once), deque[Background[T]]()

    def run(work: Callable[[], T]) -> T:
        try:
            return work()
        finally:
            free.release()

    for work in works:
        while begun and (len(begun) >= 2 * at_once or begun[0].is_done):
            yield begun.popleft().result()
        free.acquire()
        begun.append(Background(partial(run, work)))
    while begun:
        yield begun.popleft().result()
