"""Logging in with the keys that ssh would offer, and never a prompt."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from functools import cache

import paramiko
from paramiko.agent import AgentSSH

from unixmr.errors import Error
from unixmr.text import quoted
from unixmr.transports.shell import Refused
from unixmr.transports.ssh_config import SshConfig

_loading = threading.Lock()


class _Agent(AgentSSH):
    """paramiko's Agent cannot be told which socket to use. One cannot serve two threads."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connect(connection)  # type: ignore[attr-defined]


@cache
def _load(path: str, certificate: str | None) -> paramiko.PKey | None:
    """None for a key that needs a passphrase, or is of a kind that paramiko lacks."""
    try:
        key = paramiko.PKey.from_path(path)
        key.public_blob = None
        if certificate:
            key.load_certificate(certificate)
    except Exception:
        return None
    return key


def _public_part(path: str) -> str:
    with (
        contextlib.suppress(OSError, IndexError),
        open(path.removesuffix(".pub") + ".pub", "rb") as file,
    ):
        return file.read().split()[1].decode(errors="replace")
    return ""


def _agent_keys(config: SshConfig, cleanup: contextlib.ExitStack) -> list[paramiko.PKey] | None:
    path = os.environ.get("SSH_AUTH_SOCK")
    if config.says("identityagent") and config.get("identityagent") != "SSH_AUTH_SOCK":
        path = next(iter(config.paths("identityagent")), None)
    with contextlib.suppress(OSError, paramiko.SSHException):
        if path:
            connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(30)
            connection.connect(path)
            return list(_Agent(connection).get_keys())
    return None


def _candidates(
    config: SshConfig, in_agent: list[paramiko.PKey], locked: list[str]
) -> Iterator[paramiko.PKey]:
    """Configured keys first: sshd allows only a few tries."""
    files = config.paths("identityfile")
    configured = set(map(_public_part, files))
    yield from (key for key in in_agent if key.get_base64() in configured)
    for path in filter(os.path.isfile, files):
        certificates = filter(
            os.path.isfile, [*config.paths("certificatefile"), f"{path}-cert.pub"]
        )
        with _loading:
            keys = [_load(path, certificate) for certificate in [*certificates, None]]
        locked += [path] * (keys[-1] is None)
        yield from filter(None, keys)
    if not config.is_on("identitiesonly"):
        yield from in_agent


def log_in(transport: paramiko.Transport, config: SshConfig) -> None:
    locked: list[str] = []
    offered = set()
    with contextlib.ExitStack() as cleanup:
        in_agent = _agent_keys(config, cleanup)
        for key in _candidates(config, in_agent or [], locked):
            identity = key.public_blob.key_blob if key.public_blob else key.asbytes()
            if identity in offered or not transport.is_active():
                continue
            offered.add(identity)
            try:
                transport.auth_publickey(config.user, key)
            except (paramiko.SSHException, OSError, EOFError):
                if not transport.is_active() and len(offered) == 1:
                    raise Error("the connection closed during login") from None
            if transport.is_authenticated():
                return
    hints = []
    if locked:
        hints.append(f"{quoted(locked[0])} needs a passphrase or is of an unknown kind")
    if in_agent is None:
        hints.append(
            "there is no ssh-agent (cron has none): set SSH_AUTH_SOCK, or name a key"
            " without a passphrase as IdentityFile"
        )
    refusal = (
        f"it refused the login as {config.user}" if offered else "there is no key to log in with"
    )
    raise Refused("; ".join([refusal, *hints, f"try: {config.login_command()} true"]))
