"""mr-master on this machine: the same bytes, and all or nothing."""

import os
import random
import sys

import pytest
from harness import COUNT, assert_same, files_in, lines_of


@pytest.mark.parametrize(
    "options", ["< in", "-R auto -i <(cat in)", "-R 7 -s 30K -c reduce.py -S 64K -i in"]
)
def test_word_count(desk, sorter, options):
    desk.text("in")
    done = desk.run(f"mr-master {COUNT} {options}")
    assert_same(done.stdout, desk.word_count("in"))
    assert (done.stderr, files_in(desk.scratch)) == ("", [])


@pytest.mark.parametrize("keys", ["", "-k2,2nr -k1"])
def test_any_bytes_keep_their_order_across_parts(desk, sorter, keys):
    rng = random.Random(3)
    atoms = [b"\0", b"\1", b"\t", b"\r", b"-", b"1", b"a", b"\xff"]
    desk.write(
        "in", b"\n".join(b"".join(rng.choices(atoms, k=rng.randrange(7))) for _ in range(20_000))
    )
    desk.same(f"mr-master -m cat -r cat -R 6 -s 9K {keys} -i in", f"sort -t $'\\t' {keys} in")


def test_no_key_is_in_two_parts(desk):
    desk.write(
        "in", "".join(f"k{n % 9}{end}\n" for n in range(3000) for end in ("", "\1", f"\t{n}"))
    )
    desk.ok("mr-master -m cat -R 12 -s 5K -i in -o out")
    keys = [
        k
        for p in desk.dir.glob("out/part-*")
        for k in {line.split("\t")[0] for line in lines_of(p)}
    ]
    assert len(keys) == len(set(keys)) == 18


def test_tabless_lines_stay_together_and_unevenness_is_told(desk):
    desk.ok("seq -f 'GET /%.0f' 50000 > in")
    done = desk.run("mr-master -m cat -r \"cut -d' ' -f1 | uniq -c\" -R 4 -i in")
    assert done.stdout.split() == [b"50000", b"GET"] and "uneven" in done.stderr
    assert len(desk.ok("mr-master -m \"sed 's/$/\t1/'\" -r 'wc -l' -R 4 -i in").split()) == 4


@pytest.mark.parametrize(
    "order", ["seq -w 200000", "seq -w 200000 | rev", 'seq -f "$(printf %0300d)%06.0f" 9000']
)
def test_range_parts_are_even(desk, order):
    desk.ok(f"{order} > in; mr-master -m cat -R 5 -s 200K -i in -o out")
    sizes = [path.stat().st_size for path in desk.dir.glob("out/part-*")]
    assert len(sizes) == 5 and max(sizes) < 1.15 * sum(sizes) / 5


def test_a_command_sees_every_key_by_default(desk):
    assert desk.ok("seq 300000 | mr-master -s 100K -m cat -r 'wc -l'").split() == [b"300000"]


def test_empty_parts_run_no_reducer_unless_all_are_empty(desk):
    assert desk.ok("echo a | mr-master -R 3 -m cat -r 'wc -l'").split() == [b"1"]
    assert desk.ok("mr-master -R 3 -m cat -r 'wc -l' < /dev/null").split() == [b"0"]


def test_map_only_keeps_input_order_and_ends_lines(desk):
    assert desk.ok("printf 'b\\na\\nc' | mr-master -R 0 -s 1 -m \"tr -d '\\n'\"") == b"b\na\nc\n"


def test_maps_start_before_stdin_ends(desk):
    desk.script("m", 'touch "$DESK/began"; cat')
    feed = "echo a; until [ -e began ]; do sleep 0.02; done; echo b"
    assert desk.ok(f"({feed}) | mr-master -s 1 -m ./m") == b"a\nb\n"


def test_an_endless_pipe_ends_with_its_reader(desk):
    done = desk.run("set +o pipefail; yes | mr-master -R 0 -m cat | head -n 1")
    assert (done.stdout, done.stderr, files_in(desk.scratch)) == (b"y\n", "", [])


def test_a_reducers_bytes_pass_as_through_a_pipe(desk):
    assert (
        desk.ok("seq 2 | mr-master -m cat -r 'echo a > /dev/stdout; printf b > /dev/stdout'")
        == b"a\nb"
    )


def test_a_combiner_may_change_keys(desk):
    desk.write("in", "a\t1\nb\t1\nz\t1\n" * 50)
    assert (
        desk.ok("mr-master -s 99 -m cat -c 'sed s/^a/z/' -r reduce.py -i in") == b"b\t50\nz\t100\n"
    )
    assert desk.ok("mr-master -s 99 -m cat -c @count -r @count -i in") == b"a\t50\nb\t50\nz\t50\n"


def test_tasks_get_their_variables_and_exactly_the_masters_locale(desk):
    desk.script("m", "env | grep -E '^(MR_|LC_|LANG|TZ|NOTE|READY)' | grep -v ^MR_WATCHER_")
    got = desk.ok(
        "echo | TZ=X mr-master -m ./m --env 'NOTE=$x y' --setup 'export READY=1'"
    ).decode()
    ours = "MR_ATTEMPT=1 MR_HOST=: MR_INPUT_FILE=- MR_SLOT=0 MR_TASK=map-00000"
    assert " ".join(got.splitlines()) == f"{ours} NOTE=$x y READY=1 TZ=X"
    assert desk.ok("echo | mr-master -m cat -r 'echo $MR_PARTITION; nice' --nice") == b"0\n19\n"


def test_output_is_replaced_whole_or_not_at_all(desk):
    desk.ok("echo old | mr-master -m cat -o deep/out")
    assert "exists" in desk.refuses("echo new | mr-master -m cat -o deep/out")
    desk.fails("echo new | mr-master -m cat -r 'cat; exit 3' -o deep/out --overwrite")
    for empty in ("true |", "true | -i /dev/stdin", "-i <(true)"):
        before, _, after = empty.rpartition("|")
        assert "kept" in desk.fails(
            f"{before and before + '|'} mr-master -m cat {after} -o deep/out --overwrite"
        )
    for own in ("deep/out", "'deep/out/part-*'", "::deep/out/part-00000"):
        desk.run(f"! mr-master -m 'tr a-z A-Z' -i {own} -o deep/out --overwrite")
    assert desk.ok("cat deep/out/*") == b"old\n"
    assert (
        desk.ok("echo new | mr-master -m cat -o deep/out --overwrite; cat deep/out/*; ls -A deep")
        == b"new\nout\n"
    )


@pytest.mark.parametrize(
    "names", [["thesis.txt"], ["_SUCCESS", "part-00000", "notes"], ["part-00000"]]
)
def test_overwrite_removes_nothing_but_a_jobs_output(desk, names):
    paths = [desk.write(f"out/{name}", "mine") for name in names]
    assert "will not replace" in desk.refuses("echo a | mr-master -m cat -o out --overwrite")
    assert all(path.exists() for path in paths)


@pytest.mark.parametrize(
    "options, status, cause",
    [
        ("-m cat -i absent", 1, "absent does not exist"),
        ("-m cat -r absent.py -i in", 1, "absent.py was not found"),
        ("-m 'python3 absent.py' -i in", 1, "absent.py was not found"),
        ("-m cat -i in absent.txt", 2, "hosts file absent.txt"),
        ("-m cat -i in --file absent", 2, "side file absent"),
        ("-m cat -i in --partition hash", 2, "needs a number"),
        ("-m cat -i in -R 0 -r cat", 2, "--reducer"),
        ("-m cat -i in -R many", 2, "neither auto"),
        ("-m cat -i in -c @mean -r cat", 2, "depend on the splits"),
        ("-m cat -i in --report r.txt", 2, ".json or .html"),
        ("-m cat -i in --setup 'echo oops >&2; false'", 1, "| oops"),
        ("-m cat -i in --slurm", 2, "salloc"),
        ("-m cat -i in --spark local --resume", 2, "--resume means nothing"),
    ],
)
def test_bad_input_gets_its_cause_and_publishes_nothing(desk, options, status, cause):
    desk.write("in", "a\n")
    assert cause in desk.fails(f"mr-master {options} -o out", status)
    assert not list(desk.dir.glob("*out*"))


SPLICES_AND_READS_LATE = """
import os, sys
held = []
while size := os.splice(0, (ends := os.pipe())[1], 1 << 20):
    os.close(ends[1])
    held.append((ends[0], size))
for pipe, size in held:
    sys.stdout.buffer.write(os.read(pipe, size))
"""


def test_no_mapper_is_needed(desk, sorter):
    desk.write("in", desk.records("in").read_bytes() + b"last")
    desk.same("mr-master -s 100K -i in", "sort in")
    desk.same("mr-master -s 100K -R 0 < in", "cat in; echo")


@pytest.mark.skipif(not hasattr(os, "splice"), reason="needs splice")
def test_a_reducer_that_splices_its_input_and_reads_it_late(desk):
    desk.write("r.py", SPLICES_AND_READS_LATE)
    desk.records("in", 100_000)
    desk.same(f"mr-master -r '{sys.executable} r.py' -i in", "sort in")
