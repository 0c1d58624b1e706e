"""Runs a plan's stages as Spark's, chooses the cuts between them, and publishes the parts."""

import contextlib
import io
import itertools
import os
import sys
import tarfile
from functools import partial
from typing import Any, NamedTuple

from unixmr.journal.shown_stderr import Said
from unixmr.master.datasets import remove_replaced
from unixmr.master.invocation import JobIO
from unixmr.master.results import TaskStatuses, judge_jq
from unixmr.outputs.folder import FolderSink
from unixmr.outputs.piped import sink_for
from unixmr.outputs.side_outputs import Harvest
from unixmr.outputs.sink import Sink
from unixmr.outputs.stdout import StdoutSink
from unixmr.outputs.url import UrlSink
from unixmr.plan.job import Job
from unixmr.plan.sealing.lacking import differences, lacking_file
from unixmr.plan.sealing.snapshot import Snapshot, take_snapshot
from unixmr.plan.sources import Feed
from unixmr.plan.trial import Candidate, Trial
from unixmr.runtime.errors import Error
from unixmr.runtime.folders.template import lay_out
from unixmr.runtime.outcomes import Accesses, PartInfo, RunInfo, SideOutputs
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.pieces import Piece, spool_file
from unixmr.runtime.sources.readings import ReadPiece, verify_disturbed
from unixmr.runtime.spark.tasks import MADE, PIECES, PORTION, STAGES, Made, SparkStage, hash_of
from unixmr.runtime.spark.urls import UrlFiles, is_url
from unixmr.runtime.specs import TaskId
from unixmr.runtime.system.disk import TempFolder, unique_name, write_file
from unixmr.runtime.system.scratch import scratch_root
from unixmr.runtime.task.trial import Finding
from unixmr.runtime.text import counted, printable_lines
from unixmr.scheduler.cuts import KeySample
from unixmr.spark.inputs import find_inputs, splits_of
from unixmr.spark.session import failure_in, spark_context
from unixmr.transports.bootstrap import bundled_source

FETCH_PORTIONS = 64  # The driver's JVM holds this many MiB of the output at a time.


class Computed(NamedTuple):
    records: Any  # An RDD, kept on the executors' disks.
    made: list[Made]


def _bundle(snapshot: Snapshot, temp: TempFolder) -> str:
    lay_out(snapshot.seal, root := temp.new_path(), snapshot.read, on_master=False)
    with tarfile.open(path := temp.new_path() + ".tar", "w") as archive:
        for name, content in bundled_source().files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        archive.add(root, "files")
    return path


def _through(records: Any, function: str, stage: SparkStage) -> Any:
    """`function` is one of runtime/spark/tasks.py."""
    bundle, encoded = stage.bundle, STAGES.dumps(stage)

    def call(place: int, own: Any) -> Any:  # It is pickled whole: unixmr is not there yet.
        import importlib
        import sys

        from pyspark import SparkFiles

        if (folder := SparkFiles.get(bundle)) not in sys.path:
            sys.path.insert(0, folder)
        tasks = importlib.import_module("unixmr.runtime.spark.tasks")
        return getattr(tasks, function)(tasks.STAGES.loads(encoded), place, own)

    return records.mapPartitionsWithIndex(call)


def _compare_files(
    stage: SparkStage, host: str, accesses: Accesses, own_versions: dict[str, str]
) -> None:
    problems = differences(stage.seal, host, own_versions, stage.bundle)
    if message := next(problems, "") or lacking_file(stage.seal, host, stage.stage, accesses):
        raise Error(message)


def _computed(records: Any, stage: SparkStage) -> Computed:
    from pyspark import StorageLevel

    reports = records.persist(StorageLevel.DISK_ONLY).filter(
        lambda record: isinstance(record[1], dict)
    )
    try:
        made = [MADE.from_json(report) for _, report in reports.collect()]
    except Exception as error:
        if failed := failure_in(str(error)):
            _compare_files(stage, failed.host, failed.accesses, failed.own_versions)
        raise
    for own in made:
        _compare_files(stage, own.host, own.result.accesses, own.own_versions)
    return Computed(records, made)


def _try_mapper(
    context: Any, stage: SparkStage, candidate: Candidate, sample: list[bytes] | None
) -> Finding:
    piece = PIECES.dumps(Piece(None, candidate.file.name, candidate.file.label))
    finding: Finding = _through(
        context.parallelize([(piece, sample)], 1), "trial", stage
    ).collect()[0]
    return finding


def _first_stage(context: Any, stage: SparkStage, splits: list[list[Piece]]) -> Computed:
    encoded = context.parallelize([list(map(PIECES.dumps, own)) for own in splits], len(splits))
    maps = _computed(_through(encoded, "first_stage", stage), stage)
    verify_disturbed(
        ReadPiece(*read)
        for pieces, made in zip(splits, maps.made, strict=True)
        for read in zip(pieces, made.result.readings, strict=True)
    )
    return maps


def _later_stage(context: Any, stage: SparkStage, before: Computed) -> Computed:
    shuffle = stage.plan.shuffles[stage.stage - 1]
    runs = [run for made in before.made if isinstance(run := made.result.outcome, RunInfo)]
    sample = KeySample(shuffle)
    for run in runs:
        sample.add(run)
    if sample.lacks_key_fields:
        raise Error(shuffle.order.no_such_field())
    slots, finely = context.defaultParallelism, stage.plan.stages[stage.stage].spreads_finely
    cuts = sample.cuts(shuffle.parts or sample.auto_parts(sample.size, slots, finely))
    selections = tuple(cuts.selection(part, bool(shuffle.order.hash)) for part in range(cuts.parts))
    stage = stage._replace(selections=selections, has_no_lines=not sample.size)
    shares = _through(before.records, "share_out", stage).partitionBy(cuts.parts, int)
    parts = _computed(_through(shares, "later_stage", stage), stage)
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
        sink.let_out(printed + 1)


def _harvest(stages: list[Computed], temp: TempFolder) -> Harvest:
    bundles: dict[TaskId, tuple[SideOutputs, str]] = {}
    for number, stage in enumerate(stages):
        own: dict[int, str] = {}
        for place, made in enumerate(stage.made):
            if made.result.left:
                write_file(own.setdefault(place, temp.new_path()), [])
                bundles[TaskId(number, place)] = made.result.left, own[place]
        if own:
            portions = stage.records.filter(lambda record: isinstance(record[1], list))
            for place, group in itertools.groupby(portions.toLocalIterator(), lambda r: r[0]):
                write_file(own[place], (portion for _, (portion,) in group))
    return Harvest(bundles)


def _say(job: Job, text: str) -> None:
    print(printable_lines(f"{job.program}: {text}"), file=sys.stderr, flush=True)


def _show_stderr(job: Job, stages: list[Computed]) -> None:
    said = Said(limit=None) if job.common.verbosity > 0 else Said()
    for made in (made for stage in stages for made in stage.made):
        for line in said.news_in(made.result.stderr):
            print(line, file=sys.stderr)
    if said.not_shown:
        _say(job, f"tasks wrote {counted(said.not_shown, 'more line')} to stderr; -v shows them")


def _compute(
    job: Job, job_io: JobIO, context: Any, urls: UrlFiles, sink: Sink, temp: TempFolder
) -> tuple[list[Computed], bool]:
    """All stages, and whether there was any input."""
    common, found = (
        job.common,
        find_inputs(job, urls) if job_io.feed is None else [Feed(job_io.feed)],
    )

    def warn(text: str) -> None:
        if common.verbosity >= 0:
            _say(job, f"warning: {text}")

    snapshot = take_snapshot(job, [file for file in found if isinstance(file, InputFile)])
    for line in snapshot.listing() if common.verbosity > 0 else ():
        _say(job, line)
    context.addArchive(bundle := _bundle(snapshot, temp))
    settings = urls.settings() if any(map(is_url, [*common.inputs, common.output or ""])) else b""
    drafts, bundle = None if sink.is_a_stream else sink.drafts, os.path.basename(bundle)
    stage = SparkStage(job.plan, 0, bundle, snapshot.seal, common.scratch, drafts, settings)
    trial = Trial(job.plan, partial(_try_mapper, context, stage), warn)
    splits = splits_of(job, found, trial, context, urls, temp)
    stage = stage._replace(first_piece=splits[0][0])
    stages = [_first_stage(context, stage, splits)]
    for number in range(1, len(job.plan.stages)):
        stages.append(_later_stage(context, stage._replace(stage=number), stages[-1]))
    endings = {
        TaskId(number, place): TaskStatuses(made.result.has_matched, made.result.jq_status)
        for number, own in enumerate(stages)
        for place, made in enumerate(own.made)
    }
    judge_jq(endings)
    if not any(made.result.has_matched for made in stages[-1].made):
        job_io.on_no_match()
    is_blind = any(made.result.accesses.is_blind for own in stages for made in own.made)
    for warning in snapshot.warnings() if is_blind else ():
        warn(warning)
    read = sum(made.result.totals.get("map input bytes", 0) for made in stages[0].made)
    return stages, read > sum(piece.header for pieces in splits for piece in pieces)


def run_on_spark(job: Job, master: str, job_io: JobIO = JobIO()) -> int:  # noqa: B008
    output, overwrite = job.common.output, job.common.overwrite
    with contextlib.ExitStack() as stack:
        temp = stack.enter_context(TempFolder(scratch_root(job.common.scratch)))
        folder: Sink | None = None
        if output and not is_url(output):  # Before Spark starts, so that a refusal is quick.
            stack.callback((folder := FolderSink(output, overwrite, job.access)).close)
        context = stack.enter_context(spark_context(job, master, temp))
        urls = UrlFiles(context._jvm, context._jsc.hadoopConfiguration())
        if output and not folder:
            stack.callback((folder := UrlSink(urls, output, overwrite, temp)).close)
        if (sink := sink_for(folder, job_io.outlet, temp)) is not folder:
            stack.callback(sink.close)

        stages, has_input = _compute(job, job_io, context, urls, sink, temp)
        if job.common.verbosity >= 0:
            _show_stderr(job, stages)
        last, harvest = stages[-1], _harvest([] if job.plan.framing.sample else stages, temp)
        parts = [part for made in last.made if isinstance(part := made.result.outcome, PartInfo)]
        if isinstance(sink, StdoutSink):
            _print(last.records, parts, sink)
        else:
            for index, (made, part) in enumerate(zip(last.made, parts, strict=True)):
                sink.commit(index, made.draft, part)
        if harvest and output:
            for warning in harvest.warnings() if job.common.verbosity >= 0 else ():
                _say(job, f"warning: {warning}")
            sink.add_files(harvest)
        sink.publish(has_input)
        if harvest and not output:
            _say(job, harvest.put_aside(unique_name()))
        if isinstance(folder, FolderSink):
            remove_replaced(folder, temp, partial(_say, job))
    return 0
