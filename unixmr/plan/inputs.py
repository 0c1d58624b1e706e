"""Sorts a job's -i arguments into the master's files, hosts' own files and data sets."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unixmr.plan.job import Job
from unixmr.plan.manifest import Manifest
from unixmr.runtime.errors import UsageError
from unixmr.runtime.sources.discovery import InputFile, NoMatch, find_each, holds_own_input
from unixmr.runtime.sources.glob_expansion import WILDCARD, is_an_object
from unixmr.runtime.sources.rotation_fallback import with_fallbacks
from unixmr.runtime.system.disk import is_under
from unixmr.runtime.text import quoted, without_url_secrets
from unixmr.transports.hosts import HostSpec

_ON_HOSTS = r"(?s)(:|\[[0-9a-fA-F:.]+\]|[^/:]+(?::[0-9]+(?=:))?):(?!//)(.+)"
BUNDLED_AT_MOST = 128 << 20  # The most bytes of small files that the master keeps in memory.
TOO_OLD = " as new as --newer-than asks"


class OwnFiles(NamedTuple):
    text: str
    hosts: list[str]
    pattern: str
    is_a_command: bool = False  # Then `pattern` is a command line, whose output is the input.


class Dataset(NamedTuple):
    folder: InputFile
    manifest: Manifest


Input = InputFile | OwnFiles | Dataset


def _bundles_small_files(job: Job) -> bool:
    """Whether small files may be concatenated, which costs far less than a piece for each."""
    framing, cluster_options = job.plan.first.framing, job.cluster_options
    names_them = any(stage.with_filename or stage.is_per_file for stage in job.plan.stages.values())
    treats_them_apart = (
        names_them
        or framing.has_header
        or framing.sample
        or cluster_options.skip_bad
        or job.result_options.incremental
    )
    return job.plan.pack and job.is_local and not treats_them_apart


def find_inputs(job: Job, inputs: Sequence[str]) -> tuple[list[Input], list[str]]:
    """The inputs, and a warning for each input that gives no file."""
    items: list[Input] = []
    warnings, room = [], BUNDLED_AT_MOST if _bundles_small_files(job) else 0
    on_disks = [text for text in inputs if not is_an_object(text)]
    listings = iter(find_each(on_disks, job.common.output, job.cluster_options.report, room))
    for text in inputs:
        found = _objects(job, text) if is_an_object(text) else next(listings)
        if found is None:
            items.append(_own_files(job, text))
            continue
        files = [file for file in found if file.is_newer_than(job.cluster_options.newer_than)]
        if not files:
            warnings.append(
                f"{quoted(without_url_secrets(text))} has no file" + (TOO_OLD if found else "")
            )
        for file in files:
            if file.kind == "dataset" and (job.plan.first.framing.each_file or job.plan.same_names):
                raise UsageError(
                    f"{file.source} is a data set, which is stored as splits and not as files"
                )
            if not job.plan.first.framing.whole_files:
                file.require_lines()
            items.append(
                Dataset(file, Manifest.load(file.path)) if file.kind == "dataset" else file
            )
    if (line := job.common.input_command) and inputs is job.common.inputs:
        items.append(
            OwnFiles(
                "--input-command", [spec.name for spec in job.cluster_options.hosts], line, True
            )
        )
    return items, warnings


def _objects(job: Job, text: str) -> list[InputFile]:
    from unixmr.stores.listing import find_objects

    found, output = find_objects(text), job.common.output
    if output and any(
        is_under(name, output) for name in (f"{text}/", *(item.label for item in found))
    ):
        raise holds_own_input(output)
    return found


def _own_files(job: Job, text: str) -> OwnFiles:
    if not (split := re.fullmatch(_ON_HOSTS, text)):
        on_hosts = f" here; for the hosts' own files write {quoted('*:' + text)}"
        raise NoMatch(text, "" if job.is_local or not os.path.isabs(text) else on_hosts)
    if hosts := [spec.name for spec in job.cluster_options.hosts if spec.matches(split[1])]:
        return OwnFiles(text, hosts, split[2])
    if job.is_local and not re.search(WILDCARD, split[1]):
        raise UsageError(
            f"the input {quoted(text)} is no file here; to read it on {quoted(split[1])}, name that"
            f" host with -H {quoted(split[1])}, or in a hosts file"
        )
    advice = "; name hosts with -H, or in a hosts file" if job.is_local else ""
    raise UsageError(
        f"the input {quoted(text)} is no file here, and {quoted(split[1])} matches no host{advice}"
    )


def held_open(names: Sequence[str], items: list[Input], folder: str) -> list[Input]:
    """The same inputs, safe from log rotation. Rotated copies are decompressed into `folder`."""
    files = [item for item in items if isinstance(item, InputFile)]
    on_hosts = {item.text for item in items if isinstance(item, OwnFiles)}
    inputs = [text for text in names if text not in on_hosts and not is_an_object(text)]
    held = iter(with_fallbacks(files, inputs, folder))
    return [next(held) if isinstance(item, InputFile) else item for item in items]


def owners_of(items: Iterable[object]) -> set[str]:
    """The hosts whose own files are input."""
    return {host for item in items if isinstance(item, OwnFiles) for host in item.hosts}


def all_hosts(job: Job, items: Iterable[object]) -> list[HostSpec]:
    """The job's hosts, and those that only keep a data set that it reads."""
    hosts = {spec.name: spec for spec in job.cluster_options.hosts}
    for item in items:
        for holder in item.manifest.holders() if isinstance(item, Dataset) else ():
            spec = hosts.get(holder.name, holder)
            hosts[spec.name] = spec._replace(stores=spec.stores + holder.stores)
    return list(hosts.values())
