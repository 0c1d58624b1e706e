"""What runs on executors: the worker's own tasks, with blocks of bytes as Spark's records."""

import json
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from unixmr.errors import Error
from unixmr.inputs.pieces import Checksummed, Piece
from unixmr.sorting.runs import Run, Selection
from unixmr.spark.urls import UrlFiles, on_executor
from unixmr.stages.recipe import Recipe
from unixmr.stages.scripts import Resolver
from unixmr.system.disk import FileWriter, TempFolder, unique_name, write_file
from unixmr.system.environment import given_environment, with_locale
from unixmr.system.scratch import scratch_root
from unixmr.wire.link import Message
from unixmr.worker.task import Task, selection_from_json

FAILURE_MARK = "unixmr-failure:"
PORTION = 1 << 20


def _urls(job: Message) -> UrlFiles:
    from pyspark import SparkFiles

    return on_executor(job["hadoop settings"], SparkFiles.getRootDirectory())


def _run(job: Message, kind: str, index: int, temp: TempFolder, order: Message) -> Message:
    from pyspark import SparkFiles, TaskContext

    recipe, folder = Recipe.from_json(job["recipe"]), SparkFiles.get(job["bundle"]) + "/files"
    variables = with_locale(given_environment(), dict(recipe.locale))
    variables.pop("PYTHONUNBUFFERED", None)  # Spark sets it, and it slows Python scripts down.
    variables |= dict(recipe.variables)
    variables |= {"MR_TASK": f"{kind}-{index:05}", "MR_HOST": os.uname().nodename, "PWD": folder}
    variables |= {"MR_ATTEMPT": str(TaskContext.get().attemptNumber() + 1)}
    variables |= {"MR_PARTITION": str(index)} if kind == "reduce" else {}
    os.mkdir(own_temp := temp.new_path())
    commands = recipe.commands(Resolver(folder, variables, temp, job["moved"]))
    setting = {
        "recipe": job["recipe"],
        "commands": commands,
        "folder": folder,
        "variables": variables,
    }
    result = Task(setting | order | {"kind": kind, "task": index, "temp": own_temp}).run()
    if "failure" in result:
        # Only text survives the way through the JVM.
        told = json.dumps(
            result["failure"] | {"kind": kind, "task": index, "host": os.uname().nodename}
        )
        raise Error(FAILURE_MARK + told.encode().hex())
    return result


def _here(job: Message, piece: Piece, temp: TempFolder) -> Piece:
    from pyspark import SparkFiles

    if piece.first_line:
        return piece._replace(path=SparkFiles.get(os.path.basename(piece.path)))
    if piece.stamp or not piece.path:
        return piece
    spans = [span for span in ((0, piece.header), (piece.offset, piece.length)) if span[1]]
    chunks = Checksummed(
        chain.from_iterable(_urls(job).read(piece.path, temp, *span) for span in spans)
    )
    write_file(path := temp.new_path(), chunks)
    return piece.copied_to(path, chunks.size, chunks.checksum)


def _portions(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(PORTION), b"")


def _input_of(result: Message) -> Message:
    readings = list(map(list, result.get("readings", [])))
    return {"readings": readings, "read": result["totals"].get("map input bytes", 0)}


def _write_part(
    job: Message, kind: str, index: int, temp: TempFolder, order: Message
) -> Iterator[Any]:
    """Yields (index, report), and the part itself as (index, bytes) if it goes to stdout."""
    name, drafts = unique_name(), job["drafts"]
    path = os.path.join(drafts, name) if drafts and not job["drafts are a url"] else temp.new_path()
    result = _run(job, kind, index, temp, order | {"part_path": path, "checksum": True})
    if job["drafts are a url"]:
        _urls(job).put(path, f"{drafts}/{name}")
    yield (
        index,
        result["part"] | _input_of(result) | {"name": name, "digests": order.get("digests")},
    )
    yield from ((index, portion) for portion in ([] if drafts else _portions(path)))


def map_task(job: Message, index: int, pieces: Iterable[list[Any]]) -> Iterator[Any]:
    """Yields (index, report), then the run or the part as (index, bytes)."""
    with TempFolder(scratch_root(job["scratch"])) as temp:
        order: Message = {"pieces": [_here(job, Piece.from_json(piece), temp) for piece in pieces]}
        if job["map only"]:
            yield from _write_part(job, "map", index, temp, order)
            return
        path = temp.new_path()
        result = _run(job, "map", index, temp, order | {"run_path": path, "samples": 256})
        yield index, result["output"] | _input_of(result)
        yield from ((index, portion) for portion in _portions(path))


def share_out(job: Message, index: int, records: Iterable[Any]) -> Iterator[Any]:
    """Turns one map's run into (part, (map, digest, position, block)), and a count for each part."""
    with TempFolder(scratch_root(job["scratch"])) as temp:
        values = (value for _, value in records)
        digest = next(values)["digest"]
        write_file(path := temp.new_path(), values)
        run = Run(path)
        for part, selection in enumerate(job["selections"]):
            yield part, (index, digest, 0, b"")
            stored = run.segment(selection_from_json(selection)).stored()
            yield from (
                (part, (index, digest, n, b"".join(block))) for n, block in enumerate(stored, 1)
            )


def reduce_task(job: Message, index: int, records: Iterable[Any]) -> Iterator[Any]:
    with TempFolder(scratch_root(job["scratch"])) as temp:
        places: dict[int, list[tuple[int, int, int]]] = {}
        digests = set()
        with FileWriter(temp.new_path()) as file:
            for _, (source, digest, position, block) in records:
                places.setdefault(source, []).append((position, file.size, file.size + len(block)))
                digests.add((source, digest))
                file.write(block)
        # Spark does not promise to keep a map's blocks together or in order.
        sources = [[span for _, *span in sorted(spans)] for spans in places.values()]
        order = {
            "selection": list(Selection()),
            "runs": [],
            "digests": hash_of(digests),
            "fetched": [
                [file.path, spans, max(end - start for start, end in spans)] for spans in sources
            ],
            "even_if_empty": index == 0 and job["no lines"],
        }
        yield from _write_part(job, "reduce", index, temp, order)


def hash_of(digests: Iterable[tuple[int, str]]) -> str:
    import hashlib

    return hashlib.sha256(json.dumps(sorted(digests)).encode()).hexdigest()
