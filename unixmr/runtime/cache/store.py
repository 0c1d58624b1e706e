"""A folder of finished tasks, from which --resume and --incremental both take them.

An entry NAME is the task's run or part, NAME-left its side outputs, and NAME-record its result,
which is written last. Nothing is taken before all of it has been verified.
"""

from __future__ import annotations

import os
from collections import deque

from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import Error
from unixmr.runtime.sort.runs import Run
from unixmr.runtime.sources.input_ranges import Spooled, read_checked
from unixmr.runtime.system.checksummed_file import read_checksummed, write_checksummed
from unixmr.runtime.system.disk import remove
from unixmr.runtime.system.reading import link_or_copy
from unixmr.runtime.task_result import PartInfo, RunInfo, TaskResult, bundle_of

FORMAT = "unixmr kept task 2"
_RESULTS: Codec[TaskResult] = Codec(TaskResult)


def record_of(name: str) -> str:
    return f"{name}-record"


def entry_of(file_name: str) -> str:
    return file_name.removesuffix(record_of("")).removesuffix(bundle_of(""))


class ResultStore:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def files_of(self, name: str) -> list[str]:
        """The entry's existing files. The record is last, as it marks the entry complete."""
        paths = map(self.path, (name, bundle_of(name), record_of(name)))
        return list(filter(os.path.exists, paths))

    def record(self, name: str, result: TaskResult) -> None:
        """Completes an entry. Its run or part and its side outputs must already be in place."""
        kept = result._replace(stderr=b"", readings=(), replaces_stderr=False)
        write_checksummed(self.path(record_of(name)), FORMAT, _RESULTS.dumps(kept))

    def copy_to(self, other: ResultStore, name: str) -> None:
        for path in self.files_of(name):
            link_or_copy(path, other.path(os.path.basename(path)))

    def drop(self, name: str) -> None:
        for path in reversed(self.files_of(name)):
            remove(path)

    def take(self, name: str) -> TaskResult | None:
        """Verifies an entry and returns its result. A damaged entry is dropped, and gives None."""
        try:
            if content := read_checksummed(self.path(record_of(name)), FORMAT):
                self._verify(self.path(name), result := _RESULTS.loads(content))
                return result
        except (Error, OSError):
            pass
        self.drop(name)
        return None

    @staticmethod
    def _verify(path: str, result: TaskResult) -> None:
        outcome = result.outcome
        if isinstance(outcome, PartInfo):
            deque(read_checked(Spooled(path, outcome.size, outcome.crc32)), 0)
        elif not isinstance(outcome, RunInfo) or Run(path).digest() != outcome.digest:
            raise Error("it is not the run of its record")
        if left := result.side_outputs:
            size = sum(file.size for file in left.files)
            deque(read_checked(Spooled(bundle_of(path), size, left.crc32)), 0)
