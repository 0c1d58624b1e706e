"""Real faults on real workers: the result is that of a run without them, or there is none."""

import errno
import os
import signal

import pytest
from harness import assert_same, files_in, is_alive, lines_of, wait_for
from sshd import SSH

from unixmr.runtime.system import disk

RANDOM = "awk -v seed=$$ 'BEGIN { srand(seed) } { print rand() \"\\t\" $0 }'"


@pytest.fixture
def records(desk):
    desk.records("in")
    return desk.ok("LC_ALL=C sort in")


def began(desk, name, count=3):
    wait_for(lambda: len(set(lines_of(desk / f"{name}.began"))) >= count)


@pytest.mark.parametrize("fault", ["crash", "freeze"])
@pytest.mark.parametrize("phase", ["m", "r"])
def test_a_host_is_lost(desk, cluster, records, fault, phase):
    desk.gated(phase)
    scripts = "-m ./m -r cat" if phase == "m" else "-m cat -r ./r"
    job = desk.start(f"cat in | {SSH} --host-timeout 5 -s 200K -R 9 {scripts} hosts.txt")
    began(desk, phase)
    getattr(cluster[1], fault)()
    desk.go()
    assert_same(desk.finish(job).stdout, records)


def test_a_host_that_was_down_joins(desk, cluster, records):
    desk.write("hosts.txt", "1/h1\n1/h2\n")
    desk.gated("m")
    cluster[1].up = False
    job = desk.start(f"{SSH} -s 200K -m ./m -i in hosts.txt")
    began(desk, "m", 1)
    cluster[0].crash()
    cluster[1].up = True
    desk.go()
    assert_same(desk.finish(job).stdout, records)


def test_with_no_host_left_the_job_fails(desk, cluster, records):
    desk.gated("m")
    job = desk.start(f"{SSH} --host-timeout 5 -m ./m -i in -o out hosts.txt")
    began(desk, "m", 1)
    for host in cluster:
        host.crash()
    assert "no host is left" in desk.finish(job, status=1).stderr
    assert not (desk / "out").exists()


def test_a_garbled_reply_counts_at_once(desk, cluster, records):
    desk.script(
        "garble", 'shift; "$@" | { [ -e tried ] && exec cat; touch tried; python3 noise.py; }'
    )
    desk.write(
        "noise.py",
        "import os\nwhile data := os.read(0, 65536):\n    os.write(1, data.replace(b'totals', b'TOTALS'))\n",
    )
    desk.write("hosts.txt", "box addr=127.0.0.1\n")
    done = desk.run("mr-master --rsh './garble {host}' -m cat -i in hosts.txt")
    assert done.stdout == records and "garbled" in done.stderr


def test_a_killed_local_worker_is_replaced(desk, records):
    desk.script(
        "m",
        'if mkdir "$DESK/once" 2> /dev/null; then kill -9 $(ps -o ppid= -p $PPID); sleep 1; fi; cat',
    )
    assert_same(desk.ok("mr-master -s 500K -m ./m < in"), records)


@pytest.mark.parametrize("scripts", ["-m ./slow", "-m cat -r ./slow"])
def test_a_straggler_is_overtaken_and_stopped(desk, cluster, records, scripts):
    desk.script(
        "slow", 'if mkdir "$DESK/once" 2> /dev/null; then echo $$ > "$DESK/pid"; sleep 600; fi; cat'
    )
    assert_same(desk.ok(f"{SSH} -s 200K -R 6 {scripts} -i in --report r.json hosts.txt"), records)
    assert desk.report()["counters"]["unixmr"]["backup attempts"] >= 1
    wait_for(lambda: not is_alive(int((desk / "pid").read_text())))


def test_a_hung_task_is_stopped_and_tried_again(desk):
    desk.script("m", '[ "$MR_ATTEMPT" != 1 ] || sleep 600; cat')
    assert desk.ok("echo a | mr-master --task-timeout 1 --attempts 99 -m ./m") == b"a\n"
    assert "--task-timeout" in desk.fails(
        "echo a | mr-master --task-timeout 0.2 --attempts 1 -m ./m"
    )


def test_a_failing_host_is_set_aside(desk, cluster, records):
    desk.script(
        "m",
        """if [ $MR_HOST = h2 ]; then echo >> "$DESK/bad"; head -n 3; exit 9; fi
        until [ "$(cat "$DESK/bad" 2> /dev/null | wc -l)" -ge 3 ]; do sleep 0.02; done; cat""",
    )
    done = desk.run(f"{SSH} -s 50K --attempts 2 --no-backup-tasks -m ./m -i in hosts.txt")
    assert done.stdout == records and "h2 is set aside" in done.stderr
    assert len(lines_of(desk / "bad")) == 3


def test_hosts_that_lack_a_program_get_none_of_its_tasks(desk, cluster):
    desk.script("bin/tool", "cat")
    cluster[2].set_login(f"PATH=$PATH:{desk.door / 'bin'}")
    desk.write("in", "a\n")
    assert (
        desk.ok(f"{SSH} --attempts 1 -m tool -r tool -i in -i h3:{desk.door / 'in'} hosts.txt")
        == b"a\na\n"
    )


def test_the_last_of_a_disk_is_left_free(tmp_path, monkeypatch):
    real = os.statvfs(tmp_path)
    nearly_full = os.statvfs_result((4096, 4096, 10_000, 600, 600, *real[5:]))
    monkeypatch.setattr(os, "statvfs", lambda place: nearly_full)
    disk.write_file(str(tmp_path / "fits"), [bytes(100 * 4096)])
    with pytest.raises(OSError) as caught:
        disk.write_file(str(tmp_path / "too large"), [bytes(300 * 4096)])
    assert caught.value.errno == errno.ENOSPC


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_stdout(desk):
    assert "stdout: No space" in desk.fails("seq 9 | mr-master -m cat > /dev/full")


def test_damaged_runs_and_fetched_copies_are_made_again(desk, cluster, records):
    desk.gated("r")
    job = desk.start(
        f"{SSH} -s 200K -R 9 -m cat -r ./r -i in --no-backup-tasks --report r.json hosts.txt"
    )
    began(desk, "r")
    for path in (path for host in cluster for path in host.kept() if path.stat().st_size > 20_000):
        with open(path, "r+b") as file:
            for at in range(100, path.stat().st_size, 9000):
                file.seek(at)
                file.write(b"###")
    desk.go()
    assert_same(desk.finish(job).stdout, records)
    assert desk.report()["counters"]["unixmr"]["retries"]


def test_a_part_that_is_changed_after_its_commit_is_never_published(desk):
    desk.script("r", '[ $MR_PARTITION = 0 ] || until [ -e "$DESK/go" ]; do sleep 0.02; done; cat')
    job = desk.start("seq 1000 | mr-master -R 2 -m cat -r ./r -o out")
    wait_for(lambda: desk.completed("reduce"))
    desk.write(".out.unixmr/parts/part-00000", "other\n")
    desk.go()
    assert "damaged" in desk.finish(job, status=1).stderr
    assert not (desk / "out").exists()


@pytest.mark.parametrize("output", ["-o out", ""])
def test_a_random_mapper_that_runs_again(desk, cluster, output):
    desk.ok("seq 30000 > in")
    desk.script("m", RANDOM)
    desk.script(
        "r", '[ $MR_PARTITION = 0 ] || until [ -e "$DESK/go" ]; do sleep 0.02; done; cut -f2'
    )
    desk.write("hosts.txt", "9/h1\n")
    job = desk.start(f"{SSH} -s 9K -R 9 -m ./m -r ./r -i in {output} hosts.txt")
    wait_for(lambda: desk.completed("reduce"))
    cluster[0].crash()
    cluster[0].up = True
    desk.go()
    if output:
        desk.finish(job)
        desk.same("sort -n out/part-*", "cat in")
    else:
        assert "not deterministic" in desk.finish(job, status=1).stderr


@pytest.mark.parametrize("hosts", ["", "hosts.txt"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_no_task_outlives_the_master(desk, cluster, hosts, number):
    escape = "setsid" if os.path.exists("/proc/self/task") else ""
    desk.script(
        "m",
        f'trap "" TERM HUP; {escape} sleep 600 & echo $! $$ > "$DESK/p"; mv "$DESK/p" "$DESK/pids"; wait',
    )
    job = desk.start(f"exec {SSH} -m ./m -o out {hosts} < <(echo a)")
    wait_for((desk / "pids").exists)
    job.send_signal(number)
    said = desk.finish(job, status=-number if number == signal.SIGKILL else 128 + number).stderr
    assert said == ("mr-master: interrupted; nothing was kept\n" if number == signal.SIGINT else "")
    wait_for(lambda: not any(map(is_alive, (desk / "pids").read_text().split())))
    wait_for(lambda: not any(host.kept() for host in cluster))
    assert not (desk / "out").exists()


def test_workers_end_their_tasks_when_the_master_falls_silent(desk, cluster):
    desk.script("m", 'echo $$ > "$DESK/p"; mv "$DESK/p" "$DESK/pid"; sleep 600')
    job = desk.start(f"exec {SSH} --host-timeout 5 -m ./m hosts.txt < <(echo a)")
    wait_for((desk / "pid").exists)
    job.send_signal(signal.SIGSTOP)
    wait_for(lambda: not is_alive(int((desk / "pid").read_text())))


def test_a_child_left_by_a_finished_task_is_killed(desk):
    desk.script("m", 'sleep 600 > /dev/null & echo $! > "$DESK/pid"; cat')
    desk.script("r", 'while kill -0 $(cat "$DESK/pid") 2> /dev/null; do sleep 0.02; done; cat')
    assert desk.ok("echo a | mr-master -m ./m -r ./r") == b"a\n"
    assert not files_in(desk.scratch)
