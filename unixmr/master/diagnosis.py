"""Finds out what a failure's message needs: the record to blame, its line, and what to send."""

import contextlib
import os
import re
from collections import defaultdict

from unixmr.master import replay_command
from unixmr.master.attempt_messages import routes_to
from unixmr.master.events import LastFailure, Outcome
from unixmr.master.failure_message import Diagnosis, LocatedRecord, lacks_something, missing_module
from unixmr.master.result_totals import SkippedRecord
from unixmr.plan.job import Job
from unixmr.plan.snapshot import Snapshot
from unixmr.plan.sources import Split
from unixmr.runtime import protocol as p
from unixmr.runtime.built_ins import is_built_in
from unixmr.runtime.errors import Error
from unixmr.runtime.graph import TaskId
from unixmr.runtime.sources.input_ranges import FileRange, Piece, UrlRange, source_of
from unixmr.runtime.sources.splitting import lines_before, whole_piece
from unixmr.runtime.task_result import Failure
from unixmr.runtime.task_spec import ToBadRecord
from unixmr.runtime.text import quoted
from unixmr.runtime.worker.requests import CountLines, FindBadRecord
from unixmr.transports.cluster import Cluster

SEARCH_SECONDS = 15
COUNT_SECONDS = 60
COUNT_AT_MOST = 16 << 30  # Past this offset we give a byte position, not a line number.


def diagnose(
    job: Job, snapshot: Snapshot, outcome: Outcome, cluster: Cluster, journal: str
) -> Diagnosis:
    assert outcome.fail
    task, last_failure = outcome.fail.task, outcome.last_failure or LastFailure(Failure(""), "")
    failure, suspected = last_failure.failure, list[Piece]()
    records: list[SkippedRecord] = []
    if maps := outcome.maps.get(task.stage):
        if files := maps[task.ordinal].bundled:  # The message must name the user's own files.
            maps[task.ordinal] = Split(
                [whole_piece(file, job.plan.first.framing) for file in files]
            )
        pieces = maps[task.ordinal].pieces
        suspects = slice(failure.piece, failure.piece + 1)
        # The failing program has had the lines of all pieces, so any may be to blame.
        if (job.plan.pack and not maps[task.ordinal].side_by_side) or is_built_in(failure.program):
            suspects = slice(None)
        elif failure.piece >= len(pieces):
            suspects = slice(-1, None)
        suspected = pieces[suspects]
        if outcome.fail.why == "too many bad":
            bad_records = [
                SkippedRecord(pieces[number], line, text)
                for number, line, text in last_failure.skipped
            ]
            records = outcome.skipped + bad_records
        elif (
            job.plan.first.framing.whole_files
            or job.plan.first.framing.each_file
            or maps[task.ordinal].is_a_command
        ):
            pass
        elif outcome.fail.why == "attempts" and failure.status not in (None, 126, 127):
            records = _bad_record(task, suspects, last_failure, outcome, cluster)
            suspected = [records[0].piece] if records else suspected
    line, piece = "", suspected[0] if suspected else None
    if outcome.fail.why in ("attempts", "fatal"):
        record = records[0].text if records else None
        # Replay on the failing host: the master may have what it lacks.
        host = last_failure.host if lacks_something(failure) else ""
        line = replay_command.command_for(
            job, snapshot, task, outcome.maps, suspected, record, host
        )
        if line and maps and is_built_in(failure.program):
            line += replay_command.reducing(job.plan.shuffles[0], failure.program)
    return Diagnosis(
        outcome.fail,
        cluster.down() | outcome.reasons,
        failure,
        last_failure.host,
        source_of(suspected) if suspected else "",
        bool(piece and piece.stored_on),
        located(records, cluster),
        job.cluster_options.skip_bad,
        _file_to_send(failure),
        line,
        journal,
        piece.name if piece else "",
    )


def _bad_record(
    task: TaskId, suspects: slice, last_failure: LastFailure, outcome: Outcome, cluster: Cluster
) -> list[SkippedRecord]:
    if member := cluster.up().get(last_failure.host):
        routes = routes_to(
            outcome.maps[task.stage][task.ordinal], task.ordinal, member, outcome.holders
        )
        source = p.RoutedInput(routes[suspects])
        failure = last_failure.failure
        wanted = ToBadRecord(failure.message if is_built_in(failure.program) else "")
        start = p.StartAttempt(
            0, "search", task, last_failure.number, len(outcome.maps[task.stage]), source, wanted
        )
        with contextlib.suppress(Error):
            if record := member.connection.ask(FindBadRecord(start), SEARCH_SECONDS):
                piece = source.routes[record.piece][-1].piece
                return [SkippedRecord(piece, record.line, record.text)]
    return []


def _file_to_send(failure: Failure) -> str:
    last, program = failure.last_words.decode(errors="replace"), failure.program
    if module := missing_module(failure):
        beside = (
            os.path.join(os.path.dirname(program), module + end) for end in (".py", ".pm", "")
        )
        return next(map(os.path.normpath, filter(os.path.exists, beside)), "")
    if not re.search("No such file|[Cc]an.?.?t open", last):
        return ""
    names = [
        name for name in re.findall(r"[\w./-]+", last) if not name.endswith(program.lstrip("./"))
    ]
    return next(filter(os.path.isfile, reversed(names)), "")


def located(records: list[SkippedRecord], cluster: Cluster) -> list[LocatedRecord]:
    first = _first_lines([record.piece for record in records], cluster)

    def where(piece: Piece, line: int) -> str:
        if piece not in first:
            return f"{piece.source}, line {line + 1} from byte {piece.offset}"
        name = replay_command.file_behind(piece) if piece.label == "-" else None
        return f"{quoted(name) if name else piece.source}:{first[piece] + line}"

    return [LocatedRecord(where(piece, line), text) for piece, line, text in records]


def _first_lines(pieces: list[Piece], cluster: Cluster) -> dict[Piece, int]:
    """The number of each piece's first line, where it can be had."""
    first, by_file = {}, defaultdict(list)
    for piece in pieces:
        content = piece.content
        if (
            isinstance(content, (FileRange, UrlRange))
            and content.offset
            and (piece.codec or isinstance(content, UrlRange))
        ):
            continue  # Counting the lines before it would cost too much.
        if not isinstance(content, FileRange) or not content.offset:
            first[piece] = piece.first_line or (2 if piece.header_size else 1)
        elif content.offset < COUNT_AT_MOST:
            by_file[content.host, content.path, content.version].append(piece)
    for (host, path, version), in_file in by_file.items():
        offsets = sorted({piece.offset for piece in in_file})
        with contextlib.suppress(Error, OSError):
            if host:
                counts = cluster.ask(host, CountLines(path, version, offsets), COUNT_SECONDS)
            else:
                counts = lines_before(path, version, offsets)
            first |= {piece: counts[offsets.index(piece.offset)] + 1 for piece in in_file}
    return first
