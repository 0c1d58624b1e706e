"""What the master asks a host about files, before and after tasks."""

import contextlib
import os
from typing import Any

from unixmr.errors import DataError
from unixmr.inputs import readings as checks
from unixmr.inputs.archives import can_unpack
from unixmr.inputs.cutting import cut_file
from unixmr.inputs.discovery import InputFile, find_each
from unixmr.inputs.formats import CODECS
from unixmr.inputs.framing import Framing
from unixmr.inputs.pieces import Piece, lines_before
from unixmr.inputs.stamps import Changed, PlannedFile, Stamp, digest_of, stamp_of
from unixmr.system.disk import unique_name, write_file
from unixmr.text import quoted


def find_own(
    patterns: list[str], output: str | None, max_age: float | None
) -> list[list[InputFile] | None]:
    """For each pattern its files, or None if nothing matches, however old."""
    found = find_each(patterns, output)
    for file in (file for files in found for file in files or ()):
        if file.kind != "file":
            raise DataError(
                f"{quoted(file.label)} is not a plain file of known size; copy it to one"
            )
    return [[f for f in files if f.is_newer_than(max_age)] if files else None for files in found]


def holds(file: list[Any]) -> bool:
    """Whether the file here starts with the bytes that its stamp describes."""
    other = InputFile.from_json(file)
    assert other.stamp
    with contextlib.suppress(Changed), PlannedFile(other.path, other.stamp, "") as planned:
        planned.check()
        return True
    return False


def verify(readings: list[Any]) -> None:
    checks.verify((Piece.from_json(piece), checks.Reading(*read)) for piece, read in readings)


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
    return list(filter(can_unpack, CODECS))


def sign_beside(path: str) -> str | None:
    """If the master's freshly made file is here, leaves a file beside it for the master to find."""
    with contextlib.suppress(OSError):
        if os.path.exists(path):
            name = unique_name()
            write_file(os.path.join(os.path.dirname(path), name), [b"\n"], sync=True)
            return name
    return None
