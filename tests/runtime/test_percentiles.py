"""Percentiles, several built-ins at once, and values that are no numbers."""

import math
import random
from collections import defaultdict
from fractions import Fraction

import pytest

VALUES = [
    "1",
    "1.0",
    "-2.5",
    "1e2",
    " 7",
    "+3",
    "0.1",
    "99999999999999999999999999999999999999991",
    "10",
    "-0",
]


def expected_rows(pairs):
    values = defaultdict(list)
    for key, value in pairs:
        values[key].append(Fraction(value.strip()))
    for key in sorted(values, key=lambda key: key.encode() + b"\t"):
        own = sorted(values[key])
        ranks = [
            max(1, math.ceil(len(own) * Fraction(share) / 100))
            for share in ("50", "99.9", "0", "25")
        ]
        yield [key, len(own), sum(own), *(own[rank - 1] for rank in ranks)]


@pytest.mark.parametrize(
    "job", ["mr-master -s 5K -R 3 -S 64K -r", "LC_ALL=C sort | mr-reduce -S 64K"]
)
def test_columns_are_exact(desk, sorter, job):
    rng = random.Random(1)
    keys = ["hot"] * 50 + ["a", "a\1", "a b", ""] + [f"k{n}" for n in range(99)]
    pairs = [
        (rng.choice(keys), rng.choice([rng.choice(VALUES), str(rng.random())])) for _ in range(8000)
    ]
    desk.write("in", "\n \r\n" + "".join(f"{key}\t{value}\n" for key, value in pairs))
    lines = desk.ok(f"cat in | {job} @count,sum,median,p99.9,p0,@p25").decode().split("\n")[:-1]
    rows = [
        [key, *map(Fraction, numbers)] for key, *numbers in (line.split("\t") for line in lines)
    ]
    assert rows == list(expected_rows(pairs))


def test_reports_under_k_and_hash_parts(desk):
    desk.write("in", "x,2,5\ny,10,1\nz,02,7\nw,2,6\n")
    job = "mr-master -s 1 -t, -k2,2nr -i in"
    assert desk.ok(f"{job} -r @median,distinct") == b"10,1,1\n2,6,3\n"
    assert sorted(desk.ok(f"{job} -r @p100 -R 3 --partition hash").split()) == [b"10,1", b"2,7"]


@pytest.mark.parametrize(
    "order", ["-k2,2", "-k1,2r", "-k1,1n", "-k2,2n", "-k2,2 -k1,1r", "--blanks -k2,2"]
)
@pytest.mark.parametrize("name", ["@count", "@mean"])
def test_maps_fold_under_k(desk, sorter, order, name):
    rng = random.Random(2)
    count = 3 if "2" in order else 2
    desk.write(
        "in",
        "".join(
            "\t".join(rng.choices(["1", "01", "2", "10"], k=count)) + "\n" for _ in range(3000)
        ),
    )
    desk.same(
        f"mr-master -s 5K -R 2 {order} -r {name} -i in --report r.json",
        f"mr-shuffle {order} in | mr-reduce {order} {name}",
    )
    read = desk.report()["counters"]["unixmr"]["reduce input records"]
    assert (read < 200) == (order != "-k2,2n")


@pytest.mark.parametrize("reducer", ["@sum", "@count,median", "@max -k1,1n -k2,2"])
@pytest.mark.parametrize("mapper", ["-m 'tr , \"\\t\"'", "-t,"])
def test_a_value_that_is_no_number_has_a_place_and_can_be_skipped(desk, mapper, reducer):
    desk.write("in", "a,1\n\na,n/a\na,2\n")
    job = f"mr-master {mapper} -r {reducer} -i in"
    said = desk.fails(job)
    assert "in:3" in said and "'n/a'" in said
    desk.same(f"{job} --skip-bad 1", f"sed -i 2,3d in; {job}; sed -i '1a\\\\\\na,n/a' in")


@pytest.mark.parametrize("pack", ["", "--pack"])
def test_the_place_of_a_bad_value_is_that_of_the_line_that_is_quoted(desk, pack):
    for number in range(10, 90):
        desk.write(f"in/{number}", "k\t1\n")
    desk.write("in/10", "k\t1\nz\tlast\n"), desk.write("in/11", "y\tlate\nk\t1\na\tfirst\n")
    message = desk.fails(f"mr-master -j 2 {pack} -m cat -r @sum -i in")
    assert "at in/11:3" in message and "first" in message.splitlines()[0]
