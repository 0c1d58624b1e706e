"""Random pipelines of known commands and their near twins, on awkward input, against bash."""

import os
import random
import shutil

import pytest

FILTERS = r"""
cat
rev
cut -d' ' -f2
cut -c1-3
cut -s -f2
grep a
grep -v '^$'
grep -ao '[0-9]*'
grep nothing
tr a-z A-Z
tr -d a
tr -s ' '
tr ' ' '\n'
tr -s '\n'
tr -s ' ' '\n'
tr -cs A-Za-z '\n'
sed 's/a/&&/g'
sed /b/d
sed p
awk '{print $2, $1}'
awk '{ for (i = 1; i <= NF; i++) print $i }'
mr-map -j auto 'sed s/^/x/'
"""
SORTS = r"""
sort
sort
sort -r
sort -n
sort -rn
sort -u
sort -k2
sort -s -k2,2
sort -u -k1,1
sort -fu
sort -t' ' -k2,2nr -k1,1V
sort -h
sort | uniq
sort | uniq -c
sort -r | uniq -d
sort -n | uniq -uc
sort -s -k1,1 | uniq -c
sort -f | uniq -ci
sort | mr-reduce @count
sort -u | mr-reduce @count
sort | mr-reduce -j auto 'cut -f1 | uniq -c'
"""
ENDS = r"""
head -n 7
head -300
head -n 0
head -c 500
sed 3q
tail -n 5
tail -c 30
wc
wc -l
wc -cw
grep -c a
"""
TWINS = r"""
cat -n
uniq
uniq -c
tac
sed 1d
sed '$d'
sed -n '/a/,/b/p'
awk 'NR % 2'
awk '!seen[$1]++'
awk '{ print last; last = $1 }'
grep -n a
grep -m 3 a
grep -A 1 9
tr -d '\n'
tr '\n' ' '
head -n -2
tail -n +3
wc -L
sort -c 2> /dev/null || true
paste - -
"""
KINDS = [text.strip().splitlines() for text in (FILTERS, SORTS, ENDS, TWINS)]
WORDS = [
    b"a",
    b"A",
    b"ab",
    b"b",
    b"9",
    b"10",
    b"-1.5",
    b"2K",
    b"",
    b"",
    b"\t",
    b"\r",
    b"\xe9",
    b"\1",
    b"x" * 90,
]


def random_input(rng):
    count = rng.choice([0, 1, 3, 400, 400, 400])
    lines = [b" ".join(rng.choices(WORDS, k=rng.randrange(4))) for _ in range(count)]
    return b"\n".join(lines) + rng.choice([b"", b"\n"])


@pytest.mark.parametrize("seed", range(int(os.environ.get("MR_TEST_SEEDS", "12"))))
def test_a_random_pipeline_prints_what_bash_prints(desk, seed):
    rng = random.Random(seed)
    for _ in range(5):
        kinds = rng.choices(KINDS, [5, 4, 1.5, 1.5], k=rng.randint(1, 5))
        line = " | ".join(f"{{ {c}; }}" if "||" in c else c for c in map(rng.choice, kinds))
        for name in "abc":
            unreadable = b"\xe9" if "rev" in line else b""  # rev fails on it, in bash too.
            desk.write(name, random_input(rng).translate(None, unreadable))
        desk.ok("gzip -kf a b")
        before, after = rng.choice([("", "< a"), ("cat a |", ""), ("", "")])
        if not before and not after:
            line = rng.choice(["cat a b c", "cat a", "zcat a.gz b.gz"]) + " | " + line
        desk.env["LINE"] = line
        expected = desk.ok(f'set +o pipefail; {before} bash -c "$LINE" {after}; echo $?')
        size = rng.choice([300, 1000, 100_000])
        got = desk.run(f'set +o pipefail; {before} mr-pipe -j 3 -s {size} "$LINE" {after}; echo $?')
        assert got.stdout == expected, f"{before} {line} {after}: {got.stderr}"


REMEMBERING = r"""
sort -u
head -n 7
tail -n 5
awk -v RS= '{ print NF }'
awk '{ s += NF } END { print s / (NR + 1) }'
awk '{ n[$1]++ } END { for (k in n) print k "\t" n[k] }'
awk '{ n[$1]++ } END { for (k in n) print k "\t" 1 }'
awk 'NR == 1 { first = $1 } { print first, $2 }'
perl -ne 'print unless $seen{$_}++'
perl -pe 's/a/b/'
"""
AWKS = [name for name in ("mawk", "gawk") if shutil.which(name)] or ["awk"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("MR_TEST_SEEDS", "8"))))
def test_a_random_mapper_is_cut_only_where_that_changes_nothing(desk, seed):
    rng = random.Random(seed)
    words = [word for word in WORDS if word != b"\xe9"]
    lines = [b" ".join(rng.choices(words, k=rng.randrange(4))) + b"\n" for _ in range(60_000)]
    desk.write("in", b"".join(lines))
    kinds = [KINDS[0], KINDS[3], REMEMBERING.strip().splitlines()]
    for _ in range(4):
        stages = [rng.choice(kind) for kind in rng.choices(kinds, [3, 1, 2], k=rng.randint(1, 3))]
        mapper = " | ".join(stages).replace("awk", rng.choice(AWKS))
        desk.env["M"] = mapper
        source = rng.choice(["-i in", "< in", "< <(cat in)"])
        expected = desk.ok('bash -c "$M" < in | LC_ALL=C sort || true')
        assert desk.ok(f'mr-master -q -j 4 -m "$M" {source}') == expected, f"{mapper} {source}"
