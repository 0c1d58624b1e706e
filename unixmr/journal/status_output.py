"""What mr-status prints."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from unixmr.journal import record_types as f
from unixmr.journal.job_state import AttemptRecord, JobState, StageRecord
from unixmr.journal.journal import HistoryEntry
from unixmr.journal.summary import PIPELINE_HEADS, event_line, pipeline_rows
from unixmr.runtime.text import duration_text, host_text, printable, printable_lines, table

ROOM_FOR_ALL = 110


def state_of_job(entry: HistoryEntry) -> JobState:
    """Adds an ending to a job that was killed, and the time so far to one that is running."""
    # Test the lock before reading the facts, since the job may end in between.
    is_running, job_state = (entry.is_running(), JobState(entry.facts()))
    if is_running and not job_state.ending:
        job_state.seconds = time.time() - (job_state.job.began or time.time())
    elif not job_state.ending:
        job_state.add(f.Timed(job_state.seconds, f.JobEnded("killed")))
    return job_state


def _done_of(stages: list[StageRecord]) -> str:
    return f"{sum(len(s.results) for s in stages)}/{sum(len(s.sizes) for s in stages)}"


def job_table(entries: Iterable[HistoryEntry], width: int) -> str:
    rows = []
    for entry in entries:
        job_state = state_of_job(entry)
        maps, later = job_state.stages_of("map"), job_state.stages_of("reduce")
        began = time.strftime("%b %d %H:%M", time.localtime(job_state.job.began or 0))
        progress = [duration_text(job_state.seconds), _done_of(maps), _done_of(later)]
        rows.append(
            [entry.id, job_state.status, began, *progress, printable(job_state.job.command, 500)]
        )
    rows.insert(0, ["job", "status", "began", "took", "maps", "reduces", "command"])
    if width < ROOM_FOR_ALL:  # Drop the column "began", since the id shows that time too.
        rows = [[*row[:2], *row[3:]] for row in rows]
    return cut_to_width(table(rows), width) if rows[1:] else "no jobs"


def cut_to_width(text: str, width: int) -> str:
    return "\n".join(
        line if len(line) <= width else line[: width - 3] + "..." for line in text.split("\n")
    )


def _attempt_text(attempt: AttemptRecord) -> str:
    host = host_text(attempt.start.host)
    if attempt.outcome == "running":
        return f"{host}: {attempt.fraction:.0%} {attempt.status}"
    return f"{host}: {attempt.message or attempt.outcome} ({duration_text(attempt.seconds)})"


def details(job_state: JobState, all_tasks: bool) -> Iterator[str]:
    yield f"job {job_state.job.id}: {job_state.status}, {duration_text(job_state.seconds)}"
    yield printable(f"in {job_state.job.folder}: {job_state.job.command}")
    if job_state.ending and job_state.ending.message:
        yield printable_lines(job_state.ending.message)
    used = job_state.attempts_by_host()
    hosts = [
        [
            name,
            h.state,
            "-" if h.slots is None else str(h.slots),
            str(len(used[name])),
            printable(h.why or ""),
        ]
        for name, h in job_state.hosts.items()
    ]
    yield "\n" + table([["host", "state", "slots", "attempts", ""], *hosts]) + "\n"
    if rows := pipeline_rows(job_state):
        yield table([PIPELINE_HEADS, *rows]) + "\n"
    states: dict[str, Counter[str]] = {kind: Counter() for kind in job_state.stages}
    tasks = []
    for (kind, index), attempts in job_state.attempts_by_task().items():
        state = job_state.state_of(kind, index, attempts)
        states[kind][state] += 1
        if all_tasks or any(attempt.outcome != "done" for attempt in attempts):
            tasks.append(
                [f"{kind} {index}", state, printable("; ".join(map(_attempt_text, attempts)))]
            )
    for kind, counts in ({} if rows else states).items():
        yield f"{kind}s: " + (
            ", ".join(f"{n} {state}" for state, n in sorted(counts.items())) or "none"
        )
    if tasks:
        yield "\n" + table([["task", "state", "attempts"], *tasks])
    counters = [
        [printable(group), printable(name), f"{value:,}"]
        for group, values in job_state.counters().items()
        for name, value in values.items()
    ]
    yield "\n" + table([["group", "counter", "value"], *counters])


def log_lines(facts: Iterable[f.Timed]) -> Iterator[str]:
    titles, shown = {}, None
    for _, fact in facts:
        match fact:
            case f.AttemptBegan(id, host, kind, task, number):
                titles[id] = f"==> {kind} {task}, attempt {number}, on {host} <=="
            case f.AttemptStderr(id, text):
                if shown != id:
                    yield titles[shown := id]
                yield printable_lines(text.decode(errors="surrogateescape").removesuffix("\n"))


def event_lines(facts: Iterable[f.Timed]) -> Iterator[str]:
    job_state = JobState()
    for timed in facts:
        job_state.add(timed)
        line = (
            f"the job is over: {job_state.status}"
            if job_state.ending
            else event_line(timed.fact, job_state)
        )
        if line:
            yield printable(f"[{timed.at:.2f}] {line.removesuffix(': ')}")
