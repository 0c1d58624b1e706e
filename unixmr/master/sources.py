"""Sorts a job's -i arguments into the master's files, hosts' own files and data sets."""

import re
from typing import NamedTuple

from unixmr.errors import UsageError
from unixmr.inputs.discovery import InputFile, NoMatch, find_each
from unixmr.inputs.manifest import Manifest
from unixmr.master.job import Job
from unixmr.text import quoted
from unixmr.transports.hosts import HostSpec, parse_hosts

_ON_HOSTS = r"(?s)(:|\[[0-9a-fA-F:.]+\]|[^/:]+(?::[0-9]+(?=:))?):(?!//)(.+)"


TOO_OLD = " as new as --newer-than asks"


class OwnFiles(NamedTuple):
    text: str
    hosts: list[str]
    pattern: str


class Dataset(NamedTuple):
    folder: InputFile
    manifest: Manifest


Source = InputFile | OwnFiles | Dataset


def find_sources(job: Job) -> tuple[list[Source], list[str]]:
    """The sources, and a warning for each input that gives no file."""
    sources: list[Source] = []
    warnings = []
    for text, found in zip(job.inputs, find_each(job.inputs, job.output, job.report), strict=True):
        if found is None:
            if not (split := re.fullmatch(_ON_HOSTS, text)):
                raise NoMatch(text)
            sources.append(OwnFiles(text, _hosts_matching(job, split[1], text), split[2]))
            continue
        files = [file for file in found if file.is_newer_than(job.max_age)]
        if not files:
            warnings.append(f"{quoted(text)} has no file" + (TOO_OLD if found else ""))
        for file in files:
            file.require_lines()
            sources.append(
                Dataset(file, Manifest.load(file.path)) if file.kind == "dataset" else file
            )
    return sources, warnings


def _hosts_matching(job: Job, glob: str, text: str) -> list[str]:
    if hosts := [spec.name for spec in job.hosts if spec.matches(glob)]:
        return hosts
    raise UsageError(
        f"the input {quoted(text)} is no file here, and {quoted(glob)} matches no host"
    )


def keepers_of(manifest: Manifest) -> list[HostSpec]:
    return [
        spec._replace(stores=((manifest.id, spec.store),))
        for spec in parse_hosts(manifest.hosts, "_MANIFEST")
    ]


def all_hosts(job: Job, sources: list[Source]) -> list[HostSpec]:
    """The job's hosts, and those that only keep a data set that it reads."""
    hosts = {spec.name: spec for spec in job.hosts}
    for source in sources:
        for keeper in keepers_of(source.manifest) if isinstance(source, Dataset) else ():
            spec = hosts.get(keeper.name, keeper)
            hosts[spec.name] = spec._replace(stores=spec.stores + keeper.stores)
    return list(hosts.values())
