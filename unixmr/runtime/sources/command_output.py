"""Runs --input-command on this host, as `ssh HOST COMMAND` would."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator

from unixmr.runtime.errors import ON_WARNING, BadInput, CommandFailed
from unixmr.runtime.sources.input_ranges import CommandOutput
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.environment import given_environment
from unixmr.runtime.system.pipes import enlarge, read_chunks
from unixmr.runtime.system.threads import Background
from unixmr.runtime.text import host_text, printable

STDERR_KEPT = 2000
LINGER_SECONDS = 0.2  # A daemon that the command has started may hold its stderr open for ever.


def read_output(command: CommandOutput) -> Iterator[bytes]:
    """Raises after the last chunk if the command fails. A reader that leaves ends the command."""
    children, said = Children(), bytearray()
    argv = [shutil.which("bash") or "/bin/sh", "-c", command.line]
    streams = (subprocess.DEVNULL, subprocess.PIPE, subprocess.PIPE)
    process = children.start(argv, streams, ".", given_environment() | {"MR_HOST": command.host})
    assert process.stdout and process.stderr

    def listen() -> None:
        assert process.stderr
        for chunk in read_chunks(process.stderr.fileno()):
            said[:] = (said + chunk)[-STDERR_KEPT:]

    listener = Background(listen)
    try:
        enlarge(process.stdout.fileno())
        yield from read_chunks(process.stdout.fileno())
        status = process.wait()
    finally:
        children.kill(process)
    listener.wait(LINGER_SECONDS)
    last_words = [printable(line, 300) for line in bytes(said).splitlines()[-5:]]
    if status and status not in command.ok_statuses:
        raise BadInput(
            ": ".join([str(CommandFailed("the input command", status)), *last_words[-1:]])
        )
    for line in last_words:
        ON_WARNING.get()(f"the input command on {host_text(command.host)} says: {line}")
