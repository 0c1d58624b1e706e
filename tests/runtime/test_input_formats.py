"""Input that is not plain lines is read rightly, or refused with its cause."""

import os
import re
import shutil
import zlib

import pytest
from harness import PYTHON
from sshd import SSH

from unixmr.runtime.sources.formats import format_of

ZSTD = (
    PYTHON
    + " -c 'import sys; from unixmr.runtime.sources.compressed_files import _module as m; sys.stdout.buffer.write(m(\"zst\").compress(sys.stdin.buffer.read()))'"
)


@pytest.mark.parametrize(
    "name, pack",
    [("a.log.gz.1", "gzip"), ("a.bgz", "gzip"), ("a", "bzip2"), ("a.gz", "xz"), ("a.zstd", ZSTD)],
)
def test_an_archive_is_known_by_its_first_bytes(desk, name, pack):
    desk.ok(f"seq 5000 | {pack} > {name}")
    for line in ("mr-master -R 0 -m cat -i", "mr-split", "mr-map -j 2 cat -i", "mr-split <"):
        desk.same(f"{line} {name}", "seq 5000")


def test_on_hosts_too(desk, host):
    desk.ok(f"cd {host.home}; seq 3 | gzip > log.gz.1; tar -cf all log.gz.1")
    assert desk.ok(f"{SSH} -m cat -i 'h1:log*' hosts.txt") == b"1\n2\n3\n"
    assert "-i <(ssh h1 'tar -xOf all')" in desk.fails(f"{SSH} -m cat -i h1:all hosts.txt")


@pytest.mark.parametrize("kept", ["", "--replicas 2 hosts.txt"])
def test_packed_parts_feed_the_next_job(desk, cluster, kept):
    desk.ok(f"seq 1000 9999 | {SSH} -m cat -r gzip -R 3 -o out {kept}")
    desk.same(f"{SSH} -m cat -i out hosts.txt", "seq 1000 9999")
    desk.same("mr-split -F ssh_config out", "seq 1000 9999")


def test_an_archive_on_a_pipe_is_unpacked_unless_the_pipe_is_bashs(desk):
    desk.same("seq 9 | gzip | mr-master -m cat", "seq 9")
    desk.same("seq 9 | gzip | mr-pipe -j 2 'zcat | sort'", "seq 9")
    desk.same("seq 9 | gzip | mr-master --whole-files -m zcat", "seq 9")


def test_a_deflate_part_is_unpacked(desk):
    desk.write("part-00000.deflate", zlib.compress(b"1\n2\n"))
    desk.same("mr-master -m cat -i part-00000.deflate", "seq 2")


def test_a_result_of_files_alone_is_not_read_as_empty(desk):
    desk.ok("seq 3 | mr-master -m 'cat > kept.txt' -o out")
    assert "_files" in desk.fails("mr-master -m cat -i out")


def test_a_url_that_cannot_be_written_is_refused(desk):
    assert "gs:// URLs" in desk.refuses("seq 3 | mr-master -m cat -o gs://b/out")
    assert not (desk / "gs:").exists()


@pytest.mark.parametrize(
    "make, cause",
    [
        ("tar -cf {} a", "a tar archive, not"),
        ("tar --format=v7 -cf {} a", "a tar archive, not"),
        ("tar -czf {} a", "a tar archive inside a gzip"),
        ("tar -cJf {} a", "a tar archive inside an xz"),
        ("python3 -m zipfile -c {} a", "a zip archive"),
        ("lz4 -q < a > {}", "an lz4 archive"),
        ("xz --format=lzma < a > {}", "an lzma archive"),
        ("iconv -t UTF-16 a > {}", "UTF-16"),
        ("iconv -t UTF-16 a | gzip > {}", "UTF-16 text inside"),
        ("iconv -t UTF-32 a > {}", "UTF-32"),
        ("gzip < a | gzip > {}", "a gzip archive inside a gzip"),
        ("mr-map -o {} cat < a", "a run"),
    ],
)
def test_what_is_not_lines_is_refused_with_a_command_that_works(desk, make, cause):
    if needed := next((p for p in ("lz4", "unzip") if p[-3:] in make and not shutil.which(p)), ""):
        pytest.skip(f"needs {needed}")
    desk.ok("seq 100 > a; " + make.format("'my in'"))
    message = desk.fails("mr-master -m cat -i 'my in'")
    assert cause in message
    assert cause in desk.fails("mr-split 'my in'")
    desk.same("mr-master -m cat " + re.search("give it as (.*)", message)[1], "sort a")


@pytest.mark.parametrize(
    "head", [b"\xff\xfe is not UTF-8\n", b"BZh9 is a word\n", b"PK\n", b"x" * 257 + b"ustar\n", b""]
)
def test_lines_that_only_start_alike_are_lines(head):
    assert format_of(head) == ""


def test_what_is_too_old_need_not_be_lines(desk):
    desk.ok("mkdir in; echo a > in/log; tar -cf in/old in/log; touch -t 200001010000 in/old")
    assert desk.ok("mr-master -m cat --newer-than 1d -i in") == b"a\n"


@pytest.mark.parametrize("source", ["-i in", "< <(cat in)", "-i in.gz"])
@pytest.mark.parametrize(
    "text, options, cause",
    [
        ("k,v\ra,1\ra,3\r", "--skip-header", "carriage returns"),
        ('"k","v"\r"a",1\r', "--skip-header --csv", "carriage returns"),
        ("k,v\ra,1\ra,3\r", "--header", "carriage returns"),
        ('size 5",b\r1,2\r3,4"\r', "--skip-header --csv", "carriage returns"),
        ('k,"v\na,1\na,3\n', "--skip-header --csv", "quote"),
        ('k,"v\na,1\n"b",3\n', "--header --csv", "quote"),
    ],
)
def test_a_header_does_not_swallow_other_lines(desk, source, text, options, cause):
    desk.write("in", text)
    message = desk.fails(f"gzip -c in > in.gz; mr-master {options} -s 4 -m cat {source}")
    assert cause in message and "in" in message and ":1: " in message


@pytest.mark.parametrize(
    "header", ["k,v\r\r\n", '"k\r\nk",v\r\n', '"a"b,v\n', '"say \\"hi\\"\nnow",v\n', '"C:\\",v\n']
)
def test_odd_headers_that_are_whole(desk, header):
    desk.write("in", header + '"a",1\n')
    assert desk.ok("mr-master --csv --skip-header -m cat -i in") == b'"a",1\n'


def test_a_header_is_not_held_without_limit(desk):
    endless = "set +o pipefail; (echo 'k,\"v'; yes) | mr-master --csv --header -m cat"
    assert "quote" in desk.fails(endless)
    assert "16 MiB" in desk.fails("head -c 20000000 /dev/zero | mr-split --skip-header")


def test_one_field_that_ends_in_a_backslash_does_not_stop_all_cuts(desk):
    desk.write("in", '"C:\\",1\n' + "a,2\n" * 6_000_000)
    assert len(desk.ok("mr-split --csv -s 1M --list in").splitlines()) > 5


def test_fields_with_escaped_quotes_are_not_cut(desk):
    desk.write("in", '1,"say \\"hi\\"\nand \\"5\\",\nmore"\n' * 50)
    assert desk.ok("mr-master --csv -R 0 -s 1 -m 'wc -l' -i in").split() == [b"3"] * 50


def test_a_placeholder_is_not_data(desk):
    desk.write("in/.gitkeep", "\n")
    assert "in has no file" in desk.run("mr-master -m cat -i in").stderr


@pytest.mark.parametrize("name", ["_2025.csv", "sub/_a", "_sub/a"])
def test_a_folder_whose_files_are_all_passed_over(desk, name):
    desk.write(f"in/{name}", "a\n"), desk.write("in/empty", "")
    for line in ("mr-master -m cat -i in", "mr-split in", "mr-master -m cat -i ::in"):
        assert "start with _" in desk.fails(line)


def test_mr_streaming_names_them_too(desk):
    desk.write("in/_2025.csv", "a\n")
    assert "_2025" in desk.fails("mr-streaming -input in -output out -mapper cat")


def test_a_host_whose_files_are_all_too_old_is_named(desk, cluster):
    for host in cluster:
        (host.home / "log").write_text(f"{host.name}\n")
    os.utime(cluster[1].home / "log", (1e9, 1e9))
    done = desk.run(f"{SSH} -m cat --newer-than 1d -i '*:log' hosts.txt")
    assert done.stdout == b"h1\nh3\n" and "--newer-than asks on h2" in done.stderr


@pytest.mark.parametrize("pack", ["gzip", "bzip2", "xz"])
@pytest.mark.parametrize("command", ["mr-master -R 0 -s 20K -m", "mr-map -j 2 -s 20K", "mr-map"])
def test_packed_map_output_gains_no_newline(desk, command, pack):
    desk.same(f"seq 30000 > in; {command} {pack} -i in | {pack} -dc", "seq 30000")
