"""Each way of reading a range gives what os.pread gives."""

import os
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from unixmr.host.system import reading
from unixmr.host.system.disk import opened

SIZE = 300_000  # It ends in the middle of a page.


@pytest.fixture
def fd(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAPPING_PAYS", True)
    (tmp_path / "file").write_bytes(random.Random(1).randbytes(SIZE))
    with opened(str(tmp_path / "file")) as fd:
        yield fd


@pytest.mark.parametrize("way", ["guarded", "quickly", "safely"])
def test_ranges_within_the_file_and_past_its_end(fd, way):
    read = reading._guarded_pread() if way == "guarded" else getattr(reading, f"read_{way}")
    for offset in (0, 1, 4095, 4096, SIZE - 70_000, SIZE - 1, SIZE, 2 * SIZE):
        for size in (1, 69_999, 70_000, 70_001, 80_000, SIZE, 1 << 20):
            assert read(fd, size, offset) == os.pread(fd, size, offset), (offset, size)


def test_a_file_that_cannot_be_mapped():
    with opened("/sys/class/net/lo/mtu") as fd:
        assert reading._guarded_pread()(fd, 2, 0) == os.pread(fd, 2, 0) != b""


@pytest.mark.parametrize("change", [-100_000, -5, 50])
def test_a_file_that_changes_meanwhile_gives_only_its_own_bytes(tmp_path, monkeypatch, change):
    """It shrinks just after the first look at its size, or grows just before that."""
    path, looks = tmp_path / "live", []
    path.write_bytes(b"a" * SIZE)

    def fstat(_fd):
        if not looks:
            path.write_bytes(b"a" * (SIZE + change))
        looks.append(SIZE + change if looks or change > 0 else SIZE)
        return SimpleNamespace(st_size=looks[-1])

    with opened(str(path)) as fd, monkeypatch.context() as patch:
        patch.setattr(os, "fstat", fstat)
        assert reading._guarded_pread()(fd, SIZE + max(0, change), 0) == b"a" * (SIZE + change)


def test_the_faster_way_is_taken_and_follows_a_change(fd, monkeypatch):
    used, clock, costs = Counter(), SimpleNamespace(now=0), {}

    def way(name):
        def read(_fd, size, _offset):
            used[name] += 1
            clock.now += costs[name]
            return bytes(size)

        return read

    monkeypatch.setattr(reading, "time", SimpleNamespace(thread_time=lambda: clock.now))
    monkeypatch.setattr(reading, "os", SimpleNamespace(pread=way("plain")))
    monkeypatch.setattr(reading, "_guarded_pread", lambda: way("mapped"))
    chooser = reading._FasterWay()
    for plain_cost, faster in [(1, "plain"), (7, "mapped"), (1, "plain")]:
        costs.update(plain=plain_cost, mapped=2)
        used.clear()
        for _ in range(200):
            chooser.pread(fd, 100_000, 0)
        assert used[faster] > 170
