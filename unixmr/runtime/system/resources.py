"""How much of this machine a process may use."""

import contextlib
import math
import os
import resource
import sys
from collections.abc import Iterator

from unixmr.runtime.errors import Error
from unixmr.runtime.system.libc import call_libc

TASK_OVERHEAD = 40 << 20


def _cgroup_folders(controller: str, root: str) -> Iterator[str]:
    """The folders of this process's cgroup and of all its ancestors, under v1 and v2."""
    with contextlib.suppress(OSError), open(f"{root}/proc/self/cgroup") as groups:
        for _, controllers, path in (line.strip().split(":", 2) for line in groups):
            if controllers and controller not in controllers.split(","):
                continue
            top = f"{root}/sys/fs/cgroup/{controller if controllers else ''}"
            steps = path.rstrip("/").split("/")
            yield from (top + "/".join(steps[:depth]) for depth in range(len(steps), 0, -1))


def _numbers_in(folder: str, *names: str) -> list[int]:
    """Empty if a file is absent, or says that there is no limit."""
    words = []
    with contextlib.suppress(OSError):
        for name in names:
            with open(f"{folder}/{name}") as file:
                words += file.read().split()
        return list(map(int, words)) if all(word.isdigit() for word in words) else []
    return []


def usable_cores(root: str = "") -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _cgroup_folders("cpu", root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if quota_and_period := _numbers_in(folder, *names):
                limits.append(math.ceil(quota_and_period[0] / quota_and_period[1]))
    return min(limits)


def installed_memory(root: str = "") -> int:
    """The machine's memory, or the limit of our cgroups if that is lower."""
    limits = [
        limit
        for folder in _cgroup_folders("memory", root)
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
        for limit in _numbers_in(folder, name)
    ]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def usable_memory(root: str = "") -> int:
    limits = [installed_memory(root)]
    with contextlib.suppress(OSError), open("/proc/meminfo") as file:
        limits += [int(line.split()[1]) << 10 for line in file if line.startswith("MemAvailable")]
    return min(limits)


def within_address_limit(sort_memory: int) -> int:
    """Caps the memory under ulimit -v. A sort may reserve twice it, and Python needs some."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return sort_memory if limit == resource.RLIM_INFINITY else min(sort_memory, limit // 8)


def require_addresses(size: int, purpose: str) -> None:
    """Refuses a low ulimit -v early: threads and libraries that hit it fail uncatchably."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit != resource.RLIM_INFINITY and limit < size:
        raise Error(
            f"ulimit -v {limit >> 10} leaves too little memory {purpose}; it needs {size >> 10}"
        )


def fit_into_address_limit() -> None:
    """glibc reserves 64 MiB of addresses for each thread's heap, unless it is told to share one."""
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        most_heaps = -8
        call_libc("mallopt", most_heaps, 1)


def boot_id() -> str:
    """An id that changes with each boot of the kernel, or "" if it is not available."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    if sys.platform == "darwin":
        with os.popen("/usr/sbin/sysctl -n kern.bootsessionuuid") as output:
            return output.read().strip()
    return ""


def default_slots(sort_memory: int) -> int:
    return max(1, min(usable_cores(), usable_memory() // (sort_memory + TASK_OVERHEAD)))


def spare_descriptors() -> int:
    """How many files a merge may hold open beside what every command needs."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(2, min(limit if limit > 0 else 1024, 1024) - 14)


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        wanted = 10240 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def lower_priority() -> None:
    """Low CPU priority and, on Linux, the idle I/O class."""
    os.nice(19)
    ioprio_set = {"x86_64": 251, "aarch64": 30, "riscv64": 30}.get(os.uname().machine)
    if ioprio_set and os.uname().sysname == "Linux":
        this_process, idle_class = 1, 3 << 13
        call_libc("syscall", ioprio_set, this_process, 0, idle_class)


def lower_threads_priority() -> None:
    """Lowers only the calling thread's priority. That is possible only on Linux."""
    if sys.platform == "linux":
        lower_priority()


def adopt_orphans() -> bool:
    """On Linux, descendants whose parent dies then become our children, not init's."""
    if sys.platform != "linux":
        return False
    set_child_subreaper = 36
    return call_libc("prctl", set_child_subreaper, 1, 0, 0, 0) == 0
