"""What runs on executors: the worker's own tasks, with blocks of bytes as Spark's records.

A task's records are (ordinal, SparkResult), its run or part as (ordinal, bytes), and the bundle of its side
outputs as (ordinal, [bytes]).
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NoReturn

from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import Error
from unixmr.runtime.file_access_watcher.preload import find_watcher
from unixmr.runtime.folders.template import template_at
from unixmr.runtime.graph import Plan, TaskId
from unixmr.runtime.probes import own_versions
from unixmr.runtime.run_task import execute
from unixmr.runtime.snapshot_spec import SnapshotSpec
from unixmr.runtime.sort.runs import Run, Selection
from unixmr.runtime.sources.input_ranges import Piece, Spooled, UrlRange, spool_file
from unixmr.runtime.sources.mapper_input import path_for_copy
from unixmr.runtime.spark.urls import UrlFiles, is_url, on_executor
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.digests import digest_of_values
from unixmr.runtime.system.disk import FileWriter, TempFolder, unique_name, write_file
from unixmr.runtime.system.scratch import scratch_root
from unixmr.runtime.task.splittability_trial import task_for, try_cuts
from unixmr.runtime.task_environment import setting_on_a_host, variables_for
from unixmr.runtime.task_result import (
    Accesses,
    Failure,
    RunInfo,
    TaskResult,
    TrialResult,
    bundle_of,
)
from unixmr.runtime.task_spec import (
    FetchedBlocks,
    FromPieces,
    FromRuns,
    RunHere,
    Span,
    TaskSetting,
    TaskSpec,
    ToFile,
    ToRun,
)

FAILURE_MARK = "unixmr-failure:"
PORTION = 1 << 20
SAMPLES = 256


class SparkStage(NamedTuple):
    """What the executors must know to run one stage."""

    plan: Plan
    stage: str
    bundle: str
    snapshot: SnapshotSpec
    scratch: str | None
    drafts: str | None  # A folder or URL for the parts. None sends them to the driver.
    hadoop_settings: bytes
    selections: tuple[Selection, ...] = ()  # There is one for each task of a reduce stage.
    has_no_lines: bool = False


class SparkResult(NamedTuple):
    result: TaskResult
    draft: str
    inputs: str  # A digest of the digests of the runs that it read.
    host: str
    own_versions: dict[str, str]  # As in probes.py.


class FailedOnSpark(NamedTuple):
    task: TaskId
    host: str
    failure: Failure
    accesses: Accesses
    own_versions: dict[str, str]


# These travel as JSON, since executors cannot unpickle our classes before loading the bundle.
STAGES: Codec[SparkStage] = Codec(SparkStage)
PIECES: Codec[Piece] = Codec(Piece)
RESULTS: Codec[SparkResult] = Codec(SparkResult)
FAILURES: Codec[FailedOnSpark] = Codec(FailedOnSpark)


def digest_of_runs(digests: Iterable[tuple[str, int, str]]) -> str:
    """Each item is the stage, ordinal and run digest of one task."""
    return digest_of_values(*sorted(digests))


def _urls(work: SparkStage) -> UrlFiles:
    from pyspark import SparkFiles

    return on_executor(work.hadoop_settings, SparkFiles.getRootDirectory())


def _setting(work: SparkStage, temp: TempFolder) -> TaskSetting:
    from pyspark import SparkFiles

    root = os.path.realpath(SparkFiles.get(work.bundle) + "/files")
    snapshot, host = work.snapshot, os.uname().nodename
    variables = variables_for(work.plan, snapshot, host, root)
    if "PYTHONUNBUFFERED" not in work.plan.variables:  # Spark sets it, and it slows scripts down.
        variables.pop("PYTHONUNBUFFERED", None)
    watcher = "" if snapshot.hints[work.stage].is_known else find_watcher(lambda: temp)
    is_given = "TMPDIR" in {*work.plan.variables, *snapshot.variables.values}
    temp.new_path()  # It makes the folder.
    template = template_at(root, snapshot, watcher, "" if is_given else os.path.realpath(temp.path))
    return setting_on_a_host(work.plan, snapshot, template, variables, temp)


def _fail(task: TaskId, failure: Failure, accesses: Accesses, versions: dict[str, str]) -> NoReturn:
    """Encodes the failure in the error's message, since only text passes through the JVM."""
    failed = FailedOnSpark(task, os.uname().nodename, failure, accesses, versions)
    raise Error(FAILURE_MARK + FAILURES.dumps(failed).hex())


def _portions(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(PORTION), b"")


def _run(
    work: SparkStage,
    ordinal: int,
    source: FromPieces | FromRuns,
    temp: TempFolder,
    inputs: str = "",
) -> Iterator[Any]:
    from pyspark import TaskContext

    task, name, path = TaskId(work.stage, ordinal), unique_name(), temp.new_path()
    drafts = work.drafts if work.stage == work.plan.last else None
    if drafts and not is_url(drafts):
        path = os.path.join(drafts, name)
    output: ToRun | ToFile = ToFile(path, True)
    if work.plan.shuffle_after(work.stage):
        output = ToRun(path, SAMPLES)
    number = TaskContext.get().attemptNumber() + 1
    setting, task_folder = _setting(work, temp), temp.new_folder()
    versions = own_versions(work.snapshot, setting.variables, work.bundle, has_setup=False)
    result = TaskResult(Failure("", "fatal"))  # The driver says what is lacking.
    if all(versions.values()):
        # A stage of Spark's cannot change its mind midway, so it takes the way that is always exact.
        spec = TaskSpec(
            setting,
            task,
            number,
            0,
            source,
            output,
            task_folder,
            temp.new_path(),
            uses_fallback=True,
        )
        result = execute(spec)
    if isinstance(result.outcome, Failure):
        _fail(task, result.outcome, result.accesses, versions)
    if drafts and is_url(drafts):
        _urls(work).put(path, f"{drafts}/{name}")
    yield ordinal, RESULTS.to_json(SparkResult(result, name, inputs, os.uname().nodename, versions))
    if not drafts:
        yield from ((ordinal, portion) for portion in _portions(path))
    if result.side_outputs:
        yield from ((ordinal, [portion]) for portion in _portions(bundle_of(task_folder)))


def trial(
    work: SparkStage, _: int, samples: Iterable[tuple[bytes, list[bytes]]]
) -> Iterator[TrialResult]:
    for encoded, sample in samples:
        with TempFolder(scratch_root(work.scratch)) as temp:
            run = partial(_try_mapper, _setting(work, temp), PIECES.loads(encoded), temp)
            yield try_cuts(run, sample, work.plan.first.framing, at_once=1)


def _try_mapper(
    setting: TaskSetting, piece: Piece, temp: TempFolder, parts: list[bytes], seconds: float
) -> TaskResult | None:
    spec = task_for(setting, piece, parts, temp.new_folder())._replace(own_folder=temp.new_path())
    timer = threading.Timer(seconds, (children := Children()).end)
    timer.start()
    result = execute(spec, children=children)
    timer.cancel()
    return None if children.has_ended else result


def _here(work: SparkStage, piece: Piece, temp: TempFolder) -> Piece:
    from pyspark import SparkFiles

    content = piece.content
    if isinstance(content, Spooled):
        content = content._replace(path=SparkFiles.get(os.path.basename(content.path)))
    elif isinstance(content, UrlRange):
        url, spans = content.url, [(0, piece.header_size), (content.offset, content.length)]
        chunks = (_urls(work).read(url, temp, offset, length) for offset, length in spans if length)
        content = spool_file(path_for_copy(piece, temp.new_folder()), chain.from_iterable(chunks))
    return piece._replace(content=content)


def map_stage(work: SparkStage, ordinal: int, splits: Iterable[list[bytes]]) -> Iterator[Any]:
    with TempFolder(scratch_root(work.scratch)) as temp:
        pieces = map(PIECES.loads, chain.from_iterable(splits))
        source = FromPieces([_here(work, piece, temp) for piece in pieces])
        yield from _run(work, ordinal, source, temp)


def share_out(work: SparkStage, ordinal: int, records: Iterable[Any]) -> Iterator[Any]:
    """Turns one run into records (part, (stage, ordinal, digest, position, block)). Each part gets at
    least one, so that every reduce learns the run's digest."""
    with TempFolder(scratch_root(work.scratch)) as temp:
        values = (value for _, value in records if not isinstance(value, list))
        info = RESULTS.from_json(next(values)).result.outcome
        assert isinstance(info, RunInfo)
        write_file(path := temp.new_path(), values)
        run = Run(path)
        for part, selection in enumerate(work.selections):
            yield part, (work.stage, ordinal, info.digest, 0, b"")
            for position, block in enumerate(run.locate(selection).stored(), 1):
                yield part, (work.stage, ordinal, info.digest, position, b"".join(block))


def reduce_stage(work: SparkStage, ordinal: int, records: Iterable[Any]) -> Iterator[Any]:
    with TempFolder(scratch_root(work.scratch)) as temp:
        blocks: dict[tuple[str, int, str], list[tuple[int, Span]]] = {}
        with FileWriter(temp.new_path()) as file:
            for _, (stage, source, digest, position, block) in records:
                span = Span(file.size, file.size + len(block))
                blocks.setdefault((stage, source, digest), []).append((position, span))
                file.write(block)
        fetched: dict[str, list[RunHere | FetchedBlocks]] = {}
        for (stage, _, _), group in sorted(blocks.items()):  # Spark promises no order.
            spans = [span for _, span in sorted(group)]
            widest = max(end - start for start, end in spans)
            fetched.setdefault(stage, []).append(FetchedBlocks(file.path, spans, widest))
        runs = FromRuns(Selection(), fetched, even_if_empty=ordinal == 0 and work.has_no_lines)
        yield from _run(work, ordinal, runs, temp, digest_of_runs(blocks))
