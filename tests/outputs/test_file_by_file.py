"""--each-file, --tag and --same-names, against the for-loop that they replace."""

import json

import pytest

ON_HOSTS = "-F ssh_config -H 'h[1-3]'"
LOOP = 'for f in in/*; do zcat -f "$f" | bash -c "$LINE"%s; done; true'


@pytest.mark.parametrize("line", [
    "sed 1d | grep -n -m 2 7",
    "wc -c; echo ${MR_HOST+set}",
    "sort -rn | head -n 2 | tr -d '\\n'",
])  # fmt: skip
def test_a_line_runs_once_for_each_file(desk, line):
    desk.ok(
        "mkdir in; seq 200000 > in/a; seq 70 | gzip > in/b.gz; printf '7\\n77' > 'in/c d'; : > in/e"
    )
    desk.env |= {"LINE": line, "MR_HOST": ":"}
    desk.same('mr-pipe --each-file -i in "$LINE"', LOOP % "")
    desk.same(
        'mr-pipe --each-file --tag -i in "$LINE"',
        LOOP % """ | awk -v f="$f" '{ print f "\\t" $0 }'""",
    )


def test_a_mapper_gets_whole_files_and_their_names_before_the_sort(desk):
    desk.ok("mkdir in; seq 200000 > in/a; seq 5 > in/b")
    done = desk.run(
        """mr-master --each-file -i in -m 'echo "$(wc -l) ${MR_INPUT_FILE##*/}"' -r tac"""
    )
    assert (done.stdout, done.stderr) == (b"5 b\n200000 a\n", "")


def test_a_run_that_fails_names_its_file(desk):
    desk.ok("mkdir in; echo 0 > in/a; echo 3 > in/b")
    assert "in/b" in desk.fails("mr-pipe --each-file --attempts 1 -i in 'exit $(cat)'")


def test_a_tag_names_the_host_and_comes_after_the_filter(desk, cluster):
    for host in cluster:
        (host.home / "log").write_text(f"x 500\ny 200\n{host.name} 500\n")
    desk.env["LINE"] = "awk '!seen[$1]++' | grep 500$"
    assert desk.ok(f"""mr-pipe {ON_HOSTS} --tag -i '*:log' "$LINE" """) == (
        b"h1:log\tx 500\nh1:log\th1 500\nh2:log\th2 500\nh3:log\th3 500\n"
    )


@pytest.fixture
def shards(desk):
    desk.ok(
        "mkdir -p in/sub; seq 40000 | gzip > in/a.gz; seq 39990 40050 | xz > in/sub/b.xz;"
        " seq 5 | bzip2 > in/c.bz2; seq 40040 40070 > in/d; : > in/e"
    )


@pytest.mark.parametrize(
    "job", ["mr-master -m", "mr-pipe", "mr-master --incremental -m", "mr-pipe --each-file"]
)
def test_each_shard_keeps_its_name_and_packing(desk, shards, job):
    size = "" if "each" in job else "-s 50K"
    desk.ok(f"{job} 'grep 7$' {size} --same-names -i in -o out")
    assert (
        desk.ok("cd out; find . -type f | sort").split()
        == b"./_SUCCESS ./a.gz ./c.bz2 ./d ./e ./sub/b.xz".split()
    )
    desk.same(
        "gzip -dc out/a.gz; xz -dc out/sub/b.xz; bzip2 -dc out/c.bz2; cat out/[de]",
        "seq 7 10 40000; seq 39997 10 40050; seq 40047 10 40070",
    )


def test_duplicates_are_dropped_across_shards(desk, shards):
    desk.ok("""mr-pipe -s 50K --same-names -i in -o out "awk '!seen[\\$0]++'" """)
    desk.same("zcat out/a.gz; bzcat out/c.bz2; cat out/d", "seq 40000; seq 40040 40070")
    desk.same("xz -dc out/sub/b.xz", "seq 40001 40039")


def test_each_shard_keeps_its_own_header(desk):
    desk.ok("mkdir in; { echo n; seq 9; } | gzip > in/a.gz; echo m > in/b")
    desk.ok("mr-master --same-names --keep-header -m 'grep 7' -i 'in/*' -o out")
    assert desk.ok("zcat out/a.gz; cat out/b") == b"n\n7\nm\n"


def test_own_files_go_under_their_host_and_a_missing_host_has_none(desk, cluster):
    for host in cluster:
        desk.ok(
            f"mkdir -p {host.home}/logs/old; echo {host.name} | gzip > {host.home}/logs/old/a.gz"
        )
    (cluster[1].home / "logs/old/a.gz").write_bytes(b"\x1f\x8b\x08 damaged")
    desk.run(f"mr-pipe {ON_HOSTS} --same-names --allow-missing 1 -i '*:logs' -o out rev", 3)
    assert (
        desk.ok("cd out; ls; zcat h?/old/a.gz").split() == b"_MISSING _SUCCESS h1 h3 1h 3h".split()
    )


def test_only_its_own_earlier_output_is_replaced(desk, shards):
    job = "mr-master --same-names --overwrite -i in -o out"
    desk.ok(f"{job}; rm in/d; {job}; mr-master -i out -o again")
    assert json.loads((desk / "out/_SUCCESS").read_text())["files"] == [
        "a.gz",
        "c.bz2",
        "e",
        "sub/b.xz",
    ]
    desk.write("out/sub/mine", "")
    assert "sub/mine" in desk.refuses(job)


@pytest.mark.parametrize("job, cause", [
    ("mr-pipe --tag -i in 'grep 7 | sort'", "after `sort`"),
    ("mr-pipe --tag -i in 'wc -l'", "--each-file"),
    ("mr-pipe --same-names -o out -i in ./map.sh", "mr-map -j auto"),
    ("mr-master --tag -i in -r uniq", "cannot use --reducer"),
    ("mr-master --same-names -i in", "needs -o"),
    ("mr-master --same-names -i in/d -i in -o out", "both for in/d and"),
    ("echo | mr-master --same-names -o out", "is a pipe"),
    ("mr-master --each-file -s 1M -i in", "cannot be used with --split-size"),
])  # fmt: skip
def test_what_cannot_work_is_refused_at_the_start(desk, shards, job, cause):
    assert cause in desk.refuses(job) and not list(desk.dir.glob("*out*"))


def test_what_a_line_has_packed_is_not_packed_again(desk):
    desk.ok(
        "mkdir in; seq 3 | gzip > in/a.gz; mr-pipe --each-file --same-names -i in -o out 'tac | gzip'"
    )
    assert desk.ok("zcat out/a.gz") == b"3\n2\n1\n"


def test_bad_records_are_skipped_before_duplicates_are_dropped(desk):
    desk.ok("mkdir in; seq 3 > in/a; { echo bad; seq 4; } > in/b")
    desk.env["LINE"] = "mr-map -j auto \"awk '/bad/ { exit 1 } 1'\" | awk '!seen[$0]++'"
    assert (
        desk.ok('mr-pipe -s 1M --same-names --skip-bad 1 -i in -o out "$LINE"; cat out/[ab]')
        == b"1\n2\n3\n4\n"
    )
