"""Looks at the start of the input for what keeps grep and jq from being spread.

Tasks would find it too, but by then a pipe cannot be read again.
"""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence

from unixmr.host.errors import Doubt, Error
from unixmr.host.inputs.cutting import read_input
from unixmr.host.inputs.discovery import InputFile
from unixmr.host.records.lines import start_of
from unixmr.host.specs import Stage

FIRST_LOOK = 1 << 20
JSON_LINES = 100


def first_bytes(chunks: Iterable[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """A stream's first bytes, and the whole stream."""
    taken, whole = start_of(chunks, FIRST_LOOK)
    return b"".join(taken), whole


def first_bytes_of_files(files: Iterable[InputFile]) -> bytes:
    """Only of those that can be read again."""
    with contextlib.suppress(Error, OSError):
        lines = map(read_input, itertools.takewhile(lambda file: file.stamp, files))
        return first_bytes(itertools.chain.from_iterable(lines))[0]
    return b""


def doubts_of(stages: Sequence[Stage]) -> set[Doubt]:
    return {mapper.doubt for stage in stages for mapper in stage.mappers if mapper.doubt}


def _is_json_lines(start: bytes) -> bool:
    lines = start.split(b"\n")
    if len(start) >= FIRST_LOOK:
        lines.pop()  # It may be cut short.
    try:
        for line in filter(bytes.strip, lines[:JSON_LINES]):
            json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def doubt_proved_by(start: bytes, stages: Sequence[Stage]) -> Doubt:
    first = stages[0].mappers[0] if stages[0].mappers else None
    drops_nuls = first and first.line.startswith("tr ") and "\\0" in first.line
    if "nul" in doubts_of(stages) and b"\0" in start and not drops_nuls:
        return "nul"
    return "json" if first and first.doubt == "json" and not _is_json_lines(start) else ""
