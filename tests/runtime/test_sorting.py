"""Both sorters against sort(1), in this process. CI also runs this file under AddressSanitizer."""

import os
import subprocess
import tracemalloc
from collections import Counter
from itertools import pairwise

import pytest
import xxhash
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unixmr.runtime.errors import Damaged, DataError
from unixmr.runtime.records.hashing import part_function, portable_xxh64
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.lines import join_lines, split_lines
from unixmr.runtime.records.order import HASHES, Order
from unixmr.runtime.sort import engine as engines
from unixmr.runtime.sort import line_sorts, portable_engine, sorter, top_lines
from unixmr.runtime.sort.merge_input import MergeSource
from unixmr.runtime.sort.runs import Run, Selection, write_run
from unixmr.runtime.sort.sampling import Sampler
from unixmr.runtime.system.disk import TempFolder
from unixmr.shell.sort_options import order_of, parse_key

seeded = settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def made_of(*atoms, most=6):
    return st.lists(st.sampled_from(atoms), max_size=most).map(b"".join)


ANY_LINE = st.one_of(
    st.binary(max_size=30).map(lambda line: line.replace(b"\n", b"")),
    made_of(b"\0", b"\1", b"\t", b"\r", b"a", b"b", b"\xff", b"a" * 7, b"a" * 8),
    made_of(b"\0", b"a", b"b", most=3).map(lambda end: b"shared prefix " * 25 + end),
)
FIELDS = made_of(
    b"\t", b"\t", b",", b"-", b".", b"0", b"1", b"9", b"10", b" ", b"a", b"\0", b"7" * 260, most=9
)
KEYS = st.builds(
    lambda first, more, numeric, reverse: Key(
        first, 1, 0 if more is None else first + more, 0, numeric, reverse
    ),
    st.integers(1, 3),
    st.none() | st.integers(0, 1),
    st.booleans(),
    st.booleans(),
)
ORDERS = st.builds(
    lambda keys, separator: Order(keys, separator),
    st.lists(KEYS, max_size=3).map(tuple),
    st.sampled_from(b"\t,"),
)
MEMORY = st.sampled_from([300, 4000, 1 << 20])


@st.composite
def many(draw, line):
    """Hundreds of lines from a few dozen, so that groups are large and lines repeat."""
    pool, rng = (
        draw(st.lists(line, min_size=1, max_size=30)),
        draw(st.randoms(use_true_random=True)),
    )
    joined = lambda: b"".join(rng.choices(pool, k=rng.choice([1, 1, 2])))  # noqa: E731
    return [joined() for _ in range(draw(st.sampled_from([0, 1, 5, 40, 600])))]


@pytest.fixture(params=["native", "sort", "python"])
def engine(request, monkeypatch):
    chosen = portable_engine
    if request.param == "native":
        chosen = pytest.importorskip("unixmr.runtime.sort.native_engine", exc_type=ImportError)
        monkeypatch.setattr(chosen, "BLOCK_SIZE", 200)  # Many blocks from few lines.
        monkeypatch.setattr(chosen, "SPILL_BLOCK", 100)
    elif request.param == "python":
        monkeypatch.setattr(line_sorts, "system_sort_is_sound", lambda: False)
    else:
        assert line_sorts.system_sort_is_sound()
    monkeypatch.setattr(engines, "active", chosen)


@pytest.fixture
def temp(tmp_path):
    with TempFolder(str(tmp_path)) as temp:
        yield temp


def by_sort(lines, order=Order()):  # noqa: B008
    variables = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
    command = ["sort", "-t", chr(order.separator), *(f"-k{key}" for key in order.keys)]
    return subprocess.run(
        command, input=join_lines(lines), env=variables, capture_output=True, check=True
    ).stdout


def blocks(lines, order, temp, memory=1 << 20, threads=1):
    chunks = [join_lines(lines[at : at + 50]) for at in range(0, len(lines), 50)]
    return list(sorter.sort(chunks, order, memory, temp, threads))


def text(blocks):
    return b"".join(sorter.expand(blocks))


@seeded
@given(many(ANY_LINE), MEMORY)
def test_any_bytes_sort_as_sort_does(engine, temp, lines, memory):
    assert text(blocks(lines, Order(), temp, memory)) == by_sort(lines)


@seeded
@given(many(FIELDS), ORDERS, MEMORY)
def test_keys_sort_as_sort_does(engine, temp, lines, order, memory):
    expected = by_sort(lines, order)
    assert text(blocks(lines, order, temp, memory)) == expected
    assert join_lines(sorted(lines, key=lambda line: (order.sort_key(line), line))) == expected


@seeded
@given(many(FIELDS | ANY_LINE), ORDERS, st.booleans(), st.booleans(), st.sampled_from(b"\t,"))
def test_blocks_are_measured_as_they_come(engine, temp, lines, order, stable, unique, separator):
    order = order._replace(stable=stable, unique=unique)
    for block in sorter.sort([join_lines(lines)], order, 1 << 20, temp):
        own = split_lines(text([block]))
        bare = sum(separator not in line for line in own)
        assert sorter.measure(block, separator) == (len(own), len(join_lines(own)), bare)


@seeded
@given(many(FIELDS | ANY_LINE), ORDERS, MEMORY)
def test_lines_are_counted_right_on_their_way_in_and_out(engine, temp, lines, order, memory):
    def chunks():
        for at in range(0, len(lines), 50):
            yield (chunk := join_lines(lines[at : at + 50]))
            assert sorter.count_lines(chunk) == chunk.count(b"\n")

    for own, _, _ in sorter.sort(chunks(), order, memory, temp):
        assert sorter.count_lines(own) == own.count(b"\n")


@seeded
@given(many(FIELDS | ANY_LINE), ORDERS, st.integers(1, 20), MEMORY)
def test_merging_sorted_sources_gives_the_sorted_whole(engine, temp, lines, order, count, memory):
    lines = [
        line.replace(b"\x80", b"") for line in lines
    ]  # GNU sort 9.1 takes it for a digit grouping.
    held = [blocks(lines[start::count], order, temp) for start in range(count)]
    sources = [MergeSource(item.__iter__, len(item), 100) for item in held]
    assert text(sorter.merge(sources, order, memory, temp)) == by_sort(lines, order)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "shape", ["random", "sorted", "reversed", "few", "staircase", "huge lines"]
)
def test_large_inputs_of_every_shape(engine, temp, shape, threads):
    numbers = [b"%d" % (n * 2654435761 % 2**32) for n in range(120_000)]
    lines = {
        "random": lambda: numbers + numbers[:5000],
        "sorted": lambda: sorted(numbers),
        "reversed": lambda: sorted(numbers, reverse=True),
        "few": lambda: [number[:2] for number in numbers],
        "staircase": lambda: [b"a" * (n * 7 % 3001) for n in range(3001)],
        "huge lines": lambda: [b"x" * 9_000_000 + n for n in numbers[:3]] + numbers[:1000],
    }[shape]()
    assert text(blocks(lines, Order(), temp, 8 << 20, threads)) == by_sort(lines)


@seeded
@given(st.binary(max_size=200))
def test_the_portable_hash_is_xxh64(data):
    assert portable_xxh64(data) == xxhash.xxh64_intdigest(data)


CHARACTER_KEYS = st.builds(
    lambda key, first, last: key._replace(
        strict=first == 2, first_char=first, last_char=last if key.last else 0
    ),
    KEYS,
    st.integers(1, 3),
    st.integers(0, 3),
)


@seeded
@given(
    many(FIELDS | ANY_LINE | st.text(max_size=4).map(lambda t: t.replace("\n", "").encode())),
    st.lists(CHARACTER_KEYS, max_size=2).map(tuple),
    st.sampled_from(HASHES[1:]),
    CHARACTER_KEYS,
    st.integers(0, 2),
    MEMORY,
)
def test_hash_parts_and_scoped_keys_agree_with_python(
    engine, temp, lines, keys, hash, hashed, scope, memory
):
    order = Order(keys, ord(","), hash, 5, (hashed,), scope_fields=scope)
    part_of = part_function(order)
    got = [
        (block[2], line)
        for block in blocks(lines, order, temp, memory)
        for line in split_lines(text([block]))
    ]
    ranked = sorted((part_of(line), order.sort_key(line), line) for line in lines)
    assert got == [(part, line) for part, _, line in ranked]


@seeded
@given(many(FIELDS), ORDERS)
def test_the_first_line_out_of_order_is_found(engine, lines, order):
    lines = sorted(lines[3:], key=lambda line: (order.sort_key(line), line)) + lines[:3]
    ranks = [(order.sort_key(line), line) for line in lines]
    expected = next((n for n, (a, b) in enumerate(pairwise(ranks), 1) if a > b), -1)
    assert engines.active.first_disorder(order, join_lines(lines)) == expected


@seeded
@given(st.lists(FIELDS, max_size=4), ORDERS | st.just(Order((Key(reverse=True),))), st.booleans())
def test_lines_are_in_order_backwards_if_a_sort_would_turn_them(engine, lines, order, stable):
    order = order._replace(stable=stable)
    rank = lambda line: (order.sort_key(line), b"" if order.keeps_input_order else line)  # noqa: E731
    for given_lines in (lines, sorted(lines, key=rank)[::-1]):
        ranks = list(map(rank, given_lines))
        has_ties = order.keeps_input_order and len(set(ranks)) < len(ranks)
        is_turned = ranks == sorted(ranks, reverse=True) and not has_ties
        assert (
            engines.active.first_disorder(order, join_lines(given_lines), True) < 0
        ) == is_turned


@seeded
@given(many(FIELDS), ORDERS, st.lists(FIELDS, max_size=4))
def test_cuts_divide_a_run_without_loss(engine, temp, lines, order, cut_lines):
    write_run(path := temp.new_path(), blocks(lines + lines[:1] * 200, order, temp), order)
    bounds = [None, *sorted(map(order.rank, cut_lines)), None]
    parts = [text(Run(path).source(Selection(0, *cuts)).blocks()) for cuts in pairwise(bounds)]
    assert b"".join(parts) == by_sort(lines + lines[:1] * 200, order)
    for part, (low, high) in zip(parts, pairwise(bounds), strict=True):
        ranks = list(map(order.rank, split_lines(part)))
        assert all((low is None or low <= rank) and (high is None or rank < high) for rank in ranks)


def test_a_share_of_a_run_holds_no_more_than_it_tells_the_merge(temp):
    lines = [b"%06d" % n + b"x" * 93 for n in range(3000)]
    thirds = [(join_lines(lines[at : at + 1000]), b"", 0) for at in (0, 1000, 2000)]
    write_run(path := temp.new_path(), thirds, Order())
    source = Run(path).source(Selection(0, lines[1], lines[-1]))
    tracemalloc.start()
    try:
        held = [tracemalloc.get_traced_memory()[0] for _ in source.blocks()]
    finally:
        tracemalloc.stop()
    assert len(held) == 3 and max(held) < 1.25 * source.widest


@pytest.mark.parametrize("lines", [0, 63, 64, 65, 64 * 255, 64 * 256 + 1, 100_000])
def test_nothing_but_empty_lines_are_counted_right(engine, lines):
    assert sorter.count_lines(b"\n" * lines) == lines


@pytest.mark.parametrize("width", [100_000, 400_000, 900_000])
def test_spills_of_long_lines_leave_none_of_them_in_memory(temp, width):
    native = pytest.importorskip("unixmr.runtime.sort.native_engine", exc_type=ImportError)
    lines = (b"%03d" % (n * 7 % 100) + b"x" * width + b"\n" for n in range(100))
    tracemalloc.start()
    try:
        size = sum(len(block[0]) for block in native.sort(lines, Order(), 256 << 10, temp, 1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size == 100 * (width + 4) and peak < 10 * width + (3 << 20)


def test_a_digest_depends_on_the_lines_alone(engine, temp):
    lines = [b"%d" % (n % 300) for n in range(1000)] + [b"x"] * 200
    same = [(lines, 1 << 20), (lines[::-1], 500)]
    digests = {
        write_run(temp.new_path(), blocks(own, Order(), temp, memory), Order())
        for own, memory in same
    }
    assert digests == {
        "b60b937f2d83c0a4-1092"
    }  # The same with either sorter, or a rerun would look random.
    assert write_run(temp.new_path(), blocks([*lines, b"x"], Order(), temp), Order()) not in digests


def test_damage_to_any_byte_of_a_run_is_noticed(engine, temp):
    write_run(
        path := temp.new_path(),
        blocks([b"%d" % (n % 90) for n in range(130)], Order(), temp),
        Order(),
    )
    with open(path, "rb") as file:
        whole = file.read()
    flipped = (whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :] for at in range(len(whole)))
    for damaged in [*flipped, *(whole[:at] for at in range(len(whole)))]:
        with open(path, "wb") as file:
            file.write(damaged)
        with pytest.raises((Damaged, DataError)):
            list(Run(path).blocks())


def test_samples_stand_for_equal_shares_of_the_bytes(engine, temp):
    lines = [b"hot\t1"] * 30_000 + [b"%03x\t1" % n for n in range(4000)] * 2 + [b"bare!"] * 2000
    sampler = Sampler(Order(), 100, seed=3)
    list(sampler.watch(blocks(lines, Order(), temp)))
    assert (sampler.records, sampler.size, sampler.bare) == (40_000, 240_000, 2000)
    assert 100 <= len(sampler.keys) <= 200
    assert abs(Counter(sampler.keys)[b"hot"] * sampler.stride - 180_000) <= sampler.stride


def test_the_best_lines_are_the_first_of_the_whole_sort(engine, temp, monkeypatch):
    monkeypatch.setattr(top_lines, "FIRST_ROUND", 300)
    lines = [b"%d %d" % (n * 7919 % 97, n * 31 % 50) for n in range(3000)]
    chunks = [join_lines(lines[at : at + 20]) for at in range(0, len(lines), 20)]
    for flags, keys in [
        ("", []),
        ("rn", []),
        ("s", ["2,2n"]),
        ("u", ["1,1nr"]),
        ("u", []),
        ("", ["2", "1n"]),
    ]:
        order = order_of(list(map(parse_key, keys)), flags, blanks=True)
        whole = split_lines(text(blocks(lines, order, temp)))
        for wanted in (0, 1, 5, 70, 5000):
            some = top_lines.contenders(chunks, order, wanted, 1 << 20, temp)
            got = top_lines.first_of(sorter.sort(some, order, 1 << 20, temp), wanted)
            assert split_lines(text(got)) == whole[:wanted], (flags, keys, wanted)


# What each kind of key reads in a way of its own.
WORDS = {
    "": b"a A b B z ~ - . 0 1 \0 \x01 \x7f \xe9".split(b" "),
    "n": b"- + . 0 00 1 9 10 a e".split(),
    "h": b"- . 0 1 1023 K k M m G Y x".split(),
    "M": b"jan FEB Dec ma y may 1 x".split(),
    "V": b". . - ~ _ a b Z tar 0 00 1 2 10 \0 \xe9".split(b" "),
    "g": (
        b"- + . 0 1 5 9 e E e- 0x p f inf \r 1e4932 1.2e4932 e-4950 e-4966 e99999999999999999999"
        b" 18446744073709551615 0.10000000000000000000000000000000000 10384593717069655257060992658440193"
    ).split(b" "),
}


@st.composite
def sort_cases(draw):
    """Lines, the words of a command of sort, and the same as an order."""
    kind = draw(st.sampled_from(list(WORDS)))
    letters = st.sets(st.sampled_from("bfr" + ("di" if kind in ("", "V") else "")), max_size=2)
    flags = st.just("") | letters.map(lambda chosen: kind + "".join(sorted(chosen)))
    keys = []
    for _ in range(draw(st.integers(0, 2))):
        first, character = draw(st.integers(1, 3)), st.sampled_from(["", "", ".1", ".2", ".9"])
        last = draw(st.sampled_from(["", f",{first}", f",{first + 1}"]))
        last = last and last + draw(character) + draw(st.sampled_from(["", "", "b"]))
        keys.append(f"{first}{draw(character)}{draw(flags)}{last}")
    whole = draw(flags) + draw(st.sampled_from(["", "", "s", "u"]))
    blanks = draw(st.booleans())
    words = [*(f"-{flag}" for flag in whole), *(f"-k{key}" for key in keys)]
    order = order_of(list(map(parse_key, keys)), whole, ord(":"), blanks)
    lines = draw(many(made_of(*WORDS[kind], b" ", b" ", b"\t", b":", most=8)))
    return lines, words if blanks else ["-t:", *words], order


def by_sort_with(words, lines):
    variables = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
    return subprocess.check_output(["sort", *words], input=join_lines(lines), env=variables)


@settings(seeded, max_examples=int(os.environ.get("MR_TEST_EXAMPLES", "150")))
@given(sort_cases(), MEMORY, st.integers(1, 14))
def test_every_order_of_sort(engine, temp, case, memory, count):
    lines, words, order = case
    # sort(1) may have another long double than this Python's CPU, as under qemu.
    bits = 64 if b"x86" in subprocess.check_output(["uname", "-m"]) else 113
    order = order._replace(keys=tuple(key._replace(precision=bits) for key in order.keys))
    expected = by_sort_with(words, lines)
    assert text(blocks(lines, order, temp, memory)) == expected
    assert engines.active.first_disorder(order, expected) == -1
    step = len(lines) // count + 1
    held = [blocks(lines[at : at + step], order, temp) for at in range(0, len(lines), step)]
    sources = [MergeSource(item.__iter__, len(item), 100) for item in held]
    assert text(sorter.merge(sources, order, memory, temp)) == expected
    hashed = order.hashed(7)
    for block in blocks(lines, hashed, temp):
        assert set(map(part_function(hashed), split_lines(block[0]))) == {block[2]}


@pytest.mark.parametrize("precision, are_equal", [(53, True), (64, True), (113, False)])
def test_g_rounds_as_the_master_does_on_any_host(engine, temp, precision, are_equal):
    order = Order((Key(kind="g", precision=precision),), unique=True)
    lines = [b"18446744073709551617", b"0x10000000000000000", b"-nan", b"NaN", b"x"]
    last = lines[:1] if are_equal else lines[1::-1]
    assert split_lines(text(blocks(lines, order, temp))) == [b"x", b"NaN", b"-nan", *last]


def test_a_stable_sort_on_several_threads(engine, temp):
    lines = [b"%d\t%d" % (n * 7 % 13, n * 2654435761 % 2**32) for n in range(150_000)]
    order = order_of([parse_key("1,1n")], "s")
    assert text(blocks(lines, order, temp, 8 << 20, 3)) == by_sort_with(["-s", "-k1,1n"], lines)
