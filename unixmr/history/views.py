"""What mr-status prints."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from unixmr.history.journal import Entry, Fact
from unixmr.history.ledger import Ledger
from unixmr.history.summary import event_line
from unixmr.text import duration_text, from_json, host_text, printable, printable_lines, table


def ledger_of(entry: Entry) -> Ledger:
    """With an ending for a job that was killed, and the time so far for one that runs."""
    is_running, ledger = entry.is_running(), Ledger(entry.facts())  # In this order: it may end.
    if is_running and not ledger.finish:
        ledger.seconds = time.time() - ledger.job.get("began", time.time())
    elif not ledger.finish:
        ledger.add({"fact": "finish", "at": ledger.seconds, "status": "killed"})
    return ledger


def overview(entry: Entry) -> dict[str, Any]:
    ledger = ledger_of(entry)
    return {
        "id": entry.id,
        "status": ledger.finish.get("status", "running"),
        "began": ledger.job.get("began", 0),
        "seconds": ledger.seconds,
        **{f"{kind}s": [ledger.done[kind], len(sizes)] for kind, sizes in ledger.sizes.items()},
        **{key: ledger.job.get(key) for key in ("output", "command")},
    }


def job_table(jobs: list[dict[str, Any]]) -> str:
    rows = [
        [
            job["id"],
            job["status"],
            time.strftime("%b %d %H:%M", time.localtime(job["began"])),
            duration_text(job["seconds"]),
            "{}/{}".format(*job["maps"]),
            "{}/{}".format(*job["reduces"]),
            printable(job["command"] or "", 100),
        ]
        for job in jobs
    ]
    return (
        table([["job", "status", "began", "took", "maps", "reduces", "command"], *rows])
        if rows
        else "no jobs"
    )


def _attempt_text(attempt: Fact) -> str:
    if attempt["outcome"] == "running":
        return f"{host_text(attempt['host'])}: {attempt.get('fraction', 0):.0%} {attempt.get('status', '')}"
    took = duration_text(attempt["ended"] - attempt["began"])
    return f"{host_text(attempt['host'])}: {attempt.get('message') or attempt['outcome']} ({took})"


def details(job: dict[str, Any], all_tasks: bool) -> Iterator[str]:
    yield f"job {job['id']}: {job['status']}, {duration_text(job['seconds'])}"
    yield printable(f"in {job['folder']}: {job['command']}")
    yield from [printable_lines(job["message"])] if job["message"] else []
    hosts = [
        [
            h["name"],
            h["state"],
            str(h.get("slots", "-")),
            str(h["attempts"]),
            printable(h.get("why") or ""),
        ]
        for h in job["hosts"]
    ]
    yield "\n" + table([["host", "state", "slots", "attempts", ""], *hosts]) + "\n"
    for kind in ("map", "reduce"):
        states = Counter(task["state"] for task in job["tasks"] if task["kind"] == kind)
        yield f"{kind}s: " + (
            ", ".join(f"{n} {state}" for state, n in sorted(states.items())) or "none"
        )
    tasks = [
        [
            f"{task['kind']} {task['index']}",
            task["state"],
            printable("; ".join(map(_attempt_text, task["attempts"]))),
        ]
        for task in job["tasks"]
        if all_tasks or any(attempt["outcome"] != "done" for attempt in task["attempts"])
    ]
    yield from ["\n" + table([["task", "state", "attempts"], *tasks])] if tasks else []
    counters = [
        [printable(group), printable(name), f"{value:,}"]
        for group, values in job["counters"].items()
        for name, value in values.items()
    ]
    yield "\n" + table([["group", "counter", "value"], *counters])


def log_lines(facts: Iterable[Fact]) -> Iterator[str]:
    titles, shown = {}, None
    for fact in facts:
        if fact["fact"] == "start":
            titles[fact["attempt"]] = "==> {kind} {task}, attempt {number}, on {host} <==".format(
                **fact
            )
        elif fact["fact"] == "stderr":
            if shown != fact["attempt"]:
                yield titles[shown := fact["attempt"]]
            yield printable_lines(
                from_json(fact["text"]).decode(errors="surrogateescape").removesuffix("\n")
            )


def event_lines(facts: Iterable[Fact]) -> Iterator[str]:
    ledger = Ledger()
    for fact in facts:
        ledger.add(fact)
        line = (
            f"the job is over: {fact['status']}"
            if fact["fact"] == "finish"
            else event_line(fact, ledger)
        )
        if line:
            yield printable(f"[{fact['at']:.2f}] {line.removesuffix(': ')}")
