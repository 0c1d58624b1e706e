"""Whole pipelines, nightly jobs, and awkward shapes of work."""

import shlex

from measure import (
    WORK,
    data,
    in_turns,
    machine_cpu_seconds,
    made,
    peak_memory,
    row,
    shell,
    sorted_records,
    table,
)

TOP_WORDS = r"tr -cs A-Za-z '\n' | tr A-Z a-z | sort | uniq -c | sort -rn | head -n 100"
TOP_PATHS = "cut -d' ' -f7 | sort | uniq -c | sort -rn | head -n 20"
VISITORS = "awk '{print $7, $1}' | sort -u | cut -d' ' -f1 | sort | uniq -c | sort -rn | head"


def _compare(name: str, theirs: str, ours: str, before: str = "") -> None:
    baseline, own = in_turns({"theirs": theirs, "ours": ours}, before=before).values()
    row(name, baseline, own, f"{baseline / own:.1f}x")


def pipe() -> None:
    text, log = data("text", 100), data("log", 400)
    table("line", "bash", "mr-pipe", "ratio")
    for name, path, line in (
        ("top words", text, TOP_WORDS),
        ("top paths", log, TOP_PATHS),
        ("distinct visitors a path", log, VISITORS),
        ("five largest", log, "sort -k10,10nr | head -n 5"),
        ("a grep that leaves little", log, "grep ' 404 ' | cut -d' ' -f1 | sort -u | wc -l"),
    ):
        _compare(name, f"{{ {line}; }} < {path}", f"mr-pipe {shlex.quote(line)} < {path}")


def scripts() -> None:
    log = data("log", 400)
    small = made("small-log", f"head -n 700 {data('log', 100)}")
    table("script", "bash", "`mr-pipe -f`", "ratio")
    for name, text in (
        ("a report of five pipelines on 400 MB", f"""top() {{ cut -d' ' -f$1 {log} | sort | uniq -c | sort -rn | head; }}
            for field in 1 7 9; do top $field; done; echo "$(grep -c ' 404 ' {log}) not found"
            awk '{{ s += $10 }} END {{ print s }}' {log}"""),
        ("3,000 turns of a loop on 100 KB", f"for n in $(seq 3000); do cut -c$n {small} | sort -u; done"),
    ):  # fmt: skip
        (WORK / "script.sh").write_text(text)
        _compare(name, "bash ~/script.sh", "mr-pipe -f ~/script.sh")


def nightly() -> None:
    if not (WORK / "month").exists():
        shell(f"""rm -rf ~/making; mkdir ~/making; split -n l/30 -d {data("log", 400)} ~/making/log.
            gzip ~/making/log.0[1-9] ~/making/log.[12]?; mv ~/making ~/month""")
    full = "mr-master -m statuses.py -r @sum -i ~/month"
    kept, new_day = f"{full} --incremental", "python3 inputs.py log 13 $RANDOM > ~/month/today"
    table("night", "full run", "`--incremental`", "ratio")
    lines = {"full": full, "kept": kept}
    plain, first = in_turns(lines, rounds=5, before="mr-status --clear").values()
    row("the first", plain, first, f"{plain / first:.2f}x")
    _compare("one new day", full, kept, before=new_day)
    shell("mr-status --clear")


def _mere_copying() -> None:
    """Work that leaves sort(1) little else to do."""
    records = data("records", 1000)
    shell(f"rm -rf ~/tiny; mkdir ~/tiny; head -n 400000 {records} | split -l 20 -a 4 - ~/tiny/")
    ordered = sorted_records()
    long = made("long", f"head -c 200000000 {records} | tr -d '\\n' | fold -b -w 1000000")
    halves = " ".join(str(made(f"half-{n}", f"sed -n {n}~2p {ordered}")) for n in (1, 2))
    for name, theirs, ours in (
        ("20,000 files of 2 KB, sorted", "cat ~/tiny/* | sort", "mr-master -i ~/tiny"),
        ("300 MB in order, through mr-master", f"sort {ordered}", f"mr-master -i {ordered}"),
        ("lines of 1 MB, through mr-shuffle", f"sort {long}", f"mr-shuffle {long}"),
        ("two text files, with `--merge`", f"sort -m {halves}", f"mr-shuffle -m {halves}"),
    ):
        _compare(name, theirs, ours)


def cliffs() -> None:
    text, slow = data("text", 100), "'while read -r x; do sleep 0.5; echo $x; done'"
    shell(f"rm -rf ~/small; mkdir ~/small; head -c 8000000 {text} | split -C 4000 -a 4 - ~/small/")
    table("shape", "plain", "unixmr", "ratio")
    _compare(
        "2,000 small files and a Python mapper, with `--pack`",
        "cat ~/small/* | python3 words.py | sort | mawk -f sum.awk",
        "mr-master --pack -m words.py -r @sum -i ~/small",
    )
    _compare(
        "8 lines of half a second each, with `mr-map -j 8`",
        f"seq 8 | bash -c {slow}",
        f"seq 8 | mr-map -j 8 {slow}",
    )
    _mere_copying()
    some = made("four", f"head -n 40000 {data('records', 1000)}")
    few, many = (
        machine_cpu_seconds(f"mr-master -m cat -r cat -s {4_000_000 // n} -R {n} -i {some} > ~/out")
        for n in (60, 600)
    )
    table("measure", "result")
    row("CPU seconds for 4 MB in 60 maps and 60 reducers; in 600 and 600", f"{few:.1f}; {many:.1f}")
    huge = made("huge", r"{ head -c 200000000 /dev/zero | tr '\0' a; echo; }")
    _, task, master = peak_memory(f"exec mr-master -m cat -r cat -i {huge}")
    row("MiB for one line of 200 MB: in the task; in the master", f"{task}; {master}")
