"""What makes two runs the same job, and what the later one can take from the earlier."""

import json
import os
from collections import defaultdict

import xxhash

from unixmr.history.journal import Entry, Fact, jobs_folder
from unixmr.master.job import Job
from unixmr.scheduler.messages import Plan
from unixmr.stages.shipping import Shipment
from unixmr.system.scratch import KEEP_SECONDS
from unixmr.text import from_json

READ_WHOLE = 1 << 20


def job_key(job: Job) -> str:
    """Names a job across runs, so that a run drops what the last one kept."""
    if job.output:
        what: object = os.path.realpath(job.output)
    else:
        what = [os.getcwd(), job.recipe.mapper, job.recipe.reducer, job.inputs]
    return xxhash.xxh3_64_hexdigest(json.dumps([os.uname().nodename, jobs_folder(), what]).encode())


def _state_of(path: str) -> object:
    try:
        info = os.stat(path)
        if info.st_size > READ_WHOLE:
            return info.st_size, info.st_mtime_ns, info.st_ctime_ns
        with open(path, "rb") as file:
            return xxhash.xxh3_128_hexdigest(file.read())
    except OSError:
        return None


def fingerprint(job: Job, shipment: Shipment) -> str:
    """Covers all but the input that can change a task's result."""
    ours = {os.path.realpath(path) for path in filter(None, [job.report])}
    paths = [*shipment.files.values(), *(path for path in shipment.siblings() if path not in ours)]
    options = [
        job.recipe._replace(nice=False),
        job.reducers,
        job.split_size,
        job.skip_bad,
        job.replicas,
    ]
    described = [
        os.getcwd(),
        options,
        list(shipment.files),
        [(path, _state_of(path)) for path in paths],
    ]
    return xxhash.xxh3_128_hexdigest(json.dumps(described).encode())


class Earlier:
    """The standing results of the job's last run. Empty if it succeeded or the job has changed."""

    def __init__(self, entries: list[Entry], fingerprint: str) -> None:
        self.results: dict[tuple[str, int], Fact] = {}
        self.split_size: int | None = None
        self.plan: Plan | None = None
        self.maps = 0
        self.changed = False
        for entry in reversed(entries):
            if not os.path.exists(entry.marker) or entry.age() > KEEP_SECONDS:
                return
            # A run that died before it had taken stock leaves the one before it standing.
            if self._read(entry, fingerprint):
                return

    def _read(self, entry: Entry, fingerprint: str) -> bool:
        for fact in entry.facts():
            match fact:
                case {"fact": "job"} if fact["fingerprint"] != fingerprint:
                    self.changed = True
                    return True
                case {"fact": "split size", "size": size}:
                    self.split_size = size
                case {"fact": "splits", "sizes": sizes}:
                    self.maps += len(sizes)
                case {"fact": "plan", "parts": parts, "cuts": cuts}:
                    self.plan = Plan(parts, list(map(from_json, cuts)))
                case {"fact": "result", "kind": kind, "task": task}:
                    self.results[kind, task] = fact
                case {"fact": "revoke", "kind": kind, "task": task}:
                    self.results.pop((kind, task), None)
                case {"fact": "finish", "exit_status": 0 | 3}:
                    self.results, self.split_size = {}, None
                    return True
        return self.split_size is not None

    def runs_by_host(self) -> dict[str, list[str]]:
        runs = defaultdict(list)
        for result in self.results.values():
            if "output" in result:
                runs[result["host"]].append(result["output"]["run"])
        return runs
