"""Hosts, a network and a disk for the simulation. The decisions are all the real code's."""

import heapq
import itertools
import math
import random
import time
import zlib
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from unixmr.cache.resume import PreviousInvocation, SurvivingResults
from unixmr.journal import record_types as f
from unixmr.master.journal_entries import fact_of, result_fact
from unixmr.runtime import protocol as p
from unixmr.runtime.graph import TaskId
from unixmr.runtime.sources.input_ranges import CarryOver
from unixmr.runtime.task_result import PartInfo, RunInfo, TaskResult
from unixmr.runtime.task_spec import FetchedBlocks
from unixmr.runtime.worker import fetch_planner as g
from unixmr.scheduler import messages as m
from unixmr.scheduler.core import Scheduler

TIMEOUT = 15


@dataclass
class Scenario:
    policy: m.Policy
    hosts: int
    splits: dict  # By map stage.
    slots: int = 1
    records: int = 4  # A map.
    seconds: dict = field(default_factory=lambda: {"map": 2, "reduce": 3, "gather": 1})
    slow: dict = field(default_factory=dict)  # host -> factor
    broken: frozenset = frozenset()  # Hosts that fail every task.
    mishaps: list = field(default_factory=list)  # What may befall a task, once.
    random_stages: frozenset = frozenset()  # Those that give other keys each time.
    faults: list = field(default_factory=list)  # (time, kind, host, seconds until it is back)
    input_seconds: float = 0  # Between two splits, as from a slow pipe.
    noisy: bool = False  # Whether messages are delayed, reordered and doubled.
    carries: frozenset = frozenset()  # Maps whose last record belongs to the next.
    enough: dict = field(default_factory=dict)  # Parts after which a stage's reader leaves.
    in_bulk: bool = False  # Too large for single fetches and records: only times are modelled.


class Worker:
    def __init__(self, planner, runs=()):
        self.alive = self.known = True
        self.planner, self.runs, self.attempts = planner, set(runs), {}


def crc(*values):
    return zlib.crc32(repr(values).encode())


class World:
    def __init__(
        self,
        scenario,
        seed,
        scheduler=Scheduler,
        log=None,
        planner=g.FetchPlanner,
        earlier=PreviousInvocation,
    ):
        self.scenario, self.rng, self.log = scenario, random.Random(seed), log
        self.make_scheduler, self.make_planner, self.make_earlier = scheduler, planner, earlier
        self.workers = {f"h{n}": Worker(None) for n in range(scenario.hosts)}
        self.now, self.agenda, self.order = 0.0, [], itertools.count()
        self.epoch = self.events = self.reused = 0
        self.scheduler_seconds, self.outcome = 0.0, None
        self.journal, self.on_disk, self.contents = [], {}, {}
        self.starts, self.had_mishap = Counter(), set()
        self.plan = scenario.policy.plan

    def later(self, seconds, action, *arguments):
        heapq.heappush(self.agenda, (self.now + seconds, next(self.order), action, arguments))

    def run(self):
        for at, kind, host, back in self.scenario.faults:
            self.later(at, getattr(self, kind), host, back)
        self.start_master()
        self.later(1, self.tick)
        while self.outcome is None:
            self.now, _, action, arguments = heapq.heappop(self.agenda)
            assert self.now < 8000, "the job never ends"
            action(*arguments)
        if isinstance(self.outcome, m.Finish):
            self.check_result()
        return self

    # The master

    def start_master(self):
        self.epoch, self.began = self.epoch + 1, self.now
        self.scheduler = self.make_scheduler(self.scenario.policy, self.workers)
        self.earlier, self.journal = self.make_earlier(self.journal), [f.SplitSize(1)]
        self.updates, self.committed, self.missing, self.printed = [], {}, set(), Counter()
        self.unplaced, self.waiting, self.offers = (
            set(range(len(self.scenario.splits["map"]))),
            {},
            {},
        )
        self.listed, self.stopped, self.dropped, self.carried = {}, set(), set(), set()
        self.doubts = 0
        kept = self.earlier.runs_by_host()
        for name, worker in self.workers.items():
            worker.known = worker.alive
            if worker.alive:
                self.new_worker(name, worker.runs.intersection(kept[name]))
        self.tell(m.InputBegan())
        for stage in self.scenario.splits:
            if not self.plan.stages[stage].inputs:
                self.add_splits(self.epoch, stage, 0)

    def is_streamed(self, stage):
        return stage != self.plan.last or self.scenario.policy.streaming

    def remains(self):
        def has_part(task, part):
            return not self.is_streamed(task.stage) and self.on_disk.get(task) == part

        alive = {name: worker.runs for name, worker in self.workers.items() if worker.alive}
        runs = {host: {run: self.contents[run][0] for run in own} for host, own in alive.items()}
        return SurvivingResults(runs, has_part, lambda *_: True)

    def on_adopt(self, adopt):
        fact = self.offers.pop(adopt.task)
        self.reused += adopt.task.stage not in self.scenario.splits
        self.journal.append(fact)
        if fact.part:
            self.committed[adopt.task] = PartInfo(*fact.part)

    def add_splits(self, epoch, stage, first):
        if epoch != self.epoch:
            return
        splits, remains, added = self.scenario.splits[stage], self.remains(), []
        for index in range(first, first + 1 if self.scenario.input_seconds else len(splits)):
            self.journal.append(f.SplitsListed([1], stage))
            if offer := self.earlier.offer(TaskId(stage, index), remains, "version"):
                self.offers[TaskId(stage, index)] = offer.fact
            added.append(splits[index]._replace(reused=offer and offer.reused))
        self.tell(m.SplitsAdded(stage, added))
        if first + len(added) < len(splits):
            return self.later(self.scenario.input_seconds, self.add_splits, epoch, stage, first + 1)
        self.listed[stage] = len(splits)
        earlier = self.earlier
        stages, facts = earlier.offer_reduces(self.plan, stage, self.listed, self.remains())
        self.offers |= facts
        self.tell(m.InputEnded(stage, stages))

    def tick(self):
        self.tell(m.Tick())
        self.later(1, self.tick)

    def tell(self, event):
        self.events += 1
        self.pass_on(event)
        if not self.doubts:
            self.pass_on(m.ResultsVerified())

    def pass_on(self, event):
        if self.outcome is not None:
            return
        began = time.perf_counter()
        instructions = self.scheduler.handle(event, self.now - self.began)
        self.scheduler_seconds += time.perf_counter() - began
        if self.log and (instructions or not isinstance(event, m.ResultsVerified)):
            self.log(f"{self.now:8.2f} {str(event)[:100]} -> {str(instructions)[:4000]}")
        for instruction in instructions:
            getattr(self, f"on_{type(instruction).__name__.lower()}")(instruction)
        if not self.scenario.in_bulk and self.outcome is None:
            self.check_state()

    def report(self, event):
        if not self.scenario.noisy:
            return self.later(0, self.deliver, self.epoch, event)
        for _ in range(1 + (self.rng.random() < 0.1)):
            self.later(self.rng.expovariate(5) ** 2 * 5, self.deliver, self.epoch, event)

    def deliver(self, epoch, event):
        if epoch == self.epoch:
            self.tell(event)

    def on_finish(self, instruction):
        self.outcome = instruction

    on_fail = on_finish

    def on_skewedparts(self, instruction):
        pass  # The driver only warns of these, or tells its cache.

    on_sethostaside = on_invalidatecache = on_skewedparts

    def on_cutschosen(self, chosen):
        self.journal.append(fact_of(chosen))

    def on_goonwithouthost(self, instruction):
        self.missing.add(instruction.host)

    def on_accept(self, accept):
        task, is_tied = accept.task, accept.result.carry or accept.attempt in self.carried
        assert task not in self.dropped
        if not self.scenario.in_bulk:
            has_a_version = task.stage in self.scenario.splits and not is_tied
            self.journal.append(result_fact(accept, "version" if has_a_version else ""))
        if not self.plan.shuffle_after(task.stage):
            self.commit(task, accept.result.outcome)

    def commit(self, task, part):
        assert task not in self.committed, "a part was committed twice"
        self.committed[task] = self.on_disk[task] = part

    def on_dropinput(self, drop):
        self.dropped.add(drop.task)

    def on_emitparts(self, emit):
        stage, parts = emit
        assert not self.doubts and all(TaskId(stage, n) in self.committed for n in range(parts))
        self.printed[stage] = parts
        if parts >= self.scenario.enough.get(stage, math.inf):
            self.report(m.ReaderClosed(stage))

    def on_delivered(self, delivered):
        if serial := self.plan.reader_of(delivered.stage):
            self.report(m.SerialEnded(serial))
            if following := self.plan.reader_of(serial):
                self.later(0, self.add_splits, self.epoch, following, 0)

    def on_stopped(self, stopped):
        self.stopped.add(stopped.stage)
        if not self.plan.shuffle_after(stopped.stage):
            self.on_delivered(stopped)

    def on_revoke(self, revoke):
        self.journal.append(fact_of(revoke))
        if not self.plan.shuffle_after(revoke.task.stage):
            assert revoke.task.ordinal >= self.printed[revoke.task.stage], (
                "a printed part was called back"
            )
            self.committed.pop(revoke.task, None)

    def on_omit(self, omit):
        self.on_revoke(omit)
        if not self.plan.shuffle_after(omit.task.stage):
            self.commit(omit.task, None)

    def on_announce(self, announce):
        if self.scenario.in_bulk:
            return self.announce_in_bulk(announce.item)
        self.updates.append(announce.item)
        for name in self.workers:
            self.to_planner(name, announce.item)

    def on_tell(self, tell):
        if self.scenario.in_bulk:
            return self.gather_in_bulk(*tell)
        self.to_planner(*tell)

    # The workers

    def new_worker(self, name, runs):
        self.workers[name] = Worker(self.make_planner(name), runs)
        for item in self.updates:
            self.to_planner(name, item)
        self.tell(m.HostUp(name, self.scenario.slots, runs=frozenset(runs)))

    def duration(self, host, kind):
        is_slowed = kind != "gather" or self.scenario.noisy
        factor = self.scenario.slow.get(host, 1) if is_slowed else 1
        return self.scenario.seconds[kind] * self.rng.uniform(0.85, 1.15) * factor

    def befalls(self, task, mishap):
        if (
            mishap not in self.scenario.mishaps
            or task in self.had_mishap
            or self.rng.random() > 0.08
        ):
            return False
        self.had_mishap.add(task)
        return True

    def to_planner(self, name, event):
        worker = self.workers[name]
        for instruction in worker.planner.handle(event) if worker.alive else ():
            if isinstance(instruction, g.Fetch):
                self.later(
                    self.duration(name, "gather") / 4, self.fetched, name, worker, instruction
                )
            elif not isinstance(instruction, g.Discard):
                self.report(instruction)

    def fetched(self, name, worker, fetch):
        if worker is not self.workers[name]:
            return
        holder, run = self.workers[fetch.source.host], fetch.source.run
        if self.befalls(TaskId(self.plan.reader_of(fetch.source.task.stage), 0), "gather"):
            self.to_planner(name, g.FetchFailed(fetch, "the disk is full", is_our_fault=True))
        elif holder.alive and run in holder.runs:
            self.to_planner(name, g.FetchDone(fetch, FetchedBlocks(run, [], 0)))
        else:
            self.to_planner(name, g.FetchFailed(fetch, "it is gone", is_our_fault=False))

    def on_start(self, start):
        worker, (stage, index) = self.workers[start.host], start.task
        assert worker.known, "a task went to a host that was known to be down"
        assert len(worker.attempts) < self.scenario.slots, "a host got more tasks than it has slots"
        assert stage not in self.stopped and start.task not in self.dropped
        split = self.scenario.splits[stage][index] if stage in self.scenario.splits else None
        if start.options.carry:
            self.carried.add(start.attempt)
        assert not split or split.reach != "pinned" or start.host in split.holders
        self.starts[stage, index] += 1
        self.starts["local"] += bool(split and start.host in split.holders)
        worker.attempts[start.attempt] = start
        seconds = self.duration(start.host, "map" if split else "reduce")
        if start.host in self.scenario.broken:
            seconds = 0.05
        if not self.befalls(start.task, "hangs"):
            self.later(seconds, self.finished, worker, start, self.input_of(worker, start))

    def input_of(self, worker, start):
        """The task's records, or None if it cannot read them."""
        stage, index = start.task
        if self.scenario.in_bulk:
            return []
        if stage in self.scenario.splits:
            records = [(stage, index, n) for n in range(self.scenario.records)]
            records = records[:-1] if start.task in self.scenario.carries else records
            return [(stage, index - 1, self.scenario.records - 1)] * bool(
                start.options.carry
            ) + records
        if not worker.alive or not (share := worker.planner.complete_share(start.task)):
            return None
        runs = [run for run in share.in_place.values() if run]
        for run in sorted(set(runs) - worker.runs)[:1]:
            return self.to_planner(start.host, g.DamageFound(start.task, run, "it is gone"))
        runs += [fetched.path for fetched in share.fetched.values()]
        (part, low, high), order = share.selection, self.plan.stages[stage].inputs[0].shuffle.order
        return [
            record
            for run in runs
            for key, record in self.contents[run][1]
            if int(key, 16) % order.parts == part
            and (low or b"") <= key
            and (high is None or key < high)
        ]

    def on_kill(self, kill):
        self.workers[kill.host].attempts.pop(kill.attempt, None)

    def finished(self, worker, start, records):
        if not worker.alive or worker is not self.workers[start.host]:
            return
        if not worker.attempts.pop(start.attempt, None):
            return
        if start.host in self.scenario.broken or self.befalls(start.task, "fails"):
            return self.report(m.Failed(start.attempt))
        if records is None or self.befalls(start.task, "input"):
            return self.report(m.Failed(start.attempt, "input"))
        # A check of a kept map ends before the map's first result.
        is_first = start.task.stage == "map" and start.number == 1 and not self.printed.total()
        is_first &= self.scenario.policy.maps_may_be_stale
        if is_first and not self.earlier.has_results and self.befalls(start.task, "stale"):
            return self.tell(m.Failed(start.attempt, "stale"))
        name = f"{self.epoch}-{start.attempt}"
        if not self.plan.shuffle_after(start.task.stage):
            outcome = PartInfo(len(records), crc(sorted(records)))
            self.contents[outcome] = records
        else:
            outcome = self.run_of(name, start.task, records)
            worker.runs.add(name)
        carry = CarryOver(b"record", True) if start.task in self.scenario.carries else None
        self.report(m.Done(start.attempt, TaskResult(outcome, carry=carry)))

    def run_of(self, name, task, records):
        if self.scenario.in_bulk:
            return RunInfo(
                name, "same", 4, 4 << 20, 0, [b"%08x" % crc(task, n) for n in range(4)], 1 << 20
            )
        salt = name if task.stage in self.scenario.random_stages else task.stage
        lines = sorted((b"%08x" % crc(salt, record), record) for record in records)
        keys, parts = (
            tuple(key for key, _ in lines),
            self.plan.shuffle_after(task.stage).order.parts,
        )
        run = RunInfo(
            name, f"{crc(lines):x}", len(keys), len(keys) << 20, 0, keys, 1 << 20, (1,) * parts
        )
        self.contents[name] = run, lines
        return run

    # For scenarios in bulk: a part is gathered some time after every run has a place.

    def announce_in_bulk(self, item):
        if isinstance(item, p.RunPlaced):
            (self.unplaced.discard if item.host else self.unplaced.add)(item.task.ordinal)
        if not self.unplaced:
            waiting, self.waiting = self.waiting, {}
            for (host, _), gather in waiting.items():
                self.gather_in_bulk(host, gather)

    def gather_in_bulk(self, host, message):
        self.waiting.pop((host, message.task), None)
        if isinstance(message, p.Gather) and self.unplaced:
            self.waiting[host, message.task] = message
        elif isinstance(message, p.Gather):
            self.later(
                self.duration(host, "gather"), self.report, p.Gathered(message.task, message.ticket)
            )

    # Faults

    def crash(self, host, back):
        self.fall_silent(host, back, noticed_after=0)

    def freeze(self, host, back):
        self.fall_silent(host, back, noticed_after=TIMEOUT, keeps_runs=True)

    def partition(self, host, back):
        """As a freeze, but what the host had finished is reported once it is too late."""
        for attempt in self.workers[host].attempts if self.workers[host].alive else ():
            late = m.Done(attempt, TaskResult(RunInfo("late", "late")))
            self.later(TIMEOUT + 1, self.deliver, self.epoch, late)
        self.freeze(host, back)

    def pause(self, *_):
        """The master was stopped for so long that every worker has ended."""
        for host in self.workers:
            self.fall_silent(host, self.rng.uniform(0.1, 1), 0, keeps_runs=True, by_pause=True)

    def fall_silent(self, host, back, noticed_after, keeps_runs=False, by_pause=False):
        worker = self.workers[host]
        if worker.alive:
            worker.alive = False
            self.later(noticed_after, self.notice, host, by_pause)
            if back:
                self.later(
                    noticed_after + back, self.new_worker, host, worker.runs if keeps_runs else ()
                )

    def notice(self, host, by_pause):
        self.workers[host].known = False
        self.tell(m.HostLost(host, by_pause=by_pause))

    def damage(self, host, _):
        if runs := sorted(self.workers[host].runs):
            self.workers[host].runs.remove(self.rng.choice(runs))

    def lose_part(self, *_):
        """As when the only copy of a data set's split goes with its host."""
        made = [
            t.ordinal
            for t, part in self.committed.items()
            if part and not self.is_streamed(t.stage)
        ]
        if made and self.scenario.policy.parts_may_be_lost:
            self.tell(m.PartLost(self.rng.choice(made)))

    def touch(self, host, seconds):
        """One of its own files is read again. With a hung disk, no answer comes."""
        own = (frozenset([host]), "pinned")
        maps = self.scheduler.stages.get("map")
        if maps and any((task.holders, task.reach) == own for task in maps.tasks):
            self.doubts += 1
            self.later(seconds, self.verified, self.epoch, host, seconds > TIMEOUT or not seconds)

    def verified(self, epoch, host, is_unanswered):
        if epoch == self.epoch:
            if is_unanswered:
                self.tell(m.InputHostUnverified(host))
            self.doubts -= 1

    def stall_reader(self, _, seconds):
        if self.is_streamed("map") and not self.plan.shuffle_after("map"):
            self.tell(m.ReaderBehind("map", self.printed["map"], bool(self.doubts)))
            self.later(seconds, self.tell, m.ReaderBehind("map", None))

    def restart(self, *_):
        """The master is killed, perhaps before it has written its last facts."""
        del self.journal[len(self.journal) - self.rng.choice([0, 0, 1, 2, 5]) :]
        self.start_master()

    # What must hold

    @cached_property
    def unshuffled(self):
        return {name for name in self.plan.stages if not self.plan.shuffle_after(name)}

    def check_state(self):
        for stage in self.scheduler.stages.values():
            assert stage.left == sum(not task.completed for task in stage.tasks)
            for task in stage.tasks:
                assert not (task.completed and task.attempts), "a completed task is in progress"
                assert len({attempt.host for attempt in task.attempts}) == len(task.attempts)
                assert not task.host or task.host.up, "a run is placed on a lost host"
        for host in self.scheduler.hosts.values():
            assert len(host.running) <= (host.slots if host.up else 0)
        ends = [own for name, own in self.scheduler.stages.items() if name in self.unshuffled]
        completed = {task.id for stage in ends for task in stage.tasks if task.completed}
        assert {task for task in self.committed if task.stage not in self.stopped} == completed

    def check_result(self):
        assert len(self.missing) <= self.scenario.policy.allow_missing
        for name, stage in self.scheduler.stages.items():
            if not self.plan.shuffle_after(name):
                parts = [self.committed[task.id] for task in stage.tasks]
                if not self.scenario.in_bulk:
                    arrived = Counter(
                        r for part in filter(None, parts) for r in self.contents[part]
                    )
                    assert arrived == Counter(self.records_for(name)), "lost or doubled"

    def records_for(self, end):
        for stage in self.scenario.splits.keys() & self.plan.upstream(end):
            for place, split in enumerate(self.scenario.splits[stage]):
                if split.reach != "pinned" or self.missing.isdisjoint(split.holders):
                    yield from ((stage, place, n) for n in range(self.scenario.records))
