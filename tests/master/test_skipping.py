"""--skip-bad sets aside the records that are to blame, and no others."""

import csv

import pytest
from harness import lines_of
from sshd import SSH

COUNT_RUNS = 'echo >> "$DESK/runs"; n=$(($(wc -l < "$DESK/runs")))'


@pytest.mark.parametrize(
    "fails",
    [
        "[ $(($(echo $n | cksum | cut -d' ' -f1) % 3)) = 0 ]",
        "[ $(($(echo $n | cksum | cut -d' ' -f1) % 5)) -lt 3 ]",
        '[ $n -le 60 ] && [ -n "$text" ]',
    ],
    ids=["now and then", "mostly", "an outage"],
)
def test_no_good_record_is_lost_to_a_mapper_that_fails_now_and_then(desk, fails):
    desk.script("m", f'{COUNT_RUNS}; text=$(cat); if {fails}; then exit 1; fi; echo "$text"')
    desk.same("seq 20 | mr-master -j 1 -R 0 --attempts 99 --skip-bad 50 -s 12 -m ./m", "seq 20")


def test_a_bad_record_is_still_found_by_such_a_mapper(desk):
    flaky = "[ $(($(echo $n | cksum | cut -d' ' -f1) % 4)) != 0 ] || exit 1"
    desk.script("m", f"{COUNT_RUNS}; {flaky}; awk '$0 == 7 {{ exit 1 }} 1'")
    desk.ok("seq 20 | mr-master -R 0 --attempts 99 --skip-bad 9 -m ./m -o out")
    assert lines_of(desk / "out/_SKIPPED") == ["stdin:7\t7"]


def test_an_outage_in_which_every_record_fails_is_waited_out(desk):
    down = '[ $n -gt 20 ] || [ -z "$text" ] || exit 1'
    desk.script("m", f'{COUNT_RUNS}; text=$(cat); {down}; echo "$text"')
    desk.same("seq 3 | mr-master --skip-bad 9 -m ./m", "seq 3")


def test_a_search_may_take_longer_than_a_task(desk):
    desk.script("m", "sleep 0.1; awk '$0 == 2 { exit 1 } 1'")
    line = "seq 3 | mr-master --skip-bad 1 --task-timeout 3 --attempts 1 -m ./m"
    assert desk.ok(line) == b"1\n3\n"


def test_a_split_of_nothing_but_bad_records(desk):
    line = "printf '1\\nx\\n2\\n' | mr-master -s 1 --skip-bad 1 -m \"awk '/x/ { exit 1 } 1'\""
    assert desk.ok(line) == b"1\n2\n"


def test_only_the_bad_row_goes_where_fields_end_in_backslashes(desk):
    desk.write("in", "".join(f'"C:\\{n}\\",{n}\n' for n in range(6)))
    desk.ok("mr-master --csv --skip-bad 1 -m \"awk '/3/ { exit 1 } 1'\" -i in -o out")
    desk.same("cat out/part-*", "grep -v 3 in")


@pytest.mark.parametrize("escape", [None, "\\"])
@pytest.mark.parametrize("name, options", [("in.csv", ""), ("in", "--csv")])
def test_no_good_row_goes_with_a_bad_one_however_quotes_are_written(desk, name, options, escape):
    notes = ["x, C:\\tmp\\", "two\nlines", "plain", 'say "hi",\nthen', "a,\\", "plain", "plain"]
    rows = [[n, notes[n % 7], "" if n in (1, 19, 20, 47) else 1] for n in range(60)]
    style = {"escapechar": escape, "doublequote": not escape}
    with open(desk / name, "w", newline="") as file:
        csv.writer(file, **style).writerows(rows)
    # The search runs the mapper hundreds of times, and csv takes far longer to load than its core.
    rows_read = f"_csv.reader(sys.stdin, **{style})"
    desk.write("m.py", f"import _csv, sys\nfor n, _, x in {rows_read}: print(int(n) * int(x))\n")
    desk.ok(f"mr-master {options} --skip-bad 4 -m 'python3 -S m.py' -R 0 -i {name} -o out")
    assert desk.ok("cat out/part-*").split() == [b"%d" % n for n, _, x in rows if x]


def test_a_long_record_is_set_aside_whole(desk):
    desk.write("in", b"good\n" + b"x" * 3_000_000 + b"\n")
    desk.ok("mr-master -s 9M --skip-bad 1 -m \"awk '/x/ { exit 1 } 1'\" -i in -o out")
    assert desk.ok("cut -f2 out/_SKIPPED | wc -c") == b"3000001\n"


def test_an_old_result_is_kept_when_every_record_is_skipped(desk):
    desk.script("m", "awk '/bad/ { exit 1 } 1'")
    desk.ok("echo good | mr-master -m ./m -o out")
    message = desk.fails("echo bad | mr-master -m ./m -o out --overwrite --skip-bad 1")
    assert "every record was skipped" in message and desk.ok("cat out/part-*") == b"good\n"


@pytest.fixture
def numbers(desk):
    desk.script("m", "exec awk '/[^0-9]/ { exit 1 } { print $0 % 2 \"\\t1\" }'")
    desk.ok("seq 300 | sed -e '77s/.*/oops/' -e '250s/.*/n.a./' > in; gzip -c in > in.gz")


@pytest.mark.parametrize("source, name", [("in", "in"), ("in.gz", "in.gz"), ("::in", "::in")])
def test_bad_lines_are_set_aside_with_their_places(desk, numbers, source, name):
    desk.ok(f"mr-master --skip-bad 2 -s 500 -m ./m -r @sum -i {source} -o out")
    assert desk.ok("cat out/part-*") == b"0\t149\n1\t149\n"
    assert lines_of(desk / "out/_SKIPPED") == [f"{name}:77\toops", f"{name}:250\tn.a."]


@pytest.mark.parametrize("size", ["500", "1M"])
def test_more_bad_lines_than_allowed_fail_the_job(desk, numbers, size):
    assert "in:250: n.a." in desk.fails(f"mr-master --skip-bad 1 -s {size} -m ./m -i in")


def test_no_line_is_skipped_for_a_broken_script_or_host(desk, cluster):
    desk.fails("seq 3 | mr-master --skip-bad 9 -m 'exit 1'")
    desk.script("m", 'awk \'$0 == 2 && ENVIRON["MR_HOST"] != "h3" { exit 1 } 1\'')
    desk.write("in", "1\n2\n3\n")
    desk.write("empty", "")
    all_up = " ".join(f"-i {host.name}:{desk.door / 'empty'}" for host in cluster)
    assert desk.ok(f"{SSH} --skip-bad 9 -m ./m -i in {all_up} hosts.txt") == b"1\n2\n3\n"
