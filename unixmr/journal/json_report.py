"""A job as JSON, for programs. docs/formats.md has the fields."""

from unixmr.journal.job_state import AttemptRecord, JobState
from unixmr.journal.record_types import JobEnded

VERSION = 1

JsonObject = dict[str, object]


def _attempt(attempt: AttemptRecord) -> JsonObject:
    start = attempt.start
    described: JsonObject = {"host": start.host, "number": start.number, "backup": start.backup}
    described |= {"began": attempt.began, "ended": attempt.ended, "outcome": attempt.outcome}
    if attempt.outcome == "running":
        described["fraction"] = attempt.fraction
    return described | {"message": attempt.message, "status": attempt.status}


def _tasks(state: JobState) -> list[JsonObject]:
    tasks = []
    for (kind, index), attempts in state.attempts_by_task().items():
        task: JsonObject = {
            "kind": kind,
            "index": index,
            "state": state.state_of(kind, index, attempts),
        }
        task["attempts"] = list(map(_attempt, attempts))
        if result := state.stages[kind].results.get(index):
            task |= {"host": result.host, "totals": result.totals}
        tasks.append(task)
    return tasks


def report_of(state: JobState) -> JsonObject:
    job = state.job
    ending = state.ending or JobEnded("running")
    attempts = state.attempts_by_host()
    hosts = [
        {key: value for key, value in host._asdict().items() if value is not None or key == "why"}
        | {"attempts": len(attempts[name])}
        for name, host in state.hosts.items()
    ]
    return {
        "version": VERSION,
        **{key: getattr(job, key) for key in ("id", "command", "folder", "output", "began")},
        **{key: getattr(ending, key) for key in ("status", "exit_status", "message")},
        "seconds": state.seconds,
        "relayed": state.relayed,
        "counters": state.counters(),
        "hosts": hosts,
        "pipelines": [
            pipeline._asdict() | {"status": status} for pipeline, status in state.pipelines.values()
        ],
        "tasks": _tasks(state),
        "hot_keys": [key._asdict() for key in ending.hot_keys],
    }


def overview_of(id: str, state: JobState) -> JsonObject:
    return {
        "id": id,
        "status": state.status,
        "began": state.job.began or 0,
        "seconds": state.seconds,
        "reduces": [0, 0],
        **{f"{s.kind}s": [len(s.results), len(s.sizes)] for s in state.stages.values()},
        "output": state.job.output,
        "command": state.job.command,
    }
