"""Input from an S3 store and output to it, also while the store misbehaves."""

import contextlib
import gzip
import importlib.util
import itertools
import re
import signal
import threading

import pytest
from harness import ROOT, files_in, lines_of, wait_for
from s3_server import Store, server

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("moto"), reason="needs the s3 extra and moto"
)
FLEET = "-F ssh_config -H 'h[1-2]'"
NUMBERS = b"".join(b"%d\n" % n for n in range(1, 60_001))


@pytest.fixture(scope="module")
def s3_server():
    with server() as arguments:
        yield arguments


@pytest.fixture
def store(desk, s3_server):
    with contextlib.closing(Store(*s3_server)) as store:
        desk.env |= store.env | {"S3": store.url}
        yield store


def test_prefixes_and_globs_follow_the_rules_of_folders(desk, store):
    for key in (
        "logs/b c+é",
        "logs/a/1",
        "logs/a.gz",
        "logs/_tmp/x",
        "logs/.hidden",
        "logs2/x",
        "logs/a/",
    ):
        text = key.encode() * (not key.endswith("/"))
        store.put(key, gzip.compress(text) if key.endswith(".gz") else text)
    for pattern, expected in {
        "logs": "logs/a/1,logs/a.gz,logs/b c+é",
        "logs/a/1": "logs/a/1",
        "log*/[bx]*": "logs/b c+é,logs2/x",
        "**/1": "logs/a/1",
    }.items():
        assert (
            ",".join(desk.ok(f"""mr-split "$S3"'/{pattern}'""").decode().splitlines()) == expected
        )
    assert "/log does not exist" in desk.fails("mr-master -i $S3/log")
    assert "NoSuchBucket" in desk.fails("mr-master -i s3://no-such-bucket/x")


def test_hosts_read_and_write_without_a_key_and_no_signed_url_is_kept(desk, cluster, store):
    store.put("in/a", NUMBERS)
    store.put("in/b", gzip.compress(b"0\n"))
    desk.script("m", "env | grep AWS_; rev")
    done = desk.run(f"mr-master -v {FLEET} -s 50K -m ./m -R 3 -i $S3/in -o $S3/out --report r.json")
    written = store.contents("out/")
    assert list(written) == ["_SUCCESS", "part-00000", "part-00001", "part-00002"]
    assert b"".join(written.values()) == desk.ok("seq 0 60000 | rev | LC_ALL=C sort")
    kept = [(desk / "r.json").read_text(), done.stderr]
    kept += [path.read_text() for path in files_in(desk.root / "home") if path.suffix == ".journal"]
    assert "X-Amz" not in "".join(kept) and not store.open_uploads()


def test_a_host_that_cannot_reach_the_store_is_served_by_the_master(desk, cluster, store):
    store.put("in", NUMBERS)
    for host in cluster:
        host.set_login("export http_proxy=http://127.0.0.1:1")
    desk.script("m", "tr 1 x")
    desk.ok(f"mr-master {FLEET} -m ./m -R 0 -i $S3/in -o $S3/out")
    assert b"".join(store.contents("out/").values()) == NUMBERS.replace(b"1", b"x")


@pytest.mark.parametrize("fault", [503, "cut", 403])
def test_throttling_broken_connections_and_expired_urls_cost_only_time(desk, store, fault):
    store.put("in/a", NUMBERS)
    for n in range(20):
        store.put(f"in/small/{n:02}", b"x\n")
    requests = itertools.count()
    store.fault = lambda *_: fault if next(requests) % 4 == 1 else None
    desk.ok("mr-pipe -j 2 -s 100K -i $S3/in -o $S3/out 'sed p'")
    assert b"".join(store.contents("out/").values()) == desk.ok(
        "{ seq 60000; yes x | head -n 20; } | sed p || true"
    )
    assert not store.open_uploads()


def test_an_object_that_changes_fails_the_job(desk, store):
    store.put("in", NUMBERS)
    desk.gated("m")
    job = desk.start("mr-master -j 1 -s 100K -m ./m -i $S3/in -o $S3/out")
    wait_for(lambda: lines_of(desk / "m.began"))
    store.put("in", NUMBERS.replace(b"1", b"2"))
    desk.go()
    assert "/in changed while the job ran" in desk.finish(job, 1).stderr and not store.contents(
        "out"
    )


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_failed_job_leaves_no_object_and_no_upload_and_can_be_resumed(
    desk, store, is_interrupted
):
    store.put("in", NUMBERS)
    desk.script("m", 'echo >> "$DESK/mapped"; cat')
    desk.script("r", '[ $MR_PARTITION != 2 ] || exec "$DESK/last"; cat')
    desk.gated("last", '"$DESK/end"')
    desk.script("end", '[ -e "$DESK/mended" ] && cat')
    line = "mr-master --resume --attempts 1 -s 100K -m ./m -r ./r -R 3 -i $S3/in -o $S3/out"
    job = desk.start(f"exec {line}")
    wait_for(lambda: len(store.open_uploads()) == 2)
    job.send_signal(signal.SIGINT) if is_interrupted else desk.go()
    desk.finish(job, 130 if is_interrupted else 1)
    assert not store.contents("out") and not store.open_uploads()
    desk.ok(f"touch go mended; {line}")
    assert b"".join(store.contents("out/").values()) == desk.ok("seq 60000 | LC_ALL=C sort")
    assert len(lines_of(desk / "mapped")) == 4


def test_only_an_earlier_output_is_replaced(desk, store):
    desk.ok("seq 9 | mr-master -R 3 -o $S3/out")
    store.put("out2/mine", b"")
    assert "--overwrite" in desk.refuses("echo | mr-master -o $S3/out")
    assert "this job's input" in desk.refuses("mr-master -i $S3/out -o $S3/out --overwrite")
    desk.script("m", "tee left")
    desk.ok("printf 'name\\nb\\na\\n' | mr-master --keep-header -m ./m -o $S3/out/ --overwrite")
    assert store.contents("out/") == {
        "_SUCCESS": b"",
        "_files/left": b"b\na\n",
        "part-00000": b"name\na\nb\n",
    }
    store.put("out/mine", b"")
    assert "mine" in desk.refuses("echo | mr-master -o $S3/out --overwrite")
    assert store.contents("out2/") == {"mine": b""}


def test_shards_keep_their_names_from_store_to_store(desk, store):
    for key, data in {
        "a.gz": gzip.compress(b"7\n8\n"),
        "sub/b": NUMBERS,
        "c": b"",
        "d": b"bad\n77\n",
    }.items():
        store.put(f"in/{key}", data)
    desk.script("m", "awk '/bad/ { exit 1 } /^7+$/'")
    for _ in range(2):
        desk.ok(
            "mr-master -s 100K --skip-bad 1 --same-names --overwrite -m ./m -i $S3/in -o $S3/out"
        )
    written = store.contents("out/")
    assert gzip.decompress(written["a.gz"]) == b"7\n" and b"/in/d:1\tbad" in written["_SKIPPED"]
    assert [written[name] for name in ("sub/b", "c", "d")] == [b"7\n77\n777\n7777\n", b"", b"77\n"]
    counts = desk.ok("mr-pipe --each-file --tag -i $S3/in 'wc -l'").decode().replace(store.url, "")
    assert counts == "/in/a.gz\t2\n/in/c\t0\n/in/d\t2\n/in/sub/b\t60000\n"


def test_incremental_reads_only_new_objects(desk, store):
    for day in range(6):
        store.put(f"in/{day}", b"%d\n" % day)
    desk.ok(job := "mr-master --incremental -m rev -i $S3/in")
    store.put("in/3", b"new\n")
    store.put("in/4", b"4\n")
    store.reads.clear()
    assert desk.ok(job) == b"0\n1\n2\n4\n5\nwen\n"
    assert (
        "in/3" in dict(store.reads) and len(store.reads) == 2
    )  # One old object is read as a check.


def test_small_objects_share_connections(desk, store):
    for n in range(120):
        store.put(f"in/{n:03}", b"%d\n" % n)
    desk.same("mr-pipe -j 1 -i $S3/in cat", "seq 0 119")
    assert len(store.reads) == 120 and len({client for _, client in store.reads}) <= 16


def test_a_signed_link_is_cut_by_ranges_and_stays_out_of_the_history(desk, store):
    store.put("in", NUMBERS)
    desk.env["URL"] = store.client.generate_presigned_url(
        "get_object", {"Bucket": store.bucket, "Key": "in"}
    )
    done = desk.run('mr-master -v -s 100K -m rev -R 0 -i "$URL" --report r.json')
    assert done.stdout == desk.ok("seq 60000 | rev") and len(desk.report()["tasks"]) == 4
    assert "X-Amz" not in done.stderr + desk.ok("cat r.json; mr-status --json").decode()


def test_the_page_on_stores_prints_what_it_shows(desk, store):
    store.put(
        "logs/2026-12/access.log.gz",
        gzip.compress((ROOT / "examples/recipes/access.log").read_bytes()),
    )
    for block in re.findall(r"(?s)```console\n(.*?)```", (ROOT / "docs/stores.md").read_text()):
        block = block.replace("s3://acme", store.url)
        typed = "".join(re.findall(r"(?m)^\$ (.*\n)", block))
        assert desk.ok(f"set -e\n{typed}").decode() == re.sub(r"(?m)^\$ .*\n", "", block)


def test_a_job_that_succeeds_aborts_the_parts_of_a_killed_one_and_nothing_else(desk, store):
    store.put("in", b"1\n")
    for key in ("out/part-00007", "out/sub/part-00000", "out2/part-00000"):
        store.client.create_multipart_upload(Bucket=store.bucket, Key=key)
    desk.ok("mr-master -i $S3/in -o $S3/out")
    assert sorted(item["Key"] for item in store.open_uploads()) == [
        "out/sub/part-00000",
        "out2/part-00000",
    ]


def test_small_commands_fetch_small_objects_side_by_side(desk, store):
    store.put("in/a", b"a"), store.put("in/b.gz", gzip.compress(b"b\n")), store.put("in/c", b"c\n")
    all_asked = threading.Barrier(3)

    def wait_for_the_others(*_):
        all_asked.wait(50)

    store.fault = wait_for_the_others
    assert desk.ok("mr-split $S3/in") == b"a\nb\nc\n"


def test_an_output_in_a_store_is_one_job_from_any_folder(desk, store):
    desk.fails("mkdir other; seq 9 > in; mr-master -m cat -r false -i in -o $S3/out")
    assert files_in(desk.scratch)
    desk.ok("cd other; mr-master -m cat -i ../in -o $S3/out/")
    assert not files_in(desk.scratch)
