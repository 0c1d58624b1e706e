"""Says why a job failed, well enough to fix it. It only puts a record into words."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unixmr.host.specs import Failure
from unixmr.host.text import counted, host_text, listed, printable, quoted
from unixmr.master.connection import Member
from unixmr.scheduler.messages import Fail


class PlacedRecord(NamedTuple):
    place: str  # Such as access.log:31337.
    text: bytes


class Inquest(NamedTuple):
    """All that is known of a failed job."""

    fail: Fail
    down: dict[str, str]
    failure: Failure = Failure("")
    host: str = ""  # Where that failure was.
    source: str = ""  # The file that the task was reading.
    is_own_file: bool = False
    records: Sequence[PlacedRecord] = ()  # That make the mapper fail.
    skip_bad: int = 0
    file_to_send: str = ""  # One that the failure names, and that the master has.
    replay: str = ""
    journal: str = ""  # The job's id, if its stderr was kept.


def explain(inquest: Inquest) -> str:
    (why, task, tried), down = inquest.fail, inquest.down
    hosts = listed(
        [f"{host} ({down[host]})" if host in down else host for host in dict.fromkeys(tried)]
    )
    if why == "too many bad" or inquest.failure.too_many_bad:
        headline = f"the mapper fails on more records than --skip-bad {inquest.skip_bad} allows"
        return "\n".join([headline, *map(_at, inquest.records[:10])])
    match why:
        case "no hosts":
            return f"no host is left to run the job: {hosts or 'all others have reduce=no'}"
        case "crashes":
            return f"each host that ran {task} was lost, so it is not tried again: {hosts}"
        case "losses":
            last = inquest.failure.message
            return f"the data of {task} was damaged or out of reach again and again: {last}"
        case "changed":
            return (
                f"{task} had to run again and gave other lines, as the mapper is not deterministic;"
                " parts made from its first output have gone to stdout. With -o DIR they are redone"
            )
        case "stranded":
            advice = "; --allow-missing can let it go, until results are printed"
            return f"{inquest.source} is only on {hosts}{advice if inquest.is_own_file else ''}"
    return "\n".join(_task_failure(inquest))


def _at(record: PlacedRecord) -> str:
    return f"  at {record.place}: {printable(record.text.rstrip(), 100)}"


def _task_failure(inquest: Inquest) -> Iterator[str]:
    (why, task, tried), failure = inquest.fail, inquest.failure
    hosts, is_remote = list(map(host_text, dict.fromkeys(tried))), set(tried) != {":"}
    headline = f"{task} failed"
    if len(tried) > len(hosts):
        headline += f" {len(tried)} times"
    if len(hosts) > 1:
        headline += f" on {counted(len(hosts), 'host')} ({listed(hosts)})"
    elif is_remote:
        headline += f" on {hosts[0]}"
    yield f"{headline}: {failure.message}"
    if inquest.source and failure.status is not None:
        yield _at(inquest.records[0]) if inquest.records else f"  in {inquest.source}"
    yield from failure.stderr_lines()
    if step := _next_step(inquest, is_remote):
        yield f"  next: {step}"
    if inquest.replay and (failure.status is not None or why == "attempts"):
        yield f"  replay: {inquest.replay}"
    if failure.last_words and inquest.journal:
        yield f"  all stderr: mr-status {inquest.journal} --logs"


def missing_module(failure: Failure) -> str | None:
    last = failure.last_words.decode(errors="replace")
    module = re.search(r"No module named '([\w.]+)'|Can't locate (\S+\.pm)", last)
    return (module[1] or module[2]).split(".")[0] if module else None


def _next_step(inquest: Inquest, is_remote: bool) -> str | None:
    failure, file = inquest.failure, inquest.file_to_send
    status, last = failure.status, failure.last_words
    if module := missing_module(failure):
        if file:
            return f"send the module with --file {quoted(file)}"
        return f"if {module} is yours, send it with --file; if it is installed, make it visible with --setup"
    if status == 127 or (status and re.search(rb"(?m): (command )?not found$", last)):
        where = f" on {inquest.host}, send it with --file," if is_remote else ""
        return f"a program is missing: install it{where} or put it on the PATH with --setup"
    if status == 1 and not last:
        return "if the script ends in a grep, 1 only means that nothing matched: give --ok-status 1"
    if is_remote and file:
        return f"hosts do not have {quoted(file)}: send it with --file"
    if status == -9:
        return "the host may have run out of memory: try fewer slots (-j) or a smaller -S"
    if "No space left" in failure.message:
        return "make room, or choose another scratch folder with -T"
    return None


def missing_program(members: list[Member]) -> str | None:
    """For a program that none of these hosts has."""
    for lacking in zip(*(member.readiness.prepared.missing for member in members), strict=True):
        if not all(lacking):
            continue
        program = quoted(lacking[0][0])
        if all(member.spec.is_local for member in members):
            return f"{program} was not found, neither in this folder nor on the PATH"
        return (
            f"{program} was not found here or on {listed([member.name for member in members])};"
            " install it there, send it with --file, or put it on the PATH with --setup"
        )
    return None
