"""Proves which hosts hold the master's files, and which see its output folder."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from unixmr.errors import Error
from unixmr.inputs.discovery import InputFile
from unixmr.inputs.stamps import Stamp, digest_of
from unixmr.master.connection import Connection
from unixmr.system.disk import remove, unique_name, write_file
from unixmr.system.threads import Background

T = TypeVar("T")

ANSWER_SECONDS = 30
SLOWEST_DISK = 20e6  # bytes a second


def ask_all(connections: Iterable[Connection], ask: Callable[[Connection], T]) -> dict[str, T]:
    """The answers of those that gave one."""
    asked = {connection.name: Background(ask, connection) for connection in connections}
    answers = {}
    for name, answer in asked.items():
        with contextlib.suppress(Error):
            answers[name] = answer.result()
    return answers


def find_holders(
    files: list[InputFile], connections: list[Connection]
) -> dict[str, dict[str, Stamp]]:
    """For each path, its holders and the stamp of each one's copy."""
    ours = {file.path: file.stamp for file in files if file.stamp and file.label != "-"}
    if not ours or not connections:
        return {}
    listed = [(path, stamp.size, stamp.samples) for path, stamp in ours.items()]
    seconds = ANSWER_SECONDS + len(listed) / 50
    holders: dict[str, dict[str, Stamp]] = defaultdict(dict)
    doubtful: dict[str, dict[str, Stamp]] = defaultdict(dict)
    for host, found in ask_all(
        connections, lambda c: c.ask("lookalikes", seconds, files=listed)
    ).items():
        for path, stamp in ((path, Stamp(*data)) for path, data in found.items()):
            # A time in whole seconds has been set by hand or by tar, and proves little.
            if stamp.mtime == ours[path].mtime and stamp.mtime % 10**9:
                holders[path][host] = stamp
            else:
                doubtful[host][path] = stamp

    def their_digests(connection: Connection) -> dict[str, str]:
        sized = [(path, stamp.size) for path, stamp in doubtful[connection.name].items()]
        seconds = ANSWER_SECONDS + sum(size for _, size in sized) / SLOWEST_DISK
        return dict(connection.ask("digests", seconds, files=sized))

    theirs = Background(ask_all, [c for c in connections if c.name in doubtful], their_digests)
    paths = {path for stamps in doubtful.values() for path in stamps}
    digests = {path: digest_of(path, ours[path].size) for path in paths}
    for host, answers in theirs.result().items():
        for path in (path for path, digest in answers.items() if digest == digests[path]):
            holders[path][host] = doubtful[host][path]
    return holders


def shares_folder(connection: Connection, folder: str) -> bool:
    """Each side must see a file that the other has just made."""
    token = os.path.join(folder, unique_name())
    try:
        write_file(token, [b"\n"])
        name = connection.ask("sign", ANSWER_SECONDS, path=token)
        return bool(name) and os.path.exists(os.path.join(folder, os.path.basename(name)))
    except Error:
        return False
    finally:
        remove(token)
