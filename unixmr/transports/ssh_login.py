"""Logging in with the keys that ssh would offer, and never a prompt."""

import contextlib
import hashlib
import io
import os
import socket
import threading
from base64 import b64decode, b64encode
from collections.abc import Iterator
from functools import cache

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko.agent import AgentSSH
from paramiko.pkey import PublicBlob

from unixmr.host.errors import Error
from unixmr.host.text import quoted
from unixmr.transports.shell import Refused
from unixmr.transports.ssh_config import SshConfig, openssh

_loading = threading.Lock()


class _Agent(AgentSSH):
    """paramiko's Agent cannot be told which socket to use. One cannot serve two threads."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connect(connection)  # type: ignore[attr-defined]


def _read_key(path: str) -> paramiko.PKey:
    """By way of OpenSSH's format, as paramiko misreads some keys in PKCS8."""
    with open(path, "rb") as file:
        data = file.read()
    if b"BEGIN PRIVATE KEY" not in data:
        return paramiko.PKey.from_path(path)
    key = serialization.load_pem_private_key(data, None)
    text = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    kinds: dict[str, type[paramiko.PKey]] = {
        "RS": paramiko.RSAKey,
        "EC": paramiko.ECDSAKey,
        "Ed": paramiko.Ed25519Key,
    }
    return kinds[type(key).__name__[:2]].from_private_key(io.StringIO(text.decode()))


@cache
def _load(path: str, certificate: str | None) -> paramiko.PKey | None:
    """None for a key that needs a passphrase, or is of a kind that paramiko lacks."""
    try:
        key = _read_key(path)
        key.public_blob = None
        if certificate:
            key.load_certificate(certificate)
    except Exception:
        return None
    return key


@cache
def _fingerprint(path: str) -> str:
    """ssh-keygen can read it from a private key without the passphrase."""
    return "".join(openssh("ssh-keygen", "-l", "-f", path).stdout.split()[1:2])


def _bare_fingerprint(key: paramiko.PKey) -> str:
    """That of the key itself, also where the agent has it in a certificate."""
    blob = key.public_blob.key_blob if key.public_blob else key.asbytes()
    with contextlib.suppress(ValueError, UnsupportedAlgorithm):
        public = serialization.load_ssh_public_key(
            b"%s %s" % (key.get_name().encode(), b64encode(blob))
        )
        line = public.public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        blob = b64decode(line.split()[1])
    return "SHA256:" + b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def _with_certificate(key: paramiko.AgentKey) -> paramiko.PKey:
    """paramiko would offer an agent's RSA certificate as the bare key."""
    if "-cert-" in key.name:
        key.public_blob = PublicBlob(key.name, key.blob)  # type: ignore[assignment]
    return key


def _agent_keys(config: SshConfig, cleanup: contextlib.ExitStack) -> list[paramiko.PKey] | None:
    path = os.environ.get("SSH_AUTH_SOCK")
    if config.says("identityagent") and config.get("identityagent") != "SSH_AUTH_SOCK":
        path = next(iter(config.paths("identityagent")), None)
    with contextlib.suppress(OSError, paramiko.SSHException):
        if path:
            connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(30)
            connection.connect(path)
            return list(map(_with_certificate, _Agent(connection).get_keys()))
    return None


def _candidates(
    config: SshConfig, in_agent: list[paramiko.PKey], locked: list[str]
) -> Iterator[paramiko.PKey]:
    """Configured keys first: sshd allows only a few tries."""
    files = config.paths("identityfile")
    present = [path for file in files for path in (file, f"{file}.pub") if os.path.isfile(path)]
    configured = set(map(_fingerprint, present if in_agent else ()))
    yield from (key for key in in_agent if _bare_fingerprint(key) in configured)
    for path in filter(os.path.isfile, files):
        certificates = filter(
            os.path.isfile, [*config.paths("certificatefile"), f"{path}-cert.pub"]
        )
        with _loading:
            keys = [_load(path, certificate) for certificate in [*certificates, None]]
        if keys[-1] is None:
            locked.append(path)
        yield from filter(None, keys)
    if not config.is_on("identitiesonly"):
        yield from in_agent


def log_in(transport: paramiko.Transport, config: SshConfig) -> None:
    if not transport.is_active():
        raise Error("the connection closed before the login")
    locked: list[str] = []
    offered = set()
    with contextlib.ExitStack() as cleanup:
        in_agent = _agent_keys(config, cleanup)
        for key in _candidates(config, in_agent or [], locked):
            identity = key.public_blob.key_blob if key.public_blob else key.asbytes()
            if identity in offered or not transport.is_active():
                continue
            offered.add(identity)
            with contextlib.suppress(paramiko.SSHException, OSError, EOFError):
                transport.auth_publickey(config.user, key)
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
    hints.append(f"if `{config.login_command()} true` works, run with --rsh 'ssh {{host}}'")
    raise Refused("; ".join([refusal, *hints]))
