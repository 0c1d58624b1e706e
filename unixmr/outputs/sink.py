"""What all sinks have in common, and the guard on replacing an earlier result."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from unixmr.outputs.file_per_input import SameNameFiles
from unixmr.outputs.side_outputs import CollectedOutputs
from unixmr.runtime.errors import Damaged, DataError, UsageError
from unixmr.runtime.sources.glob_expansion import SIDE_OUTPUTS
from unixmr.runtime.task_result import PartInfo
from unixmr.runtime.text import quoted

_OURS = (
    r"part-[0-9]{5,}(\.gz|\.bz2|\.deflate)?|_SUCCESS|_MISSING|_SKIPPED|_MANIFEST|_files/|\.DS_Store"
)

Notes = Mapping[str, bytes]  # Files that go beside the parts.


class PartsPrinted(NamedTuple):
    stage: str
    parts: int


class SinkFailed(NamedTuple):
    error: BaseException


class ReaderLeft(NamedTuple):
    """The serial stage that reads that stage's parts has stopped reading. It may yet fail."""

    stage: str


SinkEvent = PartsPrinted | SinkFailed | ReaderLeft


class Sink:
    """Tasks write drafts. A sink takes the committed ones, and prints or publishes them."""

    drafts: str
    label = ""
    header = b""  # This goes above the output. It is set before any part is committed.
    is_a_stream = False  # Whether parts leave it in order while the job runs.
    named: SameNameFiles | None = (
        None  # Under --same-names, the files that take the place of parts.
    )
    takes_uploads = False  # Whether hosts write their parts to a store, after `begin_upload`.

    def listen(self, notify: Callable[[SinkEvent], None]) -> None:
        """Without a listener, a failure is raised by `publish`."""

    def begin_upload(self, index: int, draft: str, size: int) -> tuple[list[str], int]:
        """Returns signed URLs, and how many bytes go to each. Any thread may call it."""
        raise NotImplementedError

    def commit(self, index: int, draft: str | None, part: PartInfo | None = None) -> None:
        """Without a draft the part is empty. `part` has the size and checksum from its task."""
        raise NotImplementedError

    def bring_draft(self, path: str, draft: str) -> None:
        """Moves a local file into the drafts folder."""
        shutil.move(path, os.path.join(self.drafts, draft))

    def revoke(self, index: int) -> None:
        raise NotImplementedError

    def discard(self, draft: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(self.drafts, draft))

    def has(self, index: int, part: PartInfo) -> bool:
        """Whether this part of an earlier invocation is still here, and whole."""
        return False

    def adopt(self, index: int, part: PartInfo) -> None:
        """Treats a part that `has` has found as committed."""
        raise NotImplementedError

    def parts_lost_with(self, host: str) -> list[int]:
        return []

    def emit(self, parts: int) -> None:
        """The first `parts` parts are final. A stream prints a part only after this call."""

    def end(self) -> None:
        """Tells the sink that all parts are committed, and that none will be revoked."""

    def add_files(self, side_outputs: CollectedOutputs) -> None:
        """Publishes the side outputs as _files. Call it only on a sink that makes a folder."""
        side_outputs.write_into(f"{self.drafts}/{SIDE_OUTPUTS}")

    def holds_a_result(self) -> bool:
        return False

    def publish(self, has_input: bool, notes: Notes | None = None) -> None:
        if not has_input and self.holds_a_result():
            why = (
                "every record was skipped" if "_SKIPPED" in (notes or {}) else "the input is empty"
            )
            raise DataError(f"{why}, so the result in {quoted(self.label)} is kept")
        self._publish(notes or {})

    def _publish(self, notes: Notes) -> None:
        raise NotImplementedError

    def close(self, keep_parts: bool = False) -> None:
        pass


def check_replaceable(label: str, overwrite: bool, names: Collection[str] | None) -> None:
    """Raises unless we may replace an output. `names` is None for a file; folders end in /."""
    if not overwrite:
        raise UsageError(f"{quoted(label)} exists; remove it, or replace it with --overwrite")
    strangers = [name for name in names or () if not re.fullmatch(_OURS, name)]
    if names is None or strangers or (names and "_SUCCESS" not in names):
        why = f"it holds {quoted(strangers[0])}" if strangers else "it is not a job's output"
        raise UsageError(f"--overwrite will not replace {quoted(label)}: {why}")


class FileState(NamedTuple):
    size: int
    mtime: int
    ctime: int

    @classmethod
    def of(cls, file: str | int) -> "FileState | None":
        with contextlib.suppress(FileNotFoundError):
            info = os.stat(file)
            return cls(info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        return None


def changed_part(path: str) -> Damaged:
    return Damaged(path, "it was changed or removed after its commit")
