"""Proves which hosts hold the master's files."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.file_versions import FileVersion, digest_of
from unixmr.runtime.system.disk import SLOWEST_DISK
from unixmr.runtime.system.threads import Background
from unixmr.runtime.worker.requests import DigestFiles, FindPossibleCopies
from unixmr.transports.connection import Connection, LiveHost, ask_all

ANSWER_SECONDS = 30

# For each path: the hosts that have a copy, and the version of each copy.
Holders = dict[str, dict[str, FileVersion]]


def find_holders(files: Sequence[InputFile], members: list[LiveHost]) -> Holders:
    ours = {
        file.path: file.version
        for file in files
        if file.version and file.label != "-" and not file.at_url
    }
    if not ours or not members:
        return {}
    seconds = ANSWER_SECONDS + len(ours) / 50
    holders: Holders = defaultdict(dict)
    doubtful: dict[str, dict[str, FileVersion]] = defaultdict(dict)
    for host, found in ask_all(members, lambda c: c.ask(FindPossibleCopies(ours), seconds)).items():
        for path, version in found.items():
            # An mtime in whole seconds was set by hand or by tar, so equal ones prove little.
            if version.mtime == ours[path].mtime and version.mtime % 10**9:
                holders[path][host] = version
            else:
                doubtful[host][path] = version

    def their_digests(connection: Connection) -> dict[str, str]:
        sizes = {path: version.size for path, version in doubtful[connection.name].items()}
        return connection.ask(
            DigestFiles(sizes), ANSWER_SECONDS + sum(sizes.values()) / SLOWEST_DISK
        )

    doubted = [member for member in members if member.name in doubtful]
    theirs = Background(lambda: ask_all(doubted, their_digests))
    paths = {path for versions in doubtful.values() for path in versions}
    digests = {}
    for path in paths:
        with contextlib.suppress(OSError):  # It may have been rotated, and then has no holder.
            digests[path] = digest_of(path, ours[path].size)
    for host, answers in theirs.result().items():
        for path in (path for path, digest in answers.items() if digest == digests.get(path)):
            holders[path][host] = doubtful[host][path]
    return holders
