"""Builds the map and reduce stages for as many consecutive commands as can be spread."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from unixmr.plan.job import SerialCommand
from unixmr.runtime.built_ins import is_built_in
from unixmr.runtime.graph import Edge, Mapper, Shuffle, Stage, Uniq
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort.sort_prefixes import KEY_END, TAG_SIZE
from unixmr.runtime.sources.framing import Boundaries
from unixmr.runtime.sources.split_carry_over import StreamRules
from unixmr.shell import command_kinds as k
from unixmr.shell.counts import sum_of_counts, sums_by_file
from unixmr.shell.filters.known_commands import GREPS
from unixmr.shell.filters.mapper_analysis import REV_REMEMBERS, may_reverse
from unixmr.shell.filters.splittability import NotSplittable
from unixmr.shell.merges import comparable

MOST_KEPT_BY_MAPS = 1_000_000
FEW_LINES = 100_000  # bash sorts these faster than a job starts.
_AS_A_SHUFFLE, _THEN_ONCE = "as a shuffle", ", then once"
ONCE = "once, here"  # `Placement.where` for a command that is not spread.


class Placement(NamedTuple):
    """Where one command runs, for --explain."""

    text: str
    where: str
    why: str
    advice: str = ""

    @property
    def is_a_sort(self) -> bool:
        """True for sort and shuf, which in bash too print nothing until their input ends."""
        return self.where == _AS_A_SHUFFLE

    @property
    def has_a_last_step(self) -> bool:
        """Whether it is spread, and then runs once more to combine the parts."""
        return self.where.endswith(_THEN_ONCE)


class Subplan(NamedTuple):
    """A stage together with all that it reads. Stages are named once the plan is complete."""

    stage: Stage
    inputs: tuple["Subplan", ...] = ()  # One for each of the stage's edges.
    files: Sequence[str] = ()  # What a map stage reads in place of the job's input.
    commands: tuple[SerialCommand, ...] = ()  # Those of a serial stage.
    ends_in_grep: bool = False  # Whether its last command is a grep that gives the line's status.
    is_substituted: bool = False  # Whether it is the end of a <(...).

    @property
    def fresh_sort(self) -> Shuffle | None:
        """Its shuffle, if the stage is a sort with no reducer, mapper, tags or limit added yet."""
        if self.stage.kind != "reduce" or self.stage.mappers or self.inputs[1:]:
            return None
        shuffle = self.stage.inputs[0].shuffle
        assert shuffle
        return (
            None
            if shuffle.reducer or shuffle.sort_tag or shuffle.untag or shuffle.limit is not None
            else shuffle
        )


class SectionInput(NamedTuple):
    """What the planner knows of a section's input."""

    stdin_size: int | None = None  # It is None for a pipe.
    # Under --incremental and --skip-bad, a map does not simply get the next lines of the stream.
    knows_positions: bool = True
    caches_maps: bool = False  # A cached map cannot hold tags, since its place may change.


class SpreadSection:
    """`add` raises for a command that cannot come next, and then leaves the section as it was."""

    def __init__(self, start: Subplan, limits: SectionInput) -> None:
        """`start` is its map stage, still without mappers."""
        self.plan, self._limits = start, limits
        self._programs: list[str] = []  # Those of the commands so far, without cat.
        self.placements: list[Placement] = []
        self.last_step: SerialCommand | None = None  # Run once, to combine the parts' output.
        self.is_over = self.leaves_few_lines = self.has_declared = self.has_work = False
        self._has_lines_from_the_start = True  # Whether the first split is sure to give output.

    @property
    def sorts(self) -> bool:
        return self.plan.stage.kind == "reduce"

    def add(self, command: k.PipeCommand, substitutions: Sequence[Subplan | None] = ()) -> None:
        """`substitutions` has the plan of each <(...) in it, or None where that is not spread."""
        before = self.plan
        try:
            where, why = self._add(command, substitutions)
        except NotSplittable:
            self.plan = before
            raise
        kind = command.kind
        program = re.sub(r"^(\w+=C )*", "", getattr(kind, "line", "sort")).partition(" ")[0]
        self._programs += [] if isinstance(kind, k.Reads) else [program]
        self.has_work |= not isinstance(kind, (k.Reads, k.DropsLines, k.TakesHeadOrTail))
        if command.gives_the_status and program in GREPS and not isinstance(kind, k.Declared):
            self.plan = self.plan._replace(ends_in_grep=True)
        self.placements.append(Placement(command.text, where, why))

    def _add(
        self, command: k.PipeCommand, substitutions: Sequence[Subplan | None]
    ) -> tuple[str, str]:
        text, where = command.text, "in the reduces" if self.sorts else "as maps"
        match kind := command.kind:
            case k.Unknown(why):
                raise NotSplittable(why)
            case k.Reads() if command.files:
                return "as the input", "its files are cut into splits"
            case k.Reads():
                return "nowhere", "it changes nothing"
            case k.Filters():
                self._add_filter(text, kind)
                return where, "it treats each line alone"
            case k.DropsLines(count):
                self._follow_the_stream(StreamRules(dropped=count))
                self._has_lines_from_the_start &= not count
                return where, "only the first split loses lines"
            case k.Declared(line):
                if not self.sorts and not self.plan.stage.mappers:
                    self._cut_at("content")
                self._add_mapper(Mapper(line))
                self._declare()
                return where, "mr-map -j says that it treats each line alone"
            case k.Sorts(order, checks_fields):
                self._add_shuffle(Shuffle(order, None, checks_fields=checks_fields))
                return _AS_A_SHUFFLE, "it orders the lines"
            case k.Randomizes():
                self._add_random_order(text, kind)
                return _AS_A_SHUFFLE, "the lines are sorted by random tags"
            case k.Deduplicates():
                self._add_deduplication(text, kind)
                return (
                    "as two shuffles",
                    "the first keeps each key's first line, and the second restores their order",
                )
            case k.Merges():
                self._add_merge(text, kind, substitutions)
                return "in the reduces", "its inputs are cut at the same keys"
            case k.Uniques():
                return where, self._add_uniq(text, kind)
            case k.ReducesByKey():
                self._add_reducer(kind)
                return where, "it treats each key alone"
            case k.TakesHeadOrTail():
                return where + _THEN_ONCE, self._add_head_or_tail(text, kind)
            case k.Counts():
                self._add_counts(command, kind)
                return where + _THEN_ONCE, "the counts of the parts are added up"
            case k.AddsInParts():
                self._add_sums(command, kind)
                return where + _THEN_ONCE, "the totals of the parts go to its END"

    def _change(self, **fields: Any) -> None:
        self.plan = self.plan._replace(stage=self.plan.stage._replace(**fields))

    def _declare(self) -> None:
        self.has_declared = True
        self._change(spreads_finely=True)

    def _cut_at(self, boundaries: Boundaries) -> None:
        self._change(framing=self.plan.stage.framing._replace(boundaries=boundaries))

    def _require_positions(self) -> None:
        if not self.sorts and not self._limits.knows_positions:
            raise NotSplittable(
                "with --incremental or --skip-bad, no map knows its place in the input"
            )

    def _require_tags(self) -> None:
        if not self.sorts and self._limits.caches_maps:
            raise NotSplittable("with --incremental, no map knows its place in the input")

    def _follow_the_stream(self, rules: StreamRules) -> None:
        if rules == StreamRules():
            return
        if self._programs:
            raise NotSplittable(
                "it counts lines, and only the first stage can tell how many came before"
            )
        self._require_positions()
        framing = self.plan.stage.framing
        if rules.group > 1 and framing.rule_options():
            raise NotSplittable("it takes lines in groups, and the records are given otherwise")
        stream = rules._replace(joins_files=self.plan.stage.stream.joins_files)
        self._change(stream=stream, framing=framing._replace(line_group=rules.group))

    def _add_mapper(self, mapper: Mapper, keeps_a_line: bool = False, joins: bool = False) -> None:
        """With `joins`, it may share a plain pipeline with the known commands before it."""
        mappers = self.plan.stage.mappers
        if joins and mappers and mappers[-1].is_known:
            *before, last = mappers
            line, shown = f"{last.line} | {mapper.line}", f"{last.shown} | {mapper.shown}"
            mappers, mapper = tuple(before), last._replace(line=line, shown=shown)
        self._change(mappers=(*mappers, mapper))
        self._has_lines_from_the_start &= keeps_a_line

    def _add_known(
        self, text: str, line: str, keeps_a_line: bool = False, joins: bool = True
    ) -> None:
        self._add_mapper(Mapper(line, text, True), keeps_a_line, joins)

    def _add_filter(self, text: str, filters: k.Filters) -> None:
        traits, stage = filters.traits, self.plan.stage
        if traits.squeezes and not self._has_lines_from_the_start:
            raise NotSplittable("it squeezes line ends, and no split can tell what came before it")
        if not may_reverse(traits, self._programs):
            raise NotSplittable(REV_REMEMBERS)
        if traits.boundaries != "lines" and stage.stream.group > 1:
            raise NotSplittable("it needs other cuts than the stage before it")
        self._follow_the_stream(traits.stream)
        if (
            not self.sorts
            and stage.framing.boundaries in ("lines", "content")
            and traits.boundaries != "lines"
        ):
            self._cut_at(traits.boundaries)
        self._add_known(text, filters.line, traits.keeps_a_line, joins=not traits.squeezes)
        self.is_over = not traits.ends_lines  # A split's output may then end inside a line.

    def _add_shuffle(self, shuffle: Shuffle) -> None:
        self.plan = Subplan(Stage("reduce", (Edge("", shuffle),)), (self.plan,))
        self._has_lines_from_the_start = False

    def _set_shuffle(self, shuffle: Shuffle) -> None:
        self._change(inputs=(Edge("", shuffle),))

    def _after_a_sort(self, refusal: str) -> Shuffle:
        shuffle = self.plan.fresh_sort
        if not shuffle or shuffle.uniq:
            raise NotSplittable(refusal)
        return shuffle

    def _add_random_order(self, text: str, shuffles: k.Randomizes) -> None:
        if shuffles.seed is None:
            self._require_tags()
            self._add_shuffle(Shuffle(parts=None, sort_tag="random", untag="tags"))
        else:
            self._add_shuffle(Shuffle(parts=None))
            self._add_shuffle(
                Shuffle(parts=None, sort_tag="content", seed=shuffles.seed, untag="tags")
            )
        if shuffles.limit is not None:
            self._add_head_or_tail(
                text, k.TakesHeadOrTail(f"head -n {shuffles.limit}", True, shuffles.limit)
            )

    def _add_deduplication(self, text: str, kind: k.Deduplicates) -> None:
        self._require_tags()
        if kind.keys:
            self._add_known(text, kind.keys)
        key = Key(1, TAG_SIZE + 1, last=1 if kind.keys else 0)
        self._add_shuffle(Shuffle(Order((key,), KEY_END, unique=True), None, sort_tag="position"))
        self._add_shuffle(Shuffle(parts=None, untag="tags and keys" if kind.keys else "tags"))
        if kind.action:
            self._add_known(text, kind.action)

    def _add_merge(
        self, text: str, merges: k.Merges, substitutions: Sequence[Subplan | None]
    ) -> None:
        plans = [
            self.plan if number is None else substitutions[number] for number in merges.operands
        ]
        if None not in merges.operands and (self.placements or self.plan.inputs):
            raise NotSplittable("it leaves its stdin unread")
        inputs, shuffles = [], []
        for plan in plans:
            shuffle = plan.fresh_sort if plan else None
            if not plan or not shuffle or (shuffle.uniq and shuffle.uniq.width):
                raise NotSplittable("not all its inputs come straight from a sort")
            inputs.append(plan.inputs[0]._replace(is_substituted=plan.is_substituted))
            shuffles.append(shuffle)
        edges = tuple(Edge("", shuffle) for shuffle in merges.fit(shuffles))
        self.plan = Subplan(Stage("reduce", edges), tuple(inputs))
        self._add_known(text, merges.line)

    def _add_uniq(self, text: str, uniques: k.Uniques) -> str:
        shuffle = self._after_a_sort("it compares neighbours, and does not follow a sort directly")
        order = shuffle.order
        if uniques.ignores_case and order.key._replace(reverse=False) != Key(folds_case=True):
            raise NotSplittable("it ignores case, and the sort before it is not sort -f")
        if uniques.ignores_case or order.keeps_input_order:
            self._add_known(text, uniques.line)
            return "the sort has put equal lines into one part"
        if uniques.uniq == Uniq() and not order.keys:
            self._set_shuffle(shuffle._replace(order=order._replace(unique=True)))
        else:
            self._set_shuffle(shuffle._replace(uniq=uniques.uniq))
        return "the sort has counted equal lines already"

    def _add_reducer(self, reduces: k.ReducesByKey) -> None:
        shuffle = self._after_a_sort("it does not follow a sort directly")
        order = reduces.order._replace(unique=shuffle.order.unique and not shuffle.order.keys)
        if comparable(order) != comparable(shuffle.order):
            raise NotSplittable("its -k and -t are not those of the sort before it")
        self._set_shuffle(
            shuffle._replace(order=order, reducer=reduces.line, per_key=reduces.per_key)
        )
        if not is_built_in(reduces.line):
            self._declare()

    def _finish_with(self, last_step: SerialCommand, leaves_few_lines: bool = True) -> None:
        self.last_step, self.leaves_few_lines, self.is_over = last_step, leaves_few_lines, True

    def _add_head_or_tail(self, text: str, ends: k.TakesHeadOrTail) -> str:
        self._finish_with(SerialCommand(ends.line), ends.number <= FEW_LINES)
        stage = self.plan.stage
        shuffle = stage.inputs[0].shuffle if self.sorts and not stage.mappers else None
        is_few = ends.is_head and ends.counts_lines and ends.number <= MOST_KEPT_BY_MAPS
        if shuffle and is_few and not (shuffle.reducer or shuffle.uniq):
            self._set_shuffle(shuffle._replace(parts=1, limit=ends.number))
            return "each task before the sort keeps only its best lines"
        self._add_known(text, ends.line)
        if ends.is_head:
            return "the work before it ends when it has enough"
        return "the last lines of each part are enough"

    def _add_counts(self, command: k.PipeCommand, counts: k.Counts) -> None:
        self._add_known(command.text, counts.line)
        if command.names_files:
            adding = sums_by_file(counts, command.files)
        else:
            adding = sum_of_counts(counts, None if self.placements else self._limits.stdin_size)
        self._finish_with(
            SerialCommand(adding, shown=command.text), len(command.files) <= FEW_LINES
        )

    def _add_sums(self, command: k.PipeCommand, sums: k.AddsInParts) -> None:
        if sums.fallback and self.sorts:
            raise NotSplittable("after a sort, only its counts could be added up in parts")
        if sums.fallback:
            self._require_positions()
        self._follow_the_stream(sums.stream)
        self._add_mapper(Mapper(sums.line, command.text, True, sums.fallback, prints_totals=True))
        last_step = SerialCommand(sums.last_step, "", command.gives_the_status, shown=command.text)
        self._finish_with(last_step, leaves_few_lines=False)
