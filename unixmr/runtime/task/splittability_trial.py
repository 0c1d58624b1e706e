"""Tells whether cuts change what a mapper gives, by running it on the records around some of them.

The records are mapped once together and once apart, as two ordinary tasks. So the comparison
comes after the sort, the combiner and a built-in reducer, just as the job's result does.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from unixmr.runtime.graph import TaskId
from unixmr.runtime.records.lines import start_of
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.input_ranges import Piece, spool_file
from unixmr.runtime.sources.splitting import FIRST_OF_A_STREAM, Reader, ranges, read_input, reading
from unixmr.runtime.system.threads import in_turn
from unixmr.runtime.task_result import Finding, PartInfo, RunInfo, TaskResult, TrialResult
from unixmr.runtime.task_spec import FromPieces, TaskSetting, TaskSpec, ToFile, ToRun

WINDOW = 144 << 10  # Bytes on each side of a cut. Aligning to records may take a few away.
HEAD = 4096  # The sample includes the file's start, where a mapper may learn its columns.
CUTS_TRIED, CUTS_CONSIDERED = 3, 30
LARGEST_SAMPLE = 32 << 20
FEW_RECORDS = 3
QUICK_SECONDS, SLOWEST_SECONDS = 3.0, 300.0

# A Run maps each part separately, and returns None if that exceeds the given seconds.
Run = Callable[[list[bytes], float], "TaskResult | None"]


# The sample


def _in_memory(data: bytes) -> Reader:
    return lambda offset, length: [data[offset : offset + length]]


def sample_of(
    read: Reader, end: int, size: int, framing: Framing, is_whole: bool = True
) -> list[bytes]:
    """Samples the records around a few cuts between splits of `size`, divided at those cuts.

    Empty if there is no cut. If `is_whole` is false, the input goes on after `end`.
    """

    def record_end(start: int, stop: int, length: int) -> int:
        return sum(next(ranges(read, start, stop, length, framing, "the input")))

    splits = list(islice(ranges(read, 0, end, size, framing, "the input"), CUTS_CONSIDERED + 1))[
        :-1
    ]
    spans: list[list[tuple[int, int]]] = (
        [[(0, record_end(0, sum(splits[0]), HEAD))]] if splits else []
    )
    for start, length in splits[:: -(-len(splits) // CUTS_TRIED) or 1]:
        cut, taken = start + length, spans[-1][-1][1]
        before = record_end(start, cut, length - WINDOW) if length > WINDOW else start
        after = record_end(cut, end, WINDOW)
        if taken <= cut and (is_whole or after < end):
            spans[-1].append((max(taken, before if before < cut else start), cut))
            spans.append([(cut, after)])
    if (
        len(spans) < 2
        or sum(stop - start for span in spans for start, stop in span) > LARGEST_SAMPLE
    ):
        return []
    return [
        b"".join(chunk for start, stop in span for chunk in read(start, stop - start))
        for span in spans
    ]


def sample_of_stream(
    lines: Iterable[bytes], size: int, framing: Framing
) -> tuple[list[bytes] | None, Iterator[bytes]]:
    """Returns a sample around the first cut (None if there is no cut) and the unconsumed stream."""
    sample: list[bytes] | None = []
    for wanted in (size + 2 * WINDOW, size + LARGEST_SAMPLE):
        start, lines = start_of(lines, wanted)
        data = b"".join(start)
        sample = sample_of(_in_memory(data), len(data), size, framing, is_whole=len(data) < wanted)
        if sample or len(data) < wanted:
            return sample or None, lines
    return sample, iter(lines)


def sample_of_file(file: InputFile, size: int, framing: Framing) -> list[bytes] | None:
    with reading(file) as (file, read):
        if not file.format:
            return sample_of(read, file.size, size, framing)
    # The cuts of an archive are not known yet, so any will do.
    return sample_of_stream(read_input(file), min(size, FIRST_OF_A_STREAM), framing)[0]


def _shrunk(parts: list[bytes], size: int, framing: Framing) -> list[bytes]:
    """Reduces the sample to about `size` bytes on each side of its first cut."""
    before, after = parts[:2]
    start = 0
    if len(before) > size:
        start = sum(
            next(ranges(_in_memory(before), 0, len(before), len(before) - size, framing, ""))
        )
    end = sum(next(ranges(_in_memory(after), 0, len(after), size, framing, "")))
    return [before[start:] or before, after[:end]]


# The runs


def task_for(setting: TaskSetting, piece: Piece, parts: list[bytes], temp: str) -> TaskSpec:
    pieces = [
        piece._replace(content=spool_file(f"{temp}/{n}", [part]), follows_a_cut=bool(n))
        for n, part in enumerate(parts)
    ]
    plan, path = setting.plan._replace(pack=False), os.path.join(temp, "output")
    output: ToRun | ToFile = ToRun(path, 1) if plan.shuffles else ToFile(path, checksummed=True)
    spec = TaskSpec(
        setting._replace(plan=plan),
        TaskId(plan.first_map, 0),
        1,
        0,
        FromPieces(pieces),
        output,
        temp,
    )
    return spec._replace(is_trial=True)


def _digest(result: TaskResult | None) -> object:
    """None for a run that has failed."""
    outcome = result.outcome if result else None
    if isinstance(outcome, RunInfo):
        return outcome.digest, outcome.records
    return outcome if isinstance(outcome, PartInfo) else None


def _finding(run: Run, parts: list[bytes], seconds: float, at_once: int) -> Finding:
    run_together = partial(run, [b"".join(parts)], seconds)
    results = list(in_turn([partial(run, parts, seconds), run_together], at_once))
    if None in results:
        return "too slow"
    apart, together = map(_digest, results)
    if apart == together:
        return "same" if apart else "fails"
    if apart and together and (again := _digest(run_together())) not in (together, None):
        # Repeat, since the first run may have been disturbed by the parallel one.
        is_random = _digest(run_together()) != again
        return "same" if is_random else "differs"
    return "differs"


def try_cuts(run: Run, parts: list[bytes], framing: Framing, at_once: int) -> TrialResult:
    took: dict[int, dict[int, float]] = {}  # Seconds, by sample size and number of mapper starts.

    def timed(inputs: list[bytes], seconds: float) -> TaskResult | None:
        began = time.monotonic()
        if result := run(inputs, seconds):
            took.setdefault(sum(map(len, inputs)), {})[len(inputs)] = time.monotonic() - began
        return result

    finding = _finding_in_time(timed, parts, framing, at_once)
    if not (sizes := [size for size, taken in took.items() if len(taken) > 1]):
        return TrialResult(finding)
    (_, together), (starts, apart) = sorted(took[max(sizes)].items())
    to_start = min(together, max(0, apart - together) / (starts - 1))
    return TrialResult(finding, to_start, (together - to_start) / max(sizes))


def _finding_in_time(run: Run, parts: list[bytes], framing: Framing, at_once: int) -> Finding:
    """A slow mapper gets only a few records at first, and then as many as it can
    map in a few times its start-up time."""
    if (finding := _finding(run, parts, QUICK_SECONDS, at_once)) != "too slow":
        return finding
    few = FEW_RECORDS * len(parts[1]) // max(1, parts[1].count(b"\n"))
    began = time.monotonic()
    if (finding := _finding(run, _shrunk(parts, few, framing), SLOWEST_SECONDS, at_once)) != "same":
        return finding
    seconds = QUICK_SECONDS + 1.5 * (time.monotonic() - began)
    for size in filter(lambda size: size > few, (WINDOW, WINDOW >> 4, WINDOW >> 8)):
        if (
            finding := _finding(run, _shrunk(parts, size, framing), seconds, at_once)
        ) != "too slow":
            return finding
    return "same"
