"""The master's loop: what happens becomes events for the scheduler, and its instructions happen.

All state changes in this one thread. Other threads only `post` to it.
"""

import os
import queue
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from unixmr.errors import Error
from unixmr.history.recorder import Recorder
from unixmr.master import replay
from unixmr.master.cluster import Cluster
from unixmr.master.connection import Connection
from unixmr.master.dispatch import Dispatcher
from unixmr.master.job import Job
from unixmr.master.output import Output, StdoutOutput
from unixmr.master.planning import MapInput, Planner, slots_of
from unixmr.master.results import Results, map_output_of
from unixmr.master.resume import Earlier
from unixmr.master.verifier import Verifier
from unixmr.scheduler import messages as m
from unixmr.scheduler.core import Scheduler
from unixmr.system.disk import remove
from unixmr.system.threads import start_thread
from unixmr.text import counted, host_text, listed, quoted, to_json
from unixmr.wire.link import Message

TICK_SECONDS = 0.1
SPOOL_AHEAD = 128 << 20


class Driver:
    def __init__(
        self,
        job: Job,
        recorder: Recorder,
        cluster: Cluster,
        dispatcher: Dispatcher,
        planner: Planner,
        output: Output,
        earlier: Earlier,
    ) -> None:
        self.job, self.recorder, self.cluster, self.dispatcher = job, recorder, cluster, dispatcher
        self.planner, self._output, self._earlier = planner, output, earlier
        self.verifier = Verifier(
            cluster, job.access.patience, planner.missing, partial(self._post, self._raise)
        )
        self.results = Results(job, recorder, output, dispatcher, earlier, self.verifier)
        self.scheduler = Scheduler(job.policy(), cluster.specs)
        self.failures: dict[tuple[str, int], Message] = {}  # Each task's last.
        self._record = recorder.record
        self._mail: queue.SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]]] = (
            queue.SimpleQueue()
        )
        self._joined: dict[str, Connection] = {}
        self._report: Message = {}
        self._outcome: m.Finish | m.Fail | None = None
        self._planning_began = False
        handlers: dict[str, Callable[..., None]] = {
            "joined": self._join,
            "left": self._leave,
            "heard": self._hear,
        }
        dispatcher.listener = lambda what, *details: self._post(handlers[what], *details)

    def _post(self, handler: Callable[..., None], *arguments: object) -> None:
        self._mail.put((handler, arguments))

    def run(self) -> m.Finish | m.Fail:
        self._output.start(lambda error: self._post(self._raise, error))
        start_thread(self._plan)
        next_tick = time.monotonic() + TICK_SECONDS
        while self._outcome is None:
            try:
                handler, arguments = self._mail.get(timeout=max(0, next_tick - time.monotonic()))
                handler(*arguments)
            except queue.Empty:
                pass
            if time.monotonic() >= next_tick:
                if self._planning_began:
                    self._tell(m.Tick())
                self.recorder.refresh()
                next_tick = time.monotonic() + TICK_SECONDS
            if self._mail.empty() and self.scheduler.shuffle.plan:
                self.cluster.send_news()
        return self._outcome

    @staticmethod
    def _raise(error: BaseException) -> None:
        raise error

    def stop_attempts(self) -> None:
        for attempt in self.scheduler.running.values():
            self._kill(attempt.id, attempt.host.name)

    # Input

    def _plan(self) -> None:
        """In its own thread: it waits for hosts, disks and pipes."""
        try:
            self.planner.survey(self._earlier.runs_by_host(), self._earlier.split_size)
            self._post(self._begin)
            batch: list[MapInput] = []
            sent = 0
            for task in self.planner.tasks():
                batch += [task] if task else []
                if batch and (task is None or len(batch) >= 4096):
                    self._post(self._add, batch)
                    sent, last, batch = sent + len(batch), batch[-1], []
                    if last.is_spooled:
                        self._let_maps_catch_up(sent, last.size)
            self._post(self._add, batch, True)
        except BaseException as error:
            self._post(self._raise, error)

    def _let_maps_catch_up(self, sent: int, size: int) -> None:
        """A fast or endless pipe must not fill the disk ahead of slow maps or a slow reader."""
        output, ledger = self._output, self.recorder.ledger
        streams = self.job.reducers == 0 and isinstance(output, StdoutOutput)
        while self._outcome is None:
            slots = sum(host.slots for host in self.scheduler.hosts.values())
            ahead = sent - (output.printed if streams else ledger.done["map"])  # type: ignore[attr-defined]
            if ahead < max(2 * slots + 2, min(1000, SPOOL_AHEAD // max(size, 1))):
                return
            time.sleep(0.01)

    def _begin(self) -> None:
        self._planning_began = True
        self._record("split size", size=self.planner.split_size)
        self.scheduler.policy = self.scheduler.policy._replace(
            allow_missing=self.job.allow_missing - len(self.planner.missing)
        )
        for host in self.planner.missing:
            self._record("host", name=host, state="missing")
        working = [c for c in self._joined.values() if slots_of(self.job, c)]
        for kind in ("map", "reduce"):
            if working and all(connection.facts["missing"][kind] for connection in working):
                raise Error(_not_found(working, kind))

    def _add(self, tasks: list[MapInput], last: bool = False) -> None:
        maps = self.dispatcher.maps
        first = len(maps)
        maps += tasks
        self.verifier.expect(piece for task in tasks for piece in task.pieces)
        self._record("splits", sizes=[task.size for task in tasks])
        verified = {name: c.facts.get("verified", {}) for name, c in self._joined.items()}
        splits = [
            self.results.offer_split(n, task, verified) for n, task in enumerate(tasks, first)
        ]
        self._tell(m.SplitsAdded(splits))
        if last:
            self._record("input ended")
            self.cluster.publish("maps", len(maps))
            parts = self.results.offer_parts()
            if parts.plan:
                self._record(
                    "plan", parts=parts.plan.parts, cuts=list(map(to_json, parts.plan.cuts))
                )
            self.results.keep_offered(parts)
            if (self._earlier.results or self._earlier.changed) and self.job.verbosity >= 0:
                why = ": the scripts, side files or options have changed" * self._earlier.changed
                self.recorder.say(f"resuming: reused {counted(self.results.reused, 'task')}{why}")
            self._tell(parts)

    # Hosts

    def _join(self, connection: Connection) -> None:
        name, facts, slots = connection.name, connection.facts, slots_of(self.job, connection)
        self._joined[name] = connection
        self._record(
            "host",
            name=name,
            state="up",
            why=None,
            slots=slots,
            python=facts["python"],
            sorter=facts["sorter"],
        )
        lacks = frozenset(kind for kind, programs in facts.get("missing", {}).items() if programs)
        kept = frozenset(facts.get("kept", ()))
        self._tell(m.HostUp(name, slots, connection.spec.reduce is not False, lacks, kept))

    def _leave(self, host: str, why: str, for_good: bool, was_up: bool, by_pause: bool) -> None:
        self._joined.pop(host, None)
        state = "lost" if was_up else "refused" if for_good else "unreachable"
        self._record("host", name=host, state=state, why=why)
        verdict = {
            "lost": "was lost",
            "refused": "cannot be used",
            "unreachable": "is unreachable",
        }[state]
        if not by_pause:
            self.recorder.warn(f"{host_text(host)} {verdict}: {why}")
        lost_parts = self.results.lost_parts(host)
        self._tell(m.HostLost(host, for_good, by_pause))
        for part in lost_parts:
            self._tell(m.PartLost(part))

    def _hear(self, connection: Connection, message: Message) -> None:
        if self._joined.get(connection.name) is not connection:
            return
        match message:
            case {"op": "progress", "attempt": id} if attempt := self.scheduler.running.get(id):
                self.recorder.record_stderr(id, message["stderr"])
                fraction = round(message["read"] / max(attempt.task.size, 1), 2)
                known = self.recorder.ledger.running[id]
                if (fraction, message["status"]) != (known.get("fraction"), known.get("status")):
                    self._record(
                        "progress", attempt=id, fraction=fraction, status=message["status"]
                    )
            case {"op": "end", "attempt": id}:
                self._attempt_ended(id, connection, message)
            case {"op": "gathered", "ticket": ticket, "part": part}:
                self._record("gathered", part=part, host=connection.name)
                self._tell(m.Gathered(ticket))
            case {"op": "gather failed", "ticket": ticket, "part": part}:
                self.failures["reduce", part] = {
                    "message": message["message"],
                    "host": connection.name,
                }
                self._tell(m.GatherFailed(ticket))
            case {"op": "run lost", "map": index} if self.cluster.clock.since_pause() < 1:
                # Its holder has most likely ended because we were stopped, and will be back.
                task = self.scheduler.maps.tasks[index]
                self.cluster.publish(
                    "map", index, task.host and task.host.name, task.run, task.digest
                )
            case {"op": "run lost", "map": index, "run": run}:
                self.failures["map", index] = {
                    "message": message["message"],
                    "host": connection.name,
                }
                self._record("run lost", task=index, message=message["message"])
                self._tell(m.RunLost(index, run))
            case {"op": "relayed"} if not self.recorder.ledger.relayed:
                self._record("relayed")

    def _attempt_ended(self, id: int, connection: Connection, report: Message) -> None:
        attempt, failure = self.scheduler.running.get(id), report.get("failure")
        self.recorder.record_stderr(id, report.get("stderr", ""), failed=bool(failure))
        if not attempt:
            return remove(os.path.join(self._output.drafts, self.dispatcher.name_of(id)))
        if failure:
            details = {"host": connection.name, "attempt": id, "skipped": report.get("skipped", [])}
            self.failures[attempt.task.kind, attempt.task.index] = failure | details
            self._record("end", attempt=id, outcome="failed", message=failure["message"])
            remove(os.path.join(self._output.drafts, self.dispatcher.name_of(id)))
            return self._tell(m.Failed(id, failure["fault"]))
        self._record("end", attempt=id, outcome="done")
        self._report = report | {"host": connection.name}
        if "output" in report:
            report["output"]["run"] = self.dispatcher.name_of(id)
        output = report.get("output") and map_output_of(report["output"], self.job.recipe.order)
        self._tell(m.Done(id, output, by_skipping=bool(report["skipped"])))

    # Instructions

    def _tell(self, event: m.Event) -> None:
        for instruction in self.scheduler.handle(event, self.cluster.clock.now()):
            self._carry_out(instruction)

    def _carry_out(self, instruction: m.Instruction) -> None:
        match instruction:
            case m.Start():
                self._start(instruction)
            case m.Kill(id, host, why):
                self._killed(id, host, why)
            case m.Accept(id, kind, task):
                self.results.accept(
                    kind, task, self._report["host"], self.dispatcher.name_of(id), self._report
                )
            case m.Announce():
                self.cluster.publish("map", *instruction)
                if not instruction.digest:
                    self.results.revoke("map", instruction.map, for_good=True)
            case m.Planned(plan) if not self.recorder.ledger.done["reduce"]:
                self._record("plan", parts=plan.parts, cuts=list(map(to_json, plan.cuts)))
            case m.Gather(host, part, ticket) if final := self.scheduler.shuffle.plan:
                where = {
                    "part": part,
                    "selection": final.selection(part, self.scheduler.policy.hashed),
                }
                self._send(host, {"op": "gather", "ticket": ticket, **where})
            case m.Release(host, part):
                self._send(host, {"op": "release", "part": part})
            case m.Revoke(part, for_good):
                self.results.revoke("map" if self.job.reducers == 0 else "reduce", part, for_good)
            case m.SetAside(host):
                self._record("host", name=host, state="set aside")
                there = [f["message"] for f in self.failures.values() if f["host"] == host]
                self.recorder.warn(
                    ": ".join([f"{host} is set aside, as its tasks succeed elsewhere", *there[-1:]])
                )
            case m.Missing(host):
                self.planner.missing[host] = self.cluster.down.get(host, "it was lost")
                self._record("host", name=host, state="missing")
            case m.Uneven():
                self.recorder.warn(
                    "the parts are very uneven: lines without a tab stay together up to their first"
                    " space, comma, semicolon or bar. End keys with a tab, or name them with -k"
                )
            case m.Finish() | m.Fail():
                self._outcome = instruction

    def _send(self, host: str, message: Message) -> None:
        """To the worker that the scheduler knows of, not to one that has replaced it meanwhile."""
        self.cluster.send_news([self._joined[host]])
        self._joined[host].link.send(message)

    def _start(self, start: m.Start) -> None:
        command = {}
        if self.job.verbosity > 0 and not self.job.recipe.hadoop:
            command["command"] = self.replay_line(start.kind, start.task)
        self._record("start", **{key: getattr(start, key) for key in start._fields[:6]}, **command)
        self._send(
            start.host,
            self.dispatcher.order(start, self._joined[start.host], self.cluster, self.planner),
        )

    def replay_line(self, kind: str, task: int, piece: int = 0, record: bytes | None = None) -> str:
        if kind == "reduce":
            return replay.reduce_command(
                self.job, [task.pieces[0] for task in self.dispatcher.maps]
            )
        return replay.map_command(self.job, self.dispatcher.maps[task].pieces[piece], record)

    def _kill(self, id: int, host: str) -> None:
        if host in self._joined:
            self._send(host, {"op": "kill", "attempt": id, "run": self.dispatcher.name_of(id)})

    def _killed(self, id: int, host: str, why: str) -> None:
        self._kill(id, host)
        self._record("end", attempt=id, outcome=why)
        attempt = self.recorder.ledger.attempts[id]
        if why == "timeout":
            message = f"it ran for more than {self.job.task_timeout:g} s (--task-timeout)"
            self.failures[attempt["kind"], attempt["task"]] = {
                "message": message,
                "host": host,
                "attempt": id,
            }


def _not_found(connections: list[Connection], kind: str) -> str:
    program = quoted(connections[0].facts["missing"][kind][0])
    if all(connection.spec.is_local for connection in connections):
        return f"{program} was not found, neither in this folder nor on the PATH"
    return (
        f"{program} was not found here or on {listed([c.name for c in connections])};"
        " install it there, send it with --file, or put it on the PATH with --setup"
    )
