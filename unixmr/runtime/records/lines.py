"""Streams of bytes as streams of lines."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal

from unixmr.runtime.errors import DataError

# What becomes of a file's last line if it has no newline. One that is carried goes before the next
# file's first line, as in cat's output. A "raw" file need not be lines at all.
Ending = Literal["add", "keep", "carry", "raw"]

MAX_LINE = 256 << 20
NUL_ADVICE = r"it is a run of NUL bytes, as a crash can leave; pass it through tr -d '\0' first"
CR_ADVICE = r"its lines end in carriage returns (CR); pass it through tr '\r' '\n' first"


def too_long(source: str, offset: int, sample: bytes) -> DataError:
    message = f"{source}: the line that holds byte {offset} is longer than 256 MiB, the limit"
    if sample and not sample.strip(b"\0"):
        return DataError(f"{message}; {NUL_ADVICE}")
    return DataError(f"{message}; {CR_ADVICE}" if b"\r" in sample else message)


def regroup(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in chunks that end where a line or the stream does."""
    pending = bytearray()  # A single buffer, so that a huge one is returned to the system.
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1:
            is_whole = end == len(chunk) and not pending
            lines = chunk if is_whole else b"".join([pending, memoryview(chunk)[:end]])
            pending = bytearray()
            yield lines
            del lines
        pending += memoryview(chunk)[end:]
    if pending:
        yield bytes(pending)


def whole_lines(
    chunks: Iterable[bytes], source: str, offset: int = 0, ending: Ending = "add"
) -> Iterator[bytes]:
    """Chunks of whole lines, each within the limit."""
    return regroup(ended(chunks, source, offset, ending))


def ended(
    chunks: Iterable[bytes], source: str, offset: int = 0, ending: Ending = "add"
) -> Iterator[bytes]:
    """The same chunks, uncopied, with the line limit checked and the last line ended."""
    line_start = offset
    for chunk in chunks:
        if offset + len(chunk) - line_start > MAX_LINE and ending != "raw":
            first_end = chunk.find(b"\n")
            if offset + (len(chunk) if first_end < 0 else first_end) - line_start > MAX_LINE:
                raise too_long(source, line_start, chunk.partition(b"\n")[0][:4096] or b"?")
        if end := chunk.rfind(b"\n") + 1:
            line_start = offset + end
        offset += len(chunk)
        yield chunk
    if line_start < offset and ending == "add":
        yield b"\n"


def start_of(chunks: Iterable[bytes], size: int) -> tuple[list[bytes], Iterator[bytes]]:
    """A stream's first chunks, up to that size if it has so much, and the whole stream."""
    rest, taken = iter(chunks), []
    while size > 0 and (chunk := next(rest, None)) is not None:
        taken.append(chunk)
        size -= len(chunk)
    return taken, chain(taken, rest)


def split_lines(text: bytes) -> list[bytes]:
    """The lines of a chunk of whole lines, without their ends. Only LF ends a line."""
    return text.split(b"\n")[:-1]


def join_lines(lines: Iterable[bytes]) -> bytes:
    return b"\n".join([*lines, b""])


def line_at(text: bytes, offset: int) -> bytes:
    return text[offset : text.index(b"\n", offset)]


def last_line_start(text: bytes) -> int:
    return text.rfind(b"\n", 0, len(text) - 1) + 1
