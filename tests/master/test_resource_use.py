"""Memory, disk and the number of runs stay in proportion to the job."""

import pytest
from harness import lines_of, wait_for

from unixmr.plan.sizing import size_for_a_slow_mapper, sizing_for
from unixmr.plan.sources import LocalFile
from unixmr.runtime.graph import Plan, Shuffle, Stage, map_and_reduce
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.file_versions import FileVersion
from unixmr.runtime.task_result import TrialResult


def test_a_stalled_reader_holds_the_maps_back(desk):
    desk.ok("seq 100 > in")
    desk.script("m", 'echo >> "$DESK/began"; head -c 20000000 /dev/zero; echo')
    job = desk.start(
        "mr-master -R 0 -j 2 -s 1 -m ./m -i in | { until [ -e go ]; do sleep 0.02; done; head -c 300000000 | wc -c; } || :"
    )

    def is_held_back():
        tasks = desk.last_job()["tasks"]
        return len(desk.completed("map")) > 6 and all(
            task["state"] != "in progress" for task in tasks
        )

    wait_for(is_held_back)
    assert len(lines_of(desk / "began")) < 12
    desk.go()
    assert desk.finish(job).stdout == b"300000000\n"


@pytest.mark.parametrize("options", ["-m cat", ""])
def test_a_huge_line_costs_three_times_its_size_in_a_task_and_nothing_in_the_master(desk, options):
    size = 100 << 20
    desk.ok(f"{{ seq 9; head -c {size} /dev/zero | tr '\\0' x; echo; seq 9; }} > in")
    peak = "grep VmHWM /proc/$PPID/status >> $DESK/peaks"
    desk.script(
        "r",
        f"cksum; {peak}; pgrep -f 'mr-master -j 1 -r ./r -i {desk.dir}/in' | head -n 1 | xargs -I@ grep VmHWM /proc/@/status >> $DESK/peaks",
    )
    desk.same(f"exec mr-master -j 1 -r ./r -i {desk.dir}/in {options}", "sort in | cksum")
    task, master = (int(line.split()[1]) << 10 for line in lines_of(desk / "peaks"))
    assert task < 3 * size + (60 << 20) and master < size


def test_many_small_maps_and_parts(desk, sorter):
    desk.records("in", 4000)
    desk.same("mr-master -s 4K -R 40 -i in", "sort in")
    desk.same("mr-master -s 4K -R 40 --partition hash -i in | sort", "sort in")
    desk.same(
        "mr-pipe -s 4K -i in 'sort -s -k1.1,1.1 | mr-map -j auto cat'", "sort -s -k1.1,1.1 in"
    )


@pytest.mark.parametrize("gigabytes, stages, memory, megabytes", [
    (1, 2, 256, 64), (10, 2, 256, 128), (10, 1, 256, 64), (10, 2, 128, 64),
])  # fmt: skip
def test_a_very_large_sort_has_fewer_runs_to_merge(gigabytes, stages, memory, megabytes):
    plan = Plan(map_and_reduce(Stage(), *[Shuffle()] * (stages - 1)), memory=memory << 20)
    file = LocalFile(InputFile("file", "in", "in", FileVersion(1, gigabytes << 30, 0, 0, 0)))
    assert sizing_for(plan, "map", [file], 2).size == megabytes << 20


def test_the_work_of_local_tasks_counts_as_our_cpu_time(desk):
    desk.write("m.py", "import time\nwhile time.process_time() < 1.5:\n    pass\n")
    said = desk.run("TIMEFORMAT='%U %S'; time command mr-master -m m.py < /dev/null").stderr
    assert sum(map(float, said.split())) > 1.4


def test_many_small_files_are_read_as_one_and_still_named(desk):
    for n in range(400):
        desk.write(
            f"in/{n:03}", "" if n % 50 == 0 else f"{n}\n{n}.5" + "\n" * (n % 3) + "\0" * (n == 7)
        )
    desk.same(
        "mr-master -R 0 -j 3 -m 'cut -f1' -i in --report r.json",
        "for f in in/*; do cut -f1 $f; done",
    )
    assert len(desk.report()["tasks"]) < 8
    desk.same("mr-pipe -j 3 'cat in/* | sed 1d | tr -d 5'", "cat in/* | sed 1d | tr -d 5")
    assert "in/333:2" in desk.fails(
        "mr-master --pack --attempts 1 -m \"awk '/333.5/ { exit 3 }'\" -i in"
    )


@pytest.mark.parametrize("command", ["mr-master -m ./m", "mr-pipe ./m", "mr-pipe 'sort | ./m'"])
def test_nice_gives_the_lowest_priority_and_the_idle_class(desk, command):
    desk.script("m", "nice; ionice")
    assert desk.ok(f"echo | {command} --nice") == b"19\nidle\n"


def test_tasks_that_run_together_have_different_slots(desk):
    desk.script(
        "m",
        'mkdir "$DESK/gpu$MR_SLOT" && echo $MR_SLOT && cat > /dev/null && rmdir "$DESK/gpu$MR_SLOT"',
    )
    slots = desk.ok("seq 30 | mr-master -j 3 -s 2 --attempts 1 -m ./m -r uniq").split()
    assert b"0" in slots and set(slots) <= {b"0", b"1", b"2"}


def test_a_slow_mapper_gets_every_slot_and_few_starts(desk):
    desk.ok("seq 100000 > in")
    desk.script("m", "sleep 1; cat")
    desk.same("mr-master -j 4 -m ./m -R 0 -i in --report r.json", "cat in")
    assert len(desk.report()["tasks"]) % 4 == 0
    quick_start, slow_start = TrialResult("same", 0.1, 1e-4), TrialResult("same", 60, 1e-4)
    assert [size_for_a_slow_mapper(8_000_000, 4, item) for item in (quick_start, slow_start)] == [
        500_000,
        2_000_000,
    ]
