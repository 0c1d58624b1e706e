"""From a name or a glob to the names of the files that it means.

The glob module is not used: it takes a folder that cannot be read for one without matches.
"""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from unixmr.runtime.errors import DataError
from unixmr.runtime.text import quoted

MANIFEST = "_MANIFEST"
SIDE_OUTPUTS = "_files"
HIDDEN = ("_", ".")
WILDCARD = r"[*?[]"

FileId = tuple[int, int]
Kind = Literal["file", "stream", "dataset"]


class ListedFile(NamedTuple):
    label: str
    id: FileId
    kind: Kind


def is_an_object(name: str) -> bool:
    """Whether the name is a URL that we read ourselves."""
    return bool(re.match(r"(?i)(s3|https?)://", name)) and not os.path.lexists(name)


def id_of(info: os.stat_result) -> FileId:
    return info.st_dev, info.st_ino


def absolute(path: str) -> str:
    """Like os.path.abspath, but correct when .. follows a symbolic link."""
    if ".." in path:
        folder, name = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def all_passed_over(pattern: str, example: str) -> DataError:
    return DataError(
        f"the input {quoted(pattern)} has data only under names that start with _, such as"
        f" {quoted(example)}; a folder is read without those, so name them themselves, or in a glob"
    )


def holds_data(path: str) -> bool:
    return not os.path.isfile(path) or os.path.getsize(path) > 0


class Lister:
    """Leaves out what the job itself writes: `written` are those paths and descriptors."""

    def __init__(self, written: Iterable[str | int]) -> None:
        self._skip = {id_of(os.stat(file)) for file in written if os.path.exists(file)}
        self._passed_over = ""

    def names(self, pattern: str) -> list[ListedFile] | None:
        """None if nothing matches."""
        self._passed_over = ""
        matches = [pattern]
        if not os.path.lexists(pattern):
            steps = os.path.expanduser(pattern).split("/")
            matches = list(self._matches("" if steps[0] else "/", list(filter(None, steps))))
        if not matches:
            return None
        found = [listed for match in matches for listed in self._walk(match, ())]
        if self._passed_over and not any(holds_data(listed.label) for listed in found):
            raise all_passed_over(pattern, self._passed_over)
        if "**" in pattern:  # ** can match a file once for each folder above it.
            return list({absolute(listed.label): listed for listed in found}.values())
        return found

    def _matches(self, folder: str, steps: list[str]) -> Iterator[str]:
        step, rest = steps[0] if steps else "", steps[1:]
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not step:
                os.lstat(folder)
                yield folder
                return
            if not re.search(WILDCARD, step):
                yield from self._matches(os.path.join(folder, step), rest)
                return
            names = sorted(os.listdir(folder or "."), key=os.fsencode)
            # In a job's output folder, files such as _SKIPPED are notes and not records.
            hidden = HIDDEN if "_SUCCESS" in names else (".",)
            if step == "**":
                yield from self._matches(folder if folder or rest else ".", rest)
            for name in fnmatch.filter(names, step.replace("[^", "[!")):
                path = os.path.join(folder, name)
                if name.startswith(hidden) and name[0] != step[0]:
                    continue
                if os.path.exists(path) and id_of(os.stat(path)) in self._skip:
                    continue
                if step != "**" or not os.path.islink(path):
                    yield from self._matches(path, steps if step == "**" else rest)

    def _walk(self, label: str, parents: tuple[FileId, ...]) -> Iterator[ListedFile]:
        info = os.stat(label)
        id, is_named = id_of(info), not parents
        if id in parents or (id in self._skip and not is_named):
            return
        if stat.S_ISREG(info.st_mode):
            yield ListedFile(label, id, "file")
        elif not stat.S_ISDIR(info.st_mode):
            if is_named:  # A pipe or socket in a folder is nobody's input.
                yield ListedFile(label, id, "stream")
        elif os.path.isfile(os.path.join(label, MANIFEST)):
            yield ListedFile(label, id, "dataset")
        else:
            folder = os.path.join(label, "")
            for name in sorted(os.listdir(label), key=os.fsencode):
                path = folder + name
                if not name.startswith(HIDDEN):
                    info = os.stat(path)
                    if not stat.S_ISREG(info.st_mode):
                        yield from self._walk(path, (*parents, id))
                    elif (identity := (info.st_dev, info.st_ino)) not in self._skip:
                        yield ListedFile(path, identity, "file")
                elif name.startswith("_") and name != "_SUCCESS" and holds_data(path):
                    self._passed_over = self._passed_over or path
