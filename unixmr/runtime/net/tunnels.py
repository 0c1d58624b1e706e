"""Streams that travel inside links, for peers whose ports cannot be reached.

The master passes frames on without keeping state. Each end grants the other a window, which
bounds what can pile up in between.
"""

import itertools
import threading
from collections import deque
from collections.abc import Callable

from unixmr.runtime.net.link import Frame
from unixmr.runtime.system.threads import start_thread

OPEN, DATA, CREDIT, CLOSE = 1, 2, 3, 4
WINDOW = 2 << 20
FRAME_SIZE = 128 << 10

Send = Callable[[Frame], None]


class Tunnel:
    """Looks like a socket. A stream's number is even to its opener and odd to the other end."""

    def __init__(self, owner: "Tunnels", peer: int, number: int) -> None:
        self._owner, self.peer, self._number = owner, peer, number
        self._received: deque[bytes] = deque()
        self._changed = threading.Condition()
        self._credit, self._unacknowledged, self._ended = WINDOW, 0, False

    def post(self, kind: int, payload: bytes = b"") -> None:
        self._owner.send(Frame(kind, self.peer, self._number ^ 1, payload))

    def deliver(self, kind: int, payload: bytes = b"") -> None:
        with self._changed:
            if kind == DATA:
                self._received.append(payload)
            self._credit += int(payload) if kind == CREDIT else 0
            self._ended |= kind == CLOSE
            self._changed.notify_all()

    def _wait(self, is_ready: Callable[[], bool]) -> None:
        if not self._changed.wait_for(lambda: is_ready() or self._ended, self._owner.timeout):
            raise TimeoutError("the other end has stalled")

    def sendall(self, data: bytes) -> None:
        for at in range(0, len(data), FRAME_SIZE):
            piece = data[at : at + FRAME_SIZE]
            with self._changed:
                self._wait(lambda: self._credit > 0)
                if self._ended:
                    raise ConnectionError("the other end has gone")
                self._credit -= len(piece)
            self.post(DATA, piece)

    def recv(self, size: int) -> bytes:
        with self._changed:
            self._wait(lambda: bool(self._received))
            data = self._received.popleft() if self._received else b""
            if len(data) > size:
                self._received.appendleft(data[size:])
        self._unacknowledged += min(len(data), size)
        if self._unacknowledged >= WINDOW // 4:
            self.post(CREDIT, b"%d" % self._unacknowledged)
            self._unacknowledged = 0
        return data[:size]

    def close(self) -> None:
        if self._owner.open_tunnels.pop((self.peer, self._number), None):
            self.post(CLOSE)
        self.deliver(CLOSE)


class Tunnels:
    def __init__(self, send: Send, serve: Callable[[Tunnel], None], timeout: float) -> None:
        self.send, self._serve, self.timeout = send, serve, timeout
        self.open_tunnels: dict[tuple[int, int], Tunnel] = {}
        self._numbers = itertools.count(0, 2)

    def _add(self, peer: int, number: int) -> Tunnel:
        tunnel = self.open_tunnels[peer, number] = Tunnel(self, peer, number)
        return tunnel

    def open(self, peer: int) -> Tunnel:
        tunnel = self._add(peer, next(self._numbers))
        tunnel.post(OPEN)
        return tunnel

    def receive(self, frame: Frame) -> None:
        if frame.kind == OPEN:
            start_thread(self._serve, self._add(frame.peer, frame.stream))
        elif tunnel := self.open_tunnels.get((frame.peer, frame.stream)):
            tunnel.deliver(frame.kind, frame.payload)

    def drop(self, peer: int) -> None:
        for tunnel in list(self.open_tunnels.values()):
            if tunnel.peer == peer:
                tunnel.deliver(CLOSE)


def refusal(frame: Frame) -> Frame:
    """The answer to a frame for a peer that is not there."""
    return Frame(CLOSE, frame.peer, frame.stream ^ 1, b"")
