"""Files that are rotated, rewritten or shared while a job reads them."""

import contextlib
import os
import sys
from pathlib import Path

import pytest
from harness import wait_for
from sshd import SSH

from unixmr.master.duplicate_files import DuplicateFiles
from unixmr.runtime.sources import discovery, glob_expansion
from unixmr.runtime.sources.file_versions import FileVersion
from unixmr.runtime.worker.requests import StartsWith


@pytest.mark.parametrize("patterns", [["log*"], ["."], ["log", "log.*"]])
def test_rotation_at_any_moment_of_the_listing(tmp_path, monkeypatch, patterns):
    real_stat, steps = os.stat, []

    def rotate_once_due(*arguments, **options):
        if steps and steps.pop():
            os.rename("log.1", "log.2"), os.rename("log", "log.1")
            open("log", "w").close()
        return real_stat(*arguments, **options)

    monkeypatch.setattr(glob_expansion.os, "stat", rotate_once_due)
    for moment in range(40):
        (folder := tmp_path / str(moment)).mkdir()
        monkeypatch.chdir(folder)
        (folder / "log").write_text("1"), (folder / "log.1").write_text("22")
        steps[:] = [True] + [False] * moment
        sizes = [file.size for file in discovery.find_all(patterns)]
        steps.clear()
        assert sorted(filter(None, sizes)) == [1, 2], moment


def test_a_folder_that_keeps_gaining_files_can_be_listed(tmp_path, monkeypatch):
    real_listdir = os.listdir

    def busy(folder):
        (tmp_path / f"{len(real_listdir(folder)):03}").touch()
        return real_listdir(folder)

    monkeypatch.setattr(glob_expansion.os, "listdir", busy)
    assert len(discovery.find_all([str(tmp_path)])) == 2


def rows(count, odd):
    return "".join(f"{n:07}\t{odd if n in (20_000, 180_000) else 1}\n" for n in range(count))


@pytest.mark.parametrize("odd", [1, 5], ids=["appended", "rewritten"])
@pytest.mark.parametrize(
    "line, on_host",
    [
        ("mr-master -j 1 -i in -m", False),
        ("mr-master -j 1 -R 0 -i in -m", False),
        ("mr-map -i in", False),
        (f"{SSH} one.txt -i in -m", False),
        (f"{SSH} one.txt -i h1:in -m", True),
    ],
)
def test_a_file_that_grows_is_verified(desk, cluster, line, on_host, odd):
    desk.write("one.txt", "1/h1\n")
    path = cluster[0].home / "in" if on_host else desk / "in"
    path.write_text(rows(200_000, 1))
    wait = 'touch "$DESK/half"; until [ -e "$DESK/go" ]; do sleep 0.02; done'
    desk.script("m", f'cut -f2; if ! mkdir "$DESK/first" 2> /dev/null; then {wait}; fi')
    job = desk.start(f"{line} ./m -s 500K | uniq -c")
    wait_for((desk / "half").exists)
    with open(path, "r+") as file:
        file.write(rows(200_010, odd))
    desk.go()
    if odd == 1:
        assert desk.finish(job).stdout.split() == [b"200000", b"1"]
    else:
        assert "in changed while the job ran" in desk.finish(job, status=1).stderr


def test_a_file_that_is_read_in_one_go_is_verified(desk):
    desk.write("in", rows(200_000, 1))
    desk.write("new", rows(200_010, 5))
    line = "mr-split in | { head -c 300000; cat new 1<> in; cat; } > /dev/null"
    assert "in changed while the job ran" in desk.fails(line)


def test_a_file_may_go_once_it_has_been_read(desk):
    desk.ok("seq 3 > in")
    assert desk.ok("mr-master -m cat -r 'rm in; cat' -i in") == b"1\n2\n3\n"


def test_clones_behind_tunnels_each_count(desk, cluster):
    for host in cluster:
        host.set_login("export SSH_CONNECTION='127.0.0.1 5000 127.0.0.1 22'")
        (host.home / "log").write_text("same\n")
        os.utime(host.home / "log", (1e9, 1e9))
    assert desk.ok(f"{SSH} -m cat -i '*:log' hosts.txt") == b"same\n" * 3
    desk.ok(f"echo a | {SSH} -m cat -o set --replicas 3 hosts.txt")


def test_this_machine_and_a_login_to_it_count_once(desk, cluster):
    desk.write("hosts.txt", ":\nh1\n")
    desk.write("log", "a\n")
    done = desk.run(f"{SSH} -m cat -i '*:{desk.door}/log' hosts.txt")
    assert done.stdout == b"a\n" and "read once" in done.stderr
    assert desk.ok(f"{SSH} -m cat -i ::log -i h1:{desk.door}/log hosts.txt") == b"a\n"


def test_one_file_that_grows_between_two_hosts_looks_is_one(desk):
    [first] = discovery.find_all([str(desk.write("log", "a\n"))])
    [later] = discovery.find_all([str(desk.write("log", "a\nb\n"))])
    clone = later._replace(version=FileVersion(later.version.inode, 9, 1, 1, 1))

    def counted(other, boot="same"):
        same = DuplicateFiles(
            {"a": "same", "b": boot}, lambda _, *file: StartsWith(*file).answer(None)
        )
        return len({same.first_host_of("a", first), same.first_host_of("b", other)})

    renamed = first._replace(version=first.version._replace(ctime=1))
    assert [counted(later), counted(renamed), counted(clone), counted(first, "other")] == [
        1,
        1,
        2,
        2,
    ]


def test_a_missing_host_with_an_input_of_its_own(desk, cluster):
    (cluster[0].home / "log").write_text("a\n")
    cluster[1].authorized.write_text("")
    (cluster[2].home / "log").write_text("old\n")
    os.utime(cluster[2].home / "log", (0, 0))
    for inputs in ("-i h1:log -i h2:log", "-i h1:log -i 'h[23]:log' --newer-than 1d"):
        assert desk.run(f"{SSH} -m cat {inputs} --allow-missing 1 hosts.txt", 3).stdout == b"a\n"


def is_napping(pid):
    """As a job is while it waits for a packer. Other systems do not tell, and we then go on."""
    with contextlib.suppress(OSError):
        return "nanosleep" in Path(f"/proc/{pid}/wchan").read_text()
    return True


@pytest.mark.parametrize("packer, ending", [("gzip", "gz"), ("xz -T2 -1", "xz")])
@pytest.mark.parametrize("moment", ["begun", "half written", "written", "done"])
def test_a_log_that_is_packed_as_the_job_starts_counts_once(desk, packer, ending, moment):
    desk.ok(
        f"mkdir logs; seq 300000 > logs/a.log; touch -d yesterday logs/a.log; {packer} < logs/a.log > whole"
    )
    whole, log = (desk / "whole").read_bytes(), desk / "logs/a.log"
    written = {"begun": 0, "half written": len(whole) // 2}.get(moment, len(whole))
    archive = desk.write(f"logs/a.log.{ending}", whole[:written])
    if moment == "done":
        log.unlink()
    job = desk.start("exec mr-master -m 'wc -l | sed \"s/^/n\t/\"' -r @sum -i 'logs/*'")
    wait_for(lambda: job.poll() is not None or is_napping(job.pid))
    with open(archive, "ab") as file:
        file.write(whole[written:])
    log.unlink(missing_ok=True)
    assert desk.finish(job).stdout == b"n\t300000\n"


def test_an_archive_that_its_packer_has_not_yet_written_is_left_out(desk):
    desk.ok("mkdir logs; seq 9 > logs/a.log; seq 9 | xz | head -c 12 > logs/a.log.xz")
    desk.same("mr-master -m cat -i logs", "seq 9")


PACKS_AFTER_THE_LISTING = """
import os
from unixmr.cli.master import main
from unixmr.runtime.sources import discovery

def list_and_pack(*arguments, list_files=discovery._at_one_moment):
    files = list_files(*arguments)
    os.system("gzip -q logs/a.log")
    return files

discovery._at_one_moment = list_and_pack
main()
"""


def test_a_log_that_is_packed_between_its_listing_and_its_opening(desk):
    desk.ok("mkdir logs; seq 30000 | tee logs/a.log logs/b.log > in")
    desk.write("job.py", PACKS_AFTER_THE_LISTING)
    desk.same(f"{sys.executable} job.py -m cat -i logs", "sort in in")
