"""One run of a task's commands in one folder, from reading its input to writing its output."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

from unixmr.runtime.errors import ON_WARNING, CommandFailed
from unixmr.runtime.folders.side_outputs import SideOutputBundle
from unixmr.runtime.folders.workspace import WorkDir
from unixmr.runtime.graph import OTHER_INPUT, Plan, TaskId
from unixmr.runtime.protocol import TaskProgress
from unixmr.runtime.records.blocks import Block, Extent
from unixmr.runtime.records.lines import ended, regroup, start_of, whole_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import engine
from unixmr.runtime.sort.merge_input import MergeSource
from unixmr.runtime.sort.runs import Run, Selection, write_run
from unixmr.runtime.sort.sampling import Sampler
from unixmr.runtime.sort.sorter import expand, merge, sort
from unixmr.runtime.sources.header_change_check import HeaderChangeCheck
from unixmr.runtime.sources.input_ranges import (
    NO_INPUT,
    CarryOver,
    FileRange,
    Piece,
    Spooled,
    decode,
    spool_file,
)
from unixmr.runtime.sources.mapper_input import path_for_copy, with_filename
from unixmr.runtime.sources.split_carry_over import continued
from unixmr.runtime.sources.verified_reading import PieceReader, Reading
from unixmr.runtime.system.checksums import Checksummed
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.disk import TempFolder, write_file
from unixmr.runtime.system.pipes import CHUNK, LARGE_PIPE, write_all
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.task.bad_records import (
    ROUNDS_TO_NAME,
    ROUNDS_TO_SKIP,
    BadRecordSearch,
    FailingRecord,
    always_fails,
)
from unixmr.runtime.task.process import CommandContext
from unixmr.runtime.task.record_hooks import RecordHooks
from unixmr.runtime.task.stage_runner import StageRunner
from unixmr.runtime.task.stderr import StderrLog
from unixmr.runtime.task_result import (
    BadRecord,
    Failure,
    PartInfo,
    RunInfo,
    TaskResult,
    TooManyBad,
    bundle_of,
)
from unixmr.runtime.task_spec import (
    FetchedBlocks,
    FromPieces,
    FromRuns,
    JoinRuns,
    TaskSetting,
    TaskSpec,
    ToFile,
    ToRun,
)


def hooks_for(plan: Plan) -> RecordHooks:
    if not plan.hadoop:
        return RecordHooks()
    from unixmr.runtime.hadoop.streaming_hooks import StreamingHooks

    return StreamingHooks(plan)


def context_for(
    setting: TaskSetting, task: TaskId, number: int, stderr: StderrLog | None, children: Children
) -> CommandContext:
    variables = {"MR_TASK": task.name, "MR_ATTEMPT": str(number), "MR_SLOT": "0"}
    if any(edge.shuffle for edge in setting.plan.stages[task.stage].inputs):
        variables["MR_PARTITION"] = str(task.ordinal)
    plan, variables = setting.plan, variables | setting.variables
    return CommandContext(setting.folder, variables, children, stderr, plan.ok_statuses)


def _blocks_of(fetched: FetchedBlocks) -> Iterator[Block]:
    for start, end in fetched.spans:
        yield from Extent(fetched.path, start, end).blocks()


class Execution:
    """`run` does the work. Another thread may watch it with `activity` and `progress`."""

    def __init__(self, spec: TaskSpec, work_dir: WorkDir, is_a_rerun: bool = False) -> None:
        self._spec = spec = spec._replace(setting=work_dir.setting)
        self._plan, self._folder, self._bundle = spec.setting.plan, work_dir.own, None
        self._stage = self._plan.stages[spec.task.stage]
        self._carry: CarryOver | None = None  # The carry from the piece that was read last.
        self._stderr, self._hooks = StderrLog(), hooks_for(self._plan)
        self._replaces_stderr = is_a_rerun
        self._held_stderr: BinaryIO | None = None
        self._skipped: list[BadRecord] = []
        self._readings: list[Reading] = []
        self._read = 0
        temp, log = TempFolder(spec.temp), self._stderr if spec.setting.keeps_stderr else None
        context = context_for(spec.setting, spec.task, spec.number, log, work_dir.children)
        context = context.with_variables(self._hooks.variables(spec.task, spec.number, spec.maps))
        if work_dir.own and work_dir.log:
            self._bundle = SideOutputBundle(bundle_of(spec.temp), work_dir.own, work_dir.log)
            context = context._replace(has_side_outputs=self._bundle.has_files)
            if not log:  # Hold stderr back: it may report a missing file that a rerun will find.
                self._held_stderr = open(temp.new_path(), "a+b")  # noqa: SIM115
                context = context._replace(stderr_file=self._held_stderr.fileno())
        if "MR_SLOT" not in self._plan.variables:
            context = context.with_variables({"MR_SLOT": str(spec.slot)})
        if spec.subtask is not None:
            context = context.with_variables({"MR_TASK": f"{spec.task.name}.{spec.subtask}"})
        if spec.is_trial:
            context = context.with_variables({"MR_TASK": "trial"})
        self._runner = StageRunner(
            spec.setting, spec.task, context, temp, self._hooks, spec.uses_fallback
        )
        self._runner.subtask = spec.subtask or 0

    def run(self) -> TaskResult:
        spec = self._spec
        ON_WARNING.set(lambda text: self._warn(f"warning: {text}\n".encode()))
        try:
            if isinstance(spec.output, ToRun):
                return self._with_side_outputs(self._write_run(self._blocks(), spec.output))
            if isinstance(spec.output, ToFile):
                return self._with_side_outputs(self._write_part(self._lines(), spec.output))
            self._find_bad_record(spec.output.complaint)
            return self._result(None)
        except Exception as error:
            return self.failed(error)

    def _warn(self, line: bytes) -> None:
        if self._spec.setting.keeps_stderr:
            self._stderr.feed(line)
        else:
            write_all(2, line)

    def release_stderr(self) -> None:
        """Prints the stderr that was held back. Call it only for the run whose result is used."""
        if self._held_stderr:
            with self._held_stderr, contextlib.suppress(OSError):
                for chunk in read_file(self._held_stderr.name):
                    write_all(2, chunk)

    def failed(self, error: Exception) -> TaskResult:
        piece, last_words = len(self._readings), self._stderr.last_lines()
        return self._result(Failure.of(error)._replace(piece=piece, last_words=last_words))

    def _result(self, outcome: RunInfo | PartInfo | Failure | None) -> TaskResult:
        stderr, totals = self._stderr.take_rest(), dict(self._runner.totals)
        skipped, readings = tuple(self._skipped), tuple(self._readings)
        result = TaskResult(outcome, totals, self._stderr.counters, stderr, skipped, readings)
        has_matched, jq_status = self._runner.statuses.has_matched, self._runner.statuses.of_jq
        return result._replace(
            replaces_stderr=self._replaces_stderr,
            has_matched=has_matched,
            jq_status=jq_status,
            matches=self._runner.statuses.matches,
            carry=self._carry,
        )

    def activity(self) -> object:
        """Changes whenever the task reads, writes or reports."""
        return dict(self._runner.totals), self._stderr.reports

    def progress(self) -> TaskProgress:
        read = self._read or self._runner.totals[f"{self._spec.task.stage} input bytes"]
        replaces, self._replaces_stderr = self._replaces_stderr, False
        # What may still wait in the pipe is left out, or a slow mapper would seem nearly done.
        read = max(0, read - LARGE_PIPE - CHUNK)
        return TaskProgress(read, self._stderr.status, self._stderr.take_news(), replaces)

    # Its folder

    def _refresh_folder(self) -> None:
        if self._folder:
            self._folder.refresh()

    def _gather_side_outputs(self) -> None:
        if self._folder and self._bundle:
            self._folder.check_shared()
            self._bundle.add(piece=max(0, len(self._readings) - 1))

    def _with_side_outputs(self, outcome: RunInfo | PartInfo) -> TaskResult:
        self._gather_side_outputs()
        return self._result(outcome)._replace(
            side_outputs=self._bundle.described() if self._bundle else None
        )

    # The input

    def _blocks(self) -> Iterable[Block]:
        """The sorted blocks of the run that this task writes."""
        source = self._spec.input
        if not isinstance(source, JoinRuns):
            return self._runner.run_blocks(self._lines())
        order, memory = self._run_order(self._spec.task.stage), self._plan.memory
        runs = (Run(run.path) for run in source.runs)
        if order.hash:  # Sort again, since the runs may have other hash parts, or none.
            lines = expand(block for run in runs for block in run.blocks())
            return sort(lines, order, memory, self._runner.temp)
        return merge([run.source(Selection()) for run in runs], order, memory, self._runner.temp)

    def _run_order(self, stage: str) -> Order:
        shuffle = self._plan.shuffle_after(stage)
        assert shuffle
        return shuffle.run_order

    def _lines(self) -> Iterable[bytes]:
        source = self._spec.input
        if isinstance(source, FromRuns):
            return self._tagged(self._reduced(source), source.origin)
        assert isinstance(source, FromPieces)
        for shuffle in filter(None, (edge.shuffle for edge in self._stage.inputs)):
            lines = regroup(chain.from_iterable(map(self._decoded, source.pieces)))
            return self._runner.through(shuffle, lines, even_if_empty=True)
        shares_a_mapper = self._plan.pack and not self._stage.is_per_file
        if shares_a_mapper and len(source.pieces) > 1 and source.may_skip is None:
            return self._runner.map_together(source.pieces, map(self._decoded, source.pieces))
        mapped = chain.from_iterable(
            self._tagged(self._map(piece, source.may_skip), piece) for piece in source.pieces
        )
        return mapped if self._plan.shuffles else self._hooks.to_part(mapped, "map")

    def _tagged(self, output: Iterable[bytes], piece: Piece) -> Iterable[bytes]:
        if self._plan.tag and self._spec.task.stage == self._plan.spread[-1]:
            return with_filename(ended(output, "the output"), piece)
        return output

    def _reduced(self, runs: FromRuns) -> Iterable[bytes]:
        first, *others = (
            self._runner.reduce(edge.shuffle, self._merged(runs, edge.stage), runs.even_if_empty)
            for edge in self._stage.inputs
            if edge.shuffle
        )
        for number, lines in enumerate(others, 2):
            write_file(path := self._runner.temp.new_path(), lines)
            self._runner.add_variables({f"{OTHER_INPUT}{number}": path})
        if self._stage.mappers:
            return self._runner.map(first, NO_INPUT)
        if self._plan.shuffle_after(self._spec.task.stage):
            return whole_lines(first, "the reducer's output")
        return first

    def _merged(self, runs: FromRuns, stage: str) -> Iterator[Block]:
        engine.active.free_spare_memory()
        sources = []
        for share in runs.shares[stage]:
            if isinstance(share, FetchedBlocks):
                size = sum(end - start for start, end in share.spans)
                sources.append(MergeSource(partial(_blocks_of, share), size, share.widest))
            else:
                sources.append(Run(share.path).source(runs.selection))
        sources = [source for source in sources if source.size]
        return merge(sources, self._run_order(stage), self._plan.memory, self._runner.temp)

    def _take_carry(self, carry: CarryOver | None) -> None:
        self._carry = carry

    def _records(self, stored: Iterable[bytes], piece: Piece) -> Iterator[bytes]:
        records = decode(stored, piece, self._stage.framing)
        if not self._plan.is_one_stream or self._stage.is_per_file:
            return records
        return continued(records, piece, self._stage.stream, self._take_carry)

    def _watched(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._read += len(chunk)
            yield chunk

    def _map(self, piece: Piece, may_skip: int | None) -> Iterator[bytes]:
        if self._readings:  # The mapper starts anew with each file, and so does its folder.
            self._gather_side_outputs()
            self._refresh_folder()
        piece, self._carry = piece.after(self._carry), None
        with PieceReader(piece) as reader:
            if self._stage.framing.whole_files:
                yield from self._map_whole(reader, piece, may_skip)
            elif may_skip is not None:
                yield from self._map_skipping(reader, piece, may_skip - len(self._skipped))
            else:
                yield from self._map_all(reader, piece)
            self._readings.append(reader.reading())

    def _decoded(self, piece: Piece) -> Iterator[bytes]:
        with PieceReader(piece) as reader:
            yield from self._records(self._watched(reader), piece.after(self._carry))
            self._readings.append(reader.reading())

    def _map_all(self, reader: PieceReader, piece: Piece) -> Iterator[bytes]:
        chunks, content = self._records(self._watched(reader), piece), piece.content
        if piece.header_size and isinstance(content, FileRange) and reader.file:
            chunks = self._below_one_header(chunks, piece, content)
        return self._runner.map(chunks, piece)

    def _below_one_header(
        self, chunks: Iterator[bytes], piece: Piece, content: FileRange
    ) -> Iterator[bytes]:
        if content.offset + content.length >= content.version.size:  # No split follows it.
            return (yield from chunks)
        start, chunks = start_of(regroup(chunks), piece.header_size)
        headers = HeaderChangeCheck(b"".join(start)[: piece.header_size], self._stage.framing)
        yield from headers.watch(chunks)
        headers.check_before_a_cut(piece.source)

    def _map_skipping(self, reader: PieceReader, piece: Piece, allowed: int) -> Iterator[bytes]:
        search = BadRecordSearch(
            self._runner, piece, partial(self._records, reader), self._stage.framing
        )
        bad_records = (
            search.bad_records(allowed + 1, ROUNDS_TO_SKIP) if search.fails_whole() else []
        )
        self._set_aside(bad_records)
        if len(bad_records) > allowed:
            raise TooManyBad
        self._refresh_folder()
        return self._runner.map(self._watched(search.without(bad_records)), piece)

    def _map_whole(
        self, reader: PieceReader, piece: Piece, may_skip: int | None
    ) -> Iterator[bytes]:
        """The mapper may open the file by path, so it gets a copy if the path has other bytes."""
        if reader.file and not reader.file.is_at_its_path():
            path = path_for_copy(piece, self._runner.temp.new_folder())
            piece = piece._replace(content=spool_file(path, reader))
            reader = PieceReader(piece)
        if may_skip is not None:
            is_bad = always_fails(self._runner, piece)
            self._refresh_folder()
            if is_bad:
                self._set_aside([FailingRecord(0, piece.size, 0, b"(the whole file)\n")])
                if len(self._skipped) > may_skip:
                    raise TooManyBad
                return
        yield from self._map_all(reader, piece)
        if reader.file and reader.file.has_other_bytes_at_its_path():  # The next try gets a copy.
            raise reader.file.changed("replaced or appended to")
        if self._folder and isinstance(piece.content, Spooled):
            self._folder.take_from_beside(piece.content.path, piece.name)

    def _fails_on(self, pieces: list[Piece], complaint: str) -> bool:
        runner, contents = self._runner.for_trials(), map(self._decoded, pieces)
        try:
            if self._plan.pack:
                runner.check_output(runner.map_together(pieces, contents))
            else:
                runner.check_output(chain.from_iterable(map(runner.map, contents, pieces)))
        except CommandFailed as error:
            return complaint in str(error)
        return False

    def _find_bad_record(self, complaint: str) -> None:
        assert isinstance(self._spec.input, FromPieces)
        pieces, first = self._spec.input.pieces, 0
        while half := len(pieces) // 2:
            if self._fails_on(pieces[:half], complaint):
                pieces = pieces[:half]
            else:
                pieces, first = pieces[half:], first + half
        with PieceReader(pieces[0]) as reader:
            decoded = partial(self._records, reader)
            search = BadRecordSearch(
                self._runner, pieces[0], decoded, self._stage.framing, complaint
            )
        bad_records = search.bad_records(1, ROUNDS_TO_NAME)
        self._skipped = [
            BadRecord(first, bad_record.line, bad_record.text) for bad_record in bad_records
        ]

    def _set_aside(self, bad_records: list[FailingRecord]) -> None:
        self._skipped += [BadRecord(len(self._readings), c.line, c.text) for c in bad_records]

    # The output

    def _write_run(self, blocks: Iterable[Block], target: ToRun) -> RunInfo:
        order = self._run_order(self._spec.task.stage)
        sampler = Sampler(order, target.samples, self._spec.task.ordinal)
        digest = write_run(target.path, sampler.watch(blocks), order)
        return RunInfo(
            os.path.basename(target.path),
            digest,
            *(sampler.records, sampler.size, sampler.bare),
            *(tuple(sampler.keys), sampler.stride, tuple(sampler.part_sizes)),
            self._runner.fields.has_found_them,
            self._runner.forbids_cuts,
        )

    def _write_part(self, chunks: Iterable[bytes], target: ToFile) -> PartInfo:
        if self._spec.task.stage == self._plan.spread[-1]:
            chunks = self._runner.counted(chunks, "output")
        chunks, source = self._hooks.compress(chunks), self._spec.input
        assert not isinstance(source, JoinRuns)
        origin = source.origin if isinstance(source, FromRuns) else source.pieces[0]
        if (codec := origin.output_codec) and not self._spec.is_trial:
            from unixmr.runtime.sources.compressed_files import compress

            chunks = compress(chunks, codec)
        checked = Checksummed(chunks)
        size = write_file(target.path, checked if target.checksummed else chunks)
        return PartInfo(size, checked.checksum)
