"""--with-filename, --whole-files, --pack and --sample: what a mapper gets of each file."""

import gzip

import pytest
from harness import lines_of
from sshd import SSH


def test_where_a_line_came_from(desk, cluster):
    for host in cluster:
        (host.home / "log").write_text("other\nid=7")
        (host.home / "log\t1").write_bytes(gzip.compress(b"id=7 old\n"))
    got = desk.ok(f"{SSH} -H 'h[1,3]' --with-filename -m 'grep id=7' -i '*:log*'").decode()
    assert got == "".join(f"h{n}:log\tid=7\nh{n}:log\\t1\tid=7 old\n" for n in (1, 3))
    desk.ok("mkdir in; for n in $(seq 40); do seq 3 > in/$n; done")
    desk.same("mr-master -j 1 --with-filename -i in", "grep '' in/* | tr : '\\t' | sort")
    desk.same("mr-pipe -s 2 --with-filename -i in 'cut -f1 | sort -u'", "ls in/*")


@pytest.mark.parametrize("where", ["", "-H h1", "--incremental"])
def test_whole_files_as_they_are(desk, cluster, where):
    desk.ok(
        "mkdir in; head -c 900000 /dev/urandom > in/a.bin; seq 9 | gzip > in/b.gz; : > in/c; tar cf in/d.tar map.sh"
    )
    desk.script("m", 'echo "$(basename "$MR_INPUT_FILE") $(cksum < "$MR_INPUT_FILE")"')
    job = f"{SSH} {where} --whole-files -R 0 -i in"
    desk.same(f"{job} -m ./m", 'cd in; for f in *; do echo "$f $(cksum < $f)"; done')
    desk.same(f"{job} -m cksum", "for f in in/*; do cksum < $f; done")


def test_whole_files_from_a_pipe_and_a_bad_one(desk):
    assert desk.ok("printf x | mr-master --whole-files -m 'wc -c < $MR_INPUT_FILE'") == b"1\n"
    desk.ok("seq 3 | gzip > a.gz; echo no > b.gz")
    assert "in b.gz" in desk.fails("mr-master --whole-files -m 'gzip -d' -i '*.gz'")
    assert "--header" in desk.refuses("mr-master --whole-files --header -m cat -i a.gz")


def test_a_sample_of_each_input(desk, host):
    desk.ok(f"seq 100000 > in; seq 11 100000 | gzip > in.gz; cp in in.gz {host.home}")
    for owner in ("", "h1:"):
        got = desk.ok(f"{SSH} --sample 2 -R 0 -m cat -i '{owner}in*' hosts.txt")
        assert got == b"1\n2\n11\n12\n"
    assert desk.ok("set +o pipefail; yes | mr-master --sample 3 -r @count") == b"y\t3\n"
    assert (
        desk.ok("mr-master --sample 2 --skip-header --record-lines 2 -R 0 -i in") == b"2\n3\n4\n5\n"
    )
    assert desk.ok("mr-pipe --sample 70000 -i in 'sort -n | tail -n 1'") == b"70000\n"
    assert "--output" in desk.refuses("mr-master --sample 1 -i in -o out")


def test_line_numbers_start_anew_with_each_named_file(desk):
    desk.ok("for n in $(seq 10 49); do seq 3 > in$n; done")
    found = desk.ok("mr-master --with-filename -m 'grep -n 3$' -R 0 -i 'in*'").splitlines()
    assert found == [b"3:in%d\t3" % n for n in range(10, 50)]


def test_what_is_written_beside_a_whole_file_on_a_host_comes_back(desk, host):
    desk.write("bams/a.bam", "x")
    mapper = """'wc -c < "$MR_INPUT_FILE" > "$MR_INPUT_FILE.bai"'"""
    desk.ok(f"{SSH} --whole-files -R 0 -m {mapper} -i bams -o out hosts.txt")
    assert (desk / "out/_files/bams/a.bam.bai").read_text().strip() == "1"


@pytest.mark.parametrize("option", ["--with-filename", "--pack"])
@pytest.mark.parametrize("mapper", ["grep -F id", "grep -I id", "cat | grep id || true"])
def test_a_binary_file_does_not_hide_the_matches_of_others(desk, option, mapper):
    desk.ok(r"printf 'a\0b\n' > c.log; for name in a b d e; do echo id > $name.log; done")
    desk.ok(r"{ seq 200000; printf '\0\n'; } | gzip > f.log; echo id > g.log")
    assert desk.ok(f"mr-master -j 1 -s 9M {option} -m '{mapper}' -i '*.log'").count(b"id\n") == 5


def test_a_named_binary_file_in_a_pipeline_is_read_as_text(desk):
    desk.ok(r"printf 'a\0b\n' > a.log; echo id > b.log")
    assert desk.ok("mr-pipe --with-filename 'grep id' -i '*.log'") == b"b.log\tid\n"


def test_names_before_lines_are_not_counted_as_input(desk):
    desk.ok("for name in a b c d e f; do echo id > $name.log; done")
    desk.ok("mr-master --with-filename -m cat -i '*.log' --report r.json")
    assert desk.report()["counters"]["unixmr"]["map input bytes"] == 18


def test_packed_files_share_a_mapper_and_each_ends_a_line(desk):
    desk.script("m", 'echo "${MR_INPUT_FILE-unset}" >> "$DESK/ran"; cat')
    for n in range(300):
        desk.write(f"in/{n:03}", f"{n:03}")
    desk.same("MR_INPUT_FILE=x mr-master --pack -j 2 -m ./m -i in", "seq -w 0 299")
    assert set(lines_of(desk / "ran")) == {"unset"} and len(lines_of(desk / "ran")) <= 10


def test_the_summary_names_pack_and_s(desk):
    desk.ok("mkdir in; for n in $(seq 60); do echo $n > in/$n; done")
    assert "--pack" in desk.run("mr-master -v -j 2 -m 'sleep 0.05; cat' -i in").stderr
    assert ": -s " in desk.run("seq 9 | mr-master -v -j 2 -m 'sleep 1.5; cat'").stderr
