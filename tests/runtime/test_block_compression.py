"""Archives that are cut between their members, and others that are unpacked where they lie."""

import gzip
import json
import random
import shutil

import pytest
from harness import lines_of

from unixmr.runtime.sources.compressed_files import compress
from unixmr.runtime.sources.discovery import find_all
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.input_ranges import decode
from unixmr.runtime.sources.splitting import cut_file
from unixmr.runtime.sources.verified_reading import PieceReader


def packed(text, codec, member=50_000):
    members = (text[at : at + member] for at in range(0, len(text), member))
    return b"".join(chunk for item in members for chunk in compress([item], codec))


def records(kind, rng):
    def word():
        return rng.randbytes(rng.choice([1, 9, 40, 40, 40, 3000])).hex()

    return {
        "lines": lambda: f"{word()}\n",
        "fastq": lambda: f"@{word()}\nACGT\n+\n@III\n",
        "json": lambda: json.dumps({"a": [word(), {}]}, indent=0) + "\n",
        "csv": lambda: f'1,"{word()}\n{word()}"\n',
    }[kind]


@pytest.mark.parametrize("codec", ["bgzf", "zst"])
@pytest.mark.parametrize("kind", ["lines", "fastq", "json", "csv"])
def test_the_pieces_hold_whole_records_and_together_all(tmp_path, codec, kind):
    rng = random.Random(kind)
    whole = [records(kind, rng)().encode() for _ in range(2000)]
    (tmp_path / "in").write_bytes(packed(b"".join(whole), codec, rng.randrange(9000, 60_000)))
    [file] = find_all([str(tmp_path / "in")])
    framing = Framing(boundaries={"lines": "lines", "json": "json"}.get(kind, "content"))
    texts = []
    for piece in cut_file(file, 300_000, framing):
        with PieceReader(piece) as reader:
            texts.append(b"".join(decode(reader, piece, framing)))
    assert b"".join(texts) == b"".join(whole)
    assert all(text.startswith(tuple(whole)) and text.endswith(tuple(whole)) for text in texts)
    assert len(texts) == 1 if kind == "csv" else len(texts) > 2


@pytest.mark.parametrize("codec", ["bgzf", "zst"])
def test_listed_splits_can_be_read_one_by_one_and_are_tasks(desk, codec):
    desk.write("in", packed(desk.ok("seq 300000"), codec))
    desk.same(
        "mr-split --list -s 200K in | while read -r f at n; do mr-split --range $at:$n $f; done",
        "seq 300000",
    )
    desk.same("mr-master -s 200K --skip-header -R 0 -i in --report r.json", "seq 2 300000")
    assert len(desk.report()["tasks"]) > 2


def test_damage_is_found_in_any_piece(desk):
    data = bytearray(packed(desk.ok("seq 300000"), "bgzf"))
    data[len(data) // 2] ^= 1
    desk.write("in", data)
    assert "damaged" in desk.fails("mr-master -s 200K -i in")


def test_bgzip_stays_bgzip_under_the_same_name(desk):
    desk.write("in/a.gz", packed(desk.ok("seq 99999"), "bgzf"))
    desk.ok("mr-pipe --same-names -i in -o out 'sed p'")
    written = (desk / "out/a.gz").read_bytes()
    assert gzip.decompress(written) == desk.ok("seq 99999 | sed p")
    assert (
        written[12:14] == b"BC"
        and written[-28:].hex() == "1f8b08040000000000ff0600424302001b0003000000000000000000"
    )


@pytest.mark.skipif(not shutil.which("zstd"), reason="needs zstd, with which hosts unpack")
def test_a_hosts_own_archives_are_spread_over_its_slots(desk, cluster):
    text = desk.ok("seq 400000")
    (cluster[0].home / "log.gz").write_bytes(gzip.compress(text, 1))
    (cluster[1].home / "log.zst").write_bytes(packed(text, "zst"))
    desk.script("m", 'echo $MR_HOST >> "$DESK/ran"; grep 77')
    job = "mr-master -F ssh_config -H 'h[1-2]' -j 2 -s 300K -m ./m -R 0 -i '*:log.*'"
    desk.same(job, "seq 400000 | grep 77; seq 400000 | grep 77")
    assert min(map(lines_of(desk / "ran").count, ["h1", "h2"])) > 2
