"""Turns a shell on a host into a worker, with nothing installed there."""

import math
import os
import re
import shlex
import threading
import zlib
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import xxhash

import unixmr
from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import Error
from unixmr.runtime.system.disk import unique_name
from unixmr.runtime.text import printable
from unixmr.transports.shell import NoPython, Refused, Shell, failure_from

PYTHONS = ["python3", *(f"python3.{minor}" for minor in range(20, 8, -1))]
TOO_OLD = 97
MAX_NOISE = 1 << 20


class Bundle(NamedTuple):
    name: str
    files: dict[str, bytes]


_making = threading.Lock()


@cache
def _bundle() -> Bundle:
    root = os.path.dirname(os.path.dirname(unixmr.__file__))
    files = {"unixmr/__init__.py": b""}
    for folder, _, names in sorted(os.walk(os.path.join(root, "unixmr", "runtime"))):
        for path in (os.path.join(folder, name) for name in sorted(names)):
            if path.endswith((".py", ".so")):
                with open(path, "rb") as file:
                    files[os.path.relpath(path, root)] = file.read()
    content = b"\0".join(b"%s\0%s" % (name.encode(), data) for name, data in files.items())
    return Bundle(xxhash.xxh3_128_hexdigest(content), files)


@cache
def _packed() -> bytes:
    return zlib.compress(Codec[dict[str, bytes]](dict[str, bytes]).dumps(_bundle().files), 3)


@cache
def _boot_line(patience: int, is_shared: bool) -> bytes:
    name, files = _bundle()
    checksums = {path: zlib.crc32(content) for path, content in files.items()}
    source = files["unixmr/runtime/worker/boot.py"].decode()
    source += f"\nboot({name!r}, {checksums!r}, {patience}, {is_shared})\n"
    return source.encode().hex().encode() + b"\n"


def bundled_source() -> Bundle:
    with _making:
        return _bundle()


def _next(shell: Shell, size: int, noise: bytes = b"") -> bytes:
    try:
        if data := shell.recv(size):
            return data
    except OSError:
        pass
    said = "".join(f": {printable(line, 200)}" for line in noise.strip().splitlines()[-1:])
    raise failure_from(shell.complaint(), f"its shell ended before Python started{said}")


class Login:
    """Whatever it starts on the host gives up once the master has been silent for `patience`."""

    def __init__(
        self,
        python: str | None,
        patience: float,
        on_answer: Callable[[], None],
        is_shared: bool = False,
    ) -> None:
        """`on_answer` is called when the host's shell first answers. A login that `is_shared`
        starts a multiplexer in place of a worker."""
        self._on_answer, self._is_shared = on_answer, is_shared
        self._python, self._patience = python, math.ceil(min(patience, 1e6))
        self._marker = unique_name()
        self._script_is_sent = False

    def _script(self) -> str:
        """The sh script that starts Python. It is one command, so sh reads all of it before running
        it. Nothing more is sent until Python has answered."""
        code = (
            f"import os,signal,sys;sys.version_info<(3,9) and sys.exit({TOO_OLD});"
            f"signal.signal(14,signal.SIG_DFL);signal.alarm({self._patience});"
            "os.write(1,sys.argv[2].encode()+bytes([43]));"
            "exec(bytes.fromhex(sys.stdin.buffer.readline().decode()))"
        )
        names, python = " ".join(PYTHONS), self._python
        if python:
            is_in_home = python.startswith("~/")
            names = '"$HOME"' + shlex.quote(python[1:]) if is_in_home else shlex.quote(python)
        return (
            f'{{ v=; for p in {names}; do command -v "$p" >/dev/null || continue;'
            f' "$p" -I -S -X utf8 -c "{code}" unixmr-worker {self._marker};'
            # Python 2 does not know -I, and exits with 2.
            f' case $? in {TOO_OLD}|2) v=$("$p" -V 2>&1) ;; 126|127) ;; *) exit ;; esac; done;'
            f' printf %s- {self._marker}; echo "$v"; exit; }}'
        )

    def as_command(self) -> str:
        """A command for any login shell. Sent on stdin, a cut-off script would hang sh for ever."""
        if re.search(r"[^ -~]|['!\\]", self._script()):  # Shells differ in how they quote these.
            return "sh"
        self._script_is_sent = True
        return f"sh -c '{self._script()}'"

    def finish(self, shell: Shell) -> None:
        if not self._script_is_sent:
            shell.sendall(os.fsencode(self._script() + "\n"))
        noise = b""  # This collects what the login's rc files print.
        while not (found := re.search(self._marker.encode() + b"(?s:.)", noise)):
            noise += _next(shell, 1 << 16, noise)
            if len(noise) > MAX_NOISE:
                raise Refused("its login prints without end")
        answer = found[0][-1:]
        self._on_answer()
        if answer not in (b"+", b"-"):
            raise Refused(
                "its shell echoes what it is sent; the command must not allocate a terminal"
            )
        if answer == b"-":
            version = noise[found.end() :]
            while b"\n" not in version and len(version) < 200 and (more := shell.recv(200)):
                version += more
            wanted = self._python or "python3 or python3.N"
            only = f", only {printable(version.strip(), 60)}" if version.strip() else ""
            raise NoPython(
                f"it has no Python 3.9 or later as {wanted}{only}; name one with python=PATH in"
                " the hosts file"
            )
        with _making:
            line = _boot_line(self._patience, self._is_shared)
        shell.sendall(line)
        if (answer := _next(shell, 1)) == b"?":
            with _making:
                packed = _packed()
            shell.sendall(b"%d\n%s" % (len(packed), packed))
            answer = _next(shell, 1)
        if answer != b"!":
            raise Error("its reply was garbled")
