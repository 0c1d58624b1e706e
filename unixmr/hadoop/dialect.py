"""Hadoop's records, on their way through a task.

Between mapper and reducer a record is key, separator, value. A line with too few separators
is all key, and gains one at its end; `Order`'s scope reads such a line the same way.
"""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from unixmr.hadoop.aggregate import aggregate
from unixmr.inputs.pieces import Piece
from unixmr.records.blocks import Block
from unixmr.records.lines import regroup, whole_lines
from unixmr.records.order import Order
from unixmr.sorting.scans import measure
from unixmr.stages.dialect import Dialect
from unixmr.stages.scripts import BOM


def _with_plain_ends(lines: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in lines:
        yield chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk


def _as_records(lines: Iterable[bytes], separator: int, fields: int) -> Iterator[bytes]:
    mark = bytes([separator])
    too_few = re.compile(
        rb"(?m)^[^\x%02x\n]*(?:\x%02x[^\x%02x\n]*){0,%d}(?=\n)" % (*[separator] * 3, fields - 1)
    )
    for chunk in _with_plain_ends(lines):
        if mark not in chunk:
            yield chunk.replace(b"\n", mark + b"\n")
        elif fields == 1 and not measure((chunk, b"", 0), separator)[2]:
            yield chunk
        else:
            yield too_few.sub(lambda line: line[0] + mark, chunk)


def _with_separator(
    records: Iterable[bytes], separator: int, fields: int, new: bytes
) -> Iterable[bytes]:
    """Puts `new` between each key and its value."""
    if new == bytes([separator]):
        return records
    field = rb"[^\x%02x\n]*" % separator
    record = re.compile(
        rb"((?:%s\x%02x){0,%d}%s)\x%02x(.*\n)" % (field, separator, fields - 1, field, separator)
    )
    return (b"".join(map(new.join, found)) for found in map(record.findall, records))


class HadoopDialect(Dialect):
    def __init__(self, settings: dict[str, Any], order: Order) -> None:
        self._settings, self._order = settings, order
        self._of_maps = order.scope_separator, order.scope_fields
        self._of_reducers = (
            settings["reducer output separator"],
            settings["reducer output key fields"],
        )
        self._output_separator = os.fsencode(settings["output separator"])

    def variables(self, kind: str, index: int, attempt: int, maps: int) -> dict[str, str]:
        job = self._settings["job"]
        task = f"{job}_{kind[0]}_{index:06}"
        shared = {
            ("mapreduce_job_id", "mapred_job_id"): f"job_{job}",
            ("mapreduce_task_id", "mapred_tip_id"): f"task_{task}",
            ("mapreduce_task_attempt_id", "mapred_task_id"): f"attempt_{task}_{attempt - 1}",
            ("mapreduce_task_partition", "mapred_task_partition"): str(index),
            ("mapreduce_task_ismap", "mapred_task_is_map"): str(kind == "map").lower(),
        }
        return {name: value for names, value in shared.items() for name in names} | {
            "mapreduce_job_maps": str(maps)
        }

    def piece_variables(self, piece: Piece) -> dict[str, str]:
        values = {
            "file": f"file:{piece.name}",
            "start": piece.nominal[0],
            "length": piece.nominal[1],
        }
        return {
            f"{age}map_input_{name}": str(v)
            for name, v in values.items()
            for age in ("", "mapreduce_")
        }

    def to_mapper(self, chunks: Iterable[bytes], piece: Piece) -> Iterator[bytes]:
        for number, chunk in enumerate(_with_plain_ends(regroup(chunks))):
            yield chunk if number or piece.nominal[0] else chunk.removeprefix(BOM)

    def from_mapper(self, lines: Iterable[bytes]) -> Iterable[bytes]:
        return _as_records(lines, *self._of_maps)

    def to_reducer(self, lines: Iterable[bytes]) -> Iterable[bytes]:
        return _with_separator(
            lines, *self._of_maps, os.fsencode(self._settings["reducer input separator"])
        )

    def from_combiner(self, lines: Iterable[bytes]) -> Iterable[bytes]:
        records = _as_records(lines, *self._of_reducers)
        return _with_separator(records, *self._of_reducers, bytes([self._of_maps[0]]))

    def own_reducer(self, blocks: Iterable[Block]) -> Iterator[bytes] | None:
        return (
            aggregate(blocks, self._order, self._output_separator)
            if self._settings["aggregate"]
            else None
        )

    def to_part(self, chunks: Iterable[bytes], source: str) -> Iterable[bytes]:
        if source == "reducer":
            records = _as_records(whole_lines(chunks, "the reducer's output"), *self._of_reducers)
            return _with_separator(records, *self._of_reducers, self._output_separator)
        if source == "merge" and self._settings["aggregate"]:
            return chunks
        return _with_separator(chunks, *self._of_maps, self._output_separator)

    def pack(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        packer: Any
        if not (suffix := self._settings["suffix"]):
            yield from chunks
            return
        if suffix == ".bz2":
            import bz2

            packer = bz2.BZ2Compressor()
        else:
            packer = zlib.compressobj(wbits=31 if suffix == ".gz" else 15)
        yield from map(packer.compress, chunks)
        yield packer.flush()
