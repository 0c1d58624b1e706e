"""While gzip or logrotate compresses a file, a listing has both the file and its archive."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from unixmr.runtime.sources.formats import codec_by_ending
from unixmr.runtime.sources.glob_expansion import ListedFile
from unixmr.runtime.system.disk import opened

QUIET_SECONDS = 2.5  # An archive unchanged for so long beside its original is finished.
PATIENCE = 30.0


def _is_being_written(archive: str, original: str, is_listed: bool) -> bool:
    info, changed = os.stat(archive), os.stat(original).st_mtime
    # gzip and its like give a finished archive the time of its original.
    is_fresh = abs(time.time() - info.st_ctime) < QUIET_SECONDS and changed <= info.st_ctime
    return is_fresh and (is_listed or info.st_mtime != changed)


def _lacks_its_end(archive: str) -> bool:
    """Whether it is visibly unfinished. A threaded compressor may write nothing for long."""
    with opened(archive) as fd:
        size = os.fstat(fd).st_size
        end = os.pread(fd, 64, max(0, size - 64)).rstrip(b"\0")
    return not size or (codec_by_ending(archive) == "xz" and not end.endswith(b"YZ"))


def once_compressed(
    list_all: Callable[[], list[list[ListedFile] | None]],
) -> list[list[ListedFile] | None]:
    """Lists once the compressor has removed the original. If that is slow, omits the archive."""
    deadline = time.monotonic() + PATIENCE
    while True:
        listings = list_all()
        labels = {listed.label for listing in listings for listed in listing or ()}
        originals = {name: name.rpartition(".")[0] for name in filter(codec_by_ending, labels)}
        originals = {
            name: original for name, original in originals.items() if os.path.isfile(original)
        }
        unfinished = {name for name in originals if os.path.isfile(name) and _lacks_its_end(name)}
        # If the original is not among the inputs, its lines can come only from the archive.
        needless = {name for name in unfinished if originals[name] in labels}
        awaited = {
            name
            for name in originals.keys() - needless
            if _is_being_written(name, originals[name], originals[name] in labels)
        }
        awaited |= {name for name in unfinished - needless if os.path.getsize(name)}
        if not awaited or time.monotonic() > deadline:
            left_out = needless | {name for name in awaited if originals[name] in labels}
            return [
                listing and [listed for listed in listing if listed.label not in left_out]
                for listing in listings
            ]
        time.sleep(0.1)
