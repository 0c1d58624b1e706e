"""The scheduler: `handle` takes one event and the time, and returns what to do."""

from collections.abc import Iterable, Sequence

from unixmr.runtime.outcomes import Fault, RunInfo, TaskResult
from unixmr.runtime.protocol import Gathered, GatherFailed, RunLost, StageSized
from unixmr.runtime.specs import TaskId
from unixmr.scheduler import messages as m
from unixmr.scheduler.blame import Blame
from unixmr.scheduler.cutting import can_guess_cuts, parts_wanted
from unixmr.scheduler.maps import Maps
from unixmr.scheduler.omissions import Omissions
from unixmr.scheduler.outputs import Outputs
from unixmr.scheduler.parts import Parts
from unixmr.scheduler.slots import Slots
from unixmr.scheduler.state import Attempt, Host, Task
from unixmr.scheduler.stragglers import backups

SEARCH_TIMEOUTS = 20  # A search for bad records runs the mapper many times.
RECHECK_HOMES = 10.0  # seconds; it takes a look at every part


class Scheduler:
    def __init__(self, policy: m.Policy, hosts: Iterable[str]) -> None:
        self._policy = policy
        self.hosts = {name: Host(name) for name in hosts}
        self._out: list[m.Instruction] = []
        self._emit = emit = self._out.append
        self._blame = blame = Blame(self.hosts, policy, emit)
        self._slots = Slots(emit)
        self._running = self._slots.running
        self._maps = Maps(self.hosts, blame)
        self._later = [
            Parts(n, s, self.hosts, blame, emit) for n, s in enumerate(policy.shuffles, 1)
        ]
        self.stages: list[Maps | Parts] = [self._maps, *self._later]
        # The runs of stage n are outputs[n], and self._later[n] reads them.
        self.outputs = [Outputs(n, shuffle, emit) for n, shuffle in enumerate(policy.shuffles)]
        self._has_begun = self._is_over = self._has_enough = False
        self._parts_out = 0  # They may have been printed, and cannot be called back.
        self._has_only_adopted_maps = True  # Only then do earlier results of later stages hold.
        self._omissions = Omissions(policy)
        self._now = self._had_hosts_at = self._homes_checked = 0.0
        self._unsettled = False  # Whether some part may have lost the host that was to reduce it.

    def handle(self, event: m.Event, now: float) -> list[m.Instruction]:
        if self._is_over or (isinstance(event, m.Tick) and not self._has_begun):
            return []
        self._now = now
        self._unsettled |= not isinstance(event, (m.Tick, m.Done, Gathered, m.AllClear))
        offered = self._apply(event)
        if not self._is_over:
            self._advance()
            self._dispatch(offered)
            if isinstance(event, m.Tick) and not self._is_over:
                self._back_up_stragglers()
        instructions = self._out.copy()
        self._out.clear()
        return instructions

    def _task(self, id: TaskId) -> Task | None:
        tasks = self.stages[id.stage].tasks
        return tasks[id.place] if id.place < len(tasks) else None

    def _apply(self, event: m.Event) -> Iterable[Host]:
        """Returns the hosts that may now have something to start."""
        match event:
            case m.Done(id, result) if id in self._running:
                return self._done(self._running[id], result)
            case Gathered(id, ticket) if site := self._later[id.stage - 1].answered(ticket):
                self._later[id.stage - 1].mark_ready(site, self._now)
                return [site.host]
            case m.Failed(id, fault) if attempt := self._running.get(id):
                self._slots.end(attempt)
                self._failed(attempt.task, attempt.host, fault)
            case GatherFailed(id, ticket) if site := self._later[id.stage - 1].answered(ticket):
                self._later[id.stage - 1].drop(site)
                self._failed(site.part, site.host, "task")
            case RunLost(id, run) if (task := self._task(id)) and task.host and task.run == run:
                self._blame.lost_data(task, task.host)
                self.outputs[id.stage].lose(task)
                self._give_up_if_due(task)
            case m.RunDoubted(id) if task := self._task(id):
                self.outputs[id.stage].announce(task)
            case m.PartLost(index):
                assert self._policy.parts_may_be_lost
                self._revoke(self.stages[-1].tasks[index])
            case m.HostUp(name) if not (host := self.hosts[name]).up:
                self._slots.host_up(host, event)
                self._blame.forget(host)
                for outputs in self.outputs:
                    outputs.find(host, event.runs)
                if not any(outputs.has_lost_runs for outputs in self.outputs):
                    return [host]
            case m.HostLost(name, for_good, by_pause):
                self._host_lost(self.hosts[name], for_good, by_pause)
            case m.OwnersMissing(hosts) if self._omissions.allows(hosts):
                self._go_on_without(hosts)
            case m.OwnersMissing(hosts):
                self._fail(m.Fail("missing", hosts=sorted(self._omissions.hosts | hosts)))
            case m.OwnerUnchecked(name) if name not in self._omissions.hosts:
                self._stranded(self._own_maps(frozenset([name]))[0])
            case m.AllClear():
                self._let_out()
                return []
            case m.InputBegan():
                self._has_begun = True
            case m.SplitsAdded(splits):
                for split in splits:
                    self._add_map(split)
            case m.InputEnded(reused):
                self._fix(self._maps)
                self._resume(reused if self._has_only_adopted_maps else ())
            case m.ReaderBehind(printed, has_doubts):
                # Holding maps back while a verification blocks the output would be a deadlock.
                self._maps.keep_pace_with(None if has_doubts else printed)
            case m.ReaderSatisfied():
                self._has_enough = True
            case m.Tick():
                self._tick()
            case _:
                return []  # Late, or said before.
        self._make_lost_runs_again()
        return self._slots.free

    def _fail(self, failure: m.Fail) -> None:
        if not self._is_over:
            self._is_over = True
            self._emit(failure)

    def _give_up_if_due(self, task: Task) -> None:
        if failure := self._blame.reason_to_give_up(task):
            self._fail(failure)

    # Results

    def _adopt(self, task: Task, reused: m.Reused) -> None:
        host = self.hosts.get(reused.host or "")
        self._emit(m.Adopt(task.id, self._policy.maps_run_once))
        self._note_skipped(task, reused.skipped)
        self._complete(task, host if host and host.up else None, reused.run)

    def _resume(self, reused: Sequence[m.ReusedStage]) -> None:
        for parts, (cuts, tasks) in zip(self._later, reused, strict=False):
            parts.begin(cuts)
            self._fix(parts)
            for index, earlier in tasks.items():
                self._adopt(parts.tasks[index], earlier)
            parts.find_homes(self._now)

    def _done(self, attempt: Attempt, result: TaskResult) -> Iterable[Host]:
        task, offered = attempt.task, [other.host for other in attempt.task.attempts]
        self._slots.end(attempt)
        self._slots.kill_all_of(task, "overtaken")
        self.stages[task.id.stage].pace.add(self._now - attempt.began, task.size)
        self._unsettled |= bool(task.failures or attempt.host.streak)
        if result.skipped:  # Then its earlier failures were no host's fault.
            self._blame.excuse(task)
        self._blame.succeeded(task, attempt.host)
        run = result.outcome if isinstance(result.outcome, RunInfo) else None
        self._complete(task, attempt.host, run)
        # After what it voids is revoked, so that no start of the journal contradicts itself.
        if not self._is_over:
            is_final = self._policy.maps_run_once
            self._emit(m.Accept(attempt.id, attempt.host.name, task.id, result, is_final))
        self._note_skipped(task, len(result.skipped))
        return offered

    def _note_skipped(self, task: Task, records: int) -> None:
        self._omissions.note_skipped(task.id, records)
        if records and self._omissions.records_left() < 0:  # Tasks may have searched side by side.
            self._fail(m.Fail("too many bad", task.id))

    def _complete(self, task: Task, host: Host | None, run: RunInfo | None) -> None:
        stage = task.id.stage
        self.stages[stage].complete(task)
        if run and stage < len(self.outputs) and self.outputs[stage].add(task, host, run):
            self._redo_all_after(task)

    def _redo_all_after(self, changed: Task) -> None:
        """Lines may have moved between parts, so nothing made from the old version can stand."""
        if self._parts_out:
            why: m.FailReason = "changed" if changed.digest else "stranded"
            return self._fail(m.Fail(why, changed.id, sorted(changed.holders)))
        following, *beyond = self._later[changed.id.stage :]
        for parts in (following, *beyond):
            parts.unfix()
            for part in parts.tasks:
                self._slots.kill_all_of(part, "outdated")
                self._revoke(part)
            if parts.number < len(self.outputs):
                self.outputs[parts.number].void(parts.tasks)
        following.gather_all_again(self._now)
        for parts in beyond:
            parts.begin(None)

    def _revoke(self, task: Task) -> None:
        if task.completed:
            self._emit(m.Revoke(task.id))
            self._reopen(task)

    def _reopen(self, task: Task) -> None:
        self._unsettled, self._has_only_adopted_maps = True, False
        self.stages[task.id.stage].reopen(task)

    def _make_lost_runs_again(self) -> None:
        """From the last stage back: a task that runs again may need lost runs itself."""
        for outputs, readers in zip(reversed(self.outputs), reversed(self._later), strict=True):
            if outputs.has_lost_runs and (not readers.is_fixed or readers.needs_runs()):
                # Until the input has ended, a resumed job cannot know which it still needs.
                for task in outputs.take_lost(adopted_too=self._maps.is_fixed):
                    self._reopen(task)

    # Failures

    def _failed(self, task: Task, host: Host, fault: Fault) -> None:
        if fault == "fatal" or fault == "too many bad":
            return self._fail(m.Fail(fault, task.id, [own.name for own in (*task.failures, host)]))
        stage = self.stages[task.id.stage]
        if fault == "stale":
            self._maps.requeue(task)
            return self._map_all_again()
        if fault == "input":
            self._blame.lost_data(task)
            if isinstance(stage, Parts):
                stage.gather(task, host, self._now)
        else:
            self._blame.failed(task, host)
        self._give_up_if_due(task)
        if self._is_over:
            return
        if isinstance(stage, Parts):
            stage.find_homes(self._now)
        else:
            stage.requeue(task)

    def _map_all_again(self) -> None:
        assert self._policy.maps_may_be_stale
        if self._parts_out:
            return self._fail(m.Fail("stale"))
        self._emit(m.Distrust())
        for task in self._maps.tasks:
            if task.attempts:
                self._slots.kill_all_of(task, "outdated")
                self._maps.requeue(task)
            elif task.completed and not self._omissions.leaves_out(task.reach, task.holders):
                for outputs in self.outputs[:1]:
                    outputs.withdraw(task)
                self._revoke(task)

    def _host_lost(self, host: Host, for_good: bool, by_pause: bool) -> None:
        for task in self._slots.host_down(host, for_good, self._now):
            if not by_pause:
                self._blame.crashed(task, host)
            self._give_up_if_due(task)
            if not task.id.stage:
                self._maps.requeue(task)
        for task in list(host.runs):
            self.outputs[task.id.stage].lose(task, host if by_pause else None)
        for parts in self._later:
            parts.forget(host)
        self._blame.pardon_if_needed()

    # Time

    def _tick(self) -> None:
        self._end_overdue_attempts()
        down = [host for host in self.hosts.values() if not host.up]
        able = any(host.takes_any_task for host in self.hosts.values())
        has_waited = self._now - self._had_hosts_at >= self._policy.patience
        if able or self._running or self._maps.wait_for_owners_only():
            self._had_hosts_at = self._now
        elif has_waited or all(map(self._is_given_up, down)):
            self._fail(m.Fail("no hosts", hosts=[host.name for host in down]))
        for host in filter(self._is_given_up, down):
            for outputs in self.outputs:
                outputs.stop_awaiting(host)
            for task in list(self._maps.bound_to(host)):
                if all(self._is_given_up(self.hosts[name]) for name in task.holders):
                    self._stranded(task)
        if not self._running:
            self._blame.end_stalemate()
        if self._unsettled or self._now >= self._homes_checked + RECHECK_HOMES:
            self._unsettled, self._homes_checked = False, self._now
            for parts in self._later:
                parts.find_homes(self._now)

    def _end_overdue_attempts(self) -> None:
        if not (usual := self._policy.task_timeout):
            return
        for attempt in list(self._running.values()):
            limit = usual * SEARCH_TIMEOUTS if attempt.searches else usual
            if self._now - attempt.began > limit:
                self._slots.kill(attempt, "timeout", limit)
                self._failed(attempt.task, attempt.host, "task")

    def _is_given_up(self, host: Host) -> bool:
        waited = self._now - host.down_since
        return not host.up and (host.gone_for_good or waited >= self._policy.patience)

    def _own_maps(self, holders: frozenset[str]) -> list[Task]:
        return [t for t in self._maps.tasks if (t.holders, t.reach) == (holders, "pinned")]

    def _stranded(self, task: Task) -> None:
        """No host that has this map's input is left."""
        own = self._own_maps(task.holders)
        may_let_go = task.reach == "pinned" and self._omissions.allows(task.holders)
        if not may_let_go or (not self._later and own[0].id.place < self._parts_out):
            return self._fail(m.Fail("stranded", task.id, sorted(task.holders)))
        self._go_on_without(task.holders)
        self._omit(own)

    def _go_on_without(self, hosts: frozenset[str]) -> None:
        self._omissions.add(hosts)
        for host in sorted(hosts):
            self._emit(m.GoOnWithout(host))

    def _add_map(self, split: m.Split) -> None:
        task = self._maps.add(split)
        if self._omissions.leaves_out(split.reach, split.holders):
            self._omit([task])
        elif split.reused:
            self._adopt(task, split.reused)
        else:
            self._has_only_adopted_maps = False

    def _omit(self, own: list[Task]) -> None:
        self._has_only_adopted_maps = False
        self._maps.withdraw(own)  # A host is in the result whole or not at all.
        for task in own:
            self._slots.kill_all_of(task, "outdated")
            self._emit(m.Omit(task.id))
            self._note_skipped(task, 0)
            self._complete(task, None, RunInfo("", ""))

    # What follows from the new state

    def _fix(self, stage: Maps | Parts) -> None:
        """Its list of tasks is final."""
        stage.fix()
        if stage.number < len(self.outputs):
            self._emit(m.Announce(StageSized(stage.number, len(stage.tasks))))

    def _advance(self) -> None:
        for before, outputs, parts in zip(self.stages, self.outputs, self._later, strict=False):
            if not parts.is_fixed and not self._has_enough:
                return self._cut(before, outputs, parts)

    def _let_out(self) -> None:
        last, before = self.stages[-1], self._parts_out
        parts = last.tasks if self._policy.streaming else []
        while self._parts_out < len(parts) and parts[self._parts_out].completed:
            self._parts_out += 1
        if self._parts_out > before:
            self._emit(m.LetOut(self._parts_out))
        if self._has_enough or (last.is_fixed and not last.left):
            self._is_over = True
            self._emit(m.Finish())

    def _cut(self, before: Maps | Parts, outputs: Outputs, parts: Parts) -> None:
        """Cuts chosen early only start the fetching. They are judged again when all runs are in."""
        sample, cuts = outputs.sample, parts.cuts
        is_final = before.is_fixed and not before.left and not outputs.has_lost_runs
        if not is_final and (cuts or not can_guess_cuts(before, outputs, len(self.hosts))):
            return
        if is_final and sample.lacks_key_fields:
            return self._fail(m.Fail("no such field", TaskId(parts.number, 0)))
        slots = sum(host.slots for host in self.hosts.values() if host.takes_any_task) or 1
        finely = parts.number in self._policy.finely_spread
        best = sample.cuts(count := parts_wanted(before, outputs, parts, slots, finely))
        if not cuts or not sample.is_safe(cuts) or sample.is_worse(cuts, best):
            parts.begin(cuts := best)
            parts.find_homes(self._now)
        if is_final:
            parts.set_sizes(sample.sizes(cuts), self._now)
            self._fix(parts)
            if sample.is_uneven_for_tabless_lines(count):
                self._emit(m.Uneven())

    def _dispatch(self, hosts: Iterable[Host]) -> None:
        """In rounds, so that few tasks spread over hosts before they fill one."""
        waiting = list(hosts)
        while waiting and not self._is_over:
            waiting = [host for host in waiting if host.free > 0 and self._start_one(host)]

    def _start_one(self, host: Host) -> bool:
        for stage in self.stages:
            if task := stage.next_for(host, self._now):
                self._start(task, host)
                return True
        return False

    def _start(self, task: Task, host: Host) -> None:
        stage, index = task.id
        may_skip = None
        if self._policy.skip_bad and not stage and self._blame.points_to_the_input(task):
            may_skip = self._omissions.records_left(but=task.id)
        even_if_empty = bool(stage) and not index and not self.outputs[stage - 1].records
        tasks = len(self.stages[stage].tasks)
        self._slots.start(task, host, self._now, may_skip, even_if_empty, tasks)

    def _back_up_stragglers(self) -> None:
        for task, host in backups(self._maps, self._later, self._slots, self._policy, self._now):
            self._start(task, host)
