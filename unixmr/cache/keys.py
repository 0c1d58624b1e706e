"""What tells whether two invocations are the same job, and whether they may share a result."""

import glob
import json
import os
import shutil
from collections.abc import Iterable

import xxhash

from unixmr import __version__
from unixmr.plan.job import Job, stage_inputs
from unixmr.plan.snapshot import Snapshot, take_snapshot
from unixmr.runtime.cache_spec import CacheSpec
from unixmr.runtime.errors import Error, UsageError
from unixmr.runtime.graph import Plan, Shuffle, map_and_reduce
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.glob_expansion import is_an_object
from unixmr.runtime.sources.input_ranges import FileRange, Piece, Spooled, UrlRange
from unixmr.runtime.system.digests import digest_of_values
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.text import printable, quoted
from unixmr.shell.dependencies.clocks import clock_in

INPUT_NAME = "MR_INPUT_FILE"


def job_key(job: Job, history: str) -> str:
    """Identifies a job across invocations, so that each can remove what the last one left."""
    reducer = job.plan.shuffles[0].reducer if job.plan.shuffles else None
    mapper = next((mapper.shown or mapper.line for mapper in job.plan.first.mappers), None)
    what: object = [os.getcwd(), mapper, reducer, job.common.inputs]
    if job.plan.is_one_stream:
        what = [os.getcwd(), ascii(job.plan.stages), *stage_inputs(job).values()]
    if job.common.input_command:
        what = [what, job.common.input_command]
    if output := job.common.output:
        what = output.rstrip("/") if is_an_object(output) else os.path.realpath(output)
    # The data of earlier releases is found by this very key, so its hash must never change.
    return xxhash.xxh3_64_hexdigest(json.dumps([os.uname().nodename, history, what]).encode())


def input_version(pieces: Iterable[Piece]) -> str:
    """Equal in two invocations only if the mapper gets the same bytes, wherever they lie."""

    def described(piece: Piece) -> tuple[object, ...]:
        if isinstance(content := piece.content, FileRange):
            return *content.version, content.offset, content.length, *piece[1:]
        return content[1:] if isinstance(content, (Spooled, UrlRange)) else content, *piece[1:]

    return digest_of_values(*map(described, pieces))


def fingerprint(job: Job, snapshot: Snapshot) -> str:
    """A digest of everything, other than the input, that can change a task's result."""
    return digest_of_values(
        os.getcwd(), job.plan._replace(memory=0, seed=0), job.result_options, snapshot.digest
    )


def _map_side_of(plan: Plan) -> Plan:
    """The plan reduced to the settings that affect the output of its first map stage."""
    shuffles = [
        Shuffle(
            shuffle.order.unhashed(),
            1,
            shuffle.combiner,
            shuffle.built_in,
            limit=shuffle.limit,
            checks_fields=shuffle.checks_fields,
            uncut_if=shuffle.uncut_if,
        )
        for shuffle in filter(None, [plan.shuffle_after(plan.first_map)])
    ]
    stages = map_and_reduce(plan.first._replace(spreads_finely=False), *shuffles)
    return plan._replace(
        stages=stages, memory=0, seed=0, split_size=None, cutting="anywhere", why_whole=""
    )


def _mentions_names(snapshot: Snapshot) -> bool:
    """Whether the mapper's code, or a non-system program that it names, mentions MR_INPUT_FILE.

    A hidden use is caught when a renamed file's cached map is checked: see cached_splits.py.
    """
    hints = snapshot.spec.hints["map"]
    named = (path for pattern in hints.read for path in glob.glob(os.path.expanduser(pattern)))
    programs = [
        path
        for path in [*named, *filter(None, map(shutil.which, hints.programs))]
        if os.path.isfile(path)
        and os.access(path, os.R_OK | os.X_OK)
        and not path.startswith(("/usr/bin/", "/bin/"))
    ]
    return (
        any(INPUT_NAME in text for text, _ in snapshot.texts)
        or any(INPUT_NAME.encode() in content for content in snapshot.contents.values())
        or any(INPUT_NAME.encode() in b"".join(read_file(path)) for path in programs)
    )


def cache_spec(job: Job, files: list[InputFile], whole: Snapshot) -> CacheSpec:
    """The cache settings for --incremental. `whole` is the snapshot that all tasks get."""
    if job.common.input_command:
        raise UsageError(
            "--incremental needs files to keep maps by, and cannot use --input-command"
        )
    for file in files:
        if not file.version:
            raise UsageError(
                f"--incremental needs files to keep maps by, and {file.source} is a pipe"
            )
    plan = _map_side_of(job.plan)
    map_side = take_snapshot(job._replace(plan=plan), files, stays_here=True)
    for name, content in map_side.contents.items():
        if whole.contents.get(name, content) != content:
            raise Error(f"{quoted(name)} changed while the job started")
    if clock := next(filter(None, (clock_in(*text) for text in map_side.texts)), ""):
        raise UsageError(
            f"--incremental cannot keep maps that read the clock, as `{printable(clock, 60)}` does;"
            ' pass the date in a variable instead, as in --env DAY="$(date +%F)"'
        )
    inputs = job.inputs_as_written or job.common.inputs
    lines = [mapper.shown or mapper.line for mapper in plan.first.mappers]
    return CacheSpec(
        job=digest_of_values(os.uname().nodename, os.getcwd(), inputs, lines, plan.shuffles),
        map_side=digest_of_values(__version__, plan, job.result_options.setup, map_side.digest),
        uses_names=plan.first.with_filename
        or plan.tag
        or (not plan.pack and _mentions_names(map_side)),
        uses_position=any(
            e.program == "tr" for stages in map_side.spec.lines.values() for e in stages
        ),
        variables=map_side.variables,
        limit=job.cluster_options.keep_at_most,
    )
