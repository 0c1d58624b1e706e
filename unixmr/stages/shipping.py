"""Which of the user's files travel with a job, and under what names."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unixmr.errors import UsageError
from unixmr.inputs.discovery import absolute
from unixmr.stages import syntax
from unixmr.stages.scripts import ending, is_script, names_own_file
from unixmr.text import quoted

SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/lib", "/usr/share/", "/nix/")


class Shipment(NamedTuple):
    files: dict[str, str]  # Name in the task's folder -> path on the master.
    moved: dict[str, str]  # Word in a command line -> name in the task's folder.
    scripts: list[str]
    needs_folder: bool  # Whether the master's own folder lacks a name that tasks expect.

    def siblings(self) -> Iterator[str]:
        """Files that a script may import: those beside it with the same ending."""
        for folder, suffix in sorted(
            {(os.path.dirname(path), ending(path)) for path in self.scripts}
        ):
            if suffix and os.access(folder, os.R_OK):
                paths = (os.path.join(folder, name) for name in sorted(os.listdir(folder)))
                yield from (
                    path for path in paths if ending(path) == suffix and os.path.isfile(path)
                )


def _is_inside(name: str) -> bool:
    return not os.path.isabs(name) and ".." not in name.split("/")


def arrival_name(path: str) -> str:
    """A path under the current folder keeps its place; any other arrives under its last name."""
    return os.path.normpath(path) if _is_inside(path) else os.path.basename(absolute(path))


def _tree(name: str, path: str, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    if os.path.isfile(path):
        yield os.path.normpath(name), path
    elif os.path.isdir(path) and (real := os.path.realpath(path)) not in parents:
        for entry in sorted(set(os.listdir(path)) - {"__pycache__"}):
            yield from _tree(os.path.join(name, entry), os.path.join(path, entry), (*parents, real))


def _named_files(line: str) -> Iterator[str]:
    for word in (word for stage in syntax.parse(line) for word in stage.words):
        if not word.text or word.role == "output" or "\0" in word.text:
            continue
        if os.path.isabs(word.text):
            if not word.text.startswith(SYSTEM_FOLDERS) and is_script(word.text):
                yield word.text
        elif word.role == "program":
            if names_own_file(word.text, ".", None):
                yield word.text
        elif os.path.isfile(word.text):
            yield word.text
        else:  # --table=side.tsv, or -fsum.awk
            attached = word.text[2:] if word.text[0] == "-" and "=" not in word.text else ""
            name = word.text.partition("=")[2] or attached
            if _is_inside(name) and os.path.isfile(name):
                yield name


def plan_shipment(lines: Iterable[str], side_files: Iterable[tuple[str, str]]) -> Shipment:
    """`side_files` are pairs of a name for tasks and a file or folder on the master."""
    files: dict[str, str] = {}
    needs_folder = False
    for arrival, given in side_files:
        if not os.path.isfile(given) and not os.path.isdir(given):
            raise UsageError(f"the side file {quoted(given)} does not exist, or is no plain file")
        needs_folder |= not (os.path.exists(arrival) and os.path.samefile(arrival, given))
        for name, path in _tree(arrival, absolute(given)):
            if not os.path.samefile(files.setdefault(name, path), path):
                raise UsageError(
                    f"{quoted(files[name])} and {quoted(path)} would both be {quoted(name)}"
                )
    words = [word for line in lines for word in _named_files(line)]
    for word in filter(_is_inside, words):
        files.setdefault(os.path.normpath(word), absolute(word))
    moved = {}
    for number, word in enumerate(word for word in words if not _is_inside(word)):
        name, path = arrival_name(word), absolute(word)
        taken = any(other.startswith(name + "/") for other in files)
        if taken or not os.path.samefile(files.get(name, path), path):
            name = f".shipped-{number}/{name}"
        files[name], moved[word] = path, f"./{name}"
    return Shipment(
        files, moved, [path for path in files.values() if is_script(path)], needs_folder
    )
