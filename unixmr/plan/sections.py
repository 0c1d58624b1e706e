"""Builds the map and reduce stages for as many consecutive commands as can be spread."""

import re
from typing import NamedTuple

from unixmr.runtime.built_ins import is_built_in
from unixmr.runtime.graph import Edge, Mapper, Shuffle, Stage, Uniq
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.order import Order
from unixmr.runtime.sources.framing import Boundaries
from unixmr.shell import classify as k
from unixmr.shell.filters.mappers import REV_REMEMBERS, may_reverse
from unixmr.shell.filters.refusals import NotAdmitted
from unixmr.shell.filters.table import GREPS

MOST_KEPT_BY_MAPS = 1_000_000
FEW_LINES = 100_000  # bash sorts these faster than a job starts.


class Placement(NamedTuple):
    """For --explain."""

    text: str
    where: str
    why: str
    advice: str = ""


def _comparable(order: Order) -> Order:
    """Without what makes no difference to the order of the lines."""
    has_fields = any(key.first > 1 or key.last for key in order.keys)
    return order if has_fields else order._replace(separator=9)


class SpreadSection:
    """`add` raises for a command that cannot come next."""

    def __init__(self, stdin_size: int | None) -> None:
        """`stdin_size` is None for a pipe."""
        self._stdin_size = stdin_size
        self._programs: list[str] = []  # Of the mappers so far.
        self.boundaries: Boundaries = "lines"  # Where the input may be cut.
        self.ends_in_grep = False  # One that gives the line's status.
        self.stages = [Stage()]  # Their edges name no stage yet.
        self.placements: list[Placement] = []
        self.last_command = ""  # It runs once on what the parts give, and ends the section.
        self.leaves_few_lines = self.has_declared = False
        self._has_lines_from_the_start = True  # So that the first split is the stream's start.

    @property
    def sorts(self) -> bool:
        return len(self.stages) > 1

    def add(self, stage: k.PipeCommand) -> None:
        place = "in the reduces" if self.sorts else "as maps"
        match kind := stage.kind:
            case k.Unknown(why):
                raise NotAdmitted(why)
            case k.Reads():
                where, why = "as the input", "its files are cut into splits"
                if not stage.files:
                    where, why = "nowhere", "it changes nothing"
            case k.Filters():
                self._add_filter(stage.text, kind)
                where, why = place, "it treats each line alone"
            case k.Declared(line):
                if not self.sorts and not self.stages[0].mappers:
                    self.boundaries = "content"
                self._add_mapper(Mapper(line), keeps_a_line=False)
                self._declare()
                where, why = place, "mr-map -j says that it treats each line alone"
            case k.Sorts(order, checks_fields):
                self.stages.append(
                    Stage("reduce", (Edge("", Shuffle(order, None, checks_fields=checks_fields)),))
                )
                self._has_lines_from_the_start = False
                where, why = "as a shuffle", "it orders the lines"
            case k.Uniques():
                where, why = place, self._add_uniq(stage.text, kind)
            case k.ReducesByKey():
                self._add_reducer(kind)
                where, why = place, "it treats each key alone"
            case k.Clips():
                where, why = f"{place}, then once", self._add_end(stage.text, kind)
            case k.Counts(line):
                self._add_known(stage.text, line)
                adding = k.sum_of_counts(kind, None if self.placements else self._stdin_size)
                self.last_command, self.leaves_few_lines = adding, True
                where, why = f"{place}, then once", "the counts of the parts are added up"
        program = re.sub(r"^(\w+=C )*", "", getattr(kind, "line", "sort")).partition(" ")[0]
        self._programs += [] if isinstance(kind, k.Reads) else [program]
        self.ends_in_grep |= (
            stage.gives_the_status and program in GREPS and not isinstance(kind, k.Declared)
        )
        self.placements.append(Placement(stage.text, where, why))

    def _declare(self) -> None:
        self.has_declared = True
        self.stages[-1] = self.stages[-1]._replace(spreads_finely=True)

    def _add_mapper(self, mapper: Mapper, keeps_a_line: bool, joins: bool = False) -> None:
        """With `joins`, it may share a plain pipeline with the known commands before it."""
        mappers = self.stages[-1].mappers
        if joins and mappers and mappers[-1].is_known:
            *before, last = mappers
            line, shown = f"{last.line} | {mapper.line}", f"{last.shown} | {mapper.shown}"
            mappers, mapper = tuple(before), last._replace(line=line, shown=shown)
        self.stages[-1] = self.stages[-1]._replace(mappers=(*mappers, mapper))
        self._has_lines_from_the_start &= keeps_a_line

    def _add_known(
        self, text: str, line: str, keeps_a_line: bool = False, joins: bool = True
    ) -> None:
        self._add_mapper(Mapper(line, text, True), keeps_a_line, joins)

    def _add_filter(self, text: str, filters: k.Filters) -> None:
        _, keeps_a_line, squeezes, boundaries = filters.traits
        if squeezes and not self._has_lines_from_the_start:
            raise NotAdmitted("it squeezes line ends, and no split can tell what came before it")
        if not may_reverse(filters.traits, self._programs):
            raise NotAdmitted(REV_REMEMBERS)
        if not self.sorts and self.boundaries in ("lines", "content") and boundaries != "lines":
            self.boundaries = boundaries
        self._add_known(text, filters.line, keeps_a_line, joins=not squeezes)

    def _fresh_shuffle(self) -> Shuffle | None:
        """The last sort, if nothing has come since."""
        shuffle, mappers = (
            self.stages[-1].inputs[0].shuffle if self.sorts else None,
            self.stages[-1].mappers,
        )
        return shuffle if shuffle and not (mappers or shuffle.reducer or shuffle.uniq) else None

    def _set_shuffle(self, shuffle: Shuffle) -> None:
        self.stages[-1] = self.stages[-1]._replace(inputs=(Edge("", shuffle),))

    def _add_uniq(self, text: str, uniques: k.Uniques) -> str:
        if not (shuffle := self._fresh_shuffle()):
            raise NotAdmitted("it compares neighbours, and does not follow a sort directly")
        order = shuffle.order
        if uniques.ignores_case and order.key._replace(reverse=False) != Key(folds_case=True):
            raise NotAdmitted("it ignores case, and the sort before it is not sort -f")
        if uniques.ignores_case or order.keeps_input_order:
            self._add_known(text, uniques.line)
            return "the sort has put equal lines into one part"
        if uniques.uniq == Uniq() and not order.keys:
            self._set_shuffle(shuffle._replace(order=order._replace(unique=True)))
        else:
            self._set_shuffle(shuffle._replace(uniq=uniques.uniq))
        return "the sort has counted equal lines already"

    def _add_reducer(self, reduces: k.ReducesByKey) -> None:
        if not (shuffle := self._fresh_shuffle()):
            raise NotAdmitted("it does not follow a sort directly")
        order = reduces.order._replace(unique=shuffle.order.unique and not shuffle.order.keys)
        if _comparable(order) != _comparable(shuffle.order):
            raise NotAdmitted("its -k and -t are not those of the sort before it")
        self._set_shuffle(
            shuffle._replace(order=order, reducer=reduces.line, per_key=reduces.per_key)
        )
        if not is_built_in(reduces.line):
            self._declare()

    def _add_end(self, text: str, ends: k.Clips) -> str:
        self.last_command, self.leaves_few_lines = ends.line, ends.number <= FEW_LINES
        shuffle = self._fresh_shuffle()
        if shuffle and ends.is_head and ends.counts_lines and ends.number <= MOST_KEPT_BY_MAPS:
            self._set_shuffle(shuffle._replace(parts=1, limit=ends.number))
            return "each task before the sort keeps only its best lines"
        self._add_known(text, ends.line)
        if ends.is_head:
            return "the work before it ends when it has enough"
        return "the last lines of each part are enough"
