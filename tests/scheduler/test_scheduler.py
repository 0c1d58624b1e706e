"""The paper's rules by name, and the seeded simulation."""

import re
from collections import Counter

import pytest
from simulated_world import Scenario, World
from simulation import large_scenario, plan_of, run_schedule

from unixmr.cache.resume import PreviousInvocation
from unixmr.runtime.graph import Edge, Plan, Shuffle, Stage, TaskId
from unixmr.runtime.protocol import RunLost
from unixmr.runtime.records.order import Order
from unixmr.runtime.task_result import PartInfo, RunInfo, TaskResult
from unixmr.runtime.worker.fetch_planner import FetchPlanner
from unixmr.scheduler import messages as m
from unixmr.scheduler.core import Scheduler
from unixmr.scheduler.key_sample import KeySample


@pytest.mark.parametrize("first", range(0, 2000, 500))
def test_every_record_arrives_once_whatever_fails(first):
    outcomes = Counter(map(run_schedule, range(first, first + 500)))
    assert outcomes["finished"] > 450


class KeepsOutdatedParts(Scheduler):
    def _redo_all_after(self, changed):
        pass


class ForgetsLostRuns(Scheduler):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        for outputs in self.outputs.values():
            outputs.lose = lambda *_: None


class KeepsOutdatedFetches(FetchPlanner):
    def _place(self, placed):
        self._places[placed.task.stage].pop(placed.task, None)
        super()._place(placed)


class ForgetsDigests(PreviousInvocation):
    def offer(self, task, remains, version=""):
        offer = super().offer(task, remains, version)
        if offer and offer.reused.run and not offer.reused.host:
            return offer._replace(reused=m.Reused(RunInfo("", "")))
        return offer


class ForgetsCarries(Scheduler):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._run_again = lambda task: None


@pytest.mark.parametrize(
    "broken, sign",
    [
        ({"scheduler": KeepsOutdatedParts}, "lost or doubled"),
        ({"scheduler": ForgetsLostRuns}, "lost host|never"),
        ({"scheduler": ForgetsCarries}, "lost or doubled"),
        ({"planner": KeepsOutdatedFetches}, "lost or doubled"),
        ({"earlier": ForgetsDigests}, "lost or doubled"),
    ],
)
def test_the_simulation_catches_what_is_broken_on_purpose(broken, sign):
    with pytest.raises(AssertionError, match=f"seed [0-9]+: .*({sign})"):
        for seed in range(5000):
            run_schedule(seed, **broken)


def world(maps=12, reducers=(3,), **changes):
    policy = m.Policy(
        plan_of(*(Shuffle(parts=parts) for parts in reducers)), **changes.pop("policy", {})
    )
    splits = changes.pop("splits", [m.SplitInfo(100)] * maps)
    return World(Scenario(policy, 3, {"map": splits}, **changes), seed=1).run()


def attempts(world, kind):
    return sorted(count for task, count in world.starts.items() if task[0] == kind)


def test_a_healthy_job_runs_each_task_once():
    assert attempts(world(), "map") + attempts(world(), "reduce") == [1] * 15


def test_completed_maps_of_a_lost_host_run_again():
    assert (
        attempts(world(faults=[(5, "crash", "h1", 0)]), "map").count(2) == 3
    )  # Two done, one running.


def test_committed_reduces_of_a_lost_host_do_not_run_again():
    healthy = world(reducers=[9])
    crashed = world(reducers=[9], faults=[(healthy.now - 1.5, "crash", "h1", 0)])
    assert attempts(crashed, "reduce") == [1] * 8 + [2]


def test_a_lost_run_is_made_again_from_as_far_back_as_needed():
    healthy = world(maps=3, reducers=[3, 3, 3])
    crashed = world(maps=3, reducers=[3, 3, 3], faults=[(healthy.now - 1, "crash", "h1", 0)])
    for kind in ("map", "reduce", "reduce2", "reduce3"):
        assert attempts(crashed, kind) == [1, 1, 2], kind


def test_two_inputs_share_their_cuts_and_only_what_is_lost_runs_again():
    edges = Edge("map", Shuffle(parts=3)), Edge("map2", Shuffle(parts=3))
    plan = Plan({"map": Stage(), "map2": Stage(), "reduce": Stage("reduce", edges)})
    splits = dict.fromkeys(["map", "map2"], [m.SplitInfo(100)] * 3)
    healthy = World(Scenario(m.Policy(plan), 3, splits), seed=1).run()
    faults = [(healthy.now - 1, "crash", "h1", 0)]
    crashed = World(Scenario(m.Policy(plan), 3, splits, faults=faults), seed=1).run()
    assert [attempts(crashed, kind) for kind in plan.stages] == [[1, 1, 2]] * 3


def test_a_stopped_master_costs_only_the_running_attempts():
    paused = world(faults=[(5, "pause", "h1", 0)])
    assert attempts(paused, "map") == [1] * 9 + [2] * 3


def test_a_restarted_master_takes_over_every_stage():
    restart = [(world(reducers=[3, 3]).now - 1, "restart", "h1", 0)]
    resumed = world(reducers=[3, 3], faults=restart)
    assert resumed.reused >= 3 and set(attempts(resumed, "map") + attempts(resumed, "reduce")) == {
        1
    }


def test_a_second_report_is_ignored():
    scheduler = Scheduler(m.Policy(plan_of(Shuffle())), ["h"])
    scheduler.handle(m.HostUp("h", 1), 0)
    [start] = scheduler.handle(m.SplitsAdded("map", [m.SplitInfo(1)]), 0)
    done = m.Done(start.attempt, TaskResult(RunInfo("run", "digest")))
    assert m.Accept(start.attempt, "h", TaskId("map", 0), done.result) in scheduler.handle(done, 1)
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
    splits = [m.SplitInfo(100, frozenset([f"h{n // 20}"])) for n in range(60)]
    assert world(splits=splits).starts["local"] >= 54


def test_an_idle_host_takes_maps_from_a_busy_holder():
    assert 10 <= world(splits=[m.SplitInfo(100, frozenset(["h0"]))] * 30).starts["local"] < 15


def test_parts_are_gathered_while_maps_run():
    lines = []
    policy = m.Policy(plan_of(Shuffle(Order().hashed(3), 3)))
    World(Scenario(policy, 3, {"map": [m.SplitInfo(1)] * 12}), 1, log=lines.append).run()
    gathering = next(n for n, line in enumerate(lines) if "Gather(" in line)
    assert any(re.search(r"Start\([^(]*\(stage='map'", line) for line in lines[gathering + 1 :])


def test_a_large_cluster_with_killed_workers_finishes():
    assert isinstance(
        World(large_scenario(200, 3000, 400, 1, killed=20), 1).run().outcome, m.Finish
    )


def test_the_key_sample_stays_bounded_and_even():
    sample = KeySample(Shuffle(parts=8))
    for index in range(2000):
        keys = [b"%09d" % (index * 100 + n) for n in range(100)]
        sample.add(RunInfo("", "", 100, 100, 0, keys))
    assert len(sample._weights) < 100_000
    assert [round(int(cut) / 25_000, 2) for cut in sample.cuts(8).ranks] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    "bare, user_reducer, cut",
    [(0, True, b"b c\1d"), (2, True, b"b "), (1, False, b"b c"), (2, False, b"b c\1d")],
)
def test_a_cut_separates_no_key(bare, user_reducer, cut):
    sample = KeySample(Shuffle(parts=2, reducer="cat" if user_reducer else None))
    sample.add(RunInfo("", "", 2, 2, bare, (b"a", b"b c\1d")))
    assert sample.cuts(2).ranks == (cut,)


def test_a_host_that_is_left_out_stays_out_of_input_that_is_listed_later():
    scheduler = Scheduler(m.Policy(plan_of(Shuffle()), allow_missing=1), ["a", "b"])
    own = m.SplitInfo(100, frozenset("a"), "pinned")
    events = [m.HostUp("b", 1), m.InputBegan(), m.HostLost("a", True), m.SplitsAdded("map", [own])]
    events += [
        m.Tick(),
        m.HostUp("a", 1),
        m.SplitsAdded("map", [own]),
        m.InputEnded("map"),
        m.Tick(),
    ]
    said = [order for event in events for order in scheduler.handle(event, 0)]
    assert [order.task.ordinal for order in said if isinstance(order, m.Omit)] == [0, 1]
    assert not any(isinstance(order, m.Start) and order.task.stage == "map" for order in said)
    assert not any(isinstance(order, m.Fail) for order in said)


def told(scheduler, *events):
    return [order for event in events for order in scheduler.handle(event, 0)]


@pytest.mark.parametrize("allowed, ending", [(1, m.Finish), (0, m.Fail)])
def test_an_owner_that_cannot_be_checked_is_a_missing_host(allowed, ending):
    scheduler = Scheduler(m.Policy(plan_of(), allow_missing=allowed, streaming=True), ["a"])
    own = m.SplitInfo(100, frozenset("a"), "pinned")
    [start] = told(
        scheduler,
        m.HostUp("a", 1),
        m.InputBegan(),
        m.SplitsAdded("map", [own]),
        m.InputEnded("map"),
    )
    done = m.Done(start.attempt, TaskResult(PartInfo(1, 1)))
    assert list(map(type, told(scheduler, done))) == [m.Accept]
    said = list(map(type, told(scheduler, m.InputHostUnverified("a"), m.ResultsVerified())))
    assert said == (
        [m.GoOnWithoutHost, m.Omit, m.EmitParts, m.Delivered, m.Finish] if allowed else [ending]
    )


def test_a_host_that_is_left_out_while_it_is_up_loses_its_running_maps():
    scheduler = Scheduler(m.Policy(plan_of(), allow_missing=1), ["a"])
    splits = [m.SplitInfo(100, frozenset("a"), "pinned"), m.SplitInfo(100)]
    own, other = told(scheduler, m.HostUp("a", 2), m.InputBegan(), m.SplitsAdded("map", splits))
    said = told(scheduler, m.InputEnded("map"), m.InputHostUnverified("a"))
    assert list(map(type, said)) == [m.GoOnWithoutHost, m.Kill, m.Omit]
    result = TaskResult(PartInfo(1, 1))
    assert not told(scheduler, m.Done(own.attempt, result), m.ResultsVerified())
    said = told(scheduler, m.Done(other.attempt, result), m.ResultsVerified())
    assert list(map(type, said)) == [m.Accept, m.Delivered, m.Finish]


@pytest.mark.parametrize("then, answer", [([], m.InvalidateCache), ([m.ResultsVerified()], m.Fail)])
def test_stale_maps_are_redone_unless_a_part_has_left(then, answer):
    scheduler = Scheduler(m.Policy(plan_of(), streaming=True), ["a"])
    first, second = told(
        scheduler, m.HostUp("a", 2), m.InputBegan(), m.SplitsAdded("map", [m.SplitInfo(1)] * 2)
    )
    told(scheduler, m.Done(first.attempt, TaskResult(PartInfo(1, 1))), *then)
    assert isinstance(told(scheduler, m.Failed(second.attempt, "stale"))[0], answer)


def test_a_failure_names_only_the_hosts_where_the_task_failed():
    scheduler = Scheduler(m.Policy(plan_of(Shuffle()), attempts=1), "ab")
    events = (
        m.HostUp("a", 1),
        m.InputBegan(),
        m.SplitsAdded("map", [m.SplitInfo(1)]),
        m.HostUp("b", 1),
    )
    [first] = [order for order in told(scheduler, *events) if isinstance(order, m.Start)]
    told(scheduler, m.Done(first.attempt, TaskResult(RunInfo("run", "digest"))))
    said = told(scheduler, RunLost(first.task, "run", "it is gone"))
    [second] = [order for order in said if isinstance(order, m.Start)]
    [failure] = told(scheduler, m.Failed(second.attempt))
    assert failure == m.Fail("attempts", first.task, [second.host])
