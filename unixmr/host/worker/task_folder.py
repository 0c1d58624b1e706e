"""The folder that tasks run in, with the job's scripts and side files."""

from __future__ import annotations

import filecmp
import os
import shutil
from typing import NamedTuple

from unixmr.host.commands.scripts import is_script
from unixmr.host.protocol import MASTER, GetFiles
from unixmr.host.system.disk import write_file
from unixmr.host.wire.exchange import Exchange
from unixmr.host.wire.network import Network


class ShippedFile(NamedTuple):
    name: str
    path: str  # On the master.
    mode: int


def fill(folder: str, files: list[ShippedFile], network: Network, on_master: bool) -> None:
    paths = [os.path.join(folder, file.name) for file in files]
    for path in paths:
        os.makedirs(os.path.dirname(path), exist_ok=True)

    def receive(exchange: Exchange) -> None:
        exchange.send(GetFiles())
        for path, file in zip(paths, files):
            write_file(path, exchange.receive_body(), mode=file.mode & 0o777 | 0o600)

    if on_master:
        for path, file in zip(paths, files):
            if file.mode == os.stat(file.path).st_mode or not is_script(file.path):
                os.symlink(file.path, path)
            else:
                os.chmod(shutil.copyfile(file.path, path), file.mode & 0o777)
    elif files:
        network.call(MASTER, receive, size=0)


def still_moved(moved: dict[str, str], folder: str) -> dict[str, str]:
    """A script that is here at its own path runs there, beside whatever it needs."""

    def is_here(word: str, name: str) -> bool:
        if not (os.path.isabs(word) and os.path.isfile(word) and os.access(word, os.R_OK)):
            return False
        return filecmp.cmp(word, os.path.join(folder, name), shallow=False)

    return {word: name for word, name in moved.items() if not is_here(word, name)}
