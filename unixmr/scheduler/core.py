"""The scheduler: `handle` takes one event and the time, and returns what to do."""

from collections.abc import Iterable
from typing import Literal

from unixmr.scheduler import messages as m
from unixmr.scheduler.blame import Blame
from unixmr.scheduler.cuts import KeySample
from unixmr.scheduler.maps import Maps
from unixmr.scheduler.shuffle import Shuffle
from unixmr.scheduler.slots import Slots
from unixmr.scheduler.state import Attempt, Host, Pace, Task

MAX_AT_ONCE = 3
MAX_CRASHES = 4
LOSSES_AN_ATTEMPT = 4
RECHECK_HOMES = 10.0  # seconds; it takes a look at every part
EARLY_CUTS_AFTER = 0.2  # of the input


class Scheduler:
    def __init__(self, policy: m.Policy, hosts: Iterable[str]) -> None:
        self.policy = policy
        self.hosts = {name: Host(name) for name in hosts}
        self._out: list[m.Instruction] = []
        self._emit = self._out.append
        self._blame = Blame(self.hosts, policy, self._emit)
        self._slots = Slots(self._emit)
        self.running = self._slots.running
        self.maps = Maps(self.hosts, self._blame, self._emit)
        self.shuffle = Shuffle(self.hosts, self._blame, self._emit)
        self._sample = KeySample(policy)
        self._pace = {"map": self.maps.pace, "reduce": Pace()}
        self._input_ended = self._plan_is_final = self.over = False
        self._missing = 0
        self._now = self._had_hosts_at = self._homes_checked = 0.0
        self._unsettled = False  # Whether some part may have lost the host that was to reduce it.

    def handle(self, event: m.Event, now: float) -> list[m.Instruction]:
        if self.over:
            return []
        self._now = now
        self._unsettled |= not isinstance(event, (m.Tick, m.Done, m.Gathered))
        offered = self._apply(event)
        if not self.over:
            self._advance()
            self._dispatch(offered)
            if isinstance(event, m.Tick) and not self.over:
                self._help_stragglers()
        instructions = self._out.copy()
        self._out.clear()
        return instructions

    def _apply(self, event: m.Event) -> Iterable[Host]:
        """Returns the hosts that may now have something to start."""
        tasks = self.maps.tasks
        match event:
            case m.Done(id, output, by_skipping) if id in self.running:
                if by_skipping:
                    self._blame.excuse(self.running[id].task)
                return self._done(self.running[id], output)
            case m.Gathered(ticket) if site := self.shuffle.answered(ticket):
                self.shuffle.mark_ready(site, self._now)
                return [site.host]
            case m.Failed(id, fault) if attempt := self.running.get(id):
                self._slots.end(attempt)
                self._failed(attempt.task, attempt.host, fault)
            case m.GatherFailed(ticket) if site := self.shuffle.answered(ticket):
                self.shuffle.drop(site)
                self._failed(site.part, site.host, "task")
            case m.RunLost(index, run) if (holder := tasks[index].host) and tasks[index].run == run:
                tasks[index].tried += (holder,)
                self.maps.lose_run(tasks[index])
                self._count_loss(tasks[index])
            case m.PartLost(index):
                self._revoke((tasks if self.policy.reducers == 0 else self.shuffle.parts)[index])
            case m.HostUp(name, slots, general, lacks, runs) if not (host := self.hosts[name]).up:
                host.up, host.slots, host.general, host.lacks = True, slots, general, lacks
                self._blame.forget(host)
                self._slots.free[host] = None
                self.maps.find_runs(host, runs)
                if not self.maps.lost:
                    return [host]
            case m.HostLost(name, for_good, by_pause):
                self._host_lost(self.hosts[name], for_good, by_pause)
            case m.SplitsAdded(splits):
                for split in splits:
                    self._add(split)
            case m.InputEnded(plan, committed):
                self._input_ended = True
                if plan:
                    self._adopt_plan(plan, committed)
                    self._plan_is_final = True
            case m.Tick():
                self._tick()
            case _:
                return []  # Late, or said before.
        if self.maps.lost and (not self._plan_is_final or self.shuffle.needs_maps()):
            # Until the input has ended, a resumed job cannot know which it still needs.
            for task in [task for task in self.maps.lost if self._input_ended or task.started]:
                if task not in self.maps.awaited:
                    self.maps.reopen(task)
        return self._slots.free

    def _fail(self, failure: m.Fail) -> None:
        if not self.over:
            self.over = True
            self._emit(failure)

    def _give_up(self, why: Literal["attempts", "fatal", "crashes", "losses"], task: Task) -> None:
        self._fail(m.Fail(why, task.kind, task.index, [host.name for host in task.tried]))

    # Results

    def _add(self, split: m.Split) -> None:
        task, host = self.maps.add(split), self.hosts.get(split.earlier_host or "")
        if split.earlier:
            self._complete_map(task, host if host and host.up else None, split.earlier)

    def _done(self, attempt: Attempt, output: m.MapOutput | None) -> Iterable[Host]:
        task, offered = attempt.task, [other.host for other in attempt.task.attempts]
        self._slots.end(attempt)
        for other in task.attempts:
            self._slots.kill(other, "overtaken")
        self._pace[task.kind].add(self._now - attempt.began, task.size)
        self._unsettled |= bool(task.failures or attempt.host.streak)
        self._blame.succeeded(task, attempt.host)
        self._emit(m.Accept(attempt.id, task.kind, task.index))
        if task.kind == "map":
            self._complete_map(task, attempt.host, output)
        else:
            self.shuffle.complete(task)
        return offered

    def _complete_map(self, task: Task, host: Host | None, output: m.MapOutput | None) -> None:
        self.maps.complete(task)
        if self.policy.reducers == 0:
            return
        assert output
        earlier = task.digest
        self.maps.place(task, host, output)
        has_changed = earlier not in (None, output.digest)
        if host and (has_changed or not task.sampled):  # A run that is gone has no sample.
            task.sampled = True
            self._sample.add(output)
        if has_changed:
            self._redo_reduces(task)

    def _redo_reduces(self, changed: Task) -> None:
        """Lines may have moved between parts, so no part made from the old version can stand."""
        parts = self.shuffle.parts
        if self.policy.streaming and parts and parts[0].completed:
            why: Literal["changed", "stranded"] = "changed" if changed.digest else "stranded"
            return self._fail(m.Fail(why, "map", changed.index, sorted(changed.holders)))
        for part in parts:
            for attempt in part.attempts:
                self._slots.kill(attempt, "outdated")
            self._revoke(part)
        self._plan_is_final = False
        self.shuffle.gather_all_again(self._now)

    def _revoke(self, task: Task) -> None:
        if task.completed:
            self._emit(m.Revoke(task.index))
            self._unsettled = True
            (self.maps if task.kind == "map" else self.shuffle).reopen(task)

    # Failures

    def _failed(self, task: Task, host: Host, fault: str) -> None:
        if fault == "fatal":
            task.tried += (host,)
            return self._give_up("fatal", task)
        if fault == "input":
            self._count_loss(task)
            if task.kind == "reduce":
                self.shuffle.gather(task, host, self._now)
        else:
            self._blame.failed(task, host)
            if self._blame.attempts_left(task) <= 0 and not task.attempts:
                return self._give_up("attempts", task)
        if task.kind == "map":
            self.maps.requeue(task)
        else:
            self.shuffle.find_homes(self._now)

    def _count_loss(self, task: Task) -> None:
        task.losses += 1
        if task.losses > LOSSES_AN_ATTEMPT * max(self.policy.attempts, 2):
            self._give_up("losses", task)

    def _host_lost(self, host: Host, for_good: bool, by_pause: bool) -> None:
        host.gone_for_good = for_good
        if not host.up:
            return
        host.up, host.down_since = False, self._now
        self._slots.free.pop(host, None)
        for attempt in list(host.running.values()):
            task = attempt.task
            self._slots.kill(attempt, "lost")
            if not by_pause:
                task.crashes += 1
                task.tried += (host,) * (task.crashes > 1)  # Once is chance.
            if task.crashes >= max(self.policy.attempts, MAX_CRASHES):
                self._give_up("crashes", task)
            if task.kind == "map":
                self.maps.requeue(task)
        for task in list(host.runs.values()):
            self.maps.lose_run(task)
            if by_pause:
                self.maps.awaited[task] = host
        self.shuffle.forget(host)
        self._blame.pardon_if_needed()

    # Time

    def _tick(self) -> None:
        if limit := self.policy.task_timeout:
            for attempt in [a for a in self.running.values() if self._now - a.began > limit]:
                self._slots.kill(attempt, "timeout")
                self._failed(attempt.task, attempt.host, "task")
        down = [host for host in self.hosts.values() if not host.up]
        able = any(host.takes_any_task for host in self.hosts.values())
        if able or self.running or self.maps.wait_for_owners_only():
            self._had_hosts_at = self._now
        elif self._now - self._had_hosts_at >= self.policy.patience or all(
            map(self._is_given_up, down)
        ):
            self._fail(m.Fail("no hosts", hosts=[host.name for host in down]))
        for host in filter(self._is_given_up, down):
            self.maps.stop_awaiting(host)
            for task in list(self.maps.bound_to(host)):
                if all(self._is_given_up(self.hosts[name]) for name in task.holders):
                    self._stranded(task)
        if not self.running:
            self._blame.end_stalemate()
        if self._unsettled or self._now >= self._homes_checked + RECHECK_HOMES:
            self._unsettled, self._homes_checked = False, self._now
            self.shuffle.find_homes(self._now)

    def _is_given_up(self, host: Host) -> bool:
        waited = self._now - host.down_since
        return not host.up and (host.gone_for_good or waited >= self.policy.patience)

    def _stranded(self, task: Task) -> None:
        """No host that has this map's input is left."""
        tasks, map_only = self.maps.tasks, self.policy.reducers == 0
        own = [other for other in tasks if (other.holders, other.reach) == (task.holders, "pinned")]
        printed = next(other.index for other in tasks if not other.completed)
        too_late = map_only and self.policy.streaming and own and own[0].index < printed
        if task.reach != "pinned" or self._missing >= self.policy.allow_missing or too_late:
            return self._fail(m.Fail("stranded", "map", task.index, sorted(task.holders)))
        self._missing += 1
        self._emit(m.Missing(*task.holders))
        self.maps.withdraw(own)  # A host is in the result whole or not at all.
        for other in reversed(own):  # Or an emptied part would let a later one be printed.
            if map_only:
                self._emit(m.Revoke(other.index, for_good=True))
            self._complete_map(other, None, m.MapOutput("", ""))

    # What follows from the new state

    def _advance(self) -> None:
        if self.policy.reducers == 0:
            finished = self._input_ended and not self.maps.left
        else:
            if not self._plan_is_final:
                self._plan()
            finished = self._plan_is_final and not self.shuffle.unfinished
        if finished:
            self.over = True
            self._emit(m.Finish())

    def _plan(self) -> None:
        """Cuts chosen early only start the fetching. They are judged again when all maps are in."""
        sample, maps, earlier = self._sample, self.maps, self.shuffle.plan
        final = self._input_ended and not maps.left and not maps.lost
        needs_cuts = not self.policy.hashed and self.policy.reducers != 1
        can_guess = self._input_ended and len(self.hosts) > 1 and sample.is_steady
        can_guess &= maps.mapped_size >= EARLY_CUTS_AFTER * maps.input_size
        if not final and (earlier or not maps.pace.is_known or (needs_cuts and not can_guess)):
            return
        slots = sum(host.slots for host in self.hosts.values() if host.takes_any_task) or 1
        expected = sample.size * maps.input_size // max(maps.mapped_size, 1) or sample.size
        parts = self.policy.reducers or sample.auto_parts(expected, slots)
        plan = sample.plan(parts)
        if not earlier or not sample.is_safe(earlier) or sample.is_worse(earlier, plan):
            self._adopt_plan(earlier := plan, ())
        if final:
            self._plan_is_final, self.shuffle.maps_ended = True, self._now
            for part, size in zip(self.shuffle.parts, sample.sizes(earlier), strict=True):
                part.size = size
            if sample.is_uneven_for_tabless_lines(parts):
                self._emit(m.Uneven())

    def _adopt_plan(self, plan: m.Plan, committed: Iterable[int]) -> None:
        self._emit(m.Planned(plan))
        self.shuffle.begin(plan, committed, self._now)

    def _dispatch(self, hosts: Iterable[Host]) -> None:
        """In rounds, so that few tasks spread over hosts before they fill one."""
        waiting = list(hosts)
        while waiting and not self.over:
            waiting = [host for host in waiting if host.free > 0 and self._start_one(host)]

    def _start_one(self, host: Host) -> bool:
        task = self.maps.next_for(host, self._now)
        if task:
            self._slots.start(task, host, self._now)
        elif self._plan_is_final and (task := self.shuffle.next_for(host)):
            self._slots.start(task, host, self._now, not task.index and not self.maps.records)
        return task is not None

    def _help_stragglers(self) -> None:
        """Slots that are free after a dispatch have nothing better to do."""
        free = self._slots.free
        self.shuffle.overtake.clear()
        for attempt in list(self.running.values()) if self.policy.backups and free else ():
            task = attempt.task
            if attempt is not task.attempts[-1] or len(task.attempts) >= MAX_AT_ONCE:
                continue
            if not self._pace[task.kind].is_slow(self._now - attempt.began, task.size):
                continue
            if task.kind == "reduce":
                self.shuffle.overtake.add(task)
            elif self.maps.can_back_up(task):
                spare = (h for h in free if not task.runs_on(h) and self._blame.suits(task, h))
                best = max(
                    spare, key=lambda h: (h.name in task.holders, h.has_succeeded), default=None
                )
                if best:
                    self._slots.start(task, best, self._now)
        if self._plan_is_final:
            self.shuffle.use_spare_hosts(free, self._now)
