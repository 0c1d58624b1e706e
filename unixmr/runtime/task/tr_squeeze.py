"""Makes `tr -cs A-Za-z '\\n'` exact across a cut.

In one stream, non-letters at a line's start are squeezed into the newline before them. A tr that
starts at that line would print an empty line, so we drop those bytes from the split.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile

from unixmr.runtime.snapshot_spec import ParsedCommand
from unixmr.runtime.system.children import printed_by

_ALL_BYTES = bytes(range(256))


def squeezed_bytes(pipeline: list[ParsedCommand], variables: Mapping[str, str]) -> bytes:
    """The bytes that the leading tr commands squeeze into newlines, found by running them."""
    translations = []
    for parsed in pipeline:
        words = [word.text or "" for word in parsed.words if word.role != "assignment"]
        options = list(takewhile(lambda word: re.fullmatch("-[cCst]+", word), words[1:]))
        flags, sets = "".join(options), words[1 + len(options) :]
        is_literal = all(word.text is not None for word in parsed.words)
        if parsed.program != "tr" or not is_literal or "".join(sets[:1]).startswith("-"):
            break
        if len(sets) == 2:
            translations.append(["tr", *(f"-{flag}" for flag in "cCt" if flag in flags), *sets])
        if "s" in flags and printed_by(words, b"\n\n", variables) == b"\n":
            return _turned_into_line_ends(translations, variables)
    return b""


def _turned_into_line_ends(commands: list[list[str]], variables: Mapping[str, str]) -> bytes:
    table = _ALL_BYTES
    for argv in commands:
        table = printed_by(argv, table, variables)
    if len(table) != len(_ALL_BYTES) or table[ord("\n")] != ord("\n"):
        return b""
    return bytes(byte for byte in _ALL_BYTES if table[byte] == ord("\n"))


def without_leading(chunks: Iterable[bytes], unwanted: bytes) -> Iterator[bytes]:
    chunks = iter(chunks)
    for chunk in chunks:
        if rest := chunk.lstrip(unwanted):
            yield rest
            break
    yield from chunks
