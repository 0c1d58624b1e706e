"""What the master asks a host about files, before and after tasks."""

import contextlib
import os
from typing import Any

from unixmr.errors import DataError
from unixmr.inputs.archives import CODECS, can_unpack
from unixmr.inputs.cutting import cut_file
from unixmr.inputs.discovery import InputFile, NoMatch, find
from unixmr.inputs.framing import Framing
from unixmr.inputs.pieces import Piece, lines_before
from unixmr.inputs.stamps import Stamp, digest_of, stamp_of
from unixmr.system.disk import unique_name, write_file
from unixmr.text import quoted


def find_own(pattern: str, output: str | None, max_age: float | None) -> list[InputFile] | None:
    """None if nothing matches, however old."""
    try:
        files = find(pattern, output)
    except NoMatch:
        return None
    for file in files:
        if file.kind != "file":
            raise DataError(
                f"{quoted(file.label)} is not a plain file of known size; copy it to one"
            )
    return [file for file in files if file.is_newer_than(max_age)] if files else None


def cut_own(files: list[Any], size: int, framing: list[Any], host: str) -> list[Piece]:
    return [
        piece
        for file in files
        for piece in cut_file(InputFile.from_json(file), size, Framing(*framing), host)
    ]


def lookalikes(files: list[Any]) -> dict[str, Stamp]:
    """Of the master's files, those that have the same size and sampled blocks here."""
    found = {}
    for path, size, samples in files:
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and os.path.getsize(path) == size:
                stamp = stamp_of(path)
                if (stamp.size, stamp.samples) == (size, samples):
                    found[path] = stamp
    return found


def digests(files: list[Any]) -> dict[str, str]:
    found = {}
    for path, size in files:
        with contextlib.suppress(OSError):
            found[path] = digest_of(path, size)
    return found


def count_lines(path: str, stamp: list[int], offsets: list[int]) -> list[int]:
    return lines_before(path, Stamp(*stamp), offsets)


def codecs() -> list[str]:
    return list(filter(can_unpack, CODECS.values()))


def sign_beside(path: str) -> str | None:
    """If the master's freshly made file is here, leaves a file beside it for the master to find."""
    with contextlib.suppress(OSError):
        if os.path.exists(path):
            name = unique_name()
            write_file(os.path.join(os.path.dirname(path), name), [b"\n"], sync=True)
            return name
    return None
