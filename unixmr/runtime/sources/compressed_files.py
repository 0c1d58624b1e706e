"""Compressing and decompressing gzip, bzip2, xz and zstd."""

import importlib
import re
import shutil
import struct
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from unixmr.runtime.errors import ON_WARNING, BadInput, Error
from unixmr.runtime.sources.formats import BGZF, peek
from unixmr.runtime.system.checksums import HAS_ZLIB_NG, crc32
from unixmr.runtime.system.pipes import CHUNK, read_chunks, write_all
from unixmr.runtime.system.threads import Background

_ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MODULES = {
    "gz": "zlib_ng.zlib_ng" if HAS_ZLIB_NG else "zlib",
    "deflate": "zlib",
    "bz2": "bz2",
    "xz": "lzma",
    "zst": _ZSTD_MODULE,
}
_MARKS = {
    "gz": rb"\x1f\x8b",
    "deflate": rb"x",
    "bz2": rb"BZh",
    "xz": rb"\xfd7zX",
    "zst": rb"\(\xb5/\xfd|.\*M\x18",
}
BGZF_TEXT = 0xFF00  # So much always fits into a block of 64 KiB.
_PROGRAMS = {"gz": "gzip", "deflate": "pigz", "bz2": "bzip2", "xz": "xz", "zst": "zstd"}


def _module(codec: str) -> Any:
    try:
        return importlib.import_module(_MODULES[codec])
    except ImportError:
        return None


def can_decompress(codec: str) -> bool:
    return bool(_module(codec) or shutil.which(_PROGRAMS[codec]))


def decompress(chunks: Iterable[bytes], codec: str, source: str) -> Iterator[bytes]:
    """Decompresses all members of the archive. An incomplete one is an error, even the last."""
    module = _module(codec)
    if not module:
        options = ["-dcq", "--long=31"] if codec == "zst" else ["-dc"]
        return _by_program(chunks, _PROGRAMS[codec], options, source)
    members = partial(_members, iter(chunks), _MARKS[codec], source)
    if codec in ("gz", "deflate"):
        return members(lambda: _Inflater(module), module.error)
    if codec == "bz2":
        return members(module.BZ2Decompressor, OSError)
    if codec == "xz":
        return members(module.LZMADecompressor, module.LZMAError)
    any_window = {module.DecompressionParameter.window_log_max: 31}
    return members(lambda: module.ZstdDecompressor(options=any_window), module.ZstdError)


def decompress_part(
    chunks: Iterable[bytes], codec: str, source: str, size: int, more: int
) -> Iterator[bytes]:
    """The members in the first `size` bytes, and then `more` bytes of what the next ones hold."""
    rest, beyond = iter(chunks), list[bytes]()

    def own() -> Iterator[bytes]:
        left = size
        while left > 0 and (chunk := next(rest, b"")):
            beyond[:] = [chunk[left:]]
            yield chunk[:left]
            left -= len(chunk)

    yield from decompress(own(), codec, source)
    for text in decompress(filter(None, [*beyond, *rest]), codec, source):
        yield text[:more]
        if (more := more - len(text)) <= 0:
            return


def compress(chunks: Iterable[bytes], codec: str) -> Iterator[bytes]:
    """Members that are put end to end are a valid archive too. What is packed so already stays."""
    format, chunks = peek(chunks)
    if format == ("gz" if codec == BGZF else codec):
        yield from chunks
        return
    if codec == BGZF:
        yield from _in_bgzf_blocks(chunks)
        return
    if not (module := _module(codec)):
        yield from _by_program(chunks, _PROGRAMS[codec], ["-cq"], "the output")
        return
    if codec in ("gz", "deflate"):
        compressor = module.compressobj(wbits=31 if codec == "gz" else 15)
    else:
        name = {"bz2": "BZ2Compressor", "xz": "LZMACompressor", "zst": "ZstdCompressor"}[codec]
        compressor = getattr(module, name)()
    yield from filter(None, map(compressor.compress, chunks))
    yield compressor.flush()


def _in_bgzf_blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """As the SAM specification has them. The last is the empty block that marks the end."""

    def block(text: bytes) -> bytes:
        deflater = _module("gz").compressobj(wbits=-15)
        body: bytes = deflater.compress(text) + deflater.flush()
        size = struct.pack("<H", len(body) + 25)
        trailer = struct.pack("<II", crc32(text), len(text))
        return b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + size + body + trailer

    held = b""
    for chunk in chunks:
        held += chunk
        whole = len(held) - len(held) % BGZF_TEXT
        yield b"".join(block(held[at : at + BGZF_TEXT]) for at in range(0, whole, BGZF_TEXT))
        held = held[whole:]
    yield (block(held) if held else b"") + block(b"")


class _Inflater:
    """zlib's decompressor with the interface of the other three."""

    def __init__(self, zlib: Any) -> None:
        self._zlib = zlib.decompressobj(wbits=47)  # gzip, or zlib as in Hadoop's .deflate

    def decompress(self, data: bytes, limit: int) -> bytes:
        text: bytes = self._zlib.decompress(data or self._zlib.unconsumed_tail, limit)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = not self._zlib.unconsumed_tail and len(text) < limit
        return text


def _members(
    chunks: Iterator[bytes],
    mark: bytes,
    source: str,
    start: Callable[[], Any],
    fault: type[Exception],
) -> Iterator[bytes]:
    # bz2.open and lzma.open would take a damaged later member for the end of the file.
    member: Any = None
    any_ended = False
    for data in chunks:
        while True:
            if member is None:
                data = data.lstrip(b"\0") if any_ended else data  # Padding, as on tapes.
                if not data:
                    break
                while len(data) < 4 and (more := next(chunks, b"")):
                    data += more
                # These are the first bytes of the formats' magic numbers.
                is_cut_short = len(data) < 4 and data[:1] in b"\x1fB\xfd("
                if any_ended and not is_cut_short and not re.match(mark, data, re.DOTALL):
                    ON_WARNING.get()(f"{source} has bytes after its archive, which are left out")
                    deque(chunks, 0)  # Read to the end, since only then is the file verified.
                    return
                member = start()
            try:
                text, data = member.decompress(data, CHUNK), b""
            except fault as error:
                raise BadInput(f"{source} is a damaged archive: {error}") from None
            if text:
                yield text
            if member.eof:
                member, data, any_ended = None, member.unused_data, True
            elif member.needs_input:
                break
    if member is not None:
        raise BadInput(f"{source} is a damaged archive: it is cut short")


def _by_program(
    chunks: Iterable[bytes], program: str, options: list[str], source: str
) -> Iterator[bytes]:
    if not shutil.which(program):
        raise Error(f"{source} needs {program}: install it on this host")
    pipe = subprocess.PIPE
    with subprocess.Popen([program, *options], 0, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        assert process.stdout and process.stderr

        def feed() -> None:
            assert process.stdin
            with process.stdin:
                for chunk in chunks:
                    write_all(process.stdin.fileno(), chunk)

        feeder = Background(feed)
        yield from read_chunks(process.stdout.fileno())
        complaint = " ".join(process.stderr.read().decode(errors="replace").split())
        try:
            feeder.result()
        except BrokenPipeError:
            complaint = complaint or "it has bytes after its end"
        if process.wait() or complaint:
            raise BadInput(f"{source} is a damaged archive: {complaint}")
