"""What a job shows on a terminal, and what it spares cron."""

import contextlib
import os
import pty
import re
import signal
import subprocess

import pytest
from harness import BIN, lines_of, wait_for

from unixmr.journal import record_types as f
from unixmr.journal.job_state import JobState


@pytest.mark.parametrize(
    "option, said",
    [
        ("", "nothing was kept"),
        ("--resume", "kept 1 finished task"),
        ("--incremental", "kept 1 finished map"),
    ],
)
def test_ctrl_c_says_what_was_kept(desk, option, said):
    desk.ok("seq 2 > in")
    desk.script("m", 'echo >> "$DESK/began"; grep 1 || sleep 100')
    job = desk.start(f"exec mr-master -j 1 -s 1 -m ./m -i in {option}")
    wait_for(lambda: len(lines_of(desk / "began")) == 2)
    job.send_signal(signal.SIGINT)
    [line] = desk.finish(job, 130).stderr.splitlines()
    assert said in line


def test_the_list_of_jobs_fits_a_terminal(desk):
    desk.ok('for n in $(seq 12); do echo | mr-master -m "cat # $(printf %0100d $n)"; done')
    lines = desk.ok("COLUMNS=80 mr-status").decode().splitlines()
    assert max(map(len, lines)) == 80 and len(lines) == 12 and "2 older" in lines[-1]
    assert (
        len(desk.ok("mr-status").splitlines())
        == len(desk.ok("COLUMNS=80 mr-status --all").splitlines())
        == 13
    )


def job_on(*hosts):
    return f.JobBegan("id", "mr-master", "/", None, {host: host for host in hosts})


def test_cron_hears_nothing_even_with_nowhere_to_keep_a_journal(desk):
    line = f"env -i XDG_STATE_HOME=/dev/null TMPDIR=$TMPDIR '{BIN}'/mr-master -m map.sh -i map.sh -o out <&-"
    done = desk.run(line)
    assert (done.stdout, done.stderr) == (b"", "") and (desk / "out/_SUCCESS").exists()


def on_a_terminal(desk, line, until=b""):
    """What a command shows. The file `go` is made once `until` has appeared."""
    ours, theirs = pty.openpty()
    variables = {**desk.env, "TERM": "xterm", "LANG": "C.UTF-8"}
    screen = b""
    with subprocess.Popen(
        ["bash", "-c", line],
        cwd=desk.dir,
        env=variables,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    ):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while data := os.read(ours, 65536):
                screen += data
                if until in screen:
                    desk.go()
    os.close(ours)
    return screen.decode()


@pytest.mark.parametrize("colour", ["", "NO_COLOR=1"])
def test_a_terminal_shows_progress_then_clean_results_then_a_summary(desk, colour):
    desk.gated("m")
    screen = on_a_terminal(desk, f"seq 3 | {colour} mr-master -m ./m", until=b"busy")
    progress, _, rest = screen.rpartition("\x1b[J")
    assert all(word in progress for word in ("map", "shuffle", "reduce", "%", "1 of 1 busy"))
    assert rest.startswith("1\r\n2\r\n3\r\nmr-master: done") and "100% local" in rest
    assert bool(re.search(r"\x1b\[[0-9;]*m", screen)) == (not colour)


def test_quiet_and_a_terminal_as_input(desk):
    assert on_a_terminal(desk, "echo a | mr-master -q -m cat") == "a\r\n"
    assert "stdin is a terminal" in on_a_terminal(desk, "mr-master -m cat")


def test_a_slow_lone_reducer_earns_advice():
    from unixmr.journal.summary import advice_lines

    facts = [
        f.Timed(0, job_on(":")),
        f.Timed(0, f.HostChanged(":", "up", slots=8)),
        f.Timed(2, f.AttemptBegan(1, ":", "reduce", 0, 1, False)),
        f.Timed(9, f.AttemptOver(1, "done")),
    ]
    assert "-R auto" in next(advice_lines(JobState(facts)))
