"""Other Pythons, another CPU, and hardened hosts. .ci/pythons makes the Pythons."""

import os
import platform
import shutil
from pathlib import Path

import pytest
from harness import COUNT, ROOT, assert_same, files_in, lines_of, wait_for
from sshd import SSH

from unixmr.runtime.system import platforms, resources

PYTHONS = Path(os.environ.get("MR_TEST_PYTHONS", "/nonexistent"))

needs_pythons = pytest.mark.skipif(
    not PYTHONS.is_dir(), reason="needs MR_TEST_PYTHONS; see .ci/pythons"
)
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

pytestmark = pytest.mark.first_login


def test_the_install_carries_every_build():
    assert not platforms.lacking("sorter") and not platforms.lacking("watcher")


@pytest.mark.parametrize("name", platforms.CARRIED)
def test_a_sorter_takes_the_quick_loops_of_its_hosts_libc(name):
    build = Path(platforms.FOLDER, platforms.file_name("sorter", name)).read_bytes()
    assert b"\0memcmp\0" in build and b"\0memcpy\0" in build  # Stripped, it names only imports.


@needs_pythons
def test_one_job_on_hosts_that_all_differ(desk, cluster):
    """3.9, free-threaded and the other CPU. Each must map, and serve its runs to the others."""
    names = ("3.9", "free", "other-cpu")
    desk.write(
        "hosts.txt",
        "".join(f"1/h{n} python={PYTHONS}/{name}/run\n" for n, name in enumerate(names, 1)),
    )
    desk.text("in")
    desk.gated("m", "sh map.sh")
    job = desk.start(
        f"{SSH} {COUNT} -m ./m -s 50K -R 5 -k1,1 -i in -o out --report r.json hosts.txt"
    )
    wait_for(lambda: len(set(lines_of(desk / "m.began"))) == 3 or job.poll() is not None)
    desk.go()
    assert desk.finish(job).stderr == ""
    assert_same(desk.ok("cat out/part-*"), desk.word_count("in"))
    hosts = desk.report()["hosts"]
    assert hosts[0]["python"].startswith("3.9.") and {host["sorter"] for host in hosts} == {
        "native"
    }
    emulated = desk.ok(f"{PYTHONS}/other-cpu/run -c 'import os; print(os.uname().machine)'")
    assert emulated.decode().strip() != platform.machine()


@needs_pythons
def test_all_that_travels_imports_on_3_9(desk):
    paths = [path.relative_to(ROOT).with_suffix("") for path in ROOT.glob("unixmr/runtime/**/*.py")]
    modules = ", ".join(".".join(path.parts) for path in paths)
    assert desk.ok(f"cd {ROOT}; {PYTHONS}/3.9/run -B -c 'import {modules}; print(1)'") == b"1\n"


@needs_pythons
@pytest.mark.parametrize("sorter", ["native", "sort"])
def test_3_9_does_all_that_a_worker_does(desk, cluster, sorter):
    desk.write("hosts.txt", f"h[1-2] python={PYTHONS}/3.9/run\n")
    for host in cluster:
        host.set_login(f"export MR_SORTER={sorter}")
    desk.ok(f"seq 100000 | tee {cluster[0].home}/own | gzip > in.gz")
    master = f"{SSH} hosts.txt --setup true"
    desk.same(
        f"{master} -m 'sed 1d | tee left' -i h1:own -r @count",
        "seq 2 100000 | sort | sed 's/$/\t1/'",
    )
    desk.ok(
        f"{master} -m \"awk '/^777$/ {{ exit 1 }} 1'\" --skip-bad 1 -s 200K -i in.gz -o set --replicas 2"
    )
    desk.same(f"{master} -m cat -k1,1n -R 3 -i set", "seq 100000 | grep -vx 777")


@pytest.mark.skipif(not shutil.which("busybox"), reason="needs busybox")
@pytest.mark.parametrize("sort", ['exec busybox sort "$@"', "exit 1", "cat"])
def test_any_sort_gives_the_right_bytes(desk, sort):
    desk.script("bin/sort", sort)
    desk.write("in", "".join(f"id\0{n}\t{n * 7919 % 997}e-0{n % 7}\n" for n in range(20_000)))
    line = "PATH=$PWD/bin:$PATH MR_SORTER=sort mr-master -m cat -k2,2n -R 3 -s 100K -S 1M -i in"
    desk.same(line, "sort -t '\t' -k2,2n in")


def noexec(folder):
    return f"mount --bind {folder} {folder}; mount -o remount,bind,noexec {folder}"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount noexec")
def test_scratch_and_home_that_may_not_run_programs(desk, apart):
    host = apart[0]
    host.mounts += [noexec(host.scratch), noexec(host.home)]
    desk.write("hosts.txt", "h1\n")
    desk.ok(f"cp {shutil.which('tac')} mine")
    desk.script("m", "./mine")
    assert (
        desk.ok(f"seq 2 | {SSH} -R 0 -m './mine | ./m | ./m' --report r.json hosts.txt")
        == b"2\n1\n"
    )
    assert desk.report()["hosts"][0]["sorter"] == "native"
    host.mounts += [
        "mount --rbind /tmp /tmp; mount -o remount,bind,noexec /tmp",
        noexec("/dev/shm"),
    ]
    assert "noexec" in desk.fails(f"{SSH} --check -m ./mine hosts.txt")


def preloading(desk, source):
    desk.write("shim.c", source)
    desk.ok("cc -shared -fPIC shim.c -o shim.so")
    desk.env["LD_PRELOAD"] = str(desk / "shim.so")


@needs_cc
def test_a_file_system_without_locks(desk):
    preloading(desk, "#include <errno.h>\nint flock(int f, int o) { errno = ENOSYS; return -1; }\n")
    desk.gated("m")
    first = desk.start("seq 3 > in; mr-master -m ./m -i in -o out")
    wait_for((desk / "m.began").exists)
    assert desk.ok("mr-master -m cat -i in") == b"1\n2\n3\n"
    assert "another job" in desk.fails("mr-master -m cat -i in -o out")
    desk.go()
    assert desk.finish(first).stderr == "" and desk.ok("cat out/part-*") == b"1\n2\n3\n"


# As on NFS, a folder stays while this process has a removed file of it open.
AS_ON_NFS = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int rmdir(const char *path) {
    for (int fd = 0; fd < 200; fd++) {
        char name[64], file[4096] = "";
        sprintf(name, "/proc/self/fd/%d", fd);
        if (readlink(name, file, 4095) > 0 && !strncmp(file, path, strlen(path)) && strstr(file, "(deleted)"))
            return errno = ENOTEMPTY, -1;
    }
    return ((int (*)(const char *))dlsym(RTLD_NEXT, "rmdir"))(path);
}
"""


@needs_cc
def test_nothing_is_left_on_nfs(desk):
    preloading(desk, AS_ON_NFS)
    desk.ok("seq 3 | mr-master -m map.sh -o out")
    assert not list(desk.scratch.iterdir()) and not list(desk.dir.glob(".out*"))
    assert files_in(desk / "out")


@pytest.mark.parametrize(
    "groups, limits",
    [
        (
            "0::/a/b",
            {
                "a/cpu.max": "50000 100000",
                "a/b/cpu.max": "max 100000",
                "a/b/memory.high": "1000",
                "a/memory.max": "max",
            },
        ),
        (
            "4:memory:/a\n3:cpu,cpuacct:/docker/x\n0::/",
            {
                "memory/a/memory.limit_in_bytes": "1000",
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_cgroups_limit_slots_and_memory(desk, groups, limits):
    desk.write("proc/self/cgroup", groups + "\n")
    for name, text in limits.items():
        desk.write(f"sys/fs/cgroup/{name}", text + "\n")
    assert (resources.usable_cores(str(desk.dir)), resources.usable_memory(str(desk.dir))) == (
        1,
        1000,
    )


def test_a_python_that_was_built_without_ctypes(desk, host):
    hide = "import sys; sys.modules['_ctypes'] = None"
    desk.script("python", f'code=$6; shift 6; exec python3 -I -S -c "{hide}; $code" "$@"')
    desk.write("hosts.txt", f"h1 python={desk.door}/python\n")
    desk.text("in", 100)
    job = f"{SSH} {COUNT} --nice --incremental -i in --report r.json hosts.txt"
    assert_same(desk.ok(job), desk.word_count("in"))
    assert desk.report()["hosts"][0]["sorter"] == "sort"
