"""Stands in for one command of a run, until it is told its exit status or to run the command.

usage: stub.py FOLDER SITE 'INDEX NAME...' PIPEFAIL WORD...

Each stub adds its socket's address to a list that it passes down the pipeline's own pipe. The last
one forks a process that connects to them all and decides. Only that process loads site-packages, so
that stubs start quickly.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import stat
import sys
import termios
from typing import NoReturn

SMALL_PIPE_SECONDS = 0.02


def _is_a_small_pipe() -> bool:
    """Whether stdin is a pipe with little data whose writer ends at once. Nothing is read."""
    poller = select.poll()
    poller.register(0, select.POLLHUP)
    if not stat.S_ISFIFO(os.fstat(0).st_mode) or not poller.poll(1000 * SMALL_PIPE_SECONDS):
        return False
    return int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder) <= 1 << 16


def _run(
    words: list[str], environment: dict[str, str], copy: int | None = None, skipped: int = 0
) -> NoReturn:
    """Runs the real command, on `copy` and then stdin, and drops `skipped` bytes of its output."""
    before = "" if copy is None else f"{{ cat <&{copy} && exec cat; }} 2> /dev/null | "
    after = f" | tail -c +{skipped + 1}" if skipped else ""
    status = f'exit "${{PIPESTATUS[{int(bool(before))}]}}"'
    # Only bash finds and starts a program just as bash does, such as a script without a #! line.
    line = f'{before}"$@"{after}; {status}' if before or after else 'exec "$@"'
    if copy is not None:
        os.set_inheritable(copy, True)
    os.execvpe("bash", ["bash", "--norc", "-p", "-c", line, "bash", *words], environment)


def _addresses_so_far() -> list[str] | None:
    """None if the stub before this one has never started, or runs its command."""
    line = b""
    while not line.endswith(b"\n") and (byte := os.read(0, 1)):
        line += byte
    return json.loads(line or b"null")  # type: ignore[no-any-return]


def _wait_for_the_call(listener: socket.socket, is_last: bool) -> socket.socket | None:
    """Accepts the deciding process. None if a later stub has ended, as after a failed redirect,
    or if the script has ended and removed our address."""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    if not is_last:
        poller.register(1, select.POLLERR)
    while not (ready := dict(poller.poll(100))) and os.path.exists(listener.getsockname()):
        pass
    return listener.accept()[0] if listener.fileno() in ready else None


def main() -> NoReturn:
    has_all_streams = True
    # Fill closed standard descriptors until the next exec, so that no socket gets 0, 1 or 2.
    while os.open(os.devnull, os.O_RDWR) <= 2:
        has_all_streams = False
    folder, site, position, pipefail, *words = sys.argv[1:]
    index, *names = position.split()
    is_first, is_last = index == "0", int(index) == len(names) - 1
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) == signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from unixmr.runtime.system.environment import given_environment

    environment = given_environment()
    if is_first:
        has_operands = any(os.path.isfile(word) for word in words[1:])
        addresses: list[str] | None = None if not has_operands and _is_a_small_pipe() else []
    else:
        addresses = _addresses_so_far()
    address, listener = f"{folder}/stub-{os.getpid()}", socket.socket(socket.AF_UNIX)
    try:
        if addresses is not None:
            listener.bind(address)
            listener.listen()
            addresses.append(address)
    except OSError:  # The script has ended, and this is a job in the background.
        addresses = None
    if not is_last:
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        with contextlib.suppress(BrokenPipeError):
            os.write(1, json.dumps(addresses).encode() + b"\n")
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if addresses is None:
        _run(words, environment)
    if is_last and not os.fork():
        listener.close()
        import site as site_packages

        site_packages.main()
        from unixmr.script.job_dispatch import lead

        lead(addresses, folder, int(site), pipefail == "pipefail")
    caller = _wait_for_the_call(listener, is_last)
    with contextlib.suppress(OSError):
        os.unlink(address)
    if not caller:
        _run(words, environment)
    socket.send_fds(caller, [b"."], [0, 1, 2])
    caller.sendall(json.dumps([words, environment, has_all_streams]).encode() + b"\n")
    text, fds, _, _ = socket.recv_fds(caller, 4096, 1)
    if (
        not text
    ):  # Its job was killed. Later commands must not take that for the end of their input.
        from unixmr.script.messages import end_the_script

        end_the_script(folder, "a pipeline's job was killed")
    status, skipped = json.loads(text)
    if status is None:
        _run(words, environment, next(iter(fds), None), skipped)
    os._exit(status)


if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    main()
