"""Summarizes the watcher's log: an attempt's dependencies, missing files and overwrites."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Collection, Mapping

from unixmr.runtime.file_access_watcher import log as kinds
from unixmr.runtime.file_access_watcher.log import WRITES, Log
from unixmr.runtime.folders.attempt_folder import CACHE, AttemptFolder
from unixmr.runtime.folders.dependency_versions import (
    ABSENT,
    IN_TEMPLATE,
    MODULES,
    NAMES,
    UNSURE,
    version_of,
)
from unixmr.runtime.folders.on_demand_copy import holds_modules
from unixmr.runtime.snapshot_spec import Hints
from unixmr.runtime.system.disk import is_made_by_the_kernel, is_under
from unixmr.runtime.task_result import Accesses
from unixmr.runtime.task_spec import Template


def add_hints(log: Log, hints: Hints, folder: str, variables: Mapping[str, str]) -> None:
    """For programs that the watcher cannot see, logs the files that the commands' text names."""
    for kind, patterns in (
        (kinds.APPENDED, hints.appended),
        (kinds.TRUNCATED, hints.written),
        (kinds.READ, [*hints.read, *hints.globs]),
    ):
        for pattern in patterns:
            pattern = os.path.join(glob.escape(folder), os.path.expanduser(pattern))
            plain = [] if glob.has_magic(pattern) else [pattern]
            for path in plain or glob.glob(pattern):
                log.add(kind, path)
    for name in hints.programs:
        if program := shutil.which(name, path=variables.get("PATH")):
            log.add(kinds.READ, os.path.abspath(program))


class AccessSummary:
    """Interprets the watcher's log of one finished run of a task's commands."""

    def __init__(
        self,
        log: Log,
        template: Template,
        own: AttemptFolder | None,
        variables: Mapping[str, str],
        inputs: Collection[str],
    ) -> None:
        self._template, self._own, self._variables = template, own, variables
        self._began = log.began
        ours = tuple(f"{path}/" for path in [template.temp, *template.outputs] if path)
        self._uses = [
            (path, own.name_of(path) if own else None, how)
            for path, how in log.uses()
            if not f"{path}/".startswith(ours) and not is_made_by_the_kernel(f"{path}/")
            if f"/{CACHE}" not in path and path not in inputs
        ]

    def _is_a_listing(self, path: str, name: str | None, how: str) -> bool:
        """Whether a script has listed this folder. A search for modules in a folder that has none
        counts too, since it was most likely the script's own listing."""
        if kinds.SEARCHED not in how or kinds.LISTED in how:
            return kinds.LISTED in how
        return (name or path) != self._template.folder and not holds_modules(path)

    def _key_of(self, path: str, name: str | None) -> str:
        template = self._template
        if name is None and is_under(path, template.root):
            name = path.removeprefix(template.root)
            return IN_TEMPLATE + name
        if name is None:
            return path
        entry = self._own.entries.get(name) if self._own else None
        is_from_snapshot = entry and is_under(entry.source, template.root)
        return name if template.real and not is_from_snapshot else IN_TEMPLATE + name

    def dependencies(self, copied: Mapping[str, str]) -> dict[str, str]:
        """`copied` has the versions that real files had when they were copied for the attempt."""
        found = {}
        for path, name, how in self._uses:
            # A file that the run wrote is no dependency. CHANGED alone does not show a write, since
            # a database is opened for writing even to be read.
            if not WRITES.isdisjoint(how.replace(kinds.CHANGED, "")):
                continue
            key = self._key_of(path, name)
            if self._is_a_listing(path, name, how):
                key = NAMES + key
            elif kinds.SEARCHED in how:
                key = MODULES + key
            version = copied.get(key) or version_of(key, self._template, self._began)
            if kinds.CHANGED in how and version in (UNSURE, ABSENT):
                continue
            if kinds.MISSED in how and version != ABSENT:
                version = ABSENT if how == kinds.MISSED else UNSURE
            found[key] = version
        return found

    def _missed(self) -> list[str]:
        """The paths that were not found, except where a search went on to find them elsewhere."""
        home = self._variables.get("HOME", "/nonexistent")
        search_path = set(self._variables.get("PATH", "").split(":"))
        read = {os.path.basename(path) for path, _, how in self._uses if kinds.READ in how}
        missed = []
        for path, name, how in self._uses:
            if kinds.MISSED not in how or not WRITES.isdisjoint(how) or os.path.exists(path):
                continue
            if name is None and is_under(path, self._template.root):
                name = path.removeprefix(self._template.root)
            if name:
                # If the folder began with this file, the run itself has removed it.
                if self._own and name not in self._own.entries:
                    missed.append(os.path.relpath(name, self._template.folder))
            elif os.path.dirname(path) not in search_path and os.path.basename(path) not in read:
                missed.append("~" + path.removeprefix(home) if is_under(path, home) else path)
        return missed

    def of_a_host(self) -> Accesses:
        """The missed paths and listed folders, which the master compares with its own files."""
        listed = {
            os.path.relpath(name, self._template.folder): sorted(self._own.names_in(name))
            for path, name, how in self._uses
            if self._own and name in self._own.entries and self._is_a_listing(path, name, how)
            if name and self._own.entries[name].kind == "folder"
        }
        return Accesses(missed=self._missed(), listed=listed)

    def truncated(self, is_in_the_real_folder: bool) -> dict[str, bool]:
        """The files outside its own folder that the run has written from their start.

        The value is True for a result, which no other task may write even after this one ends. An
        empty file that was never read is a lock or a flag, and does not count.
        """
        found = {}
        for path, name, how in self._uses:
            if name or kinds.TRUNCATED not in how:
                continue
            is_read_back = kinds.READ in how.partition(kinds.TRUNCATED)[2]
            is_special = os.path.exists(path) and not os.path.isfile(path)
            has_bytes = os.path.isfile(path) and os.path.getsize(path) > 0
            if is_read_back and not is_special and (has_bytes or not os.path.exists(path)):
                found[os.path.realpath(path)] = False
            elif has_bytes and self._template.real:
                is_in_the_job_folder = is_under(path, self._template.folder)
                found[os.path.realpath(path)] = is_in_the_real_folder and is_in_the_job_folder
        return found

    def looked_for(self) -> list[str]:
        folder = self._template.folder
        names = (
            name or path for path, name, how in self._uses if how[0] in (kinds.READ, kinds.MISSED)
        )
        return [os.path.relpath(name, folder) for name in names if is_under(name, folder)]

    def has_changed_files(self) -> bool:
        folder = self._template.folder
        return any(
            is_under(path, folder) and not WRITES.isdisjoint(how) for path, _, how in self._uses
        )
