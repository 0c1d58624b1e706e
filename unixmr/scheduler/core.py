"""The scheduler: `handle` takes one event and the time, and returns what to do."""

from collections.abc import Iterable, Mapping

from unixmr.runtime.graph import TaskId
from unixmr.runtime.protocol import Gathered, GatherFailed, RunLost, StageSized
from unixmr.runtime.task_result import Fault, RunInfo, TaskResult
from unixmr.scheduler import messages as m
from unixmr.scheduler.maps import Maps
from unixmr.scheduler.output_emission import OutputEmission
from unixmr.scheduler.partitioning import ShuffleInput, cut
from unixmr.scheduler.reduces import GatheredCopy, Reduces
from unixmr.scheduler.retries import Retries
from unixmr.scheduler.run_locations import RunLocations
from unixmr.scheduler.skip_budget import SkipBudget
from unixmr.scheduler.slots import Slots
from unixmr.scheduler.state import Attempt, Host, Task
from unixmr.scheduler.stragglers import backups

SEARCH_TIMEOUTS = 20  # Multiplies the timeout of a search for bad records, which reruns the mapper.
RECHECK_HOMES = 10.0  # Seconds between calls of `find_homes`, which looks at every part.


class Scheduler:
    def __init__(self, policy: m.Policy, hosts: Iterable[str]) -> None:
        self._policy = policy
        self.hosts = {name: Host(name) for name in hosts}
        self._out: list[m.Instruction] = []
        self._emit = emit = self._out.append
        self._retries = retries = Retries(self.hosts, policy, emit)
        self._slots = Slots(emit)
        self._running = self._slots.running
        self._plan = plan = policy.plan
        spread = {name: plan.stages[name] for name in plan.spread}
        # A stage is removed from these tables once nothing reads its output any more.
        self._maps = {
            n: Maps(n, spread[n], self.hosts, retries) for n in spread if spread[n].kind == "map"
        }
        self._reduces = {
            n: Reduces(n, spread[n], self.hosts, retries, emit)
            for n in spread
            if n not in self._maps
        }
        self.stages: dict[str, Maps | Reduces] = {
            n: self._maps.get(n) or self._reduces[n] for n in spread
        }
        self.outputs = {n: RunLocations(n, s, emit) for n in spread if (s := plan.shuffle_after(n))}
        self._emission = OutputEmission(policy, self.stages, emit)
        self._has_begun = self._is_over = False
        # An earlier invocation's results hold only for a stage whose inputs were all adopted too.
        self._not_all_adopted: set[str] = set()
        self._skip_budget = SkipBudget(policy)
        self._now = self._had_hosts_at = self._homes_checked = 0.0
        self._unsettled = False  # Whether some part may have lost the host that was to reduce it.

    def handle(self, event: m.Event, now: float) -> list[m.Instruction]:
        if self._is_over or (isinstance(event, m.Tick) and not self._has_begun):
            return []
        self._now = now
        self._unsettled |= not isinstance(event, (m.Tick, m.Done, Gathered, m.ResultsVerified))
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
        tasks = self.stages[id.stage].tasks if id.stage in self.stages else []
        return tasks[id.ordinal] if id.ordinal < len(tasks) else None

    def _answered(self, id: TaskId, ticket: int) -> GatheredCopy | None:
        return self._reduces[id.stage].answered(ticket) if id.stage in self._reduces else None

    def _apply(self, event: m.Event) -> Iterable[Host]:
        """Returns the hosts that may now have something to start."""
        match event:
            case m.Done(id, result) if id in self._running:
                return self._done(self._running[id], result)
            case Gathered(id, ticket) if site := self._answered(id, ticket):
                self._reduces[id.stage].mark_ready(site, self._now)
                return [site.host]
            case m.Failed(id, fault) if attempt := self._running.get(id):
                self._slots.end(attempt)
                self._failed(attempt.task, attempt.host, fault)
            case GatherFailed(id, ticket) if site := self._answered(id, ticket):
                self._reduces[id.stage].drop(site)
                self._failed(site.part, site.host, "task")
            case RunLost(id, run) if (task := self._task(id)) and task.host and task.run == run:
                self._retries.lost_data(task, task.host)
                self.outputs[id.stage].lose(task)
                self._give_up_if_due(task)
            case m.FetchInterrupted(id) if task := self._task(id):
                self.outputs[id.stage].announce(task)
            case m.PartLost(index):
                assert self._policy.parts_may_be_lost
                self._revoke(self.stages[self._plan.last].tasks[index])
            case m.HostUp(name) if not (host := self.hosts[name]).up:
                self._slots.host_up(host, event)
                self._retries.forget(host)
                for outputs in self.outputs.values():
                    outputs.find(host, event.runs)
                if not any(outputs.has_lost_runs for outputs in self.outputs.values()):
                    return [host]
            case m.HostLost(name, for_good, by_pause):
                self._host_lost(self.hosts[name], for_good, by_pause)
            case m.InputHostsMissing(hosts) if self._skip_budget.allows(hosts):
                self._go_on_without(hosts)
                for pinned in filter(
                    None, (self._own_maps(frozenset([name])) for name in sorted(hosts))
                ):
                    self._omit(pinned)
            case m.SplitKnown(id, split) if (task := self._task(id)) and task.is_pending:
                self._maps[id.stage].fill_in(task, split)
            case m.InputHostsMissing(hosts):
                self._fail(m.Fail("missing", hosts=sorted(self._skip_budget.hosts | hosts)))
            case m.InputHostUnverified(name) if name not in self._skip_budget.hosts:
                for task in self._own_maps(frozenset([name]))[:1]:
                    self._stranded(task)
            case m.ResultsVerified():
                self._emission.emit()
                if self._emission.is_finished:
                    self._is_over = True
                    self._emit(m.Finish())
                return []
            case m.InputBegan():
                self._has_begun = True
            case m.SplitsAdded(name, splits) if name in self._maps:
                for split in splits:
                    self._add_map(self._maps[name], split)
            case m.InputEnded(name, reused) if name in self._maps:
                self._fix(self._maps[name])
                self._resume(reused)
            case m.ReaderBehind(name, printed, has_doubts) if name in self._maps:
                # Holding maps back while a verification blocks the output would be a deadlock.
                self._maps[name].keep_pace_with(
                    None if has_doubts else printed, bool(self._policy.allow_missing)
                )
            case m.ReaderClosed(name) if self._emission.close(name):
                for unwanted in self._plan.upstream(name):
                    self._stop(unwanted)
            case m.SerialEnded(name):
                self._emission.serial_ended(name)
            case m.Tick():
                self._tick()
            case _:
                return []  # The event is outdated, or a repeat.
        self._make_lost_runs_again()
        return self._slots.free

    def _fail(self, failure: m.Fail) -> None:
        if not self._is_over:
            self._is_over = True
            self._emit(failure)

    def _stop(self, name: str) -> None:
        for task in self.stages.pop(name).tasks:
            self._slots.kill_all_of(task, "stopped")
            self._retries.excuse(task)
            if task.host:
                del task.host.runs[task]
        self._maps.pop(name, None)
        self.outputs.pop(name, None)
        if parts := self._reduces.pop(name, None):
            parts.begin(None)
        self._emit(m.Stopped(name))

    def _give_up_if_due(self, task: Task) -> None:
        if failure := self._retries.reason_to_give_up(task):
            self._fail(failure)

    # Results

    def _adopt(self, task: Task, reused: m.Reused) -> None:
        host = self.hosts.get(reused.host or "")
        self._emit(m.Adopt(task.id))
        self._note_skipped(task, reused.skipped)
        self._complete(task, host if host and host.up else None, reused.run)

    def _resume(self, reused: Mapping[str, m.ReusedStage]) -> None:
        for name, (cuts, tasks) in reused.items():
            parts = self._reduces[name]
            if parts.is_fixed or not all(map(self._is_adopted_whole, parts.inputs)):
                return
            parts.begin(cuts)
            self._fix(parts)
            for index, earlier in tasks.items():
                self._adopt(parts.tasks[index], earlier)
            if parts.left:
                self._not_all_adopted.add(name)
            parts.find_homes(self._now)

    def _is_adopted_whole(self, name: str) -> bool:
        return self.stages[name].is_fixed and name not in self._not_all_adopted

    def _done(self, attempt: Attempt, result: TaskResult) -> Iterable[Host]:
        task, offered = attempt.task, [other.host for other in attempt.task.attempts]
        self._slots.end(attempt)
        self._slots.kill_all_of(task, "overtaken")
        self.stages[task.id.stage].durations.add(self._now - attempt.began, task.size)
        self._unsettled |= bool(task.failures or attempt.host.recent_failures)
        if result.skipped:  # Bad records caused its earlier failures, so no host is to blame.
            self._retries.excuse(task)
        self._retries.succeeded(task, attempt.host)
        run = result.outcome if isinstance(result.outcome, RunInfo) else None
        self._complete(task, attempt.host, run)
        # Accept after any Revoke that it causes, so that every prefix of the journal is consistent.
        if not self._is_over:
            self._emit(m.Accept(attempt.id, attempt.host.name, task.id, result))
        self._note_skipped(task, len(result.skipped))
        if maps := self._maps.get(task.id.stage):
            if following := maps.carry_over(task, result.carry):
                self._run_again(following)
            self._drop_inputs(maps)
        return offered

    def _note_skipped(self, task: Task, records: int) -> None:
        self._skip_budget.note_skipped(task.id, records)
        if (
            records and self._skip_budget.records_left() < 0
        ):  # Parallel tasks may together exceed it.
            self._fail(m.Fail("too many bad", task.id))

    def _drop_inputs(self, maps: Maps) -> None:
        completed = maps.newly_completed_in_order()
        for task in completed if self._policy.maps_run_once(maps.name) else ():
            self._emit(m.DropInput(task.id))

    def _complete(self, task: Task, host: Host | None, run: RunInfo | None) -> None:
        self.stages[task.id.stage].complete(task)
        if run and (outputs := self.outputs.get(task.id.stage)) and outputs.add(task, host, run):
            self._redo_all_after(task)

    def _redo_all_after(self, changed: Task) -> None:
        """A rerun gave other lines, which may fall into other parts, so redo all later stages."""
        if self._emission.parts_emitted(changed.id.stage):
            why: m.FailReason = "changed" if changed.digest else "stranded"
            return self._fail(m.Fail(why, changed.id, sorted(changed.holders)))
        following, *beyond = map(
            self._reduces.__getitem__, self._plan.downstream(changed.id.stage)[1:]
        )
        for parts in (following, *beyond):
            parts.unfix()
            for part in parts.tasks:
                self._slots.kill_all_of(part, "outdated")
                self._revoke(part)
            if outputs := self.outputs.get(parts.name):
                outputs.void(parts.tasks)
        following.gather_all_again(self._now)
        for parts in beyond:
            parts.begin(None)

    def _run_again(self, task: Task) -> None:
        """Discards a map's outdated attempts and result, and queues it again."""
        if task.attempts:
            self._slots.kill_all_of(task, "outdated")
            self._maps[task.id.stage].requeue(task)
        elif task.completed and not self._skip_budget.leaves_out(task.reach, task.holders):
            if outputs := self.outputs.get(task.id.stage):
                outputs.withdraw(task)
            self._revoke(task)

    def _revoke(self, task: Task) -> None:
        if task.completed:
            self._emit(m.Revoke(task.id))
            self._reopen(task)

    def _reopen(self, task: Task) -> None:
        self._unsettled = True
        self._not_all_adopted.add(task.id.stage)
        self.stages[task.id.stage].reopen(task)

    def _make_lost_runs_again(self) -> None:
        """Goes from the last stage back, since a task that runs again may need lost runs itself."""
        for name, outputs in reversed(self.outputs.items()):
            if not outputs.has_lost_runs:
                continue
            _, reader, *_ = chain = self._plan.downstream(name)
            if not self._reduces[reader].is_fixed or self._reduces[reader].needs_runs():
                # A resumed job knows which lost runs it needs only once the input has ended.
                feeding = self._maps.keys() & self._plan.upstream(chain[-1])
                for task in outputs.take_lost(all(self._maps[stage].is_fixed for stage in feeding)):
                    self._reopen(task)

    # Failures

    def _failed(self, task: Task, host: Host, fault: Fault) -> None:
        if fault == "bad input" and self._may_leave_out(task):
            return self._stranded(task)
        if fault == "bad input" and task.reach == "pinned" and self._skip_budget.hosts:
            return self._fail(
                m.Fail("missing", hosts=sorted(self._skip_budget.hosts | task.holders))
            )
        if fault in ("fatal", "bad input", "too many bad"):
            why: m.FailReason = "too many bad" if fault == "too many bad" else "fatal"
            return self._fail(
                m.Fail(why, task.id, [tried.name for tried in (*task.failures, host)])
            )
        stage = self.stages[task.id.stage]
        if fault == "stale":
            self._maps[stage.name].requeue(task)
            return self._map_all_again(stage)
        if isinstance(stage, Maps) and fault == "fallback":
            return self._fall_back(stage, task)
        if isinstance(stage, Maps) and fault == "task" and stage.excuses_failure(task):
            return
        if fault == "input":
            self._retries.lost_data(task)
            if isinstance(stage, Reduces):
                stage.gather(task, host, self._now)
        else:
            self._retries.failed(task, host)
        self._give_up_if_due(task)
        if self._is_over:
            return
        if isinstance(stage, Reduces):
            stage.find_homes(self._now)
        else:
            stage.requeue(task)

    def _fall_back(self, maps: Maps, first: Task) -> None:
        later = maps.tasks[first.id.ordinal + 1 : maps.fallback_from]
        maps.fallback_from = min(maps.fallback_from, first.id.ordinal)
        self._slots.kill_all_of(first, "outdated")
        for task in reversed(later):
            self._run_again(task)
        maps.requeue(first)

    def _map_all_again(self, maps: Maps | Reduces) -> None:
        assert self._policy.maps_may_be_stale
        if self._emission.parts_emitted(maps.name):
            return self._fail(m.Fail("stale"))
        self._emit(m.InvalidateCache())
        for task in maps.tasks:
            self._run_again(task)

    def _host_lost(self, host: Host, for_good: bool, by_pause: bool) -> None:
        for task in self._slots.host_down(host, for_good, self._now):
            if not by_pause:
                self._retries.crashed(task, host)
            self._give_up_if_due(task)
            if maps := self._maps.get(task.id.stage):
                maps.requeue(task)
        for task in list(host.runs):
            self.outputs[task.id.stage].lose(task, host if by_pause else None)
        for parts in self._reduces.values():
            parts.forget(host)
        self._retries.reinstate_if_needed()

    # Time

    def _tick(self) -> None:
        self._end_overdue_attempts()
        down = [host for host in self.hosts.values() if not host.up]
        able = any(host.takes_any_task for host in self.hosts.values())
        has_waited = self._now - self._had_hosts_at >= self._policy.patience
        waits_for_owners = any(maps.wait_for_owners_only() for maps in self._maps.values())
        if able or self._running or waits_for_owners or not self._emission.has_open_stages:
            self._had_hosts_at = self._now
        elif has_waited or all(map(self._is_given_up, down)):
            self._fail(m.Fail("no hosts", hosts=[host.name for host in down]))
        for host in filter(self._is_given_up, down):
            for outputs in self.outputs.values():
                outputs.stop_awaiting(host)
            for task in [task for maps in self._maps.values() for task in maps.bound_to(host)]:
                if all(self._is_given_up(self.hosts[name]) for name in task.holders):
                    self._stranded(task)
        if not self._running:
            self._retries.end_deadlock()
        if self._unsettled or self._now >= self._homes_checked + RECHECK_HOMES:
            self._unsettled, self._homes_checked = False, self._now
            for parts in self._reduces.values():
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
        tasks = (task for maps in self._maps.values() for task in maps.tasks)
        return [task for task in tasks if (task.holders, task.reach) == (holders, "pinned")]

    def _may_leave_out(self, task: Task) -> bool:
        """Whether the job may go on without the host whose own input that map reads."""
        if task.reach != "pinned" or not self._skip_budget.allows(task.holders):
            return False
        printed = (
            0 if task.id.stage in self.outputs else self._emission.parts_emitted(task.id.stage)
        )
        return self._own_maps(task.holders)[0].id.ordinal >= printed

    def _stranded(self, task: Task) -> None:
        """Omits the map's host or fails the job, since the map's input cannot be had."""
        if not self._may_leave_out(task):
            return self._fail(m.Fail("stranded", task.id, sorted(task.holders)))
        self._go_on_without(task.holders)
        self._omit(self._own_maps(task.holders))

    def _go_on_without(self, hosts: frozenset[str]) -> None:
        self._skip_budget.add(hosts)
        for host in sorted(hosts):
            self._emit(m.GoOnWithoutHost(host))

    def _add_map(self, maps: Maps, split: m.SplitInfo) -> None:
        if maps.is_tied(
            len(maps.tasks)
        ):  # Any earlier result lacks this CarryOver or the fallback.
            split = split._replace(reused=None)
        task = maps.add(split)
        if self._skip_budget.leaves_out(split.reach, split.holders):
            self._omit([task])
        elif split.reused:
            self._adopt(task, split.reused)
            self._drop_inputs(maps)
        else:
            self._not_all_adopted.add(maps.name)

    def _omit(self, tasks: list[Task]) -> None:
        """Leaves out one host's maps. They are in one stage, as only one reads hosts' own files."""
        self._not_all_adopted.add(stage := tasks[0].id.stage)
        self._maps[stage].withdraw(tasks)  # The result has all of a host's files or none.
        for task in tasks:
            self._slots.kill_all_of(task, "outdated")
            self._emit(m.Omit(task.id))
            self._note_skipped(task, 0)
            self._complete(task, None, RunInfo("", ""))
        self._drop_inputs(self._maps[stage])

    # What follows from the new state

    def _fix(self, stage: Maps | Reduces) -> None:
        """Marks the stage's list of tasks as final."""
        stage.fix()
        if stage.name in self.outputs:
            self._emit(m.Announce(StageSized(stage.name, len(stage.tasks))))

    def _advance(self) -> None:
        for parts in (parts for parts in self._reduces.values() if not parts.is_fixed):
            inputs = [ShuffleInput(self.stages[name], self.outputs[name]) for name in parts.inputs]
            for side in inputs:
                if side.is_complete and side.outputs.sample.lacks_key_fields:
                    return self._fail(m.Fail("no such field", TaskId(side.stage.name, 0)))
            splits = len(self._maps[self._plan.first_map].tasks) if parts.shuffle.by_split else 0
            if cut(parts, inputs, self.hosts.values(), self._emit, self._now, splits):
                self._not_all_adopted.add(parts.name)
                self._fix(parts)

    def _dispatch(self, hosts: Iterable[Host]) -> None:
        """Starts one task on each host per round, so that a few tasks do not pile up on one."""
        waiting = list(hosts)
        while waiting and not self._is_over:
            waiting = [host for host in waiting if host.free > 0 and self._start_one(host)]

    def _start_one(self, host: Host) -> bool:
        for stage in self._by_priority():
            if task := stage.next_for(host, self._now):
                self._start(task, host)
                return True
        return False

    def _by_priority(self) -> Iterable[Maps | Reduces]:
        """Later map stages go first. They read from a serial stage, which stalls all stages before
        it if they lag."""
        return [*reversed(self._maps.values()), *self._reduces.values()]

    def _start(self, task: Task, host: Host) -> None:
        stage, options = self.stages[task.id.stage], m.AttemptOptions()
        if isinstance(stage, Reduces):
            has_lines = any(self.outputs[name].records for name in stage.inputs)
            options = m.AttemptOptions(even_if_empty=not task.id.ordinal and not has_lines)
        else:
            ordinal = task.id.ordinal
            options = m.AttemptOptions(
                carry=stage.carries.get(ordinal), uses_fallback=ordinal >= stage.fallback_from
            )
            may_search = self._policy.skip_bad and self._plan.reads_the_input(stage.name)
            if may_search and self._retries.points_to_the_input(task):
                options = options._replace(may_skip=self._skip_budget.records_left(but=task.id))
        self._slots.start(task, host, self._now, len(stage.tasks), options)

    def _back_up_stragglers(self) -> None:
        for task, host in backups(self.stages, self._slots, self._policy, self._now):
            self._start(task, host)
