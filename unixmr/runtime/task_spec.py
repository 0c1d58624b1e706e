"""What one task is given: its commands, its input and where its output goes."""

from __future__ import annotations

from typing import NamedTuple

from unixmr.runtime.graph import Plan, TaskId
from unixmr.runtime.snapshot_spec import Hints, SnapshotFile
from unixmr.runtime.sort.runs import Selection
from unixmr.runtime.sources.input_ranges import NO_INPUT, Piece

LARGEST_COPIED = 16 << 20  # Each attempt gets its own copy of a file up to this size.


class Step(NamedTuple):
    """One process of a pipeline."""

    argv: list[str]
    name: str
    no_match: int = 0  # The status with which grep, diff or cmp reports a finding, not an error.
    finders_before: int = 0  # How many such steps come before it in its command.
    is_given_a: bool = False  # Whether it is a grep that has its -a only from us.


class Command(NamedTuple):
    """A command line, made ready to run in one folder of one host."""

    steps: list[Step]
    missing: list[str]  # Programs that it needs and this host lacks.
    lacks_bash: bool = False  # It runs under sh instead.
    squeezes: bytes = b""  # The input bytes that a leading `tr -s` squeezes into one newline.


class RealFolder(NamedTuple):
    """The user's current folder, which only tasks on the master can see."""

    commands: dict[str, Command]  # The commands as they run in that folder.
    has_all_files: bool  # False if --file has given a file a name that it has only for tasks.
    has_output_folder: bool


class Template(NamedTuple):
    """The job's files on one host. Names are the master's absolute paths, below `root`."""

    root: str
    folder: str
    folders: list[str]
    files: list[SnapshotFile]
    links: dict[str, str]
    hints: dict[str, Hints]
    outputs: list[str]
    watcher: str  # The library's path, or "" if this host has none.
    temp: str  # Where each attempt's TMPDIR is made, or "" if --env has set that.
    notes_versions: bool = False  # Whether a later job may reuse this one's results.
    real: RealFolder | None = None


class TaskSetting(NamedTuple):
    """What all tasks of a job share on one host."""

    plan: Plan
    folder: str
    variables: dict[str, str]
    commands: dict[str, Command]  # By command line.
    nice: bool = False
    keeps_stderr: bool = True  # If False, commands write to our own stderr.
    template: Template | None = None  # Without one, all attempts work in `folder`.
    named_input: str = ""  # As in the SnapshotSpec.
    unfit: dict[str, str] = {}  # By the name of a stage: why this host must not run it.


class FromPieces(NamedTuple):
    pieces: list[Piece]
    may_skip: int | None = None  # How many bad records it may skip. None disables the search.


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
    shares: dict[str, list[RunHere | FetchedBlocks]]  # By stage, in the order of its tasks.
    even_if_empty: bool = False
    origin: Piece = NO_INPUT  # The piece that all its lines come from, as with Shuffle.by_split.


class JoinRuns(NamedTuple):
    """Whole runs of the task's stage, to be made one."""

    runs: list[RunHere]


class ToRun(NamedTuple):
    path: str
    samples: int


class ToFile(NamedTuple):
    path: str
    checksummed: bool


class ToBadRecord(NamedTuple):
    """No output is made. The first record that makes the mapper fail is looked for."""

    complaint: str = ""  # A built-in's error message. It quotes a bad line, maybe not the first.


class TaskSpec(NamedTuple):
    setting: TaskSetting
    task: TaskId
    number: int  # This task's attempts so far, counted from 1.
    maps: int
    input: FromPieces | FromRuns | JoinRuns
    output: ToRun | ToFile | ToBadRecord
    temp: str
    own_folder: str = ""  # Where to make the attempt's own folder, if there is a template.
    is_alone: bool = False  # Whether its stage has no other task.
    is_trial: bool = False
    uses_fallback: bool = False  # As in Mapper.fallback.
    slot: int = 0
    subtask: int | None = None  # Its number, if its task maps several splits side by side.


class CutSpec(NamedTuple):
    """Reads a piece that cannot be cut in place, and writes its splits to files as they come."""

    setting: TaskSetting
    stage: str
    piece: Piece
    slots: int
    temp: str


class SetupSpec(NamedTuple):
    setting: TaskSetting
    script: str
    as_login: bool
    kept_variables: list[str]  # A login's profile must not change these.
    temp: str
