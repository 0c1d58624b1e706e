"""The messages between master and worker, and between a job's hosts.

Questions that have an answer are in worker/requests.py. They travel inside Ask and Reply.
"""

from __future__ import annotations

from typing import NamedTuple, Union

from unixmr.runtime.cache_spec import CacheUse
from unixmr.runtime.codec import Codec, Json
from unixmr.runtime.graph import TaskId
from unixmr.runtime.sort.runs import Selection
from unixmr.runtime.sources.input_ranges import NO_INPUT, CarryOver, Piece
from unixmr.runtime.sources.verified_reading import Reading
from unixmr.runtime.task_result import Failure, TaskResult
from unixmr.runtime.task_spec import ToBadRecord


class Peer(NamedTuple):
    """One worker process. A host that reconnects gets a new number."""

    number: int
    addresses: tuple[str, ...] = ()
    port: int = 0


MASTER = Peer(0)


class Alive(NamedTuple):
    """The heartbeat, in both directions."""


# From the master


class Open(NamedTuple):
    """Always first. It is answered as question 0, with a HostInfo."""

    host: str
    number: int
    job: str
    timeout: float | None
    scratch: str | None
    stores: dict[str, str | None]  # Each data set's folder. The key "" is for new data sets.
    address: str | None
    credentials: str | None
    resumable: bool
    memory: int


class HostInfo(NamedTuple):
    python: str
    sorter: str
    port: int
    sshd_address: str | None
    boot: str
    home: list[int]  # The device and inode of the home folder.
    cores: int
    slots: int
    scratch: str
    space: int
    full_scratch: str = ""  # The folder that `scratch` stands in for.


class Ask(NamedTuple):
    id: int
    question: Json


class PeerUp(NamedTuple):
    host: str
    peer: Peer


class PeerLost(NamedTuple):
    host: str


class RunPlaced(NamedTuple):
    """Where a task's run is. Without a host, wait for it. Without a digest, it is empty."""

    task: TaskId
    host: str | None
    run: str
    digest: str


class StageSized(NamedTuple):
    stage: str
    tasks: int


class StageInvalidated(NamedTuple):
    """The stage's input has changed, so all earlier updates about its runs are invalid."""

    stage: str


ShuffleUpdate = Union[PeerUp, PeerLost, RunPlaced, StageSized, StageInvalidated]


class ShuffleUpdates(NamedTuple):
    """The next items of the one list of shuffle updates, which every worker gets from its start."""

    items: list[ShuffleUpdate]


class Gather(NamedTuple):
    """Fetch a task's share of every run of its inputs, and answer with the ticket."""

    task: TaskId
    inputs: list[str]
    selection: Selection
    ticket: int


class Release(NamedTuple):
    task: TaskId


class InPlace(NamedTuple):
    piece: Piece


class ViaMaster(NamedTuple):
    piece: Piece
    number: int  # The piece's index among the task's pieces.


class ViaReplicas(NamedTuple):
    piece: Piece
    hosts: list[str]


Route = Union[InPlace, ViaMaster, ViaReplicas]


class RoutedInput(NamedTuple):
    """The routes to each piece. A second route is the fallback if the first leads to a copy."""

    routes: list[list[Route]]
    may_skip: int | None = None
    cache: CacheUse | None = None
    carry: CarryOver | None = None  # This applies to the first piece only.
    side_by_side: bool = False  # Whether the task spreads its work over the slots of its host.


class GatheredInput(NamedTuple):
    even_if_empty: bool
    parts: int  # The number of parts in the task's stage.
    origin: Piece = NO_INPUT  # As in FromRuns.


class KeepRun(NamedTuple):
    samples: int


class WriteDraft(NamedTuple):
    """Write straight into the master's draft folder, which this host is known to share."""

    folder: str
    checksummed: bool


class UploadPart(NamedTuple):
    pass


class UploadToStore(NamedTuple):
    """Ask the master with BeginUpload. If the store cannot be reached, send the part to the master."""


class Replicate(NamedTuple):
    dataset: str
    hosts: list[str]
    copies: int


Delivery = Union[KeepRun, WriteDraft, UploadPart, UploadToStore, Replicate, ToBadRecord]


class StartAttempt(NamedTuple):
    attempt: int
    name: str  # The name of its run, draft or splits.
    task: TaskId
    number: int
    maps: int
    input: RoutedInput | GatheredInput
    delivery: Delivery
    is_alone: bool = False  # Whether its stage has no other task.
    uses_fallback: bool = False


class KillAttempt(NamedTuple):
    attempt: int
    name: str


class ConnectBackFailed(NamedTuple):
    call: int


class Stop(NamedTuple):
    keep_runs: bool


ToWorker = Union[
    Alive,
    Open,
    Ask,
    ShuffleUpdates,
    Gather,
    Release,
    StartAttempt,
    KillAttempt,
    ConnectBackFailed,
    Stop,
]

# From a worker


class Reply(NamedTuple):
    id: int
    answer: Json = None
    failure: Failure | None = None


class Gathered(NamedTuple):
    task: TaskId
    ticket: int


class GatherFailed(NamedTuple):
    """Gathering has failed through a fault of the gathering host, such as a full disk."""

    task: TaskId
    ticket: int
    message: str


class RunLost(NamedTuple):
    task: TaskId
    run: str
    message: str


class TaskProgress(NamedTuple):
    read: int
    status: str
    stderr: bytes
    replaces_stderr: bool = False  # The commands have restarted, so drop their earlier stderr.
    split: Piece | None = None  # For a CutSpec, the split that is ready. The master never gets it.


class AttemptAdvanced(NamedTuple):
    attempt: int
    progress: TaskProgress


class AttemptEnded(NamedTuple):
    attempt: int
    result: TaskResult


class ConnectBack(NamedTuple):
    """Asks the master to open a connection to this worker, since the master never listens."""

    call: int


class UsedTunnel(NamedTuple):
    pass


WorkReport = Union[Gathered, GatherFailed, RunLost, AttemptAdvanced, AttemptEnded, UsedTunnel]
ToMaster = Union[Alive, Reply, ConnectBack, WorkReport]

# On a stream between two hosts, beside the bodies


class Hello(NamedTuple):
    to: int
    call: int


class GetShare(NamedTuple):
    run: str
    selection: Selection


class ShareHead(NamedTuple):
    size: int
    widest: int


class GetSplit(NamedTuple):
    dataset: str
    name: str


class PutSplit(NamedTuple):
    dataset: str
    name: str
    crc32: int


class GetPiece(NamedTuple):
    """Asks for a piece. The master sends its bytes, and then its Reading of them."""

    task: TaskId
    number: int


class GetFiles(NamedTuple):
    with_shared: bool


class PutPart(NamedTuple):
    stage: str  # This is empty for a bundle of side outputs.
    name: str
    size: int
    crc32: int


class BeginUpload(NamedTuple):
    ordinal: int
    name: str
    size: int


class UploadUrls(NamedTuple):
    """A signed URL for each `part_size` bytes. There is none if the part must go to the master."""

    urls: list[str]
    part_size: int


class Ack(NamedTuple):
    """Ends a body, or accepts one."""


OnStream = Union[
    Hello, GetShare, ShareHead, GetSplit, PutSplit, GetPiece, Reading, GetFiles, PutPart,
    BeginUpload, UploadUrls, Ack, Failure,
]  # fmt: skip

TO_WORKER: Codec[ToWorker] = Codec(ToWorker, is_terse=True)
TO_MASTER: Codec[ToMaster] = Codec(ToMaster)
ON_STREAM: Codec[OnStream] = Codec(OnStream)
