"""mr-shuffle's short cut for files that are mostly in order, or in the opposite order."""

import random
import subprocess

import pytest

from unixmr.runtime.errors import Changed
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.order import Order
from unixmr.runtime.sort import sorted_ranges
from unixmr.runtime.sources import presorted
from unixmr.runtime.sources.discovery import find_all
from unixmr.runtime.sources.splitting import read_input
from unixmr.runtime.system.disk import TempFolder

FIRST_FIELD = Key(first=1, last=1)
ORDERS = {
    "": Order(),
    "-u": Order(unique=True),
    "-r": Order((Key(reverse=True),)),
    "-k1,1": Order((FIRST_FIELD,)),
    "-s -k1,1": Order((FIRST_FIELD,), stable=True),
    "-u -k1,1": Order((FIRST_FIELD,), unique=True),
}


@pytest.fixture
def cut_short(monkeypatch, tmp_path):
    """With all sizes small, so that a few lines cross every kind of seam."""
    for name, size in {"FIRST_LOOK": 16, "STEP": 40}.items():
        monkeypatch.setattr(sorted_ranges, name, size)
    for name, size in {"SMALLEST_FILE": 30, "SMALLEST_INPUT": 1, "SHARE": 150}.items():
        monkeypatch.setattr(presorted, name, size)

    def read(files):
        return (chunk for file in files for chunk in read_input(file))

    def run(texts, order):
        paths = [tmp_path / f"in{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text)
        files = find_all(tuple(map(str, paths)), None)
        return presorted.if_presorted(files, read, order, 256 << 20, TempFolder(str(tmp_path)))

    return run


def some_file(rng):
    lines = []
    for _ in range(rng.choice([1, 1, 2, 3])):
        keys = [rng.randrange(rng.choice([3, 99, 9999])) for _ in range(rng.choice([1, 20, 90]))]
        own = [b"%d\t%d" % (key, rng.randrange(3)) for key in keys]
        own += rng.choice([[], [], [], [b""], [b"5" * 70]])
        if rng.random() < 0.9:
            own.sort(reverse=rng.random() < 0.4)
        lines += own
    return b"\n".join(lines) + rng.choice([b"\n", b"\n", b""])


@pytest.mark.parametrize("flags", ORDERS)
def test_any_mix_of_streaks_gives_what_sort_does(cut_short, tmp_path, flags):
    rng, taken = random.Random(flags), 0
    for _ in range(150):
        texts = [some_file(rng) for _ in range(rng.choice([1, 1, 2, 4]))]
        if lines := cut_short(texts, ORDERS[flags]):
            names = " ".join(f"in{number}" for number in range(len(texts)))
            line = f"LC_ALL=C sort -t '\t' {flags} {names}"
            assert b"".join(lines) == subprocess.check_output(line, shell=True, cwd=tmp_path)
            taken += 1
    assert taken >= 10


def numbers(*span):
    return b"".join(b"%04d\n" % number for number in range(*span))


@pytest.mark.parametrize("texts", [
    [numbers(300)[:-1]], [numbers(299, -1, -1)[:-1]], [numbers(150), numbers(150, 300)],
    [numbers(0, 300, 2), numbers(299, 0, -2)], [numbers(1, 300) + numbers(1)],
    [numbers(2), numbers(2, 300)], [numbers(299, 300) + numbers(299)],
])  # fmt: skip
def test_it_is_taken_for_several_files_a_late_line_and_an_unended_one(cut_short, texts):
    assert b"".join(cut_short(texts, Order())) == numbers(300)


@pytest.mark.parametrize("later, how", [
    (numbers(301).replace(b"0150", b"0151"), "rewritten"), (numbers(200), "truncated"),
])  # fmt: skip
def test_a_change_after_the_scan_is_an_error(cut_short, tmp_path, later, how):
    lines = cut_short([numbers(300)], Order())
    (tmp_path / "in0").write_bytes(later)
    with pytest.raises(Changed, match=how):
        b"".join(lines)


@pytest.mark.parametrize("later", [numbers(300), numbers(400)])
def test_a_touch_or_an_append_after_the_scan_is_none(cut_short, tmp_path, later):
    lines = cut_short([numbers(300)], Order())
    (tmp_path / "in0").write_bytes(later)
    assert b"".join(lines) == numbers(300)


@pytest.mark.parametrize("files, line", [
    (5, "mr-shuffle -S 64M -k1,1"), (8, "mr-shuffle -S 64M -k1,1"), (2, "mr-shuffle -S 24M"),
    (1, "mr-shuffle -S 1M"), (1, "MR_SORTER=sort mr-shuffle -u"),
])  # fmt: skip
def test_sorted_files_need_no_scratch(desk, files, line):
    desk.ok(f"mkdir in; seq 10000001 11100000 | split -n r/{files} - in/")
    desk.same(f"ulimit -f 100; {line} in/* | cksum", "sort in/* | cksum")


def test_a_file_may_be_sorted_onto_itself(desk):
    desk.same(
        "seq 1000001 2100000 | tac > in; mr-shuffle in 1<> in; cksum < in",
        "seq 1000001 2100000 | cksum",
    )


def test_sorted_files_beside_an_archive_and_a_pipe(desk, sorter):
    desk.ok(
        "seq 1000001 2 2100000 > odd; seq 1000002 2 2100000 | tac > even; seq 900 | gzip > few.gz"
    )
    desk.same(
        "seq 70 | mr-shuffle -u few.gz odd - even | cksum",
        "seq 70 | sort -u <(zcat few.gz) odd - even | cksum",
    )


@pytest.mark.parametrize("making", [
    "seq 1000001 2100000", "seq 1000001 2100000 | tac", "seq 100001 650000 | sed s/^/_/p",
    "seq 1000001 2100000 | head -c -1", "seq 1000001 2100000; echo 0", "seq 1000001 2100000 | sed '550000{h;d}; 550001G'",
    "seq 1000001 2100000 | sed '550001{h;d}; 550002G'", "seq 1000001 2100000 | sed '131072{h;d}; 131073G'",
    "seq 1000001 2100000; head -c 1100000 /dev/zero | tr '\\0' z; echo",
])  # fmt: skip
def test_a_large_file_that_is_in_order_or_nearly(desk, making):
    desk.ok(f"{{ {making}; }} > in; tac in > turned")
    for name, source in [("in", "< in"), ("turned", "turned")]:
        desk.ok(f"sort {name} > expected; mr-shuffle {name} | cmp - expected")
        desk.ok(f"mr-shuffle -r {source} | cmp - <(tac expected)")


@pytest.mark.parametrize("keys", ["-k1,1n", "-k1,1nr", "-s -k1,1n", "-u -k1,1n", "-u", "-ru", "-n"])
@pytest.mark.parametrize("repeats", [1, 3])
def test_a_large_file_in_the_order_of_its_keys_or_against_it(desk, keys, repeats):
    lines = [b"%d\t%s%d\n" % (n // repeats, b"x" * 90, n % repeats // 2) for n in range(90_000)]
    desk.write("in", b"".join(lines))
    desk.ok(f"sort {keys.replace('u', 's')} in > ordered; tac ordered > turned")
    every = "for file in in ordered turned; do {} $file | cksum; done"
    desk.same(every.format(f"mr-shuffle {keys}"), every.format(f"sort {keys}"))


def test_a_field_is_missed_in_a_large_sorted_file_too(desk):
    assert "no line has field 2" in desk.fails("seq 1000001 2100000 > in; mr-shuffle -k2,2 in")


def test_long_and_empty_lines_in_the_opposite_order(desk, sorter):
    lines = [b"%03d" % n + b"x" * (n * 7919 % 130_000) for n in range(200, 0, -1)] + [b""] * 3
    desk.write("in", b"\n".join([*lines, b""]))
    desk.same("mr-shuffle in", "sort in")
