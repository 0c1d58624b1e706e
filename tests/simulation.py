"""Drives the real scheduler, fetch planners and resume through a made-up cluster with seeded faults.

python tests/simulation.py 100000      that many random schedules
python tests/simulation.py --seed 17   one schedule, with every event and instruction
python tests/simulation.py --paper     the paper's size, and its two experiments
"""

import random
import resource
import statistics
import sys
from collections import Counter

from simulated_world import Scenario, World

from unixmr.runtime.graph import Edge, Plan, Shuffle, Stage, TaskId, add_stage, map_and_reduce
from unixmr.runtime.records.order import Order
from unixmr.scheduler import messages as m
from unixmr.scheduler.core import Scheduler


def plan_of(*shuffles):
    return Plan(map_and_reduce(Stage(), *shuffles))


def random_plan(rng):
    """Shuffles in a row, among which two inputs may meet and serial stages may stand."""
    stages = {}

    def shuffle():
        parts = rng.choice([1, None, 3, 6])
        return Shuffle(Order().hashed(parts) if parts and rng.random() < 0.4 else Order(), parts)

    def section(source, depth):
        last = add_stage(stages, Stage(inputs=(Edge(source),) if source else ()))
        for _ in range(rng.choice([0, 1, 1, 2, 3][: 5 - 2 * depth])):
            sides = [last, *([section("", depth + 1)] if not depth and rng.random() < 0.25 else [])]
            common = shuffle()
            last = add_stage(stages, Stage("reduce", tuple(Edge(side, common) for side in sides)))
        return last

    last = section("", 0)
    while rng.random() < 0.25:
        last = add_stage(stages, Stage("serial", (Edge(last),)))
        if rng.random() < 0.4:
            break
        last = section(last, 0)
    return Plan(stages)


def random_scenario(seed):
    rng = random.Random(seed)
    names = [f"h{n}" for n in range(rng.randint(1, 6))]
    others = names[1:]  # h0 is sound, so that the job can always go on.
    broken = frozenset(rng.sample(others, min(len(others), rng.choice([0, 0, 1, 2]))))

    policy = m.Policy(
        plan := random_plan(rng),
        parts_may_be_lost=rng.random() < 0.6,
        maps_may_be_stale=rng.random() < 0.6,
        backups=rng.random() < 0.8,
        task_timeout=rng.choice([None, 150]),
        allow_missing=rng.choice([0, 8]),
        streaming=rng.random() < 0.3,
    )
    reaches = rng.choice(
        [["anywhere"]] * 2 + [["anywhere", "cached"], ["anywhere", "replicas", "pinned"]]
    )

    def split(stage):
        reach = rng.choice(reaches) if stage == "map" else "anywhere"
        count = {"anywhere": rng.randint(0, 2), "cached": 1, "replicas": 2, "pinned": 1}[reach]
        able = [name for name in names if name not in broken]
        return m.SplitInfo(100, frozenset(rng.sample(able, min(count, len(able)))), reach)

    kinds = ["crash", "crash", "freeze", "partition", "damage", "restart", "pause", "lose_part"]
    kinds += ["touch", "stall_reader"]
    faults = [
        (rng.uniform(0, 40), rng.choice(kinds), rng.choice(others), rng.choice([0, 2, 20]))
        for _ in range(rng.randint(0, 6) if others else 0)
    ]
    mishaps = ["fails", "input", "gather", "stale"] + (["hangs"] if policy.task_timeout else [])
    maps = [name for name, stage in plan.stages.items() if stage.kind == "map"]
    splits = {n: [split(n) for _ in range(rng.randint(1, 16 // len(maps) + 1))] for n in maps}
    joined = [n for n in maps if rng.random() < 0.3 and all(s.reach != "pinned" for s in splits[n])]
    piped = [item.inputs[0].stage for item in plan.stages.values() if item.kind == "serial"]
    return Scenario(
        policy,
        len(names),
        splits,
        slots=rng.randint(1, 3),
        records=3,
        slow={name: rng.choice([4, 30]) for name in others if rng.random() < 0.2},
        broken=broken,
        mishaps=rng.choice([[], mishaps]),
        random_stages=frozenset(stage for stage in plan.stages if rng.random() < 0.3),
        carries=frozenset(
            TaskId(n, at) for n in joined for at in range(len(splits[n]) - 1) if rng.random() < 0.4
        ),
        enough={stage: rng.randint(1, 3) for stage in piped if rng.random() < 0.3},
        faults=faults,
        input_seconds=rng.choice([0, 0, 1.5]),
        noisy=True,
    )


def run_schedule(seed, scheduler=Scheduler, log=None, **parts):
    """Returns how the job ended. Raises, naming the seed, if anything did not hold."""
    scenario = random_scenario(seed)
    try:
        outcome = World(scenario, seed, scheduler, log, **parts).run().outcome
        why = getattr(outcome, "why", "finished")
        outages = sum(kind in ("crash", "freeze", "partition") for _, kind, _, _ in scenario.faults)
        is_cut_off = outages or any(fault[1] == "touch" for fault in scenario.faults)
        justified = {
            "finished": True,
            "changed": scenario.random_stages
            and (scenario.policy.streaming or "serial" in scenario.policy.plan.stages),
            "stranded": is_cut_off
            and any(s.reach in ("replicas", "pinned") for s in scenario.splits["map"]),
            "crashes": outages >= 4,
            # The sound host failed it too, or was away, before any host had shown that it works.
            "attempts": scenario.broken
            and (scenario.mishaps or any(fault[1] == "pause" for fault in scenario.faults)),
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
        m.Policy(plan_of(Shuffle(parts=reducers)), backups=backups),
        hosts,
        {"map": [m.SplitInfo(64 << 20, frozenset(rng.sample(names, 3))) for _ in range(maps)]},
        slots=2,
        seconds={"map": 45, "reduce": 150, "gather": 100},
        slow=dict.fromkeys(rng.sample(names, hosts // 200), 5),
        faults=[(200, "crash", name, 5) for name in rng.sample(names, killed)],
        in_bulk=True,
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
