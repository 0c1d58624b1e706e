"""Makes one result of several, for a task that maps its input in more than one execution."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from functools import reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

from unixmr.runtime.folders.dependency_versions import joined_accesses
from unixmr.runtime.sources.input_ranges import spool_file
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.reading import link_or_copy, read_file
from unixmr.runtime.task.stderr import add_counters
from unixmr.runtime.task_result import (
    BadRecord,
    Counters,
    Failure,
    PartInfo,
    RunInfo,
    SetupInfo,
    SideOutputs,
    TaskResult,
    bundle_of,
)
from unixmr.runtime.task_spec import JoinRuns, RunHere, TaskSpec, ToFile, ToRun


class Subtask(NamedTuple):
    piece: int
    line: int  # The number of lines before it in the piece.
    path: str  # The path of its run or part.
    result: TaskResult


def output_like(spec: TaskSpec, path: str) -> ToRun | ToFile:
    return (
        ToRun(path, spec.output.samples) if isinstance(spec.output, ToRun) else ToFile(path, True)
    )


def summed(subtasks: list[Subtask]) -> TaskResult:
    """All but the outcome and the side outputs."""
    totals, counters, skipped = Counter[str](), Counters(), []
    for piece, line, _, result in subtasks:
        totals.update(result.totals)
        add_counters(counters, result.counters)
        skipped += [BadRecord(piece, line + bad.line, bad.text) for bad in result.skipped]
    results = [subtask.result for subtask in subtasks]
    stderr = b"".join(result.stderr for result in results)
    return TaskResult(None, dict(totals), counters, stderr, tuple(skipped))._replace(
        accesses=joined_accesses(result.accesses for result in results),
        has_matched=any(result.has_matched for result in results),
        matches=reduce(or_, (result.matches for result in results)),
        jq_status=results[-1].jq_status,
        carry=results[-1].carry,
        replaces_stderr=any(result.replaces_stderr for result in results),
    )


def joined(
    subtasks: list[Subtask],
    spec: TaskSpec,
    execute: Callable[[TaskSpec], TaskResult],
    must_sort: bool = False,
) -> TaskResult:
    """Writes the output that `spec` asks for. `must_sort` if the runs have another order than that."""
    assert isinstance(spec.output, (ToRun, ToFile))
    runs = [run for subtask in subtasks if isinstance(run := subtask.result.outcome, RunInfo)]
    target = spec.output.path
    outcome: RunInfo | PartInfo | SetupInfo | Failure | None
    if not runs:  # Copy, not link: the user may edit the part.
        part = spool_file(
            target, chain.from_iterable(read_file(subtask.path) for subtask in subtasks)
        )
        outcome = PartInfo(part.size, part.crc32)
    elif not runs[1:] and not must_sort:
        link_or_copy(subtasks[0].path, target)
        outcome = runs[0]._replace(name=os.path.basename(target))
    else:
        source = JoinRuns([RunHere(subtask.path) for subtask in subtasks])
        outcome = execute(
            spec._replace(input=source, temp=TempFolder(spec.temp).new_folder())
        ).outcome
    if isinstance(outcome, Failure):
        raise outcome.as_error()
    if isinstance(outcome, RunInfo):
        outcome = outcome._replace(
            has_key_fields=any(run.has_key_fields for run in runs),
            forbids_cuts=any(run.forbids_cuts for run in runs),
        )
    return summed(subtasks)._replace(outcome=outcome, side_outputs=_side_outputs(subtasks, spec))


def _side_outputs(subtasks: list[Subtask], spec: TaskSpec) -> SideOutputs | None:
    found = [
        (n, subtask.path, left)
        for n, subtask in enumerate(subtasks)
        if (left := subtask.result.side_outputs)
    ]
    if not found:
        return None
    contents = chain.from_iterable(read_file(bundle_of(path)) for _, path, _ in found)
    return SideOutputs(
        tuple(file._replace(piece=n) for n, _, record in found for file in record.files),
        spool_file(bundle_of(spec.temp), contents).crc32,
        tuple(file for _, _, record in found for file in record.removed),
    )
