"""Logs in wherever `ssh -o BatchMode=yes HOST` does, and nowhere else.

paramiko takes a host whose settings and keys are plain. Any other goes to the system's ssh, and so
does one with which paramiko has failed: ssh alone decides what is refused.
"""

import random
import re
import shlex
import time
from collections.abc import Callable

from unixmr.runtime.errors import Error
from unixmr.transports.hosts import HostSpec
from unixmr.transports.shell import (
    CommandShell,
    Dropped,
    NoPython,
    ParamikoUnsuited,
    Refused,
    Shell,
)
from unixmr.transports.ssh_config import SshConfig

CONNECT_SECONDS = 10
DROPPED_PAUSES = (0.2, 0.5, 1, 2)

# We override any user setting that would break the pipe, or give the host more than a shell.
_OVERRIDES = {
    "batchmode": "yes", "clearallforwardings": "yes", "controlmaster": "no", "forwardagent": "no",
    "forwardx11": "no", "permitlocalcommand": "no", "remotecommand": "none", "stdinnull": "no",
    "sessiontype": "default", "forkafterauthentication": "no", "loglevel": "info",
}  # fmt: skip

_left_to_ssh: set[str] = set()


def log_in(
    spec: HostSpec,
    config_file: str | None,
    command: str,
    opened: Callable[[Shell], None],
    greet: Callable[[Shell], None],
) -> Shell:
    """`greet` holds the first exchange with the command, and raises if that does not answer."""
    config = SshConfig(spec, config_file)
    for pause in DROPPED_PAUSES:
        try:
            return _try_once(spec.name, config, command, opened, greet)
        except Dropped:
            time.sleep(pause * random.uniform(0.5, 1.5))
    return _try_once(spec.name, config, command, opened, greet)


def _try_once(
    name: str,
    config: SshConfig,
    command: str,
    opened: Callable[[Shell], None],
    greet: Callable[[Shell], None],
) -> Shell:
    if name not in _left_to_ssh and config.is_plain():
        from unixmr.transports.paramiko_shell import ParamikoShell

        opened(by_paramiko := ParamikoShell(config, CONNECT_SECONDS))
        try:
            by_paramiko.connect(command)
        except ParamikoUnsuited:
            by_paramiko.close()
            _left_to_ssh.add(name)
        else:
            greet(by_paramiko)
            return by_paramiko
    opened(shell := CommandShell(_system_ssh(config, command), config.hostname))
    try:
        greet(shell)
    except Error as error:
        shell.close()
        raise _explained(error, config) from None
    return shell


def _system_ssh(config: SshConfig, command: str) -> list[str]:
    # Only those that ssh -G has listed, since an older ssh refuses a name that it does not know.
    settings = {name: value for name, value in _OVERRIDES.items() if config.says(name)}
    if not config.get("connecttimeout"):
        settings["connecttimeout"] = str(CONNECT_SECONDS)
    options = [f"-o{name}={value}" for name, value in settings.items()]
    return ["ssh", "-T", *options, *config.options, "--", config.alias, command]


def _explained(error: Error, config: SshConfig) -> Error:
    said, login = str(error), f"{config.login_command()} true"
    if isinstance(error, NoPython):
        return error
    if re.search("revoked", said, re.IGNORECASE):
        return Refused(f"its host key is marked as revoked; try: {login}")
    if "has changed" in said:
        files = config.paths("userknownhostsfile")[:1]
        forget = shlex.join(
            ["ssh-keygen", "-R", config.known_as, *(["-f", *files] if files else [])]
        )
        return Refused(f"its host key has changed. If you know why, run: {forget} && {login}")
    if "Host key verification failed" in said and not config.get("proxyjump"):
        return Refused(
            f"its host key is not known or not trusted. To check and accept it, run: {login}"
        )
    if "Permission denied (" in said and not config.get("proxyjump"):
        refusal = f"it refused the login as {config.user}; try: {login}"
        if not config.has_an_agent():
            refusal += (
                "; there is no ssh-agent (cron has none): set SSH_AUTH_SOCK, or name a key"
                " without a passphrase as IdentityFile"
            )
        return Refused(refusal)
    if jump := config.get("proxyjump"):
        return type(error)(f"it or its jump host {jump} failed: {said}; try: {login}")
    return Dropped(said) if "kex_exchange_identification" in said else error
