"""A folder and a shell in it, to drive the installed commands as a user does."""

import contextlib
import json
import os
import random
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from functools import cache, lru_cache
from pathlib import Path

from unixmr.journal.job_state import JobState
from unixmr.journal.journal import read_facts
from unixmr.journal.json_report import report_of
from unixmr.runtime.system.environment import locale_of

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
PYTHON = shlex.quote(sys.executable)

MAP = """awk '{ for (i = 1; i <= NF; i++) print $i "\\t1" }'"""
REDUCE = """#!/usr/bin/env python3
import itertools, sys
rows = (line.split(b"\\t") for line in sys.stdin.buffer)
for key, group in itertools.groupby(rows, lambda row: row[0]):
    sys.stdout.buffer.write(b"%s\\t%d\\n" % (key, sum(int(row[1]) for row in group)))
"""
COUNT = "-m map.sh -r reduce.py"


@cache
def system_python():
    """Users' scripts and hosts run the system's Python, and not that of our virtual environment."""
    python = shutil.which("python3", path="/usr/bin")
    probe = [python, "-c", "import ensurepip, sqlite3, ssl, sys; assert sys.version_info >= (3, 9)"]
    works = python and not subprocess.run(probe, capture_output=True).returncode
    return python if works else os.path.realpath(sys.executable)


def wait_for(condition):
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < 120, "it never happened"
        time.sleep(0.02 + min(waited / 10, 0.2))  # Some conditions start a process each time.
    return value


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def files_in(folder):
    return [Path(top, name) for top, _, names in os.walk(folder) for name in names]


def is_alive(pid):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", str(pid)], capture_output=True
    ).stdout.strip()
    return bool(state) and not state.startswith(b"Z")


def assert_same(got, expected):
    if got != expected:
        at = next((n for n, (a, b) in enumerate(zip(got, expected, strict=False)) if a != b), 0)
        near = slice(max(0, at - 50), at + 50)
        raise AssertionError(
            f"{len(got)} bytes, not {len(expected)}: {got[near]} for {expected[near]}"
        )


@lru_cache(maxsize=8)
def _text(lines, seed):
    rng = random.Random(seed)
    words = [f"{n:x}{'z' * (n % 7)}" for n in range(5000)]
    weights = [1 / n for n in range(1, 5001)]
    drawn = iter(rng.choices(words, weights, k=8 * lines))
    return "".join(" ".join(line) + "\n" for line in zip(*[drawn] * 8, strict=True))


@lru_cache(maxsize=8)
def _records(lines, seed):
    rng = random.Random(seed)
    return "".join(f"{rng.randbytes(5).hex()}\t{rng.randbytes(44).hex()}\n" for _ in range(lines))


@contextlib.contextmanager
def fork_server(modules, variables):
    """Gives bash functions of our commands' names, which start them through fork_server.py."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        client = [system_python(), "-I", "-S", f"{ROOT}/tests/fork_client.py", address]
        with subprocess.Popen(
            [sys.executable, ROOT / "tests/fork_server.py", str(listener.fileno()), *modules],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        ):
            listener.close()  # If the server fails, its clients then fail too, and do not hang.
            yield "".join(
                f'{command.name}() {{ {shlex.join([*client, str(command)])} "$@"; }}; '
                for command in BIN.glob("mr-*")
            )


class Desk:
    def __init__(self, root, functions=""):
        self.functions = functions  # See `fork_server`.
        self.root, self.dir, self.scratch = root, root / "desk", root / "scratch"
        for folder in (self.dir, self.scratch, root / "home"):
            folder.mkdir()
        self.door = root / "door/desk"  # Hosts do not see the desk at its own path.
        self.door.parent.mkdir()
        self.door.symlink_to(self.dir)
        (root / "python").mkdir()
        (root / "python/python3").symlink_to(system_python())
        self.env = {
            "PATH": f"{root}/python:{BIN}:{os.environ['PATH']}",
            "HOME": str(root / "home"),
            "TMPDIR": str(self.scratch),
        }
        self._started = []
        self.script("map.sh", f"exec {MAP}")
        self.write("reduce.py", REDUCE).chmod(0o755)

    def __truediv__(self, name):
        return self.dir / name

    def write(self, name, data):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    def script(self, name, body):
        """$DESK is this folder, on every host."""
        self.write(name, f"#!/bin/sh\nDESK={self.door}\n{body}\n").chmod(0o755)

    def gated(self, name, command="cat"):
        """A script that notes its host in NAME.began, and waits for the file `go`."""
        wait = 'until [ -e "$DESK/go" ]; do sleep 0.02; done'
        self.script(name, f'echo "$MR_HOST" >> "$DESK/{name}.began"\n{wait}\nexec {command}')

    def go(self):
        (self / "go").touch()

    def text(self, name, lines=20_000, seed=1):
        return self.write(name, _text(lines, seed))

    def records(self, name, lines=20_000, seed=1):
        return self.write(name, _records(lines, seed))

    def start(self, line):
        """The commands that the line itself names are forked, except after `command` or `exec`.
        Begin the line with `exec` to signal the command itself."""
        process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", self.functions + line],
            cwd=self.dir,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def finish(self, process, status=0):
        out, err = process.communicate(timeout=200)
        errors = err.decode(errors="replace")
        assert process.returncode == status, f"status {process.returncode}: {errors[-3000:]}"
        for ours in ("unixmr", "tests/fork_"):
            assert f'File "{ROOT}/{ours}' not in errors, errors
        return subprocess.CompletedProcess(process.args, status, out, errors)

    def run(self, line, status=0):
        return self.finish(self.start(line), status)

    def ok(self, line):
        return self.run(line).stdout

    def fails(self, line, status=1):
        return self.run(line, status).stderr

    def refuses(self, line):
        return self.fails(line, 2)

    def same(self, line, pipeline):
        # Whether a stage before `head` meets SIGPIPE is a matter of timing.
        forgive_sigpipe = "trap '[ $? != 141 ] || exit 0' EXIT"
        in_plain_order = "export LC_ALL=C; " if locale_of(self.env) else ""
        expected = self.ok(f"{forgive_sigpipe}; {in_plain_order}{pipeline}")
        assert expected
        assert_same(self.ok(line), expected)

    def word_count(self, files):
        return self.ok(f"cat {files} | ./map.sh | LC_ALL=C sort | ./reduce.py")

    def report(self, name="r.json"):
        return json.loads((self / name).read_text())

    def last_job(self):
        """As `mr-status --json last` gives it. Tests poll this, and a process each time is dear."""
        for path in sorted(self.root.glob("home/.local/state/unixmr/jobs/*.journal"))[-1:]:
            with open(path, "rb") as file:
                return report_of(JobState(read_facts(file)))
        return {"tasks": [], "hosts": []}

    def completed(self, kind):
        return [
            t for t in self.last_job()["tasks"] if (t["kind"], t["state"]) == (kind, "completed")
        ]

    def close(self):
        for process in self._started:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
