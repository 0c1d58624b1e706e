"""The benchmark. It prints the tables of docs/performance.md.

usage: python benchmark/run.py [SECTION...]

The sections are databases, pipe, typed, scripts, jobs, stores, nightly, cliffs, sorter, overhead and
streaming, which run by default, and growth and cluster. They need Linux, mawk, GNU parallel, nginx,
curl, bgzip, the benchmark extra, and 25 GB of disk. growth needs 45 GB; cluster needs root, sshd
and iproute2.
"""

import os
import shlex
import sys
import sysconfig

from cluster import cluster
from databases import databases, typed
from measure import (
    WORK,
    cpu_seconds,
    data,
    in_turns,
    made,
    peak_memory,
    row,
    shell,
    some_records,
    sorted_records,
    table,
)
from shapes import TOP_PATHS, cliffs, nightly, pipe, scripts
from stores import stores

WORDS, SUM, VISITS = "mawk -f words.awk", "mawk -f sum.awk", "mawk -f visits.awk"

# input, mapper, reducer, and mr-master's options under each name
JOBS = [
    (
        ("text", 200),
        WORDS,
        SUM,
        {
            "word count, `-R auto`": f"-r '{SUM}' -R auto",
            "word count, one reducer": f"-r '{SUM}'",
            "word count, `-r @sum`": "-r @sum",
        },
    ),
    (("records", 1000), "cat", "cat", {"sort": "-r cat -R auto"}),
    (("log", 400), VISITS, "./journeys.py", {"journeys": "-r journeys.py -R auto"}),
    (("records", 1000), "grep xyz", "cat", {"grep": "-r cat"}),
]


def jobs() -> None:
    table(
        "job", "pipeline", "GNU parallel", "unixmr", "ratio", "with sort(1)", "ratio", "scripts",
        "MiB: pipeline", "parallel", "unixmr", "with sort(1)",
    )  # fmt: skip
    for source, mapper, reducer, variants in JOBS:
        path, task = (
            data(*source),
            shlex.quote(f"{mapper} | sort -S1G --parallel=1 > ~/parts/{{#}}"),
        )
        peers = {
            "pipeline": f"{mapper} < {path} | sort | {reducer}",
            "parallel": f"parallel --will-cite --pipepart -a {path} --block 32M {task}"
            f" && sort -m --batch-size=64 ~/parts/* | {reducer}",
        }
        ours = {
            name: f"mr-master -m '{mapper}' {options} -i {path}"
            for name, options in variants.items()
        }
        lines = (
            peers
            | ours
            | {f"{name} by sort": f"MR_SORTER=sort {line}" for name, line in ours.items()}
        )
        seconds = in_turns(lines)
        memory = {name: peak_memory(line)[0] for name, line in lines.items()}
        shell(f"mr-master -m '{mapper}' -i {path} > ~/sorted")
        mapping, reducing = (
            cpu_seconds(f"{c} > ~/out") for c in (f"{mapper} < {path}", f"{reducer} < ~/sorted")
        )
        best = min(seconds[name] for name in peers)
        for name in ours:
            own = [name, f"{name} by sort"]
            floor = (mapping + reducing * ("@" not in name)) / (os.cpu_count() or 1)
            timed = [cell for n in own for cell in (seconds[n], f"{best / seconds[n]:.1f}x")]
            row(
                name,
                *(seconds[n] for n in peers),
                *timed,
                floor,
                *(memory[n] for n in [*peers, *own]),
            )


def sorter() -> None:
    text, records, log = data("text", 200), data("records", 1000), data("log", 400)
    some, ascending, source = some_records(), sorted_records(), sysconfig.get_path("stdlib")
    visits = made("visits", f"{VISITS} {log}")
    shapes = {
        "random records": (some, ""),
        "words": (made("words", f"head -c 50000000 {text} | {WORDS}"), ""),
        "client, time and path": (visits, ""),
        "sorted": (ascending, ""),
        "reversed": (made("descending", f"sort -r {some}"), ""),
        "sorted, `-u`": (ascending, "-u"),
        "reversed, `-u`": (WORK / "descending", "-u"),
        "sorted, and 1,000 new lines": (
            made("appended", f"{{ cat {ascending}; tail -n 1000 {records}; }}"),
            "",
        ),
        "ascending numbers, `-n`": (made("numbers", "seq 10000000"), "-n"),
        "ascending numbers, `-rn`": (WORK / "numbers", "-rn"),
        "a shared prefix of 200 bytes": (
            made("prefixed", f"sed 's/^/{'p' * 200}/; 1000000q' {records}"),
            "",
        ),
        "ten different lines": (
            made("few", "seq 30000000 | mawk '{ print substr($0, length($0)) }'"),
            "",
        ),
        "Python's source": (made("source", f"find {source} -name '*.py' -exec mawk 1 {{}} +"), ""),
        "`-k3,3 -k2,2r`": (visits, "-k3,3 -k2,2r"),
        "`-t ' ' -k10,10n`": (log, "-t ' ' -k10,10n"),
    }
    sizes = made("sizes", f"""mawk '{{ print $10 / 100 substr("KMG", NR % 3 + 1, 1) }}' {log}""")
    paths = made("paths", f"mawk 'NR % 2 {{ print $7 $10 }}' {log}")
    shapes |= {f"sizes, `-{flag}`": (sizes, f"-{flag}") for flag in "ngh"}
    shapes |= {f"paths, `-{flag}`": (paths, f"-{flag}") for flag in "rufbV"}
    table("lines", "MB", "sort", "mr-shuffle", "ratio")
    for name, (path, keys) in shapes.items():
        tab = "" if "-t" in keys else "-t $'\\t'"
        lines = {"": f"sort {tab} {keys} {path}", "ours": f"mr-shuffle {keys} {path}"}
        theirs, ours = in_turns(lines, rounds=9).values()
        row(name, path.stat().st_size // 10**6, theirs, ours, f"{theirs / ours:.1f}x")


def overhead() -> None:
    small = made("small-log", f"head -n 700 {data('log', 100)}")
    lines = {
        "`python -c 'import click'`": "python3 -c 'import click'",
        "mr-pipe on 100 KB": f"mr-pipe {shlex.quote(TOP_PATHS)} < {small}",
        "a one-line job of mr-master": "echo a | mr-master -m cat -r cat",
        "a script that does nothing": "mr-pipe -f <(echo ':; :')",
    }
    table("command", "seconds")
    for name, seconds in in_turns(lines, rounds=21, compare=False).items():
        row(name, f"{seconds:.3f}")


def streaming() -> None:
    table("job", "mr-master", "mr-streaming", "ratio")
    for name, path, mapper, reducer in (
        ("word count", data("text", 200), WORDS, SUM),
        ("sort", data("records", 1000), "cat", "cat"),
    ):
        lines = {
            "master": f"mr-master -m '{mapper}' -r '{reducer}' -i {path} -o ~/parts/out",
            "streaming": f"mr-streaming -files words.awk,sum.awk -mapper '{mapper}' -reducer '{reducer}'"
            f" -input {path} -output ~/parts/out",
        }
        master, theirs = in_turns(lines).values()
        row(name, master, theirs, f"{theirs / master:.2f}x")


def growth() -> None:
    records = data("records", 1000)
    inputs = {
        100: made("tenth", f"head -n 1000000 {records}"),
        1000: records,
        10_000: made(
            "tenfold",
            f'for n in 0 1 2 3 4 5 6 7 8 9; do sed "s/^\\(....\\)./\\1$n/" {records}; done',
        ),
    }
    table(
        "MB", "after a rest", "back to back", "a copy", "a synced copy",
        "MiB: largest process", "master",
    )  # fmt: skip
    for megabytes, path in inputs.items():
        line, cache = f"exec mr-master -m cat -r cksum -R auto -i {path}", f"cat {path} > /dev/null"
        seconds = []
        for timed, rest in ((line, 10), (line, 0), (f"cat {path}", 0), (f"cat {path}; sync", 0)):
            # Apart, as each would push the others' input out of the page cache.
            seconds += in_turns({"": timed}, rounds=5, before=cache, rest=rest).values()
        row(megabytes, *seconds, *peak_memory(line)[1:])


if __name__ == "__main__":
    usual = [
        databases,
        pipe,
        typed,
        scripts,
        jobs,
        stores,
        nightly,
        cliffs,
        sorter,
        overhead,
        streaming,
    ]
    sections = {item.__name__: item for item in [*usual, growth, cluster]}
    if not sections.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    for section in sys.argv[1:] or list(sections)[: len(usual)]:
        sections[section]()
