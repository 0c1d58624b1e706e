"""Compares what a host has, and what its tasks looked for, with what this machine has.

If a host lacks something, the job fails. A file is never sent just because a host has named it.
"""

import fnmatch
import os
from collections.abc import Iterator, Mapping
from functools import cache

from unixmr.plan.snapshot import shown
from unixmr.runtime.folders.dependency_versions import names_in
from unixmr.runtime.snapshot_spec import SnapshotSpec
from unixmr.runtime.sources.file_versions import digest_of
from unixmr.runtime.system.disk import is_under
from unixmr.runtime.task_result import Accesses
from unixmr.runtime.text import quoted
from unixmr.shell.dependencies.finder import is_installed

# Interpreters and their version managers look for these by themselves, and run without them.
_PROBED = {
    "__pycache__", "pyvenv.cfg", "package.json", "node_modules", "Gemfile", ".python-version",
    ".ruby-version", ".node-version", ".nvmrc", ".tool-versions", ".git",
}  # fmt: skip


def _counts(path: str, snapshot: SnapshotSpec) -> bool:
    is_an_output = any(is_under(path + "/", output) for output in snapshot.outputs)
    return _PROBED.isdisjoint(path.split("/")) and not is_an_output and os.path.exists(path)


def _has_a_dot(path: str) -> bool:
    return "/." in "/" + path


def _missed(name: str, snapshot: SnapshotSpec) -> str:
    """What is missing and how to fix it, if the master has a file that a task did not find."""
    home = os.path.expanduser("~")
    if not name.startswith(("/", "~/")):
        path = os.path.normpath(os.path.join(snapshot.folder, name))
        if not _counts(path, snapshot) or is_installed(path):
            return ""
        hint = ", or make it with mkdir -p if it is for output" if os.path.isdir(path) else ""
        return (
            f"{shown(path)}, which only this machine has; send it with --file {shown(path)}{hint}"
        )
    path = os.path.expanduser(name)
    tops = [top for top in (home, snapshot.folder) if top != "/" and is_under(path, top)]
    if not tops or is_installed(path) or not _counts(path, snapshot):
        return ""
    if tops[-1] == home and _has_a_dot(os.path.relpath(path, home)):
        return ""
    remedy = "copy it there, or make it with --setup"
    if is_under(path, snapshot.folder):
        remedy = f"name it as {shown(path)} and give --file {shown(path)}; or {remedy}"
    return f"{quoted(name)}, which only this machine has; {remedy}"


def _unlisted(name: str, had: list[str], snapshot: SnapshotSpec, stage: str) -> str:
    folder = os.path.normpath(os.path.join(snapshot.folder, name))
    if not os.path.isdir(folder) or not os.access(folder, os.R_OK):
        return ""
    lacking = sorted(set(names_in(folder, snapshot.outputs)) - set(had) - _PROBED)
    paths = [os.path.join(folder, entry) for entry in lacking if not entry.startswith(".")]
    if not is_under(snapshot.folder + "/", folder):
        return (
            f"all of {shown(folder)}, but got only a part; send it with --file {shown(folder)}"
            if paths
            else ""
        )
    # Any script may list the job's folder, so a file is missing only if a script's glob matches.
    for pattern in snapshot.hints[stage].globs:
        for path in fnmatch.filter(paths, os.path.normpath(os.path.join(snapshot.folder, pattern))):
            return (
                f"{quoted(os.path.normpath(pattern))}, which here matches {shown(path)}; send each"
                f" match with --file, as in --file {shown(path)}"
            )
    return ""


def lacking_file(snapshot: SnapshotSpec, host: str, stage: str, accesses: Accesses) -> str:
    """An error message if a task on that host did not find a file that this machine has."""

    def remedies() -> Iterator[str]:
        yield from (_missed(name, snapshot) for name in accesses.missed if "\0" not in name)
        yield from (_unlisted(name, had, snapshot, stage) for name, had in accesses.listed.items())

    return next((f"a task on {host} looked for {text}" for text in remedies() if text), "")


def differences(
    snapshot: SnapshotSpec, host: str, its_versions: Mapping[str, str], salt: str
) -> Iterator[str]:
    """A message for each named secret or file that is not sent, and differs on that host."""
    from unixmr.runtime.probes import digest_of_secret

    for name, digest in its_versions.items():
        if name in snapshot.variables.secrets and digest != digest_of_secret(
            salt, os.environ[name]
        ):
            yield (
                f"the job uses ${name}, which {host} {'has with another value' if digest else 'lacks'};"
                f" as its name looks secret, it is sent only if you give --env {name}"
            )
        elif name in snapshot.compared and not (
            digest and digest == _digest(name, snapshot.compared[name].size)
        ):
            yield (
                f"{host} lacks {quoted(name)} or has another, and it is too large to travel or belongs"
                f" to the system; send this machine's with --file {quoted(name)}, or to read each"
                " host's own, name it inside a script"
            )


_digest = cache(digest_of)
