"""This machine as a host: a forked worker on a socket pair."""

import os
import socket
import threading

from unixmr.runtime.net.channels import SocketChannel
from unixmr.runtime.sources.discovery import stdin_path


class ForkedWorker(SocketChannel):
    """Create it before any thread starts or any lock is taken, since the child inherits locks."""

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
    """Forks the worker early, so that it loads its code while the master loads its own."""
    _ahead.append(ForkedWorker())


def forked_worker() -> ForkedWorker | None:
    """Returns None if none was forked ahead and there are threads, which make a fork unsafe."""
    if _ahead:
        return _ahead.pop()
    return ForkedWorker() if threading.active_count() == 1 else None
