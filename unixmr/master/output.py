"""Where committed parts go: to stdout in order, or into a folder that appears whole."""

import contextlib
import os
import queue
import re
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from unixmr.errors import Damaged, DataError, Error, UsageError, describe
from unixmr.inputs.listing import MANIFEST
from unixmr.inputs.manifest import Manifest
from unixmr.inputs.pieces import Checksummed, read_checked
from unixmr.master.leftovers import Leftovers
from unixmr.system.disk import (
    TempFolder,
    exchange,
    opened,
    read_range,
    remove,
    sync_folder,
    try_lock,
    write_file,
)
from unixmr.system.pipes import CHUNK, enlarge, splice_to_file, write_all
from unixmr.system.threads import Background
from unixmr.text import quoted
from unixmr.transports.access import Access

_OURS = r"part-[0-9]{5,}(\.gz|\.bz2|\.deflate)?|_SUCCESS|_MISSING|_SKIPPED|_MANIFEST|\.DS_Store"


def is_output_name(name: str) -> bool:
    return bool(re.fullmatch(_OURS, name))


State = tuple[int, int, int]


def _state_of(place: str | int) -> State | None:
    with contextlib.suppress(FileNotFoundError):
        info = os.stat(place)
        return info.st_size, info.st_mtime_ns, info.st_ctime_ns
    return None


def _is_in(fd: int, state: State | None) -> bool:
    """A failed job removes its files while the last part is printed, and that changes one time."""
    now = _state_of(fd)
    return now == state or bool(
        now and state and now[:2] == state[:2] and not os.fstat(fd).st_nlink
    )


def _changed(path: str) -> Damaged:
    return Damaged(path, "it was changed or removed after its commit")


def empty_input(output: str) -> DataError:
    return DataError(f"the input is empty, so the result in {quoted(output)} is kept")


def print_part(path: str, state: State | None = None) -> bool:
    """Raises if the file leaves `state` meanwhile. Returns whether its last line is ended."""
    with opened(path) as fd:
        state, size = state or _state_of(fd), os.fstat(fd).st_size
        try:
            # Not to a pipe, which would hold the file's own pages until its reader came.
            at = splice_to_file(fd, 1) if stat.S_ISREG(os.fstat(1).st_mode) else 0
            while (chunk := os.pread(fd, CHUNK, at)) and _is_in(fd, state):
                is_last = at + len(chunk) == size
                end = len(chunk) if is_last else chunk.rfind(b"\n") + 1 or len(chunk)
                write_all(1, memoryview(chunk)[:end])
                at += end
        except OSError as error:
            error.filename = "stdout"
            raise
        if not _is_in(fd, state):
            raise _changed(path)
        return not size or os.pread(fd, 1, size - 1) == b"\n"


class Output:
    """Tasks write drafts. A thread takes committed parts on from there."""

    drafts: str

    def __init__(self) -> None:
        self._committed: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self.parts: dict[int, str] = {}
        self._states: dict[str, State | None] = {}
        self._checksums: dict[int, int | None] = {}
        self._moving = threading.Lock()

    def start(self, on_error: Callable[[BaseException], None]) -> None:
        def work() -> None:
            try:
                for index in iter(self._committed.get, None):
                    self._pass_on(index)
            except BaseException as error:
                on_error(error)
                raise

        self._thread = Background(work)

    def commit(self, index: int, draft: str | None, checksum: int | None = None) -> None:
        """No draft: the part is empty."""
        with self._moving:
            self._keep(
                index, self._place(index, draft and os.path.join(self.drafts, draft)), checksum
            )

    def _keep(self, index: int, path: str, checksum: int | None = None) -> None:
        self._states[path], self._checksums[index] = _state_of(path), checksum
        self.parts[index] = path
        self._committed.put(index)

    def revoke(self, index: int) -> None:
        with self._moving:
            if path := self.parts.pop(index, None):
                remove(path)

    def drain(self) -> None:
        self._committed.put(None)
        self._thread.result()

    def _place(self, index: int, draft: str | None) -> str:
        return draft or ""

    def _pass_on(self, index: int) -> None:
        raise NotImplementedError


class StdoutOutput(Output):
    def __init__(self, temp: TempFolder, before_writing: Callable[[], None]) -> None:
        super().__init__()
        self.drafts, self._before_writing = temp.new_path(), before_writing
        os.mkdir(self.drafts)
        self.printed = 0
        self.ends_in_a_line = self._stopped = False
        self._printing = threading.Lock()
        enlarge(1)

    def _pass_on(self, index: int) -> None:
        while (path := self.parts.get(self.printed)) is not None:
            state = self._states.pop(path, None)
            if _state_of(path) != state:
                raise _changed(path)
            if state and state[0]:
                self._before_writing()
                with self._printing:
                    if self._stopped:
                        return
                    self.ends_in_a_line = not print_part(path, state)
            remove(path)
            self.printed += 1

    def stop(self) -> None:
        """No further part is begun."""
        self._stopped = True

    def finish_part(self) -> None:
        """Waits until the reader has taken the rest of the part that is being printed."""
        with self._printing:
            pass


def work_folder(target: str) -> str:
    parent, name = os.path.split(os.path.realpath(target))
    return os.path.join(parent, f".{name[:200]}.unixmr")


@contextlib.contextmanager
def abandoned(work: str) -> Iterator[bool]:
    """Says whether a work folder is there and no job's. It is then locked, and removed at the end."""
    parent, name = os.path.split(work)
    target = os.path.join(parent, name[1:].removesuffix(".unixmr"))
    holds_the_result = os.path.exists(f"{work}/replaced") and not os.path.lexists(target)
    lock = None
    if work.endswith(".unixmr") and not holds_the_result:
        with contextlib.suppress(OSError):
            lock = try_lock(f"{work}/lock")
    try:
        yield lock is not None
        if lock is not None:
            remove(work)
    finally:
        if lock is not None:
            os.close(lock)


class FolderOutput(Output):
    """Builds the folder beside its place, under a lock that dies with the process."""

    def __init__(self, target: str, overwrite: bool, access: Access, suffix: str = "") -> None:
        super().__init__()
        self._label, self.target = quoted(target), os.path.realpath(target)
        self._overwrite, self._suffix = overwrite, suffix
        self.work = work_folder(target)
        self.drafts, self.staged = f"{self.work}/drafts", f"{self.work}/parts"
        self._replaced = f"{self.work}/replaced"
        self.published: Manifest | None = None
        self._check_target()
        try:
            os.makedirs(self.work, exist_ok=True)
            self._lock = try_lock(f"{self.work}/lock")
        except OSError as error:
            error.filename = os.path.dirname(target) or "."
            raise Error(f"cannot write {self._label}: {describe(error)}") from None
        if self._lock is None:
            raise Error(f"another job is writing {self._label}; mr-status shows it")
        if os.path.isdir(self._replaced) and not os.path.lexists(self.target):
            os.rename(self._replaced, self.target)  # A run died between the two renames of a swap.
        self.leftovers = Leftovers(self.work, access)
        self.leftovers.collect()
        remove(self._replaced)
        remove(self.drafts)
        for folder in (self.drafts, self.staged):
            os.makedirs(folder, exist_ok=True)

    def _check_target(self) -> None:
        if not os.path.lexists(self.target):
            return
        if not self._overwrite:
            raise UsageError(f"{self._label} exists; remove it, or replace it with --overwrite")
        names = os.listdir(self.target) if os.path.isdir(self.target) else None
        strangers = [
            name
            for name in names or ()
            if not is_output_name(name) or os.path.isdir(os.path.join(self.target, name))
        ]
        if names is None or strangers or (names and "_SUCCESS" not in names):
            why = f"it holds {quoted(strangers[0])}" if strangers else "it is not a job's output"
            raise UsageError(f"--overwrite will not replace {self._label}: {why}")

    def holds_a_result(self) -> bool:
        if not os.path.isdir(self.target):
            return False
        parts = (
            e for e in os.scandir(self.target) if e.name.startswith("part-") or e.name == MANIFEST
        )
        return any(entry.stat().st_size for entry in parts)

    def _path(self, index: int, digits: int = 5) -> str:
        return f"{self.staged}/part-{index:0{digits}}{self._suffix}"

    def _place(self, index: int, draft: str | None) -> str:
        if draft:
            os.replace(draft, self._path(index))
        else:
            write_file(self._path(index), [])
        return self._path(index)

    def _pass_on(self, index: int) -> None:
        with contextlib.ExitStack() as stack:
            with self._moving:
                if index not in self.parts:
                    return  # Revoked.
                fd, checksum = (
                    stack.enter_context(opened(self._path(index))),
                    self._checksums[index],
                )
            if checksum is not None:
                deque(read := Checksummed(read_range(fd, 0, sys.maxsize)), 0)
                if read.checksum != checksum:
                    raise Damaged(self._path(index), "it is not what its task wrote")
            os.fsync(fd)

    def still_has(self, index: int, size: int, checksum: int) -> bool:
        """Whether a part of an earlier run is here and whole."""
        try:
            deque(read_checked(self._path(index), size, checksum), 0)
            return os.path.getsize(self._path(index)) == size
        except (Error, OSError):
            return False

    def _is_untouched(self, index: int) -> bool:
        """A backup or a scanner can change a file's times. Then its checksum decides."""
        path, checksum = self.parts[index], self._checksums[index]
        state, now = self._states[path], _state_of(path)
        if checksum is None or not state or not now:
            return bool(state and now and state[:2] == now[:2])
        return state == now or self.still_has(index, state[0], checksum)

    def reuse(self, index: int, checksum: int) -> None:
        self._keep(index, self._path(index), checksum)

    def clear_strays(self) -> None:
        wanted = {*self.parts.values(), os.path.join(self.staged, MANIFEST)}
        for path in {entry.path for entry in os.scandir(self.staged)} - wanted:
            remove(path)

    def take_all(self, drafts: Iterable[str]) -> None:
        """For callers without a scheduler: these drafts, in order, are the parts."""
        self.start(lambda _: None)
        for index, draft in enumerate(drafts):
            self.commit(index, draft)
        self.drain()
        self.clear_strays()

    def publish(self, notes: Iterable[tuple[str, bytes]] = ()) -> None:
        for index, path in self.parts.items():
            if not self._is_untouched(index):
                raise _changed(path)
        digits = len(str(len(self.parts) - 1))
        for index in self.parts if digits > 5 else ():  # So that the names sort as the parts do.
            os.rename(self._path(index), self._path(index, digits))
        for name, content in [*notes, ("_SUCCESS", b"")]:
            write_file(f"{self.staged}/{name}", [content], sync=True)
        sync_folder(self.staged)
        has_manifest = os.path.isfile(os.path.join(self.staged, MANIFEST))
        manifest = Manifest.load(self.staged) if has_manifest else None
        self._check_target()
        if os.path.isfile(os.path.join(self.target, MANIFEST)):
            self.leftovers.note()
        if not os.path.lexists(self.target):
            os.rename(self.staged, self.target)
        elif not exchange(self.staged, self.target):
            os.rename(self.target, self._replaced)
            try:
                os.rename(self.staged, self.target)
            finally:
                if not os.path.lexists(self.target):
                    os.rename(self._replaced, self.target)
        self.parts, self.published = {}, manifest
        sync_folder(os.path.dirname(self.target))

    def close(self, keep_parts: bool = False) -> None:
        self.leftovers.collect()
        self.leftovers.close()
        keep = keep_parts and os.path.isdir(self.staged) and os.listdir(self.staged)
        remove(self.drafts if keep else self.work)
