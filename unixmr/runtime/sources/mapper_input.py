"""What a mapper reads of a piece, beyond its plain bytes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from unixmr.runtime.sources.input_ranges import Piece
from unixmr.runtime.system.pipes import CHUNK

LARGEST_SHARED = 4 << 20


def name_before_lines(piece: Piece) -> bytes:
    """The prefix for --with-filename and --tag. A tab or newline in the name is escaped."""
    name = piece.label if piece.host in ("", ":") else f"{piece.host}:{piece.label}"
    name = name if piece.label else piece.host
    return os.fsencode(name).replace(b"\t", rb"\t").replace(b"\n", rb"\n") + b"\t"


def with_filename(chunks: Iterable[bytes], piece: Piece) -> Iterator[bytes]:
    name, is_at_a_start = name_before_lines(piece), True
    for chunk in filter(None, chunks):
        named = chunk[:-1].replace(b"\n", b"\n" + name) + chunk[-1:]
        yield name + named if is_at_a_start else named
        is_at_a_start = chunk.endswith(b"\n")


class GroupedFile(NamedTuple):
    ordinal: int  # Its index among the pieces of its task.
    chunks: Iterable[bytes]
    may_share: bool


def looked_at(ordinal: int, content: Iterable[bytes]) -> GroupedFile:
    """Only a small file without NULs may share a mapper: after a NUL, grep prints no more."""
    rest, start, size = iter(content), [], 0
    for chunk in rest:
        start.append(chunk)
        if (size := size + len(chunk)) > LARGEST_SHARED or b"\0" in chunk:
            return GroupedFile(ordinal, chain(start, rest), False)
    return GroupedFile(ordinal, start, True)


def coalesced(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Joins small chunks, so that the mapper is not woken once for each small file."""
    held, size = [], 0
    for chunk in chunks:
        held.append(chunk)
        if (size := size + len(chunk)) >= CHUNK:
            yield b"".join(held)
            held, size = [], 0
    if held:
        yield b"".join(held)


def path_for_copy(piece: Piece, folder: str) -> str:
    """A path in `folder` with the file's own name, by which a program may tell its kind."""
    name = os.path.basename(piece.label)
    return os.path.join(folder, name if name.strip("-.") else "stdin")
