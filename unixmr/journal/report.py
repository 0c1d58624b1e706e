"""--report: a job as JSON, or as one HTML page that needs nothing else."""

import heapq
import html
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence

from unixmr.journal.job_state import AttemptRecord, JobState
from unixmr.journal.json_report import report_of
from unixmr.journal.record_types import JobEnded
from unixmr.journal.summary import PIPELINE_HEADS, advice_lines, pipeline_rows
from unixmr.runtime.system.disk import replacing
from unixmr.runtime.text import (
    counted,
    duration_text,
    host_text,
    printable,
    printable_lines,
    size_text,
)

WIDTH, MARGIN = 1000, 120
MAX_BARS = 250


def write_report(path: str, state: JobState) -> None:
    is_json = path.lower().endswith(".json")
    text = json.dumps(report_of(state), indent=1) if is_json else "\n".join(_page(state))
    with replacing(path) as draft, open(draft, "w", encoding="utf-8") as file:
        print(text, file=file)


def _text(value: object, limit: int = 200) -> str:
    return html.escape(printable(str(value), limit))


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]], numbers_from: int) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        kinds = ["" if n < numbers_from else ' class="number"' for n in range(len(cells))]
        return "<tr>" + "".join(
            f"<{tag}{k}>{_text(c)}</{tag}>" for k, c in zip(kinds, cells, strict=True)
        )

    return "\n".join(
        ["<table>", row("th", heads), *(row("td", cells) for cells in rows), "</table>"]
    )


def _page(state: JobState) -> Iterator[str]:
    job, ending = state.job, state.ending or JobEnded("running")
    with open(os.path.join(os.path.dirname(__file__), "report.css")) as file:
        style = file.read()
    yield '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width">'
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    yield f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    yield f"<title>unixmr job {_text(job.id)}</title>\n<style>\n{style}</style>"
    status = _text(ending.status)
    yield f'<h1>Job <span class="{status}">{status}</span> after {duration_text(state.seconds)}</h1>'
    yield f'<p class="faint">{_text(job.id)} in {_text(job.folder)}</p>'
    yield f"<pre>{_text(job.command, 2000)}</pre>"
    if ending.message:
        yield f'<pre class="problem">{html.escape(printable_lines(ending.message))}</pre>'
    for name, host in state.hosts.items():
        if host.state in ("missing", "lost", "refused", "unreachable"):
            verdict = (
                "is left out of the result" if host.state == "missing" else f"was {host.state}"
            )
            why = f": {_text(host.why, 400)}" if host.why else ""
            yield f'<p class="failed">{_text(host_text(name))} {verdict}{why}</p>'
    yield from (f"<p>{_text(line, 400)}</p>" for line in advice_lines(state))
    if rows := pipeline_rows(state):
        yield "<h2>Pipelines</h2>\n" + _table(PIPELINE_HEADS, rows, len(PIPELINE_HEADS))
    yield f"<h2>Attempts by host ({len(state.attempts):,})</h2>"
    legend = {
        "map": "map",
        "reduce": "reduce",
        "bad": "failed or lost",
        "stopped": "overtaken or stopped",
    }
    yield (
        "<p>"
        + " &nbsp; ".join(f'<span class="{k}">&#9632;</span> {v}' for k, v in legend.items())
        + "</p>"
    )
    yield from _timeline(state)
    yield '<div class="columns">\n<div>\n<h2>Part sizes</h2>'
    yield from _part_sizes(state)
    yield "<h2>Hottest keys</h2>"
    keys = [(key, size_text(size), f"{share:.1%}") for key, size, share in ending.hot_keys]
    yield (
        _table(["key", "bytes, from a sample", "share"], keys, 1)
        if keys
        else "<p>No key stands out.</p>"
    )
    yield "<h2>Hosts</h2>"
    used = state.attempts_by_host()
    hosts = [
        (name, h.state, h.sorter or "", h.slots or "", len(used[name]))
        for name, h in state.hosts.items()
    ]
    yield _table(["host", "state", "sorter", "slots", "attempts"], hosts, 3)
    yield "</div>\n<div>\n<h2>Counters</h2>"
    counters = [
        (g, name, f"{n:,}") for g, values in state.counters().items() for name, n in values.items()
    ]
    yield _table(["group", "name", "value"], counters, 2)
    yield "</div>\n</div>\n</html>"


def _lanes(attempts: list[AttemptRecord]) -> list[list[AttemptRecord]]:
    """Attempts that overlap in time go on different lanes."""
    lanes: list[list[AttemptRecord]] = []
    free: list[tuple[float, int]] = []
    for attempt in attempts:
        if not free or free[0][0] > attempt.began:
            heapq.heappush(free, (-1, len(lanes)))
            lanes.append([])
        lanes[free[0][1]].append(attempt)
        heapq.heapreplace(free, (attempt.ended or attempt.began, free[0][1]))
    return lanes or [[]]


def _timeline(state: JobState) -> Iterator[str]:
    lanes = {host: _lanes(attempts) for host, attempts in state.attempts_by_host().items()}
    lane_height = max(2.0, min(18.0, 600 / max(1, sum(map(len, lanes.values())))))
    heights = {
        host: max(16, len(host_lanes) * lane_height + 6) for host, host_lanes in lanes.items()
    }
    bottom, seconds = sum(heights.values()), max(state.seconds, 0.001)
    scale = (WIDTH - MARGIN - 20) / seconds
    yield f'<svg viewBox="0 0 {WIDTH} {bottom + 22:.0f}" role="img" aria-label="Attempts by host over time">'
    power = 10 ** math.floor(math.log10(seconds / 2))
    step = next(power * factor for factor in (0.5, 1, 2, 5) if seconds / (power * factor) <= 10)
    for tick in range(int(seconds / step) + 1):
        x = f"{MARGIN + tick * step * scale:.1f}"
        yield f'<line x1="{x}" x2="{x}" y2="{bottom:.0f}"/>'
        yield f'<text x="{x}" y="{bottom + 15:.0f}" text-anchor="middle">{tick * step:g} s</text>'
    top = 0.0
    for host, host_lanes in lanes.items():
        yield f'<text y="{top + heights[host] / 2 + 2:.0f}">{_text(host_text(host), 16)}</text>'
        for number, lane in enumerate(host_lanes):
            # Draw unsuccessful attempts last, so that they show among thousands of narrow bars.
            for attempt in sorted(lane, key=lambda attempt: attempt.outcome != "done"):
                yield _bar(attempt, scale, top + number * lane_height, lane_height)
        top += heights[host]
    yield "</svg>"


def _bar(attempt: AttemptRecord, scale: float, top: float, height: float) -> str:
    start, outcome, seconds = attempt.start, attempt.outcome, attempt.seconds
    style = "bad" if outcome in ("failed", "lost", "timeout") else "stopped"
    if outcome == "done":
        style = "map" if start.kind.startswith("map") else "reduce"
    width = seconds * scale
    width = width - 1 if width > 4 else max(width, 0.3 if outcome == "done" else 2)
    title = f"{start.kind} {start.task}: {attempt.message or outcome}, {duration_text(seconds)}"
    return (
        f'<rect class="{style}" x="{MARGIN + attempt.began * scale:.1f}" y="{top:.1f}" width="{width:.1f}"'
        f' height="{height * 0.85:.1f}"><title>{_text(title)}</title></rect>'
    )


def _part_sizes(state: JobState) -> Iterator[str]:
    results = sorted((result.task, result.part.size) for result in state.results if result.part)
    if not results:
        yield "<p>No part was committed.</p>"
        return
    sizes = sorted(size for _, size in results)
    extent = ", ".join(
        f"{n} {size_text(s)}"
        for n, s in [
            ("smallest", sizes[0]),
            ("median", sizes[len(sizes) // 2]),
            ("largest", sizes[-1]),
        ]
    )
    yield f'<p class="faint">{counted(len(sizes), "part")}: {extent}</p>'
    together = -(-len(results) // MAX_BARS)
    bars = [
        max(results[at : at + together], key=lambda r: r[1])
        for at in range(0, len(results), together)
    ]
    width = min(40, 500 / len(bars))
    yield '<svg viewBox="0 0 500 100" role="img" aria-label="Part sizes">'
    for number, (index, size) in enumerate(bars):
        height = max(0.5, 100 * size / max(sizes[-1], 1))
        yield (
            f'<rect class="reduce" x="{number * width:.1f}" y="{100 - height:.1f}" width="{width * 0.85:.1f}"'
            f' height="{height:.1f}"><title>part {index}: {size_text(size)}</title></rect>'
        )
    yield "</svg>"
