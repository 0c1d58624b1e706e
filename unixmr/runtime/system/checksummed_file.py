"""Small files with a format version and a checksum, for data that is safe to lose."""

from __future__ import annotations

import zlib

from unixmr.runtime.system.disk import renamed_into_place, write_file


def _head(format: str, content: bytes) -> bytes:
    return b"%s %08x" % (format.encode(), zlib.crc32(content))


def write_checksummed(path: str, format: str, content: bytes) -> None:
    """It appears whole or not at all. It is not synced: after a crash it may count as missing."""
    with renamed_into_place(path) as draft:
        write_file(draft, [_head(format, content), b"\n", content], mode=0o600)


def read_checksummed(path: str, format: str) -> bytes | None:
    """None if it is missing, damaged or of another version."""
    try:
        with open(path, "rb") as file:
            head, _, content = file.read().partition(b"\n")
    except OSError:
        return None
    return content if head == _head(format, content) else None
