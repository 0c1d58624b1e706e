"""Counters, --report and mr-status."""

import json
import re
from html.parser import HTMLParser

import pytest
from harness import wait_for

from unixmr.journal import journal
from unixmr.journal import record_types as f
from unixmr.journal.job_state import JobState
from unixmr.journal.report import write_report
from unixmr.master.cleanup import tidy_history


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
    write_report(str(tmp_path / "r.html"), JobState(map(f.Timed._make, facts)))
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
