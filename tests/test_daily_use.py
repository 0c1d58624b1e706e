"""Failure messages, skipping, counters, reports, status, the terminal and cron."""

import contextlib
import json
import os
import pty
import re
import subprocess
from html.parser import HTMLParser

import pytest
from harness import BIN, lines_of, wait_for
from sshd import SSH

from unixmr.journal import facts as f
from unixmr.journal import journal
from unixmr.journal.ledger import Ledger
from unixmr.journal.report import write_report
from unixmr.master.clearing import tidy_history

PARSE = "import sys\nfor line in sys.stdin:\n    print(int(line) % 2, 1, sep='\\t')\n"


@pytest.fixture
def numbers(desk):
    desk.write("m.py", PARSE)
    desk.ok("seq 300 | sed -e '77s/.*/oops/' -e '250s/.*/n.a./' > in; gzip -c in > in.gz")


def replayed(desk, message):
    return desk.fails(re.search(r"replay: (.*)", message)[1])


@pytest.mark.parametrize(
    "source, place",
    [("-i in", "in:77"), ("< in", "/in:77"), ("-i in.gz", "in.gz:77"), ("< <(cat in)", "stdin:77")],
)
def test_a_failure_names_its_line_and_replays(desk, numbers, source, place):
    message = desk.fails(f"mr-master -j 1 -s 200 -m m.py {source}")
    assert "failed 4 times: m.py exited with status 1" in message
    assert f"{place}: oops" in message and "| ValueError" in message
    assert "'oops" in replayed(desk, message)


def test_a_failure_in_a_hosts_own_file_replays_through_ssh(desk, cluster, numbers):
    message = desk.fails(f"{SSH} -s 200 -m m.py -i h2:{desk.door / 'in'} hosts.txt")
    assert f"at h2:{desk.door / 'in'}:77" in message and "replay: ssh -F ssh_config h2" in message
    assert "'oops" in replayed(desk, message)


def test_a_replay_has_what_the_task_had(desk):
    desk.write("in", "a\n")
    desk.script("m", 'echo "$A $B ${MR_INPUT_FILE##*/}" >&2; exit 3')
    assert "1 2 in" in replayed(
        desk, desk.fails("mr-master -m ./m --env A=1 --setup 'export B=2' -i in")
    )
    message = desk.fails("mr-master -m cat -c 'tr a b' -r 'cat >&2; exit 4' < in")
    assert replayed(desk, message).startswith("b\n")


def test_a_mapper_that_needs_a_line_is_still_searched(desk, numbers):
    desk.write("top.py", "import sys\nprint(max(map(int, sys.stdin)))\n")
    assert "in:77" in desk.fails("mr-master -m top.py -i in")


@pytest.mark.parametrize(
    "script, advice",
    [
        ("grep absent", "--ok-status 1"),
        ("no-such-tool", "install it"),
        ('python3 -c "import $(echo red)uce"', "--file reduce.py"),
    ],
)
def test_common_causes_get_their_next_step(desk, cluster, script, advice):
    desk.script("m", script)
    message = desk.fails(f"echo a | {SSH} -m ./m hosts.txt")
    assert advice in message


def test_stderr_stays_text_and_is_kept_within_bounds(desk):
    desk.script("m", r"echo first >&2; seq 300000 >&2; printf 'last \033[2J\n' >&2; exit 3")
    message = desk.fails("echo a | mr-master --attempts 2 -m ./m")
    logs = desk.ok("mr-status last --logs").decode()
    assert r"| last \x1b[2J" in message and "\033" not in message + logs
    assert logs.count("first") == logs.count("last") == 2 and len(logs) < 200_000


@pytest.mark.parametrize("source, name", [("in", "in"), ("in.gz", "in.gz"), ("::in", "::in")])
def test_bad_lines_are_set_aside_with_their_places(desk, numbers, source, name):
    desk.ok(f"mr-master --skip-bad 2 -s 500 -m m.py -r @sum -i {source} -o out")
    assert desk.ok("cat out/part-*") == b"0\t149\n1\t149\n"
    assert lines_of(desk / "out/_SKIPPED") == [f"{name}:77\toops", f"{name}:250\tn.a."]


@pytest.mark.parametrize("size", ["500", "1M"])
def test_more_bad_lines_than_allowed_fail_the_job(desk, numbers, size):
    assert "in:250: n.a." in desk.fails(f"mr-master --skip-bad 1 -s {size} -m m.py -i in")


def test_no_line_is_skipped_for_a_broken_script_or_host(desk, cluster):
    desk.fails("seq 3 | mr-master --skip-bad 9 -m 'exit 1'")
    desk.script("m", 'awk \'$0 == 2 && ENVIRON["MR_HOST"] != "h3" { exit 1 } 1\'')
    desk.write("in", "1\n2\n3\n")
    desk.write("empty", "")
    all_up = " ".join(f"-i {host.name}:{desk.door / 'empty'}" for host in cluster)
    assert desk.ok(f"{SSH} --skip-bad 9 -m ./m -i in {all_up} hosts.txt") == b"1\n2\n3\n"


def test_counters_count_each_task_once(desk):
    desk.script(
        "m",
        'echo "reporter:counter:Lines,seen,$(wc -l | tr -d " ")" >&2; echo x; [ $MR_ATTEMPT = 2 ]',
    )
    desk.ok("seq 900 | mr-master -s 1K -m ./m -r @count --report r.json")
    counters = desk.report()["counters"]
    assert counters["Lines"] == {"seen": 900}
    stages = [
        counters["unixmr"][f"{stage} records"] for stage in ("map input", "map output", "output")
    ]
    assert (stages, counters["unixmr"]["retries"]) == ([900, 4, 1], 4)


@pytest.mark.parametrize("options", ["-m false", "-m cat -i absent"])
def test_a_failed_job_has_a_report(desk, options):
    desk.ok("echo a | mr-master -m cat --report r.json")
    for name in ("r.json", "r.html"):
        desk.fails(f"echo a | mr-master {options} --report {name}")
    assert desk.report()["status"] == "failed" and "failed" in (desk / "r.html").read_text()


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.seen = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.seen.append(tag)


def test_users_text_stays_text_on_the_page(desk):
    desk.write("<img>", "<script>hot\t1\n" * 5000 + "cold\t1\n")
    desk.ok(
        "mr-master -m 'cat; echo \"reporter:counter:<b>,<i>,1\" >&2' -i '<img>' --report r.html"
    )
    page = (desk / "r.html").read_text()
    assert "&lt;script&gt;hot" in page and not {"script", "img", "b", "i"} & set(Tags(page).seen)


def job_on(*hosts):
    return f.JobBegan("id", "mr-master", "/", None, {host: host for host in hosts})


def test_a_page_of_ten_thousand_tasks_stays_small(tmp_path):
    facts = [(0, job_on(*(f"h{n}" for n in range(20)))), (0, f.SplitsListed([1] * 10_000))]
    for n in range(10_000):
        facts.append((n // 80, f.AttemptBegan(n, f"h{n % 20}", "map", n, 1, False)))
        facts.append((n // 80 + 1, f.AttemptOver(n, "done")))
    facts.append((126, f.JobEnded("succeeded")))
    write_report(str(tmp_path / "r.html"), Ledger(map(f.Timed._make, facts)))
    page = (tmp_path / "r.html").read_text()
    assert Tags(page).seen.count("rect") == 10_000 and len(page) < 2e6
    assert int(re.search(r'viewBox="0 0 1000 (\d+)"', page)[1]) < 900


def test_status_shows_a_live_job_and_a_second_run_is_refused(desk):
    desk.script(
        "m",
        'echo reporter:status:busy >&2; echo so far >&2; until [ -e "$DESK/go" ]; do sleep 0.02; done; cat',
    )
    line = "exec mr-master -m ./m -o nightly --overwrite < <(echo a)"
    first = desk.start(line)
    wait_for(lambda: "busy" in json.dumps(desk.last_job()["tasks"]))
    assert "another job is writing nightly" in desk.fails(line)
    assert b"running" in desk.ok("mr-status") and b"so far" in desk.ok("mr-status last --logs")
    follower = desk.start("mr-status --follow last")
    follower.stdout.readline()
    first.kill()
    desk.finish(follower)
    assert desk.ok(f"touch go; ({line}); cat nightly/part-*") == b"a\n"


def test_history_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for n in range(journal.MAX_JOBS + 20):
        run = journal.Journal(f"key{n}")
        run.close(cleared=[run.entry] if n else [])
    tidy_history()
    keys = [entry.key for entry in journal.entries()]
    assert len(keys) == journal.MAX_JOBS and keys[:2] == ["key0", "key21"]


def test_check_has_a_row_a_host_and_runs_nothing(desk, cluster):
    desk.script("m", 'touch "$DESK/ran"')
    *rows, files, _ = desk.ok(f"{SSH} --check -m ./m -r reduce.py hosts.txt").decode().splitlines()
    assert files == "files that travel: m, reduce.py"
    assert [row.split()[:2] for row in rows[1:]] == [["h1", "ok"], ["h2", "ok"], ["h3", "ok"]]
    assert all(row.endswith("direct") and "python3" in row for row in rows[1:])
    cluster[2].authorized.write_text("")
    message = desk.fails(f"{SSH} --check -m ./m -r no-such-tool hosts.txt")
    assert "h1: no-such-tool was not found" in message and "h3: it refused" in message
    assert not (desk / "ran").exists()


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
    assert "-R auto" in next(advice_lines(Ledger(facts)))


@pytest.mark.parametrize(
    "words, offered",
    [
        ("mr-master --ove", "--overwrite"),
        ("mr-reduce @su", "@sum"),
        ("mr-streaming -num", "-numReduceTasks"),
    ],
)
def test_shell_completion(desk, words, offered):
    program = words.split()[0]
    variable = f"_{program.upper().replace('-', '_')}_COMPLETE"
    assert (
        offered
        in desk.ok(f"COMP_WORDS='{words}' COMP_CWORD=1 {variable}=bash_complete {program}").decode()
    )
