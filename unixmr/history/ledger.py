"""What a job's facts add up to. The progress display, reports and mr-status all read this."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from unixmr.history.journal import Fact
from unixmr.stages.stderr import Counters, add_counters

BUILT_IN_GROUP = "unixmr"

TaskId = tuple[str, int]


class Ledger:
    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        self.job: Fact = {}
        self.finish: Fact = {}
        self.hosts: dict[str, Fact] = {}
        self.attempts: dict[int, Fact] = {}
        self.running: dict[int, Fact] = {}
        self.results: dict[TaskId, Fact] = {}
        self.sizes: dict[str, list[int]] = {"map": [], "reduce": []}
        self.total_size: Counter[str] = Counter()
        self.done: Counter[str] = Counter()
        self.done_size: Counter[str] = Counter()
        self.gathered: set[int] = set()
        self.input_ended = self.relayed = False
        self.seconds = 0.0
        for fact in facts:
            self.add(fact)

    def add(self, fact: Fact) -> None:
        self.seconds = fact["at"]
        match fact["fact"]:
            case "job":
                self.job = fact
                self.hosts = {name: {"state": "connecting"} for name in fact["hosts"]}
            case "host":
                self.hosts[fact["name"]] |= {
                    k: v for k, v in fact.items() if k not in ("fact", "at", "name")
                }
            case "splits":
                self.sizes["map"] += fact["sizes"]
                self.total_size["map"] += sum(fact["sizes"])
            case "input ended":
                self.input_ended = True
            case "plan":
                self.sizes["reduce"], self.gathered = [1] * fact["parts"], set()
                self.total_size["reduce"] = fact["parts"]
            case "gathered":
                self.gathered.add(fact["part"])
            case "relayed":
                self.relayed = True
            case "start":
                attempt = {key: fact[key] for key in ("kind", "task", "host", "number", "backup")}
                self.attempts[fact["attempt"]] = self.running[fact["attempt"]] = attempt
                attempt |= {"began": fact["at"], "ended": None, "outcome": "running"}
                self._withdraw((fact["kind"], fact["task"]))
            case "progress" if attempt := self.running.get(fact["attempt"], {}):
                attempt |= {"fraction": fact["fraction"], "status": fact["status"]}
            case "end" if attempt := self.running.pop(fact["attempt"], {}):
                attempt |= {
                    "ended": fact["at"],
                    "outcome": fact["outcome"],
                    "message": fact.get("message"),
                }
                attempt.pop("fraction", None)
            case "result":
                task = (fact["kind"], fact["task"])
                self._withdraw(task)
                self.results[task] = {
                    k: v for k, v in fact.items() if k not in ("output", "identity")
                }
                self._count(task, 1)
            case "revoke":
                self._withdraw((fact["kind"], fact["task"]))
            case "finish":
                self.finish = fact
                for attempt in self.running.values():
                    attempt |= {"ended": fact["at"], "outcome": "stopped"}
                self.running = {}

    def _count(self, task: TaskId, sign: int) -> None:
        self.done[task[0]] += sign
        self.done_size[task[0]] += sign * self.sizes[task[0]][task[1]]

    def _withdraw(self, task: TaskId) -> None:
        if self.results.pop(task, None) is not None:
            self._count(task, -1)

    @property
    def reduce_size(self) -> int:
        maps = (result for (kind, _), result in self.results.items() if kind == "map")
        return sum(result["totals"].get("map output bytes", 0) for result in maps)

    def fraction(self, kind: str) -> float:
        """Of a phase, counting what its running tasks have read."""
        if not self.total_size[kind]:
            return self.done[kind] / max(len(self.sizes[kind]), 1)
        under_way: dict[int, float] = {}
        for attempt in (attempt for attempt in self.running.values() if attempt["kind"] == kind):
            part = min(attempt.get("fraction", 0), 0.95) * self.sizes[kind][attempt["task"]]
            under_way[attempt["task"]] = max(part, under_way.get(attempt["task"], 0))
        return min(1, (self.done_size[kind] + sum(under_way.values())) / self.total_size[kind])

    def counters(self) -> Counters:
        """From each task's one accepted attempt."""
        counters: Counters = {}
        for result in self.results.values():
            add_counters(counters, {BUILT_IN_GROUP: result["totals"]})
            add_counters(counters, result["counters"])
        maps = [result for (kind, _), result in self.results.items() if kind == "map"]
        tasks = {
            "map tasks": len(self.sizes["map"]),
            "reduce tasks": len(self.sizes["reduce"]),
            "local maps": sum(bool(result.get("local")) for result in maps),
            "retries": sum(a["number"] > 1 and not a["backup"] for a in self.attempts.values()),
            "backup attempts": sum(attempt["backup"] for attempt in self.attempts.values()),
            "reused tasks": sum(bool(result.get("reused")) for result in self.results.values()),
            "skipped records": sum(len(result["skipped"]) for result in maps),
        }
        add_counters(counters, {BUILT_IN_GROUP: tasks})
        return counters

    def tasks(self) -> list[dict[str, Any]]:
        tasks: dict[TaskId, dict[str, Any]] = {
            (kind, index): {"kind": kind, "index": index, "state": "idle", "attempts": []}
            for kind, sizes in self.sizes.items()
            for index in range(len(sizes))
        }
        for attempt in self.attempts.values():
            if task := tasks.get((attempt["kind"], attempt["task"])):
                task["attempts"].append(
                    {k: v for k, v in attempt.items() if k not in ("kind", "task")}
                )
                task["state"] = "in progress" if attempt["outcome"] == "running" else task["state"]
        for id, result in self.results.items():
            tasks[id] |= {"state": "completed", "host": result["host"], "totals": result["totals"]}
        return list(tasks.values())

    def as_json(self) -> dict[str, Any]:
        job = {key: self.job.get(key) for key in ("id", "command", "folder", "output", "began")}
        used = Counter(attempt["host"] for attempt in self.attempts.values())
        return {
            "version": 1,
            **job,
            "status": self.finish.get("status", "running"),
            "exit_status": self.finish.get("exit_status"),
            "message": self.finish.get("message"),
            "seconds": self.seconds,
            "relayed": self.relayed,
            "counters": self.counters(),
            "hosts": [
                {"name": name, **host, "attempts": used[name]} for name, host in self.hosts.items()
            ],
            "tasks": self.tasks(),
            "hot_keys": self.finish.get("hot_keys", []),
        }
