"""The C library of native/, as Python classes and functions. It does not use Python's ABI."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    PyDLL,
    Structure,
    c_bool,
    c_char_p,
    c_int,
    c_size_t,
    c_ssize_t,
    c_uint32,
    c_uint64,
    c_void_p,
    memmove,
    string_at,
)
from functools import cache
from typing import Any

from unixmr.runtime.records import numbers
from unixmr.runtime.records.blocks import Block
from unixmr.runtime.records.order import Order
from unixmr.runtime.system.disk import TempFolder, runnable_folder, write_file
from unixmr.runtime.system.platforms import FOLDER, builds_for_here, this_platform
from unixmr.runtime.system.reading import read_file

NONE, NO_MEMORY = -1, -2
HUGE_BLOCK = 8 << 20  # A buffer that a huge line has grown beyond this is freed at once.
ORDER_SIZE = 4 * (10 + 13 * 66)  # The size of the C struct, with room for 66 keys.


class _Bytes(Structure):
    _fields_ = (("at", c_void_p), ("size", c_size_t), ("room", c_size_t), ("failed", c_bool))

    def copy(self) -> bytes:
        if self.failed:
            raise MemoryError
        return string_at(self.at, self.size) if self.size else b""


class _Block(Structure):
    _fields_ = (
        ("text", _Bytes),
        ("counts", _Bytes),
        ("lines", c_size_t),
        ("repeats", c_bool),
        ("part", c_uint32),
    )

    def copy(self) -> Block:
        text, counts = self.text.copy(), self.counts.copy() if self.repeats else b""
        if self.text.room > HUGE_BLOCK:
            _c.bytes_free(self.text)
        return text, counts, self.part


_TEXT, _OUT, _Triple = (c_char_p, c_size_t), POINTER(_Bytes), c_uint64 * 3
# The result's type, and then the arguments'.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "buffer_new": (c_void_p, c_char_p, c_size_t),
    "buffer_add": (c_ssize_t, c_void_p, *_TEXT, c_size_t),
    "buffer_sort": (None, c_void_p),
    "buffer_read": (POINTER(_Block), c_void_p, c_size_t),
    "buffer_size": (c_size_t, c_void_p),
    "buffer_free": (None, c_void_p),
    "merger_new": (c_void_p, c_char_p, c_size_t),
    "merger_feed": (c_ssize_t, c_void_p, c_size_t, *_TEXT, *_TEXT),
    "merger_fill": (c_ssize_t, c_void_p, c_size_t),
    "merger_block": (POINTER(_Block), c_void_p),
    "merger_free": (None, c_void_p),
    "bytes_free": (None, _OUT),
    "count_lines": (c_size_t, *_TEXT),
    "measure": (None, *_TEXT, *_TEXT, c_int, _Triple),
    "locate": (None, *_TEXT, *_TEXT, c_uint64, c_uint64, _OUT),
    "expand": (None, *_TEXT, *_TEXT, c_size_t, _Triple, _OUT),
    "first_disorder": (c_ssize_t, c_char_p, *_TEXT, c_bool),
    "last_line_first": (None, *_TEXT, c_char_p),
    "lines_up_to": (None, c_char_p, *_TEXT, *_TEXT, _OUT),
    "tally": (None, *_TEXT, *_TEXT, c_int, c_bool, c_bool, _OUT),
    "tag_lines": (None, *_TEXT, c_int, _Triple, c_char_p),
    "untag_lines": (None, *_TEXT, c_int, _OUT),
    "cut_fields": (c_bool, *_TEXT, c_size_t, c_int, c_void_p, c_size_t, c_bool, _OUT),
    "print_fields": (c_bool, *_TEXT, c_size_t, c_int, c_void_p, c_size_t, c_char_p, _OUT),
    "grep_lines": (c_bool, *_TEXT, c_size_t, *_TEXT, c_bool, _OUT),
    "json_values": (c_bool, *_TEXT, c_size_t, c_char_p, _OUT),
    "set_rounding_encoder": (None, c_void_p),
    "fold": (c_bool, c_char_p, c_int, c_bool, *_TEXT, *_TEXT, _OUT),
    "divide": (c_bool, *_TEXT, c_int, _OUT),
}
# These release the GIL. For the others, taking it back could cost more than the call.
_LONG = (
    "buffer_add", "buffer_sort", "buffer_read", "merger_fill", "first_disorder", "last_line_first",
)  # fmt: skip


def _opened(path: str) -> CDLL:
    library, unlocked = PyDLL(path), CDLL(path)
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(unlocked if name in _LONG else library, name)
        function.restype, function.argtypes = result, arguments
        setattr(library, name, function)
    return library


def _load() -> CDLL:
    for path in builds_for_here("sorter"):
        with contextlib.suppress(OSError):
            if (folder := runnable_folder(FOLDER)) in (FOLDER, None):
                return _opened(path)
            with TempFolder(str(folder)) as temp:  # The home of a hardened host may be noexec.
                write_file(copy := temp.new_path(), read_file(path))
                return _opened(copy)
    raise ImportError(f"no sorter loads on {this_platform()}")


_c = _load()


def _encode_rounded(text: int, size: int, precision: int, room: int) -> int:
    encoded = numbers.general(string_at(text, size), precision)
    memmove(room, encoded, len(encoded))
    return len(encoded)


@cache
def _rounding_encoder() -> object:
    """Made only on demand, as some hardened hosts forbid callbacks."""
    return CFUNCTYPE(c_size_t, c_void_p, c_size_t, c_int, c_void_p)(_encode_rounded)


@cache
def _packed(order: Order) -> bytes:
    if any(key.kind == "g" for key in order.keys + order.hash_keys):
        _c.set_rounding_encoder(_rounding_encoder())
    packed = order.as_struct()
    assert len(packed) <= ORDER_SIZE
    return packed.ljust(ORDER_SIZE, b"\0")


def _checked(result: int | None) -> int:
    if result is None or result == NO_MEMORY:
        raise MemoryError
    return result


def _sized(block: Block) -> tuple[bytes, int, bytes, int]:
    return block[0], len(block[0]), block[1], len(block[1])


def _output_of(function: Callable[..., bool | None], *arguments: object) -> bytes | None:
    """None if the function returns false."""
    out = _Bytes()
    try:
        return None if function(*arguments, out) is False else out.copy()
    finally:
        _c.bytes_free(out)


class Buffer:
    _handle = 0

    def __init__(self, order: Order, memory: int) -> None:
        self._free = _c.buffer_free  # At exit, `_c` may be gone before this object is.
        self._handle = _checked(_c.buffer_new(_packed(order), memory))

    def add(self, text: bytes, start: int) -> int:
        """Takes lines from `start` on, and returns where it stopped: short of the end if full."""
        assert 0 <= start <= len(text)
        return _checked(_c.buffer_add(self._handle, text, len(text), start))

    def size(self) -> int:
        """At least as many bytes as its blocks will have."""
        return int(_c.buffer_size(self._handle))

    def sorted_blocks(self, size: int) -> Iterator[Block]:
        """Once the last block has been read, the buffer is empty again."""
        _c.buffer_sort(self._handle)
        while read := _c.buffer_read(self._handle, size):
            yield read.contents.copy()

    def __del__(self) -> None:
        if self._handle:
            self._free(self._handle)


class LineFilter:
    """One of the functions of fields.c and json.c, with its arguments."""

    def __init__(self, name: str, arguments: Iterable[object]) -> None:
        self._function, self._free, self._out = getattr(_c, name), _c.bytes_free, _Bytes()
        self._arguments = [
            (c_int * len(argument))(*argument) if isinstance(argument, list) else argument
            for argument in arguments
        ]

    def __call__(self, *ranges: tuple[bytes, int, int]) -> bytes | None:
        """Each range is a text, and the start and end of whole lines in it. None if it gives up."""
        self._out.size = 0
        is_done = all(self._function(*span, *self._arguments, self._out) for span in ranges)
        return self._out.copy() if is_done else None

    def __del__(self) -> None:
        self._free(self._out)


def merged(order: Order, sources: list[Iterable[Block]], size: int) -> Iterator[Block]:
    if not sources:
        return
    streams = [(block for block in source if block[0]) for source in sources]
    in_use: dict[int, Block] = {}  # The library points into these.
    merger, free = _checked(_c.merger_new(_packed(order), len(streams))), _c.merger_free

    def feed(index: int) -> None:
        block = next(streams[index], (b"", b"", 0))
        _checked(_c.merger_feed(merger, index, *_sized(block)))
        in_use[index] = block

    try:
        for index in range(len(streams)):
            feed(index)
        output = _c.merger_block(merger).contents
        while True:
            while (hungry := _checked(_c.merger_fill(merger, size))) != NONE:
                feed(hungry)
            if not (block := output.copy())[0]:
                return
            yield block
    finally:
        free(merger)


def count_lines(text: bytes) -> int:
    return int(_c.count_lines(text, len(text)))


def measure(block: Block, separator: int) -> tuple[int, int, int]:
    _c.measure(*_sized(block), separator, totals := _Triple())
    return totals[0], totals[1], totals[2]


def locate(block: Block, position: int, stride: int) -> list[int]:
    offsets = _output_of(_c.locate, *_sized(block), position, stride)
    return list(memoryview(offsets or b"").cast("Q"))


def expand(block: Block, size: int) -> Iterator[bytes]:
    cursor = _Triple()
    while cursor[0] < len(block[0]):
        yield _output_of(_c.expand, *_sized(block), size, cursor) or b""


def first_disorder(order: Order, text: bytes, backwards: bool = False) -> int:
    return _checked(_c.first_disorder(_packed(order), text, text.rfind(b"\n") + 1, backwards))


def last_line_first(text: bytes) -> bytes:
    assert text.endswith(b"\n") or not text
    turned = bytes(len(text))  # Nothing else has seen it yet, so the library may fill it.
    _c.last_line_first(text, len(text), turned)
    return turned


def lines_up_to(order: Order, text: bytes, last: bytes) -> bytes:
    return _output_of(_c.lines_up_to, _packed(order), text, len(text), last, len(last)) or b""


def tally(block: Block, width: int, keeps_single: bool, keeps_repeated: bool) -> bytes:
    return _output_of(_c.tally, *_sized(block), width, keeps_single, keeps_repeated) or b""


def tagged(chunks: Iterable[bytes], kind: int, base: int) -> Iterator[bytes]:
    state = _Triple(base)
    for text in filter(None, chunks):
        assert text.endswith(b"\n")
        # Nothing else has seen these bytes, so the library may fill them.
        out = bytes(len(text) + 9 * count_lines(text))
        _c.tag_lines(text, len(text), kind, state, out)
        yield out


def untagged(text: bytes, key_end: int) -> bytes:
    assert text.endswith(b"\n") or not text
    return _output_of(_c.untag_lines, text, len(text), key_end) or b""


def fold(order: Order, kind: int, partials: bool, block: Block) -> bytes | None:
    return _output_of(_c.fold, _packed(order), kind, partials, *_sized(block))


def divide(text: bytes, separator: int) -> bytes | None:
    return _output_of(_c.divide, text, len(text), separator)
