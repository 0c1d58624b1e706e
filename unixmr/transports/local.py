"""This machine as a host: a forked worker on a socket pair."""

import os
import socket

from unixmr.host.wire.channels import SocketChannel
from unixmr.host.worker.main import serve_on_stdio


class ForkedWorker(SocketChannel):
    """Make it before any thread starts and before any lock is taken: the child inherits both."""

    address: str | None = None

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        if not os.fork():
            os.setsid()  # Ctrl-C is for the master, which then stops the worker.
            ours.close()
            os.dup2(theirs.fileno(), 0)
            os.dup2(theirs.fileno(), 1)
            theirs.close()
            serve_on_stdio(patience=None)
        theirs.close()
        super().__init__(ours)

    def complaint(self) -> str:
        return ""
