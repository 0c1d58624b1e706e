"""Starting commands so that each can be ended together with all that it has started."""

from __future__ import annotations

import contextlib
import glob
import os
import signal
import subprocess
import threading
import weakref
from collections.abc import Iterator, Mapping

from unixmr.runtime.errors import Error
from unixmr.runtime.system.resources import adopt_orphans


def children_of(pid: int) -> list[int]:
    """Empty where there is no /proc."""
    found: list[int] = []
    for path in glob.glob(f"/proc/{pid}/task/*/children"):
        with contextlib.suppress(OSError), open(path) as file:
            found += map(int, file.read().split())
    return found


def printed_by(argv: list[str], given: bytes, variables: Mapping[str, str] | None = None) -> bytes:
    """What a program prints for that input, whatever its status. Empty if it cannot start."""
    try:
        return subprocess.run(argv, input=given, capture_output=True, env=variables).stdout
    except OSError:
        return b""


def _kill_trees(*roots: int) -> None:
    """All are stopped first, so that none takes the death of another for the end of its input."""
    tree = list(roots)
    for pid in tree:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGSTOP)  # So that it starts no child that we would miss.
        tree += children_of(pid)
    for pid in tree:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


class Children:
    """They stay in our process group, where they can use the terminal and get its Ctrl-C."""

    def __init__(self, inherit: bool = False) -> None:
        """With `inherit`, children get the descriptors that we inherited, such as of <(...)."""
        self._inherit = inherit
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._branches: weakref.WeakSet[Children] = weakref.WeakSet()
        self.has_ended = False

    def branch(self) -> Children:
        """Children that can be ended on their own, and that also end with these."""
        with self._lock:
            self._branches.add(branch := Children(self._inherit))
            branch.has_ended = self.has_ended
        return branch

    def start(
        self,
        argv: list[str],
        streams: tuple[int, int, int | None],
        folder: str,
        variables: Mapping[str, str],
    ) -> subprocess.Popen[bytes]:
        stdin, stdout, stderr = streams
        with self._lock:
            if self.has_ended:
                raise Error("the command is ending")
            process = subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=folder,
                env=variables,
                close_fds=not self._inherit,
            )
            self._running.add(process)
        return process

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        if process.poll() is None:
            _kill_trees(process.pid)
        process.wait()
        self._running.discard(process)

    def end(self) -> None:
        """Kills those that run, and starts no more."""
        with self._lock:
            self.has_ended, branches = True, list(self._branches)
        for branch in branches:
            branch.end()
        running = list(self._running)
        _kill_trees(*(process.pid for process in running if process.poll() is None))
        for process in running:
            self.kill(process)

    @contextlib.contextmanager
    def ending_on_failure(self) -> Iterator[None]:
        """Wraps a command's whole work. On failure, kills the children and their orphans."""
        adopt_orphans()
        inherited = set(children_of(os.getpid()))  # Such as the shell's `2> >(tee log)`.
        try:
            yield
        except BaseException:
            self.end()
            for orphan in set(children_of(os.getpid())) - inherited:
                _kill_trees(orphan)
            raise
