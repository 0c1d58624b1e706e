"""The built-in reducers against exact arithmetic. CI also runs this file under AddressSanitizer."""

from collections import defaultdict
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_sorting import blocks, engine, made_of, many, seeded, temp  # noqa: F401

from unixmr.runtime.records.blocks import encode_counts
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.lines import split_lines
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import sorter
from unixmr.runtime.sort.merge_input import MergeSource
from unixmr.runtime.task.aggregates import BuiltIn

NUMBERS = st.one_of(
    st.integers(-99, 99).map(str),
    st.sampled_from([10**18, 10**35, 10**36 - 1, -(10**36) + 1, 2**64, 10**50]).map(str),
    st.decimals(allow_nan=False, allow_infinity=False, places=3).map(str),
    st.sampled_from(
        ["-0", "+5", ".5", "5.", "1e+06", "2.5E-7", " 7\r", "0." + "0" * 34 + "1", "007.100"]
    ),
).map(str.encode)
NAMES = made_of(b"a", b"\1", b"b", b" ", most=2)
ORDERS = st.sampled_from([Order(), Order((Key(last=1, reverse=True),))])


def reduced(name, lines, order, maps, temp):  # noqa: F811
    built_in = BuiltIn(name, order)
    runs = [
        list(built_in.for_run(blocks(lines[start::maps], order, temp))) for start in range(maps)
    ]
    merged = sorter.merge([MergeSource(run.__iter__, 1) for run in runs], order, 1 << 24, temp)
    result = b"".join(built_in.of_runs(merged))
    assert result == b"".join(built_in.of_lines(blocks(lines, order, temp))), (
        "it depends on the splits"
    )
    pairs = [line.split(b"\t") for line in split_lines(result)]
    assert len(dict(pairs)) == len(pairs), "a key came twice"
    return {key: Fraction(value.decode()) for key, value in pairs}


@seeded
@given(
    st.lists(st.tuples(NAMES, NUMBERS), max_size=60), st.integers(1, 4), st.integers(1, 3), ORDERS
)
def test_numbers_are_exact(engine, temp, pairs, repeats, maps, order):  # noqa: F811
    values = defaultdict(list)
    for key, number in pairs * repeats:
        values[key].append(Fraction(number.decode()))
    lines = list(map(b"\t".join, pairs)) * repeats
    for name, function in {"@sum": sum, "@min": min, "@max": max}.items():
        assert reduced(name, lines, order, maps, temp) == {
            k: function(v) for k, v in values.items()
        }
    for key, mean in reduced("@mean", lines, order, maps, temp).items():
        exact = sum(values[key]) / len(values[key])
        assert abs(mean - exact) <= min(Fraction(1, 10**16), abs(exact) / 10**12)


@seeded
@given(many(made_of(b"a", b"\1", b"\t", b"b", most=3)), st.integers(1, 3), ORDERS)
def test_keys_are_counted_once_even_where_their_lines_are_apart(engine, temp, lines, maps, order):  # noqa: F811
    own = defaultdict(list)
    for line in lines:
        own[line.partition(b"\t")[0]].append(line)
    assert reduced("@count", lines, order, maps, temp) == {k: len(v) for k, v in own.items()}
    assert reduced("@distinct", lines, order, maps, temp) == {
        k: len(set(v)) for k, v in own.items()
    }


@pytest.mark.parametrize(
    "name, expected",
    [
        ("sum", "a\t0.3\nb\t1000002\nc\t0\n"),
        ("mean", "a\t0.15\nb\t333334\nc\t0\n"),
        ("min", "a\t0.1\nb\t1\nc\t-1.5\n"),
        ("count", "a\t2\nb\t3\nc\t2\n"),
        ("distinct", "a\t2\nb\t2\nc\t2\n"),
        ("uniq", "a\t0.10\na\t0.20\nb\t1\nb\t1e6\nc\t-1.5\nc\t1.50\n"),
    ],
)
def test_the_commands_print_plain_decimals(desk, name, expected):
    desk.write("in", "b\t1\na\t0.10\nc\t1.50\nb\t1e6\na\t0.20\nb\t1\nc\t-1.5\n")
    assert desk.ok(f"mr-master -s 8 -m cat -r @{name} -i in").decode() == expected
    assert desk.ok(f"mr-shuffle in | mr-reduce @{name}").decode() == expected


@pytest.mark.parametrize("count", [3, 2**32 - 1, 2**32, 2**40 + 1])
@pytest.mark.parametrize("value", [7, 2**64 + 5, 10**25 + 1])
def test_a_line_that_repeats_past_32_bits(engine, count, value):  # noqa: F811
    block = (b"k\t%d\nk\t0\n" % value, encode_counts([count, count]), 0)
    total, mean = (b"".join(BuiltIn(name, Order()).of_lines([block])) for name in ("@sum", "@mean"))
    assert total == b"k\t%d\n" % (value * count) and mean == b"k\t%d.5\n" % (value // 2)


def test_a_mean_is_rounded_after_sixteen_more_places(desk):
    assert desk.ok(r"printf 'a\t0\na\t1\na\t1\n' | mr-reduce @mean") == b"a\t0.6666666666666667\n"


def test_equal_numbers_are_one_key_in_hash_parts(desk, sorter):
    spellings = ["{}", "0{}", "{}.0", " {}", "{}.00x", "-{}.50", "-0{}.5"]
    desk.write("in", "".join(f"{form.format(n)}\t1\n" for n in range(9) for form in spellings))
    counts = desk.ok("mr-master -m cat -r @sum -k1,1n -R 8 --partition hash -i in | cut -f2")
    assert sorted(counts.split()) == [b"2"] * 9 + [b"5"] * 9
    plain = "seq -9 0.25 9 | sed 's/\\.\\?0*$//' | mr-map -R 5 {} -o run cat"
    parts = "for n in 0 1 2 3 4; do mr-shuffle -m --part $n run | sort | cksum; done"
    desk.same(f"{plain.format('-k1,1n')}; {parts}", f"{plain.format('')}; {parts}")


@pytest.mark.parametrize("reducer", ["@distinct", "@count", "@uniq", "'echo $MR_KEY' --per-key"])
@pytest.mark.parametrize("keyed", ["", "New York,1\nSan,2\n"])
def test_the_order_does_not_depend_on_the_parts(desk, reducer, keyed):
    desk.write("in", "New\nNew York\nNew York City\nSan\nSan Jose\nSan Jose East\n" * 99 + keyed)
    job = f"mr-master -m cat -s 999 -t , -r {reducer} -i in"
    desk.same(f"{job} -R 3; {job} -R 7", f"{job} -R 1; {job} -R 1")


def test_keys_and_separators_apply(desk):
    desk.write("in", "x,b,1\ny,a,2\nz,b,3\n")
    assert desk.ok("mr-master -t , -k2,2 -m cat -r @sum -i in") == b"a,2\nb,4\n"
    assert desk.ok("mr-master -t , -m 'cut -d, -f2-' -r @max -i in") == b"a,2\nb,3\n"


@pytest.mark.parametrize(
    "line, named",
    [("k\\t1,5", "'1,5'"), ("k\\tnan", "'nan'"), ("k", "no value"), ("k\\t1e999999", "limit")],
)
def test_what_is_no_number_is_named(desk, line, named):
    assert named in desk.fails(f"printf '{line}\\n' | mr-master -m cat -r @sum")
