"""Hadoop's records and variables, on their way through a task."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from unixmr.runtime.graph import Plan, TaskId
from unixmr.runtime.hadoop.aggregate import aggregate
from unixmr.runtime.hadoop.records import KeyValueSplitter, with_plain_ends
from unixmr.runtime.records.blocks import Block
from unixmr.runtime.records.lines import regroup, whole_lines
from unixmr.runtime.sources.input_ranges import Piece
from unixmr.runtime.task.record_hooks import RecordHooks
from unixmr.runtime.task.script_normalization import BOM


def _with_offsets(chunks: Iterable[bytes], offset: int, separator: bytes) -> Iterator[bytes]:
    """Puts each line's byte offset before it, as Hadoop's default mapper does."""
    for chunk in chunks:
        records = []
        for line in chunk.splitlines(keepends=True):
            text = (line if offset else line.removeprefix(BOM)).rstrip(b"\r\n")
            records.append(b"%d%s%s\n" % (offset, separator, text))
            offset += len(line)
        yield b"".join(records)


class StreamingHooks(RecordHooks):
    def __init__(self, plan: Plan) -> None:
        assert plan.hadoop
        self._plan, self._rules = plan, plan.hadoop
        self._of_maps = KeyValueSplitter(*plan.hadoop.of_maps)
        self._of_reducers = KeyValueSplitter(*plan.hadoop.of_reducers)
        self._output_separator = plan.hadoop.output_separator

    def variables(self, task: TaskId, attempt: int, maps: int) -> dict[str, str]:
        job, is_map = self._rules.job_id, task.stage == self._plan.first_map
        name = f"{job}_{'m' if is_map else 'r'}_{task.ordinal:06}"
        shared = {
            ("mapreduce_job_id", "mapred_job_id"): f"job_{job}",
            ("mapreduce_task_id", "mapred_tip_id"): f"task_{name}",
            ("mapreduce_task_attempt_id", "mapred_task_id"): f"attempt_{name}_{attempt - 1}",
            ("mapreduce_task_partition", "mapred_task_partition"): str(task.ordinal),
            ("mapreduce_task_ismap", "mapred_task_is_map"): str(is_map).lower(),
        }
        variables = {name: value for names, value in shared.items() for name in names}
        return variables | {"mapreduce_job_maps": str(maps)}

    def piece_variables(self, piece: Piece) -> dict[str, str]:
        start, length = map(str, piece.nominal or (0, 0))
        values = {"file": f"file:{piece.name}", "start": start, "length": length}
        return {f"{age}map_input_{n}": v for n, v in values.items() for age in ("", "mapreduce_")}

    def to_mapper(self, chunks: Iterable[bytes], piece: Piece) -> Iterator[bytes]:
        if not self._plan.first.mapper:
            yield from _with_offsets(regroup(chunks), piece.offset, self._rules.of_maps.separator)
            return
        for number, chunk in enumerate(with_plain_ends(regroup(chunks))):
            if number or any(piece.nominal[:1]) or not chunk.startswith(BOM):
                yield chunk
            elif piece.size > len(BOM):
                yield chunk[len(BOM) :]

    def from_mapper(self, lines: Iterable[bytes]) -> Iterable[bytes]:
        return self._of_maps.records(lines)

    def to_reducer(self, lines: Iterable[bytes]) -> Iterable[bytes]:
        return self._of_maps.joined_by(lines, self._rules.reducer_separator)

    def from_combiner(self, lines: Iterable[bytes]) -> Iterable[bytes]:
        records = self._of_reducers.records(lines)
        return self._of_reducers.joined_by(records, self._of_maps.inner.separator)

    def own_reducer(self, blocks: Iterable[Block]) -> Iterator[bytes] | None:
        if self._rules.aggregates:
            return aggregate(blocks, self._plan.shuffles[0].order, self._output_separator)
        return None

    def to_part(self, chunks: Iterable[bytes], source: str) -> Iterable[bytes]:
        if source == "reducer":
            records = self._of_reducers.records(whole_lines(chunks, "the reducer's output"))
            return self._of_reducers.joined_by(records, self._output_separator)
        if source == "merge" and self._rules.aggregates:
            return chunks
        return self._of_maps.joined_by(chunks, self._output_separator)

    def compress(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        compressor: Any
        if not (suffix := self._rules.suffix):
            yield from chunks
            return
        if suffix == ".bz2":
            import bz2

            compressor = bz2.BZ2Compressor()
        else:
            compressor = zlib.compressobj(wbits=31 if suffix == ".gz" else 15)
        if suffix == ".gz":  # Hadoop's header names no operating system.
            yield compressor.compress(b"")[:-1] + b"\0"
        yield from map(compressor.compress, chunks)
        yield compressor.flush()
