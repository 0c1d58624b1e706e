"""Says why a job failed, well enough to fix it."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator

from unixmr.errors import Error
from unixmr.inputs.pieces import Piece, lines_before
from unixmr.master.driver import Driver
from unixmr.master.replay import file_behind
from unixmr.scheduler.messages import Fail
from unixmr.text import counted, from_json, host_text, listed, printable, quoted
from unixmr.wire.link import Message
from unixmr.worker.task import stderr_lines

SEARCH_SECONDS = 15
COUNT_AT_MOST = 16 << 30  # Further into a file than this, a place is given in bytes.

Found = tuple[int, Message]  # A map, and a record that its task has named.


def _first_lines(driver: Driver, pieces: list[Piece]) -> dict[Piece, int]:
    """The number of each piece's first line, where it can be had."""
    first, by_file = {}, defaultdict(list)
    for piece in pieces:
        if piece.first_line or not piece.offset or piece.dataset:
            first[piece] = piece.first_line or 1 + bool(piece.header)
        elif piece.stamp and piece.offset < COUNT_AT_MOST:
            by_file[piece.host, piece.path, piece.stamp].append(piece)
    for (host, path, stamp), own in by_file.items():
        offsets = sorted({piece.offset for piece in own})
        with contextlib.suppress(Error, OSError, KeyError):
            if host:
                counts = driver.cluster.up[host].ask(
                    "count lines", 60, path=path, stamp=stamp, offsets=offsets
                )
            else:
                counts = lines_before(path, stamp, offsets)
            first |= {piece: counts[offsets.index(piece.offset)] + 1 for piece in own}
    return first


def places(driver: Driver, found: list[Found]) -> list[str]:
    pieces = [driver.dispatcher.maps[index].pieces[record["piece"]] for index, record in found]
    first = _first_lines(driver, pieces)
    names = [(piece.label == "-" and file_behind(piece)) or "" for piece in pieces]
    return [
        f"{quoted(name) if name else piece.source}:{first[piece] + record['line']}"
        if piece in first
        else f"{piece.source}, line {record['line'] + 1} from byte {piece.offset}"
        for piece, name, (_, record) in zip(pieces, names, found, strict=True)
    ]


def skipped_records(driver: Driver, more: list[Found] | None = None) -> list[tuple[str, bytes]]:
    found = [
        (index, record)
        for index, records in sorted(driver.results.skipped.items())
        for record in records
    ]
    found += more or []
    return list(
        zip(places(driver, found), (from_json(record["text"]) for _, record in found), strict=True)
    )


def too_many_skipped(driver: Driver, more: list[Found] | None = None) -> str:
    records, allowed = skipped_records(driver, more), driver.job.skip_bad
    lines = [f"  at {place}: {printable(text.rstrip(), 100)}" for place, text in records[:10]]
    return "\n".join([f"the mapper fails on more records than --skip-bad {allowed} allows", *lines])


def _culprit(driver: Driver, index: int, failure: Message) -> Message | None:
    connection = driver.cluster.up.get(failure["host"])
    if not connection or failure.get("status") in (None, 126, 127):
        return None
    task = driver.scheduler.maps.tasks[index]
    order = {
        "kind": "map",
        "task": index,
        "diagnose": True,
        "number": task.started,
        "inputs": [driver.dispatcher.inputs(index, connection, driver.planner)[failure["piece"]]],
        "variables": {"MR_TASK": f"map-{index:05}", "MR_ATTEMPT": str(task.started)},
    }
    with contextlib.suppress(Error):
        for record in connection.ask("diagnose", SEARCH_SECONDS, order=order).get("skipped", []):
            return {**record, "piece": failure["piece"]}
    return None


def _next_steps(failure: Message, last: str, is_remote: bool) -> Iterator[str]:
    status, program = failure.get("status"), failure.get("program", "")
    module = re.search(r"No module named '([\w.]+)'|Can't locate (\S+\.pm)", last)
    if module:
        name = (module[1] or module[2]).split(".")[0]
        beside = (os.path.join(os.path.dirname(program), name + end) for end in (".py", ".pm", ""))
        if own := next(filter(os.path.exists, beside), None):
            yield f"send the module with --file {quoted(os.path.normpath(own))}"
        else:
            yield f"if {name} is yours, send it with --file; if it is installed, make it visible with --setup"
    elif status == 127 or (status and re.search(r"(?m): (command )?not found$", last)):
        where = f" on {failure['host']}, send it with --file," if is_remote else ""
        yield f"a program is missing: install it{where} or put it on the PATH with --setup"
    elif status == 1 and not last:
        yield "if the script ends in a grep, 1 only means that nothing matched: give --ok-status 1"
    elif (
        is_remote
        and (files := re.findall(r"[\w./-]+", last))
        and re.search("No such file|[Cc]an.?.?t open", last)
    ):
        for name in [
            name
            for name in files
            if os.path.isfile(name) and not name.endswith(program.lstrip("./"))
        ][-1:]:
            yield f"hosts do not have {quoted(name)}: send it with --file"
    elif status == -9:
        yield "the host may have run out of memory: try fewer slots (-j) or a smaller -S"
    elif "No space left" in failure["message"]:
        yield "make room, or choose another scratch folder with -T"


def _task_failure(driver: Driver, fail: Fail) -> Iterator[str]:
    failure = driver.failures.get((fail.kind, fail.task), {"message": "", "host": ""})
    if failure.get("unwanted"):
        yield too_many_skipped(driver, [(fail.task, record) for record in failure["skipped"]])
        return
    hosts = list(map(host_text, dict.fromkeys(fail.hosts)))
    is_remote = set(fail.hosts) != {":"}
    where = (
        f" on {counted(len(hosts), 'host')} ({listed(hosts)})"
        if len(hosts) > 1
        else f" on {hosts[0]}"
    )
    times = f" {len(fail.hosts)} times" * (len(fail.hosts) > len(hosts))
    yield f"{fail.kind} {fail.task} failed{times}{where * is_remote}: {failure['message']}"
    record = None
    if fail.kind == "map" and "status" in failure:
        if found := _culprit(driver, fail.task, failure):
            record = from_json(found["text"])
            yield f"  at {places(driver, [(fail.task, found)])[0]}: {printable(record.rstrip(), 100)}"
        else:
            yield f"  in {driver.dispatcher.maps[fail.task].pieces[failure['piece']].source}"
    last = from_json(failure.get("last", "")).decode(errors="replace")
    yield from stderr_lines(failure)
    yield from (f"  next: {step}" for step in _next_steps(failure, last, is_remote))
    if ("status" in failure or fail.why == "attempts") and not driver.job.recipe.hadoop:
        yield f"  replay: {driver.replay_line(fail.kind, fail.task, failure.get('piece', 0), record)}"
    if last and not driver.recorder.journal.trouble:
        yield f"  all stderr: mr-status {driver.recorder.journal.entry.id} --logs"


def explain(driver: Driver, fail: Fail) -> str:
    driver.stop_attempts()
    task, down = f"{fail.kind} {fail.task}", driver.cluster.down
    hosts = listed(
        [f"{host} ({down[host]})" if host in down else host for host in dict.fromkeys(fail.hosts)]
    )
    match fail.why:
        case "no hosts":
            return f"no host is left to run the job: {hosts or 'all others have reduce=no'}"
        case "crashes":
            return f"each host that ran {task} was lost, so it is not tried again: {hosts}"
        case "losses":
            last = driver.failures.get((fail.kind, fail.task), {}).get("message", "")
            return f"the data of {task} was damaged or out of reach again and again: {last}"
        case "changed":
            return (
                f"{task} had to run again and gave other lines, as the mapper is not deterministic;"
                " parts made from its first output have gone to stdout. With -o DIR they are redone"
            )
        case "stranded":
            piece = driver.dispatcher.maps[fail.task].pieces[0]
            advice = "; --allow-missing can let it go, until results are printed" * bool(piece.host)
            return f"{piece.source} is only on {hosts}{advice}"
    return "\n".join(_task_failure(driver, fail))
