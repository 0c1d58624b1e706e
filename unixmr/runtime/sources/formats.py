"""Formats that are not plain lines, such as archives, recognized by their first bytes."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

from unixmr.runtime.errors import DataError
from unixmr.runtime.text import quoted

HEAD_SIZE = 4096


class Format(NamedTuple):
    title: str
    start: bytes  # A regular expression for its first bytes.
    command: str  # Prints what the file {} holds.


# A BOM alone could be data, so also require a NUL, or the absence of any newline.
_UTF_16 = rb"(\xff\xfe|\xfe\xff)([^\0]*\0|[^\n]*\Z)"
_TAR = rb".{257}ustar(\x0000|  \0)|.{100}[0-7 ]{7}\0.{40}[0-7]{6}\0 "

FORMATS = {
    "gz": Format("a gzip archive", rb"\x1f\x8b\x08", "gzip -dc {}"),
    "bz2": Format("a bzip2 archive", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "bzip2 -dc {}"),
    "xz": Format("an xz archive", rb"\xfd7zXZ\0", "xz -dc {}"),
    "zst": Format("a zstd archive", rb"\(\xb5/\xfd|[P-_]\*M\x18", "zstd -dc {}"),
    "deflate": Format("a zlib stream", rb"x[\x01^\x9c\xda]", "pigz -dcz < {}"),
    "tar": Format("a tar archive", _TAR, "tar -xOf {}"),
    "zip": Format("a zip archive", rb"PK(\x03\x04|\x05\x06|\x07\x08)", "unzip -p {}"),
    "lz4": Format("an lz4 archive", rb'\x04"M\x18|\x02!L\x18', "lz4 -dc {}"),
    "7z": Format("a 7z archive", rb"7z\xbc\xaf'\x1c", "7z x -so {}"),
    "Z": Format("an archive of compress(1)", rb"\x1f\x9d[\x89-\x90]", "gzip -dc {}"),
    "lzma": Format("an lzma archive", rb"\]\0\0..(\xff{8}|.{5}\0\0\0)", "xz -dc {}"),
    "lzip": Format("an lzip archive", rb"LZIP\x01", "lzip -dc {}"),
    "lzo": Format("an lzop archive", rb"\x89LZO\0\r\n", "lzop -dc {}"),
    "utf-32": Format("UTF-32 text", rb"\xff\xfe\0\0|\0\0\xfe\xff", "iconv -f UTF-32 -t UTF-8 {}"),
    "utf-16": Format("UTF-16 text", _UTF_16, "iconv -f UTF-16 -t UTF-8 {}"),
    "run": Format("a run", rb"\x89unixmr run ", "mr-shuffle --merge {}"),
}
BGZF = "bgzf"  # What bgzip writes: gzip in small members. It is read as "gz".
BGZF_START = rb"(?s)\x1f\x8b\x08\x04.{6}\x06\0BC\x02\0"
CODECS = ("gz", "bz2", "xz", "zst", "deflate")  # We decompress these, and refuse the others.


def format_of(head: bytes) -> str:
    """The key in FORMATS for a file that starts so, or "" for lines."""
    found = _any_format().match(head[:HEAD_SIZE])
    format = list(FORMATS)[int(found.lastgroup[1:])] if found and found.lastgroup else ""
    return "" if format == "deflate" and not _inflates(head[:HEAD_SIZE]) else format


def _inflates(head: bytes) -> bool:
    """Confirms a zlib stream, since plain text can start with its two magic bytes too."""
    try:
        (stream := zlib.decompressobj()).decompress(head)
    except zlib.error:
        return False
    return stream.eof or len(head) == HEAD_SIZE


@cache
def _any_format() -> re.Pattern[bytes]:
    starts = (
        b"(?P<f%d>%s)" % (number, known.start) for number, known in enumerate(FORMATS.values())
    )
    return re.compile(b"|".join(starts), re.DOTALL)


def codec_by_ending(path: str) -> str:
    """The codec by a file's name, for a named pipe or an archive whose first bytes are damaged."""
    ending = path.rpartition(".")[2].lower() if "." in path else ""
    return ending if ending in CODECS else ""


def peek(chunks: Iterable[bytes], up_to_a_line: bool = False) -> tuple[str, Iterator[bytes]]:
    """A stream's format, and the whole stream. `up_to_a_line` keeps a slow stream flowing."""
    rest, taken = iter(chunks), []
    head = b""
    for chunk in rest:
        taken.append(chunk)
        head += chunk[:HEAD_SIZE]
        if len(head) >= HEAD_SIZE or (up_to_a_line and b"\n" in head):
            break
    return format_of(head), chain(taken, rest)


def below_header(header: bytes, output: Iterable[bytes]) -> Iterator[bytes]:
    if header:
        format, output = peek(output)
        if format:
            raise DataError(
                f"--keep-header cannot put a header above {FORMATS[format].title};"
                " pack the job's output instead, as in mr-master ... | gzip"
            )
        yield header
    yield from output


def not_lines(label: str, host: str, format: str, inside: str = "") -> DataError:
    """`inside` is the format of what the file holds once it is decompressed."""
    if "://" in label:
        holds = f"{FORMATS[inside].title} inside " if inside else ""
        return DataError(
            f"{quoted(label)} is {holds}{FORMATS[format].title}, not lines; fetch and unpack it first"
        )
    name = "/dev/stdin" if label == "-" else os.path.join("." if label[0] == "-" else "", label)
    title, command = FORMATS[format].title, FORMATS[format].command.format(quoted(name))
    if inside:
        title = f"{FORMATS[inside].title} inside {title}"
        command += " | " + ("funzip" if inside == "zip" else FORMATS[inside].command.format("-"))
    source = "stdin" if label == "-" else quoted(label)
    if host:
        source = f"{host}:{source}"
    if host not in ("", ":"):
        command = f"ssh {quoted(host)} {quoted(command)}"
    return DataError(f"{source} is {title}, not lines; give it as -i <({command})")
