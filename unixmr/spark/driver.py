"""Runs a plan's stages as Spark's, chooses the cuts between them, and publishes the parts."""

import contextlib
import io
import itertools
import os
import sys
import tarfile
from typing import Any, NamedTuple

from unixmr.host.errors import Error
from unixmr.host.inputs.pieces import NO_INPUT, Piece, spool_file
from unixmr.host.inputs.readings import ReadPiece, verify_disturbed
from unixmr.host.spark.tasks import MADE, PIECES, PORTION, STAGES, Made, SparkStage, hash_of
from unixmr.host.spark.urls import UrlFiles, is_url
from unixmr.host.specs import PartInfo, RunInfo
from unixmr.host.system.disk import TempFolder, unique_name
from unixmr.host.system.scratch import scratch_root
from unixmr.master.datasets import remove_replaced
from unixmr.plan.job import Job
from unixmr.plan.shipping import Shipment, plan_shipment
from unixmr.scheduler.cuts import KeySample
from unixmr.sinks.folder import FolderSink
from unixmr.sinks.sink import Sink
from unixmr.sinks.stdout import StdoutSink
from unixmr.sinks.url import UrlSink
from unixmr.spark.inputs import pieces_of
from unixmr.spark.session import spark_context
from unixmr.transports.bootstrap import bundled_source

FETCH_PORTIONS = 64  # The driver's JVM holds this many MiB of the output at a time.


class Computed(NamedTuple):
    records: Any  # An RDD, kept on the executors' disks.
    made: list[Made]


def _bundle(shipment: Shipment, temp: TempFolder) -> str:
    with tarfile.open(path := temp.new_path() + ".tar", "w", dereference=True) as archive:
        for name, content in {**bundled_source().files, "files/.keep": b""}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        for name, source in shipment.files.items():
            archive.add(source, f"files/{name}")
    return path


def _through(records: Any, function: str, stage: SparkStage) -> Any:
    """`function` is one of host/spark/tasks.py."""
    bundle, encoded = stage.bundle, STAGES.dumps(stage)

    def call(place: int, own: Any) -> Any:  # It is pickled whole: unixmr is not there yet.
        import importlib
        import sys

        from pyspark import SparkFiles

        if (folder := SparkFiles.get(bundle)) not in sys.path:
            sys.path.insert(0, folder)
        tasks = importlib.import_module("unixmr.host.spark.tasks")
        return getattr(tasks, function)(tasks.STAGES.loads(encoded), place, own)

    return records.mapPartitionsWithIndex(call)


def _computed(records: Any) -> Computed:
    from pyspark import StorageLevel

    reports = records.persist(StorageLevel.DISK_ONLY).filter(
        lambda record: isinstance(record[1], dict)
    )
    return Computed(records, [MADE.from_json(report) for _, report in reports.collect()])


def _first_stage(context: Any, stage: SparkStage, pieces: list[Piece]) -> Computed:
    splits = context.parallelize(list(map(PIECES.dumps, pieces)), len(pieces))
    maps = _computed(_through(splits, "first_stage", stage))
    verify_disturbed(
        ReadPiece(p, made.result.readings[0]) for p, made in zip(pieces, maps.made, strict=True)
    )
    return maps


def _later_stage(context: Any, stage: SparkStage, before: Computed) -> Computed:
    shuffle = stage.plan.shuffles[stage.stage - 1]
    runs = [run for made in before.made if isinstance(run := made.result.outcome, RunInfo)]
    sample = KeySample(shuffle)
    for run in runs:
        sample.add(run)
    cuts = sample.cuts(shuffle.parts or sample.auto_parts(sample.size, context.defaultParallelism))
    selections = tuple(cuts.selection(part, bool(shuffle.order.hash)) for part in range(cuts.parts))
    stage = stage._replace(selections=selections, has_no_lines=not sample.size)
    shares = _through(before.records, "share_out", stage).partitionBy(cuts.parts, int)
    parts = _computed(_through(shares, "later_stage", stage))
    if {made.inputs for made in parts.made} != {hash_of(enumerate(run.digest for run in runs))}:
        raise Error("a map ran again and gave other lines, as the mapper is not deterministic")
    return parts


def _print(records: Any, parts: list[PartInfo], sink: StdoutSink) -> None:
    """A part is printed once it is here whole."""
    portions = records.filter(lambda record: isinstance(record[1], bytes))
    if max(part.size for part in parts) > FETCH_PORTIONS * PORTION:
        batch, numbered = FETCH_PORTIONS, portions.zipWithIndex().map(lambda pair: pair[::-1])
        batches = -(-sum(-(-part.size // PORTION) for part in parts) // batch)
        portions = numbered.repartitionAndSortWithinPartitions(
            batches, lambda n: n // batch
        ).values()
    groups = itertools.groupby(
        portions.toLocalIterator(prefetchPartitions=True), lambda record: record[0]
    )
    for printed, (index, group) in enumerate(groups):
        sink.wait_until_printed(printed)
        file = spool_file(
            os.path.join(sink.drafts, unique_name()), (portion for _, portion in group)
        )
        if (file.size, file.crc32) != (parts[index].size, parts[index].crc32):
            raise Error(f"part {index} was made again and came out differently")
        sink.commit(printed, file.path)


def run_on_spark(job: Job, master: str) -> int:
    output, overwrite = job.common.output, job.common.overwrite
    shipment = plan_shipment(job.plan.lines, job.common.side_files)
    with contextlib.ExitStack() as stack:
        temp = stack.enter_context(TempFolder(scratch_root(job.common.scratch)))
        sink: Sink | None = None
        if output and not is_url(output):  # Before Spark starts, so that a refusal is quick.
            stack.callback((sink := FolderSink(output, overwrite, job.access)).close)
        context = stack.enter_context(spark_context(job, master, temp))
        urls = UrlFiles(context._jvm, context._jsc.hadoopConfiguration())
        if not sink:
            stack.callback(
                (sink := UrlSink(urls, output, overwrite) if output else StdoutSink(temp)).close
            )
        pieces = list(pieces_of(job, context, urls, temp)) or [NO_INPUT]
        context.addArchive(bundle := _bundle(shipment, temp))
        settings = urls.settings() if any(map(is_url, [*job.common.inputs, output or ""])) else b""
        drafts = sink.drafts if output else None
        stage = SparkStage(
            job.plan,
            0,
            os.path.basename(bundle),
            shipment.moved,
            job.common.scratch,
            drafts,
            settings,
        )
        last = _first_stage(context, stage, pieces)
        read = sum(made.result.totals.get("map input bytes", 0) for made in last.made)
        for number in range(1, len(job.plan.stages)):
            last = _later_stage(context, stage._replace(stage=number), last)
        parts = [part for made in last.made if isinstance(part := made.result.outcome, PartInfo)]
        if isinstance(sink, StdoutSink):
            _print(last.records, parts, sink)
        else:
            for index, (made, part) in enumerate(zip(last.made, parts, strict=True)):
                sink.commit(index, made.draft, part)
        sink.publish(has_input=read > sum(piece.header for piece in pieces))
        if isinstance(sink, FolderSink):
            remove_replaced(sink, temp, lambda text: print(text, file=sys.stderr))
    return 0
