"""mr-pipe against bash."""

import gzip
import json
import os
import tempfile

import pytest
from harness import assert_same, lines_of, wait_for

from unixmr.journal import record_types as f
from unixmr.journal.job_state import JobState
from unixmr.journal.summary import advice_on_serial, seconds_alone
from unixmr.plan.job import Job
from unixmr.plan.pipeline import plan_line
from unixmr.runtime.graph import Plan, Stage

ON_HOSTS = "mr-pipe -F ssh_config"
TOP = "tr ' ' '\\n' | sort | uniq -c | sort -rn | head -n 20"


def same_as_bash(desk, line, options="-s 20K", stdin="< in"):
    desk.env["LINE"] = line
    desk.same(f'mr-pipe {options} "$LINE" {stdin}', f'bash -c "$LINE" {stdin}')


def places(desk, line, options=""):
    desk.env["LINE"] = line
    said = desk.ok(f'mr-pipe --explain {options} "$LINE"').decode().splitlines()
    return [
        text.removeprefix("   runs ").partition(":")[0]
        for text in said
        if text.startswith("   runs")
    ]


def test_a_line_of_two_sorts_is_one_job(desk, sorter):
    desk.text("in", 5000)
    same_as_bash(desk, TOP, "-s 20K --report r.json")
    assert {task["kind"] for task in desk.report()["tasks"]} == {
        "map",
        "reduce",
        "reduce2",
        "serial",
    }
    last = [task for task in desk.report()["tasks"] if task["kind"] == "reduce2"]
    assert [task["totals"]["output records"] for task in last] == [20]


@pytest.mark.parametrize("line, expected", [
    ("cut -f1 | sort | uniq -c | wc -l", ["as maps", "as a shuffle", "in the reduces", "in the reduces, then once"]),
    ("sed 1d | cut -f1 | sort", ["as maps", "as maps", "as a shuffle"]),
    ("sort | head | sort -r", ["as a shuffle", "in the reduces, then once", "once, here"]),
    ("head | xargs cat | sort", ["once, here", "once, here", "as a shuffle"]),
    ("sort | head | mr-map -j auto cat", ["as a shuffle", "in the reduces, then once", "as maps"]),
    ("sort -k1,1 | mr-reduce -j auto cat", ["as a shuffle", "once, here"]),
    ("sort --compress-program=gzip", ["once, here"]),
    ("LC_ALL=C sort -t$'\\t' -k2 > out", ["as a shuffle", "once, here"]),
    ("grep \"$WORD\" | # why\n LC_ALL=C sort \\\n -t$'\\t' -k2 > out", ["as maps", "as a shuffle", "once, here"]),
    ("grep \"$(touch ran)\" | sort", ["once, here", "as a shuffle"]),
    ("grep $API_TOKEN", ["once, here"]),
    ("awk 1 map.sh reduce.py | sort", ["as maps", "as a shuffle"]),
    ("grep a map.sh reduce.py | sort", ["as maps", "as a shuffle"]),
    ("cd / && sort", ["once, here"]),
])  # fmt: skip
def test_where_stages_run(desk, line, expected):
    assert places(desk, line) == expected
    assert not (desk / "ran").exists() and not (desk / "out").exists()


def test_a_function_or_script_of_a_known_name_runs_once(desk):
    desk.script("bin/rev", "cat -n")
    desk.ok("seq 5000 > in")
    desk.env["PATH"] = f"{desk / 'bin'}:{desk.env['PATH']}"
    desk.env["BASH_FUNC_sort%%"] = "() { tac; }"
    same_as_bash(desk, "rev | sort", "-s 1K")


def test_variables_and_the_locale(desk):
    desk.write("in", "b\nB\né\na\n" * 100)
    desk.env |= {"WORD": "^[^a]$", "LC_ALL": "C.UTF-8"}
    assert desk.ok("mr-pipe -s 99 'grep \"$WORD\" | sort -u' < in").decode() == "B\nb\né\n"


def test_a_stage_in_the_middle_runs_once_within_the_one_job(desk):
    desk.text("in", 3000)
    desk.script("mine", "echo >> ran; tee copy | cat -n")
    same_as_bash(desk, "sort | ./mine | cut -f2 | sort -r | cksum", "-s 20K --report r.json")
    assert len(lines_of(desk / "ran")) == 2 and len(lines_of(desk / "copy")) == 3000
    kinds = dict.fromkeys(task["kind"] for task in desk.report()["tasks"])
    assert list(kinds) == ["map", "reduce", "serial", "map2", "reduce2", "serial2"]
    assert len(json.loads(desk.ok("mr-status --json"))) == 1
    desk.ok("mr-pipe --report r.html 'sort | ./mine | sort -r' -i in -o out")
    desk.same("cat out/part-*", "sort in | cat -n | sort -r")
    assert "reduce2" in (desk / "r.html").read_text()


@pytest.mark.parametrize(
    "line", ["sort", "sort | head -n 3", "cat -n", "seq 5", "cat -n | sort -r"]
)
def test_any_line_can_make_a_folder(desk, line):
    desk.ok("seq 1000 > in")
    desk.same(f"mr-pipe -o out '{line}' < in && cat out/part-* out/_SUCCESS", f"{{ {line}; }} < in")
    desk.same(f"mr-pipe -j 2 -i in '{line}'", f"{{ {line}; }} < in")


@pytest.mark.parametrize("line, named", [
    ("sort | false | sort", "`false`"),
    ("{ cat; exit 3; } | sort | wc -l", "exit 3"),
    ("sort | sh -c 'cat; exit 3' | wc -l", "exit 3"),
    ("sort | cat -n | mr-map -j auto 'exit 4' | sort", "exit 4"),
    ("grep '\\(' | wc -l", "grep"),
    ("sort | no-such-thing", "no-such-thing"),
])  # fmt: skip
def test_a_failing_stage_is_named_and_nothing_is_published(desk, line, named):
    desk.ok("seq 1000 > in")
    desk.env["LINE"] = line
    done = desk.run('mr-pipe --attempts 1 "$LINE" < in', 1)
    assert named in done.stderr and done.stderr.count("mr-pipe:") == 1 and not done.stdout
    desk.fails('mr-pipe --attempts 1 -i in -o out --report r.json "$LINE"')
    assert desk.report()["status"] == "failed" and not (desk / "out").exists()


@pytest.mark.parametrize(
    "line, named", [("sort | awk '{ | head", "awk '{"), ("sort | | head", "after `sort`")]
)
def test_a_line_that_does_not_parse(desk, line, named):
    desk.env["LINE"] = line
    assert named in desk.refuses('mr-pipe -o out "$LINE"') and not (desk / "out").exists()


@pytest.mark.parametrize(
    "line",
    [
        "grep x",
        "grep 7",
        "grep -q NOPE",
        "grep -n x",
        "grep -c x",
        "grep -c 1 | grep -c x",
        "sort | grep x | sort",
        "sort | grep '^1$'",
        "diff - other | grep '^>'",
        "cmp - other",
        "diff <(sort other) <(sort in) | grep '^>'",
        'grep "$(echo x)" | wc -l',
        "sort | grep -f <(echo x)",
        'grep "$(echo x)" < other',
    ],
)
def test_a_line_without_a_failure_exits_as_bash_does(desk, line):
    desk.ok("seq 3000 > in; seq 2 3001 > other")
    desk.env["LINE"] = line
    desk.same('mr-pipe -s 1K "$LINE" < in; echo $?', 'bash -c "$LINE" < in; echo $?')


@pytest.mark.parametrize("bad", [1, 70, 300])
def test_the_status_of_jq_does_not_depend_on_cuts(desk, bad):
    desk.write("in", "".join("1\n" if n == bad else '{\n"a": 1\n}\n' for n in range(1, 301)))
    fails = desk.ok("jq .a < in > expected; echo $?") != b"0\n"
    for size in (100, 700):
        done = desk.run(f"mr-pipe -s {size} 'jq .a' < in", int(fails))
        assert fails or done.stdout == (desk / "expected").read_bytes()


def test_clearing_removes_what_a_killed_line_has_spooled(desk):
    desk.ok("seq 300000 > in")
    desk.script("m", 'touch "$DESK/began"; exec sleep 60')
    job = desk.start("exec mr-pipe -j 2 'sort | cat -n | mr-map -j auto ./m | sort' < in")
    wait_for((desk / "began").exists)
    job.kill()
    job.wait()
    wait_for(lambda: not desk.ok("mr-status --clear > /dev/null; find $TMPDIR -type f -size +50k"))


def test_finding_nothing_is_a_result_under_output(desk):
    assert desk.ok("seq 9 | mr-pipe -o out 'grep x' && cat out/part*") == b""


@pytest.mark.parametrize(
    "line", ["grep y | head -n 3", "tr y y | head -n 3 | sort", "sed 1d | mr-map -j 2 cat | sed 3q"]
)
def test_a_head_that_has_enough_ends_endless_input(desk, line):
    assert desk.ok(f"set +o pipefail; yes | mr-pipe -j 2 '{line}'") == b"y\ny\ny\n"


def test_a_reader_that_leaves_ends_the_line(desk):
    for line in ("cut -c1", "cut -c1 | cat -n"):
        assert (
            desk.ok(
                f"set +o pipefail; yes | mr-pipe -j 2 '{line}' | head -n 0; echo ${{PIPESTATUS[1]}}"
            )
            == b"141\n"
        )


@pytest.mark.parametrize("rest", ["", "| wc -l", "| sort -r"])
def test_grep_reads_input_with_nul_bytes_as_text(desk, rest):
    desk.ok(
        "{ seq 400000; yes | head -n 200000; printf 'a\\0b\\n'; seq 400000; } > in; { printf '1\\0\\n'; seq 9; } > early"
    )
    for source in ("< in", "< <(cat in)"):
        desk.same(f"mr-pipe -s 200K 'grep 77 {rest}' {source}", f"grep -a 77 in {rest}")
    desk.same(f"cat early | mr-pipe -s 5 'grep 7 {rest}'; echo", f"grep -a 7 early {rest}; echo")


def test_json_of_several_lines_a_value(desk):
    values = [{"a": n % 7} for n in range(3000)]
    desk.write("in", "".join(json.dumps(value, indent=1) + "\n" for value in values))
    desk.same("cat in | mr-pipe -s 1K 'jq .a | sort | uniq -c'", "jq .a in | sort | uniq -c")
    desk.write(
        "in",
        "".join(json.dumps(v, indent=1 if n > 2000 else None) + "\n" for n, v in enumerate(values)),
    )
    same_as_bash(desk, "jq .a | sort | uniq -c", "-s 1K")


def test_cat_joins_a_last_line_and_i_ends_it(desk):
    desk.ok("printf 'a\\nb' > one; printf 'c\\nd' > two; gzip -k one")
    assert desk.ok("mr-pipe -j 2 'cat one two | tr a-z A-Z'") == b"A\nBC\nD"
    assert desk.ok("mr-pipe -j 2 -i one.gz -i two 'tr a-z A-Z'") == b"A\nB\nC\nD"
    desk.same(
        "mr-pipe -j 2 'cat one.gz | wc -c'; mr-pipe -j 2 'wc -c' < one.gz",
        "wc -c < one.gz; wc -c < one.gz",
    )


def test_small_files_share_processes_and_a_bad_record_is_still_found(desk):
    for n in range(200):
        desk.write(f"in/{n:03}", f"{n}\n")
    desk.script("m", 'echo >> "$DESK/ran"; awk \'$1 == BAD { exit 1 } 1\' BAD="$1"')
    desk.same("mr-pipe -j 2 -i in 'mr-map -j auto \"./m none\"'", "seq 0 199")
    assert len(lines_of(desk / "ran")) <= 12
    assert "in/137:1" in desk.fails("mr-pipe -j 2 -i in --attempts 1 'mr-map -j auto \"./m 137\"'")


def test_the_summary_names_a_slow_stage_that_ran_once():
    began = f.JobBegan("", "", "", None, stages=("map", "serial", "map2", "serial2"))
    spans = [("serial", 0, 9), ("serial2", 0, 10), ("map", 0, 2), ("map2", 8.5, 9.5)]
    state = JobState([f.Timed(0, began)])
    for attempt, (stage, start, end) in enumerate(spans):
        state.add(f.Timed(start, f.AttemptBegan(attempt, ":", stage, 0, 1, False)))
        state.add(f.Timed(end, f.AttemptOver(attempt, "done")))
    assert seconds_alone(state) == {"map": 0, "serial": 6.5, "map2": 0, "serial2": 0.5}
    [commands] = plan_line("sort | ./slow", Job(Plan({"map": Stage()}))).job.serial.values()
    said = "\n".join(advice_on_serial(commands, 6.5, 10))
    assert "`./slow` ran once" in said and "mr-reduce -j auto ./slow" in said
    assert not list(advice_on_serial(commands, 0.5, 10))


def test_a_line_of_two_hundred_stages(desk):
    desk.ok("seq 500 > in")
    same_as_bash(desk, " | ".join(["sort -r", "tac", "sort -n", "sed p", "uniq"] * 40), "")


@pytest.mark.parametrize("options", ["", "-s 20", "--incremental", "-F ssh_config -H 'h[1-3]'"])
def test_archives_that_end_inside_a_line_are_joined_without_a_restart(desk, cluster, options):
    for name, text in zip(
        "abcdefg", ["", "\n\n x\ny", "z", "", "w\n\n v\n", "\nu", "t"], strict=True
    ):
        desk.write(f"{name}.gz", gzip.compress(text.encode()))
    for rest in ("tr -s '\\n'", "sed 's/^/>/' | sort | cat -n"):
        for _ in range(2):
            same_as_bash(desk, f"zcat *.gz | {rest}", f"{options} -j 4", "")
    assert len(json.loads(desk.ok("mr-status --json"))) == 4


def test_a_file_that_a_serial_stage_rewrites_is_not_used_as_it_was(desk):
    desk.ok("seq 9 > in; echo 1 > table")
    line = 'sort | tee table | sort | mr-map -j auto "grep -f table"'
    assert "table has changed" in desk.fails(f"mr-pipe -j 2 -i in '{line}'")


def test_a_few_lines_reach_every_host_before_and_after_a_sort(desk, cluster):
    desk.script("m", 'sed "s/^/$MR_HOST /"')
    for line in ("mr-map -j auto ./m", "sort | mr-map -j auto ./m", "cat -n | mr-map -j auto ./m"):
        said = desk.ok(f"seq 12 | {ON_HOSTS} '{line}' hosts.txt").splitlines()
        assert {text.split()[0] for text in said} == {b"h1", b"h2", b"h3"} and len(said) == 12


def test_a_stable_sort_keeps_the_order_of_the_input_across_hosts(desk, cluster):
    desk.text("in", 5000)
    desk.env["LINE"] = "sort -s -k2.1,2.2 | sort -u -k3,3 | cksum"
    desk.same(f'{ON_HOSTS} -s 10K -i in "$LINE" hosts.txt', 'bash -c "$LINE" < in')


def test_resume_reuses_what_came_before_a_failed_stage(desk):
    desk.text("in", 3000)
    desk.script("m", 'echo >> "$DESK/ran"; cat')
    desk.script("last", 'test -e "$DESK/go" && cat -n')
    job = "mr-pipe -s 20K --resume -i in 'mr-map -j auto ./m | sort | { cat; ./last; } | sort -r'"
    desk.fails(job)
    mapped = len(lines_of(desk / "ran"))
    desk.go()
    desk.same(job, "sort -r in")
    assert len(lines_of(desk / "ran")) == mapped


def test_a_host_that_is_lost_between_two_sorts(desk, cluster):
    desk.text("in", 5000)
    desk.gated("m")
    job = desk.start(f"{ON_HOSTS} -i in -s 20K 'sort | mr-map -j auto ./m | sort -r' hosts.txt")
    wait_for(lambda: "h2" in lines_of(desk / "m.began"))
    cluster[1].crash()
    desk.go()
    assert_same(desk.finish(job).stdout, desk.ok("LC_ALL=C sort -r in"))


def test_by_a_remote_shell(desk, cluster):
    desk.text("in", 3000)
    line = r"tr -s ' ' '\n' | sort | uniq -c | sort -rn"
    rsh = "--rsh 'ssh -F ssh_config {host}'"
    desk.same(f'mr-pipe {rsh} -s 20K -i in "{line}" hosts.txt', f"cat in | {line}")


@pytest.mark.parametrize("line", [
    "cut -f1 -d\\  | sort", "sort | tr -d \\ ", "grep -v a\u3000 | sort", "tr -d \u3000 | sort",
    "awk -v h=~/x '{ print h }' | sort -u", "gr\\\nep a | sort", "grep a\\\n\\ b | sort",
    'grep -F --regexp="$PWD/words" | wc -l', 'jq -R --arg p "$PWD/words" \'$p\' | sort -u',
    "grep -n absent < words | wc -l", "grep -f /dev/fd/7 | sort", "sed -f /dev/fd/8 | sort",
    "zcat -f plain.gz words | grep -c a", "grep a | sort & wait",
])  # fmt: skip
def test_words_mean_what_they_mean_to_bash(desk, line):
    desk.write("in", f"a b\na\nx\u3000y\n{desk / 'words'}\n")
    desk.ok("echo a | tee words > plain.gz")
    desk.env |= {"LINE": line, "LANG": "C.UTF-8", "LC_COLLATE": "C"}
    streams = "< in 7< words 8< <(echo s/a/X/)"
    assert desk.ok(f'mr-pipe -j 2 "$LINE" {streams}') == desk.ok(f'bash -c "$LINE" {streams}')


def test_a_redirect_that_fails_is_no_grep_that_finds_nothing(desk):
    assert "grep -n a < absent" in desk.fails("mr-pipe -j 2 'grep -n a < absent | wc -l'")


def test_a_nul_hides_no_match(desk):
    desk.write("in", b"a line here\n" * 120_000 + b"a\0\n" + b"a z\n" * 10)
    desk.same("mr-pipe -s 100K 'grep a in'", "grep -a a in")
    for mapper in ("grep a", 'grep "$(echo a)"', "grep -f <(echo a)"):
        desk.same(f"mr-master -R 0 -s 100K -m '{mapper}' -i in", "grep -a a in")


def test_an_empty_file_after_an_unfinished_line(desk):
    desk.ok("printf 'a\\nb' > one; : > empty")
    assert desk.ok("mr-pipe -j 2 'cat one empty | tr a-z A-Z'") == b"A\nB"


def test_a_part_of_a_line_that_fails_alone_is_no_failure(desk):
    desk.ok("printf '1\\n[' > one; printf '2]\\n' > two")
    assert desk.ok("mr-pipe -j 2 -s 2 --attempts 1 'cat one two | jq -c .'") == b"1\n[2]\n"


def test_no_serial_stage_sees_an_end_after_a_failure(desk):
    desk.script("last", 'cat > /dev/null; touch "$DESK/ended"')
    desk.fails("seq 9 | mr-pipe -j 2 '{ cat; exit 3; } | sort | ./last'")
    assert not (desk / "ended").exists()


def test_a_command_may_leave_its_input_to_a_child(desk):
    desk.same("seq 50000 | mr-pipe -j 2 'sort | setsid -f cat' | cat", "seq 50000 | sort")


@pytest.mark.parametrize("line", ["grep 7 | sort -r | uniq -c", "grep x"])
def test_a_small_input_needs_no_job(desk, line):
    desk.ok(r"seq 3000 > in; printf '7\0' > odd")
    desk.env["LINE"] = line
    expected = 'bash -c "${LINE/grep/grep -a}"; echo $?'
    desk.same('mr-pipe "$LINE" < in; echo $?', f"cat in | {expected}")
    desk.same(
        'mr-pipe -i odd -i in -i odd "$LINE"; echo $?',
        f"{{ cat odd; echo; cat in odd; }} | {expected}",
    )
    assert desk.ok("mr-status --json") == b"[]\n"


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
def test_a_file_in_memory_is_a_file_like_any_other(desk):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        desk.ok(f"seq 9 > {file.name}")
        assert places(desk, f"cut -c1 {file.name} | sort") == ["as maps", "as a shuffle"]
        said = desk.fails(f"mr-master -m \"awk '/7/ {{ exit 1 }}'\" < {file.name}")
        assert f"{file.name}:7" in said
