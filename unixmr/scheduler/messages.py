"""What the scheduler is told, and what it asks for."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from unixmr.text import to_json

Kind = Literal["map", "reduce"]

# Where a map may run: anywhere, anywhere while a holder is up, or on its holder alone.
Reach = Literal["anywhere", "replicas", "pinned"]


class Policy(NamedTuple):
    reducers: int | None = 1  # None to choose, 0 for none.
    hashed: bool = False
    separator: int | None = 9  # None under -k, where any cut keeps a key whole.
    user_reducer: bool = True
    attempts: int = 4
    reduce_attempts: int | None = None  # If they differ from the maps'.
    backups: bool = True
    task_timeout: float | None = None
    patience: float = 30  # How long to wait for a host that the job cannot do without.
    allow_missing: int = 0
    streaming: bool = False  # Committed parts leave in order, and cannot be called back.
    gathers_keys: bool = False  # The reducer takes a bare `a` in the place of `a\t`.


class MapOutput(NamedTuple):
    run: str
    digest: str
    size: int = 0
    records: int = 0
    bare: int = 0  # Lines without the separator.
    ranks: Sequence[bytes] = ()  # Of sampled keys, each standing for `stride` bytes.
    stride: int = 1
    part_sizes: Sequence[int] = ()


class Plan(NamedTuple):
    parts: int
    cuts: Sequence[bytes] = ()  # Fewer than parts - 1 leave the last parts empty.

    def selection(self, part: int, hashed: bool) -> list[object]:
        """A part's share of any run: a hash part, and the cuts around it."""
        if hashed:
            return [part, None, None]
        if part > len(self.cuts):
            return [0, None, ""]
        low, high = (
            to_json(self.cuts[n]) if 0 <= n < len(self.cuts) else None for n in (part - 1, part)
        )
        return [0, low, high]


class Split(NamedTuple):
    size: int
    holders: frozenset[str] = frozenset()
    reach: Reach = "anywhere"
    earlier: MapOutput | None = None  # From the run that this one resumes.
    earlier_host: str | None = None  # None if that output is gone.


class HostUp(NamedTuple):
    host: str
    slots: int
    general: bool = True  # False keeps it to its own files.
    lacks: frozenset[str] = frozenset()  # Kinds of task whose programs it does not have.
    runs: frozenset[str] = frozenset()  # Those that it still has from before it was lost.


class HostLost(NamedTuple):
    host: str
    for_good: bool = False
    by_pause: bool = False  # Its worker gave up because the master itself was stopped.


class SplitsAdded(NamedTuple):
    splits: Sequence[Split]


class InputEnded(NamedTuple):
    plan: Plan | None = None  # Both from the run that this one resumes.
    committed: Sequence[int] = ()


class Done(NamedTuple):
    attempt: int
    output: MapOutput | None = None
    by_skipping: bool = False  # Then its earlier failures were no host's fault.


class Failed(NamedTuple):
    attempt: int
    # "input": what it read was damaged or out of reach, which is not the task's fault.
    fault: Literal["task", "fatal", "input"] = "task"


class Gathered(NamedTuple):
    ticket: int


class GatherFailed(NamedTuple):
    ticket: int


class RunLost(NamedTuple):
    map: int
    run: str


class PartLost(NamedTuple):
    part: int


class Tick(NamedTuple):
    pass


Event = (
    HostUp | HostLost | SplitsAdded | InputEnded | Done | Failed | Gathered | GatherFailed
    | RunLost | PartLost | Tick
)  # fmt: skip


class Start(NamedTuple):
    attempt: int
    host: str
    kind: Kind
    task: int
    number: int  # This task's attempts so far, counted from 1.
    backup: bool
    failures: int
    even_if_empty: bool = False


class Kill(NamedTuple):
    attempt: int
    host: str
    why: Literal["overtaken", "timeout", "outdated", "lost"]


class Accept(NamedTuple):
    """This attempt's result is the task's."""

    attempt: int
    kind: Kind
    task: int


class Announce(NamedTuple):
    """A map's place, for the list that reducers follow. No host: wait. No digest: it is empty."""

    map: int
    host: str | None
    run: str
    digest: str


class Planned(NamedTuple):
    plan: Plan


class Uneven(NamedTuple):
    """Keeping tabless lines together has left the parts very uneven."""


class Gather(NamedTuple):
    """Fetch a part's share of every map, and answer with the ticket. It takes no slot."""

    host: str
    part: int
    ticket: int


class Release(NamedTuple):
    host: str
    part: int


class Revoke(NamedTuple):
    """A committed part is void. Without reducers, `for_good` leaves it empty."""

    part: int
    for_good: bool = False


class SetAside(NamedTuple):
    host: str


class Missing(NamedTuple):
    host: str


class Finish(NamedTuple):
    pass


class Fail(NamedTuple):
    why: Literal["attempts", "fatal", "crashes", "losses", "no hosts", "stranded", "changed"]
    kind: Kind = "map"
    task: int = 0
    hosts: Sequence[str] = ()


Instruction = (
    Start | Kill | Accept | Announce | Planned | Gather | Release | Revoke | SetAside | Missing
    | Uneven | Finish | Fail
)  # fmt: skip
