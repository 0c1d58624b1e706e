"""The user's SSH settings for a host, as OpenSSH itself resolves them."""

import os
import pwd
import re
import shlex
import socket
import subprocess
from collections import defaultdict

from unixmr.host.errors import describe
from unixmr.host.text import printable
from unixmr.transports.hosts import HostSpec
from unixmr.transports.shell import Refused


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


class SshConfig:
    def __init__(self, spec: HostSpec, file: str | None) -> None:
        self._file_options = ["-F", file] if file else []
        self._options = self._file_options + (["-l", spec.user] if spec.user else [])
        if spec.port:
            self._options += ["-p", str(spec.port)]
        self.alias, lines = spec.host, self._resolve(spec.host)
        if spec.host != spec.host.lower():
            # Host names ignore case, and `Host` lines do not: take the spelling that has settings.
            plain, lower = (
                set(self._resolve("no-such-host.invalid")),
                self._resolve(spec.host.lower()),
            )
            plain |= {
                f"host {spec.host}",
                f"host {spec.host.lower()}",
                f"hostname {spec.host.lower()}",
            }
            if len(set(lower) - plain) > len(set(lines) - plain):
                self.alias, lines = spec.host.lower(), lower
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
        done = openssh("ssh", "-G", *self._options, "--", alias)
        if done.returncode:
            raise Refused("; ".join(map(printable, done.stderr.strip().splitlines())))
        return done.stdout.splitlines()

    def get(self, name: str) -> str:
        value = next(iter(self._values[name]), "")
        return "" if value == "none" else value

    def says(self, name: str) -> bool:
        return bool(self._values[name])

    def is_on(self, name: str) -> bool:
        return self.get(name) in ("yes", "true")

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
        return shlex.join(["ssh", *self._options, self.alias])

    def proxy(self) -> list[str] | None:
        if jumps := self.get("proxyjump"):
            before, _, last = self._expand(jumps).rpartition(",")
            hop = re.fullmatch(r"(?:ssh://)?(?:(.*)@)?\[?(.*?)\]?(?::([0-9]+))?", last)
            assert hop
            given = {"-J": before, "-l": hop[1], "-p": hop[3], "-o": "BatchMode=yes"}
            options = [word for name, value in given.items() if value for word in (name, value)]
            target = f"[{self.hostname}]:{self.port}"
            return ["ssh", *self._file_options, *options, "-W", target, "--", hop[2]]
        if command := self.get("proxycommand"):
            return ["/bin/sh", "-c", "exec " + self._expand(command)]
        return None
