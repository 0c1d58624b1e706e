"""The scheduler: `handle` takes one event and the time, and returns what to do."""

import itertools
from collections.abc import Iterable
from typing import Literal

from unixmr.scheduler import messages as m
from unixmr.scheduler.blame import Blame
from unixmr.scheduler.cuts import KeySample
from unixmr.scheduler.locality import MapQueue
from unixmr.scheduler.shuffle import Shuffle
from unixmr.scheduler.state import Attempt, Host, Pace, Task

MAX_AT_ONCE = 3
LOCALITY_WAIT = (1.0, 3.0)


class Scheduler:
    def __init__(self, policy: m.Policy, hosts: Iterable[str]) -> None:
        self.policy = policy
        self.hosts = {name: Host(name) for name in hosts}
        self.maps: list[Task] = []
        self.running: dict[int, Attempt] = {}
        self.maps_left = 0
        self.input_ended = self.over = False
        self._out: list[m.Instruction] = []
        self._emit = self._out.append
        self._blame = Blame(self.hosts, policy.attempts, self._emit)
        self.shuffle = Shuffle(self.hosts, self._blame, self._emit)
        self._queue = MapQueue(self.hosts)
        self._retries: dict[Task, None] = {}  # Maps that have a host to avoid.
        self._lost: dict[Task, None] = {}  # Completed maps whose run is gone.
        self._free: dict[Host, None] = {}
        self._sample = KeySample(policy)
        self._pace = {"map": Pace(), "reduce": Pace()}
        self._ids = itertools.count(1)
        self._input_size = self._mapped_size = self._records = self._missing = 0
        self._plan_is_final = False
        self._now = self._had_hosts_at = 0.0

    def handle(self, event: m.Event, now: float) -> list[m.Instruction]:
        if self.over:
            return []
        self._now = now
        offered = self._apply(event)
        if not self.over:
            self._advance()
            self._dispatch(offered)
            if isinstance(event, m.Tick):
                self._help_stragglers()
        instructions = self._out.copy()
        self._out.clear()
        return instructions

    def _apply(self, event: m.Event) -> Iterable[Host]:
        """Returns the hosts that may now have something to start."""
        match event:
            case m.Done(id, output) if id in self.running:
                return self._done(self.running[id], output)
            case m.Gathered(ticket) if site := self.shuffle.answered(ticket):
                self.shuffle.mark_ready(site, self._now)
                return [site.host]
            case m.Failed(id, fault) if id in self.running:
                self._failed(self.running[id], fault)
            case m.GatherFailed(ticket) if site := self.shuffle.answered(ticket):
                self.shuffle.drop(site)
                self._count_failure(site.part, site.host)
            case m.RunLost(index, run) if self.maps[index].host and self.maps[index].run == run:
                self._run_lost(self.maps[index])
            case m.PartLost(index) if self._outputs[index].completed:
                self._revoke(self._outputs[index])
            case m.HostUp(name, slots, general) if not self.hosts[name].up:
                host = self.hosts[name]
                host.up, host.slots, host.general = True, slots, general
                self._blame.forget(host)
                self._free[host] = None
                return [host]
            case m.HostLost(name, for_good):
                self._host_lost(self.hosts[name], for_good)
            case m.SplitsAdded(splits):
                for split in splits:
                    self._add(split)
            case m.InputEnded(plan, committed):
                self.input_ended = True
                if plan:
                    self._adopt_plan(plan, committed)
                    self._plan_is_final = bool(committed)
            case m.Tick():
                self._tick()
            case _:
                return []  # Late, or said before.
        self._rerun_needed_maps()
        return self._free

    @property
    def _outputs(self) -> list[Task]:
        return self.maps if self.policy.reducers == 0 else self.shuffle.parts

    def _fail(self, failure: m.Fail) -> None:
        if not self.over:
            self.over = True
            self._emit(failure)

    def _give_up(self, why: Literal["attempts", "fatal", "crashes", "losses"], task: Task) -> None:
        self._fail(m.Fail(why, task.kind, task.index, [host.name for host in task.tried]))

    # Maps

    def _add(self, split: m.Split) -> None:
        task = Task("map", len(self.maps), split.size, split.holders, split.reach)
        self.maps.append(task)
        self.maps_left += 1
        self._input_size += split.size
        if not split.earlier:
            self._queue.add(task)
            return
        host = self.hosts.get(split.earlier_host or "")
        self._complete_map(task, host if host and host.up else None, split.earlier)

    def _complete_map(self, task: Task, host: Host | None, output: m.MapOutput | None) -> None:
        task.completed = True
        self.maps_left -= 1
        if self.policy.reducers == 0:
            return
        assert output
        earlier, task.digest, task.run, task.host = task.digest, output.digest, output.run, host
        if earlier != output.digest:
            self._sample.add(output)
            self._mapped_size += task.size * (earlier is None)
            self._records, task.records = (
                self._records - task.records + output.records,
                output.records,
            )
        if host:
            host.runs[task.index] = task
        elif output.digest:
            self._lost[task] = None
        self._emit(m.Announce(task.index, host.name if host else None, output.run, output.digest))
        if earlier not in (None, output.digest):
            self._redo_reduces(task)

    def _redo_reduces(self, changed: Task) -> None:
        """Some lines may have moved between parts: none that saw the old version can stand."""
        parts = self.shuffle.parts
        if self.policy.streaming and parts and parts[0].completed:
            why: Literal["changed", "stranded"] = "changed" if changed.digest else "stranded"
            return self._fail(m.Fail(why, "map", changed.index, sorted(changed.holders)))
        for part in parts:
            self._kill_attempts(part, "outdated")
            if part.completed:
                self._revoke(part)
        self._plan_is_final = False
        self.shuffle.gather_all_again(self._now)

    def _revoke(self, task: Task) -> None:
        self._emit(m.Revoke(task.index))
        if task.kind == "map":
            self._reopen(task)
        else:
            task.completed = False
            self.shuffle.unfinished[task] = None

    def _reopen(self, task: Task) -> None:
        task.completed = False
        self.maps_left += 1
        self._requeue(task)

    def _requeue(self, task: Task) -> None:
        if task.kind == "reduce":
            self.shuffle.overtake.discard(task)
        elif task.idle and task.tried and task.reach != "pinned":
            self._retries[task] = None
        elif task.idle:
            self._queue.add(task, first=True)

    def _lose_run(self, task: Task) -> None:
        assert task.host and task.digest
        del task.host.runs[task.index]
        task.host, self._lost[task] = None, None
        self._emit(m.Announce(task.index, None, task.run, task.digest))

    def _run_lost(self, task: Task) -> None:
        assert task.host
        task.tried += (task.host,)
        self._lose_run(task)
        self._count_loss(task)

    def _count_loss(self, task: Task) -> None:
        task.losses += 1
        if task.losses > 4 * max(self.policy.attempts, 2):
            self._give_up("losses", task)

    def _rerun_needed_maps(self) -> None:
        # Until the input has ended, a resumed job cannot know that it still needs them.
        if self._lost and self.shuffle.needs_maps():
            for task in [task for task in self._lost if self.input_ended or task.started]:
                del self._lost[task]
                self._reopen(task)

    # Attempts

    def _start(self, task: Task, host: Host) -> None:
        attempt = Attempt(next(self._ids), task, host, self._now)
        self.running[attempt.id] = host.running[attempt.id] = attempt
        backup, task.started = bool(task.attempts), task.started + 1
        task.attempts += (attempt,)
        if not host.free:
            del self._free[host]
        alone = task.kind == "reduce" and task.index == 0 and not self._records
        self._emit(
            m.Start(
                attempt.id,
                host.name,
                task.kind,
                task.index,
                task.started,
                backup,
                len(task.failures),
                alone,
            )
        )

    def _end(self, attempt: Attempt) -> None:
        del self.running[attempt.id], attempt.host.running[attempt.id]
        attempt.task.attempts = tuple(a for a in attempt.task.attempts if a is not attempt)
        if attempt.host.up:
            self._free[attempt.host] = None

    def _kill_attempts(self, task: Task, why: Literal["overtaken", "outdated"]) -> None:
        for attempt in task.attempts:
            self._end(attempt)
            self._emit(m.Kill(attempt.id, attempt.host.name, why))

    def _done(self, attempt: Attempt, output: m.MapOutput | None) -> Iterable[Host]:
        task, host = attempt.task, attempt.host
        offered = [other.host for other in task.attempts]
        self._end(attempt)
        self._kill_attempts(task, "overtaken")
        self._pace[task.kind].add(self._now - attempt.began, task.size)
        self._blame.succeeded(task, host)
        self._emit(m.Accept(attempt.id, task.kind, task.index))
        if task.kind == "map":
            self._complete_map(task, host, output)
        else:
            task.completed = True
            del self.shuffle.unfinished[task]
            self.shuffle.release(task)
        return offered

    def _failed(self, attempt: Attempt, fault: str) -> None:
        task, host = attempt.task, attempt.host
        self._end(attempt)
        if fault == "fatal":
            task.tried += (host,)
            self._give_up("fatal", task)
        elif fault == "input":
            self._count_loss(task)
            if task.kind == "reduce":
                self.shuffle.gather(task, host, self._now)
            self._requeue(task)
        else:
            self._count_failure(task, host)

    def _count_failure(self, task: Task, host: Host) -> None:
        self._blame.failed(task, host)
        if self._blame.attempts_left(task) <= 0 and not task.attempts:
            return self._give_up("attempts", task)
        self._requeue(task)
        if task.kind == "reduce":
            self.shuffle.find_homes(self._now)

    # Hosts

    def _host_lost(self, host: Host, for_good: bool) -> None:
        host.gone_for_good = for_good
        if not host.up:
            return
        host.up, host.down_since = False, self._now
        self._free.pop(host, None)
        for attempt in list(host.running.values()):
            task = attempt.task
            self._end(attempt)
            self._emit(m.Kill(attempt.id, host.name, "lost"))
            task.crashes += 1
            if task.crashes > 1:  # Once is chance; avoid the host only from then on.
                task.tried += (host,)
            if task.crashes >= max(self.policy.attempts, 4):
                self._give_up("crashes", task)
            self._requeue(task)
        for task in list(host.runs.values()):
            self._lose_run(task)
        self.shuffle.forget(host)
        self._blame.pardon_if_needed()

    def _tick(self) -> None:
        if limit := self.policy.task_timeout:
            for attempt in [a for a in self.running.values() if self._now - a.began > limit]:
                self._emit(m.Kill(attempt.id, attempt.host.name, "timeout"))
                self._failed(attempt, "task")
        down = [host for host in self.hosts.values() if not host.up]
        self._check_some_host_is_left(down)
        for host in filter(self._is_given_up, down):
            retries = (task for task in self._retries if task.reach == "replicas")
            for task in [*self._queue.only_on(host), *retries]:
                if all(self._is_given_up(self.hosts[name]) for name in task.holders):
                    self._stranded(task)
        self.shuffle.find_homes(self._now)

    def _check_some_host_is_left(self, down: list[Host]) -> None:
        busy = self.running or (
            self.maps_left and not (self._queue.has_unpinned() or self._retries)
        )
        if busy or any(host.takes_any_task for host in self.hosts.values()):
            self._had_hosts_at = self._now
        elif self._now - self._had_hosts_at >= self.policy.patience or all(
            h.gone_for_good for h in down
        ):
            self._fail(m.Fail("no hosts", hosts=[host.name for host in down]))

    def _is_given_up(self, host: Host) -> bool:
        return not host.up and (
            host.gone_for_good or self._now - host.down_since >= self.policy.patience
        )

    def _stranded(self, task: Task) -> None:
        """No host that has this map's input is left."""
        own = [
            other for other in self.maps if (other.holders, other.reach) == (task.holders, "pinned")
        ]
        map_only = self.policy.reducers == 0
        printed = next((other.index for other in self.maps if not other.completed), 0)
        too_late = map_only and self.policy.streaming and own and own[0].index < printed
        if task.reach != "pinned" or self._missing >= self.policy.allow_missing or too_late:
            return self._fail(m.Fail("stranded", "map", task.index, sorted(task.holders)))
        self._missing += 1
        self._emit(m.Missing(*task.holders))
        self._queue.drop((task.holders, "pinned"))
        for other in own:  # All of them: a host is in the result whole or not at all.
            self._lost.pop(other, None)
            self._blame.excuse(other)
            self.maps_left += other.completed
            if map_only:
                self._emit(m.Revoke(other.index, for_good=True))
            self._complete_map(other, None, m.MapOutput("", ""))

    # What follows from the new state

    def _advance(self) -> None:
        if not self.input_ended and (self.policy.reducers == 0 or self.shuffle.plan):
            return
        if self.policy.reducers != 0 and not self._plan_is_final:
            self._plan()
        if self._plan_is_final:
            finished = not self.shuffle.unfinished
        else:
            finished = self.policy.reducers == 0 and not self.maps_left
        if finished:
            self.over = True
            self._emit(m.Finish())

    def _plan(self) -> None:
        """Cuts chosen early only start the fetching. They are judged again when all maps are in."""
        sample, earlier = self._sample, self.shuffle.plan
        final = self.input_ended and not self.maps_left and not self._lost
        if not final and (earlier or not self._mapped_size):
            return
        if self.policy.hashed or self.policy.reducers == 1:
            parts = self.policy.reducers or 1
        elif final or (self.input_ended and len(self.hosts) > 1 and sample.is_steady):
            if not final and 5 * self._mapped_size < self._input_size:
                return
            slots = sum(host.slots for host in self.hosts.values() if host.takes_any_task) or 1
            expected = sample.size * self._input_size // max(self._mapped_size, 1) or sample.size
            parts = self.policy.reducers or sample.auto_parts(expected, slots)
        else:
            return
        plan = sample.plan(parts)
        if not earlier or not sample.is_safe(earlier) or sample.is_worse(earlier, plan):
            self._adopt_plan(plan, ())
        if final:
            self._plan_is_final, self.shuffle.maps_ended = True, self._now
            assert self.shuffle.plan
            for part, size in zip(self.shuffle.parts, sample.sizes(self.shuffle.plan), strict=True):
                part.size = size
            if sample.is_uneven_for_tabless_lines(parts):
                self._emit(m.Uneven())

    def _adopt_plan(self, plan: m.Plan, committed: Iterable[int]) -> None:
        for part in self.shuffle.parts:
            self._blame.excuse(part)
        self._emit(m.Planned(plan))
        self.shuffle.begin(plan, committed, self._now)

    def _dispatch(self, hosts: Iterable[Host]) -> None:
        """In rounds, so that few tasks spread over hosts before they fill one."""
        waiting = list(hosts)
        while waiting and not self.over:
            waiting = [host for host in waiting if host.free > 0 and self._start_one(host)]

    def _start_one(self, host: Host) -> bool:
        task = self._next_map(host) if self._queue or self._retries else None
        if not task and self._plan_is_final:
            task = self.shuffle.next_for(host)
        if task:
            self._start(task, host)
        return task is not None

    def _can_read(self, task: Task) -> bool:
        return task.reach == "anywhere" or any(self.hosts[name].up for name in task.holders)

    def _next_map(self, host: Host) -> Task | None:
        for retry in self._retries:
            if self._blame.suits(retry, host) and self._can_read(retry):
                del self._retries[retry]
                return retry
        task = self._queue.take_own(host)
        if task or not self._blame.takes_new_work(host):
            return task
        if task := self._queue.take_held(host) or self._queue.take_unheld():
            host.waiting_since = None
            return task
        if host.waiting_since is None:
            host.waiting_since = self._now
        wait = min(max(LOCALITY_WAIT[0], self._pace["map"].median()), LOCALITY_WAIT[1])
        return self._queue.take_from_others(has_waited=self._now - host.waiting_since >= wait)

    def _help_stragglers(self) -> None:
        """Slots that are free after a dispatch have nothing better to do."""
        if self.over or not self._free:
            return
        for attempt in list(self.running.values()) if self.policy.backups else ():
            task = attempt.task
            if attempt is not task.attempts[-1] or len(task.attempts) >= MAX_AT_ONCE:
                continue
            if not self._pace[task.kind].is_slow(self._now - attempt.began, task.size):
                continue
            if task.kind == "reduce":
                self.shuffle.overtake.add(task)
            elif task.reach != "pinned" and self._can_read(task):
                busy = [other.host for other in task.attempts]
                spare = (h for h in self._free if h not in busy and self._blame.suits(task, h))
                if host := max(
                    spare, key=lambda h: (h.name in task.holders, bool(h.last_ok)), default=None
                ):
                    self._start(task, host)
        if self._plan_is_final:
            self.shuffle.use_spare_hosts(self._free, self._now)
