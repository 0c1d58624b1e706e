"""What the scheduler is told, and what it asks for."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from unixmr.plan.sources import Reach
from unixmr.runtime.graph import Plan, TaskId
from unixmr.runtime.protocol import (
    Gather,
    Gathered,
    GatherFailed,
    Release,
    RunLost,
    RunPlaced,
    StageInvalidated,
    StageSized,
)
from unixmr.runtime.sort.runs import Selection
from unixmr.runtime.sources.input_ranges import CarryOver
from unixmr.runtime.task_result import Fault, RunInfo, TaskResult

KillReason = Literal["overtaken", "timeout", "outdated", "lost", "stopped"]
FailReason = Literal[
    "attempts", "fatal", "crashes", "losses", "no hosts", "stranded", "changed", "missing",
    "too many bad", "no such field", "stale",
]  # fmt: skip


class Policy(NamedTuple):
    plan: Plan
    attempts: int = 4
    reduce_attempts: int | None = None  # None means the same number as `attempts`.
    backups: bool = True
    task_timeout: float | None = None
    patience: float = 30  # How long to wait for a host that the job cannot do without.
    allow_missing: int = 0
    skip_bad: int = 0
    streaming: bool = False  # Whether the last stage's parts leave in order while the job runs.
    parts_may_be_lost: bool = True  # Whether parts are stored on hosts, and can be lost with them.
    maps_may_be_stale: bool = True

    def maps_run_once(self, stage: str) -> bool:
        """Whether a map's result is final once it and all maps before it have completed."""
        return not (
            self.plan.shuffle_after(stage) or self.parts_may_be_lost or self.maps_may_be_stale
        )


class Cuts(NamedTuple):
    parts: int
    ranks: tuple[bytes, ...] = ()  # With fewer than parts - 1 cuts, the last parts are empty.

    def selection(self, part: int, hashed: bool) -> Selection:
        """A part's share of any run."""
        if hashed:
            return Selection(part)
        if part > len(self.ranks):
            return Selection(high=b"")
        bounds = self.ranks[part : part + 1]
        return Selection(0, self.ranks[part - 1] if part else None, bounds[0] if bounds else None)


class Reused(NamedTuple):
    """A task's result from the invocation that is resumed."""

    run: RunInfo | None = None  # None in a stage that makes parts.
    host: str | None = None  # None if the run is gone. Its digest still validates later results.
    skipped: int = 0


class SplitInfo(NamedTuple):
    size: int
    holders: frozenset[str] = frozenset()
    reach: Reach = "anywhere"
    reused: Reused | None = None
    is_pending: bool = False  # It holds the place of a late host's input, until SplitKnown.


class ReusedStage(NamedTuple):
    cuts: Cuts
    tasks: Mapping[int, Reused]


class HostUp(NamedTuple):
    host: str
    slots: int
    general: bool = True  # If False, the host only maps its own files.
    lacks: frozenset[str] = frozenset()  # Stages whose programs it does not have.
    runs: frozenset[str] = frozenset()  # The runs that it still has from before it was lost.


class HostLost(NamedTuple):
    host: str
    for_good: bool = False
    by_pause: bool = False  # Its worker gave up because the master itself was stopped.


class InputHostsMissing(NamedTuple):
    """The own files of these hosts could not even be listed."""

    hosts: frozenset[str]


class InputHostUnverified(NamedTuple):
    """A host's own file was touched while maps read it, and the host is not there to verify it."""

    host: str


class ResultsVerified(NamedTuple):
    """No accepted result is in doubt. Only this lets parts leave, or the job finish."""


class InputBegan(NamedTuple):
    pass


class SplitsAdded(NamedTuple):
    stage: str
    splits: Sequence[SplitInfo]


class SplitKnown(NamedTuple):
    task: TaskId
    split: SplitInfo


class InputEnded(NamedTuple):
    stage: str
    reused: Mapping[str, ReusedStage] = {}  # For the reduce stages downstream.


class SerialEnded(NamedTuple):
    """Its commands have succeeded."""

    stage: str


class Done(NamedTuple):
    attempt: int
    result: TaskResult


class Failed(NamedTuple):
    attempt: int
    fault: Fault = "task"


class FetchInterrupted(NamedTuple):
    """A fetch failed for a reason that says nothing about the run. It is to be tried again."""

    task: TaskId


class PartLost(NamedTuple):
    part: int


class ReaderBehind(NamedTuple):
    """Much output waits to be printed. Only the maps that are printed next may start."""

    stage: str
    printed: int | None  # The number of parts printed, or None once the reader has caught up.
    has_doubts: bool = False


class ReaderClosed(NamedTuple):
    """The serial stage that reads this one's parts wants no more of them."""

    stage: str


class Tick(NamedTuple):
    pass


Event = (
    HostUp | HostLost | InputBegan | SplitsAdded | InputEnded | Done | Failed | Gathered
    | GatherFailed | RunLost | FetchInterrupted | PartLost | InputHostsMissing | ReaderBehind
    | ReaderClosed | SerialEnded | InputHostUnverified | SplitKnown | ResultsVerified | Tick
)  # fmt: skip


class AttemptOptions(NamedTuple):
    may_skip: int | None = None  # How many bad records it may skip. None means no search for them.
    even_if_empty: bool = False
    carry: CarryOver | None = None
    uses_fallback: bool = False


class Start(NamedTuple):
    attempt: int
    host: str
    task: TaskId
    size: int
    number: int  # This task's attempts so far, counted from 1.
    backup: bool
    tasks: int  # How many its stage has so far.
    options: AttemptOptions


class Kill(NamedTuple):
    attempt: int
    host: str
    task: TaskId
    why: KillReason
    limit: float = 0  # For a timeout, the limit in seconds that it has exceeded.


class Accept(NamedTuple):
    """This attempt's result is the task's."""

    attempt: int
    host: str
    task: TaskId
    result: TaskResult


class Adopt(NamedTuple):
    """The result that was offered from the resumed invocation is the task's."""

    task: TaskId


class DropInput(NamedTuple):
    """The map will never run again, so its spooled input can be removed."""

    task: TaskId


class Revoke(NamedTuple):
    """A task's result is void, and it runs again."""

    task: TaskId


class Omit(NamedTuple):
    """A map is done, with an empty result in place of any that it had."""

    task: TaskId


class Announce(NamedTuple):
    """Adds an item to the list of shuffle updates that every worker gets."""

    item: RunPlaced | StageSized | StageInvalidated


class Tell(NamedTuple):
    host: str
    message: Gather | Release


class CutsChosen(NamedTuple):
    stage: str
    cuts: Cuts


class SkewedParts(NamedTuple):
    """Keeping tabless lines together has left the parts very uneven."""


class InvalidateCache(NamedTuple):
    """A cached map has proved stale. All maps run again, and none may come from the cache."""


class SetHostAside(NamedTuple):
    host: str


class GoOnWithoutHost(NamedTuple):
    host: str


class EmitParts(NamedTuple):
    """The first `parts` parts may be printed. They are never revoked."""

    stage: str
    parts: int


class Delivered(NamedTuple):
    """The master has all parts of that stage, and none can be revoked any more."""

    stage: str


class Stopped(NamedTuple):
    """Nobody wants the rest of that stage's output, so it makes no more."""

    stage: str


class Finish(NamedTuple):
    pass


class Fail(NamedTuple):
    why: FailReason
    task: TaskId = TaskId("", 0)
    hosts: Sequence[str] = ()


Instruction = (
    Start | Kill | Accept | Adopt | Revoke | Omit | Announce | Tell | CutsChosen | SkewedParts
    | SetHostAside | GoOnWithoutHost | InvalidateCache | DropInput | EmitParts | Delivered
    | Stopped | Finish | Fail
)  # fmt: skip
