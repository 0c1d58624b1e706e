"""Which of the user's files travel with a job, and under what names."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unixmr.host.commands import syntax
from unixmr.host.commands.scripts import is_script, names_own_file
from unixmr.host.errors import UsageError
from unixmr.host.inputs.listing import absolute
from unixmr.host.text import quoted

SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/lib", "/usr/share/", "/nix/")


class Shipment(NamedTuple):
    files: dict[str, str]  # Name in the task's folder -> path on the master.
    moved: dict[str, str]  # Word in a command line -> name in the task's folder.
    scripts: list[str]
    needs_folder: bool  # Whether the master's own folder lacks a name that tasks expect.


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


def mentioned_files(line: str) -> Iterator[str]:
    """Whatever in a line looks like a file's name and is one: in quotes and $(...) too."""
    read = re.sub(r">\s*\S+", "", line)
    for name in [word for word in re.findall(r"[\w.+@*?/-]+", read) if re.search("[./]", word)]:
        for pattern in {name, re.sub(r"^-\w", "", name)}:  # -fsum.awk
            if re.search(
                r"^[^*?]*$|\w/[^/]*$", pattern
            ):  # A glob only in a folder: *.gz may be a pattern.
                yield from filter(os.path.isfile, glob.glob(pattern))


def _named_files(line: str) -> Iterator[str]:
    words = [word for stage in syntax.parse(line) for word in stage.words]
    for word in words:
        runs = word.role in ("program", "wrapped")
        if not word.text or word.role == "output":
            continue
        if os.path.isabs(word.text):
            # Elsewhere an absolute path means the host's file, or is a pattern to look for.
            is_own = not word.text.startswith(SYSTEM_FOLDERS) and is_script(word.text)
            if is_own and (runs or word.role == "script"):
                yield word.text
        elif runs:
            if names_own_file(word.text, ".", None):
                yield word.text
        elif os.path.isfile(word.text):
            yield word.text
        elif _is_inside(value := word.text.partition("=")[2]) and os.path.isfile(value):
            yield value
    yield from filter(_is_inside, mentioned_files(line))


def plan_shipment(lines: Iterable[str], side_files: Iterable[tuple[str, str]]) -> Shipment:
    """`side_files` are pairs of a name for tasks and a file or folder on the master."""
    files: dict[str, str] = {}
    moved: dict[str, str] = {}
    needs_folder = False
    for arrival, given in side_files:
        if not os.path.isfile(given) and not os.path.isdir(given):
            raise UsageError(f"the side file {quoted(given)} does not exist, or is no plain file")
        moved |= {} if _is_inside(given) else {given: f"./{arrival}"}
        needs_folder |= not (os.path.exists(arrival) and os.path.samefile(arrival, given))
        for name, path in _tree(arrival, absolute(given)):
            if not os.path.samefile(files.setdefault(name, path), path):
                raise UsageError(
                    f"{quoted(files[name])} and {quoted(path)} would both be {quoted(name)}"
                )
    words = [word for line in lines for word in _named_files(line)]
    for word in filter(_is_inside, words):
        files.setdefault(os.path.normpath(word), absolute(word))
    for number, word in enumerate(word for word in words if not _is_inside(word)):
        name, path = arrival_name(word), absolute(word)
        taken = any(other.startswith(name + "/") for other in files)
        if taken or not os.path.samefile(files.get(name, path), path):
            name = f".shipped-{number}/{name}"
        files[name], moved[word] = path, f"./{name}"
    return Shipment(
        files, moved, [path for path in files.values() if is_script(path)], needs_folder
    )
