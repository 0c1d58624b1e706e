"""Hashes of specs, which tell whether two invocations are the same job and may share results."""

import json
import os
from collections.abc import Iterable

import xxhash

from unixmr.plan.job import Job
from unixmr.plan.sealing.snapshot import Snapshot
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.pieces import FileRange, Piece, Replica, Spooled


def _hash(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())


def job_key(job: Job, history: str) -> str:
    """Names a job across invocations, so that each drops what the last one kept."""
    reducer = job.plan.shuffles[0].reducer if job.plan.shuffles else None
    mapper = next((own.shown or own.line for own in job.plan.stages[0].mappers), None)
    what: object = [os.getcwd(), mapper, reducer, job.common.inputs]
    if job.plan.is_one_stream:
        what = [os.getcwd(), ascii(job.plan.stages), job.common.inputs]
    if job.common.output:
        what = os.path.realpath(job.common.output)
    # The data of earlier releases is found by this very key, so it must never change.
    return xxhash.xxh3_64_hexdigest(json.dumps([os.uname().nodename, history, what]).encode())


def identity_of(pieces: Iterable[Piece]) -> str:
    """Equal in two invocations only if the mapper gets the same bytes."""
    described = json.dumps(list(map(_wherever_it_lies, pieces)), default=bytes.hex)
    return xxhash.xxh3_64_hexdigest(described.encode())


def _wherever_it_lies(piece: Piece) -> tuple[object, ...]:
    content, rest = piece.content, piece[1:]
    if isinstance(content, FileRange):
        return content.stamp, content.offset, content.length, rest
    if isinstance(content, Spooled):
        return content.size, content.crc32, rest
    return content, rest


def index_key(piece: Piece, framing: Framing) -> str:
    """Equal only while a piece has the same segments. Empty where nothing can vouch for that."""
    content = piece.content
    if isinstance(content, FileRange) and content.fallback:
        content = content._replace(fallback=None)
    elif not isinstance(content, Replica):
        return ""
    how = piece.codec, piece.header, piece.drop_header, piece.ending, piece.segment_size
    return _hash(piece.host, content, how, framing)


def fingerprint(job: Job, snapshot: Snapshot) -> str:
    """Covers all but the input that can change a task's result."""
    return _hash(os.getcwd(), job.plan._replace(memory=0), job.rules, snapshot.digest)
