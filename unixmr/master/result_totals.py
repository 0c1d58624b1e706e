"""What the accepted results add up to, as far as the master needs it to decide anything."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from unixmr.journal.record_types import HotKey, ResultAccepted
from unixmr.runtime.errors import CommandError
from unixmr.runtime.graph import TaskId
from unixmr.runtime.sources.input_ranges import Piece
from unixmr.runtime.task.stderr import OVERFLOW, CounterNames
from unixmr.runtime.task_result import RunInfo
from unixmr.runtime.text import printable

HOT_KEYS = 10
KEYS_WATCHED = 5000


class SkippedRecord(NamedTuple):
    piece: Piece
    line: int  # The number of lines before it in the piece.
    text: bytes


class TaskStatuses(NamedTuple):
    """The exit statuses that only the whole job can judge: see runtime.task.process.Statuses."""

    has_matched: bool
    jq_status: int
    matches: int


def judge_jq(endings: Mapping[TaskId, TaskStatuses], stages: Container[str]) -> None:
    """Raises if jq failed in a stage's last task, since jq's status is that of its last value."""
    last = {task.stage: task for task in sorted(endings) if task.stage in stages}
    for status in filter(None, (endings[task].jq_status for task in last.values())):
        raise CommandError(
            f"jq exited with status {status}, since its program fails on the last value"
        )


def has_matched(endings: Mapping[TaskId, TaskStatuses], stage: str) -> bool:
    return any(ending.has_matched for task, ending in endings.items() if task.stage == stage)


class ResultTotals:
    def __init__(self) -> None:
        self._counter_names = CounterNames()
        self.has_lost_counters = False
        self.maps_with_input: set[TaskId] = set()
        self.maps_ever_done: dict[str, set[int]] = defaultdict(set)  # By stage.
        self._skipped: dict[TaskId, list[SkippedRecord]] = {}
        self.endings: dict[TaskId, TaskStatuses] = {}
        self._sampled: set[TaskId] = set()
        self._key_bytes: Counter[bytes] = Counter()
        self._mapped_size = 0
        self._journaled: dict[tuple[str, str], set[object]] = defaultdict(set)  # By host and stage.

    def with_new_accesses(self, result: ResultAccepted) -> ResultAccepted:
        """Tasks of one stage mostly use the same files, which the journal needs only once."""
        seen = self._journaled[result.host, result.kind]
        result = result._replace(
            dependencies=dict(item for item in result.dependencies.items() if item not in seen),
            missed=[path for path in result.missed if path not in seen],
            listed={path: names for path, names in result.listed.items() if (path,) not in seen},
        )
        seen.update(result.dependencies.items(), result.missed, zip(result.listed))
        return result

    def with_capped_counters(self, result: ResultAccepted) -> ResultAccepted:
        counters = self._counter_names.capped(result.counters)
        self.has_lost_counters |= OVERFLOW[1] in counters.get(OVERFLOW[0], ())
        return result._replace(counters=counters)

    def add_map(
        self, task: TaskId, result: ResultAccepted, pieces: list[Piece], run: RunInfo | None
    ) -> None:
        if result.totals.get("map input bytes", 0) > sum(piece.header_size for piece in pieces):
            self.maps_with_input.add(task)
        if result.skipped:
            self._skipped[task] = [
                SkippedRecord(pieces[n], line, text) for n, line, text in result.skipped
            ]
        if run and run.keys and task not in self._sampled and "map input bytes" in result.totals:
            self._sampled.add(task)
            self._watch_keys(run)

    def drop(self, task: TaskId) -> None:
        self.endings.pop(task, None)
        self._skipped.pop(task, None)
        self.maps_with_input.discard(task)

    def has_skipped(self, task: TaskId) -> bool:
        return task in self._skipped

    def skipped(self) -> list[SkippedRecord]:
        return [record for _, records in sorted(self._skipped.items()) for record in records]

    def _watch_keys(self, run: RunInfo) -> None:
        self._mapped_size += run.size
        for key, hits in Counter(key[:200] for key in run.keys).items():
            # Ignore a new key's first hit: every sample hits some key, however rare.
            self._key_bytes[key] += (hits if key in self._key_bytes else hits - 1) * run.stride
        if len(self._key_bytes) > 2 * KEYS_WATCHED:
            self._key_bytes = Counter(dict(self._key_bytes.most_common(KEYS_WATCHED)))

    def hot_keys(self) -> tuple[HotKey, ...]:
        return tuple(
            HotKey(printable(key, 100), size, min(1, size / self._mapped_size))
            for key, size in self._key_bytes.most_common(HOT_KEYS)
            if size * 500 > self._mapped_size
        )
