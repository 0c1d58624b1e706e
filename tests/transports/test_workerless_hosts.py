"""Hosts with an old Python or none give their own files all the same."""

import gzip
import os
import shutil

import pytest
from harness import files_in
from sshd import SSH

NAMES = """awk '{ print ENVIRON["MR_INPUT_FILE"], $0 }'"""

pytestmark = pytest.mark.first_login


@pytest.fixture(params=["sh", "busybox"])
def h1(request, desk, cluster):
    host = cluster[0]
    if request.param == "busybox":
        if not (busybox := shutil.which("busybox")):
            pytest.skip("needs busybox")
        desk.ok(f"mkdir {host.root}/bin; {busybox} --install -s {host.root}/bin")
        host.set_login(f"PATH={host.root}/bin; echo welcome", f"{host.root}/bin/sh")
    desk.write("plain.txt", "h1 python=none\nh2\n")
    return host


def test_patterns_find_what_a_worker_finds(desk, cluster):
    home = cluster[0].home
    for name in (
        "log",
        "log.1",
        "it's [a] $log\n",
        "d/a",
        "d/e/b",
        "d/.dot",
        "d/_note",
        "o/part-0",
        "o/_SUCCESS",
        "*",
    ):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(f"{name}\nno end")
    (home / "log.2").write_bytes(gzip.compress(b"packed\n"))
    (home / "d/e/loop").symlink_to("..")
    (home / "empty").touch()
    (home / "o/_files").mkdir()
    (home / "o/_files/left").write_text("no record\n")
    cluster[0].set_login("export BLOCK_SIZE=1024")
    desk.write("plain.txt", "h1 python=none\n")
    desk.write("worker.txt", "h1\n")
    desk.env["M"] = NAMES
    patterns = [
        "log*",
        "~/d",
        f"{home}/**/b",
        "d/**",
        "o/*",
        "o/**",
        "*",
        "[^dlo]*",
        "./l?g",
        "it's [a] $log\n",
    ]
    desk.env |= {f"P{n}": f"h1:{pattern}" for n, pattern in enumerate(patterns)}
    job = f'{SSH} -R 0 -m "$M" ' + " ".join(f'-i "$P{n}"' for n in range(len(patterns)))
    desk.same(f"{job} plain.txt", f"{job} worker.txt")


def test_its_files_are_mapped_elsewhere_and_nothing_is_left_there(desk, h1):
    (h1.home / "log").write_text("a\n" * 400_000)
    (h1.home / "log.gz").write_bytes(gzip.compress(b"a\n" * 400_000))
    (h1.home / "log.old").write_text("a\n")
    os.utime(h1.home / "log.old", (0, 0))
    done = desk.run(
        f"{SSH} -v -m 'sed s/a/$MR_HOST/' -r @count -i 'h1:log*' --newer-than 1d plain.txt"
    )
    assert done.stdout == b"h2\t800000\n" and "through the login" in done.stderr
    assert "warning" not in done.stderr and len(files_in(h1.home)) == 3 and not h1.kept()
    assert "files only" in desk.ok(f"{SSH} --check plain.txt").decode()


def test_a_host_whose_python_is_too_old_needs_no_telling(desk, cluster):
    desk.script("bin/python3", '[ "$1" = -V ] && echo Python 3.6.8; exit 97')
    for name in ("sh", "ls", "head", "cksum", "date", "cat"):
        (desk / "bin" / name).symlink_to(shutil.which(name))
    cluster[0].set_login(f"PATH={desk.door}/bin")
    for host in cluster:
        (host.home / "log").write_text(f"{host.name}\n")
    done = desk.run(f"{SSH} -m cat -i '*:log' hosts.txt")
    assert (done.stdout, done.stderr) == (b"h1\nh2\nh3\n", "")


def test_a_file_that_is_rewritten_while_it_is_read(desk, cluster):
    log = cluster[0].home / "log"
    log.write_text("old\n")
    once = f'{shutil.which("head")} "$@"; mkdir "$DESK/once" 2> /dev/null && echo new > {log}; :'
    desk.script("bin/head", once)
    cluster[0].set_login(f"PATH={desk.door}/bin:$PATH")
    desk.write("plain.txt", "h1 python=none\n")
    assert desk.ok(f"{SSH} -m cat -i h1:log plain.txt") == b"new\n"
    desk.script("bin/head", "echo $$")
    assert "changed while it was read" in desk.fails(f"{SSH} -m cat -i h1:log plain.txt")


def test_failures_name_the_host(desk, cluster):
    for host in cluster:
        (host.home / "log").write_text("1\nx\n")
    desk.write("plain.txt", "h1 python=none\nh2\n")
    said = desk.fails(f"{SSH} -m \"awk '/x/ {{ exit 3 }}'\" -i h1:log plain.txt")
    assert "at h1:log:2" in said.replace(f"{cluster[0].home}/", "")
    cluster[0].crash()
    assert "--allow-missing 1" in desk.fails(f"{SSH} -m cat -i '*:log' plain.txt")
    assert desk.run(f"{SSH} -m cat -i '*:log' --allow-missing 1 plain.txt", 3).stdout == b"1\nx\n"


def test_one_machine_under_two_names_counts_once(desk, cluster):
    cluster.configure(f"Host twin\n  Port {cluster[0].port}")
    (cluster[0].home / "log").write_text("once\n")
    desk.write("plain.txt", "h1\ntwin python=none\n")
    assert desk.ok(f"{SSH} -m cat -i '*:log' plain.txt") == b"once\n"
