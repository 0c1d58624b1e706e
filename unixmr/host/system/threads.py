"""Threads that never keep a finished command from exiting."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from unixmr.host.errors import Error, address_limit

T = TypeVar("T")

STACK_SIZE = 1 << 20  # The usual 8 MiB each would soon use up a ulimit -v.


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


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one is not waited for at exit: it may hang on a dead host."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    start_thread(run)
    return future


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

    producer = in_background(produce)
    while (item := ready.get()) is not end:
        yield item
    producer.result()
