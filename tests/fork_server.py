"""Starts our commands by a fork from a process that has already imported them.

Imports are over half the cost of a small job, and the tests run thousands of those. The forked
process gets the arguments, variables, folder and descriptors of fork_client.py, which waits for it.
If the client differs from this server in anything else, it runs the installed command itself.
"""

import contextlib
import fcntl
import functools
import gc
import importlib
import marshal
import os
import pkgutil
import re
import selectors
import signal
import socket
import sys

from fork_client import DECLINED, inherited_state

import unixmr
from unixmr.plan.job import Job
from unixmr.plan.pipeline import plan_line
from unixmr.plan.snapshot import take_snapshot
from unixmr.runtime.codec import Codec
from unixmr.runtime.graph import Plan, Stage
from unixmr.runtime.sources.framing import Framing

# A fork costs more for each page in use, so these are left to the few commands that need them.
# The native sorter may not be built, so the product itself decides whether to load it.
NOT_LOADED = (
    "spark|stores|outputs.(s3|hadoop_fs)|objects|http_client|script\\.|progress|journal.report"
    "|paramiko_shell|workerless_host|sort.(ctypes_bindings|native_engine)"
)
# Most jobs import these from the standard library when they first need them.
LOADED_LATE = ("difflib", "hashlib")
A_LINE = "cut -f1 | grep a | awk '{ print $1 }' | sort | uniq -c | mr-map -j auto 'sed 1d | ./m'"


def load_modules(more):
    for module in pkgutil.walk_packages(unixmr.__path__, "unixmr."):
        if not re.search(NOT_LOADED, module.name):
            importlib.import_module(module.name)
    for name in (*LOADED_LATE, *more):
        importlib.import_module(name)


def warm_up():
    """Compiles the regular expressions and the message codecs that nearly every job needs."""
    job = plan_line(A_LINE, Job(Plan({"map": Stage()}))).job
    take_snapshot(job, [])
    Framing().rule(b"")
    everything = gc.get_objects()
    for item in everything:  # What the planner has learnt of this folder and PATH must not stay.
        if type(item) is type(functools.cache(id)) and item.__module__.startswith("unixmr"):
            item.cache_clear()
    for item in everything:
        if type(item) is Codec:
            item.warm_up()


def answer(client, message):
    with client, contextlib.suppress(OSError):
        client.send(message)


def kill(pid):
    """The command may not have made its process group yet."""
    for send in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError):
            send(pid, signal.SIGKILL)


def finish(selector, client, pid, pidfd):
    selector.unregister(client)
    selector.unregister(pidfd)
    os.close(pidfd)
    answer(client, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def serve(listener):
    """Returns only in a forked process, with its client's request and descriptors."""
    state = inherited_state()
    with listener, selectors.PollSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        selector.register(sys.stdin, selectors.EVENT_READ)
        while True:
            [(key, _), *_] = selector.select()
            if key.fileobj is sys.stdin:  # The tests have ended.
                for running in filter(None, (key.data for key in selector.get_map().values())):
                    kill(running[1])
                sys.exit()
            if key.data:
                if key.fileobj is key.data[0]:  # The client has gone before its command.
                    kill(key.data[1])
                finish(selector, *key.data)
                continue
            client = listener.accept()[0]
            message, fds, _, _ = socket.recv_fds(client, 1 << 18, 100)
            if not message or (request := marshal.loads(message))["state"] != state:
                answer(client, DECLINED)
            elif pid := os.fork():
                command = client, pid, os.pidfd_open(pid)
                selector.register(client, selectors.EVENT_READ, command)
                selector.register(command[2], selectors.EVENT_READ, command)
            else:
                client.close()
                for key in selector.get_map().values():
                    if key.data:
                        key.data[0].close()
                return request, fds
            for fd in fds:
                os.close(fd)


def take_over(request, fds):
    """Makes this process as the client is."""
    os.setsid()
    os.fchdir(fds.pop())
    above = max(request["fds"]) + 1
    moved = [fcntl.fcntl(fd, fcntl.F_DUPFD, above) for fd in fds]
    os.closerange(0, above)
    for fd, number in zip(moved, request["fds"], strict=True):
        os.dup2(fd, number)
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - set(request["fds"]):
        os.closerange(fd, fd + 1)
    os.environb.clear()
    os.environb.update(request["variables"])
    sys.argv = request["argv"]


if __name__ == "__main__":
    load_modules(sys.argv[2:])
    warm_up()
    gc.freeze()
    take_over(*serve(socket.socket(fileno=int(sys.argv[1]))))
    sys.modules["unixmr.cli." + os.path.basename(sys.argv[0]).removeprefix("mr-")].main()
