"""A job's journal: its facts, one checksummed line each. docs/formats.md has the format."""

import contextlib
import fcntl
import json
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from unixmr.journal.record_types import STORED_NAMES, VERSION, Fact, JobBegan, JobEnded, Timed
from unixmr.plan.versioned_json import from_a_later_version
from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import Garbled
from unixmr.runtime.system.disk import remove, state_folder, try_lock, unique_name
from unixmr.runtime.system.pipes import write_all
from unixmr.runtime.system.scratch import KEEP_SECONDS
from unixmr.runtime.text import quoted

_CODECS: dict[str, Codec[Fact]] = {name: Codec(kind) for kind, name in STORED_NAMES.items()}

MAX_JOBS, LAST_RUNS = 100, 5
MAX_BYTES = 512 << 20


def jobs_folder() -> str:
    return state_folder("jobs")


def lock_job(key: str) -> int | None:
    return try_lock(os.path.join(jobs_folder(), f"{key}.lock"))


def unlock_job(key: str, lock: int) -> None:
    remove(os.path.join(jobs_folder(), f"{key}.lock"))
    os.close(lock)


class HistoryEntry(NamedTuple):
    """One invocation of a job. All invocations of the same job share a key."""

    id: str
    key: str

    @property
    def file_name(self) -> str:
        return f"{self.id}.{self.key}.journal"

    @property
    def path(self) -> str:
        return os.path.join(jobs_folder(), self.file_name)

    @property
    def marker(self) -> str:
        """The path of a file that exists as long as this invocation may have data on disk."""
        return self.path.removesuffix("journal") + "left"

    @property
    def unattended_marker(self) -> str:
        """The path of a file that exists if it ran without a terminal, as under cron."""
        return self.path.removesuffix("journal") + "unattended"

    def age(self) -> float:
        return time.time() - os.path.getmtime(self.path)

    def is_running(self) -> bool:
        try:
            with open(self.path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def beginning(self) -> JobBegan | None:
        return next((fact for _, fact in self.facts() if isinstance(fact, JobBegan)), None)

    def has_failed(self) -> bool:
        return any(
            isinstance(fact, JobEnded) and fact.status == "failed" for _, fact in self.facts()
        )

    def facts(self) -> Iterator[Timed]:
        with contextlib.suppress(FileNotFoundError), open(self.path, "rb") as file:
            yield from read_facts(file)

    def forget(self) -> None:
        remove(self.marker)
        remove(self.unattended_marker)
        remove(self.path)


def read_facts(file: BinaryIO) -> Iterator[Timed]:
    """Stops at an incomplete or damaged line, and leaves the file positioned at its start."""
    for line in iter(file.readline, b""):
        if line[:9] != b"%08x " % zlib.crc32(line[9:]) or not line.endswith(b"\n"):
            if file.seekable():
                file.seek(-len(line), os.SEEK_CUR)
            return
        data = json.loads(line[9:])
        if data.get("version", 0) > VERSION:
            raise from_a_later_version(file.name)
        if data.get("fact") not in _CODECS:
            raise Garbled(f"{quoted(file.name)} has a fact of an unknown kind")
        yield Timed(data["at"], _CODECS[data["fact"]].from_json(data))


def entries() -> list[HistoryEntry]:
    """Oldest first."""
    with contextlib.suppress(OSError):
        names = (name.split(".") for name in sorted(os.listdir(jobs_folder())))
        return [HistoryEntry(*words[:2]) for words in names if words[2:] == ["journal"]]
    return []


def _last_scheduled_runs(oldest_first: list[HistoryEntry]) -> set[HistoryEntry]:
    """The latest runs of jobs without a terminal, as under cron, preferring jobs that have run
    more than once. They fill at most half of the history."""
    runs = defaultdict(list)
    for entry in oldest_first:
        if os.path.exists(entry.unattended_marker):
            runs[entry.key].append(entry)
    ranked = sorted(
        (len(entries) > 1, entry) for entries in runs.values() for entry in entries[-LAST_RUNS:]
    )
    return {entry for _, entry in ranked[-MAX_JOBS // 2 :]}


def surplus() -> list[HistoryEntry]:
    """The entries to delete to meet the limits. Resumable ones go last, and the newest never."""
    found = []
    with contextlib.suppress(OSError):
        # No one journal, however large, may push all others out.
        with os.scandir(jobs_folder()) as listing:
            on_disk = {
                file.name: file.stat().st_size for file in listing if file.name.endswith(".journal")
            }
        sizes = {entry: min(on_disk.get(entry.file_name, 0), MAX_BYTES // 2) for entry in entries()}
        count, total = len(sizes), sum(sizes.values())
        if count <= MAX_JOBS and total <= MAX_BYTES:
            return []
        scheduled = _last_scheduled_runs(list(sizes))

        def worth(entry: HistoryEntry) -> tuple[bool, bool]:
            return os.path.exists(entry.marker) and entry.age() < KEEP_SECONDS, entry in scheduled

        for entry in sorted(list(sizes)[:-1], key=worth):
            if (count > MAX_JOBS or total > MAX_BYTES) and not entry.is_running():
                found.append(entry)
                count, total = count - 1, total - sizes[entry]
    return found


class Journal:
    """If the state folder cannot be written, this records nothing and the job runs anyway."""

    def __init__(self, key: str | None, fd: int | None = None) -> None:
        """Without a key, facts go only to `fd`, if that is given."""
        self._fd = None if fd is None else os.dup(fd)
        self._lock: int | None = None
        self.trouble: OSError | None = None
        now = time.time()
        id = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now)) + f"-{int(now % 1 * 1e6):06}"
        self.entry = HistoryEntry(id, unique_name())
        self.earlier: list[HistoryEntry] = []
        if not key:
            return
        try:
            os.makedirs(jobs_folder(), 0o700, exist_ok=True)
            self._lock = lock_job(key)
            if self._lock is not None:  # Otherwise the same job is running, and owns the key.
                self.entry = HistoryEntry(id, key)
                self.earlier = [entry for entry in entries() if entry.key == key]
            self._fd = os.open(self.entry.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            with contextlib.suppress(OSError):  # The lock only tells mr-status that we are running.
                fcntl.flock(self._fd, fcntl.LOCK_EX)
            open(self.entry.marker, "wb").close()
            if not any(map(os.isatty, range(3))):
                open(self.entry.unattended_marker, "wb").close()
        except OSError as error:
            self.trouble = error

    @property
    def can_be_resumed(self) -> bool:
        return self._lock is not None and not self.trouble

    def write(self, timed: Timed) -> None:
        # Not synced: a resume verifies whatever the journal names, and redoes what it misses.
        if self._fd is not None and not self.trouble:
            name = STORED_NAMES[type(timed.fact)]
            data = {"fact": name, "at": timed.at, **_CODECS[name].to_json(timed.fact)}
            line = json.dumps(data, separators=(",", ":")).encode() + b"\n"
            try:
                write_all(self._fd, b"%08x %s" % (zlib.crc32(line), line))
            except OSError as error:
                self.trouble = error

    def close(self, cleared: Iterable[HistoryEntry]) -> None:
        """`cleared` are the job's entries that have no data left, which may include this one."""
        for entry in cleared:
            remove(entry.marker)
        if self._lock is not None:
            unlock_job(self.entry.key, self._lock)
        if self._fd is not None:
            os.close(self._fd)
