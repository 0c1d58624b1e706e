"""Reaching a peer: over TLS where its port answers, and through the links where it does not.

The master never listens. A worker that needs a connection asks the master to open it.
"""

from __future__ import annotations

import contextlib
import itertools
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from unixmr.runtime.errors import Error, Unreachable
from unixmr.runtime.net.exchange import Exchange
from unixmr.runtime.net.tls import Tls
from unixmr.runtime.net.tunnels import Send, Tunnels
from unixmr.runtime.protocol import (
    MASTER,
    Ack,
    ConnectBack,
    Hello,
    OnStream,
    Peer,
    ToMaster,
    UsedTunnel,
)
from unixmr.runtime.system.threads import Future, start_thread

T = TypeVar("T")

SMALL = 128 << 10  # Less than this crosses a link faster than TLS can connect.


class TunneledPeers:
    """The peers to reach through tunnels for a while. Each new failure doubles that time."""

    SHORTEST, LONGEST = 10.0, 600.0

    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}
        self._until: dict[int, float] = {}

    def __contains__(self, peer: int) -> bool:
        return time.monotonic() < self._until.get(peer, 0)

    def could_not_connect(self, peer: int) -> None:
        if peer not in self:
            doubled = max(2 * self._seconds.get(peer, 0), self.SHORTEST)
            self._seconds[peer] = min(doubled, self.LONGEST)
            self._until[peer] = time.monotonic() + self._seconds[peer]

    def broke(self, peer: int) -> None:
        """One broken transfer says little. Two in a row count as a port that is closed."""
        if peer in self._seconds:
            self.could_not_connect(peer)
        self._seconds.setdefault(peer, 0)

    def worked(self, peer: int) -> None:
        self._seconds.pop(peer, None)


class Network:
    def __init__(
        self,
        number: int,
        tls: Tls | None,
        host_timeout: float | None,
        send_frame: Send,
        answer: Callable[[OnStream, Exchange], None],
        tell_master: Callable[[ToMaster], None],
    ) -> None:
        self._number, self._tls, self._answer, self._tell_master = number, tls, answer, tell_master
        # This catches a live host whose disk hangs. It is long, as tunnels queue for one link.
        stalled = 6 * (host_timeout or 15)
        self.tunnels = Tunnels(send_frame, lambda tunnel: Exchange(tunnel).serve(answer), stalled)
        self.peers: dict[str, Peer] = {}
        self._lock = threading.Lock()
        self._idle: dict[int, list[Exchange]] = defaultdict(list)
        self._sockets: dict[Exchange, int] = {}
        self._tried: set[int] = set()
        self._detours = TunneledPeers()
        self._relayed: set[int] = set()
        self._gone: set[int] = set()
        self._calls: dict[int, Future[Exchange | None]] = {}
        self._call_numbers = itertools.count(1)
        self._listening = False

    def peer(self, host: str) -> Peer:
        if peer := self.peers.get(host):
            return peer
        raise Unreachable(f"{host} is down")

    def meet(self, host: str, peer: Peer, masters_address: tuple[str, ...]) -> None:
        """A peer without an address is on the master."""
        self.peers[host] = peer._replace(addresses=peer.addresses or masters_address)

    def forget(self, host: str) -> None:
        """Wakes all threads that wait for a host which the master has declared lost."""
        peer = self.peers.pop(host, MASTER)
        if peer.number:
            self._gone.add(peer.number)
            self.tunnels.drop(peer.number)
            for exchange, number in list(self._sockets.items()):
                if number == peer.number and isinstance(exchange.channel, socket.socket):
                    with contextlib.suppress(OSError):
                        socket.socket.shutdown(exchange.channel, socket.SHUT_RDWR)

    def call(self, peer: Peer, work: Callable[[Exchange], T], size: int = SMALL) -> T:
        """Runs one request, and runs it again on the next kind of route if a route breaks."""
        if size >= SMALL:
            for route in (self._take_idle, self.connect):
                if exchange := route(peer):
                    with contextlib.suppress(Unreachable):
                        return self._use(exchange, peer, work)
            if exchange:
                self._detours.broke(peer.number)
        if peer.number in self._gone:
            raise Unreachable("the host is down")
        with contextlib.closing(self.tunnels.open(peer.number)) as tunnel:
            result = work(Exchange(tunnel))
        if size >= SMALL and peer.number not in self._relayed:
            self._relayed.add(peer.number)
            self._tell_master(UsedTunnel())
        return result

    def _take_idle(self, peer: Peer) -> Exchange | None:
        with self._lock:
            return self._idle[peer.number].pop() if self._idle[peer.number] else None

    def _use(self, exchange: Exchange, peer: Peer, work: Callable[[Exchange], T]) -> T:
        self._sockets[exchange] = peer.number
        try:
            result = work(exchange)
        except BaseException:
            exchange.channel.close()
            raise
        finally:
            del self._sockets[exchange]
        self._detours.worked(peer.number)
        self._keep(peer, exchange)
        return result

    def _keep(self, peer: Peer, exchange: Exchange | None) -> None:
        with self._lock:
            if exchange and sum(map(len, self._idle.values())) < 128:
                self._idle[peer.number].append(exchange)
            elif exchange:
                exchange.channel.close()

    def connect(self, peer: Peer, call: int = 0) -> Exchange | None:
        """A direct stream, if there can be one."""
        if not self._tls or peer.number in self._detours or peer.number in self._gone:
            return None
        if peer.number == MASTER.number:
            return self._be_called() if self._listening else None
        self._tried.add(peer.number)
        exchange = None
        try:
            exchange = Exchange(self._tls.dial(peer.addresses, peer.port))
            exchange.send(Hello(peer.number, call))
            exchange.receive(Ack)
            return exchange
        except (OSError, Error):
            if exchange:
                exchange.channel.close()
        self._detours.could_not_connect(peer.number)
        # Other ports may be closed too, so probe them in parallel rather than two seconds each.
        for other in list(self.peers.values()):
            if other.number not in self._tried and other.number not in (0, self._number):
                self._tried.add(other.number)
                start_thread(lambda other: self._keep(other, self.connect(other)), other)
        return None

    def _be_called(self) -> Exchange | None:
        call = next(self._call_numbers)
        self._calls[call] = Future()
        self._tell_master(ConnectBack(call))
        try:
            return self._calls[call].result()
        finally:
            del self._calls[call]

    def call_ended(self, call: int, exchange: Exchange | None = None) -> None:
        if waiting := self._calls.get(call):
            waiting.set_result(exchange)

    def call_back(self, peer: Peer, call: int, refuse: Callable[[], None]) -> None:
        """The master's side of `_be_called`."""
        if exchange := self.connect(peer, call):
            exchange.serve(self._answer)
        refuse()

    def serve(self, listener: socket.socket) -> None:
        self._listening = True
        start_thread(self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                start_thread(self._greet, listener.accept()[0])
            except (OSError, Error):  # Out of descriptors or threads: callers will tunnel.
                threading.Event().wait(0.1)

    def _greet(self, plain: socket.socket) -> None:
        assert self._tls
        with contextlib.suppress(OSError, Error), contextlib.ExitStack() as cleanup:
            exchange = Exchange(cleanup.enter_context(self._tls.secure(plain, server=True)))
            hello = exchange.receive(Hello)
            if hello.to != self._number:  # An address can lead to another worker of the job.
                return
            exchange.send(Ack())
            if hello.call:
                cleanup.pop_all()
                self.call_ended(hello.call, exchange)
            else:
                exchange.serve(self._answer)
