"""A two-way pipe to `sh` on a host, by any command that gives one."""

import contextlib
import getpass
import os
import shlex
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from typing import Protocol

from unixmr.runtime.errors import Error, UsageError, describe
from unixmr.runtime.net.channels import SocketChannel
from unixmr.runtime.net.link import Channel
from unixmr.runtime.system.threads import start_thread
from unixmr.runtime.text import printable
from unixmr.transports.hosts import HostSpec

_REFUSALS = (
    "Permission denied (", "Host key verification failed", "Too many authentication",
    "Unable to negotiate", "Name or service not known",
)  # fmt: skip


class Refused(Error):
    """Trying again would not help, and might get the master banned."""


class NoPython(Refused):
    """The login works, and so the host can still give its own files."""


class Dropped(Error):
    """sshd hung up before its greeting, as it does when many log in at once."""


class TurnedAway(Error):
    """sshd hung up during the login. The account may be barred, or the host still booting."""


class ParamikoUnsuited(Exception):
    """paramiko cannot log in, or cannot tell whether it should."""


class Shell(Channel, Protocol):
    address: str | None  # Where the master reaches the host.

    def complaint(self) -> str:
        """The end of what it wrote to stderr."""


class StderrTail:
    """Reads stderr for ever: left unread, it would stall stdout."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._tail = b""
        self._reader = start_thread(self._drain, read)

    def _drain(self, read: Callable[[int], bytes]) -> None:
        with contextlib.suppress(OSError):
            while data := read(1 << 16):
                self._tail = (self._tail + data)[-2000:]

    def text(self) -> str:
        self._reader.join(0.5)
        return "; ".join(
            printable(line.strip(), 200) for line in self._tail.strip().splitlines()[-3:]
        )


class CommandShell(SocketChannel):
    def __init__(
        self, argv: list[str], address: str | None, variables: Mapping[str, str] | None = None
    ) -> None:
        self.address = address
        self.socket, theirs = socket.socketpair()
        super().__init__(self.socket)
        # In its own session, the command cannot prompt on our terminal, and gets no Ctrl-C.
        variables = {
            **(os.environ if variables is None else variables),
            "SSH_ASKPASS_REQUIRE": "never",
        }
        with theirs:
            try:
                self._process = subprocess.Popen(
                    argv,
                    0,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    env=variables,
                    start_new_session=True,
                )
            except OSError as error:
                raise Refused(f"cannot run {describe(error)}") from None
        assert self._process.stderr
        self._stderr = StderrTail(self._process.stderr.read)

    def complaint(self) -> str:
        return self._stderr.text()

    def close(self) -> None:
        super().close()
        # The command may hang on a dead host. Its remote end sees the pipe close either way.
        if self._process.poll() is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGTERM)
            start_thread(self._process.wait)


def failure_from(complaint: str, otherwise: str) -> Error:
    if "Connection closed by" in complaint and "kex_exchange" not in complaint:
        return TurnedAway(complaint)
    refused = any(sign in complaint for sign in _REFUSALS)
    return (Refused if refused else Error)(complaint or otherwise)


def parse_rsh(template: str) -> list[str]:
    try:
        words = shlex.split(template)
    except ValueError as error:
        raise UsageError(f"--rsh: {error}") from None
    if not words:
        raise UsageError("--rsh needs a command, such as 'ssh {host}'")
    return words if any("{host}" in word for word in words) else [*words, "{host}"]


def rsh_command(words: list[str], spec: HostSpec) -> list[str]:
    """Runs the single word `sh`, which works whether or not the command joins its arguments."""
    has = {field: any(f"{{{field}}}" in word for word in words) for field in ("user", "port")}
    if spec.port and not has["port"]:
        raise Refused("the hosts file gives it a port, and --rsh has no {port}")
    host = f"{spec.user}@{spec.host}" if spec.user and not has["user"] else spec.host
    values = {
        "{host}": host,
        "{user}": spec.user or getpass.getuser(),
        "{port}": str(spec.port or 22),
    }
    for field, value in values.items():
        words = [word.replace(field, value) for word in words]
    return [*words, "sh"]
