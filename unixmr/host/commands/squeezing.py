"""Makes `tr -cs A-Za-z '\\n'` exact across a cut.

In one stream, what opens a line is squeezed into the line end before it. A tr that starts at
that line would print an empty line for it. So a split loses those bytes before tr reads it.
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping

from unixmr.host.seal import Element

_ALL_BYTES = bytes(range(256))


def squeezed_bytes(stages: list[Element], variables: Mapping[str, str]) -> bytes:
    """The input bytes that a line's first trs turn into line ends and squeeze. tr itself is asked."""
    translations = []
    for stage in stages:
        words = [word.text or "" for word in stage.words]
        flags = "".join(words[1:-2])
        if stage.needs_shell or stage.program != "tr" or not re.fullmatch("(-[cCs]+)*", flags):
            break
        complement = ["-c"] if "c" in flags.lower() else []
        translations.append(["tr", *complement, *words[-2:]])
        if "s" in flags:
            return (
                _turned_into_line_ends(translations, variables)
                if words[-1] in ("\\n", "\n")
                else b""
            )
    return b""


def _turned_into_line_ends(commands: list[list[str]], variables: Mapping[str, str]) -> bytes:
    table = _ALL_BYTES
    for argv in commands:
        try:
            table = subprocess.run(argv, input=table, capture_output=True, env=variables).stdout
        except OSError:
            return b""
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
