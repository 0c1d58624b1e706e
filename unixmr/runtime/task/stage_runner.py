"""Passes a task's lines through its mapper, combiner and reducer, and counts them on the way."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, takewhile

from unixmr.runtime.built_ins import is_a_report, is_built_in, needs_values
from unixmr.runtime.errors import CommandFailed, NeedsFallback
from unixmr.runtime.graph import INPUT_LABEL, LINES_BEFORE, NEEDS_FALLBACK, Mapper, Shuffle, TaskId
from unixmr.runtime.records.blocks import Block
from unixmr.runtime.records.lines import ended, whole_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.snapshot_spec import INPUT_FILE
from unixmr.runtime.sort import engine
from unixmr.runtime.sort.sort_prefixes import tagged, untagged
from unixmr.runtime.sort.sorter import MissingFieldCheck, count_lines, expand, measure, sort
from unixmr.runtime.sort.top_lines import contenders, first_of
from unixmr.runtime.sources.formats import peek
from unixmr.runtime.sources.input_ranges import FileRange, Piece, Spooled, source_of
from unixmr.runtime.sources.mapper_input import GroupedFile, coalesced, looked_at, with_filename
from unixmr.runtime.sources.split_carry_over import StreamRules
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.task.aggregates import BuiltIn, with_numbers
from unixmr.runtime.task.per_key import by_key
from unixmr.runtime.task.process import CommandContext, DeferredStatuses, run
from unixmr.runtime.task.record_hooks import RecordHooks
from unixmr.runtime.task.stderr import StderrLog
from unixmr.runtime.task.tr_squeeze import without_leading
from unixmr.runtime.task_spec import TaskSetting


def _as_lines_or_archive(output: Iterable[bytes], source: str) -> Iterator[bytes]:
    format, output = peek(output, up_to_a_line=True)
    yield from output if format else whole_lines(output, source)


class StageRunner:
    """Runs the commands of one stage of a plan."""

    def __init__(
        self,
        setting: TaskSetting,
        task: TaskId,
        context: CommandContext,
        temp: TempFolder,
        hooks: RecordHooks,
        uses_fallback: bool = False,
    ) -> None:
        stage, self._task, self._uses_fallback = task.stage, task, uses_fallback
        self._setting, self._stage, self._hooks = setting, stage, hooks
        self.forbids_cuts, self.subtask = False, 0
        self._plan, self._context, self.temp = setting.plan, context, temp
        self.totals: Counter[str] = Counter()
        self.statuses = DeferredStatuses()
        shuffle = self._plan.shuffle_after(stage)
        self._is_sorted_next = bool(shuffle or self._plan.hadoop)
        self._is_a_map = self._plan.stages[stage].kind == "map"
        # In the totals, all stages that read the job's input count as "map".
        own_name = stage if self._is_a_map else f"{stage} mapper"
        self._map_name = "map" if self._plan.reads_the_input(stage) else own_name
        self.fields = MissingFieldCheck(
            shuffle.order if shuffle and shuffle.checks_fields else Order()
        )

    def for_trials(self) -> StageRunner:
        """A runner whose totals, counters and stderr are discarded."""
        quiet = self._context._replace(stderr=StderrLog(), has_side_outputs=lambda: False)
        return StageRunner(
            self._setting, self._task, quiet, self.temp, self._hooks, self._uses_fallback
        )

    def add_variables(self, variables: dict[str, str]) -> None:
        self._context = self._context.with_variables(variables)

    def for_stage(self, stage: str) -> StageRunner:
        return StageRunner(self._setting, TaskId(stage, 0), self._context, self.temp, self._hooks)

    def counted(self, chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
        for chunk in chunks:
            self.totals[f"{name} bytes"] += len(chunk)
            self.totals[f"{name} records"] += count_lines(chunk)
            yield chunk

    def map(self, chunks: Iterable[bytes], piece: Piece) -> Iterator[bytes]:
        """The mappers' output for one piece: whole lines, if it is to be sorted."""
        return self._mapped(self._mapper_input(chunks, piece), [piece])

    def map_together(
        self, pieces: list[Piece], contents: Iterable[Iterable[bytes]]
    ) -> Iterator[bytes]:
        """Like `map`, for several pieces that share runs of the mappers."""
        if self._plan.is_one_stream:
            files = (
                GroupedFile(ordinal, content, True) for ordinal, content in enumerate(contents)
            )
        else:
            files = (looked_at(ordinal, content) for ordinal, content in enumerate(contents))
        for _, group in groupby(files, lambda file: -1 if file.may_share else file.ordinal):
            yield from self._map_group(group, pieces)

    def _map_group(self, files: Iterator[GroupedFile], pieces: list[Piece]) -> Iterator[bytes]:
        first = next(files)
        fed = (
            self._mapper_input(file.chunks, pieces[file.ordinal]) for file in chain([first], files)
        )
        group = pieces[first.ordinal :] if first.may_share else [pieces[first.ordinal]]
        yield from self._mapped(unread := coalesced(chain.from_iterable(fed)), group)
        deque(unread, 0)  # Damage to an archive shows only at its end.

    def _mapper_input(self, chunks: Iterable[bytes], piece: Piece) -> Iterator[bytes]:
        counted = self.counted(self._hooks.to_mapper(chunks, piece), f"{self._map_name} input")
        is_named = self._plan.stages[self._stage].with_filename
        return with_filename(counted, piece) if is_named else counted

    def _mapped(self, chunks: Iterator[bytes], pieces: list[Piece]) -> Iterator[bytes]:
        mappers, lines, piece = self._plan.stages[self._stage].mappers, chunks, pieces[0]
        source = f"the mapper's output for {source_of(pieces)}"
        self.totals["mapper starts"] += bool(mappers)
        self.statuses.of_jq = 0
        for number, mapper in enumerate(mappers, 1):
            lines = self._through_mapper(mapper, lines, piece)
            keeps_its_end = mapper.is_known or self._plan.stages[self._stage].is_per_file
            if not keeps_its_end and (number < len(mappers) or not self._is_sorted_next):
                lines = _as_lines_or_archive(lines, source)
        if self._is_sorted_next:
            lines = whole_lines(lines, source)
        # Read on even if the mapper stops: damage or a missing newline shows only at the end.
        must_be_read_to_its_end = (
            piece.codec or self._plan.stages[self._stage].stream != StreamRules()
        )
        unread = chunks if must_be_read_to_its_end or isinstance(piece.content, Spooled) else ()
        try:
            yield from self.counted(self._hooks.from_mapper(lines), f"{self._map_name} output")
        except CommandFailed:
            deque(unread, 0)
            raise
        deque(unread, 0)

    def _through_mapper(
        self, mapper: Mapper, chunks: Iterator[bytes], piece: Piece
    ) -> Iterator[bytes]:
        plan = self._plan
        named = self._setting.named_input
        command = self._setting.commands[
            mapper.fallback if self._uses_fallback and mapper.fallback else mapper.line
        ]
        # A piece that starts with its file's header looks like the start of the file.
        follows_a_cut = piece.follows_a_cut and not piece.header_size
        context = self._context.with_variables(self._hooks.piece_variables(piece))
        is_last = mapper is plan.stages[self._stage].mappers[-1]
        statuses = DeferredStatuses()
        context = context._replace(
            statuses=None if plan.hadoop else statuses, greps_need_text=plan.greps_need_text
        )
        if plan.is_one_stream:
            before = str(plan.stages[self._stage].stream.lines_before(piece))
            if mapper.is_known:
                context = context.with_variables({INPUT_LABEL: piece.label, LINES_BEFORE: before})
            is_stdin = piece.name == "-" and self._is_a_map
            context = context.with_variables({"MR_INPUT_FILE": "-"} if is_stdin else {})
            chunks = chunks if mapper.is_known else ended(chunks, piece.source)
        elif plan.first.framing.whole_files and isinstance(piece.content, (FileRange, Spooled)):
            context, named = context.with_variables({"MR_INPUT_FILE": piece.content.path}), ""
        elif not plan.pack and (piece.name != "-" or "MR_INPUT_FILE" not in plan.variables):
            context = context.with_variables({"MR_INPUT_FILE": piece.name})
        if (
            self._stage == plan.first_map
            and not mapper.is_known
            and (named != INPUT_FILE or follows_a_cut)
        ):
            context = context._replace(named_input=named)
        if command.squeezes and follows_a_cut and not plan.hadoop:
            chunks = without_leading(chunks, command.squeezes)
        try:
            yield from run(
                command, chunks, context._replace(ok_statuses=()) if mapper.fallback else context
            )
        except CommandFailed as error:
            if mapper.fallback and error.exit_status == NEEDS_FALLBACK:
                raise NeedsFallback("its numbers cannot be added up in parts") from None
            raise
        finally:  # A later mapper may stop reading, and so end this one early.
            self.statuses.matches |= statuses.matches << self._finders_before(mapper)
            self.statuses.has_matched |= is_last and statuses.has_matched
        self.statuses.of_jq |= statuses.of_jq

    def _finders_before(self, mapper: Mapper) -> int:
        """The number of greps in the plan's mappers before this one."""
        mappers = (mapper for stage in self._plan.stages.values() for mapper in stage.mappers)
        commands = (
            self._setting.commands[other.line]
            for other in takewhile(lambda other: other is not mapper, mappers)
        )
        return sum(bool(step.no_match) for command in commands for step in command.steps)

    def run_blocks(self, lines: Iterable[bytes], threads: int = 1) -> Iterator[Block]:
        """The stage's output as a run holds it: sorted, combined, and folded for a built-in."""
        shuffle, memory = self._plan.shuffle_after(self._stage), self._plan.memory
        assert shuffle
        if shuffle.combiner:
            memory //= 2
            blocks = sort(lines, shuffle.order.unhashed(), memory, self.temp, threads)
            # Sorted again, since nothing obliges a combiner to keep keys or their order.
            combined = self._combined(shuffle.combiner, blocks, shuffle.order)
            combined = whole_lines(combined, "the combiner's output")
            lines = self.counted(self._hooks.from_combiner(combined), "combiner output")
        lines = self.fields.watch(lines)
        if shuffle.uncut_if:
            lines = self._watched_for(re.compile(shuffle.uncut_if), lines)
        if shuffle.sort_tag:
            seed = shuffle.seed if shuffle.sort_tag == "content" else self._plan.seed
            lines = tagged(lines, shuffle.sort_tag, seed, self._task.ordinal, self.subtask)
        if shuffle.limit is not None:
            lines = contenders(lines, shuffle.order, shuffle.limit, memory, self.temp)
            return first_of(sort(lines, shuffle.order, memory // 2, self.temp), shuffle.limit)
        if (name := shuffle.built_in) and is_a_report(name):
            blocks = sort(lines, shuffle.run_order, memory, self.temp, threads)
            return with_numbers(blocks, name, shuffle.order) if needs_values(name) else blocks
        blocks = sort(lines, shuffle.order, memory, self.temp, threads)
        return BuiltIn(name, shuffle.order).for_run(blocks) if name else blocks

    def _watched_for(self, pattern: re.Pattern[bytes], chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The pattern starts with the newline before a line, which makes the search quick."""
        for chunk in chunks:
            if not self.forbids_cuts:
                first = b"\n" + chunk[: chunk.find(b"\n") + 1]
                self.forbids_cuts = bool(pattern.search(first) or pattern.search(chunk))
            yield chunk

    def try_on(self, chunks: Iterable[bytes], piece: Piece) -> None:
        self.check_output(self.map(chunks, piece))

    def check_output(self, lines: Iterable[bytes]) -> None:
        """Consumes the lines. Raises if the mapper fails, or a built-in finds a non-number."""
        shuffle = self._plan.shuffle_after(self._stage)
        names = [shuffle.built_in, shuffle.combiner] if shuffle else []
        if any(name and is_built_in(name) and needs_values(name) for name in names):
            deque(self.run_blocks(lines), 0)
        deque(lines, 0)

    def _combined(self, combiner: str, blocks: Iterable[Block], order: Order) -> Iterator[bytes]:
        if is_built_in(combiner):
            return BuiltIn(combiner, order).of_lines(blocks)
        lines = self._hooks.to_reducer(expand(blocks))
        return self.through(Shuffle(order, reducer=combiner), lines, even_if_empty=False)

    def reduce(
        self, shuffle: Shuffle, blocks: Iterable[Block], even_if_empty: bool
    ) -> Iterable[bytes]:
        """The reducer's output, from the merge of a part's runs."""
        name = f"{self._stage} input"
        if shuffle.limit is not None:
            blocks = first_of(blocks, shuffle.limit)
        tallied = self._tallied(blocks, shuffle.order, name)
        lines = self.counted(expand(blocks), name)
        if shuffle.untag:
            return untagged(lines, has_keys=shuffle.untag == "tags and keys")
        if uniq := shuffle.uniq:
            return filter(None, (engine.active.tally(block, *uniq) for block in tallied))
        if not shuffle.reducer:
            return self._hooks.to_part(self._hooks.own_reducer(tallied) or lines, "merge")
        if shuffle.built_in and is_a_report(shuffle.built_in):
            from unixmr.runtime.task.percentiles import report

            return report(shuffle.built_in, shuffle.order, tallied, self.temp)
        if shuffle.built_in:
            return BuiltIn(shuffle.reducer, shuffle.order).of_runs(tallied)
        output = self.through(shuffle, self._hooks.to_reducer(lines), even_if_empty)
        return self._hooks.to_part(output, "reducer")

    def _tallied(self, blocks: Iterable[Block], order: Order, name: str) -> Iterator[Block]:
        for block in blocks:
            records, size, _ = measure(block, order.separator)
            self.totals.update({f"{name} records": records, f"{name} bytes": size})
            yield block

    def through(
        self,
        shuffle: Shuffle,
        lines: Iterable[bytes],
        even_if_empty: bool,
        stdout: int | None = None,
    ) -> Iterator[bytes]:
        """Passes sorted lines through the user's reducer command."""
        command = self._setting.commands[shuffle.reducer or ""]
        if shuffle.per_key:
            for key, values in by_key(lines, shuffle.order):
                yield from run(
                    command, values, self._context.with_variables({"MR_KEY": key}), stdout
                )
            return
        lines = iter(lines)
        first = list(islice(lines, 1))
        if first or even_if_empty:
            yield from run(command, chain(first, lines), self._context, stdout)
