"""This machine as a host: a forked worker on a socket pair."""

import os
import socket
import threading

from unixmr.runtime.net.channels import SocketChannel
from unixmr.runtime.sources.discovery import stdin_path


class ForkedWorker(SocketChannel):
    """Make it before any thread starts and before any lock is taken: the child inherits both."""

    address: str | None = None

    def __init__(self) -> None:
        stdin_path()  # The child must inherit that descriptor.
        ours, theirs = socket.socketpair()
        if not os.fork():
            try:
                os.setsid()  # Ctrl-C is for the master, which then stops the worker.
                ours.close()
                os.dup2(theirs.fileno(), 0)
                os.dup2(theirs.fileno(), 1)
                theirs.close()
                from unixmr.runtime.worker.main import serve_on_stdio

                serve_on_stdio(patience=None)
            finally:
                os._exit(1)
        theirs.close()
        super().__init__(ours)

    def complaint(self) -> str:
        return ""


_ahead: list[ForkedWorker] = []


def fork_ahead() -> None:
    """The worker then loads its code on one core while the master loads its own on another."""
    _ahead.append(ForkedWorker())


def forked_worker() -> ForkedWorker | None:
    """None once there are threads."""
    if _ahead:
        return _ahead.pop()
    return ForkedWorker() if threading.active_count() == 1 else None
