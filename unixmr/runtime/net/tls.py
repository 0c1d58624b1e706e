"""TLS between a job's workers. Each end must hold the key that was made for this job."""

from __future__ import annotations

import errno
import selectors
import socket
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from unixmr.runtime.system.disk import TempFolder, remove, write_file

if TYPE_CHECKING:
    import ssl

CONNECT_SECONDS = 2.0


def listen(address: str | None) -> socket.socket:
    """On `address` if this host has it, and otherwise on all of its addresses."""
    if address:
        try:
            family, _, _, _, endpoint = socket.getaddrinfo(address, 0, type=socket.SOCK_STREAM)[0]
            return socket.create_server(endpoint, family=family, backlog=1024)
        except OSError:
            pass
    if socket.has_dualstack_ipv6():
        return socket.create_server(
            ("", 0), family=socket.AF_INET6, backlog=1024, dualstack_ipv6=True
        )
    return socket.create_server(("", 0), backlog=1024)


def _connect(addresses: Iterable[str], port: int) -> socket.socket:
    """Tries all addresses at once, and takes the first that answers."""
    deadline = time.monotonic() + CONNECT_SECONDS
    trying: list[socket.socket] = []
    with selectors.PollSelector() as selector:
        try:
            for address in addresses:
                try:
                    for family, kind, _, _, endpoint in socket.getaddrinfo(
                        address, port, type=socket.SOCK_STREAM
                    ):
                        trying.append(socket.socket(family, kind))
                        trying[-1].setblocking(False)
                        if trying[-1].connect_ex(endpoint) in (0, errno.EINPROGRESS):
                            selector.register(trying[-1], selectors.EVENT_WRITE, trying[-1])
                except (OSError, UnicodeError):
                    continue
            while selector.get_map() and (ready := selector.select(deadline - time.monotonic())):
                candidate: socket.socket = ready[0][0].data
                selector.unregister(candidate)
                if not candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    trying.remove(candidate)
                    return candidate
        finally:
            for loser in trying:
                loser.close()
    raise ConnectionError(f"port {port} cannot be reached")


class Tls:
    """Loads nothing until the first connection: small jobs never make one."""

    def __init__(self, credentials: str, temp: TempFolder, host_timeout: float | None) -> None:
        self._credentials, self._temp = credentials, temp
        # Heartbeats find dead hosts sooner. This timeout is for a broken path between live ones.
        self._timeout = max(2 * (host_timeout or 15), 5)
        self._contexts: dict[bool, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    def _context(self, server: bool) -> ssl.SSLContext:
        try:
            import ssl
        except ImportError:
            raise ConnectionError("this Python has no ssl module") from None
        with self._lock:
            if server not in self._contexts:
                context = ssl.SSLContext(
                    ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT
                )
                context.minimum_version = ssl.TLSVersion.TLSv1_3
                context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
                path = self._temp.new_path()  # ssl reads keys only from files.
                try:
                    write_file(path, [self._credentials.encode()], mode=0o600)
                    context.load_cert_chain(path)
                    context.load_verify_locations(path)
                finally:
                    remove(path)
                self._contexts[server] = context
            return self._contexts[server]

    def secure(self, plain: socket.socket, server: bool) -> socket.socket:
        with plain:  # wrap_socket takes the descriptor over, unless it fails first.
            plain.settimeout(self._timeout)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self._context(server).wrap_socket(plain, server_side=server)

    def dial(self, addresses: Iterable[str], port: int) -> socket.socket:
        return self.secure(_connect(addresses, port), server=False)
