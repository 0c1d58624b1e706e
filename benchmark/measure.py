"""Running shell lines in turns, in one clean environment, and timing them."""

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
WORK = Path(os.environ.get("TMPDIR", "/var/tmp")) / "unixmr-benchmark"
OUT = WORK / "out"
ROUNDS = 3
MOST_STOLEN = 0.05
USER, NICE, SYSTEM, STEAL = 1, 2, 3, 8  # Columns of /proc/stat.

# Not ours: PYTHONUNBUFFERED or a UTF-8 locale would slow some of the runners down.
CLEAN = {
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "HOME": str(WORK),
    "TMPDIR": str(WORK),
    "LC_ALL": "C",
}


def shell(line: str) -> bytes:
    WORK.mkdir(parents=True, exist_ok=True)
    return subprocess.check_output(["bash", "-c", line], cwd=HERE, env=CLEAN)


def made(name: str, line: str) -> Path:
    """What a line prints, kept for the next run."""
    if not (WORK / name).exists():
        shell(f"{line} > ~/making && mv ~/making ~/{name}")
    return WORK / name


def data(kind: str, megabytes: int) -> Path:
    return made(f"{kind}-{megabytes}", f"python3 inputs.py {kind} {megabytes}")


def some_records() -> Path:
    return made("some", f"head -n 3000000 {data('records', 1000)}")


def sorted_records() -> Path:
    return made("ascending", f"sort {some_records()}")


def _reset() -> None:
    shell(f"rm -rf {OUT} ~/parts; mkdir ~/parts; sync")


def _machine_seconds(*columns: int) -> float:
    ticks = Path("/proc/stat").read_text().split()
    return sum(int(ticks[column]) for column in columns) / os.sysconf("SC_CLK_TCK")


class _Round(NamedTuple):
    stolen: float  # The largest share of a line's time in which the host ran something else.
    seconds: dict[str, float]


def _round(lines: dict[str, str], compare: bool, rest: float) -> _Round:
    seconds, sums, stolen = {}, set(), 0.0
    for name, line in lines.items():
        _reset()
        time.sleep(rest)
        stolen_before, began = _machine_seconds(STEAL), time.perf_counter()
        shell(f"({line}) > {OUT}")
        seconds[name] = time.perf_counter() - began
        stolen = max(stolen, (_machine_seconds(STEAL) - stolen_before) / seconds[name])
        sums.add(shell(f"cksum < {OUT}"))
    if compare and len(sums) > 1:
        sys.exit(f"the outputs differ: {list(lines.values())}")
    return _Round(stolen / (os.cpu_count() or 1), seconds)


def in_turns(
    lines: dict[str, str],
    rounds: int = ROUNDS,
    compare: bool = True,
    before: str = "",
    rest: float = 0,
) -> dict[str, float]:
    """Median wall seconds for each line. All must print the same bytes. `before` starts a round,
    and the machine idles for `rest` seconds ahead of each line.

    On a virtual machine whose host is busy, it runs up to twice the rounds and takes the calmest.
    """
    done: list[_Round] = []
    while sum(item.stolen <= MOST_STOLEN for item in done) < rounds and len(done) < 2 * rounds:
        shell(before)
        done.append(_round(lines, compare, rest))
    calmest = sorted(done, key=lambda own: own.stolen)[:rounds]
    return {name: statistics.median(item.seconds[name] for item in calmest) for name in lines}


def machine_cpu_seconds(line: str) -> float:
    """Of all processes: workers outlive the master by a moment, so they are not its children."""
    before = _machine_seconds(USER, NICE, SYSTEM)
    shell(line)
    return _machine_seconds(USER, NICE, SYSTEM) - before


def cpu_seconds(line: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    shell(line)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def peak_memory(line: str) -> tuple[int, int, int]:
    """MiB resident, read from /proc: all of a line's processes together, the largest, the first."""
    _reset()
    marker = f"{os.getpid()}-{time.time()}"
    together = largest = first = 0
    with subprocess.Popen(
        ["bash", "-c", f"{line} > {OUT}"], cwd=HERE, env={**CLEAN, "RUN": marker}
    ) as job:
        while job.poll() is None:
            sizes = {}
            for process in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    if marker.encode() in (process / "environ").read_bytes():
                        pages = int((process / "statm").read_text().split()[1])
                        sizes[int(process.name)] = pages * resource.getpagesize() >> 20
            together, largest = max(together, sum(sizes.values())), max(largest, *sizes.values(), 0)
            first = max(first, sizes.get(job.pid, 0))
            time.sleep(0.02)
    return together, largest, first


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def table(*heads: str) -> None:
    print()
    row(*heads)
    row(*["---"] * len(heads))
