"""Where committed parts go: to stdout in order, or into a folder that appears whole."""

import contextlib
import os
import queue
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable

from unixmr.errors import Damaged, Error, UsageError, describe
from unixmr.inputs.discovery import MANIFEST
from unixmr.inputs.pieces import Checksummed, read_checked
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
from unixmr.system.pipes import copy_file, enlarge
from unixmr.system.threads import Background
from unixmr.text import quoted

_OURS = r"part-[0-9]{5,}(\.gz|\.bz2|\.deflate)?|_SUCCESS|_MISSING|_SKIPPED|_MANIFEST|\.DS_Store"


def is_output_name(name: str) -> bool:
    return bool(re.fullmatch(_OURS, name))


def _state_of(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        info = os.stat(path)
        return info.st_size, info.st_mtime_ns
    return None


class Output:
    """Tasks write drafts. A thread takes committed parts on from there."""

    drafts: str

    def __init__(self) -> None:
        self._committed: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self.parts: dict[int, str] = {}
        self._states: dict[str, tuple[int, int] | None] = {}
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

    def _check_untouched(self, path: str) -> None:
        if _state_of(path) != self._states.pop(path, None):
            raise Damaged(path, "it was changed or removed after its commit")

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
        self.ends_in_a_line = False
        enlarge(1)

    def _pass_on(self, index: int) -> None:
        while (path := self.parts.get(self.printed)) is not None:
            self._check_untouched(path)
            if path and (size := os.path.getsize(path)):
                self._before_writing()
                try:
                    copy_file(path, 1)
                except OSError as error:
                    error.filename = "stdout"
                    raise
                with opened(path) as fd:
                    self.ends_in_a_line = os.pread(fd, 1, size - 1) != b"\n"
            remove(path)
            self.printed += 1


def work_folder(target: str) -> str:
    parent, name = os.path.split(os.path.realpath(target))
    return os.path.join(parent, f".{name[:200]}.unixmr")


def remove_unless_locked(work: str) -> None:
    if not work.endswith(".unixmr") or os.path.exists(f"{work}/replaced"):
        return
    with contextlib.suppress(OSError):
        if (lock := try_lock(f"{work}/lock")) is not None:
            remove(work)
            os.close(lock)


class FolderOutput(Output):
    """Builds the folder beside its place, under a lock that dies with the process."""

    def __init__(self, target: str, overwrite: bool, suffix: str = "") -> None:
        super().__init__()
        self._label, self.target = quoted(target), os.path.realpath(target)
        self._overwrite, self._suffix = overwrite, suffix
        self.work = work_folder(target)
        self.drafts, self.staged = f"{self.work}/drafts", f"{self.work}/parts"
        self._replaced = f"{self.work}/replaced"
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

    def reuse(self, index: int) -> None:
        self._keep(index, self._path(index))

    def clear_strays(self) -> None:
        for path in {entry.path for entry in os.scandir(self.staged)} - set(self.parts.values()):
            remove(path)

    def take_all(self, drafts: Iterable[str]) -> None:
        """For callers without a scheduler: these drafts, in order, are the parts."""
        self.start(lambda _: None)
        for index, draft in enumerate(drafts):
            self.commit(index, draft)
        self.drain()
        self.clear_strays()

    def publish(self, notes: Iterable[tuple[str, bytes]] = ()) -> None:
        for path in self.parts.values():
            self._check_untouched(path)
        digits = len(str(len(self.parts) - 1))
        for index in self.parts if digits > 5 else ():  # So that the names sort as the parts do.
            os.rename(self._path(index), self._path(index, digits))
        for name, content in [*notes, ("_SUCCESS", b"")]:
            write_file(f"{self.staged}/{name}", [content], sync=True)
        sync_folder(self.staged)
        self._check_target()
        if not os.path.lexists(self.target):
            os.rename(self.staged, self.target)
        elif not exchange(self.staged, self.target):
            os.rename(self.target, self._replaced)
            try:
                os.rename(self.staged, self.target)
            finally:
                if not os.path.lexists(self.target):
                    os.rename(self._replaced, self.target)
        self.parts = {}
        sync_folder(os.path.dirname(self.target))

    def close(self, keep_parts: bool = False) -> None:
        keep = keep_parts and os.path.isdir(self.staged) and os.listdir(self.staged)
        remove(self.drafts if keep else self.work)
