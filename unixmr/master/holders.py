"""Proves which hosts hold the master's files."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.stamps import Stamp, digest_of
from unixmr.runtime.system.disk import SLOWEST_DISK
from unixmr.runtime.system.threads import Background
from unixmr.runtime.worker.questions import DigestFiles, FindPossibleCopies
from unixmr.transports.connection import Connection, Member, ask_all

ANSWER_SECONDS = 30

Holders = dict[
    str, dict[str, Stamp]
]  # For each path: its holders, and the stamp of each one's copy.


def find_holders(files: Sequence[InputFile], members: list[Member]) -> Holders:
    ours = {file.path: file.stamp for file in files if file.stamp and file.label != "-"}
    if not ours or not members:
        return {}
    seconds = ANSWER_SECONDS + len(ours) / 50
    holders: Holders = defaultdict(dict)
    doubtful: dict[str, dict[str, Stamp]] = defaultdict(dict)
    for host, found in ask_all(members, lambda c: c.ask(FindPossibleCopies(ours), seconds)).items():
        for path, stamp in found.items():
            # A time in whole seconds has been set by hand or by tar, and proves little.
            if stamp.mtime == ours[path].mtime and stamp.mtime % 10**9:
                holders[path][host] = stamp
            else:
                doubtful[host][path] = stamp

    def their_digests(connection: Connection) -> dict[str, str]:
        sizes = {path: stamp.size for path, stamp in doubtful[connection.name].items()}
        return connection.ask(
            DigestFiles(sizes), ANSWER_SECONDS + sum(sizes.values()) / SLOWEST_DISK
        )

    doubted = [member for member in members if member.name in doubtful]
    theirs = Background(lambda: ask_all(doubted, their_digests))
    paths = {path for stamps in doubtful.values() for path in stamps}
    digests = {}
    for path in paths:
        with contextlib.suppress(OSError):  # It may have been rotated, and then has no holder.
            digests[path] = digest_of(path, ours[path].size)
    for host, answers in theirs.result().items():
        for path in (path for path, digest in answers.items() if digest == digests.get(path)):
            holders[path][host] = doubtful[host][path]
    return holders
