"""Sorts a job's -i arguments into the master's files, hosts' own files and data sets."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from unixmr.errors import UsageError
from unixmr.inputs.discovery import InputFile, NoMatch, file_id, find
from unixmr.inputs.manifest import Manifest
from unixmr.master.job import Job
from unixmr.text import quoted
from unixmr.transports.hosts import HostSpec, merged, parse_hosts


class OwnFiles(NamedTuple):
    text: str
    hosts: list[str]
    pattern: str


class Dataset(NamedTuple):
    folder: InputFile
    manifest: Manifest


Source = InputFile | OwnFiles | Dataset


def is_within(path: str, folder: str) -> bool:
    return (os.path.realpath(path) + "/").startswith(os.path.realpath(folder).rstrip("/") + "/")


def own_output(job: Job) -> list[tuple[int, int]]:
    places: list[str | int] = [1, 2, *filter(None, [job.output, job.report])]
    return [file_id(place) for place in places if os.path.exists(place)]


def find_sources(job: Job) -> list[Source]:
    sources: list[Source] = []
    for text in job.inputs:
        try:
            files = find(text, own_output(job), job.max_age)
        except NoMatch:
            split = re.fullmatch(r"(?s)(:|\[[0-9a-fA-F:.]+\]|[^/:]+(?::[0-9]+(?=:))?):(.+)", text)
            if not split or split[2].startswith("//"):
                raise
            hosts = [spec.name for spec in job.hosts if spec.matches(split[1])]
            if not hosts:
                raise UsageError(
                    f"the input {quoted(text)} is no file here, and {quoted(split[1])} matches no host"
                ) from None
            sources.append(OwnFiles(text, hosts, split[2]))
            continue
        sources += [Dataset(f, Manifest.load(f.path)) if f.kind == "dataset" else f for f in files]
    if not sources and job.max_age is not None:
        raise NoMatch("no input file is as new as --newer-than asks")
    if job.output:
        paths = [
            s.pattern
            if isinstance(s, OwnFiles)
            else s.folder.path
            if isinstance(s, Dataset)
            else s.path
            for s in sources
        ]
        refuse_to_replace_input(job.output, [*job.inputs, *paths])
    return sources


def refuse_to_replace_input(output: str, inputs: Iterable[str]) -> None:
    if os.path.isdir(output) and any(path != "-" and is_within(path, output) for path in inputs):
        raise UsageError(f"{quoted(output)} holds this job's input, and cannot be its output too")


def keepers_of(manifest: Manifest) -> list[HostSpec]:
    return parse_hosts(manifest.hosts, "_MANIFEST")


def all_hosts(job: Job, sources: list[Source]) -> list[HostSpec]:
    """The job's hosts, and those that only keep a data set that it reads."""
    hosts = {spec.name: spec for spec in job.hosts}
    for source in sources:
        for spec in keepers_of(source.manifest) if isinstance(source, Dataset) else ():
            hosts[spec.name] = merged(
                hosts.get(spec.name, spec), HostSpec(spec.host, store=spec.store)
            )
    return list(hosts.values())
