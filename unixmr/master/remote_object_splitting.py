"""Asks hosts to cut large objects, so that the master reads them only if no host can."""

import contextlib
from collections.abc import Sequence
from functools import partial

from unixmr.plan.job import Job
from unixmr.plan.sizing import weight_of
from unixmr.plan.sources import ObjectFile, Source
from unixmr.runtime.errors import Error
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.splitting import cut_with_header
from unixmr.runtime.system.threads import in_turn
from unixmr.runtime.worker.requests import CutFiles
from unixmr.transports.cluster import Cluster

AT_ONCE = 16
CUT_SECONDS = 3600


def for_a_host(file: InputFile) -> InputFile:
    if not file.at_url:
        return file
    from unixmr.runtime.sources.objects import signed

    return file._replace(at_url=file.at_url._replace(signed=signed(file.at_url.url)))


def cut_objects(sources: Sequence[Source], size: int, job: Job, cluster: Cluster) -> None:
    framing, cuts_archives = job.plan.first.framing, not job.result_options.incremental
    needs_a_look = job.plan.same_names or framing.has_header or framing.sample
    able = [
        name
        for name, member in cluster.up().items()
        if member.takes_any_task and not member.spec.is_local
    ]
    failed: set[str] = set()

    def cut(number: int, source: ObjectFile) -> None:
        hosts = [name for name in able if name not in failed]
        question = CutFiles([], size, framing, cuts_archives)
        if hosts:
            host = hosts[number % len(hosts)]
            with contextlib.suppress(Error):
                [source.cut_there] = cluster.ask(
                    host, question._replace(files=[for_a_host(source.file)]), CUT_SECONDS
                )
            failed.update(() if source.cut_there else [host])
        source.cut_there = source.cut_there or cut_with_header(
            source.file, size, framing, "", cuts_archives
        )
        assert source.cut_there.file
        source.file = source.cut_there.file._replace(at_url=source.file.at_url)

    objects = (source for source in sources if isinstance(source, ObjectFile))
    wanted = (
        source
        for source in objects
        if needs_a_look or weight_of(source.size, source.file.format) > size
    )
    list(in_turn((partial(cut, *question) for question in enumerate(wanted)), AT_ONCE))
