"""What a task gives back."""

from __future__ import annotations

from typing import Literal, NamedTuple

from unixmr.runtime.cache_spec import Segment
from unixmr.runtime.errors import (
    Changed,
    CommandFailed,
    Damaged,
    DataError,
    Error,
    Stale,
    unexpected,
)
from unixmr.runtime.sources.pieces import Carry
from unixmr.runtime.sources.verification import Reading
from unixmr.runtime.text import printable

Counters = dict[str, dict[str, int]]
# "input": what the task read was damaged or out of reach. No retry can help the last two.
Fault = Literal["task", "input", "stale", "fatal", "too many bad"]
REUSED_BYTES = "reused input bytes"  # Among a task's totals.


class RunInfo(NamedTuple):
    name: str
    digest: str  # Of its lines. Empty for a map that was left out.
    records: int = 0
    size: int = 0
    bare: int = 0  # Lines without the separator.
    keys: tuple[bytes, ...] = ()  # A sample, each standing for `stride` bytes.
    stride: int = 1
    part_sizes: tuple[int, ...] = ()
    has_key_fields: bool = True  # Whether some line has all fields that the keys name.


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
    splits: tuple[StoredSplit, ...] = ()  # If it is kept on the hosts.


class SetupInfo(NamedTuple):
    variables: dict[str, str]


class SideOutputFile(NamedTuple):
    name: str  # From the attempt's current folder.
    size: int
    mode: int  # It may be that of a link, whose bytes are its target, or of an empty folder.
    piece: int = 0
    appended_at: int | None = None  # If the task only added to the file, the size that it had.
    may_replace: bool = True  # False if the task may never have seen the user's file of that name.
    sets_mode: bool = False  # Whether that holds for a file that exists, too.
    is_renamed: bool = False  # Whether it takes the place of a file, where others write into that.


class RemovedFile(NamedTuple):
    """With the size and time that it had. It may be a folder."""

    name: str
    size: int
    mtime: int


class SideOutputs(NamedTuple):
    """Their bytes lie in a row in one bundle, which has this checksum."""

    files: tuple[SideOutputFile, ...]
    crc32: int
    removed: tuple[RemovedFile, ...] = ()


def bundle_of(name: str) -> str:
    """Where the files lie that the attempt with this name or folder has left."""
    return f"{name}-left"


class Accesses(NamedTuple):
    """What an attempt's commands did with files, as far as others must know."""

    dependencies: dict[str, str] = {}  # As in folders/versions.py.
    # On a host. Paths start from the job's folder, the home or the root.
    missed: list[str] = []
    listed: dict[str, list[str]] = {}  # With the names that each folder had.
    looked_for: list[str] = []  # After the first stage: the paths from the job's folder.
    is_blind: bool = False  # Whether it ran a program that the watcher could not see.
    truncated: dict[str, bool] = {}  # As in Review.truncated.


class BadRecord(NamedTuple):
    piece: int
    line: int  # Lines of the piece before it.
    text: bytes


class TooManyBad(DataError):
    def __init__(self) -> None:
        super().__init__("more records make the mapper fail than --skip-bad allows")


class Failure(NamedTuple):
    """An error on its way to another process."""

    message: str
    fault: Fault = "task"
    changed: bool = False
    damaged: str = ""  # The path.
    program: str = ""
    status: int | None = None
    piece: int = 0
    last_words: bytes = b""
    has_changed_files: bool = False  # In the user's real folder.
    is_collision: bool = False  # Then results that were accepted before may be wrong too.

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        failure = cls(str(unexpected(error)))
        if isinstance(error, Damaged):
            return failure._replace(fault="input", damaged=error.path)
        if isinstance(error, CommandFailed):
            return failure._replace(program=error.program, status=error.exit_status)
        if isinstance(error, Stale):
            return failure._replace(fault="stale")
        if isinstance(error, TooManyBad):
            return failure._replace(fault="too many bad")
        if isinstance(error, DataError):
            return failure._replace(fault="fatal", changed=isinstance(error, Changed))
        return failure

    def as_error(self) -> Error:
        if self.damaged:
            return Damaged(self.damaged, self.message.rpartition("damaged: ")[2])
        return DataError(self.message) if self.fault == "fatal" else Error(self.message)

    def stderr_lines(self) -> list[str]:
        """Its command's last words, as part of a message."""
        lines = self.last_words.splitlines()[-12:]
        return [f"  | {printable(line.expandtabs(), 300)}" for line in lines]


class TaskResult(NamedTuple):
    outcome: RunInfo | PartInfo | SetupInfo | Failure | None = None
    totals: dict[str, int] = {}
    counters: Counters = {}
    stderr: bytes = b""
    skipped: tuple[BadRecord, ...] = ()
    readings: tuple[Reading, ...] = ()  # One for each piece.
    local: bool = False  # Whether its pieces lay on its host.
    side_outputs: SideOutputs | None = None
    segments: tuple[tuple[Segment, ...], ...] = ()  # Of each piece, under --incremental.
    accesses: Accesses = Accesses()
    replaces_stderr: bool = False  # As in TaskProgress.
    has_matched: bool = False  # This and the next are as in Statuses.
    jq_status: int = 0
    carry: Carry | None = None  # For the next map of the stage.
