"""What other threads tell the driver, and what the driver gives back at the end."""

from collections.abc import Mapping
from typing import NamedTuple

from unixmr.master.cluster import ClusterEvent
from unixmr.master.holders import Holders
from unixmr.master.results import Skipped
from unixmr.master.splits import MapInput
from unixmr.master.survey import Survey
from unixmr.outputs.sink import SinkEvent
from unixmr.runtime.outcomes import BadRecord, Failure, SideOutputs
from unixmr.runtime.specs import TaskId
from unixmr.scheduler.messages import Fail


class Notice(NamedTuple):
    warning: str


class InputsMissing(NamedTuple):
    """These hosts' own files cannot be had."""

    hosts: frozenset[str]
    reasons: Mapping[str, str]  # For those that are not down.


class Surveyed(NamedTuple):
    survey: Survey


class SplitsFound(NamedTuple):
    inputs: list[MapInput]


class AllSplitsFound(NamedTuple):
    pass


class FileVerified(NamedTuple):
    host: str
    doubt: str = ""  # Why it could not be done.


class ThreadFailed(NamedTuple):
    error: BaseException


DriverEvent = (
    ClusterEvent | SinkEvent | Notice | Surveyed | SplitsFound | AllSplitsFound
    | InputsMissing | FileVerified | ThreadFailed
)  # fmt: skip


class LastFailure(NamedTuple):
    """The last thing that went wrong with a task."""

    failure: Failure
    host: str
    number: int = 1  # Of the attempt.
    skipped: tuple[BadRecord, ...] = ()


class Outcome(NamedTuple):
    fail: Fail | None
    last_failure: LastFailure | None  # Of the task that has failed the job.
    maps: list[MapInput]
    holders: Holders
    missing: dict[str, str]
    skipped: list[Skipped]
    has_input: bool
    left: dict[TaskId, tuple[SideOutputs, str]]  # With the path of their bundle.
    reasons: dict[str, str]  # Why hosts that are up have no input.
    has_matched: bool  # In the last stage.
