"""The same sort and merge by sort(1), for hosts where the native module does not load."""

import contextlib
import os
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter, methodcaller

from unixmr.errors import Error
from unixmr.records.blocks import Block, encode_counts
from unixmr.records.hashing import part_function
from unixmr.records.lines import join_lines, regroup, split_lines
from unixmr.records.order import Order
from unixmr.sorting.scans import expand
from unixmr.sorting.sources import Source
from unixmr.system.disk import TempFolder, remove, write_file
from unixmr.system.pipes import read_chunks, write_all

FAN_IN = 12
PART_DIGITS = 8


def collapse(chunks: Iterable[tuple[list[bytes], int]]) -> Iterator[Block]:
    """Blocks from sorted lines and their part. No line is in two blocks, as with the native sort."""
    for part, group in groupby(chunks, itemgetter(1)):
        held: Counter[bytes] = Counter()
        for lines, _ in group:
            held.update(lines)
            last = held.popitem()
            if held:
                yield join_lines(held), encode_counts(list(held.values())), part
            held = Counter(dict([last]))
        yield join_lines(held), encode_counts(list(held.values())), part


class _Sort:
    """sort(1) for one order. If its options cannot say the order, a tag before each line does."""

    def __init__(self, order: Order, memory: int, temp: TempFolder) -> None:
        self._order, self._temp = order, temp
        self._part_of = part_function(order) if order.hash else lambda line: 0
        self._tagged = bool(
            order.hash
            or (order.keys and (order.scope_fields or order.separator == 0))
            or any(key.first_char > 1 or key.last_char or key.strict for key in order.keys)
        )
        self._command = ["sort", "-S", f"{max(memory >> 10, 1)}K"]
        self._command += ["-T", os.path.dirname(temp.new_path())]
        if order.keys and not self._tagged:
            self._command += ["-t", os.fsdecode(bytes([order.separator]))]
            self._command += [f"-k{key}" for key in order.keys]

    def tag(self, chunk: bytes) -> bytes:
        return b"".join(map(self._tag_line, split_lines(chunk))) if self._tagged else chunk

    def _tag_line(self, line: bytes) -> bytes:
        key = self._order.sort_key(line).hex().encode()
        return b"%0*x%s %s\n" % (PART_DIGITS, self._part_of(line), key, line)

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        pipe, variables = subprocess.PIPE, {**os.environ, "LC_ALL": "C"}
        return subprocess.Popen(
            [*self._command, *arguments], 0, stdin=pipe, stdout=pipe, stderr=pipe, env=variables
        )

    def output(self, process: "subprocess.Popen[bytes]") -> Iterator[bytes]:
        assert process.stdin and process.stdout and process.stderr
        with process:
            try:
                process.stdin.close()
                yield from read_chunks(process.stdout.fileno())
                complaint = process.stderr.read().decode(errors="replace").strip()
                if process.wait():
                    raise Error(complaint or f"sort ended with status {process.returncode}")
            finally:
                process.kill()

    def blocks(self, process: "subprocess.Popen[bytes]") -> Iterator[Block]:
        return collapse(self._untagged(process))

    def _untagged(self, process: "subprocess.Popen[bytes]") -> Iterator[tuple[list[bytes], int]]:
        for chunk in regroup(self.output(process)):
            if not self._tagged:
                yield split_lines(chunk), 0
                continue
            for part, lines in groupby(split_lines(chunk), itemgetter(slice(PART_DIGITS))):
                fields = map(methodcaller("partition", b" "), lines)
                yield list(map(itemgetter(2), fields)), int(part, 16)


def merge(sources: list[Source], order: Order, memory: int, temp: TempFolder) -> Iterator[Block]:
    sort = _Sort(order.unhashed(), memory, temp)
    paths = []
    for source in sources:
        paths.append(temp.new_path())
        write_file(paths[-1], map(sort.tag, expand(source.blocks())))
    while len(paths) > FAN_IN:
        group, paths = paths[:FAN_IN], [*paths[FAN_IN:], temp.new_path()]
        write_file(paths[-1], sort.output(sort.start("-m", *group)))
        for path in group:
            remove(path)
    yield from sort.blocks(sort.start("-m", *paths))


class Sorter:
    def __init__(self, order: Order, memory: int, temp: TempFolder, threads: int = 1) -> None:
        self._sort = _Sort(order, memory, temp)
        self._process = self._sort.start()

    def add(self, chunk: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # blocks() reports why sort stopped reading.
            write_all(self._process.stdin.fileno(), self._sort.tag(chunk))

    def blocks(self) -> Iterator[Block]:
        return self._sort.blocks(self._process)

    def close(self) -> None:
        with self._process:
            self._process.kill()
