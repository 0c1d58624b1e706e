"""Sorts a job's -i arguments into the master's files, hosts' own files and data sets."""

import re
from typing import NamedTuple

from unixmr.errors import UsageError
from unixmr.inputs.discovery import InputFile, NoMatch, find
from unixmr.inputs.manifest import Manifest
from unixmr.master.job import Job
from unixmr.text import quoted
from unixmr.transports.hosts import HostSpec, parse_hosts

_ON_HOSTS = r"(?s)(:|\[[0-9a-fA-F:.]+\]|[^/:]+(?::[0-9]+(?=:))?):(?!//)(.+)"


class OwnFiles(NamedTuple):
    text: str
    hosts: list[str]
    pattern: str


class Dataset(NamedTuple):
    folder: InputFile
    manifest: Manifest


Source = InputFile | OwnFiles | Dataset


def find_sources(job: Job) -> list[Source]:
    sources: list[Source] = []
    for text in job.inputs:
        try:
            files = [f for f in find(text, job.output, job.report) if f.is_newer_than(job.max_age)]
        except NoMatch:
            if not (split := re.fullmatch(_ON_HOSTS, text)):
                raise
            sources.append(OwnFiles(text, _hosts_matching(job, split[1], text), split[2]))
        else:
            sources += [
                Dataset(f, Manifest.load(f.path)) if f.kind == "dataset" else f for f in files
            ]
    return sources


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
