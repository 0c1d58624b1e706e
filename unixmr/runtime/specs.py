"""What a job does, what one task of it is given, and what that task gives back."""

from __future__ import annotations

from typing import Literal, NamedTuple

from unixmr.runtime.built_ins import is_built_in, order_of_runs
from unixmr.runtime.records.lines import Ending
from unixmr.runtime.records.order import Order
from unixmr.runtime.seal import Hints, SealedFile
from unixmr.runtime.sort.runs import Selection
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.pieces import Piece, Spooled

SORT_MEMORY = 256 << 20
LARGEST_COPIED = 16 << 20  # Each attempt gets its own copy of a file up to this size.


# The plan


class Uniq(NamedTuple):
    """What uniq(1) prints of sorted lines."""

    width: int = 0  # Of their counts, if it prints those.
    keeps_single: bool = True
    keeps_repeated: bool = True


class Shuffle(NamedTuple):
    """How a stage gets the lines of the stage before: sorted, cut into parts, and reduced."""

    order: Order = Order()
    parts: int | None = 1  # None leaves it to the data.
    combiner: str | None = None
    reducer: str | None = None
    per_key: bool = False
    uniq: Uniq | None = None  # In place of a reducer.
    limit: int | None = None  # Only so many first lines are wanted.
    checks_fields: bool = False  # Whether a key's field that no line has fails the job.

    @property
    def built_in(self) -> str | None:
        return self.reducer if is_built_in(self.reducer) else None

    @property
    def run_order(self) -> Order:
        """Of what lies in its runs, which a built-in may have folded."""
        return order_of_runs(self.built_in, self.order) if self.built_in else self.order


class Mapper(NamedTuple):
    line: str
    shown: str = (
        ""  # As the user wrote it, if `line` has the values of its variables, or a script's text.
    )
    is_known: bool = False  # From mr-pipe's table: a missing last newline passes as in bash.


class Stage(NamedTuple):
    """The first stage has a task for each split of the input, and a later one for each part."""

    shuffle: Shuffle | None = None  # None in the first stage only.
    mappers: tuple[Mapper, ...] = ()  # Each reads the output of the one before.
    spreads_finely: bool = False  # The user has said that it pays, however small the input.

    @classmethod
    def mapping(cls, line: str | None) -> Stage:
        return cls(None, (Mapper(line),) if line else ())

    @property
    def mapper(self) -> str | None:
        """The first one's line."""
        return self.mappers[0].line if self.mappers else None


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
    suffix: str  # Of the parts' names. It says how they are packed.
    split_size: int


class Plan(NamedTuple):
    """All that decides what a task makes of its input."""

    stages: tuple[Stage, ...]
    framing: Framing = Framing()
    split_size: int | None = None
    memory: int = SORT_MEMORY
    ok_statuses: tuple[int, ...] = ()
    locale: dict[str, str] | None = None  # None leaves the host's own.
    variables: dict[str, str] = {}
    idle_timeout: float | None = None
    hadoop: HadoopRules | None = None
    pack: bool = False  # Whether the pieces of a task share one run of the mapper.
    with_filename: bool = False
    is_one_stream: bool = False  # As for mr-pipe: the first mapper reads what cat would print.
    file_ending: Ending = "add"  # For all files but the last of one stream.
    # Whether files may be cut into splits that the user has not asked for.
    cutting: Literal["anywhere", "after a trial", "never"] = "anywhere"
    why_whole: str = ""

    @property
    def may_need_whole_stream(self) -> bool:
        known = [mapper for stage in self.stages for mapper in stage.mappers if mapper.is_known]
        return self.file_ending == "require" or any("tr " in m.line for m in known)

    def header_for(self, task: TaskId, first_piece: Piece) -> bytes:
        """What that task's output starts with, under --keep-header."""
        is_on_top = not task.place and not self.shuffle_after(task.stage)
        return first_piece.kept_header if is_on_top else b""

    def ending_of(self, is_last_file: bool) -> Ending:
        if self.framing.whole_files:
            return "raw"
        keeps_it = self.is_one_stream and is_last_file and not self.framing.has_header
        return "keep" if keeps_it else self.file_ending

    @property
    def shuffles(self) -> list[Shuffle]:
        return [stage.shuffle for stage in self.stages if stage.shuffle]

    def shuffle_after(self, stage: int) -> Shuffle | None:
        return self.stages[stage + 1].shuffle if stage + 1 < len(self.stages) else None

    def lines_of(self, stage: int) -> list[str]:
        """The command lines that the tasks of a stage run."""
        (before, mappers, _), after = self.stages[stage], self.shuffle_after(stage)
        lines = [before.reducer if before else None, *(mapper.line for mapper in mappers)]
        lines.append(after.combiner if after else None)
        return [line for line in lines if line and not is_built_in(line)]

    @property
    def lines(self) -> list[str]:
        return [line for stage in range(len(self.stages)) for line in self.lines_of(stage)]


def stage_name(stage: int) -> str:
    return ("map", "reduce")[stage] if stage < 2 else f"reduce{stage}"


def stage_number(name: str) -> int:
    return 0 if name == "map" else int(name.removeprefix("reduce") or 1)


class TaskId(NamedTuple):
    stage: int
    place: int  # Among the tasks of its stage, from 0.

    @property
    def name(self) -> str:
        """As in MR_TASK."""
        return f"{stage_name(self.stage)}-{self.place:05}"

    def __str__(self) -> str:
        return f"{stage_name(self.stage)} {self.place}"


# A task


class Step(NamedTuple):
    """One process of a pipeline."""

    argv: list[str]
    name: str
    no_match: int = 0  # The status by which a grep, diff or cmp only says what it has found.


class Command(NamedTuple):
    """A command line, made ready to run in one folder of one host."""

    steps: list[Step]
    missing: list[str]  # Programs that it needs and this host lacks.
    lacks_bash: bool = False  # It runs under sh instead.
    squeezes: bytes = b""  # Input bytes of which any run becomes one line end.


class RealFolder(NamedTuple):
    """The user's current folder, which only tasks on the master can see."""

    commands: dict[str, Command]  # As they run there.
    has_all_files: bool  # False if --file has given a file a name that it has only for tasks.
    has_output_folder: bool


class Template(NamedTuple):
    """The job's files on one host. Names are the master's absolute paths, below `root`."""

    root: str
    folder: str
    folders: list[str]
    files: list[SealedFile]
    links: dict[str, str]
    hints: list[Hints]
    outputs: list[str]
    watcher: str  # The library's path, or "" if this host has none.
    temp: str  # Where each attempt's TMPDIR is made, or "" if --env has set that.
    notes_versions: bool = False  # Whether a later job may reuse this one's results.
    real: RealFolder | None = None


class Setting(NamedTuple):
    """What all tasks of a job share on one host."""

    plan: Plan
    folder: str
    variables: dict[str, str]
    commands: dict[str, Command]  # By command line.
    nice: bool = False
    keeps_stderr: bool = True  # False leaves it on ours.
    template: Template | None = None  # Without one, all attempts work in `folder`.
    named_input: str = ""  # As in the Seal.
    unfit: dict[str, str] = {}  # By the name of a stage: why this host must not run it.


class FromPieces(NamedTuple):
    pieces: list[Piece]
    may_skip: int | None = None  # How many bad records. With None it does not look for any.


class Span(NamedTuple):
    start: int
    end: int


class FetchedBlocks(NamedTuple):
    """A part's share of one run, copied from another host."""

    path: str
    spans: list[Span]
    widest: int


class RunHere(NamedTuple):
    path: str


class FromRuns(NamedTuple):
    selection: Selection
    shares: list[RunHere | FetchedBlocks]  # In the order of the tasks that made them.
    even_if_empty: bool = False


class FromSorted(NamedTuple):
    """Lines that are in order already, for the stage's reducer."""

    lines: Spooled


class JoinRuns(NamedTuple):
    """Whole runs of the task's stage, to be made one."""

    runs: list[RunHere]


class ToRun(NamedTuple):
    path: str
    samples: int


class ToFile(NamedTuple):
    path: str
    checksummed: bool
    header: bytes = b""  # To put first.


class ToBadRecord(NamedTuple):
    """No output is made. The first record that makes the mapper fail is looked for."""

    complaint: str = ""  # A built-in's. It quotes one bad line, which need not be the first.


class TaskSpec(NamedTuple):
    setting: Setting
    task: TaskId
    number: int  # This task's attempts so far, counted from 1.
    maps: int
    input: FromPieces | FromRuns | FromSorted | JoinRuns
    output: ToRun | ToFile | ToBadRecord
    temp: str
    own_folder: str = ""  # Where to make it, if the setting has a template.
    is_alone: bool = False  # Whether its stage has no other task.
    is_trial: bool = False


class SetupSpec(NamedTuple):
    setting: Setting
    script: str
    as_login: bool
    kept_variables: list[str]  # A login's profile must not change these.
    temp: str
