"""Finds out whether this host's locale, programs and files are like the master's."""

from __future__ import annotations

import contextlib
import locale
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence

from unixmr.runtime.snapshot_spec import Probe, SnapshotSpec
from unixmr.runtime.sources.file_versions import digest_of, file_version
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.task.command_resolver import AWK_VARIABLE

AWKS = ("gawk", "mawk", "original-awk", "nawk")
KIND_OF_AWK = "its kind"  # This `feature` marks the probe that only identifies awk.
PROBE_SECONDS = 30

_changing_locale = threading.Lock()


# The locale


def is_installed(name: str) -> bool:
    """Tries the locale on LC_COLLATE, which nothing else in this process uses."""
    with _changing_locale:
        before = locale.setlocale(locale.LC_COLLATE)
        try:
            return bool(locale.setlocale(locale.LC_COLLATE, name))
        except (locale.Error, ValueError):
            return False
        finally:
            locale.setlocale(locale.LC_COLLATE, before)


def locales_in(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that choose the locale, without those that LC_ALL overrides."""
    if variables.get("LC_ALL"):
        return {"LC_ALL": variables["LC_ALL"]}
    categories = "CTYPE|COLLATE|NUMERIC|TIME|MONETARY|MESSAGES|PAPER|NAME|ADDRESS|TELEPHONE"
    chooses = rf"LANG|LC_({categories}|MEASUREMENT|IDENTIFICATION)"
    return {
        name: value for name, value in variables.items() if value and re.fullmatch(chooses, name)
    }


def has_locale(variables: Mapping[str, str]) -> bool:
    """If one category is missing, programs silently use C for all."""
    return all(map(is_installed, set(locales_in(variables).values())))


def with_a_locale_like_the_masters(
    variables: dict[str, str], master_has_it: bool
) -> dict[str, str]:
    if not master_has_it:
        return variables | {"LC_ALL": "C"} if has_locale(variables) else variables
    changes = {}
    for name, value in locales_in(variables).items():
        if not is_installed(value):
            others = ["C.UTF-8", "en_US.UTF-8"] if re.search("(?i)utf-?8", value) else []
            changes[name] = next(filter(is_installed, others), "C")
    return variables | changes


def locale_text(variables: Mapping[str, str]) -> str:
    return "+".join(sorted(set(locales_in(variables).values()))) or "C"


# Programs


def output_of(command: str, variables: Mapping[str, str]) -> bytes:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(
            ["/bin/sh", "-c", command],
            env=variables,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PROBE_SECONDS,
        ).stdout
    return b""


def _with_the_masters_awk(
    kind: Probe, variables: dict[str, str], temp: TempFolder
) -> dict[str, str]:
    if output_of(kind.command, variables) == kind.expected:
        return variables
    search_path = variables.get("PATH", os.defpath)
    for program in filter(None, (shutil.which(name, path=search_path) for name in AWKS)):
        os.symlink(program, link := os.path.join(folder := temp.new_folder(), "awk"))
        changed = variables | {"PATH": f"{folder}:{search_path}", AWK_VARIABLE: link}
        if output_of(kind.command, changed) == kind.expected:
            return changed
    return variables


def _difference(probe: Probe, kinds: Sequence[str], variables: Mapping[str, str]) -> str:
    host, program = variables.get("MR_HOST", "a host"), probe.program
    text = f"{program} on {host} differs from this machine's in {probe.feature}, which the job uses"
    if program == "awk" and len(set(kinds)) == 2 and all(kinds):
        ours, its = kinds
        return f"{text}; install {ours} there, or write {its} in place of awk"
    return (
        f"{text}; install the same {program} and locale there, set LC_ALL=C,"
        f" or write {program}'s full path to take each host's own"
    )


def probed(
    probes: Sequence[Probe], variables: dict[str, str], temp: TempFolder
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the tasks' variables, and for each stage that this host cannot run, the reason."""
    kinds, unfit = list[str](), dict[str, str]()
    for probe in probes:
        if probe.feature == KIND_OF_AWK:
            variables = _with_the_masters_awk(probe, variables, temp)
            outputs = probe.expected, output_of(probe.command, variables)
            kinds = [os.fsdecode(output).strip() for output in outputs]
    for probe in probes:
        is_there = shutil.which(probe.program, path=variables.get("PATH"))
        if probe.feature == KIND_OF_AWK or not is_there:  # A missing program fails by itself.
            continue
        if output_of(probe.command, variables) != probe.expected:
            why = _difference(probe, kinds, variables)
            unfit = dict.fromkeys(probe.stages, why) | unfit
    return variables, unfit


# Secrets and files that the master does not send


def digest_of_secret(salt: str, value: str) -> str:
    import hashlib

    return hashlib.sha256(os.fsencode(salt + value)).hexdigest()


def own_versions(
    snapshot: SnapshotSpec, variables: Mapping[str, str], salt: str, has_setup: bool
) -> dict[str, str]:
    """Digests for the master to compare with its own, by a file's path or a variable's name.

    An empty digest means missing or different. Anything known to match is left out.
    """
    found = {}
    for name in snapshot.variables.secrets:
        if name not in variables:
            found[name] = ""
        elif not has_setup:
            found[name] = digest_of_secret(salt, variables[name])
    for path, theirs in snapshot.compared.items():
        found[path] = ""
        with contextlib.suppress(OSError):
            ours = file_version(path)
            if (ours.size, ours.samples) != (theirs.size, theirs.samples):
                continue
            # An mtime in whole seconds was set by hand or by tar, so equal ones prove little.
            if ours.mtime == theirs.mtime and ours.mtime % 10**9:
                del found[path]
            else:
                found[path] = digest_of(path, ours.size)
    return found
