"""Nothing stays behind for ever, on hosts or in the history."""

import json
import os
import re
import signal
import sys

import pytest
from harness import PYTHON, files_in, is_alive, lines_of, wait_for
from sshd import SSH

from unixmr.journal import journal
from unixmr.master.cleanup import tidy_history

CLEAR = "mr-status --clear"
WRITERS = {
    "master": "-F ssh_config -m cat -i in --replicas 2 hosts.txt",
    "split": "-F ssh_config --scatter hosts.txt --replicas 2 in",
}


def copies(cluster):
    return sorted(path.read_text() for host in cluster for path in host.stored())


def stopped_at(desk, command, place, action):
    """The command, with `action` done just before or after it swaps the folders."""
    desk.write(
        "stopped.py",
        f"import os, signal, unixmr.cli.{command} as cli\n"
        "from unixmr.outputs.folder import FolderSink as F\n"
        f"real, act = F.publish, lambda: {action}\n"
        + {
            "before": "F.publish = lambda *a: (act(), real(*a))\n",
            "after": "F.publish = lambda *a: (real(*a), act())\n",
        }[place]
        + "cli.main()\n",
    )
    return f"exec {PYTHON} stopped.py {WRITERS[command]} -o set --overwrite"


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("place, stands", [("before", "old\n"), ("after", "new\n")])
@pytest.mark.parametrize("cure", ["clear", "next run"])
def test_kill_9_around_the_swap(desk, cluster, command, place, stands, cure):
    desk.write("hosts.txt", "h1\nh2\n")
    again = f"mr-{command} {WRITERS[command]} -o set --overwrite"
    desk.ok(f"echo old > in; {again}; echo new > in")
    desk.run(stopped_at(desk, command, place, "os.kill(os.getpid(), 9)"), -signal.SIGKILL)
    assert copies(cluster) == ["new\n"] * 2 + ["old\n"] * 2
    if cure == "clear":
        desk.ok(f"mv set moved; cd /; {CLEAR}; cd -; mv moved set")
    else:
        desk.ok(f"printf '{stands}' > in; {again}")
    assert copies(cluster) == [stands] * 2
    assert desk.ok("mr-split -F ssh_config set").decode() == stands
    assert not (desk / ".set.unixmr").exists()


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize(
    "action, status",
    [
        ("os.makedirs('set/mine')", 2),
        ("(_ for _ in ()).throw(__import__('unixmr').runtime.errors.Interrupted(15))", 143),
    ],
)
def test_a_set_that_is_not_published_leaves_no_copy(desk, cluster, command, action, status):
    desk.write("hosts.txt", "h1\nh2\n")
    desk.write("in", "a\n")
    desk.run(stopped_at(desk, command, "before", action), status)
    assert not copies(cluster)


def test_a_replaced_sets_copy_on_a_host_that_is_down_is_remembered(desk, cluster):
    desk.ok("echo old | mr-split -F ssh_config --scatter hosts.txt -o set")
    keys = cluster[1].authorized.read_text()
    cluster[1].authorized.write_text("")
    assert "remain on h2" in desk.run("echo new | mr-split -F ssh_config -o set --overwrite").stderr
    assert "h2" in desk.fails(CLEAR)
    cluster[1].authorized.write_text(keys)
    desk.ok(CLEAR)
    assert not copies(cluster) and not files_in(desk.root / "home/.local/state")


def test_data_on_a_host_that_the_next_run_missed_is_remembered(desk, cluster):
    desk.write("hosts.txt", "h1\nh2\n")
    (cluster[1].home / "log").write_text("a\n")
    desk.fails(f"{SSH} -m cat -r false -i h2:log -o out hosts.txt")
    keys = cluster[1].authorized.read_text()
    cluster[1].authorized.write_text("")
    desk.ok(f"echo a | {SSH} -m cat -o out hosts.txt")
    assert "h2" in desk.fails(CLEAR) and cluster[1].kept()
    cluster[1].authorized.write_text(keys)
    assert desk.ok(f"{CLEAR}; mr-status") == b"no jobs\n" and not cluster[1].kept()


@pytest.fixture
def history(desk, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(desk.root / "home/.local/state"))


def test_a_forgotten_jobs_work_folder_goes_with_it(desk, history, monkeypatch):
    desk.fails("seq 9 | mr-master --resume -j 1 -R 2 -m cat -r '[ $MR_PARTITION = 0 ]' -o out")
    desk.ok("echo a | mr-master -m cat")
    assert (desk / ".out.unixmr").exists()
    monkeypatch.setattr(journal, "MAX_JOBS", 1)
    tidy_history()
    assert len(journal.entries()) == 1 and not (desk / ".out.unixmr").exists()


def test_one_huge_journal_does_not_wipe_the_history(desk, history, monkeypatch):
    desk.ok("for n in 1 2; do echo a | mr-master -m cat; done")
    desk.ok("seq 100 | mr-master -s 1 -m cat")
    monkeypatch.setattr(journal, "MAX_BYTES", 20_000)
    tidy_history()
    assert len(journal.entries()) == 3


def test_a_journal_grows_with_the_tasks_and_not_with_their_lines(desk):
    desk.write("in", "".join(f"{n:04}{'x' * 4000}\n" for n in range(100)))
    desk.ok("mr-master -m cat -s 4000 -R 200 --partition hash -i in")
    [path] = desk.root.glob("home/**/*.journal")
    assert path.stat().st_size < 1000 * (100 + 200)


def test_counters_are_capped_for_the_whole_job(desk):
    desk.script("m", "sed 's/.*/reporter:counter:g,&,1/' >&2")
    done = desk.run("seq 3000 | mr-master -s 2K -m ./m --report r.json")
    counters = json.loads((desk / "r.json").read_text())["counters"]
    assert len(counters["g"]) == 1000 and done.stderr.count("more than 1,000 counters") == 1
    assert counters["unixmr"]["reports to counters past the limit"] == 2000


CUT_OFF = """import os, subprocess, sys, time
if os.path.exists(f"{sys.argv[1]}.pid"):
    sys.exit("Permission denied (publickey)")
kept, write = os.pipe()
os.set_inheritable(write, True)  # The host keeps its connection open, and hears no more.
shell = subprocess.Popen(["sh"], stdin=kept, close_fds=False, start_new_session=True)
with open(f"{sys.argv[1]}.pid", "w") as file:
    print(shell.pid, file=file)
for _ in range(int(sys.argv[1][1:])):
    os.write(write, sys.stdin.buffer.readline())
time.sleep(600)
"""


@pytest.mark.first_login
def test_a_host_that_is_cut_off_during_its_login_keeps_no_process(desk):
    desk.write("cut.py", CUT_OFF)
    desk.write("hosts.txt", "c1\nc2\nc3\n")
    desk.start(
        f"echo | mr-master --host-timeout 1 --rsh \"'{sys.executable}' cut.py {{host}}\" -m cat hosts.txt"
    )
    for name in ("c1", "c2", "c3"):
        [pid] = wait_for(lambda: lines_of(desk / f"{name}.pid"))  # noqa: B023
        wait_for(lambda: not is_alive(pid))  # noqa: B023


def test_a_value_in_a_counters_name_is_not_stored(desk):
    desk.env["TOKEN"] = "hunter22"
    desk.script("m", 'echo "reporter:counter:g,$TOKEN,1" >&2; cat')
    desk.ok("echo a | mr-master --env TOKEN -m ./m --report r.json")
    assert desk.report()["counters"]["g"] == {"$TOKEN": 1}
    assert desk.ok("grep -rl hunter22 ~ || true") == b""


def test_a_failed_job_says_what_it_has_left_and_clearing_spares_kept_maps(desk, cluster):
    desk.ok("seq 1000 > in")
    message = desk.fails(
        "mr-master -F ssh_config -H 'h[1-3]' --incremental --attempts 1 -i in -m rev -r false"
    )
    [(name, command)] = re.findall(
        r"left on (h\d): finished maps.*: (mr-status --clear \S+)", message
    )
    host = next(item for item in cluster if item.name == name)
    assert host.kept()
    desk.ok(command)
    assert not host.kept() and files_in(host.home / ".cache/unixmr/kept")


def test_other_jobs_do_not_push_a_recurring_one_out_of_the_history(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(os, "isatty", lambda _: False)
    for key in ["nightly"] * 8 + [f"once{n}" for n in range(150)]:
        (opened := journal.Journal(key)).close([opened.entry])
        for entry in journal.surplus():
            entry.forget()
    keys = [entry.key for entry in journal.entries()]
    assert keys == ["nightly"] * 5 + [f"once{n}" for n in range(55, 150)]
