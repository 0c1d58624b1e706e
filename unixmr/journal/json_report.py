"""A job as JSON, for programs. docs/formats.md has the fields."""

from unixmr.journal.facts import JobEnded
from unixmr.journal.ledger import AttemptRecord, Ledger

VERSION = 1

JsonObject = dict[str, object]


def _attempt(attempt: AttemptRecord) -> JsonObject:
    start = attempt.start
    described: JsonObject = {"host": start.host, "number": start.number, "backup": start.backup}
    described |= {"began": attempt.began, "ended": attempt.ended, "outcome": attempt.outcome}
    if attempt.outcome == "running":
        described["fraction"] = attempt.fraction
    return described | {"message": attempt.message, "status": attempt.status}


def _tasks(ledger: Ledger) -> list[JsonObject]:
    tasks = []
    for (kind, index), attempts in ledger.attempts_by_task().items():
        task: JsonObject = {
            "kind": kind,
            "index": index,
            "state": ledger.state_of(kind, index, attempts),
        }
        task["attempts"] = list(map(_attempt, attempts))
        if result := ledger.stages[kind].results.get(index):
            task |= {"host": result.host, "totals": result.totals}
        tasks.append(task)
    return tasks


def report_of(ledger: Ledger) -> JsonObject:
    job, ending, attempts = (
        ledger.job,
        ledger.ending or JobEnded("running"),
        ledger.attempts_by_host(),
    )
    hosts = [
        {key: value for key, value in host._asdict().items() if value is not None or key == "why"}
        | {"attempts": len(attempts[name])}
        for name, host in ledger.hosts.items()
    ]
    return {
        "version": VERSION,
        **{key: getattr(job, key) for key in ("id", "command", "folder", "output", "began")},
        **{key: getattr(ending, key) for key in ("status", "exit_status", "message")},
        "seconds": ledger.seconds,
        "relayed": ledger.relayed,
        "counters": ledger.counters(),
        "hosts": hosts,
        "tasks": _tasks(ledger),
        "hot_keys": [key._asdict() for key in ending.hot_keys],
    }


def overview_of(id: str, ledger: Ledger) -> JsonObject:
    return {
        "id": id,
        "status": ledger.status,
        "began": ledger.job.began or 0,
        "seconds": ledger.seconds,
        "reduces": [0, 0],
        **{f"{s.kind}s": [len(s.results), len(s.sizes)] for s in ledger.stages.values()},
        "output": ledger.job.output,
        "command": ledger.job.command,
    }
