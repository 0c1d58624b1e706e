"""A failure names its cause and its line, and can be replayed."""

import re

import pytest
from sshd import SSH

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
