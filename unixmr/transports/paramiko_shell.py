"""A shell on a host by paramiko. It needs the exact host key in known_hosts, and a key file."""

import contextlib
import logging
import os
import socket
import sys
import threading
import time
from functools import cache

from unixmr.runtime.errors import Error, describe
from unixmr.transports.shell import Dropped, ParamikoUnsuited, Refused, StderrTail
from unixmr.transports.ssh_config import SshConfig, openssh

# paramiko imports invoke, if it can, only to read ssh_config, which we leave to ssh. That import
# takes nearly half of paramiko's time to load, and a None here makes it fail at once.
sys.modules.setdefault("invoke", None)  # type: ignore[arg-type]

import paramiko  # noqa: E402

logging.getLogger("paramiko").addHandler(logging.NullHandler())

WINDOW = 8 << 20

_loading = threading.Lock()


def _known_keys(config: SshConfig) -> set[tuple[str, str]]:
    """The (type, key) pairs in known_hosts. ssh-keygen handles hashed names and wildcards."""
    files = config.paths("userknownhostsfile") + config.paths("globalknownhostsfile")
    keys = set()
    for file in filter(os.path.isfile, files):
        for line in openssh("ssh-keygen", "-F", config.known_as, "-f", file).stdout.splitlines():
            if line.lstrip().startswith("@"):  # Leave @cert-authority and @revoked to ssh.
                raise ParamikoUnsuited
            if len(words := line.split()) >= 3 and not line.startswith("#"):
                keys.add((words[1], words[2]))
    return keys


@cache
def _own_key(path: str) -> paramiko.PKey | None:
    """None for a key that ssh would not use as it is, or that paramiko cannot read."""
    try:
        if os.stat(path).st_mode & 0o077 or os.path.exists(f"{path}-cert.pub"):
            return None
        return paramiko.PKey.from_path(path)
    except Exception:
        return None


class ParamikoShell:
    """`close` wakes any call that is blocked, including `connect`.

    The ssh-agent is not used. paramiko would have each key sign before it asks whether the server
    wants that key, and a key that needs confirming would prompt.
    """

    def __init__(self, config: SshConfig, seconds: float) -> None:
        self._config, self._seconds = config, float(config.get("connecttimeout") or 0) or seconds
        self.address: str | None = config.hostname
        self._is_closed = False
        self._socket: socket.socket | None = None
        self._transport: paramiko.Transport | None = None
        self._stderr: StderrTail | None = None

    def connect(self, command: str) -> None:
        with _loading:
            own_keys = list(filter(None, map(_own_key, self._config.paths("identityfile"))))
        if not own_keys or not (known := _known_keys(self._config)):
            raise ParamikoUnsuited
        transport = self._greet({kind for kind, _ in known})
        try:
            host_key = transport.get_remote_server_key()
            if (host_key.get_name(), host_key.get_base64()) not in known:
                raise ParamikoUnsuited
            if host_key.get_name() == "ssh-rsa" and host_key.get_bits() < 2048:
                raise ParamikoUnsuited
            for key in own_keys:
                with contextlib.suppress(paramiko.AuthenticationException):
                    transport.auth_publickey(self._config.user, key)
                if transport.is_authenticated():
                    break
            else:
                raise ParamikoUnsuited
            self._channel = transport.open_session(window_size=WINDOW)
            self._channel.exec_command(command)
        except (paramiko.SSHException, EOFError, OSError) as error:
            raise (Error(describe(error)) if self._is_closed else ParamikoUnsuited()) from None
        self._stderr = StderrTail(self._channel.recv_stderr)

    def _dial(self) -> socket.socket:
        config = self._config
        try:
            connection = socket.create_connection((config.hostname, config.port), self._seconds)
        except (socket.gaierror, UnicodeError) as error:
            final = getattr(error, "errno", socket.EAI_NONAME) == socket.EAI_NONAME
            raise (Refused if final else Error)(
                f"cannot find {config.hostname}: {describe(error)}"
            ) from None
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address = connection.getpeername()[0]
        return connection

    def _greet(self, known_kinds: set[str]) -> paramiko.Transport:
        self._socket = self._dial()
        self._transport = transport = paramiko.Transport(self._socket)
        # A rekey that paramiko starts can kill the connection. sshd starts its own in good time.
        transport.packetizer.REKEY_BYTES = transport.packetizer.REKEY_PACKETS = 1 << 62
        self._agree_with_ssh(transport, known_kinds)
        transport.banner_timeout, began = self._seconds, time.monotonic()
        try:
            transport.start_client()
        except (paramiko.SSHException, OSError, EOFError):
            self.close()
            if transport.remote_version:
                raise ParamikoUnsuited from None
            if time.monotonic() - began < min(5, 0.9 * self._seconds):
                raise Dropped("it closed the connection before any login") from None
            raise Error(f"no SSH server answers there within {self._seconds:g} s") from None
        return transport

    def _agree_with_ssh(self, transport: paramiko.Transport, known_kinds: set[str]) -> None:
        """Only algorithms that the user's ssh would take too."""
        options = transport.get_security_options()

        def allowed(names: tuple[str, ...], setting: str) -> list[str]:
            return [name for name in names if name in self._config.get(setting).split(",")]

        if "ssh-rsa" in known_kinds:
            known_kinds |= {"rsa-sha2-512", "rsa-sha2-256"}
        host_keys = allowed(tuple(options.key_types), "hostkeyalgorithms")
        options.key_types = [kind for kind in host_keys if kind in known_kinds]
        ciphers = allowed(tuple(options.ciphers), "ciphers")
        options.ciphers = sorted(ciphers, key=lambda cipher: "gcm" not in cipher)
        options.kex = allowed(tuple(options.kex), "kexalgorithms")
        options.digests = allowed(tuple(options.digests), "macs")

    def recv(self, size: int) -> bytes:
        return self._channel.recv(size)

    def sendall(self, data: bytes) -> None:
        self._channel.sendall(data)

    def complaint(self) -> str:
        return self._stderr.text() if self._stderr else ""

    def close(self) -> None:
        self._is_closed = True
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        if self._transport:
            self._transport.close()
