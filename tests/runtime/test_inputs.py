"""Input as people have it."""

import bz2
import errno
import gzip
import lzma
import os
import shutil

import pytest
from harness import wait_for

from unixmr.runtime.sources import compressed_files, discovery
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.splitting import ranges

PACKERS = {
    "gz": gzip.compress,
    "BZ2": bz2.compress,
    "xz": lzma.compress,
    "Zst": lambda data: compressed_files._module("zst").compress(data),
}


def test_folders_globs_pipes_and_odd_names(desk):
    files = {
        "in/a": "1",
        "in/sub/[b]": "2\n",
        "in/_x": "no\n",
        "in/.git/y": "no\n",
        "h:*": "3\n",
        "-x\n": "4\n",
    }
    for name, text in files.items():
        desk.write(name, text)
    os.symlink("..", desk / "in/sub/loop")
    assert desk.ok("mr-master -m cat -i in -i 'h:*' -i '?x?' -i <(echo 5)") == b"1\n2\n3\n4\n5\n"
    assert desk.ok("mr-split 'in/**/[[]b]'") == b"2\n"


@pytest.mark.parametrize("pattern", ["in", "'in/*'", "'in/**'"])
def test_a_job_never_reads_its_own_output(desk, pattern):
    desk.write("in/a", "1\n")
    for _ in range(2):
        desk.ok(f"mr-master -m cat -i {pattern} -o in/out --overwrite --report in/r.json")
    assert desk.ok("cat in/out/*") == b"1\n"


def test_a_folder_that_cannot_be_read_is_not_taken_for_no_match(tmp_path, monkeypatch):
    (tmp_path / "logs").mkdir()

    def denied(path):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    monkeypatch.setattr(os, "listdir", denied)  # Modes would not stop root.
    with pytest.raises(PermissionError):
        discovery.find_all([f"{tmp_path}/logs/*.log"])


@pytest.mark.skipif(not os.path.exists("/proc/sys/kernel/ostype"), reason="needs /proc")
def test_files_that_misstate_their_size_are_read_to_their_end(desk):
    assert desk.ok("mr-master -m cat -i '/proc/sys/kernel/ostyp?'") == b"Linux\n"


@pytest.mark.parametrize("ending", PACKERS)
def test_all_members_are_read_and_damage_is_named(desk, ending):
    one, two = PACKERS[ending](b"a\nb"), PACKERS[ending](b"c\n" * 300_000)
    desk.write(f"in.{ending}", one + two)
    assert desk.ok(f"mr-master -m uniq -i in.{ending}") == b"a\nbc\nc\n"
    for damaged in (one + two[:-3], one + two[:1], one[:-1]):
        desk.write(f"in.{ending}", damaged)
        assert f"in.{ending} is a damaged" in desk.fails(f"mr-master -m 'head -n 1' -i in.{ending}")


@pytest.mark.parametrize("ending", PACKERS)
def test_an_empty_archive_is_no_lines_and_bytes_after_one_are_a_warning(desk, ending):
    desk.write(f"empty.{ending}", b"")
    desk.write(f"in.{ending}", PACKERS[ending](b"a\n") + b"# appended\n")
    for mapper in ("cat", "uniq", "'head -n 1'", "'perl -pe 1'"):
        done = desk.run(f"mr-master -m {mapper} -i empty.{ending} -i in.{ending}")
        assert done.stdout == b"a\n" and done.stderr.count("bytes after its archive") == 1


@pytest.mark.skipif(not shutil.which("gzip"), reason="needs gzip")
def test_a_host_without_the_module_uses_the_program(monkeypatch):
    monkeypatch.setattr(compressed_files, "_module", lambda codec: None)
    packed = gzip.compress(b"a\n")
    assert b"".join(compressed_files.decompress([packed, packed], "gz", "x")) == b"a\na\n"
    with pytest.raises(Exception, match="x is a damaged"):
        list(compressed_files.decompress([packed[:-2]], "gz", "x"))


def test_one_large_archive_is_spread_and_many_are_not(desk):
    desk.ok("seq 100000 | gzip | tee a.gz > b.gz")
    assert len(desk.ok("mr-master -j 2 -R 0 -s 100K -m 'wc -l' -i a.gz").split()) == 6
    assert len(desk.ok("mr-master -j 2 -R 0 -s 100K -m 'wc -l' -i '*.gz'").split()) == 2


def test_small_files_share_tasks_and_keep_their_names(desk):
    for n in range(400):
        desk.write(f"in/{n}", f"{n}\n")
    got = desk.ok(
        """ulimit -n 64; mr-master -j 2 -m 'echo "$MR_INPUT_FILE $(cat)"' -i in --report r.json"""
    )
    assert set(got.decode().splitlines()) == {f"{desk / 'in'}/{n} {n}" for n in range(400)}
    assert desk.report()["counters"]["unixmr"]["map tasks"] <= 10


@pytest.mark.parametrize("source", ["-i in.csv", "-i in.csv.gz", "-i <(cat in.csv)"])
def test_headers_and_quoted_fields(desk, source):
    desk.write("in.csv", '"a\nb",c\n' + '1,"x\ny"\n' * 40)
    desk.ok("gzip -c in.csv > in.csv.gz")
    parts = desk.ok(f"mr-master -j 2 -R 0 -s 80 --csv --header -m 'wc -l' {source}").split()
    assert parts == [b"22"] * 4
    assert desk.ok(f"mr-master -s 80 --csv --skip-header -m cat -r @uniq {source}") == b'1,"x\ny"\n'


def test_old_files_can_be_skipped(desk):
    desk.write("in/new", "new\n")
    os.utime(desk.write("in/old", "old\n"), (1e9, 1e9))
    assert desk.ok("mr-master -m cat --newer-than 2d -i in -i ::in/old") == b"new\n"
    assert "--newer-than" in desk.fails("mr-master -m cat --newer-than 2d -i in/old")


def test_planning_reads_little():
    read_sizes = []

    def read(offset, length):
        read_sizes.append(length)
        yield b"123456789\n" * (length // 10) + b"x" * (length % 10)

    assert len(list(ranges(read, 0, 10 << 30, 64 << 20, Framing(), "in"))) == 160
    assert sum(read_sizes) < 1 << 20


def test_a_line_past_the_limit_is_refused_with_its_place(desk):
    line = "set +o pipefail; (echo a; tr '\\0' a < /dev/zero) | mr-master -m cat"
    assert "stdin: the line that holds byte 2 is longer than 256 MiB" in desk.fails(line)


@pytest.mark.parametrize(
    "change, survives",
    [
        ("seq 9 >> in", True),
        ("mv in in.1; echo new > in", True),
        (": > in", False),
        ("rm in", True),
        ("seq 2 90000 1<> in", False),
        ("cp -p in ref; echo X 1<> in; touch -r ref in", False),
    ],
)
def test_a_live_log_is_read_as_planned_or_refused(desk, change, survives):
    expected = desk.ok("seq 30000 | tee in | LC_ALL=C sort")
    desk.gated("m")
    job = desk.start("mr-master -j 1 -s 30K -m ./m -i in")
    wait_for((desk / "m.began").exists)
    desk.ok(f"{change}; touch go")
    done = desk.finish(job, status=0 if survives else 1)
    assert done.stdout == expected if survives else "in changed while the job ran" in done.stderr
