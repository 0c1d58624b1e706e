"""Turns a Diagnosis into a message that says why a job failed, well enough to fix it."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unixmr.runtime.built_ins import advice_for, is_built_in
from unixmr.runtime.task.setup_script import not_found_here
from unixmr.runtime.task_result import Failure
from unixmr.runtime.text import counted, host_text, listed, printable, quoted
from unixmr.scheduler.messages import Fail
from unixmr.transports.connection import LiveHost

NO_ANSWER = "it did not answer"
# How Python, Perl, Ruby, Node and R report a missing module.
_NO_MODULE = (
    r"(?:No module named|Can't locate|cannot load such file --|Cannot find module"
    r"|no package called) ['\u2018]?([\w./-]+)"
)


class LocatedRecord(NamedTuple):
    where: str  # Such as access.log:31337.
    text: bytes


class Diagnosis(NamedTuple):
    """All that is known of a failed job."""

    fail: Fail
    down: dict[str, str]
    failure: Failure = Failure("")
    host: str = ""  # Where that failure was.
    source: str = ""  # The file that the task was reading.
    is_own_file: bool = False
    records: Sequence[LocatedRecord] = ()  # The records that make the mapper fail.
    skip_bad: int = 0
    file_to_send: str = ""  # A file that the error mentions, and that the master has.
    replay: str = ""
    journal: str = ""  # The job's id, if its stderr was kept.
    input_path: str = ""


def explain(diagnosis: Diagnosis) -> str:
    (why, task, tried), down = diagnosis.fail, diagnosis.down
    hosts = listed(
        [f"{host} ({down[host]})" if host in down else host for host in dict.fromkeys(tried)]
    )
    match why:
        case "too many bad":
            headline = (
                f"the mapper fails on more records than --skip-bad {diagnosis.skip_bad} allows"
            )
            return "\n".join([headline, *map(_at, diagnosis.records[:10])])
        case "missing":
            named = "; ".join(f"{host}: {down.get(host, NO_ANSWER)}" for host in tried)
            return (
                f"the result would leave out the files of some hosts ({named});"
                f" to accept that, give --allow-missing {len(tried)}"
            )
        case "no hosts":
            return f"no host is left to run the job: {hosts or 'all others have reduce=no'}"
        case "crashes":
            return f"each host that ran {task} was lost, so it is not tried again: {hosts}"
        case "losses":
            last = diagnosis.failure.message
            return f"the data of {task} was damaged or out of reach again and again: {last}"
        case "changed":
            return (
                f"{task} had to run again and gave other lines, as the mapper is not deterministic;"
                " parts made from its first output have gone to stdout. With -o DIR they are redone"
            )
        case "stale":
            return (
                "a kept map gives other lines when it runs again, and parts that were kept have"
                " gone to stdout; the mapper depends on more than its input and the job's files"
            )
        case "stranded":
            advice = "; --allow-missing N can let it go, until results are printed"
            return f"{diagnosis.source} is only on {hosts}{advice if diagnosis.is_own_file else ''}"
    return "\n".join(_task_failure(diagnosis))


def _at(record: LocatedRecord) -> str:
    return f"  at {record.where}: {printable(record.text.rstrip(), 100)}"


def _task_failure(diagnosis: Diagnosis) -> Iterator[str]:
    (why, task, tried), failure = diagnosis.fail, diagnosis.failure
    hosts, is_remote = list(map(host_text, dict.fromkeys(tried))), set(tried) != {":"}
    headline = f"{task} failed"
    if len(tried) > len(hosts):
        headline += f" {len(tried)} times"
    if len(hosts) > 1:
        headline += f" on {counted(len(hosts), 'host')} ({listed(hosts)})"
    elif is_remote:
        headline += f" on {hosts[0]}"
    yield f"{headline}: {failure.message}"
    if diagnosis.source and failure.status is not None:
        yield _at(diagnosis.records[0]) if diagnosis.records else f"  in {diagnosis.source}"
    yield from failure.stderr_lines()
    if step := _next_step(diagnosis, is_remote):
        yield f"  next: {step}"
    if diagnosis.replay and (failure.status is not None or why == "attempts"):
        yield f"  replay: {diagnosis.replay}"
    if failure.last_words and diagnosis.journal:
        yield f"  all stderr: mr-status {diagnosis.journal} --logs"


def missing_module(failure: Failure) -> str | None:
    last = failure.last_words.decode(errors="replace")
    module = re.search(_NO_MODULE, last)
    return module[1].split(".")[0] if module else None


def lacks_something(failure: Failure) -> bool:
    """Whether it looks like a failure of one host, for want of a program, module or file."""
    has_said_so = re.search(rb"(?m)not found$|No such file|[Cc]an.?.?t open", failure.last_words)
    return bool(failure.status in (126, 127) or has_said_so or missing_module(failure))


def _next_step(diagnosis: Diagnosis, is_remote: bool) -> str | None:
    failure, file = diagnosis.failure, diagnosis.file_to_send
    status, last = failure.status, failure.last_words
    if failure.fault == "bad input" and diagnosis.is_own_file:
        return "to go on without the input of that host, give --allow-missing 1"
    if module := missing_module(failure):
        if file:
            return f"send the module with --file {quoted(file)}"
        return (
            f"{host_text(diagnosis.host)} lacks the module {quoted(module)}: if it is yours, send it"
            " with --file; else install it there, or make it visible with --setup"
        )
    if status == 127 or (status and re.search(rb"(?m): (command )?not found$", last)):
        where = f" on {diagnosis.host}, send it with --file," if is_remote else ""
        return f"a program is missing: install it{where} or put it on the PATH with --setup"
    if status == 1 and not last:
        return "if the script ends in a grep, 1 only means that nothing matched: give --ok-status 1"
    if is_built_in(failure.program) and any(r.where.endswith(":1") for r in diagnosis.records):
        return "if that line is a header, give --skip-header"
    if b"not in gzip format" in last:
        return "the mapper gets its input unpacked already"
    if is_remote and file and file == diagnosis.input_path:
        return "for a mapper that opens its input by name, give --whole-files"
    if is_remote and file:
        return f"hosts do not have {quoted(file)}: send it with --file"
    if status == -9:
        return "the host may have run out of memory: try fewer slots (-j) or a smaller -S"
    if "No space left" in failure.message:
        return "make room, or choose another scratch folder with -T"
    return None


def missing_program(members: list[LiveHost]) -> str | None:
    """An error message if some stage can run on none of these hosts, and otherwise None."""
    prepared = [member.readiness.prepared for member in members]
    for host in prepared:
        for kind, why in host.unfit.items():
            if not any(other.can_run(kind) for other in prepared):
                return why
    for lacking in zip(*(host.missing.values() for host in prepared), strict=True):
        if not all(lacking):
            continue
        program = quoted(lacking[0][0])
        if all(member.spec.is_local for member in members):
            return not_found_here(lacking[0][0])
        hosts = listed([member.name for member in members])
        if advice := advice_for(lacking[0][0]):
            return f"{program} was not found on {hosts}{advice}"
        if os.path.exists(lacking[0][0]):
            return (
                f"{program} is on this machine, but not on {hosts}. Install it there; or, for a"
                " venv, begin the script with #!/usr/bin/env python3 and make one with --setup"
            )
        return (
            f"{program} was not found on {hosts}, nor in this folder;"
            " install it there, send it with --file, or put it on the PATH with --setup"
        )
    return None
