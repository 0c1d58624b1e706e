"""What released versions stored must open for ever. Add to tests/stored; never change it."""

import json
import shutil
import zlib

import pytest
from harness import ROOT

STORED = ROOT / "tests/stored/1"


def test_a_run(desk, sorter):
    line = f"mr-shuffle --merge '{STORED}'/run"
    assert desk.ok(line) == b"c\t10\n" + b"a\t2\n" * 200 + b"b\t1\n"
    assert desk.ok(f"for n in 0 1; do {line} --part $n | wc -l; done").split() == [b"1", b"201"]


def test_a_run_of_version_2(desk, sorter):
    assert desk.ok(f"mr-shuffle --merge '{STORED}'/../2/run") == b"x  chr2\ny chr10\ny chr10\n"


def test_a_data_set(desk):
    shutil.copytree(STORED / "store", desk.root / "home/.local/share/unixmr")
    assert desk.ok(f"mr-split '{STORED}'/set") == b"id\n1\n2\n"
    assert (
        desk.ok(f"mr-master --header -R 0 -m 'paste -s -' -i '{STORED}'/set") == b"id\t1\nid\t2\n"
    )


def test_a_journal(desk):
    shutil.copytree(STORED / "jobs", desk.root / "home/.local/state/unixmr/jobs")
    job = json.loads(desk.ok("mr-status --json last"))
    assert (job["status"], job["counters"]["g"], len(job["tasks"])) == ("failed", {"n": 1}, 2)
    assert b"no luck" in desk.ok("mr-status last --logs")


@pytest.mark.parametrize("version", ["1", "2"])
def test_kept_maps_are_cleared(desk, version):
    kept = desk.root / "home/.cache/unixmr/kept"
    shutil.copytree(STORED / f"../{version}/kept/host", kept)
    shutil.copytree(
        STORED / f"../{version}/kept/master", desk.root / "home/.local/state/unixmr/kept"
    )
    desk.ok("mr-status --clear")
    assert not list(kept.iterdir())


def test_a_note_of_leftover_copies(desk):
    store = desk.root / "home/.local/share/unixmr"
    shutil.copytree(STORED / "store", store)
    shutil.copytree(STORED / "leftovers", desk.root / "home/.local/state/unixmr/leftovers")
    desk.ok("mr-status --clear")
    assert not list(store.glob("*/0*"))


def test_later_versions_are_refused_by_name(desk):
    desk.write("run", (STORED / "run").read_bytes().replace(b"run 1", b"run 3"))
    desk.write("set/_MANIFEST", json.dumps({"version": 2}))
    fact = b'{"fact":"job","version":2}\n'
    desk.write(
        "../home/.local/state/unixmr/jobs/1.a.journal", b"%08x %s" % (zlib.crc32(fact), fact)
    )
    for line in ("mr-shuffle --merge run", "mr-split set", "mr-status last"):
        assert "later unixmr" in desk.fails(line)


def test_a_folder_of_same_names(desk):
    shutil.copytree(STORED / "same-names", desk / "out")
    assert (
        desk.ok(
            "mr-master -i out; echo 2 > b; mr-master --same-names -i b -o out --overwrite; ls out"
        )
        == b"1\n_SUCCESS\nb\n"
    )
