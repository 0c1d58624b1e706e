"""What a journal can say. These are stored, so a field keeps its name and meaning for ever."""

from typing import NamedTuple

from unixmr.transports.transport_selection import TransportOptions

VERSION = 1


class JobBegan(NamedTuple):
    id: str
    command: str
    folder: str
    output: str | None
    hosts: dict[str, str] = {}  # By name: its line in a hosts file.
    version: int = VERSION
    began: float | None = None
    pid: int = 0
    work: str | None = None
    fingerprint: str = ""
    access: TransportOptions = TransportOptions()
    scratch: str = ""
    reducers: int | None = 1
    hadoop: bool = False
    stages: tuple[str, ...] = ()  # The names of the stages.
    later_stages: int = 0  # In journals without `stages`: the reduce stages after the first.
    keeps: str = ""  # Under --incremental, the name of the job's cache.
    may_pack: bool = False  # Whether --pack and -s could be added.


class PipelineBegan(NamedTuple):
    """Some stages of a script's pipeline are spread."""

    line: int  # It is 0 for the job that gives the script its stdin.
    text: str
    stages: tuple[str, ...]


class PipelineEnded(NamedTuple):
    first_stage: str
    status: str


class HostChanged(NamedTuple):
    name: str
    state: str
    why: str | None = None
    slots: int | None = None
    python: str | None = None
    sorter: str | None = None
    lacks_bash: bool = False


class Relayed(NamedTuple):
    pass


class SplitSize(NamedTuple):
    size: int
    slots: int = 0  # The number of slots that the size was chosen for.
    kind: str = "map"  # In this fact and those below, `kind` is a stage's name.


class SplitsListed(NamedTuple):
    sizes: list[int]
    kind: str = "map"


class InputComplete(NamedTuple):
    kind: str = "map"


class PartsCut(NamedTuple):
    parts: int
    cuts: tuple[bytes, ...]
    kind: str = "reduce"
    are_withheld: bool = False  # The cuts are omitted, since one holds a variable's value.


class AttemptBegan(NamedTuple):
    attempt: int
    host: str
    kind: str
    task: int
    number: int
    backup: bool
    command: str = ""


class AttemptProgress(NamedTuple):
    attempt: int
    fraction: float
    status: str


class AttemptStderr(NamedTuple):
    attempt: int
    text: bytes


class AttemptOver(NamedTuple):
    attempt: int
    outcome: str
    message: str | None = None


class InputGathered(NamedTuple):
    part: int
    host: str
    kind: str = "reduce"


class RunMissed(NamedTuple):
    task: int
    message: str
    kind: str = "map"


class JournaledRun(NamedTuple):
    run: str
    digest: str
    records: int


class JournaledPart(NamedTuple):
    size: int
    crc32: int


class JournaledRecord(NamedTuple):
    piece: int
    line: int
    text: bytes


class JournaledReading(NamedTuple):
    size: int
    crc32: int
    disturbed: bool


class ResultAccepted(NamedTuple):
    """A result is valid until it is revoked or replaced. Losing its run does neither: the task just
    starts again, and --resume can still compare the digest."""

    kind: str
    task: int
    host: str
    totals: dict[str, int]
    counters: dict[str, dict[str, int]]
    output: JournaledRun | None = None
    part: JournaledPart | None = None
    identity: str = ""  # For a map, the version of its input.
    local: bool = False
    skipped: tuple[JournaledRecord, ...] = ()
    readings: tuple[JournaledReading, ...] = ()
    reused: bool = False
    left_files: int = 0
    # As in task_result.Accesses, but without what this stage has already recorded on this host.
    dependencies: dict[str, str] = {}
    missed: list[str] = []
    listed: dict[str, list[str]] = {}
    has_matched: bool = False  # For this and the next two, see runtime.task.process.Statuses.
    jq_status: int = 0
    matches: int = 0


class ResultRevoked(NamedTuple):
    kind: str
    task: int


class HotKey(NamedTuple):
    key: str
    bytes: int
    share: float


class JobEnded(NamedTuple):
    status: str
    exit_status: int | None = None
    message: str | None = None
    hot_keys: tuple[HotKey, ...] = ()


Fact = (
    JobBegan | PipelineBegan | PipelineEnded | HostChanged | Relayed
    | SplitSize | SplitsListed | InputComplete | PartsCut
    | AttemptBegan | AttemptProgress | AttemptStderr | AttemptOver | InputGathered | RunMissed
    | ResultAccepted | ResultRevoked | JobEnded
)  # fmt: skip

STORED_NAMES: dict[type[Fact], str] = {
    JobBegan: "job",
    PipelineBegan: "pipeline",
    PipelineEnded: "pipeline ended",
    HostChanged: "host",
    Relayed: "relayed",
    SplitSize: "split size",
    SplitsListed: "splits",
    InputComplete: "input ended",
    PartsCut: "plan",
    AttemptBegan: "start",
    AttemptProgress: "progress",
    AttemptStderr: "stderr",
    AttemptOver: "end",
    InputGathered: "gathered",
    RunMissed: "run lost",
    ResultAccepted: "result",
    ResultRevoked: "revoke",
    JobEnded: "finish",
}


class Timed(NamedTuple):
    at: float  # Seconds since the job began.
    fact: Fact
