"""What makes two runs the same job, and what the later one can take from the earlier."""

import glob
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator

import xxhash

from unixmr.history.journal import Entry, Fact, jobs_folder
from unixmr.inputs.listing import absolute
from unixmr.master.job import Job
from unixmr.scheduler.messages import Plan
from unixmr.stages.scripts import ending, is_script
from unixmr.stages.shipping import Shipment, mentioned_files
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


def _files_in_use(job: Job, shipment: Shipment) -> Iterator[str]:
    """What travels, what the lines name or run on this machine, and what a script may import."""
    used = set(shipment.files.values())
    for line in [*job.recipe.lines, job.recipe.setup or ""]:
        used.update(mentioned_files(line))
        used.update(filter(None, map(shutil.which, re.findall(r"[\w.+-]+", line))))
        used.update(glob.glob("*.py") if re.search(r"python.* -\w*[cm] ", line) else ())
    scripts = {os.path.realpath(path) for path in used if is_script(path)}
    for folder, suffix in {(os.path.dirname(path), ending(path)) for path in scripts}:
        used.update(glob.glob(f"{glob.escape(folder)}/*{suffix}") if suffix else ())
    return (
        path for path in sorted(used) if not job.report or absolute(path) != absolute(job.report)
    )


def fingerprint(job: Job, shipment: Shipment) -> str:
    """Covers all but the input that can change a task's result."""
    paths = list(_files_in_use(job, shipment))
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
                    self._keep(kind, task, fact)
                case {"fact": "revoke", "kind": kind, "task": task}:
                    self.results.pop((kind, task), None)
                case {"fact": "finish", "exit_status": 0 | 3}:
                    self.results, self.split_size = {}, None
                    return True
        return self.split_size is not None

    def _keep(self, kind: str, task: int, result: Fact) -> None:
        before = self.results.get((kind, task), result)
        if "output" in result and before["output"]["digest"] != result["output"]["digest"]:
            # The master may have died before it could say that the parts are void.
            self.results = {id: kept for id, kept in self.results.items() if id[0] == "map"}
        self.results[kind, task] = result

    def runs_by_host(self) -> dict[str, list[str]]:
        runs = defaultdict(list)
        for result in self.results.values():
            if "output" in result:
                runs[result["host"]].append(result["output"]["run"])
        return runs
