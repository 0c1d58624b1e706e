"""Sorts plain lines without the C library: by sort(1), or in Python if sort(1) is faulty."""

from __future__ import annotations

import contextlib
import heapq
import os
import subprocess
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain

from unixmr.runtime.errors import Error
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.lines import join_lines, regroup, split_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.system.disk import TempFolder, remove, write_file
from unixmr.runtime.system.pipes import CHUNK, read_chunks, write_all
from unixmr.runtime.system.reading import read_file

LINE_OVERHEAD = 48  # The bytes that a bytes object and its list entry take.

# What other sorts get wrong: NULs, high bytes, blanks, and numbers read as floats or in hex.
_FIELDS = [
    b"", b"a\0b", b"a\0a", b"a", b"\xff", b"\xc3\xa9", b"B", b" 2", b"1e3", b"5e-01", b"0x10", b"+3",
    b"-0", b"-.5", b"010", b"inf", b"1,000", b"9007199254740993", b"9007199254740992.5",
]  # fmt: skip


class SystemSort:
    def __init__(self, keys: Order | None, memory: int, folder: str) -> None:
        """Without `keys`, whole lines are compared."""
        self._command = ["sort", "-S", f"{max(memory >> 10, 1)}K", "-T", folder]
        if keys and keys.keys:
            self._command += ["-t", os.fsdecode(bytes([keys.separator]))]
            self._command += [f"-k{key}" for key in keys.keys]

    def sorted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        return self._output([], chunks)

    def merged(self, paths: list[str]) -> Iterator[bytes]:
        return self._output(["-m", *paths], [])

    def _output(self, arguments: list[str], chunks: Iterable[bytes]) -> Iterator[bytes]:
        pipe, variables = subprocess.PIPE, {**os.environ, "LC_ALL": "C"}
        with subprocess.Popen(
            [*self._command, *arguments], 0, stdin=pipe, stdout=pipe, stderr=pipe, env=variables
        ) as process:
            assert process.stdin and process.stdout and process.stderr
            try:
                for chunk in chunks:
                    # Its stderr says why it has stopped reading.
                    with contextlib.suppress(BrokenPipeError):
                        write_all(process.stdin.fileno(), chunk)
                process.stdin.close()
                yield from read_chunks(process.stdout.fileno())
                complaint = process.stderr.read().decode(errors="replace").strip()
                if process.wait():
                    raise Error(complaint or f"sort ended with status {process.returncode}")
            finally:
                process.kill()


@cache
def system_sort_is_sound() -> bool:
    lines = [b"%d\t%s" % (n * 7 % 5, field) for n, field in enumerate(_FIELDS * 2)] + _FIELDS
    numeric, reverse = Key(2, 1, 2, 0, True, False), Key(1, 1, 1, 0, False, True)
    for order in (Order(), Order(keys=(numeric,)), Order(keys=(reverse, Key(2)))):
        wanted = join_lines(sorted(lines, key=lambda line: (order.sort_key(line), line)))
        sort = SystemSort(order, 1 << 20, ".")
        try:
            outputs = [sort.sorted([join_lines(lines)]), sort._output(["-m", "-"], [wanted])]
            if any(b"".join(output) != wanted for output in outputs):
                return False
        except (Error, OSError):
            return False
    return True


class PythonSort:
    """It compares whole lines."""

    FAN_IN = 12

    def __init__(self, memory: int, temp: TempFolder) -> None:
        self._memory, self._temp = memory, temp

    def sorted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        lines: list[bytes] = []
        paths, used = [], 0
        for chunk in chunks:
            lines += split_lines(chunk)
            used += len(chunk) + chunk.count(b"\n") * LINE_OVERHEAD
            if used > self._memory:
                paths.append(self._spilled(_joined(sorted(lines))))
                lines, used = [], 0
        while len(paths) > self.FAN_IN:
            group, paths = paths[: self.FAN_IN], paths[self.FAN_IN :]
            paths.append(self._spilled(self.merged(group)))
            for path in group:
                remove(path)
        yield from _joined(heapq.merge(sorted(lines), *map(_lines_in, paths)))

    def merged(self, paths: list[str]) -> Iterator[bytes]:
        return _joined(heapq.merge(*map(_lines_in, paths)))

    def _spilled(self, chunks: Iterable[bytes]) -> str:
        write_file(path := self._temp.new_path(), chunks)
        return path


def _lines_in(path: str) -> Iterator[bytes]:
    return chain.from_iterable(map(split_lines, regroup(read_file(path))))


def _joined(lines: Iterable[bytes]) -> Iterator[bytes]:
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        if (size := size + len(line) + 1) >= CHUNK:
            yield join_lines(batch)
            batch, size = [], 0
    if batch:
        yield join_lines(batch)
