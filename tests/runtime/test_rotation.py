"""Logs that are rotated while a job reads them."""

import pytest
from harness import assert_same, lines_of, wait_for
from sshd import SSH

ROTATIONS = {
    "rename and pack": "gzip < log.1 > log.2.gz; rm log.1; mv log log.1; echo new > log",
    "remove": "rm log log.1",
    "copytruncate": "mv log.1 log.2; cp log log.1; : > log; seq 500000 >> log",
    "copytruncate and pack": "echo more >> log; gzip log.1; xz -0 < log > log-day.xz; : > log",
}


def rotated_meanwhile(desk, folder, job, rotation):
    desk.ok(f"cd {folder}; seq 100000 > log; seq 100001 200000 > log.1")
    desk.gated("m")
    process = desk.start(f"{job} -s 200K -R 0 --attempts 1 -m ./m")
    wait_for(lambda: lines_of(desk / "m.began"))
    desk.ok(f"cd {folder}; {rotation}")
    desk.go()
    return process


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize(
    "job", ["mr-master -j 1 -i 'log*'", "mr-master -j 1 -i 'log*' --incremental"]
)
def test_the_planned_bytes_are_found(desk, job, rotation):
    process = rotated_meanwhile(desk, desk.dir, job, ROTATIONS[rotation])
    assert_same(desk.finish(process).stdout, desk.ok("seq 200000"))


@pytest.mark.parametrize("rotation", ["remove", "copytruncate and pack"])
@pytest.mark.parametrize("owner", ["h1:", ""])
def test_on_hosts_too(desk, cluster, owner, rotation):
    folder = cluster[0].home if owner else desk.dir
    process = rotated_meanwhile(
        desk, folder, f"{SSH} hosts.txt -i '{owner}log*'", ROTATIONS[rotation]
    )
    assert_same(desk.finish(process).stdout, desk.ok("seq 200000"))


@pytest.mark.parametrize("rotation", [": > log", "head -c 500000 log > log.0; : > log"])
def test_bytes_that_are_gone_fail_the_job(desk, rotation):
    process = rotated_meanwhile(desk, desk.dir, "mr-master -j 1 -i 'log*'", rotation)
    assert "log rotation" in desk.finish(process, status=1).stderr


def test_a_copy_that_is_planned_itself_does_not_count_twice(desk):
    desk.ok("seq 100000 > log.0")
    process = rotated_meanwhile(desk, desk.dir, "mr-master -j 1 -i 'log*'", ": > log")
    assert "log rotation" in desk.finish(process, status=1).stderr


@pytest.mark.parametrize("rotation", ["rename and pack", "copytruncate"])
def test_whole_files_are_the_planned_ones_at_their_paths(desk, rotation):
    desk.ok("seq 5 > log; seq 6 9 > log.1")
    desk.gated("m", 'cat "$MR_INPUT_FILE"')
    process = desk.start("mr-master -j 1 --whole-files -R 0 -m ./m -i 'log*'")
    wait_for(lambda: lines_of(desk / "m.began"))
    desk.ok(f"{ROTATIONS[rotation]}; touch go")
    assert desk.finish(process).stdout == desk.ok("seq 9")


def test_a_copy_in_another_folder_among_logs_with_one_header(desk):
    desk.ok("mkdir old; for n in $(seq 40); do { seq 50; echo $n; } > old/log.$n; done")
    job = "mr-master -j 1 -i log -i old"
    process = rotated_meanwhile(desk, desk.dir, job, "cp log old/today; : > log")
    expected = desk.ok("seq 100000; LC_ALL=C; cat old/log.*")
    assert_same(desk.finish(process).stdout, expected)


def test_a_log_that_is_being_packed_counts_once(desk):
    desk.ok("seq 3 > log.1")
    # The archive is touched until the job has begun to list it, and a little longer.
    packer = "for n in $(seq 20); do touch log.1.gz; sleep 0.05; done; gzip -f log.1"
    assert desk.ok(f": > log.1.gz; ({packer}) & mr-master -i 'log*'") == b"1\n2\n3\n"
