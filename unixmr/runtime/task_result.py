"""What a task gives back."""

from __future__ import annotations

from typing import Literal, NamedTuple

from unixmr.runtime.cache_spec import Segment
from unixmr.runtime.errors import (
    BadInput,
    Changed,
    CommandFailed,
    Damaged,
    DataError,
    Error,
    NeedsFallback,
    Stale,
    unexpected,
)
from unixmr.runtime.sources.input_ranges import CarryOver
from unixmr.runtime.sources.verified_reading import Reading
from unixmr.runtime.text import printable

Counters = dict[str, dict[str, int]]
# "input" means that the input was damaged or unreachable. The last three are never retried.
Fault = Literal["task", "input", "stale", "fallback", "fatal", "too many bad", "bad input"]
REUSED_BYTES = "reused input bytes"  # This is a key of a task's totals.


class RunInfo(NamedTuple):
    name: str
    digest: str  # A digest of its lines. It is empty for a map that was left out.
    records: int = 0
    size: int = 0
    bare: int = 0  # Lines without the separator.
    keys: tuple[bytes, ...] = ()  # A sample, each standing for `stride` bytes.
    stride: int = 1
    part_sizes: tuple[int, ...] = ()
    has_key_fields: bool = True  # Whether some line has all fields that the keys name.
    forbids_cuts: bool = False  # Whether some line matches Shuffle.uncut_if.


class StoredSplit(NamedTuple):
    name: str
    size: int
    crc32: int
    hosts: list[str]
    header: int = 0  # Bytes of its file's header that it starts with.
    first: bool = True  # Whether it is the first split of its file.


class PartInfo(NamedTuple):
    size: int
    crc32: int
    splits: tuple[StoredSplit, ...] = ()  # These are set if the part is stored on the hosts.


class SetupInfo(NamedTuple):
    variables: dict[str, str]


class SideOutputFile(NamedTuple):
    name: str  # The path, relative to the attempt's current folder.
    size: int
    mode: int  # It may be that of a link, whose bytes are its target, or of an empty folder.
    piece: int = 0
    appended_at: int | None = None  # If the task only added to the file, the size that it had.
    may_replace: bool = True  # False if the task may never have seen the user's file of that name.
    sets_mode: bool = False  # Whether `mode` also applies to a file that already exists.
    is_renamed: bool = False  # Whether it replaces an existing file, instead of writing into it.


class RemovedFile(NamedTuple):
    """A file or folder that a task has removed, with the size and mtime that it had."""

    name: str
    size: int
    mtime: int


class SideOutputs(NamedTuple):
    """A task's side outputs. Their bytes lie end to end in one bundle, with this checksum."""

    files: tuple[SideOutputFile, ...]
    crc32: int
    removed: tuple[RemovedFile, ...] = ()


def bundle_of(name: str) -> str:
    """The path of the bundle of side outputs for the attempt with this name or folder."""
    return f"{name}-left"


class Accesses(NamedTuple):
    """What an attempt's commands did with files, as far as others must know."""

    dependencies: dict[str, str] = {}  # As in folders/dependency_versions.py.
    # The next two are set only on other hosts. Paths start from the job's folder, ~ or /.
    missed: list[str] = []
    listed: dict[str, list[str]] = {}  # The names that each listed folder held.
    looked_for: list[str] = []  # The relative paths that a later stage has tried to read.
    is_blind: bool = False  # Whether it ran a program that the watcher could not see.
    truncated: dict[str, bool] = {}  # As in AccessSummary.truncated.


class BadRecord(NamedTuple):
    piece: int
    line: int  # The number of lines before it in the piece.
    text: bytes


class TooManyBad(DataError):
    def __init__(self) -> None:
        super().__init__("more records make the mapper fail than --skip-bad allows")


class Failure(NamedTuple):
    """An error on its way to another process."""

    message: str
    fault: Fault = "task"
    changed: bool = False
    damaged: str = ""  # The path of the damaged file, if any.
    program: str = ""
    status: int | None = None
    piece: int = 0
    last_words: bytes = b""
    has_changed_files: bool = False  # Whether it has changed files in the user's real folder.
    is_collision: bool = False  # Two tasks wrote one file, so earlier results may be wrong too.

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        failure = cls(str(unexpected(error)))
        if isinstance(error, Damaged):
            return failure._replace(fault="input", damaged=error.path)
        if isinstance(error, CommandFailed):
            return failure._replace(program=error.program, status=error.exit_status)
        if isinstance(error, Stale):
            return failure._replace(fault="stale")
        if isinstance(error, NeedsFallback):
            return failure._replace(fault="fallback")
        if isinstance(error, TooManyBad):
            return failure._replace(fault="too many bad")
        if isinstance(error, BadInput):
            return failure._replace(fault="bad input")
        if isinstance(error, DataError):
            return failure._replace(fault="fatal", changed=isinstance(error, Changed))
        return failure

    @property
    def is_final(self) -> bool:
        return self.fault in ("fatal", "bad input")

    def as_error(self) -> Error:
        if self.damaged:
            return Damaged(self.damaged, self.message.rpartition("damaged: ")[2])
        return DataError(self.message) if self.is_final else Error(self.message)

    def stderr_lines(self) -> list[str]:
        """The last lines of the command's stderr, formatted for a message."""
        lines = self.last_words.splitlines()[-12:]
        return [f"  | {printable(line.expandtabs(), 300)}" for line in lines]


Finding = Literal["same", "differs", "fails", "too slow"]


class TrialResult(NamedTuple):
    """Whether cuts change what a mapper gives, and about how long it takes."""

    finding: Finding
    seconds_to_start: float = 0
    seconds_a_byte: float = 0


class TaskResult(NamedTuple):
    outcome: RunInfo | PartInfo | SetupInfo | Failure | None = None
    totals: dict[str, int] = {}
    counters: Counters = {}
    stderr: bytes = b""
    skipped: tuple[BadRecord, ...] = ()
    readings: tuple[Reading, ...] = ()  # One for each piece.
    local: bool = False  # Whether its pieces lay on its host.
    side_outputs: SideOutputs | None = None
    segments: tuple[tuple[Segment, ...], ...] = ()  # Each piece's, under --incremental.
    accesses: Accesses = Accesses()
    replaces_stderr: bool = False  # As in TaskProgress.
    has_matched: bool = False  # This and the next two are as in DeferredStatuses.
    jq_status: int = 0
    matches: int = 0
    carry: CarryOver | None = None  # For the next map of the stage.
