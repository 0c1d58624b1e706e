"""mr-pipe beside DuckDB, ClickHouse and Polars, and beside bash as the input grows."""

import shlex
import sys
from pathlib import Path

from chart import draw
from measure import WORK, data, in_turns, made, peak_memory, row, shell, table

TOP = "sort | uniq -c | sort -rn | head"
TAB = r"-t$'\t'"
ENGINES = ("DuckDB", "ClickHouse", "Polars")
WHOLE_LINE = "|"  # No input has this separator.
AS_JSON = r"""{ printf "{\"n\":%d,\"client\":\"%s\",\"path\":\"%s\",\"sent\":[%d,%d]}\n", NR, $1, $7, $9, $10 }"""


def _log(megabytes: int) -> Path:
    """Copies of one log, whose clients differ from copy to copy."""
    copies = f'for n in $(seq {megabytes // 100}); do sed "s/^2001/$n/" {data("log", 100)}; done'
    return made(f"logs-{megabytes}", copies)


def _visits(megabytes: int) -> Path:
    return made(f"visits-{megabytes}", f"cut -d' ' -f1,7 {_log(megabytes)}")


def _tables(megabytes: int) -> list[Path]:
    """Two tables of about that size together, with keys in no order. Most keys are in both."""
    rows = megabytes * 20_000
    return [
        made(
            f"{name}-{megabytes}",
            f"""seq {rows} | mawk '{{ printf "k%09d\\t{name} %d\\n", $1 * {step} % {keys}, $1 }}'""",
        )
        for name, step, keys in (("left", 7919, rows + 1), ("right", 104729, rows * 5 // 4 + 1))
    ]


def _join(left: Path, right: Path) -> str:
    return f"join {TAB} <(sort {TAB} -k1,1 {left}) <(sort {TAB} -k1,1 {right})"


def _sources(path: Path, separator: str, columns: int) -> list[str]:
    """A file as a table of strings named c1, c2 and so on, for each engine."""
    names = [f"c{n}" for n in range(1, columns + 1)]
    kind = {"\t": "TSVRaw", WHOLE_LINE: "LineAsString", " ": "LineAsString"}[separator]
    structure = ", ".join(f"{name} String" for name in names[: 1 if separator == " " else None])
    return [
        f"read_csv('{path}', delim='{separator}', header=false, quote='', auto_detect=false,"
        f" columns={dict.fromkeys(names, 'VARCHAR')})",
        f"file('{path}', '{kind}', '{structure}')",
        f"pl.scan_csv('{path}', separator={separator!r}, has_header=False, quote_char=None,"
        f" infer_schema=False, new_columns={names})",
    ]


def _top(key: str, source: str) -> str:
    return f"SELECT {key} AS k, count(*) AS n FROM {source} GROUP BY k ORDER BY n DESC LIMIT 10"


def _top_field(log: Path, field: int, only_404: bool = False) -> list[str]:
    duck, click, polars = _sources(log, " ", 10)
    if only_404:
        duck, click = f"{duck} WHERE c9 = '404'", f"{click} WHERE c1 LIKE '% 404 %'"
        polars += ".filter(pl.col('c9') == '404')"
    return [
        _top(f"c{field}", duck),
        _top(f"splitByChar(' ', c1, {field + 1})[{field}]", click),
        f"{polars}.group_by('c{field}').len().top_k(10, by='len')",
    ]


def _questions() -> dict[str, tuple[str, list[str]]]:
    """Each has its line, and its query for each engine."""
    log, visits, (left, right) = _log(1000), _visits(400), _tables(200)
    events = made("events", f"mawk {shlex.quote(AS_JSON)} {_log(400)}")
    records, lines = data("records", 1000), _sources(visits, WHOLE_LINE, 1)
    ordered = _sources(records, WHOLE_LINE, 1)
    lefts, rights = (_sources(item, "\t", 2) for item in (left, right))
    return {
        "top paths": (f"cut -d' ' -f7 {log} | {TOP}", _top_field(log, 7)),
        "top clients": (f"awk '{{print $1}}' {log} | {TOP}", _top_field(log, 1)),
        "top missing paths": (
            f"grep ' 404 ' {log} | cut -d' ' -f7 | {TOP}",
            _top_field(log, 7, only_404=True),
        ),
        "top clients in JSON": (
            f"jq -r .client {events} | {TOP}",
            [
                _top("client", f"read_ndjson('{events}', columns={{'client': 'VARCHAR'}})"),
                _top("client", f"file('{events}', 'JSONEachRow', 'client String')"),
                f"pl.scan_ndjson('{events}', schema={{'client': pl.String}})"
                ".group_by('client').len().top_k(10, by='len')",
            ],
        ),
        "sort": (
            f"sort {records}",
            [
                *(f"SELECT c1 FROM {item} ORDER BY c1" for item in ordered[:2]),
                f"{ordered[2]}.sort('c1')",
            ],
        ),
        "join": (
            _join(left, right),
            [
                *(
                    f"SELECT c1, a.c2, b.c2 FROM {a} AS a JOIN {b} AS b USING (c1) ORDER BY 1, 2, 3"
                    for a, b in zip(lefts[:2], rights[:2], strict=True)
                ),
                f"{lefts[2]}.join({rights[2]}, on='c1').sort(pl.all())",
            ],
        ),
        "duplicates": (
            f"awk '!seen[$0]++' {visits}",
            [
                *(
                    f"SELECT c1 FROM (SELECT c1, row_number() OVER () AS n FROM {item}) GROUP BY c1 ORDER BY min(n)"
                    for item in lines[:2]
                ),
                f"{lines[2]}.unique(maintain_order=True, keep='first')",
            ],
        ),
    }


def databases() -> None:
    speedups = {}
    table("question", "bash", *ENGINES, "mr-pipe", "ratio to the fastest")
    for name, (line, queries) in _questions().items():
        ours = f"mr-pipe {shlex.quote(line)}"
        bash = in_turns({"bash": line, "ours": ours}, rounds=1)["bash"]
        peers = {
            engine: f"python3 query.py {engine} {shlex.quote(query)}"
            for engine, query in zip(ENGINES, queries, strict=True)
        }
        if len({shell(f"{item} | wc -l") for item in (ours, *peers.values())}) > 1:
            sys.exit(f"the engines disagree on {name}")
        *theirs, own = in_turns({**peers, "ours": ours}, rounds=5, compare=False).values()
        row(name, bash, *theirs, own, f"{min(theirs) / own:.1f}x")
        speedups[f"{name} ({ENGINES[theirs.index(min(theirs))]})"] = min(theirs) / own
    title = "mr-pipe's speed against the fastest of DuckDB, ClickHouse and Polars"
    (WORK / "speed.svg").write_text(draw(title, speedups))


def typed() -> None:
    table("line", "MB", "bash", "mr-pipe", "ratio", "MiB: bash", "mr-pipe")
    for megabytes in (200, 2000):
        log, tables, visits = _log(megabytes), _tables(megabytes), _visits(megabytes)
        for name, paths, line in (
            ("join", tables, _join(*tables)),
            ("duplicates", [visits], f"awk '!seen[$0]++' {visits}"),
            ("sums", [log], f"awk '{{ s[$7] += $10 }} END {{ for (k in s) print k, s[k] }}' {log}"),
            ("shuffle", [log], f"shuf {log}"),
        ):
            lines = {"bash": line, "ours": f"mr-pipe {shlex.quote(line)}"}
            rounds = 3 if megabytes < 1000 else 1
            bash, ours = in_turns(lines, rounds, compare=name != "shuffle").values()
            size = sum(path.stat().st_size for path in paths) // 10**6
            row(
                name,
                size,
                bash,
                ours,
                f"{bash / ours:.1f}x",
                *(peak_memory(item)[0] for item in lines.values()),
            )
