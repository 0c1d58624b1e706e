"""Joins, duplicates, sums, shuffles and stages that count lines, as people type them."""

import itertools
import json
import os
import random
import shutil

import pytest
from harness import assert_same, lines_of, wait_for
from spark.test_spark import needs_spark, on_loopback  # noqa: F401

from unixmr.plan.job import Job
from unixmr.plan.parallel_stages import ONCE
from unixmr.plan.pipeline import plan_line
from unixmr.runtime.graph import Plan, Stage

AWKS = [name for name in ("mawk", "gawk") if shutil.which(name)] or ["awk"]
SEEDS = range(int(os.environ.get("MR_TEST_SEEDS", "8")))

# These read the files a, b and c.
SPREAD = r"""
join <(sort -k1,1 a) <(sort -k1,1 b)
join <(sort a) <(sort b)
join -a1 -a2 -e - -o 0,1.2,2.2 <(sort -k1b,1 a) <(sort -k1b,1 b)
join -v2 -1 2 <(sort -k2b,2 a) <(sort -u -k1b,1 b)
join -t' ' -j2 <(sort -t' ' -k2,2 a) <(sort -s -t' ' -k2,2 b)
join -i -t' ' <(sort -t' ' -k1,1f a) <(sort -t' ' -k1,1f b)
sort -t' ' a | join -t' ' <(cut -c1-4 b | sort -u) -
comm <(sort a) <(sort b)
sort -u a | comm -13 - <(sort b | uniq)
sort -m -k2,2n <(sort -k2,2n a) <(sort -k2,2n b) <(sort -k2,2n c)
sort -mu -k1,1 <(sort -u -k1,1 a) <(sort -s -k1,1 b)
awk '!seen[$0]++' a b
awk '!seen[$1]++' a b c
cat a b | awk '!s[$2, $1]++ { print $3, $1 }'
awk -F. 'n[tolower($1)]++ == 0' a
awk '++n[$1 + 0] == 1' a
awk '{ n[$1]++ } END { for (k in n) print k, n[k] }' a b
awk '{ n[NF]++ } END { for (k in n) print k, n[k] }' a
awk '{ n[$2 + 0]++ } END { for (k in n) print k, n[k] }' a
awk '{ s[$1] += $2; n[$1]++ } END { for (k in s) printf "%s %.17g\n", k, s[k] / n[k] }' a b c
awk '{ s[$1, $3] -= $2 * 3 } END { for (k in s) print k, s[k] }' a
awk '{ for (i = 1; i <= NF; i++) n[$i]++ } END { for (k in n) if (n[k] > 2) print k, n[k] }' a
awk '{ s += $2 / 7 } END { printf "%.17g %s\n", s, NR }' a b
awk '{ s += $2 * 1e14 } END { printf "%.17g\n", s }' a
awk '/a/ { n++ } END { print n, $1, NF }' a b
awk 'BEGIN { print "sum"; s = 5 } NR > 1 { s = s + length($0) } END { print s }' a
awk '$2 > most { most = $2; who = $1 } END { print most, who }' a b
awk 'NR == 1 || $2 + 0 <= low { low = $2 + 0; at = $0 } END { print low, at }' a
awk '!($1 in m) || $2 < m[$1] { m[$1] = $2 } END { for (k in m) print k, m[k] }' a
awk '{ m[$1] = $2 > m[$1] ? $2 : m[$1] } END { for (k in m) print k, m[k] }' a c
awk '$2 > 3 && $3 ~ /a/ { print $3, length($1), $5 == "", $5 == 0 }' a
awk -F: '$3 != "" || $2 == 0 { print toupper($2) $(3) }' a
awk '{ n = split($3, p, /b/); sub(/a/, "x", $1); print n, $1 }' a
awk '{ $2 = ""; print length, $3 }' a
awk '$3 == /a/ { print $1 }' a
sed 1d a b | cut -c1-3
cat a b c | sed 1,30d | sort
tail -n +3 a | grep -c a
awk 'NR > 2 && $2 > 3' a b
awk 'NR == 1 { print "first" } NR <= 50 { next } 1' a
awk 'NR % 4 == 2' a b c
cat a b | paste - - -
zcat a.gz b.gz | paste -d, - - | sort
perl -lane 'print $F[1] if $F[0] =~ /a/' a
perl -pe 's/(\d+)/<$1>/g' a
perl -ne 'chomp; print' a
cat a b | tr -d '\n'
awk '{ printf "%s,", $1 }' a b
fold -w 3 a
cat -A a
wc a b c
wc -l a b
wc -w a
grep 1 a b c
grep -c 9 a b
zgrep -h a a.gz b
sed -n 'h;s/a/x/p;g;p' a 2> /dev/null
sort -r a > out; cat out
"""
TWINS = r"""
join --nocheck-order <(sort -k2 a) <(sort b)
join --nocheck-order <(sort -n a) <(sort -n b)
join --header <(sort -k1b,1 a) <(sort -k1b,1 b)
join -a1 -o auto <(sort -k1b,1 a) <(sort -k1b,1 b)
comm --total <(sort a) <(sort b)
comm --nocheck-order <(sort -r a) <(sort b)
sort -m <(sort -r a) <(sort b)
paste <(sort a) <(cut -c1 b)
diff <(sort a) <(sort -u a) | wc -l
awk 'seen[$1]++' a
awk 'seen[$1]++ == 1' a
awk '!++seen[$1]' a
awk '!seen[$1]++ { print NR }' a
awk '!seen[$1]++ { print } END { print length(seen) }' a
awk '!seen[$1]++ || $2 > 5' a
awk '{ s += $2; print s }' a
awk '{ s += $2; if (s > 50) s = 0 } END { print s }' a
awk '{ n[$1] += n[$2] + 1 } END { for (k in n) print k, n[k] }' a
awk '{ s = s $1 } END { print s }' a
awk '{ n[$1]++; last = $2 } END { print last, length(n) }' a
awk '{ n[$1]++; delete n[$2] } END { for (k in n) print k }' a
awk '$2 > most { most = $3 } END { print most }' a
awk 'FNR > 1' a b
awk 'NR % 4 == 2 { print NR }' a
grep a a | sed 1d
sed 2d a
sort a | paste - - -
perl -ne 'print unless $s{substr $_, 0, 2}++' a
perl -ne '/(b+)/; print "$1\n"' a
tr -d '\n' < a | sed s/a/x/
grep --color=always -c a a b
sed -n /a/p a b c
perl -pe 's/[\t-\r]//g' a | wc -w
perl -pe 'substr($_, -1, 1, ",")' a | sort
awk 'BEGIN { m = -99 } { split($3, p, ":"); if (-p[2] - 1 < 0 && p[2] > m) m = p[2] } END { print m + 0 }' a
awk 'NR % 010 == 0' a
"""
SPREAD, TWINS = (text.strip().splitlines() for text in (SPREAD, TWINS))
NUMBERS = ["1", "2", "3", "7", "10", "19", "-4", "0", "100"]
ODD_NUMBERS = ["0.1", "-1.5", "1e3", "+5", "007", "0x10", ".5", "9007199254740993", "-0"]
WORDS = ["a", "A", "ab", "b", "a.b", "a:0:", "B", "x" * 40]
ODD_WORDS = ["", "", "\t", "\r", "\xe9", "\1", "\2b", "a!", "\x1c", "inf", "nan"]


def random_input(rng):
    keys = (
        WORDS
        + [f"k{n}" for n in range(rng.choice([0, 200]))]
        + rng.choice([[], NUMBERS, ODD_WORDS])
    )
    values = NUMBERS + rng.choice([[], [], ODD_NUMBERS, ODD_WORDS])
    count = rng.choice([0, 1, 3, 150, 150, 150, 150])
    lines = [" ".join(map(rng.choice, [keys, values, WORDS])) for _ in range(count)]
    return ("\n".join(lines) + rng.choice(["", "\n", "\n"])).encode("latin-1")


def write_inputs(desk, rng):
    for name in "abc":
        desk.write(name, random_input(rng))
    desk.ok("gzip -kf a b")


@pytest.mark.parametrize("seed", SEEDS)
def test_they_and_their_near_twins_print_what_bash_prints(desk, seed):
    rng, lines = random.Random(seed), SPREAD + TWINS
    for line in lines[seed % 8 :: 8]:
        write_inputs(desk, rng)
        line, _, after = line.replace("awk", rng.choice(AWKS)).partition("; cat")
        desk.env["LINE"], after = line, f"&& cat {after}" if after else ""
        expected = desk.run(f'bash -c "$LINE" {after}; echo $?')
        size = rng.choice([40, 300, 1000, 100_000])
        got = desk.run(f'mr-pipe -j 3 -s {size} "$LINE" {after}; echo $?')
        if "not in sorted order" in expected.stderr:  # join fails, and so the line prints nothing.
            assert got.stdout == b"1\n", line
        else:
            assert got.stdout == expected.stdout, f"-s {size} {line}: {got.stderr}"


@pytest.mark.parametrize("line", SPREAD)
def test_no_stage_reads_all_of_its_input_here(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.system("echo a | tee a b > c; gzip -k a b")
    planned = plan_line(line.partition("; cat")[0], Job(Plan({"map": Stage()})))
    assert [item.text for item in planned.placements if item.where == ONCE] in ([], ["cat > out"])


ALL_KINDS = (
    "join <(awk '!seen[$1]++' a | mr-map -j auto ./m | sort -k1,1) <(sed 1d b | sort -k1,1)"
    " | awk '{ n[$2]++ } END { for (k in n) print k, n[k] }' | sort"
)


@pytest.fixture
def tables(desk):
    desk.text("a", 4000)
    desk.text("b", 4000, seed=2)
    desk.env |= {"LINE": ALL_KINDS, "PLAIN": ALL_KINDS.replace("mr-map -j auto ./m", "cat")}


def test_a_host_is_lost(desk, cluster, tables):
    desk.gated("m")
    job = desk.start('mr-pipe -F ssh_config -s 20K "$LINE" hosts.txt')
    [host, *_] = wait_for(lambda: lines_of(desk / "m.began"))
    next(item for item in cluster if item.name == host).crash()
    desk.go()
    assert_same(desk.finish(job).stdout, desk.ok('bash -c "$PLAIN"'))


@pytest.mark.parametrize("side", ["zcat a", "cat absent", "find a absent", "sh -c 'cat a; exit 3'"])
def test_a_command_that_fails_inside_a_substitution_is_ignored_as_in_bash(desk, tables, side):
    desk.env["LINE"] = f"comm <({side} | sort) <(sort b)"
    desk.same('mr-pipe -s 20K "$LINE"', 'bash -c "$LINE"')


def test_a_command_that_is_killed_inside_a_substitution_fails_the_line(desk, tables):
    desk.script("killed", "head -n 9 a; kill -9 $$")
    done = desk.run("mr-pipe -s 20K 'comm <(./killed | sort) <(./killed | sort)'", 1)
    assert "`./killed`" in done.stderr and not done.stdout


def test_a_failed_line_is_resumed(desk, tables):
    desk.script("m", '[ -e "$DESK/go" ] && cat')
    desk.fails('mr-pipe -j 1 -s 20K "$LINE"')
    desk.go()
    done = desk.run('mr-pipe -j 1 -s 20K --resume "$LINE"')
    assert "reused" in done.stderr and done.stdout == desk.ok('bash -c "$PLAIN"')


@needs_spark
def test_on_spark(desk, tables):
    desk.script("m", "cat")
    desk.same('mr-pipe --spark "local[2]" -s 50K "$LINE"', 'bash -c "$PLAIN"')


def test_sums_of_fractions_late_in_the_input_keep_their_last_digit(desk, cluster):
    desk.ok("{ seq 3000; seq 0.1 0.1 99; seq 3000; } > in")
    desk.env["LINE"] = (
        r"""awk '{ s[$1 % 3 > 1] += $1 } END { for (k in s) printf "%.17g\n", s[k] }' in"""
    )
    desk.same('mr-pipe -F ssh_config -s 2K "$LINE" hosts.txt', 'bash -c "$LINE"')


def test_sums_get_one_split_for_each_slot(desk):
    desk.ok("yes $(seq 200) | head -c 80000000 > in || true")
    desk.env["LINE"] = "awk '{ s[$1] += $2 } END { for (k in s) print k, s[k] }' in"
    desk.same('mr-pipe -j 2 --report r.json "$LINE"', 'bash -c "$LINE"')
    assert desk.report()["counters"]["unixmr"]["map tasks"] == 2


def test_a_seed_gives_one_order_whatever_the_splits_and_the_sorter(desk):
    desk.ok("seq 5000 > a; seq 5000 > b")
    seeded = desk.ok("mr-shuffle --random --seed 7 a b")
    assert sorted(map(int, seeded.split())) == sorted([*range(1, 5001)] * 2)
    assert desk.ok("MR_SORTER=sort mr-shuffle --random --seed 7 b a") == seeded
    assert desk.ok("mr-pipe -j 3 -s 3K -i a -i b 'mr-shuffle --random --seed 7'") == seeded
    assert desk.ok("mr-shuffle --random --seed 8 a b") != seeded


@pytest.mark.parametrize("command", ["mr-pipe -s 3K shuf", "mr-shuffle --random --seed 1"])
def test_a_shuffle_is_fair(desk, sorter, command):
    numbers = list(map(int, desk.ok(f"seq 10000 | sed p | {command}").split()))
    assert sorted(numbers) == sorted([*range(1, 10_001)] * 2)
    # Each bound is ten standard deviations or more from what a fair order gives.
    assert sum(a == b for a, b in itertools.pairwise(numbers)) < 20
    assert 4500 < sum(numbers[:5000]) / 5000 < 5500


def test_a_sample_comes_from_all_of_the_input(desk):
    numbers = list(map(int, desk.ok("seq 90000 > in; mr-pipe -s 20K 'shuf -n 900 in'").split()))
    assert len(set(numbers)) == 900 and {n // 10_001 for n in numbers} == set(range(9))
    assert b"once, here" in desk.ok("mr-pipe --explain 'shuf --random-source=in in'")


def test_duplicates_with_either_sorter(desk, sorter):
    desk.write("in", b"a\0b 1\n\1 2\na\0c 3\n\2a 4\n\1 5\n\n" * 50 + b"last")
    for key in ("$0", "$1"):
        desk.env["LINE"] = f"{AWKS[-1]} '!seen[{key}]++' in"
        desk.same('mr-pipe -s 100 "$LINE"', 'bash -c "$LINE"')


def test_a_stage_that_pulls_much_data_from_hosts_is_announced(desk, cluster):
    desk.ok("yes $(seq 200) | head -c 40000000 > in || true")
    done = desk.run("mr-pipe -F ssh_config -H h1 'cut -c1- in | cksum'")
    assert done.stderr.count("`cksum` runs once, so about") == 1
    assert json.loads(desk.ok("mr-status --json last"))["status"] == "succeeded"


def test_a_line_that_writes_over_its_input_is_left_to_bash(desk):
    for line in ("sort in > in", "grep -v -f in other > in"):
        desk.ok("seq 9 > in; seq 9 > other")
        desk.same(f"mr-pipe -j 2 '{line}'; wc -c < in", f"{line}; wc -c < in")
