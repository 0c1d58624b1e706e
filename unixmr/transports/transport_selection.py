"""Chooses the way to a host. Each way is loaded only when it is used."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from unixmr.runtime.system.environment import given_environment
from unixmr.runtime.text import quoted
from unixmr.transports.hosts import HostSpec

if TYPE_CHECKING:
    from unixmr.transports.shell import Shell


class TransportOptions(NamedTuple):
    ssh_config: str | None = None
    rsh: list[str] | None = None
    slurm: bool = False
    listen: bool = True
    timeout: float = 15.0
    scratch: str | None = None
    shared_logins: str = ""  # As in ClusterOptions.

    @property
    def patience(self) -> float:
        """How long to wait for a host that the job cannot do without."""
        return max(2 * self.timeout, 10)

    def from_any_folder(self, folder: str = ".") -> "TransportOptions":
        """Makes relative paths absolute, so that they work outside `folder` too."""
        config, rsh = self.ssh_config, self.rsh
        if config and config != "none":
            config = os.path.abspath(os.path.join(folder, config))
        if rsh and "/" in rsh[0]:
            rsh = [os.path.abspath(os.path.join(folder, rsh[0])), *rsh[1:]]
        return self._replace(ssh_config=config, rsh=rsh)

    def start_worker(
        self,
        spec: HostSpec,
        opened: Callable[["Shell"], None],
        on_answer: Callable[[], None],
        is_shared: bool = False,
    ) -> "Shell":
        """`opened` gets the shell first, so that another thread can close it to end a wait."""
        from unixmr.transports.bootstrap import Login
        from unixmr.transports.shell import NoPython

        if spec.runs_nothing:
            raise NoPython("it has python=none")
        if self.shared_logins and not spec.is_local:
            from unixmr.transports.shared_logins import SharedShell

            opened(shared := SharedShell(self.shared_logins, spec.name))
            shared.wait_for_the_login()
            on_answer()
            return shared
        login = Login(
            sys.executable if spec.is_local else spec.python, self.patience, on_answer, is_shared
        )
        is_ssh = not (spec.is_local or self.slurm or self.rsh)
        return self.open_shell(spec, login.as_command() if is_ssh else "sh", opened, login.finish)

    def open_shell(
        self,
        spec: HostSpec,
        command: str,
        opened: Callable[["Shell"], None],
        greet: Callable[["Shell"], None],
    ) -> "Shell":
        """Only SSH runs the command; every other way gives a bare sh."""
        from unixmr.transports import shell

        if spec.is_local:
            way = shell.CommandShell(["sh"], None, given_environment())
        elif self.slurm:
            from unixmr.transports import slurm

            way = slurm.open_shell(spec)
        elif self.rsh:
            way = shell.CommandShell(shell.rsh_command(self.rsh, spec), spec.host)
        else:
            from unixmr.transports import ssh

            return ssh.log_in(spec, self.ssh_config, command, opened, greet)
        opened(way)
        greet(way)
        return way

    def login_words(self, spec: HostSpec) -> list[str]:
        """The start of a command line with which a person can run something on the host."""
        if self.rsh:
            from unixmr.transports.shell import rsh_command

            return rsh_command(self.rsh, spec)[:-1]
        if self.slurm:
            return ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={spec.host}"]
        port = ["-p", str(spec.port)] if spec.port else []
        return ["ssh", *self.options(), *port, spec.with_user(spec.host)]

    def options(self) -> list[str]:
        """The command-line options that select this way of reaching hosts."""
        if self.rsh:
            return ["--rsh", " ".join(map(quoted, self.rsh))]
        return ["-F", self.ssh_config] if self.ssh_config else []
