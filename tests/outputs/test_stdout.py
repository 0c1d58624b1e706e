"""Stdout gets whole parts, as their tasks wrote them."""

import signal

import pytest
from harness import files_in, wait_for

LINES = "seq -f '%09.0f' 400000"


def test_a_slow_reader_gets_whole_parts_after_a_failure(desk):
    desk.ok(f"{LINES} > in; mr-master -m cat -r cat -R 2 -i in -o out")
    desk.gated("fail", "false")
    desk.script("r", "[ $MR_PARTITION = 0 ] || exec ./fail; cat")
    job = desk.start("mr-master -m cat -r ./r -R 2 -j 2 --attempts 1 -i in")
    first = job.stdout.raw.read(1)
    desk.go()
    wait_for(lambda: desk.last_job()["status"] == "failed")
    assert first + desk.finish(job, status=1).stdout == (desk / "out/part-00000").read_bytes()


def test_a_signal_ends_the_wait_for_that_reader(desk):
    desk.gated("fail", "false")
    desk.script("r", "[ $MR_PARTITION = 0 ] || exec ./fail; cat")
    job = desk.start(f"exec mr-master -m cat -r ./r -R 2 -j 2 --attempts 1 < <({LINES})")
    job.stdout.raw.read(1)
    desk.go()
    wait_for(lambda: desk.last_job()["status"] == "failed")
    wait_for(lambda: job.send_signal(signal.SIGTERM) or job.poll() is not None)
    assert job.returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    "change",
    [
        "echo '#' 1<> {0}",
        "truncate -s 3000001 {0}",
        "cp -p {0} t; tr 0 '#' < t 1<> {0}; touch -r t {0}",
    ],
)
def test_a_part_that_changes_while_it_is_printed_fails_the_job(desk, change):
    job = desk.start(f"{LINES} | mr-master -m cat -r cat")
    first = job.stdout.raw.read(1)
    [part] = [p for p in files_in(desk.scratch) if p.stat().st_size == 4_000_000]
    desk.ok(change.format(part))
    done = desk.finish(job, status=1)
    printed = first + done.stdout
    assert "damaged" in done.stderr
    assert printed.endswith(b"\n") and desk.ok(LINES).startswith(printed)
