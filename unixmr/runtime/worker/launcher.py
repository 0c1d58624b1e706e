"""A process without threads that forks the tasks, and outlives the worker just to kill them.

Forking from the worker itself would copy locks that its threads hold.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from unixmr.runtime.errors import describe, signal_name, unexpected
from unixmr.runtime.system.children import children_of
from unixmr.runtime.system.resources import adopt_orphans
from unixmr.runtime.text import printable

LAST_WORD = b"! "

_ORDER = struct.Struct("<cQ")
_START, _START_LASTING, _KILL, _TAKEN = b"S", b"L", b"K", b"T"


class TaskChannel(NamedTuple):
    """The worker's end of a task process."""

    number: int
    socket: socket.socket
    reader: BinaryIO

    def close(self) -> None:
        self.reader.close()
        self.socket.close()


class Launcher:
    def __init__(self, task: Callable[[socket.socket], None], close_in_child: list[int]) -> None:
        self._orders, theirs = socket.socketpair()
        self._lock = threading.Lock()
        self._started = 0
        self._idle: list[TaskChannel] = []
        # macOS can lose a descriptor that we close in transit, so keep it until it is received.
        self._in_flight: deque[socket.socket] = deque()
        self._pid = os.fork()
        if not self._pid:
            try:
                self._orders.close()
                for fd in close_in_child:
                    os.close(fd)
                _Forker(theirs, task).run()
            finally:
                os._exit(0)
        theirs.close()

    def start(self, lasting: bool = False) -> TaskChannel:
        """Returns an idle task process. A `lasting` one's children live until the worker ends."""
        with self._lock:
            if self._idle and not lasting:
                return self._idle.pop()
        ours, theirs = socket.socketpair()
        with self._lock:
            self._started += 1
            self._in_flight.append(theirs)
            order = _ORDER.pack(_START_LASTING if lasting else _START, self._started)
            socket.send_fds(self._orders, [order], [theirs.fileno()])
            return TaskChannel(self._started, ours, ours.makefile("rb"))

    def take_back(self, channel: TaskChannel) -> None:
        """Keeps a process for reuse. It must have ended its task cleanly."""
        self._idle.append(channel)

    def kill(self, number: int) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._orders.sendall(_ORDER.pack(_KILL, number))

    def wait_for_end(self) -> None:
        with contextlib.suppress(OSError):
            while self._orders.recv(1):
                self._in_flight.popleft().close()
        while self._in_flight:
            self._in_flight.popleft().close()

    def close(self) -> None:
        """Returns when every task and child has been killed."""
        self._orders.shutdown(socket.SHUT_WR)
        os.waitpid(self._pid, 0)


def _kill_with_group(pid: int, itself: bool = True) -> None:
    for kill in [os.killpg, os.kill] if itself else [os.killpg]:
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


def _say_last_word(channel: socket.socket, what_happened: str) -> None:
    """The worker reads this only if the process has not reported an ending of its own."""
    with channel, contextlib.suppress(OSError):
        words = printable(what_happened).encode()
        channel.send(b"\n%s%s\n" % (LAST_WORD, words), socket.MSG_DONTWAIT)


def _how_it_ended(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"exited with status {os.WEXITSTATUS(status)}"
    how = f"was killed by {signal_name(os.WTERMSIG(status))}"
    if os.WTERMSIG(status) == signal.SIGKILL:
        how += "; the host may have run out of memory"
    elif os.WTERMSIG(status) == signal.SIGBUS:
        how += "; a file was cut short while it was read, or its disk has failed"
    return how


class _Forker:
    def __init__(self, orders: socket.socket, task: Callable[[socket.socket], None]) -> None:
        self._orders, self._task = orders, task
        self._pids: dict[int, int] = {}
        self._channels: dict[int, socket.socket] = {}
        self._lasting: set[int] = set()
        self._spared: set[int] = set()
        self._woken, self._waker = os.pipe()

    def run(self) -> None:
        os.setpgid(0, 0)  # Leave the worker's group, to survive a signal to it and clean up.
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        adopt_orphans()  # This catches processes that leave their task's process group.
        gc.freeze()
        try:
            while self._obey():
                self._reap()
        finally:
            self._kill_all()

    def _obey(self) -> bool:
        poller = select.poll()
        poller.register(self._orders, select.POLLIN)
        poller.register(self._woken, select.POLLIN)
        if any(fd == self._woken for fd, _ in poller.poll()):
            return set(os.read(self._woken, 4096)) == {signal.SIGCHLD}
        order, fds, _, _ = socket.recv_fds(self._orders, _ORDER.size, 1)
        if not order:
            return False
        verb, number = _ORDER.unpack(order)
        if verb == _KILL:
            for pid in [pid for pid, its_number in self._pids.items() if its_number == number]:
                _kill_with_group(pid)
            return True
        with contextlib.suppress(OSError):
            self._orders.send(_TAKEN)
        if fds:
            channel = socket.socket(fileno=fds[0])
            try:
                pid = self._fork(channel)
            except OSError as error:
                _say_last_word(channel, f"could not start: {describe(error)}")
            else:
                self._pids[pid], self._channels[pid] = number, channel
                if verb == _START_LASTING:
                    self._lasting.add(pid)
        return True

    def _fork(self, channel: socket.socket) -> int:
        if pid := os.fork():
            return pid
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)
            for other in (self._orders, *self._channels.values()):
                other.close()
            self._task(channel)
        except BaseException as error:
            _say_last_word(channel, f"failed: {unexpected(error)}")
        finally:
            os._exit(0)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if not self._pids.pop(pid, None):
                    continue
                _say_last_word(self._channels.pop(pid), _how_it_ended(status))
                if pid in self._lasting:
                    self._spared.update(self._children())
                else:
                    _kill_with_group(pid, itself=False)
        if not self._lasting.isdisjoint(self._pids):
            return
        # A live task adopts its own orphans, so any other child of ours is from a dead task.
        for child in set(self._children()) - self._pids.keys() - self._spared:
            _kill_with_group(child)

    @staticmethod
    def _children() -> list[int]:
        return children_of(os.getpid())

    def _kill_all(self) -> None:
        for pid in self._lasting - self._pids.keys():
            _kill_with_group(pid, itself=False)
        for _ in range(100):  # Each round may hand us the children of those killed in the last.
            for pid in {*self._pids, *self._children()}:
                _kill_with_group(pid)
            try:
                while pid := os.waitpid(-1, os.WNOHANG)[0]:
                    self._pids.pop(pid, None)
            except ChildProcessError:
                return
            if select.select([self._woken], [], [], 0.03)[0]:
                os.read(self._woken, 4096)
