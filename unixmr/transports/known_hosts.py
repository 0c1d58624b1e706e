"""Checks a host's key. ssh-keygen does the look-up: it knows hashed names, wildcards and markers."""

import contextlib
import os
import shlex
import tempfile
import threading

import paramiko

from unixmr.host.errors import describe
from unixmr.transports.shell import Refused
from unixmr.transports.ssh_config import SshConfig, openssh

_appending = threading.Lock()


class KnownHosts:
    def __init__(self, config: SshConfig) -> None:
        self._config = config
        alias, host = config.get("hostkeyalias"), config.hostname
        self._name = alias or (host if config.port == 22 else f"[{host}]:{config.port}")
        self._entries = self._look_up(self._name)

    def _look_up(self, name: str) -> list[tuple[str, str, str, str]]:
        """The marker, key type, key and file of each line that names the host."""
        entries = []
        files = self._config.paths("userknownhostsfile") + self._config.paths(
            "globalknownhostsfile"
        )
        for file in filter(os.path.isfile, files):
            for words in map(
                str.split, openssh("ssh-keygen", "-F", name, "-f", file).stdout.splitlines()
            ):
                marker = words.pop(0) if words and words[0].startswith("@") else ""
                if len(words) >= 3 and not words[0].startswith("#"):
                    entries.append((marker, words[1], words[2], file))
        return entries

    def prefer_known(self, algorithms: list[str]) -> list[str]:
        """A server has several keys; it must be asked for one that we know."""
        known = {kind for marker, kind, _, _ in self._entries if not marker}
        known |= {"rsa-sha2-512", "rsa-sha2-256"} if "ssh-rsa" in known else set()
        return sorted(algorithms, key=lambda algorithm: algorithm not in known)

    def check(self, key: paramiko.PKey) -> None:
        config, entries = self._config, self._entries
        if not entries and self._name.startswith("["):  # ssh also takes an entry without the port.
            entries = [e for e in self._look_up(config.hostname) if e[2] == key.get_base64()]
        markers = {marker for marker, _, text, _ in entries if text == key.get_base64()}
        if "@revoked" in markers or self._is_listed_as_revoked(key):
            raise Refused(f"its host key {key.fingerprint} is marked as revoked")
        if "" in markers:
            return
        if files := [file for marker, _, _, file in entries if not marker]:
            forget = shlex.join(["ssh-keygen", "-R", self._name, "-f", files[0]])
            raise Refused(
                f"its host key has changed, to {key.fingerprint}. If you know why, run:"
                f" {forget} && {config.login_command()} true"
            )
        if config.get("stricthostkeychecking") in ("accept-new", "false", "no", "off"):
            return self._remember(key)
        if entries:
            raise Refused("its host key is known only by certificate; run with --rsh 'ssh {host}'")
        raise Refused(
            f"its host key {key.fingerprint} is not known. To check and accept it, run:"
            f" {config.login_command()} true"
        )

    def _is_listed_as_revoked(self, key: paramiko.PKey) -> bool:
        """RevokedHostKeys names a key revocation list, or a plain list of keys."""
        for path in self._config.paths("revokedhostkeys"):
            try:
                with open(path, "rb") as file:
                    listed = file.read()
            except OSError as error:
                raise Refused(f"cannot read RevokedHostKeys: {describe(error)}") from None
            if not listed.startswith(b"SSHKRL"):
                return key.get_base64().encode() in listed.split()
            with tempfile.NamedTemporaryFile("w") as public:
                print(key.get_name(), key.get_base64(), file=public, flush=True)
                return bool(openssh("ssh-keygen", "-Q", "-f", path, public.name).returncode)
        return False

    def _remember(self, key: paramiko.PKey) -> None:
        name = (
            paramiko.HostKeys.hash_host(self._name)
            if self._config.is_on("hashknownhosts")
            else self._name
        )
        for path in self._config.paths("userknownhostsfile")[:1]:
            with contextlib.suppress(OSError):  # ssh, too, goes on without saving it.
                os.makedirs(os.path.dirname(path) or ".", 0o700, exist_ok=True)
                with _appending, open(path, "a+b") as file:
                    file.seek(max(0, file.tell() - 1))
                    start = "" if file.read(1) in (b"", b"\n") else "\n"
                    file.write(f"{start}{name} {key.get_name()} {key.get_base64()}\n".encode())
