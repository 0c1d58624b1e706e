"""Serves several jobs through one login: each stream on stdin and stdout gets a worker of its own."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import struct
from collections.abc import Callable
from typing import NoReturn

from unixmr.runtime.system.disk import remove
from unixmr.runtime.system.pipes import CHUNK, write_all

# A frame's stream and size. An empty one ends its stream, and those of stream 0 are heartbeats.
HEAD = struct.Struct("<II")


def frame(stream: int, data: bytes) -> bytes:
    return HEAD.pack(stream, len(data)) + data


def read_frame(receive: Callable[[int], bytes]) -> tuple[int, bytes]:
    def exactly(size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (more := receive(size - len(data))):
                raise EOFError
            data += more
        return bytes(data)

    stream, size = HEAD.unpack(exactly(HEAD.size))
    return stream, exactly(size)


def _forked_worker(others: list[socket.socket], patience: float) -> socket.socket:
    from unixmr.runtime.worker.main import serve_on_stdio

    ours, theirs = socket.socketpair()
    if not os.fork():
        for other in (ours, *others):
            other.close()
        os.dup2(theirs.fileno(), 0)
        os.dup2(theirs.fileno(), 1)
        theirs.close()
        serve_on_stdio(patience)
    theirs.close()
    return ours


def serve_streams(patience: float, temporary_bundle: str | None) -> NoReturn:
    """It has no threads, so that it may fork. Both sides always read, so no write waits for long."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    workers: dict[int, socket.socket] = {}
    newest = 0
    with contextlib.suppress(EOFError, OSError):
        while ready := select.select(
            [0, *map(socket.socket.fileno, workers.values())], [], [], patience
        )[0]:
            for stream, worker in [
                worker for worker in workers.items() if worker[1].fileno() in ready
            ]:
                data = b""
                with contextlib.suppress(OSError):
                    data = worker.recv(CHUNK)
                write_all(1, frame(stream, data))
                if not data:
                    workers.pop(stream).close()
            if 0 in ready:
                stream, data = read_frame(lambda size: os.read(0, size))
                if stream > newest:
                    workers[stream] = _forked_worker(list(workers.values()), patience)
                    newest = stream
                with contextlib.suppress(KeyError, OSError):
                    if data:
                        workers[stream].sendall(data)
                    else:
                        workers[stream].shutdown(socket.SHUT_WR)
    if temporary_bundle:
        remove(temporary_bundle)
    os._exit(0)
