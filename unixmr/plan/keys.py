"""Hashes of specs, which tell whether two runs are the same job and may share results."""

import glob
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator

import xxhash

from unixmr.host.commands.scripts import ending, is_script
from unixmr.host.inputs.listing import absolute
from unixmr.host.inputs.pieces import FileRange, Piece, Spooled
from unixmr.plan.job import Job
from unixmr.plan.shipping import Shipment, mentioned_files

READ_WHOLE = 1 << 20


def _hash(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())


def job_key(job: Job, history: str) -> str:
    """Names a job across runs, so that a run drops what the last one kept."""
    reducer = job.plan.shuffles[0].reducer if job.plan.shuffles else None
    what: object = [os.getcwd(), job.plan.stages[0].mapper, reducer, job.common.inputs]
    if job.common.output:
        what = os.path.realpath(job.common.output)
    # The data of earlier releases is found by this very key, so it must never change.
    return xxhash.xxh3_64_hexdigest(json.dumps([os.uname().nodename, history, what]).encode())


def identity_of(pieces: Iterable[Piece]) -> str:
    """Equal in two runs only if the mapper gets the same bytes."""
    return _hash(*map(_wherever_it_lies, pieces))[:16]


def _wherever_it_lies(piece: Piece) -> Piece:
    if isinstance(piece.content, (FileRange, Spooled)):
        return piece._replace(content=piece.content._replace(path=""))
    return piece


def _state_of(path: str) -> object:
    try:
        info = os.stat(path)
        if info.st_size > READ_WHOLE:
            return info.st_size, info.st_mtime_ns, info.st_ctime_ns
        with open(path, "rb") as file:
            return xxhash.xxh3_128_hexdigest(file.read())
    except OSError:
        return None


def _files_in_use(job: Job, shipment: Shipment) -> Iterator[str]:
    """What travels, what the lines name or run on this machine, and what a script may import."""
    used, report = set(shipment.files.values()), job.supervision.report
    for line in [*job.plan.lines, job.rules.setup or ""]:
        used.update(mentioned_files(line))
        used.update(filter(None, map(shutil.which, re.findall(r"[\w.+-]+", line))))
        used.update(glob.glob("*.py") if re.search(r"python.* -\w*[cm] ", line) else ())
    scripts = {os.path.realpath(path) for path in used if is_script(path)}
    for folder, suffix in {(os.path.dirname(path), ending(path)) for path in scripts}:
        used.update(glob.glob(f"{glob.escape(folder)}/*{suffix}") if suffix else ())
    return (path for path in sorted(used) if not report or absolute(path) != absolute(report))


def fingerprint(job: Job, shipment: Shipment) -> str:
    """Covers all but the input that can change a task's result."""
    files = [(path, _state_of(path)) for path in _files_in_use(job, shipment)]
    return _hash(os.getcwd(), job.plan, job.rules, list(shipment.files), files)
