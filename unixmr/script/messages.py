"""How the processes of a script's jobs call its master, at a socket in its private folder."""

import json
import os
import signal
import socket
from typing import NoReturn


def call(folder: str, *request: object) -> socket.socket:
    """ScriptSession._serve lists the requests."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(f"{folder}/master")
    connection.sendall(json.dumps(request).encode() + b"\n")
    return connection


def end_the_script(folder: str, message: str) -> NoReturn:
    """Has the master kill the script. Exiting first would close a pipe as if it were complete."""
    try:
        call(folder, "end", message).recv(1)
    finally:
        os.kill(os.getpid(), signal.SIGKILL)
    raise AssertionError
