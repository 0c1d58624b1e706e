"""Plans of several stages, on real workers."""

import os

import pytest
from harness import PYTHON, lines_of, wait_for
from spark.test_spark import needs_spark, on_loopback  # noqa: F401

from unixmr.master.serial import SerialProcesses, SerialStage
from unixmr.plan.job import SerialCommand
from unixmr.runtime.errors import CommandFailed
from unixmr.runtime.graph import Plan, Stage
from unixmr.runtime.system.disk import TempFolder

JOB = """import sys
from unixmr.cli.command import run_and_exit
from unixmr.runtime.records.order import Order
from unixmr.shell.sort_options import parse_key
from unixmr.runtime.graph import Edge, Mapper, Plan, Shuffle, Stage, map_and_reduce
from unixmr.master.job_lifecycle import run_job
from unixmr.plan.job import CommonOptions, Job, ClusterOptions
from unixmr.spark.driver import run_on_spark
from unixmr.transports.hosts import read_hosts

stages = map_and_reduce(
    Stage.mapping("./map.sh"),
    Shuffle(parts=4, reducer="@sum"),
    Shuffle(Order((parse_key("1,1n"),)), parts=3, reducer="@count"),
    Shuffle(Order((parse_key("2,2nr"),)), parts=1, reducer="./top"),
)
stages["reduce"] = stages["reduce"]._replace(mappers=(Mapper("./swap"),))
job = Job(Plan(stages, split_size=100_000), CommonOptions(["in"], "out"))
if sys.argv[2:] == ["meet"]:
    unique = Shuffle(Order(unique=True), parts=3)
    comm = Mapper('LC_ALL=C comm -3 - "$MR_INPUT_2"')
    meeting = Stage("reduce", (Edge("map", unique), Edge("map2", unique)), (comm,))
    stages = {"map": stages["map"], "map2": stages["map"], "reduce": meeting}
    job = job._replace(plan=job.plan._replace(stages=stages), stage_files={"map2": ["other"]})
if sys.argv[1] == "spark":
    run_and_exit("job", lambda: run_on_spark(job, "local[2]"))
on_hosts = ClusterOptions(read_hosts(sys.argv[1]), ssh_config="ssh_config", resume=True, report="r.json")
run_and_exit("job", lambda: run_job(job._replace(cluster_options=on_hosts)))
"""
PIPELINE = (
    "./map.sh < in | sort | ./reduce.py | cut -f2 | sort -n | uniq -c"
    " | awk '{ print $2 \"\\t\" $1 }' | sort -k2,2nr | sed 9q"
)


@pytest.fixture(autouse=True)
def job(desk):
    desk.text("in")
    desk.write("job.py", JOB)
    desk.script("swap", "cut -f2")
    desk.script("top", "sed 9q")


def test_a_host_is_lost_between_two_sorts(desk, cluster):
    desk.script("swap", '[ $MR_PARTITION != 3 ] || exec "$DESK/last"; cut -f2')
    desk.gated("last", "cut -f2")
    running = desk.start(f"{PYTHON} job.py hosts.txt")
    wait_for(lambda: len(desk.completed("reduce")) == 3)
    holder = desk.completed("reduce")[0]["host"]
    next(host for host in cluster if host.name == holder).crash()
    desk.go()
    desk.finish(running)
    desk.same("cat out/part-*", PIPELINE)
    assert {task["kind"] for task in desk.report()["tasks"]} == {
        "map",
        "reduce",
        "reduce2",
        "reduce3",
    }
    assert b"reduce3s: 1 completed" in desk.ok("mr-status last")


def test_all_stages_before_a_failed_one_are_resumed(desk):
    desk.write("hosts.txt", ":\n")
    desk.script("swap", 'echo >> "$DESK/ran"; cut -f2')
    desk.script("top", 'sed 9q; [ -e "$DESK/go" ]')
    assert "reduce3 0 failed" in desk.fails(f"{PYTHON} job.py hosts.txt")
    desk.same(f"touch go; {PYTHON} job.py hosts.txt; cat out/part-*", PIPELINE)
    assert len(lines_of(desk / "ran")) == 4


@needs_spark
def test_on_spark(desk):
    desk.same(f"{PYTHON} job.py spark; cat out/part-*", PIPELINE)


@pytest.mark.parametrize("where", ["hosts.txt", pytest.param("spark", marks=needs_spark)])
def test_two_sorted_inputs_meet(desk, cluster, where):
    desk.text("other", 2000, seed=2)
    sides = "<(./map.sh < in | sort -u) <(./map.sh < other | sort -u)"
    desk.same(f"{PYTHON} job.py {where} meet; cat out/part-*", f"comm -3 {sides}")
    assert len(list((desk / "out").glob("part-*"))) == 3


def test_a_serial_stage_that_starts_after_a_failure_reports_that_failure(tmp_path):
    processes = SerialProcesses(nice=False)
    stage = SerialStage(
        [SerialCommand("cat")], Plan({"map": Stage()}), TempFolder(str(tmp_path)), processes
    )
    processes.fail(CommandFailed("the earlier stage", 3))
    with open(os.devnull, "r+b") as null, pytest.raises(CommandFailed, match="the earlier stage"):
        stage.start(null.fileno(), null.fileno())
