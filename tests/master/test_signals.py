"""Signals, limits and errors that come from outside a job's commands."""

import signal

import pytest
from harness import PYTHON, files_in, is_alive, lines_of, wait_for
from sshd import SSH


def test_an_error_of_our_own_in_a_task_is_named(desk):
    broken = "import unixmr.runtime.task.stage_runner as r; r.StageRunner.run_blocks = lambda *_: {}['oops']"
    line = f'echo a | {PYTHON} -c "{broken}; from unixmr.cli.master import main; main()" -m cat'
    message = desk.fails(line)
    assert "KeyError: 'oops'" in message and "memory" not in message and "Traceback" not in message


@pytest.mark.parametrize("name, is_memory", [("SEGV", False), ("TERM", False), ("KILL", True)])
def test_a_task_process_that_is_killed_is_told_by_its_signal(desk, name, is_memory):
    message = desk.fails(f"ulimit -c 0; echo a | mr-master -m 'kill -{name} $PPID; sleep 600'")
    assert f"killed by SIG{name}" in message and ("memory" in message) == is_memory


@pytest.mark.parametrize("command", ["mr-master -m", "mr-map", "mr-reduce"])
@pytest.mark.parametrize(
    "change", ["signal(s.SIGCHLD, s.SIG_IGN)", "pthread_sigmask(s.SIG_BLOCK, [s.SIGCHLD])"]
)
def test_sigchld_as_daemons_leave_it(desk, command, change):
    run = f"{PYTHON} -c 'import os, signal as s, sys; s.{change}; os.execvp(sys.argv[1], sys.argv[1:])'"
    done = desk.run(f"echo a | {run} {command} cat")
    assert (done.stdout, done.stderr) == (b"a\n", "")
    assert "status 3" in desk.fails(f"echo a | {run} {command} 'cat; exit 3'")


@pytest.mark.parametrize(
    "command", ["mr-master -m cat -i", "mr-shuffle", f"{SSH} hosts.txt -m cat -i"]
)
def test_a_limit_on_addresses_gives_the_result_or_one_message(desk, cluster, command):
    desk.records("in")
    expected = desk.ok("LC_ALL=C sort in")
    for megabytes in (50, 60, 70, 85, 100, 130, 300):
        job = desk.start(f"ulimit -v {megabytes << 10}; {command} in")
        out, err = job.communicate(timeout=200)
        assert b"Traceback" not in err, err
        assert out == expected if job.returncode == 0 else b"memory" in err and megabytes < 300, err


@pytest.mark.first_login
@pytest.mark.parametrize(
    "damage", [lambda pyc: pyc[:40], lambda pyc: pyc.replace(b"sendall", b"sendalL")]
)
def test_damaged_bytecode_in_a_hosts_cache_is_made_again(desk, cluster, damage):
    desk.write("hosts.txt", "h1\n")
    line = f"echo a | {SSH} -m cat hosts.txt"
    desk.ok(line)
    compiled = {p: p.read_bytes() for p in files_in(cluster[0].home) if p.suffix == ".pyc"}
    damaged = [path for path, data in compiled.items() if damage(data) != data]
    for path in damaged:
        path.write_bytes(damage(compiled[path]))
    assert damaged and desk.ok(line) == b"a\n"
    assert all(path.read_bytes() != damage(compiled[path]) for path in damaged)


@pytest.mark.parametrize("source", ["-i in", "< <(cat in)"])
def test_a_master_that_is_stopped_again_and_again_keeps_its_maps(desk, cluster, source):
    desk.write("hosts.txt", "1/h1\n1/h2\n")
    desk.ok("seq 10 19 > in")
    desk.gated("last")
    desk.script(
        "m", 'echo $MR_TASK >> "$DESK/ran"; [ $MR_TASK != map-00009 ] || exec "$DESK/last"; cat'
    )
    job = desk.start(
        f"exec {SSH} --host-timeout 2 --no-backup-tasks -s 3 -m ./m {source} hosts.txt"
    )
    for pause in range(1, 5):
        wait_for(lambda: len(lines_of(desk / "last.began")) >= pause)  # noqa: B023
        wait_for(lambda: len(desk.completed("map")) == 9)
        wait_for(lambda: all(host["state"] == "up" for host in desk.last_job()["hosts"]))
        stop_until_the_workers_have_gone(job, cluster)
    desk.go()
    assert desk.finish(job).stdout == desk.ok("cat in")
    assert len([task for task in lines_of(desk / "ran") if task != "map-00009"]) == 9
    wait_for(lambda: not any(host.kept() for host in cluster))


def stop_until_the_workers_have_gone(job, cluster):
    job.send_signal(signal.SIGSTOP)
    wait_for(lambda: not any(host.workers() for host in cluster))
    job.send_signal(signal.SIGCONT)


def test_a_master_that_is_stopped_while_hosts_get_ready_loses_none(desk, cluster):
    (cluster[0].home / "log").write_text("a\n")
    desk.write("hosts.txt", "h1\n")
    desk.gated("ready", "true")
    job = desk.start(
        f"exec {SSH} --host-timeout 2 --setup {desk.door}/ready -m cat -i h1:log hosts.txt"
    )
    wait_for((desk / "ready.began").exists)
    stop_until_the_workers_have_gone(job, cluster)
    desk.go()
    assert desk.finish(job).stdout == b"a\n"


def test_a_scatter_that_is_stopped_goes_on(desk, cluster):
    desk.gated("rest", "echo b")
    job = desk.start(
        "exec mr-split -F ssh_config -s 1 --scatter hosts.txt -o set <(echo a; ./rest)"
    )
    wait_for(lambda: all(host.stored() for host in cluster))
    stop_until_the_workers_have_gone(job, cluster)
    desk.go()
    desk.finish(job)
    assert desk.ok("mr-split -F ssh_config set") == b"a\nb\n"


@pytest.mark.parametrize("ending", ["fails", "reader leaves", "SIGTERM"])
def test_mr_map_takes_all_its_mappers_with_it(desk, ending):
    desk.script("slow", "(sleep 600 & echo $$ $! > $DESK/p); mv $DESK/p $DESK/pids; sleep 600")
    first = {"fails": "exit 3", "reader leaves": "echo a", "SIGTERM": "kill $JOB; sleep 600"}[
        ending
    ]
    desk.script(
        "m", f"[ $(cat) = 1 ] || exec ./slow; until [ -e $DESK/pids ]; do sleep 0.02; done; {first}"
    )
    desk.ok("seq 2 > in")
    job = desk.start("JOB=$$ exec mr-map -j 2 -s 2 ./m < in 2> /dev/null")
    job.stdout.close()
    assert job.wait() == {"fails": 1, "reader leaves": 141, "SIGTERM": 143}[ending]
    wait_for(lambda: not any(map(is_alive, (desk / "pids").read_text().split())))
    job.stdout = None
