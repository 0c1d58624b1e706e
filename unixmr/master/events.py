"""What other threads tell the driver, and what the driver gives back at the end."""

import queue
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from unixmr.journal.record_types import SplitSize
from unixmr.master.file_locality import Holders
from unixmr.master.result_totals import SkippedRecord
from unixmr.outputs.sink import SinkEvent
from unixmr.plan.sources import Source, Split
from unixmr.runtime.graph import TaskId
from unixmr.runtime.system.threads import start_thread
from unixmr.runtime.task_result import BadRecord, Failure, SideOutputs
from unixmr.scheduler.messages import Fail, SerialEnded
from unixmr.transports.cluster import ClusterEvent


class Notice(NamedTuple):
    warning: str


class InputsMissing(NamedTuple):
    """The own files of these hosts cannot be listed or read."""

    hosts: frozenset[str]
    reasons: Mapping[str, str]  # These are given only for hosts that are not down.


class InputListed(NamedTuple):
    size: SplitSize  # It names the stage.
    holders: Holders
    sources: Sequence[Source]


class HeaderFound(NamedTuple):
    text: bytes
    source: str


class LateSplitFound(NamedTuple):
    task: TaskId
    split: Split


class SplitsFound(NamedTuple):
    stage: str
    splits: list[Split]


class AllSplitsFound(NamedTuple):
    stage: str


class FileVerified(NamedTuple):
    host: str
    doubt: str = ""  # If the file could not be verified, this says why.


class ThreadFailed(NamedTuple):
    error: BaseException


DriverEvent = (
    ClusterEvent | SinkEvent | Notice | SerialEnded | InputListed | HeaderFound | SplitsFound | AllSplitsFound
    | InputsMissing | LateSplitFound | FileVerified | ThreadFailed
)  # fmt: skip


Mailbox = queue.SimpleQueue[DriverEvent]


class LastFailure(NamedTuple):
    """The last thing that went wrong with a task."""

    failure: Failure
    host: str
    number: int = 1  # The attempt's number.
    skipped: tuple[BadRecord, ...] = ()


class Outcome(NamedTuple):
    fail: Fail | None
    last_failure: LastFailure | None  # The last failure of the task that failed the job.
    maps: dict[str, list[Split]]
    holders: Holders
    missing: dict[str, str]
    skipped: list[SkippedRecord]
    has_input: bool
    side_outputs: dict[TaskId, tuple[SideOutputs, str]]  # Each has its bundle's path.
    reasons: dict[str, str]  # Why hosts that are up have no input.
    has_matched: bool  # Whether the job's last grep has matched any line.


def post_from_a_thread(mail: Mailbox, work: Callable[[], DriverEvent | None]) -> None:
    def post() -> None:
        try:
            if (event := work()) is not None:
                mail.put(event)
        except BaseException as error:
            mail.put(ThreadFailed(error))

    start_thread(post)
