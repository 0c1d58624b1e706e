"""The user's SSH settings for a host, as OpenSSH itself resolves them."""

import os
import pwd
import re
import shlex
import socket
import subprocess
from collections import defaultdict
from functools import cache

from unixmr.runtime.errors import describe
from unixmr.runtime.text import printable
from unixmr.transports.hosts import HostSpec
from unixmr.transports.shell import Refused

# The settings that paramiko_shell.py follows, and those that do not affect a batch login.
_HONOURED = (
    r"host|hostname|user|port|identityfile|identitiesonly|hostkeyalias|connecttimeout"
    r"|(user|global)knownhostsfile|ciphers|macs|kexalgorithms|hostkeyalgorithms"
)
_WITHOUT_BEARING = (
    r"stricthostkeychecking|hashknownhosts|updatehostkeys|identityagent|addkeystoagent|batchmode"
    r"|sendenv|forward.*|gssapi.*|serveralive.*|tcpkeepalive|compression|loglevel|requesttty"
    r"|(password|kbdinteractive)authentication|visualhostkey|ipqos|casignaturealgorithms"
)


def openssh(*argv: str) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=30,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refused(
            f"the master needs OpenSSH's client to read SSH settings: {describe(error)}"
        ) from None


@cache
def _built_in_settings() -> set[str]:
    return set(openssh("ssh", "-G", "-F", "/dev/null", "host").stdout.splitlines())


class SshConfig:
    def __init__(self, spec: HostSpec, file: str | None) -> None:
        self.options = (["-F", file] if file else []) + (["-l", spec.user] if spec.user else [])
        if spec.port:
            self.options += ["-p", str(spec.port)]
        self.alias, lines = spec.host, self._resolve(spec.host)
        if spec.host != spec.host.lower():
            # Host names ignore case, and `Host` lines do not: take the spelling that has settings.
            plain = set(self._resolve("no-such-host.invalid"))
            lower = self._resolve(spec.host.lower())
            plain |= {
                f"host {spec.host}",
                f"host {spec.host.lower()}",
                f"hostname {spec.host.lower()}",
            }
            if len(set(lower) - plain) > len(set(lines) - plain):
                self.alias, lines = spec.host.lower(), lower
        self._lines = lines
        self._values: dict[str, list[str]] = defaultdict(list)
        for line in lines:
            name, _, value = line.partition(" ")
            self._values[name].append(value)
        self.hostname, self.user, self.port = (
            self.get("hostname"),
            self.get("user"),
            int(self.get("port")),
        )

    def _resolve(self, alias: str) -> list[str]:
        done = openssh("ssh", "-G", *self.options, "--", alias)
        if done.returncode:
            raise Refused("; ".join(map(printable, done.stderr.strip().splitlines())))
        return done.stdout.splitlines()

    def get(self, name: str) -> str:
        value = next(iter(self._values[name]), "")
        return "" if value == "none" else value

    def says(self, name: str) -> bool:
        return bool(self._values[name])

    def is_plain(self) -> bool:
        """Whether every setting that differs from ssh's default is safe with paramiko."""
        if self.has_an_agent():  # ssh tries the agent first, and a key file may force a command.
            return False
        changed = {line.split()[0] for line in set(self._lines) - _built_in_settings()}
        return all(re.fullmatch(f"{_HONOURED}|{_WITHOUT_BEARING}", name) for name in changed)

    def has_an_agent(self) -> bool:
        if self._values["identityagent"] == ["none"]:
            return False
        return bool(self.get("identityagent") or os.environ.get("SSH_AUTH_SOCK"))

    @property
    def known_as(self) -> str:
        """The name under which known_hosts lists this host."""
        with_port = self.hostname if self.port == 22 else f"[{self.hostname}]:{self.port}"
        return self.get("hostkeyalias") or with_port

    def _expand(self, text: str) -> str:
        account = pwd.getpwuid(os.getuid())
        tokens = {
            "%": "%",
            "h": self.hostname,
            "p": str(self.port),
            "r": self.user,
            "n": self.alias,
            "d": account.pw_dir,
            "u": account.pw_name,
            "i": str(account.pw_uid),
            "l": socket.gethostname(),
            "L": socket.gethostname().partition(".")[0],
            "k": self.get("hostkeyalias") or self.alias,
        }
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def paths(self, name: str) -> list[str]:
        # ssh -G joins several files with spaces, which a path may have too.
        files = [file for value in self._values[name] for file in re.split(r" (?=[/~])", value)]
        files = [re.sub("^~(?=/)", "%d", file) for file in files if file != "none"]
        files = [os.path.expanduser(os.path.expandvars(self._expand(file))) for file in files]
        several = {file for file in files if any(map(os.path.isfile, file.split()))}
        return [path for file in files for path in (file.split() if file in several else [file])]

    def login_command(self) -> str:
        return shlex.join(["ssh", *self.options, self.alias])
