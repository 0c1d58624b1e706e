"""`fork_client.py SOCKET COMMAND ARGUMENTS` has fork_server.py run one of our commands.

It imports only what is built into Python, since even `socket` would double its time to start.
"""

import _signal
import _socket
import marshal
import posix
import sys

DECLINED = b"declined"
# Python, the C library or our modules read these variables when they load.
READ_AT_START = (b"PYTHON", b"LD_", b"LANG", b"LC_", b"TZ", b"MALLOC", b"MR_SORTER", b"_MR_")


def inherited_state():
    """What a process inherits that can change what it does, and that a request does not carry."""
    with open("/proc/self/limits", "rb") as limits, open("/proc/self/status", "rb") as status:
        wanted = (b"Umask", b"Uid", b"SigBlk", b"SigIgn", b"Cpus_allowed")
        lines = [*limits, *(line for line in status if line.startswith(wanted))]
    with open("/proc/self/environ", "rb") as given:
        variables = {item for item in given.read().split(b"\0") if item.startswith(READ_AT_START)}
    variables.discard(b"PYTHONDONTWRITEBYTECODE=1")  # Tests set it for their own scripts.
    streams = [bool(item) and not item.isatty() for item in (sys.stdin, sys.stdout, sys.stderr)]
    return lines, sorted(variables), streams, posix.nice(0)


def ask_server(address, argv):
    open_fds = posix.listdir("/proc/self/fd")
    fds = [int(fd) for fd in open_fds if posix.access(f"/proc/self/fd/{fd}", posix.F_OK)]
    request = {"state": inherited_state(), "argv": argv, "variables": posix.environ, "fds": fds}
    passed = [*fds, posix.open(".", posix.O_PATH)]
    rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in passed)
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    server.connect(address)
    server.sendmsg([marshal.dumps(request)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    return server.recv(100)


def run_installed(argv):
    # Python has changed these, and the command must find them as the shell left them.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as given:
        variables = dict(item.split(b"=", 1) for item in given.read().split(b"\0") if item)
    posix.execve(argv[0], argv, variables)


if __name__ == "__main__":
    _, address, *argv = sys.argv
    if (answer := ask_server(address, argv)) == DECLINED:
        run_installed(argv)
    if (status := int(answer)) < 0:
        posix.execv("/bin/sh", ["sh", "-c", f"kill {status} $$"])
    posix._exit(status)
