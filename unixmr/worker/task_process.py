"""A process that runs tasks for the worker: orders come in, progress and results go out.

It takes another order only if the last left nothing behind. That saves a fork, and
the clearing of fresh memory for each sort.
"""

import json
import os
import signal
import socket
import threading
import time
from typing import BinaryIO

from unixmr.errors import Error
from unixmr.system.pipes import keep_heap_warm
from unixmr.system.resources import adopt_orphans
from unixmr.system.threads import start_thread
from unixmr.wire.link import Message
from unixmr.worker.task import Task

REPORT_SECONDS = 0.5


def _next_line(orders: BinaryIO) -> bytes:
    try:
        return orders.readline()
    except ConnectionError:
        return b""


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


class TaskProcess:
    def __init__(self, line: socket.socket) -> None:
        self._line, self._lock = line, threading.Lock()
        self._task: Task | None = None

    def serve(self) -> None:
        keep_heap_warm()
        sees_all_descendants = adopt_orphans()
        start_thread(self._report_progress)
        orders = self._line.makefile("rb")
        while (order := _next_line(orders)).endswith(b"\n"):
            self._task = Task(json.loads(order))
            result = self._task.run()
            self._end(
                result, sees_all_descendants and "failure" not in result and not _has_children()
            )

    def _end(self, result: Message, stays: bool) -> None:
        with self._lock:
            self._task = None
            self._send(result | {"end": True, "stays": stays})
            if not stays:
                os._exit(0)  # The launcher kills what is left, and the worker removes the files.

    def _send(self, message: Message) -> None:
        try:
            self._line.sendall(json.dumps(message).encode() + b"\n")
        except OSError:  # The worker has gone, and perhaps the launcher that would end us too.
            os.killpg(0, signal.SIGKILL)

    def _report_progress(self) -> None:
        last, last_change = None, time.monotonic()
        while True:
            time.sleep(REPORT_SECONDS)
            with self._lock:
                if not (task := self._task):
                    continue
                state, progress = (id(task), task.activity()), task.progress()
                self._send(progress if state != last or progress["stderr"] else {})
            if state != last:
                last, last_change = state, time.monotonic()
            limit = task.recipe.idle_timeout
            if limit and time.monotonic() - last_change > limit:
                error = Error(f"it neither read, wrote nor reported for {limit:g} s")
                self._end(task.outcome(error), stays=False)
