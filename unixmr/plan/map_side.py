"""All but the input that decides what a map gives, as --incremental compares it."""

import glob
import hashlib
import os
import shutil

from unixmr import __version__
from unixmr.plan.job import Job
from unixmr.plan.sealing.clocks import clock_in
from unixmr.plan.sealing.snapshot import Snapshot, take_snapshot
from unixmr.plan.sources import Feed, Source
from unixmr.runtime.errors import Error, UsageError
from unixmr.runtime.keeping import Keeping
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.specs import Plan, Shuffle, Stage
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.text import printable, quoted

INPUT_NAME = "MR_INPUT_FILE"


def _hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def _map_side_of(plan: Plan) -> Plan:
    stages = [Stage(None, plan.stages[0].mappers)]
    if after := plan.shuffle_after(0):
        shuffle = Shuffle(
            after.order.unhashed(), 1, after.combiner, after.built_in, limit=after.limit
        )
        stages.append(Stage(shuffle._replace(checks_fields=after.checks_fields)))
    return plan._replace(
        stages=tuple(stages), memory=0, split_size=None, cutting="anywhere", why_whole=""
    )


def _may_use_names(snapshot: Snapshot) -> bool:
    """Programs are searched too, whatever they are written in, unless they are the system's."""
    hints = snapshot.seal.hints[0]
    named = (path for own in hints.read for path in glob.glob(os.path.expanduser(own)))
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


def keeping_for(job: Job, sources: list[Source], whole: Snapshot) -> Keeping:
    """`whole` is the snapshot that tasks get."""
    for source in sources:
        if isinstance(source, Feed) or (isinstance(source, InputFile) and not source.stamp):
            name = "stdin" if isinstance(source, Feed) else source.source
            raise UsageError(f"--incremental needs files to keep maps by, and {name} is a pipe")
    plan, files = _map_side_of(job.plan), [s for s in sources if isinstance(s, InputFile)]
    own = take_snapshot(job._replace(plan=plan), files, stays_here=True)
    for name, content in own.contents.items():
        if whole.contents.get(name, content) != content:
            raise Error(f"{quoted(name)} changed while the job started")
    if clock := next(filter(None, (clock_in(*text) for text in own.texts)), ""):
        raise UsageError(
            f"--incremental cannot keep maps that read the clock, as `{printable(clock, 60)}` does;"
            ' pass the date in a variable instead, as in --env DAY="$(date +%F)"'
        )
    inputs = job.inputs_as_written or job.common.inputs
    lines = [mapper.shown or mapper.line for mapper in plan.stages[0].mappers]
    return Keeping(
        owner=_hash(os.uname().nodename, os.getcwd(), inputs, lines, plan.stages[1:]),
        family=_hash(__version__, plan, job.rules.setup, own.digest),
        uses_names=plan.with_filename or (not plan.pack and _may_use_names(own)),
        uses_places=any(e.program == "tr" for stages in own.seal.lines.values() for e in stages),
        variables=own.variables,
        limit=job.supervision.keep_at_most,
    )
