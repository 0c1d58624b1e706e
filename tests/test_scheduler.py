"""The paper's rules by name, and the seeded simulation."""

from collections import Counter

import pytest
from simulation import Scenario, World, large_scenario, run_schedule

from unixmr.scheduler import messages as m
from unixmr.scheduler.core import Scheduler
from unixmr.scheduler.cuts import KeySample


@pytest.mark.parametrize("first", range(0, 2000, 500))
def test_every_record_arrives_once_whatever_fails(first):
    outcomes = Counter(map(run_schedule, range(first, first + 500)))
    assert outcomes["finished"] > 450


class KeepsOutdatedParts(Scheduler):
    def _redo_reduces(self, changed):
        pass


class ForgetsLostRuns(Scheduler):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.maps.lose_run = lambda task: None


@pytest.mark.parametrize(
    "broken, sign", [(KeepsOutdatedParts, "lost or doubled"), (ForgetsLostRuns, "lost host|never")]
)
def test_the_simulation_catches_a_broken_scheduler(broken, sign):
    with pytest.raises(AssertionError, match=f"seed [0-9]+: .*({sign})"):
        for seed in range(2000):
            run_schedule(seed, broken)


def world(maps=12, reducers=3, **changes):
    policy = m.Policy(reducers, **changes.pop("policy", {}))
    splits = changes.pop("splits", [m.Split(100)] * maps)
    return World(Scenario(policy, 3, splits, records=4, **changes), seed=1).run()


def attempts(world, kind):
    return sorted(count for task, count in world.starts.items() if task[0] == kind)


def test_a_healthy_job_runs_each_task_once():
    assert attempts(world(), "map") + attempts(world(), "reduce") == [1] * 15


def test_completed_maps_of_a_lost_host_run_again():
    assert (
        attempts(world(faults=[(5, "crash", "h1", 0)]), "map").count(2) == 3
    )  # Two done, one running.


def test_committed_reduces_of_a_lost_host_do_not_run_again():
    healthy = world(reducers=9)
    crashed = world(reducers=9, faults=[(healthy.now - 1.5, "crash", "h1", 0)])
    assert attempts(crashed, "reduce") == [1] * 8 + [2]


def test_a_second_report_is_ignored():
    scheduler = Scheduler(m.Policy(), ["h"])
    scheduler.handle(m.HostUp("h", 1), 0)
    [start] = scheduler.handle(m.SplitsAdded([m.Split(1)]), 0)
    done = m.Done(start.attempt, m.MapOutput("run", "digest"))
    assert m.Accept(start.attempt, "map", 0) in scheduler.handle(done, 1)
    assert scheduler.handle(done, 2) == scheduler.handle(m.Failed(start.attempt), 2) == []


def test_backup_tasks_overtake_a_straggler():
    assert world(slow={"h1": 100}).now < 50
    assert world(slow={"h1": 100}, policy={"backups": False}).now > 150


def test_a_host_that_fails_everything_costs_no_task_its_attempts():
    result = world(maps=40, broken=frozenset(["h1"]), policy={"attempts": 2})
    assert isinstance(result.outcome, m.Finish)
    assert attempts(result, "map").count(2) == 3
    assert result.scheduler.hosts["h1"].set_aside


def test_a_task_that_fails_everywhere_fails_the_job_and_no_host():
    result = world(maps=500, broken=frozenset(["h0", "h1", "h2"]))
    assert (result.outcome.why, len(set(result.outcome.hosts))) == ("attempts", 3)
    assert sum(attempts(result, "map")) < 20
    assert not any(host.set_aside for host in result.scheduler.hosts.values())


def test_maps_run_where_their_input_is():
    splits = [m.Split(100, frozenset([f"h{n // 20}"])) for n in range(60)]
    assert world(splits=splits).starts["local"] >= 54


def test_an_idle_host_takes_maps_from_a_busy_holder():
    assert 10 <= world(splits=[m.Split(100, frozenset(["h0"]))] * 30).starts["local"] < 15


def test_parts_are_gathered_while_maps_run():
    lines = []
    World(Scenario(m.Policy(3, hashed=True), 3, [m.Split(1)] * 12), 1, log=lines.append).run()
    gathering = next(n for n, line in enumerate(lines) if "Gather(" in line)
    assert any("Start(" in line and "kind='map'" in line for line in lines[gathering + 1 :])


def test_a_large_cluster_with_killed_workers_finishes():
    assert isinstance(
        World(large_scenario(200, 3000, 400, 1, killed=20), 1).run().outcome, m.Finish
    )


def test_the_key_sample_stays_bounded_and_even():
    sample = KeySample(m.Policy(8))
    for index in range(2000):
        keys = [b"%09d" % (index * 100 + n) for n in range(100)]
        sample.add(m.MapOutput("", "", 100, 100, 0, keys))
    assert len(sample._weights) < 100_000
    assert [round(int(cut) / 25_000, 2) for cut in sample.plan(8).cuts] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    "bare, user_reducer, cut",
    [(0, True, b"b c\1d"), (2, True, b"b "), (1, False, b"b c"), (2, False, b"b c\1d")],
)
def test_a_cut_separates_no_key(bare, user_reducer, cut):
    sample = KeySample(m.Policy(2, user_reducer=user_reducer))
    sample.add(m.MapOutput("", "", 2, 2, bare, [b"a", b"b c\1d"]))
    assert sample.plan(2).cuts == [cut]
