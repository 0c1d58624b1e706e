"""The driver's side: plans the splits, chooses the cuts, and publishes the parts."""

import contextlib
import io
import itertools
import json
import os
import re
import sys
import tarfile
from collections.abc import Iterator
from functools import partial
from typing import Any

from unixmr.errors import Error, UsageError
from unixmr.inputs.cutting import (
    cut_file,
    cut_readable,
    even_size,
    growing_sizes,
    read_input,
    spool,
    whole_piece,
)
from unixmr.inputs.discovery import InputFile, find_all, holds_own_input
from unixmr.inputs.formats import HEAD_SIZE, codec_by_ending, format_of
from unixmr.inputs.pieces import NO_INPUT, Checksummed, Piece
from unixmr.inputs.readings import Reading, verify_disturbed
from unixmr.master.datasets import remove_replaced
from unixmr.master.job import Job
from unixmr.master.output import FolderOutput, empty_input, is_output_name, print_part
from unixmr.master.results import map_output_of
from unixmr.scheduler.cuts import KeySample
from unixmr.spark.tasks import FAILURE_MARK, hash_of
from unixmr.spark.urls import UrlFiles, is_url
from unixmr.stages.shipping import Shipment, plan_shipment
from unixmr.system.disk import TempFolder, read_file, unique_name, write_file
from unixmr.system.scratch import scratch_root
from unixmr.text import printable, quoted
from unixmr.transports.bootstrap import bundled_source
from unixmr.wire.link import Message
from unixmr.worker.task import stderr_lines

FETCH_PORTIONS = 64  # The driver's JVM holds this many MiB of the output at a time.


@contextlib.contextmanager
def _context(job: Job, master: str, temp: TempFolder) -> Iterator[Any]:
    try:
        import pyspark
    except ImportError:
        raise UsageError(
            "--spark needs Java 17 and the extra: pip install 'unixmr[spark]'"
        ) from None
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    settings = (
        pyspark.SparkConf()
        .setMaster(master)
        .setAppName("unixmr")
        .setAll(
            [
                ("spark.task.maxFailures", str(job.attempts)),
                ("spark.ui.showConsoleProgress", "false"),
                ("spark.shuffle.compress", "false"),
                ("spark.rdd.compress", "false"),
                ("spark.executorEnv.MALLOC_TOP_PAD_", str(16 << 20)),
            ]
        )
    )
    # The JVM inherits our descriptors, and its chatter is for -v only.
    log, saved = temp.new_path(), (os.dup(1), os.dup(2))
    with open(log, "wb") as file:
        for fd in (1, 2):
            os.dup2(saved[1] if job.verbosity > 0 else file.fileno(), fd)
    try:
        context = pyspark.SparkContext(
            conf=settings, serializer=pyspark.CPickleSerializer(), batchSize=1
        )
    except Exception as error:
        said = b"".join(read_file(log)).decode(errors="replace").splitlines()
        cause = [
            line
            for line in [*said, *str(error).splitlines()]
            if re.search("Exception|ERROR|JAVA_HOME", line)
        ]
        raise Error(
            f"Spark did not start: {printable(next(iter(cause), str(error)), 300)}"
        ) from None
    finally:
        os.dup2(saved[0], 1)
        os.dup2(saved[1], 2)
    try:
        yield context
    except (Error, OSError):
        raise
    except Exception as error:
        raise _explained(str(error)) from None
    finally:
        context.stop()


def _explained(text: str) -> Error:
    if not (told := re.search(FAILURE_MARK + "([0-9a-f]+)", text)):
        causes = re.findall(r"(?m)^(?:: |Caused by: )?([\w.]+(?:Exception|Error): .*)", text)
        return Error(f"Spark failed: {printable(causes[-1] if causes else text, 500)}")
    failure = json.loads(bytes.fromhex(told[1]))
    headline = "{kind} {task} failed on {host}: {message}".format(**failure)
    return Error("\n".join([headline, *stderr_lines(failure)]))


def _bundle(shipment: Shipment, temp: TempFolder) -> str:
    with tarfile.open(path := temp.new_path() + ".tar", "w", dereference=True) as archive:
        for name, content in {**bundled_source().files, "files/.keep": b""}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        for name, source in shipment.files.items():
            archive.add(source, f"files/{name}")
    return path


def _remotely(function: str, job: Message) -> Any:
    job = dict(job)

    def call(index: int, records: Any) -> Any:  # Pickled whole: unixmr is not there yet.
        import importlib
        import sys

        from pyspark import SparkFiles

        if (folder := SparkFiles.get(job["bundle"])) not in sys.path:
            sys.path.insert(0, folder)
        return getattr(importlib.import_module("unixmr.spark.tasks"), function)(job, index, records)

    return call


def _pieces(job: Job, context: Any, urls: UrlFiles, temp: TempFolder) -> Iterator[Piece]:
    framing, slots = job.recipe.framing, context.defaultParallelism
    found: list[InputFile | tuple[str, int]] = []
    replaced = job.output
    if replaced and is_url(replaced):
        system, path = urls.at(replaced)
        replaced = urls.resolved(replaced) if system.exists(path) else None
    for has_urls, texts in itertools.groupby(job.inputs, is_url):
        if has_urls:
            found += [file for text in texts for file in urls.find(text)]
        else:
            found += find_all(list(texts), replaced)
    if replaced:
        inside = (replaced if is_url(replaced) else os.path.realpath(replaced)).rstrip("/") + "/"
        if any(
            urls.resolved(f[0]).startswith(inside) for f in found if not isinstance(f, InputFile)
        ):
            raise holds_own_input(job.output or "")
    size = job.split_size or even_size(
        sum(f.size if isinstance(f, InputFile) else f[1] for f in found), slots
    )
    for file in found:
        if not isinstance(file, InputFile):
            url, length = file
            head = b"".join(urls.read(url, temp, 0, min(length, HEAD_SIZE)))
            remote = InputFile("file", url, url, format=format_of(head) or codec_by_ending(url))
            whole = whole_piece(remote, framing)._replace(length=length)
            yield from cut_readable(whole, partial(urls.read, url, temp), size, framing)
        elif file.kind == "dataset":
            raise UsageError(
                f"{quoted(file.label)} is a data set on SSH hosts, which Spark cannot read"
            )
        elif file.stamp and file.label != "-":
            yield from cut_file(file, size, framing)
        else:
            sizes = itertools.repeat(job.split_size) if job.split_size else growing_sizes(slots)
            for piece in spool(
                read_input(file), whole_piece(file, framing), sizes, framing, temp.new_path
            ):
                context.addFile(piece.path)
                yield piece


def _reports(records: Any) -> list[Message]:
    """Runs the tasks, and keeps their output on the executors' disks."""
    from pyspark import StorageLevel

    kept = records.persist(StorageLevel.DISK_ONLY)
    return [
        report for _, report in kept.filter(lambda record: isinstance(record[1], dict)).collect()
    ]


def _compute(
    job: Job, context: Any, shared: Message, pieces: list[Piece], has_result: bool
) -> tuple[Any, list[Message]]:
    splits = context.parallelize([json.loads(json.dumps(piece)) for piece in pieces], len(pieces))
    mapped = splits.mapPartitionsWithIndex(_remotely("map_task", shared))
    maps = _reports(mapped)
    verify_disturbed(
        (piece, Reading(*report["readings"][0])) for piece, report in zip(pieces, maps, strict=True)
    )
    if has_result and not any(report["read"] for report in maps):
        raise empty_input(job.output or "")
    if job.reducers == 0:
        return mapped, maps
    sample = KeySample(job.policy())
    for output in maps:
        sample.add(map_output_of(output | {"run": ""}, job.recipe.order))
    plan = sample.plan(job.reducers or sample.auto_parts(sample.size, context.defaultParallelism))
    shared["selections"] = [
        plan.selection(part, bool(job.recipe.order.hash)) for part in range(plan.parts)
    ]
    shared["no lines"] = not sample.size
    shares = mapped.mapPartitionsWithIndex(_remotely("share_out", shared))
    reduced = shares.partitionBy(plan.parts, int).mapPartitionsWithIndex(
        _remotely("reduce_task", shared)
    )
    parts = _reports(reduced)
    if {part["digests"] for part in parts} != {
        hash_of(enumerate(output["digest"] for output in maps))
    }:
        raise Error("a map ran again and gave other lines, as the mapper is not deterministic")
    return reduced, parts


def _print(records: Any, parts: list[Message], temp: TempFolder) -> None:
    """A part is printed once it is here whole."""
    portions = records.filter(lambda record: isinstance(record[1], bytes))
    if max(part["size"] for part in parts) > FETCH_PORTIONS << 20:
        batch, numbered = FETCH_PORTIONS, portions.zipWithIndex().map(lambda pair: pair[::-1])
        count = sum(-(-part["size"] // (1 << 20)) for part in parts)
        portions = numbered.repartitionAndSortWithinPartitions(
            -(-count // batch), lambda n: n // batch
        ).values()
    groups = itertools.groupby(
        portions.toLocalIterator(prefetchPartitions=True), lambda record: record[0]
    )
    path = temp.new_path()
    for index, group in groups:
        write_file(path, chunks := Checksummed(portion for _, portion in group))
        if (chunks.size, chunks.checksum) != (parts[index]["size"], parts[index]["crc32"]):
            raise Error(f"part {index} was made again and came out differently")
        print_part(path)


class _UrlOutput:
    def __init__(self, urls: UrlFiles, url: str, overwrite: bool) -> None:
        self._urls, (self._system, self._target) = urls, urls.at(url)
        parent = self._target.getParent().toString().rstrip("/")
        self._work = f"{parent}/.{self._target.getName()}.{unique_name()}"
        self.drafts = f"{self._work}/drafts"
        self._exists = self._system.exists(self._target)
        names = (
            [entry.getPath().getName() for entry in self._system.listStatus(self._target)]
            if self._exists
            else []
        )
        if self._exists and not overwrite:
            raise UsageError(f"{quoted(url)} exists; remove it, or replace it with --overwrite")
        if names and not ("_SUCCESS" in names and all(map(is_output_name, names))):
            raise UsageError(
                f"--overwrite will not replace {quoted(url)}: it is not a job's output"
            )

    def holds_a_result(self) -> bool:
        return bool(self._exists and self._system.getContentSummary(self._target).getLength())

    def _move(self, source: str, target: str) -> None:
        if not self._system.rename(self._urls.at(source)[1], self._urls.at(target)[1]):
            raise Error(f"cannot rename {quoted(source)} to {quoted(target)}")

    def publish(self, names: list[str]) -> None:
        staged, target = f"{self._work}/parts", self._target.toString()
        self._system.mkdirs(self._urls.at(staged)[1])
        for index, name in enumerate(names):
            self._move(f"{self.drafts}/{name}", f"{staged}/part-{index:05}")
        if self._exists:
            self._move(target, f"{self._work}/replaced")
        elif self._system.exists(self._target):
            raise Error(f"{quoted(target)} has appeared while the job ran")
        try:
            self._move(staged, target)
        finally:
            if self._exists and not self._system.exists(self._target):
                self._move(f"{self._work}/replaced", target)
        # Last, because an object store renames a folder file by file.
        self._system.create(self._urls.at(f"{target}/_SUCCESS")[1]).close()

    def close(self) -> None:
        if not self._exists or self._system.exists(self._target):
            self._system.delete(self._urls.at(self._work)[1], True)


def run_on_spark(job: Job, master: str) -> int:
    shipment = plan_shipment(job.recipe.lines, job.side_files)
    with contextlib.ExitStack() as stack:
        temp = stack.enter_context(TempFolder(scratch_root(job.access.scratch)))
        output: FolderOutput | _UrlOutput | None = None
        if job.output and not is_url(job.output):
            stack.callback((output := FolderOutput(job.output, job.overwrite, job.access)).close)
        context = stack.enter_context(_context(job, master, temp))
        urls = UrlFiles(context._jvm, context._jsc.hadoopConfiguration())
        if job.output and not output:
            stack.callback((output := _UrlOutput(urls, job.output, job.overwrite)).close)
        pieces = list(_pieces(job, context, urls, temp))
        context.addArchive(bundle := _bundle(shipment, temp))
        shared: Message = {
            "bundle": os.path.basename(bundle),
            "recipe": json.loads(json.dumps(job.recipe)),
            "moved": shipment.moved,
            "scratch": job.access.scratch,
            "map only": job.reducers == 0,
            "drafts": output and output.drafts,
            "drafts are a url": isinstance(output, _UrlOutput),
            "hadoop settings": any(map(is_url, [*job.inputs, job.output or ""]))
            and urls.settings(),
        }
        has_result = bool(output and output.holds_a_result())
        records, parts = _compute(job, context, shared, pieces or [NO_INPUT], has_result)
        if isinstance(output, _UrlOutput):
            output.publish([part["name"] for part in parts])
        elif output:
            output.take_all(part["name"] for part in parts)
            output.publish()
            remove_replaced(output, "", temp, lambda text: print(text, file=sys.stderr))
        else:
            _print(records, parts, temp)
    return 0
