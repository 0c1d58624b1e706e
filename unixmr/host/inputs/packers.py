"""While gzip or logrotate packs a file, a listing has both it and its archive."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from unixmr.host.inputs.formats import codec_by_ending
from unixmr.host.inputs.listing import Listed

QUIET_SECONDS = 2.5  # An archive that has rested so long beside its original is meant to be there.
PATIENCE = 30.0


def _unfinished(listings: list[list[Listed] | None]) -> set[str]:
    labels = {listed.label for listing in listings for listed in listing or ()}
    found = set()
    for archive in filter(codec_by_ending, labels):
        if (original := archive.rpartition(".")[0]) in labels:
            written = os.stat(archive).st_ctime
            if 0 <= time.time() - written < QUIET_SECONDS and os.stat(original).st_mtime <= written:
                found.add(archive)
    return found


def once_packed(list_all: Callable[[], list[list[Listed] | None]]) -> list[list[Listed] | None]:
    """Waits for the packer to remove the original. If that takes long, the original is read."""
    deadline = time.monotonic() + PATIENCE
    while unfinished := _unfinished(listings := list_all()):
        if time.monotonic() > deadline:
            return [
                listing and [listed for listed in listing if listed.label not in unfinished]
                for listing in listings
            ]
        time.sleep(0.1)
    return listings
