"""This machine as a host: a forked worker on a socket pair."""

import os
import socket
import threading
from functools import partial

from unixmr.runtime.net.channels import SocketChannel
from unixmr.runtime.sources.discovery import stdin_path
from unixmr.runtime.system.threads import Background

EXIT_SECONDS = 0.2


class ForkedWorker(SocketChannel):
    """Create it before any thread starts or any lock is taken, since the child inherits locks."""

    address: str | None = None

    def __init__(self) -> None:
        stdin_path()  # The child must inherit that descriptor.
        ours, theirs = socket.socketpair()
        self._pid = os.fork()
        if not self._pid:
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

    def close(self) -> None:
        """A worker that we have waited for counts as our CPU time, and so do all its tasks."""
        super().close()
        if pid := self._pid:
            self._pid = 0
            Background(partial(os.waitpid, pid, 0)).wait(EXIT_SECONDS)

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
