"""Pipes and sockets as channels of a link."""

import contextlib
import os
import socket

from unixmr.runtime.system.pipes import write_all


class PipeChannel:
    """A worker's stdin and stdout. They close when it exits."""

    def __init__(self, source: int, target: int) -> None:
        self._source, self._target = source, target

    def recv(self, size: int) -> bytes:
        return os.read(self._source, size)

    def sendall(self, data: bytes) -> None:
        write_all(self._target, data)

    def close(self) -> None:
        pass


class SocketChannel:
    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self.recv, self.sendall = end.recv, end.sendall

    def close(self) -> None:
        """Wakes blocked threads. The descriptor is closed only once they drop this object."""
        with contextlib.suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self._end.close()
