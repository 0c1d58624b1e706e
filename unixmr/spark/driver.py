"""Runs a plan's stages as Spark's, chooses the cuts between them, and publishes the parts."""

import contextlib
import io
import itertools
import os
import sys
import tarfile
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

from unixmr.journal.shown_stderr import ShownStderr
from unixmr.master.datasets import remove_replaced
from unixmr.master.result_totals import TaskStatuses, has_matched, judge_jq
from unixmr.master.stage_io import StageIO, line_status
from unixmr.outputs.folder import FolderSink
from unixmr.outputs.hadoop_fs import HadoopFsSink
from unixmr.outputs.side_outputs import CollectedOutputs
from unixmr.outputs.sink import Sink
from unixmr.outputs.stream import StreamSink
from unixmr.plan.files_missing_on_hosts import differences, lacking_file
from unixmr.plan.job import Job, stage_inputs
from unixmr.plan.sizing import sizing_for
from unixmr.plan.snapshot import Snapshot, take_snapshot
from unixmr.plan.sources import LocalFile, Split
from unixmr.plan.splittability_trial import Candidate, Trial
from unixmr.plan.splitter import Header, ReaderTraits, Splitter
from unixmr.runtime.errors import Error, UsageError
from unixmr.runtime.folders.template import lay_out
from unixmr.runtime.graph import Plan, Shuffle, TaskId
from unixmr.runtime.sources.input_ranges import CarryOver, Piece, Spooled, spool_file
from unixmr.runtime.sources.verified_reading import ReadPiece, verify_disturbed
from unixmr.runtime.spark.tasks import (
    PIECES,
    PORTION,
    RESULTS,
    STAGES,
    SparkResult,
    SparkStage,
    digest_of_runs,
)
from unixmr.runtime.spark.urls import UrlFiles, is_url
from unixmr.runtime.system.disk import TempFolder, unique_name, write_file
from unixmr.runtime.system.scratch import scratch_root
from unixmr.runtime.system.threads import Background
from unixmr.runtime.task_result import Accesses, PartInfo, RunInfo, SideOutputs, TrialResult
from unixmr.runtime.text import counted, printable_lines
from unixmr.scheduler.key_sample import KeySample
from unixmr.spark.inputs import find_sources
from unixmr.spark.session import failure_in, spark_context
from unixmr.transports.bootstrap import bundled_source

FETCH_PORTIONS = 64  # The driver's JVM holds this many MiB of the output at a time.


class ComputedStage(NamedTuple):
    records: Any  # An RDD, kept on the executors' disks.
    made: list[SparkResult]

    @property
    def runs(self) -> list[RunInfo]:
        return [run for made in self.made if isinstance(run := made.result.outcome, RunInfo)]

    @property
    def parts(self) -> list[PartInfo]:
        return [part for made in self.made if isinstance(part := made.result.outcome, PartInfo)]


def _bundle(snapshot: Snapshot, temp: TempFolder) -> str:
    lay_out(snapshot.spec, root := temp.new_path(), snapshot.read, on_master=False)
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

    def call(ordinal: int, item: Any) -> Any:  # This is pickled, so it cannot use unixmr's names.
        import importlib
        import sys

        from pyspark import SparkFiles

        if (folder := SparkFiles.get(bundle)) not in sys.path:
            sys.path.insert(0, folder)
        tasks = importlib.import_module("unixmr.runtime.spark.tasks")
        return getattr(tasks, function)(tasks.STAGES.loads(encoded), ordinal, item)

    return records.mapPartitionsWithIndex(call)


def _compare_files(
    stage: SparkStage, host: str, accesses: Accesses, own_versions: dict[str, str]
) -> None:
    problems = differences(stage.snapshot, host, own_versions, stage.bundle)
    if message := next(problems, "") or lacking_file(stage.snapshot, host, stage.stage, accesses):
        raise Error(message)


def _computed(records: Any, stage: SparkStage) -> ComputedStage:
    from pyspark import StorageLevel

    reports = records.persist(StorageLevel.DISK_ONLY).filter(
        lambda record: isinstance(record[1], dict)
    )
    try:
        made = [RESULTS.from_json(report) for _, report in reports.collect()]
    except Exception as error:
        if failed := failure_in(str(error)):
            _compare_files(stage, failed.host, failed.accesses, failed.own_versions)
        raise
    for item in made:
        _compare_files(stage, item.host, item.result.accesses, item.own_versions)
    return ComputedStage(records, made)


def _try_mapper(context: Any, stage: SparkStage, candidate: Candidate) -> TrialResult:
    source, _, sample = candidate
    piece = PIECES.dumps(Piece(None, source.file.name, source.file.label))
    finding: TrialResult = _through(
        context.parallelize([(piece, sample)], 1), "trial", stage
    ).collect()[0]
    return finding


def _map_stage(context: Any, stage: SparkStage, splits: list[list[Piece]]) -> ComputedStage:
    for piece in itertools.chain.from_iterable(splits):
        if isinstance(piece.content, Spooled):
            context.addFile(piece.content.path)
    given: list[CarryOver | None] = [None] * len(splits)
    while True:  # It takes another round where a file turns out to lack its last newline.
        with_carries = (
            [first.after(carry), *rest] for (first, *rest), carry in zip(splits, given, strict=True)
        )
        encoded = context.parallelize(
            [list(map(PIECES.dumps, pieces)) for pieces in with_carries], len(splits)
        )
        maps = _computed(_through(encoded, "map_stage", stage), stage)
        if given == (found := [None, *(made.result.carry for made in maps.made[:-1])]):
            break
        given = found
    verify_disturbed(
        ReadPiece(*read)
        for pieces, made in zip(splits, maps.made, strict=True)
        for read in zip(pieces, made.result.readings, strict=True)
    )
    return maps


def _sample_of(shuffle: Shuffle, computed: ComputedStage) -> KeySample:
    sample = KeySample(shuffle)
    for run in computed.runs:
        sample.add(run)
    if sample.lacks_key_fields:
        raise Error(shuffle.order.no_such_field())
    return sample


def _reduce_stage(context: Any, stage: SparkStage, done: dict[str, ComputedStage]) -> ComputedStage:
    definition = stage.plan.stages[stage.stage]
    inputs = {edge.stage: edge.shuffle for edge in definition.inputs if edge.shuffle}
    sample = reduce(KeySample.joined, (_sample_of(inputs[name], done[name]) for name in inputs))
    shuffle, slots = next(iter(inputs.values())), context.defaultParallelism
    cuts = sample.cuts(
        shuffle.parts or sample.auto_parts(sample.size, slots, definition.spreads_finely)
    )
    selections = tuple(cuts.selection(part, bool(shuffle.order.hash)) for part in range(cuts.parts))
    stage = stage._replace(selections=selections, has_no_lines=not sample.size)
    shares = [
        _through(done[name].records, "share_out", stage._replace(stage=name)) for name in inputs
    ]
    by_part = context.union(shares).partitionBy(cuts.parts, int)
    parts = _computed(_through(by_part, "reduce_stage", stage), stage)
    runs = [
        (name, ordinal, run.digest)
        for name in inputs
        for ordinal, run in enumerate(done[name].runs)
    ]
    if {made.inputs for made in parts.made} != {digest_of_runs(runs)}:
        raise Error("a map ran again and gave other lines, as the mapper is not deterministic")
    return parts


def _print(records: Any, parts: list[PartInfo], sink: StreamSink) -> None:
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
        sink.emit(printed + 1)
    if not any(part.size for part in parts):  # The header goes with the first part.
        sink.commit(0, None)
    sink.end()


def _side_outputs(
    plan: Plan, stages: dict[str, ComputedStage], temp: TempFolder
) -> CollectedOutputs:
    bundles: dict[TaskId, tuple[SideOutputs, str]] = {}
    for name, stage in stages.items():
        drafts: dict[int, str] = {}
        for ordinal, made in enumerate(stage.made):
            if made.result.side_outputs:
                write_file(drafts.setdefault(ordinal, temp.new_path()), [])
                bundles[TaskId(name, ordinal)] = made.result.side_outputs, drafts[ordinal]
        if drafts:
            portions = stage.records.filter(lambda record: isinstance(record[1], list))
            for ordinal, group in itertools.groupby(portions.toLocalIterator(), lambda r: r[0]):
                write_file(drafts[ordinal], (portion for _, (portion,) in group))
    return CollectedOutputs(bundles, plan)


def _say(job: Job, text: str) -> None:
    print(printable_lines(f"{job.program}: {text}"), file=sys.stderr, flush=True)


def _show_stderr(job: Job, stages: Iterable[ComputedStage]) -> None:
    said = ShownStderr(limit=None) if job.common.verbosity > 0 else ShownStderr()
    for made in (made for stage in stages for made in stage.made):
        for line in said.news_in(made.result.stderr):
            print(line, file=sys.stderr)
    if said.not_shown:
        _say(job, f"tasks wrote {counted(said.not_shown, 'more line')} to stderr; -v shows them")


class _SparkJob:
    def __init__(
        self, job: Job, context: Any, urls: UrlFiles, stage_io: StageIO, temp: TempFolder
    ) -> None:
        self._job, self._context, self._stage_io, self._temp = job, context, stage_io, temp
        self._sources = {
            n: find_sources(job, names, urls, temp) for n, names in stage_inputs(job).items()
        }
        files = [
            s.file
            for sources in self._sources.values()
            for s in sources
            if isinstance(s, LocalFile)
        ]
        self._snapshot = snapshot = take_snapshot(job, files)
        common, output = job.common, stage_io.output
        for line in snapshot.listing() if common.verbosity > 0 else ():
            _say(job, line)
        context.addArchive(bundle := _bundle(snapshot, temp))
        settings = (
            urls.settings() if any(map(is_url, [*common.inputs, common.output or ""])) else b""
        )
        drafts, bundle = None if output.is_a_stream else output.drafts, os.path.basename(bundle)
        self._work = SparkStage(
            job.plan, "", bundle, snapshot.spec, common.scratch, drafts, settings
        )
        self.done: dict[str, ComputedStage] = {}
        self.endings: dict[TaskId, TaskStatuses] = {}
        self.has_input = False
        self._feeders: list[Background[None]] = []

    def warn(self, text: str) -> None:
        if self._job.common.verbosity >= 0:
            _say(self._job, f"warning: {text}")

    def run(self) -> None:
        plan = self._job.plan
        self._stage_io.start(lambda _: None)
        for name in plan.spread:
            work = self._work._replace(stage=name)
            if plan.stages[name].kind == "map":
                self.done[name] = computed = self._map(work)
            else:
                self.done[name] = computed = _reduce_stage(self._context, work, self.done)
            for ordinal, made in enumerate(computed.made):
                self.endings[TaskId(name, ordinal)] = TaskStatuses(
                    made.result.has_matched, made.result.jq_status, made.result.matches
                )
            judge_jq(self.endings, [name])
            if name in self._stage_io.sinks:
                self._deliver(name, computed)
        for feeder in self._feeders:
            feeder.wait()
        for stage in self._stage_io.serial.values():
            stage.wait()
        if any(made.result.accesses.is_blind for done in self.done.values() for made in done.made):
            for warning in self._snapshot.warnings():
                self.warn(warning)

    def _map(self, work: SparkStage) -> ComputedStage:
        plan, name, slots = work.plan, work.stage, self._context.defaultParallelism
        sources = self._sources[name] if name in self._sources else [self._stage_io.sources[name]]
        sizing = sizing_for(plan, name, sources, slots)
        trial = Trial(plan, partial(_try_mapper, self._context, work), self.warn)
        trial.run_if_due(sources, sizing.size)
        # Spooling is costly here, since each spooled file is sent to every executor.
        readers = ReaderTraits(slots, can_open_stdin=False, get_spools_cheaply=False)
        splits = []
        for item in Splitter(plan, name, sources, readers, sizing, trial, self._temp).items():
            if isinstance(item, Header):
                self._stage_io.output.header = item.text
            elif isinstance(item, Split):
                splits.append(item.pieces)
        maps = _map_stage(self._context, work, splits)
        read = sum(made.result.totals.get("map input bytes", 0) for made in maps.made)
        self.has_input |= read > sum(piece.header_size for pieces in splits for piece in pieces)
        return maps

    def _deliver(self, name: str, computed: ComputedStage) -> None:
        sink, reader = self._stage_io.sinks[name], self._job.plan.reader_of(name)
        if not isinstance(sink, StreamSink):
            for index, (made, part) in enumerate(zip(computed.made, computed.parts, strict=True)):
                sink.commit(index, made.draft, part)
        elif not reader:
            _print(computed.records, computed.parts, sink)
        else:  # Feed it from a thread, since the next stage must read its output meanwhile.
            self._feeders.append(Background(partial(self._feed, computed, sink)))

    def _feed(self, computed: ComputedStage, sink: StreamSink) -> None:
        try:
            _print(computed.records, computed.parts, sink)
            sink.publish(has_input=True)
        except Exception as error:
            self._stage_io.processes.fail(error)


def run_on_spark(job: Job, master: str) -> int:
    if job.plan.has_a_part_for_each_piece:
        raise UsageError("--tag cannot follow the dropping of duplicates on Spark")
    output, overwrite = job.common.output, job.common.overwrite
    with contextlib.ExitStack() as stack:
        temp = stack.enter_context(TempFolder(scratch_root(job.common.scratch)))
        folder: Sink | None = None
        if output and not is_url(output):  # Before Spark starts, so that a refusal is quick.
            stack.callback((folder := FolderSink(output, overwrite, job.access)).close)
        context = stack.enter_context(spark_context(job, master, temp))
        urls = UrlFiles(context._jvm, context._jsc.hadoopConfiguration())
        if output and not folder:
            stack.callback((folder := HadoopFsSink(urls, output, overwrite, temp)).close)
        stack.callback((stage_io := StageIO(job, folder, temp)).close)
        (spark := _SparkJob(job, context, urls, stage_io, temp)).run()
        if job.common.verbosity >= 0:
            _show_stderr(job, spark.done.values())
        side_outputs = _side_outputs(
            job.plan, {} if job.plan.first.framing.sample else spark.done, temp
        )
        if side_outputs and folder:
            for warning in side_outputs.warnings():
                spark.warn(warning)
            folder.add_files(side_outputs)
        stage_io.publish(spark.has_input)
        if side_outputs and not folder:
            _say(job, side_outputs.put_aside(unique_name()))
        if isinstance(folder, FolderSink):
            remove_replaced(folder, temp, partial(_say, job))
    return line_status(job, stage_io, has_matched(spark.endings, job.last_grep))
