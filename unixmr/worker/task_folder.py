"""The folder that tasks run in, with the job's scripts and side files."""

import filecmp
import os
import shutil
from collections.abc import Iterable
from typing import Any

from unixmr.stages.scripts import is_script
from unixmr.system.disk import write_file
from unixmr.system.scratch import JobFolder
from unixmr.wire.exchange import Exchange
from unixmr.wire.network import MASTER, Network


def _paths(folder: str, names: Iterable[str]) -> Iterable[str]:
    for name in names:
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        yield path


def fill(job: JobFolder, files: list[Any], network: Network, on_master: bool) -> str:
    """`files` are the name, the path on the master and the mode of each."""
    folder = job.temp.new_path()
    os.mkdir(folder)

    def receive(exchange: Exchange) -> None:
        exchange.send({"op": "files"})
        for path, (_, _, mode) in zip(
            _paths(folder, (file[0] for file in files)), files, strict=True
        ):
            write_file(path, exchange.receive_body(), mode=mode & 0o777 | 0o600)

    if on_master:
        for path, file in zip(_paths(folder, (file[0] for file in files)), files, strict=True):
            if file[2] == os.stat(file[1]).st_mode or not is_script(file[1]):
                os.symlink(file[1], path)
            else:
                os.chmod(shutil.copyfile(file[1], path), file[2] & 0o777)
    elif files:
        network.call(MASTER, receive, size=0)
    return folder


def still_moved(moved: dict[str, str], folder: str) -> dict[str, str]:
    """A script that is here at its own path runs there, beside whatever it needs."""

    def is_here(word: str, name: str) -> bool:
        if not (os.path.isabs(word) and os.path.isfile(word) and os.access(word, os.R_OK)):
            return False
        return filecmp.cmp(word, os.path.join(folder, name), shallow=False)

    return {word: name for word, name in moved.items() if not is_here(word, name)}
