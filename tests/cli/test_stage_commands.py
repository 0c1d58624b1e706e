"""mr-split, mr-map, mr-shuffle and mr-reduce on their own."""

import shutil
import sys

import pytest
import xxhash
from harness import PYTHON, assert_same, files_in, lines_of, wait_for


def test_the_commands_compose(desk, sorter):
    desk.text("in")
    line = "mr-split in | mr-map -j 2 -s 50K map.sh | mr-shuffle -S 64K | mr-reduce reduce.py"
    assert_same(desk.ok(line), desk.word_count("in"))


@pytest.mark.parametrize("source", ["in", "< <(cat in)"])
def test_a_split_ends_at_the_first_line_end_that_fills_it(desk, source):
    desk.write("in", "a\nbb\nccccc\n\nd")
    desk.ok(f"mr-split -s 3 -o out {source}")
    assert [p.read_bytes() for p in sorted(desk.dir.glob("out/part-*"))] == [
        b"a\nbb\n",
        b"ccccc\n",
        b"\nd\n",
    ]
    assert desk.ok(f"mr-split -s 3 --list {source} | cut -f2").split() == [b"0", b"5", b"11"]


def test_a_listed_split_can_be_read_alone_with_its_header(desk):
    desk.write("in", "h\n1\n2\n")
    assert desk.ok("mr-split --header -s 1 --list in") == b"in\t2\t2\nin\t4\t2\n"
    assert desk.ok("mr-split --header --range 4:2 in") == b"h\n2\n"
    assert desk.ok("mr-map --header --range 4:2 -i in cat") == b"h\n2\n"
    assert desk.ok("mr-split --skip-header in in") == b"1\n2\n1\n2\n"


def test_runs_of_either_sorter_merge_into_xxh64_parts(desk, sorter):
    desk.text("a", 3000, seed=1), desk.text("b", 3000, seed=2)
    desk.ok("mr-map -R 3 -c reduce.py -o ra map.sh < a && MR_SORTER= mr-map -R 3 -o rb map.sh < b")
    for part in range(3):
        keys = desk.ok(f"mr-shuffle --merge --part {part} ra rb | cut -f1").split()
        assert {xxhash.xxh64_intdigest(key) % 3 for key in keys} == {part}
    assert_same(desk.ok("mr-shuffle --merge ra rb | mr-reduce reduce.py"), desk.word_count("a b"))


def test_many_text_files_merge_under_a_low_descriptor_limit(desk, sorter):
    for n in range(60):
        desk.write(f"in/{n}", "".join(f"{k:05}\n" for k in range(n, 3000, 60)))
    desk.same("ulimit -n 24; mr-shuffle --merge in", "sort in/*")


def test_a_large_sort_keeps_to_its_memory_and_cleans_up(desk, sorter):
    desk.records("once", 50_000)
    desk.ok("for n in $(seq 20); do sed s/^/$((n * 7 % 20))/ once; done > in")
    peak = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=open('out', 'w'))"
    )
    peak += "; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    used = int(desk.ok(f'ulimit -n 24; {PYTHON} -c "{peak}" mr-shuffle -S 4M in'))
    assert used * (1 if sys.platform == "darwin" else 1024) < 60e6
    desk.same("cksum < out", "sort in | cksum")
    assert not files_in(desk.scratch)


def test_unsorted_input_is_named_by_line(desk, sorter):
    desk.ok("(seq -w 100000; echo 0) > in")
    assert "line 100001" in desk.fails("mr-reduce cat < in")
    assert "in is not sorted: line 100001" in desk.fails("mr-shuffle --merge in")
    assert desk.ok("printf '10\\n9\\n' | mr-reduce -k1,1nr cat") == b"10\n9\n"


@pytest.mark.parametrize(
    "options, lines, expected",
    [
        ("", r"$(id)\t1\na\t2\na\t3\t4\n", "$(id): 1\na: 2 3 4\n"),
        ("", r"a\na\1\na\t1\n", "a\1:\na: 1\n"),
        ("-k2,2n", r"x\t1\ta\ny\t01\tb\nz\t1\tc\n", "1: a b c\n"),
    ],
)
def test_per_key_runs_once_a_key(desk, options, lines, expected):
    desk.script("r", 'echo "$MR_KEY:" $(cat)')
    assert desk.ok(f"printf '{lines}' | mr-reduce {options} --per-key r").decode() == expected
    assert (
        desk.ok(f"printf '{lines}' | mr-master -m cat {options} --per-key -r r").decode()
        == expected
    )


def test_a_reader_that_leaves_ends_a_command_quietly(desk):
    done = desk.run("seq 2000000 > in; mr-shuffle -S 1M in | head -n 1", status=141)
    assert (done.stdout, done.stderr, files_in(desk.scratch)) == (b"1\n", "", [])
    assert desk.ok("set +o pipefail; yes | mr-map 'head -n 1'") == b"y\n"


def test_the_filters_load_neither_paramiko_nor_the_master(desk):
    modules = "import sys, unixmr.cli.split, unixmr.cli.map, unixmr.cli.shuffle, unixmr.cli.reduce; print(*sys.modules)"
    loaded = desk.ok(f"{PYTHON} -c '{modules}'").decode().split()
    assert not {"paramiko", "rich", "unixmr.master"} & set(loaded)


@pytest.mark.parametrize(
    "line, status, cause",
    [
        ("mr-split absent", 1, "absent does not exist"),
        ("mr-split -s 1X in", 2, "'1X' is not a size"),
        ("mr-split --range 1:99 in", 1, "past the 2 bytes"),
        ("mr-split -o in in", 2, "in exists"),
        ("mr-split --record-start '(' in", 2, "--record-start"),
        ("mr-shuffle -k 0 in", 2, "count from 1"),
        ("mr-shuffle -k 1x in", 2, "not a key"),
        ("mr-shuffle -t ab in", 2, "one byte"),
        ("mr-shuffle --merge --part 0 in", 2, "needs runs"),
        ("mr-map absent.sh", 1, "absent.sh was not found"),
        ("mr-map -i in -o in cat", 2, "not a run"),
        ("mr-map 'exit 3' < in", 1, "status 3"),
        ("mr-reduce @total", 2, "@sum"),
        ("mr-map -o run cat < in; truncate -s -1 run; mr-shuffle --merge run", 1, "run is damaged"),
        ("mr-map -k1r -o run cat < in; mr-shuffle -k1 --merge run", 2, "another order"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(desk, line, status, cause):
    if "truncate" in line and not shutil.which("truncate"):
        pytest.skip("needs truncate")
    desk.write("in", "a\n")
    assert cause in desk.fails(line, status)
    assert (desk / "in").read_text() == "a\n"


@pytest.mark.parametrize(
    "flags", ["-h", "-rn", "-fu", "-s -k2,2V", "-S 10% -k1.2,1.3 -k2b", "--reverse --unique"]
)
def test_mr_shuffle_takes_the_flags_of_sort(desk, flags):
    desk.text("in", 3000)
    desk.same(f"mr-shuffle --blanks {flags} in", f"sort {flags} in")


def test_merging_with_u_keeps_the_first_files_line(desk):
    desk.ok("printf 'a 2\\nb 2\\n' > one; printf 'a 1\\nc 1\\n' > two")
    desk.same("mr-shuffle -mu --blanks -k1,1 one two", "sort -mu -k1,1 one two")


@pytest.mark.parametrize("command", ["mr-shuffle", "mr-master -s 4 -m cat", "mr-map cat -o run"])
def test_a_field_that_no_line_has_is_refused(desk, command):
    done = desk.run(f"printf 'a 2\\nb 10\\n' | {command} -k2,2n", 1)
    assert "--blanks" in done.stderr and "-t" in done.stderr and not done.stdout
    desk.ok(f"printf 'a 2\\nb\\t10\\n' | {command} -k2,2n && {command} -k2 < /dev/null")


def test_mr_master_groups_by_any_kind_of_key(desk):
    desk.write("in", "x chr10 1\ny  Chr2 2\nz chr2 3\n")
    assert (
        desk.ok("mr-master -s 1 -m cat --blanks -k2b,2fV -r @sum -i in") == b"Chr2\t5\nchr10\t1\n"
    )


@pytest.mark.parametrize("make, order, reducer", [
    ("./map.sh", "", "./reduce.py"),
    ("tr ' ' '\\n' | sed 's/$/,1/'", "", "cut -d, -f1 | uniq -c"),
    ("tr ' ' '\\t'", "-k2,2 -k1,1r", "cut -f2 | uniq -c"),
    ("cut -c1-2 | sed 's/$/\\t1/'", "--per-key", "echo $MR_KEY $(wc -l)"),
])  # fmt: skip
def test_mr_reduce_cuts_only_between_keys(desk, make, order, reducer):
    desk.text("in", 30_000 if order != "--per-key" else 30)
    desk.ok(f"{{ {make}; }} < in | mr-shuffle {order.removeprefix('--per-key')} > sorted")
    desk.env["REDUCER"] = f"echo >> ran; {reducer}"
    desk.same(
        f'mr-reduce -j 3 {order} "$REDUCER" < sorted', f'mr-reduce {order} "$REDUCER" < sorted'
    )
    assert len(lines_of(desk / "ran")) > 3


def test_j_auto_on_empty_and_unsorted_input(desk):
    assert desk.ok("mr-map -j auto 'wc -l' < /dev/null | mr-reduce -j auto 'wc -l'") == b"1\n"
    assert desk.ok("mr-reduce -j auto 'wc -l' < /dev/null") == b"0\n"
    assert "not sorted" in desk.fails("seq 20 | mr-reduce -j 2 cat")


def test_a_few_lines_are_mapped_side_by_side(desk):
    desk.gated("m")
    job = desk.start("seq 4 | MR_HOST=x mr-map -j 4 ./m")
    wait_for(lambda: len(lines_of(desk / "m.began")) == 4)
    desk.go()
    assert desk.finish(job).stdout == b"1\n2\n3\n4\n"


def test_a_part_may_lack_the_field_of_its_key(desk):
    desk.ok(r"printf 'a\tx\nb\nc\ty\nd\tz\n' | mr-map cat -o run -R 8 -k2,2")
    parts = "for n in $(seq 0 7); do mr-shuffle -m --part $n -k2,2 run || exit; done"
    assert sorted(desk.ok(parts).splitlines()) == [b"a\tx", b"b", b"c\ty", b"d\tz"]
