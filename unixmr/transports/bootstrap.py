"""Turns a shell on a host into a worker, with nothing installed there."""

import json
import os
import shlex
import threading
import zlib
from functools import cache
from typing import NamedTuple

import xxhash

import unixmr
from unixmr.errors import Error
from unixmr.system.disk import unique_name
from unixmr.text import printable, to_json
from unixmr.transports.shell import Refused, Shell, failure_from

PACKAGES = ("system", "records", "sorting", "inputs", "stages", "wire", "worker", "hadoop", "spark")
PYTHONS = ["python3", *(f"python3.{minor}" for minor in range(20, 9, -1))]
TOO_OLD = 97
MAX_NOISE = 1 << 20


class Bundle(NamedTuple):
    name: str
    files: dict[str, bytes]


_making = threading.Lock()


@cache
def _bundle() -> Bundle:
    root = os.path.dirname(unixmr.__file__)
    files = {}
    for package in ("", *PACKAGES):
        for name in sorted(os.listdir(os.path.join(root, package))):
            if name.endswith((".py", ".so")):
                with open(os.path.join(root, package, name), "rb") as file:
                    files[os.path.join("unixmr", package, name)] = file.read()
    return Bundle(
        xxhash.xxh3_128_hexdigest(
            b"\0".join(b"%s\0%s" % (n.encode(), f) for n, f in files.items())
        ),
        files,
    )


@cache
def _packed() -> bytes:
    return zlib.compress(
        json.dumps({n: to_json(f) for n, f in _bundle().files.items()}).encode(), 3
    )


@cache
def _boot_line() -> bytes:
    name, files = _bundle()
    checksums = {path: zlib.crc32(content) for path, content in files.items()}
    source = files["unixmr/worker/boot.py"].decode() + f"\nboot({name!r}, {checksums!r})\n"
    return source.encode().hex().encode() + b"\n"


def bundled_source() -> Bundle:
    with _making:
        return _bundle()


def _script(python: str | None, marker: str) -> bytes:
    """For sh, whatever the login shell is. It is one command, so sh has read it all before it
    runs it, and nothing more is sent until Python has answered."""
    code = (
        f"import os,sys;sys.version_info<(3,10) and sys.exit({TOO_OLD});"
        f"os.write(1,b'{marker}'+b'+');exec(bytes.fromhex(sys.stdin.buffer.readline().decode()))"
    )
    names = " ".join(PYTHONS)
    if python:
        names = (
            '"$HOME"' + shlex.quote(python[1:]) if python.startswith("~/") else shlex.quote(python)
        )
    return os.fsencode(
        f'{{ for p in {names}; do command -v "$p" >/dev/null || continue;'
        f' "$p" -I -S -X utf8 -c {shlex.quote(code)} unixmr-worker;'
        f" case $? in {TOO_OLD}|126|127) ;; *) exit ;; esac; done; printf %s- {marker}; exit; }}\n"
    )


def _next(shell: Shell, size: int, noise: bytes = b"") -> bytes:
    try:
        if data := shell.recv(size):
            return data
    except OSError:
        pass
    said = "".join(f": {printable(line, 200)}" for line in noise.strip().splitlines()[-1:])
    raise failure_from(shell.complaint(), f"its shell ended before Python started{said}")


def start_worker(shell: Shell, python: str | None) -> None:
    marker = unique_name()
    shell.sendall(_script(python, marker))
    noise = b""  # From rc files.
    while not (answer := noise.partition(marker.encode())[2][:1]):
        noise += _next(shell, 1 << 16, noise)
        if len(noise) > MAX_NOISE:
            raise Refused("its login prints without end")
    if answer not in (b"+", b"-"):
        raise Refused("its shell echoes what it is sent; the command must not allocate a terminal")
    if answer == b"-":
        wanted = python or "python3 or python3.N"
        raise Refused(
            f"it has no Python 3.10 or later as {wanted}; name one with python=PATH in the hosts file"
        )
    with _making:
        line = _boot_line()
    shell.sendall(line)
    if (answer := _next(shell, 1)) == b"?":
        with _making:
            packed = _packed()
        shell.sendall(b"%d\n%s" % (len(packed), packed))
        answer = _next(shell, 1)
    if answer != b"!":
        raise Error("its reply was garbled")
