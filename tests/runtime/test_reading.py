"""Each way of reading a range gives what os.pread gives."""

import os
import random

import pytest

from unixmr.runtime.system import reading
from unixmr.runtime.system.disk import opened

SIZE = 300_000  # It ends in the middle of a page.


@pytest.fixture
def fd(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAPPING_PAYS", True)
    (tmp_path / "file").write_bytes(random.Random(1).randbytes(SIZE))
    with opened(str(tmp_path / "file")) as fd:
        yield fd


def test_ranges_within_the_file_and_past_its_end(fd):
    for offset in (0, 1, 4095, 4096, SIZE - 70_000, SIZE - 1, SIZE, 2 * SIZE):
        for size in (1, 69_999, 70_000, 70_001, 80_000, SIZE, 1 << 20):
            expected = os.pread(fd, size, offset)
            assert reading.read_quickly(fd, size, offset) == expected, (offset, size)
            assert b"".join(reading.read_range(fd, offset, size, quickly=True)) == expected


def test_a_file_that_cannot_be_mapped():
    with opened("/sys/class/net/lo/mtu") as fd:
        assert reading.read_quickly(fd, SIZE, 0) == os.pread(fd, SIZE, 0) != b""
