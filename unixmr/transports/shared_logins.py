"""One login a host for all jobs of a script, which run in processes of their own.

The script's master makes a login when it is first asked for. A job gets a stream through it, at whose
end runtime/worker/multiplexer.py has started a worker.
"""

import contextlib
import itertools
import json
import socket
import threading
from collections.abc import Sequence

from unixmr.runtime.errors import Error, unexpected
from unixmr.runtime.net.channels import SocketChannel
from unixmr.runtime.system.pipes import CHUNK
from unixmr.runtime.system.threads import do_nothing, start_thread
from unixmr.runtime.worker.multiplexer import frame, read_frame
from unixmr.transports.hosts import HostSpec
from unixmr.transports.shell import NoPython, Refused, Shell, TurnedAway
from unixmr.transports.transport_selection import TransportOptions

_FAILURES: dict[str, type[Error]] = {
    kind.__name__: kind for kind in (NoPython, Refused, TurnedAway)
}
HEARTBEAT_SECONDS = 1.0


class SharedShell(SocketChannel):
    """A job's end of its stream."""

    def __init__(self, folder: str, host: str) -> None:
        super().__init__(connection := socket.socket(socket.AF_UNIX))
        connection.connect(f"{folder}/master")
        connection.sendall(json.dumps(["login", host]).encode() + b"\n")
        self.address: str | None = None

    def wait_for_the_login(self) -> None:
        line = b""
        while not line.endswith(b"\n") and (byte := self.recv(1)):
            line += byte
        failure, text = json.loads(line or b'["Error", "the script has ended"]')
        if failure:
            raise _FAILURES.get(failure, Error)(text)
        self.address = text

    def complaint(self) -> str:
        return ""


class _Login:
    def __init__(self, shell: Shell) -> None:
        self.shell, self.is_over = shell, threading.Event()
        self._streams: dict[int, socket.socket] = {}
        self._numbers, self._sending = itertools.count(1), threading.Lock()
        start_thread(self._read)
        start_thread(self._beat)

    def _send(self, stream: int, data: bytes) -> None:
        with self._sending:
            self.shell.sendall(frame(stream, data))

    def _beat(self) -> None:
        with contextlib.suppress(OSError):
            while not self.is_over.wait(HEARTBEAT_SECONDS):
                self._send(0, b"")

    def _read(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                stream, data = read_frame(self.shell.recv)
                with contextlib.suppress(KeyError, OSError):
                    if data:
                        self._streams[stream].sendall(data)
                    else:
                        self._streams[stream].shutdown(socket.SHUT_RDWR)
        self.close()

    def carry(self, connection: socket.socket) -> None:
        data = connection.recv(CHUNK)
        with self._sending:  # The host takes only a higher number for a new stream.
            self._streams[stream := next(self._numbers)] = connection
            self.shell.sendall(frame(stream, data))
        try:
            while data := connection.recv(CHUNK):
                self._send(stream, data)
        finally:
            del self._streams[stream]
            self._send(stream, b"")

    def close(self) -> None:
        self.is_over.set()
        self.shell.close()
        for connection in list(self._streams.values()):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class SharedLogins:
    def __init__(self, access: TransportOptions, specs: Sequence[HostSpec]) -> None:
        self._access, self._specs = access, {spec.name: spec for spec in specs}
        self._locks = {name: threading.Lock() for name in self._specs}
        self._logins: dict[str, _Login] = {}
        self._refusals: dict[str, Refused] = {}
        self._shells: list[Shell] = []

    def _login_for(self, host: str) -> _Login:
        with self._locks[host]:
            if host in self._refusals:  # Asking again could get us banned.
                raise self._refusals[host]
            if host not in self._logins or self._logins[host].is_over.is_set():
                try:
                    shell = self._access.start_worker(
                        self._specs[host], self._shells.append, do_nothing, True
                    )
                except Refused as refusal:
                    self._refusals[host] = refusal
                    raise
                self._logins[host] = _Login(shell)
            return self._logins[host]

    def serve(self, host: str, connection: socket.socket) -> None:
        """Carries one job's stream, until either side ends it."""
        try:
            login = self._login_for(host)
        except Exception as error:
            connection.sendall(
                json.dumps([type(error).__name__, str(unexpected(error))]).encode() + b"\n"
            )
            return
        connection.sendall(json.dumps(["", login.shell.address]).encode() + b"\n")
        login.carry(connection)

    def close(self) -> None:
        for shell in list(self._shells):
            shell.close()
