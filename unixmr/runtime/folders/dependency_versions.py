"""The versions of the files that a result depends on.

A key is an absolute path, perhaps after one of the prefixes below. --resume and --incremental
reuse a result only while each of its keys has the version that it had.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from unixmr.runtime.sources.file_versions import READ_WHOLE, digest_of
from unixmr.runtime.task_result import Accesses
from unixmr.runtime.task_spec import Template

IN_TEMPLATE, NAMES, MODULES = "job:", "names:", "modules:"
ABSENT = "absent"
UNSURE = "unsure"  # The file changed while in use. This never equals a real version.

_OURS = r"__pycache__|\.?unixmr-files-.*|\..*\.unixmr(-.*)?"
# Packages change only when they are installed anew, so their many files are not worth reading.
_INSTALLED = r"/(usr|etc|nix|lib\w*)/|.*/(lib/(python|perl|ruby)|node_modules/)"


def may_be_a_module(folder: str, name: str) -> bool:
    if name.endswith((".py", ".pyc", ".so")):
        return True
    return name.isidentifier() and os.path.isdir(os.path.join(folder, name))


def names_in(folder: str, outputs: Collection[str] = ()) -> list[str]:
    """Lists a folder without the job's own outputs, which would change it with every job."""
    ours = {os.path.basename(path) for path in outputs if os.path.dirname(path) == folder}
    return sorted(n for n in os.listdir(folder) if n not in ours and not re.fullmatch(_OURS, n))


def _hash(names: Iterable[str]) -> str:
    import hashlib

    return hashlib.sha256(os.fsencode("/".join(names))).hexdigest()[:24]


@lru_cache(maxsize=10_000)
def _digest(path: str, size: int, *version: int) -> str:
    """`version` is there only so that lru_cache misses once the file has changed."""
    return digest_of(path, size)[:24]


def version_of(key: str, template: Template, since: int | None = None) -> str:
    """With `since`, a change at that time or later gives UNSURE."""
    prefixes, slash, name = key.partition("/")
    path = (template.root if IN_TEMPLATE in prefixes else "") + slash + name
    try:
        info = os.stat(path)
        if stat.S_ISDIR(info.st_mode) and MODULES in prefixes:
            return _hash(name for name in names_in(path) if may_be_a_module(path, name))
        if stat.S_ISDIR(info.st_mode) and NAMES not in prefixes:
            return "folder"
        if since and info.st_ctime_ns >= since:
            return UNSURE
        if stat.S_ISDIR(info.st_mode):
            return _hash(names_in(path, template.outputs))
        if not stat.S_ISREG(info.st_mode):
            return "special"
        version = (info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        if info.st_size <= READ_WHOLE and not re.match(_INSTALLED, slash + name):
            return _digest(path, *version)
        # The template's copy is new in each job, so ignore its ctime. Its mtime is the original's.
        return " ".join(map(str, version[: 2 if IN_TEMPLATE in prefixes else 3]))
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError as error:
        return f"error {error.errno}"


class DependencyVersions:
    """Checks dependencies at the start of a job, and looks at each file only once."""

    def __init__(self, template: Template) -> None:
        self._template = template
        self._known: dict[str, str] = {}

    def _now(self, key: str) -> str:
        if key not in self._known:
            self._known[key] = version_of(key, self._template)
        return self._known[key]

    def are_current(self, dependencies: Mapping[str, str]) -> bool:
        return all(self._now(key) == version for key, version in dependencies.items())


def joined_accesses(several: Iterable[Accesses]) -> Accesses:
    """Merges the dependencies, missed paths and listings of several runs, for one result."""
    dependencies: dict[str, str] = {}
    missed: dict[str, None] = {}
    listed: dict[str, list[str]] = {}
    for accesses in several:
        for key, version in accesses.dependencies.items():
            dependencies[key] = version if dependencies.get(key, version) == version else UNSURE
        missed.update(dict.fromkeys(accesses.missed))
        listed.update(accesses.listed)
    return Accesses(dependencies, list(missed), listed)
