"""Drives the real scheduler through a made-up cluster with seeded faults.

python tests/simulation.py 100000      that many random schedules
python tests/simulation.py --seed 17   one schedule, with every event and instruction
python tests/simulation.py --paper     the paper's size, and its two experiments
"""

import heapq
import itertools
import random
import resource
import statistics
import sys
import time
import zlib
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field

from unixmr.scheduler import messages as m
from unixmr.scheduler.core import Scheduler

TIMEOUT = 15


@dataclass
class Scenario:
    policy: m.Policy
    hosts: int
    splits: list
    slots: int = 1
    records: int = 0  # A map. With none, only the versions that each part saw are checked.
    seconds: dict = field(default_factory=lambda: {"map": 2, "reduce": 3, "gather": 1})
    slow: dict = field(default_factory=dict)  # host -> factor
    broken: frozenset = frozenset()  # Hosts that fail every task.
    flaky: float = 0  # The chance that a task's first attempt fails.
    random_mapper: bool = False
    faults: list = field(default_factory=list)  # (time, kind, host, seconds until it is back)
    noisy: bool = False  # Whether messages are delayed, reordered and doubled.
    checked: bool = True


class Worker:
    def __init__(self):
        self.alive = self.known = True
        self.life = 0
        self.runs = set()
        self.attempts = {}
        self.sites = {}  # part -> [ticket, the versions that it has fetched]


class World:
    """The hosts, the network, and the part of the master that keeps the journal."""

    def __init__(self, scenario, seed, scheduler=Scheduler, log=None):
        self.scenario, self.rng, self.make_scheduler, self.log = (
            scenario,
            random.Random(seed),
            scheduler,
            log,
        )
        self.workers = {f"h{n}": Worker() for n in range(scenario.hosts)}
        self.now, self.agenda, self.order = 0.0, [], itertools.count()
        self.epoch = self.events = 0
        self.scheduler_seconds = 0.0
        self.outcome = self.plan = None
        self.journal, self.committed, self.missing = {}, {}, set()
        self.printed, self.starts = 0, Counter()
        self.map_only = scenario.policy.reducers == 0

    def later(self, seconds, action, *arguments):
        heapq.heappush(self.agenda, (self.now + seconds, next(self.order), action, arguments))

    def run(self):
        for at, kind, host, back in self.scenario.faults:
            self.later(at, getattr(self, kind), host, back)
        self.start_master()
        self.later(1, self.tick)
        while self.outcome is None:
            self.now, _, action, arguments = heapq.heappop(self.agenda)
            assert self.now < 5000, "the job never ends"
            action(*arguments)
        if isinstance(self.outcome, m.Finish):
            self.check_result()
        return self

    # The master

    def start_master(self):
        self.epoch += 1
        self.scheduler = self.make_scheduler(self.scenario.policy, self.workers)
        self.places, self.unplaced = {}, set(range(len(self.scenario.splits)))
        self.versions, self.waiting, self.reports = None, {}, {}
        self.began = self.now
        if self.scenario.policy.streaming:
            self.committed, self.printed = {}, 0
        if self.missing:
            self.committed, self.missing = {}, set()
        for name, worker in self.workers.items():
            worker.attempts, worker.sites, worker.known = {}, {}, worker.alive
            if worker.alive:
                self.tell(m.HostUp(name, self.scenario.slots))
        splits = [self.resumed(index, split) for index, split in enumerate(self.scenario.splits)]
        self.tell(m.SplitsAdded(splits))
        has_parts = self.committed and not self.map_only
        self.tell(m.InputEnded(self.plan, list(self.committed)) if has_parts else m.InputEnded())

    def resumed(self, index, split):
        if self.map_only:
            return split._replace(earlier=m.MapOutput("", "")) if index in self.committed else split
        if index not in self.journal:
            return split
        host, output = self.journal[index]
        stands = self.workers[host].alive and output.run in self.workers[host].runs
        return split._replace(earlier=output, earlier_host=host if stands else None)

    def tick(self):
        self.tell(m.Tick())
        self.later(1, self.tick)

    def tell(self, event):
        if self.outcome is not None:
            return
        began = time.perf_counter()
        instructions = self.scheduler.handle(event, self.now - self.began)
        self.scheduler_seconds += time.perf_counter() - began
        self.events += 1
        if self.log:
            self.log(f"{self.now:8.2f} {str(event)[:100]} -> {str(instructions)[:400]}")
        for instruction in instructions:
            getattr(self, f"on_{type(instruction).__name__.lower()}", lambda _: None)(instruction)
        if self.scenario.checked and self.outcome is None:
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

    def on_planned(self, instruction):
        assert not self.committed or instruction.plan == self.plan, "new cuts under finished parts"
        self.plan = instruction.plan

    def on_missing(self, instruction):
        self.missing.add(instruction.host)

    def on_accept(self, accept):
        host, result = self.reports.pop(accept.attempt)
        if accept.kind == "map" and not self.map_only:
            self.journal[accept.task] = host, result
        else:
            self.commit(accept.task, result)

    def commit(self, index, result):
        assert index not in self.committed, "a part was committed twice"
        self.committed[index] = result
        while self.scenario.policy.streaming and self.printed in self.committed:
            self.printed += 1

    def on_revoke(self, revoke):
        assert revoke.part >= self.printed, "a printed part was called back"
        self.committed.pop(revoke.part, None)
        if revoke.for_good:
            self.commit(revoke.part, [])

    def on_announce(self, place):
        earlier, self.places[place.map] = self.places.get(place.map), place
        if not earlier or earlier.digest != place.digest:
            self.versions = None
        if not place.digest:
            self.journal.pop(place.map, None)
        (self.unplaced.discard if place.host or not place.digest else self.unplaced.add)(place.map)
        if not self.unplaced or (self.scenario.checked and place.host):
            for host, part in list(self.waiting):
                self.try_to_gather(host, part)

    # The workers

    def duration(self, host, kind):
        is_slowed = kind != "gather" or self.scenario.noisy
        factor = self.scenario.slow.get(host, 1) if is_slowed else 1
        return self.scenario.seconds[kind] * self.rng.uniform(0.85, 1.15) * factor

    def on_gather(self, gather):
        site = self.workers[gather.host].sites.setdefault(gather.part, [0, None])
        site[0] = gather.ticket
        self.try_to_gather(gather.host, gather.part)

    def on_release(self, release):
        self.workers[release.host].sites.pop(release.part, None)

    def current_versions(self):
        if self.versions is None:
            self.versions = tuple(self.places[n].digest for n in range(len(self.places)))
        return self.versions

    def to_fetch(self, site):
        """The maps that a site lacks, or None if some of them have no place yet."""
        if len(self.places) < len(self.scenario.splits):
            return None
        if site[1] is None:
            return None if self.unplaced else range(len(self.places))
        lacking = [
            n
            for n, (a, b) in enumerate(zip(site[1], self.current_versions(), strict=True))
            if a != b
        ]
        return lacking if self.unplaced.isdisjoint(lacking) else None

    def try_to_gather(self, host, part):
        self.waiting.pop((host, part), None)
        if site := self.workers[host].sites.get(part):
            if self.to_fetch(site) is None:
                self.waiting[host, part] = None
            else:
                self.later(self.duration(host, "gather"), self.gathered, host, part, site, site[0])

    def gathered(self, host, part, site, ticket):
        worker = self.workers[host]
        if not worker.alive or worker.sites.get(part) is not site or site[0] != ticket:
            return
        lacking = self.to_fetch(site)
        for place in (self.places[n] for n in (lacking or ())) if self.scenario.checked else ():
            source = place.host and self.workers[place.host]
            if source and not (source.alive and place.run in source.runs):
                self.report(m.RunLost(place.map, place.run))
                lacking = None
        if lacking is None:
            self.waiting[host, part] = None
        else:
            site[1] = self.current_versions()
            self.report(m.Gathered(ticket))

    def on_start(self, start):
        worker = self.workers[start.host]
        assert worker.known, "a task went to a host that was known to be down"
        assert len(worker.attempts) < self.scenario.slots, "a host got more tasks than it has slots"
        split = self.scenario.splits[start.task] if start.kind == "map" else None
        assert not split or split.reach != "pinned" or start.host in split.holders
        self.starts[start.kind, start.task] += 1
        self.starts["local"] += bool(split and start.host in split.holders)
        worker.attempts[start.attempt] = start
        seen = None if split or not worker.alive else worker.sites[start.task][1]
        assert split or not worker.alive or seen, "a reduce began without its input"
        seconds = (
            0.05 if start.host in self.scenario.broken else self.duration(start.host, start.kind)
        )
        self.later(seconds, self.finished, start, seen, self.plan)

    def on_kill(self, kill):
        self.workers[kill.host].attempts.pop(kill.attempt, None)

    def finished(self, start, seen, plan):
        worker = self.workers[start.host]
        if not worker.alive or worker.attempts.get(start.attempt) is not start:
            return
        del worker.attempts[start.attempt]
        if start.host in self.scenario.broken or (
            start.number == 1 and self.rng.random() < self.scenario.flaky
        ):
            return self.report(m.Failed(start.attempt))
        output = None
        if start.kind == "reduce":
            result = self.reduce(start.task, seen, plan)
        elif self.map_only:
            result = [(start.task, n) for n in range(self.scenario.records)]
        else:
            run = f"{self.epoch}-{start.attempt}"
            digest = run if self.scenario.random_mapper else "same"
            keys = [key for key, _ in self.lines(start.task, digest, self.scenario.records or 4)]
            result = output = m.MapOutput(run, digest, len(keys) << 20, len(keys), 0, keys, 1 << 20)
            worker.runs.add(run)
        self.reports[start.attempt] = start.host, result
        self.report(m.Done(start.attempt, output))

    @staticmethod
    def lines(index, digest, count):
        return [
            (b"%08x" % zlib.crc32(f"{index} {digest} {n}".encode()), (index, n))
            for n in range(count)
        ]

    def reduce(self, part, seen, plan):
        if not self.scenario.records:
            return seen
        lines = [
            line
            for n, digest in enumerate(seen)
            if digest
            for line in self.lines(n, digest, self.scenario.records)
        ]
        if self.scenario.policy.hashed:
            return [record for key, record in lines if int(key, 16) % plan.parts == part]
        return [record for key, record in lines if bisect_right(plan.cuts, key) == part]

    # Faults

    def crash(self, host, back):
        self.fall_silent(host, back, noticed_after=0)

    def freeze(self, host, back):
        self.fall_silent(host, back, noticed_after=TIMEOUT)

    def partition(self, host, back):
        """As a freeze, but what the host had finished is reported once it is too late."""
        for attempt in self.workers[host].attempts:
            late = m.Done(attempt, m.MapOutput("late", "late"))
            if self.workers[host].alive:
                self.later(TIMEOUT + 1, self.deliver, self.epoch, late)
        self.freeze(host, back)

    def fall_silent(self, host, back, noticed_after):
        worker = self.workers[host]
        if worker.alive:
            worker.alive, worker.runs = False, set()
            self.later(noticed_after, self.notice, host)
            if back:
                self.later(noticed_after + back, self.come_back, host)

    def notice(self, host):
        self.workers[host].known, self.workers[host].sites = False, {}
        self.tell(m.HostLost(host))

    def come_back(self, host):
        self.workers[host] = Worker()
        self.tell(m.HostUp(host, self.scenario.slots))

    def damage(self, host, _):
        if runs := sorted(self.workers[host].runs):
            self.workers[host].runs.remove(self.rng.choice(runs))

    def restart(self, *_):
        self.start_master()

    # What must hold

    def check_state(self):
        scheduler = self.scheduler
        assert scheduler.maps.left == sum(not task.completed for task in scheduler.maps.tasks)
        for task in scheduler.maps.tasks + scheduler.shuffle.parts:
            assert not (task.completed and task.attempts), "a completed task is in progress"
            assert len({attempt.host for attempt in task.attempts}) == len(task.attempts)
            assert not task.host or task.host.up, "a run is placed on a lost host"
        for host in scheduler.hosts.values():
            assert len(host.running) <= host.slots * host.up
        assert (
            self.map_only
            or not scheduler.shuffle.parts
            or self.committed.keys()
            == {part.index for part in scheduler.shuffle.parts if part.completed}
        )

    def check_result(self):
        splits = self.scenario.splits
        assert sorted(self.committed) == list(
            range(len(splits) if self.map_only else self.plan.parts)
        )
        if not self.scenario.records:
            assert all(seen is self.current_versions() for seen in self.committed.values())
            return
        kept = [
            n
            for n, s in enumerate(splits)
            if s.reach != "pinned" or self.missing.isdisjoint(s.holders)
        ]
        arrived = Counter(record for records in self.committed.values() for record in records)
        assert arrived == Counter(itertools.product(kept, range(self.scenario.records))), (
            "lost or doubled"
        )
        assert len(self.missing) <= self.scenario.policy.allow_missing


def random_scenario(seed):
    rng = random.Random(seed)
    names = [f"h{n}" for n in range(rng.randint(1, 8))]
    others = names[1:]  # h0 is sound, so that the job can always go on.
    broken = frozenset(rng.sample(others, min(len(others), rng.choice([0, 0, 1, 2]))))
    reducers = rng.choice([0, 1, None, 3, 8])
    policy = m.Policy(
        reducers,
        hashed=reducers in (3, 8) and rng.random() < 0.5,
        backups=rng.random() < 0.8,
        allow_missing=rng.choice([0, 8]),
        streaming=rng.random() < 0.3,
    )
    reaches = rng.choice([["anywhere"]] * 3 + [["anywhere", "replicas", "pinned"]])

    def split():
        reach = rng.choice(reaches)
        count = {"anywhere": rng.randint(0, 2), "replicas": 2, "pinned": 1}[reach]
        able = [name for name in names if name not in broken]
        return m.Split(100, frozenset(rng.sample(able, min(count, len(able)))), reach)

    kinds = ["crash", "crash", "freeze", "partition", "damage", "restart"]
    faults = [
        (rng.uniform(0, 30), rng.choice(kinds), rng.choice(others), rng.choice([0, 2, 20]))
        for _ in range(rng.randint(0, 6) if others else 0)
    ]
    return Scenario(
        policy,
        len(names),
        [split() for _ in range(rng.randint(1, 30))],
        slots=rng.randint(1, 3),
        records=5,
        slow={name: rng.choice([4, 30]) for name in others if rng.random() < 0.2},
        broken=broken,
        flaky=rng.choice([0, 0.2]),
        random_mapper=rng.random() < 0.4,
        faults=faults,
        noisy=True,
    )


def run_schedule(seed, scheduler=Scheduler, log=None):
    """Returns how the job ended. Raises, naming the seed, if anything did not hold."""
    scenario = random_scenario(seed)
    try:
        outcome = World(scenario, seed, scheduler, log).run().outcome
        why = getattr(outcome, "why", "finished")
        outages = sum(kind in ("crash", "freeze", "partition") for _, kind, _, _ in scenario.faults)
        justified = {
            "finished": True,
            "changed": scenario.random_mapper and scenario.policy.streaming,
            "stranded": outages and any(split.reach != "anywhere" for split in scenario.splits),
            "crashes": outages >= 4,
            # The sound host failed it too, before any host had shown that it works.
            "attempts": scenario.flaky and len(scenario.broken) == 2,
        }
        assert justified.get(why), f"the job failed without need: {outcome}"
    except Exception as error:
        raise AssertionError(
            f"seed {seed}: {error!r}; see python tests/simulation.py --seed {seed}"
        ) from error
    return why


def large_scenario(hosts, maps, reducers, seed, backups=True, killed=0):
    """Two slots a host, three copies of each split, and one host in 200 five times slower at tasks."""
    rng = random.Random(seed)
    names = [f"h{n}" for n in range(hosts)]
    return Scenario(
        m.Policy(reducers, backups=backups),
        hosts,
        [m.Split(64 << 20, frozenset(rng.sample(names, 3))) for _ in range(maps)],
        slots=2,
        seconds={"map": 45, "reduce": 150, "gather": 100},
        slow=dict.fromkeys(rng.sample(names, hosts // 200), 5),
        faults=[(200, "crash", name, 5) for name in rng.sample(names, killed)],
        checked=False,
    )


def paper():
    world = World(large_scenario(2000, 200_000, 5000, seed=1), 1).run()
    print(
        f"2,000 hosts, 200,000 maps, 5,000 reduces: {world.outcome}, {world.events:,} events,"
        f" {world.events / world.scheduler_seconds:,.0f} a second,"
        f" {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB with the simulator,"
        f" {world.starts['local'] / 200_000:.1%} local"
    )
    del world
    variants = {
        "as usual": {},
        "no backup tasks": {"backups": False},
        "200 workers killed": {"killed": 200},
    }
    usual = None
    for name, changes in variants.items():
        worlds = (
            World(large_scenario(1746, 15_000, 4000, seed, **changes), seed).run()
            for seed in range(3)
        )
        seconds = statistics.median(world.now for world in worlds)
        usual = usual or seconds
        print(
            f"sort on 1,746 hosts, {name}: {seconds:.0f} simulated seconds ({seconds / usual - 1:+.0%})"
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--paper"]:
            paper()
        case ["--seed", seed]:
            print(random_scenario(int(seed)))
            print(run_schedule(int(seed), log=print))
        case [count] if count.isdigit():
            print(dict(Counter(map(run_schedule, range(int(count))))))
        case _:
            sys.exit(__doc__)
