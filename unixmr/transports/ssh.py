"""A shell on a host, by paramiko."""

import contextlib
import logging
import random
import socket
import time

import paramiko

from unixmr.host.errors import Error, describe
from unixmr.transports.hosts import HostSpec
from unixmr.transports.known_hosts import KnownHosts
from unixmr.transports.shell import CommandShell, Refused, StderrTail, failure_from
from unixmr.transports.ssh_config import SshConfig
from unixmr.transports.ssh_login import log_in

logging.getLogger("paramiko").addHandler(logging.NullHandler())

CONNECT_SECONDS = 10
WINDOW = 8 << 20
DROPPED_PAUSES = (0.2, 0.5, 1, 2, 0)


class _Dropped(Error):
    """sshd hung up before its greeting, as it does when many log in at once."""


class SshShell:
    """`close` frees whatever blocks, `connect` included."""

    def __init__(self, spec: HostSpec, config_file: str | None) -> None:
        self._config = SshConfig(spec, config_file)
        self.address: str | None = self._config.hostname
        self._closed = False
        self._proxy: CommandShell | None = None
        self._socket: socket.socket | None = None
        self._transport: paramiko.Transport | None = None
        self._stderr: StderrTail | None = None

    def connect(self, command: str) -> None:
        known = KnownHosts(self._config)
        for pause in DROPPED_PAUSES:
            try:
                transport = self._greet(known)
                break
            except _Dropped:
                self._disconnect()
                if not pause or self._closed:
                    raise
                time.sleep(pause * random.uniform(0.5, 1.5))
        try:
            known.check(transport.get_remote_server_key())
            log_in(transport, self._config)
            self._channel = transport.open_session(window_size=WINDOW)
            self._channel.exec_command(command)
        except (paramiko.SSHException, EOFError) as error:
            raise Error(describe(error)) from None
        self._stderr = StderrTail(self._channel.recv_stderr)

    def _dial(self) -> socket.socket:
        config = self._config
        if command := config.proxy():
            self._proxy = CommandShell(command, None)
            return self._proxy.socket
        try:
            timeout = float(config.get("connecttimeout") or 0) or CONNECT_SECONDS
            connection = socket.create_connection((config.hostname, config.port), timeout)
        except (socket.gaierror, UnicodeError) as error:
            final = getattr(error, "errno", socket.EAI_NONAME) == socket.EAI_NONAME
            raise (Refused if final else Error)(
                f"cannot find {config.hostname}: {describe(error)}"
            ) from None
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address = connection.getpeername()[0]
        return connection

    def _greet(self, known: KnownHosts) -> paramiko.Transport:
        self._socket = self._dial()
        self._transport = transport = paramiko.Transport(self._socket)
        # A rekey that paramiko starts can kill the connection. sshd starts its own in good time.
        transport.packetizer.REKEY_BYTES = transport.packetizer.REKEY_PACKETS = 1 << 62
        options = transport.get_security_options()
        options.key_types = known.prefer_known(list(options.key_types))
        options.ciphers = sorted(options.ciphers, key=lambda cipher: "gcm" not in cipher)
        began = time.monotonic()
        try:
            transport.start_client()
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise Refused(f"{error}; run with --rsh 'ssh {{host}}'") from None
        except (paramiko.SSHException, OSError, EOFError):
            complaint = self._proxy.complaint() if self._proxy else ""
            if time.monotonic() - began < 5 and (not complaint or "kex_exchange" in complaint):
                raise _Dropped(complaint or "it closed the connection before any login") from None
            if complaint and self._config.get("proxyjump"):
                jump = f"its jump host {self._config.get('proxyjump')}"
                complaint = f"{jump} failed: {complaint}; try: {self._config.login_command()} true"
            raise failure_from(complaint, "no SSH server answers there") from None
        return transport

    def recv(self, size: int) -> bytes:
        return self._channel.recv(size)

    def sendall(self, data: bytes) -> None:
        self._channel.sendall(data)

    def complaint(self) -> str:
        return self._stderr.text() if self._stderr else ""

    def _disconnect(self) -> None:
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        if self._transport:
            self._transport.close()
        if self._proxy:
            self._proxy.close()

    def close(self) -> None:
        self._closed = True
        self._disconnect()
