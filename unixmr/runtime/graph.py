"""A plan: a graph of stages, each of which names the stages that it reads."""

from __future__ import annotations

from typing import Literal, NamedTuple

from unixmr.runtime.built_ins import is_built_in, order_of_runs
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort.sort_prefixes import Tag
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.split_carry_over import StreamRules

SORT_MEMORY = 256 << 20
# For the commands that mr-pipe writes. The first is followed by a number from 2 up.
OTHER_INPUT, INPUT_LABEL, LINES_BEFORE = "MR_INPUT_", "MR_INPUT_LABEL", "MR_LINES_BEFORE"
NEEDS_FALLBACK = 99


class Uniq(NamedTuple):
    """What uniq(1) prints of sorted lines."""

    width: int = 0  # The width of the column of counts, or 0 to print no counts.
    keeps_single: bool = True
    keeps_repeated: bool = True


class Shuffle(NamedTuple):
    """How lines get from one stage to the next: sorted, cut into parts, and reduced."""

    order: Order = Order()
    parts: int | None = 1  # If None, the number follows the size of the data.
    combiner: str | None = None
    reducer: str | None = None
    per_key: bool = False
    uniq: Uniq | None = None  # If set, this takes the place of a reducer.
    limit: int | None = None  # Only so many first lines are wanted.
    checks_fields: bool = False  # Whether the job fails if no line has the fields of -k.
    sort_tag: Tag | None = None  # It is put before each line that enters the shuffle.
    seed: int = 0  # For a tag by content.
    untag: Literal["", "tags", "tags and keys"] = ""  # What is taken from the lines that leave it.
    # A regular expression. If some line matches it, there is only one part.
    uncut_if: bytes = b""
    by_split: bool = False  # Lines with a position tag go to one part for each split of the input.

    @property
    def built_in(self) -> str | None:
        return self.reducer if is_built_in(self.reducer) else None

    @property
    def run_order(self) -> Order:
        """The order of the lines in its runs, which differs if a built-in has folded them."""
        return order_of_runs(self.built_in, self.order) if self.built_in else self.order


class Edge(NamedTuple):
    """With a shuffle, the lines of `stage` are partitioned. Without, they are concatenated."""

    stage: str  # It is empty for mr-reduce, whose input is sorted already.
    shuffle: Shuffle | None = None


class Mapper(NamedTuple):
    line: str
    # The line as the user wrote it, if variables or a script's text were substituted into `line`.
    shown: str = ""
    is_known: bool = False  # If mr-pipe's table knows it, no missing last newline is added.
    # If the line exits with NEEDS_FALLBACK, that map and all later ones run this in its place.
    fallback: str = ""
    prints_totals: bool = False  # Each start builds and prints a table, so fewer starts cost less.


class Stage(NamedTuple):
    """Tasks that do the same. Their output goes to one other stage, or is the job's.

    A map stage has a task for each split of the job's input, or of a serial stage's output.

    A reduce stage has a task for each part of its partitioned inputs. Two inputs share their
    cuts. The mappers then read the first on stdin, and the second from $MR_INPUT_2.

    A serial stage is one task on the master, which reads its input in order and is never retried.
    Its commands are in the Job, since hosts get the plan and have no need to see them.
    """

    kind: Literal["map", "reduce", "serial"] = "map"
    inputs: tuple[Edge, ...] = ()
    mappers: tuple[Mapper, ...] = ()  # Each reads the output of the one before.
    spreads_finely: bool = False  # The user has asked for parallel work, even on small input.
    # These say how a map stage reads its files.
    framing: Framing = Framing()
    with_filename: bool = False
    stream: StreamRules = StreamRules()
    is_per_file: bool = False  # Its mappers see each file by itself, named in $MR_INPUT_LABEL.

    @classmethod
    def mapping(cls, line: str | None, framing: Framing = Framing()) -> Stage:  # noqa: B008
        return cls(mappers=(Mapper(line),) if line else (), framing=framing)

    @property
    def keeps_its_size(self) -> bool:
        """Whether its output is about as large as its input."""
        shuffles = filter(None, (edge.shuffle for edge in self.inputs))
        return not self.mappers and not any(shuffle.reducer or shuffle.uniq for shuffle in shuffles)

    @property
    def mapper(self) -> str | None:
        """The command line of the first mapper, if there is one."""
        return self.mappers[0].line if self.mappers else None


def add_stage(stages: dict[str, Stage], stage: Stage) -> str:
    """Returns its name, by which users see it: map, reduce, reduce2 and so on."""
    number = 1 + sum(other.kind == stage.kind for other in stages.values())
    name = f"{stage.kind}{number}" if number > 1 else stage.kind
    stages[name] = stage
    return name


def map_and_reduce(first: Stage, *shuffles: Shuffle) -> dict[str, Stage]:
    """A map stage, followed by a reduce stage for each shuffle."""
    stages: dict[str, Stage] = {}
    last = add_stage(stages, first)
    for shuffle in shuffles:
        last = add_stage(stages, Stage("reduce", (Edge(last, shuffle),)))
    return stages


class KeyFields(NamedTuple):
    """As in Hadoop: the key is a line's first `fields` fields, or all of it if it has no more."""

    separator: bytes
    fields: int


class HadoopRules(NamedTuple):
    job_id: str
    of_maps: KeyFields
    of_reducers: KeyFields
    reducer_separator: bytes
    output_separator: bytes
    aggregates: bool
    suffix: str  # The ending of the parts' names, which says how they are compressed.
    split_size: int


class Plan(NamedTuple):
    """All that decides what a task makes of its input."""

    stages: dict[str, Stage]  # By name. Each comes after its inputs.
    split_size: int | None = None
    memory: int = SORT_MEMORY
    ok_statuses: tuple[int, ...] = ()
    locale: dict[str, str] | None = None  # None leaves the host's own.
    variables: dict[str, str] = {}
    idle_timeout: float | None = None
    hadoop: HadoopRules | None = None
    pack: bool = False  # Whether the pieces of a task share one run of the mapper.
    is_one_stream: bool = False  # As for mr-pipe: the first mapper reads what cat would print.
    # If set, a task fails on binary input for grep, whose output then depends on all lines before.
    greps_need_text: bool = False
    # Whether files may be cut into splits that the user has not asked for.
    cutting: Literal["anywhere", "after a trial", "never"] = "anywhere"
    why_whole: str = ""
    tag: bool = False  # Whether each line of the output gets the name of its file.
    same_names: bool = False
    seed: int = 0  # For random tags. A resumed job may have another.

    @property
    def first_map(self) -> str:
        """The first map stage, to which the options about input apply."""
        return next(name for name, stage in self.stages.items() if stage.kind == "map")

    @property
    def first(self) -> Stage:
        return self.stages[self.first_map]

    def with_first(self, stage: Stage) -> Plan:
        return self._replace(stages={**self.stages, self.first_map: stage})

    @property
    def last(self) -> str:
        """The stage that makes the job's output."""
        return next(reversed(self.stages))

    @property
    def spread(self) -> list[str]:
        """The stages that hosts run."""
        return [name for name, stage in self.stages.items() if stage.kind != "serial"]

    @property
    def shuffles(self) -> list[Shuffle]:
        return [e.shuffle for stage in self.stages.values() for e in stage.inputs if e.shuffle]

    @property
    def has_a_part_for_each_piece(self) -> bool:
        return self.same_names or any(shuffle.by_split for shuffle in self.shuffles)

    def reads_the_input(self, name: str) -> bool:
        """Whether what a stage's tasks read counts as the job's input."""
        stage = self.stages[name]
        return name == self.first_map or (stage.kind == "map" and not stage.inputs)

    def _edge_from(self, name: str) -> tuple[str, Edge] | None:
        edges = ((reader, edge) for reader, stage in self.stages.items() for edge in stage.inputs)
        return next(((reader, edge) for reader, edge in edges if edge.stage == name), None)

    def reader_of(self, name: str) -> str | None:
        found = self._edge_from(name)
        return found[0] if found else None

    def shuffle_after(self, name: str) -> Shuffle | None:
        found = self._edge_from(name)
        return found[1].shuffle if found else None

    def upstream(self, name: str) -> list[str]:
        """The stage `name`, and all stages whose lines reach it through shuffles alone."""
        found = [name]
        for reached in found:
            found += (e.stage for e in self.stages[reached].inputs if e.shuffle and e.stage)
        return found

    def downstream(self, name: str) -> list[str]:
        """The stage `name`, and then the stages that its lines reach through shuffles alone."""
        found = [name]
        while (following := self._edge_from(found[-1])) and following[1].shuffle:
            found.append(following[0])
        return found

    def lines_of(self, name: str) -> list[str]:
        """The command lines that the tasks of a stage run."""
        stage, after = self.stages[name], self.shuffle_after(name)
        lines = [edge.shuffle.reducer for edge in stage.inputs if edge.shuffle]
        lines += [line for mapper in stage.mappers for line in (mapper.line, mapper.fallback)]
        lines.append(after.combiner if after else None)
        return [line for line in lines if line and not is_built_in(line)]

    @property
    def lines(self) -> list[str]:
        return [line for name in self.stages for line in self.lines_of(name)]


class TaskId(NamedTuple):
    stage: str
    ordinal: int  # Its index among the tasks of its stage, from 0.

    @property
    def name(self) -> str:
        """As in MR_TASK."""
        return f"{self.stage}-{self.ordinal:05}"

    def __str__(self) -> str:
        return f"{self.stage} {self.ordinal}"
