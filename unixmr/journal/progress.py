"""The live display of a running job. Only this module imports rich."""

import sys

from rich.console import Console, Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from unixmr.journal.job_state import JobState, StageRecord
from unixmr.runtime.text import duration_text, listed, printable, size_text


class Progress:
    """Unlike rich's Live, this leaves the cursor above the display. What another program writes to
    the terminal, such as zcat's error, then pushes the display down and is not erased with it."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._began: dict[str, float] = {}
        self._estimates: dict[str, tuple[float, float]] = {}  # A fraction, and the expected end.

    def _draw(self, text: str) -> None:
        if not self._console.is_dumb_terminal:
            below = f"\n{text}\x1b[{len(text.splitlines())}A\r" if text else ""
            print(f"\r\x1b[J{below}", end="", file=sys.stderr, flush=True)

    def show(self, job_state: JobState, now: float) -> None:
        table = Table.grid(padding=(0, 1))
        for width in (7, None, 4, None):
            table.add_column(
                no_wrap=True, min_width=width, justify="right" if width == 4 else "left"
            )
        width = max(5, min(30, self._console.width - 58))
        for name, fraction, details in self._phases(job_state, now):
            table.add_row(
                name, ProgressBar(1, fraction, width), f"{int(fraction * 100)}%", Text(details)
            )
        lines = [Text(line, no_wrap=True, overflow="ellipsis") for line in _host_lines(job_state)]
        with self._console.capture() as drawn:
            self._console.print(Group(table, *lines), width=self._console.width - 1)
        self._draw(drawn.get().removesuffix("\n"))

    def _phases(self, job_state: JobState, now: float) -> list[tuple[str, float, str]]:
        for attempt in job_state.running.values():
            self._began.setdefault(attempt.start.kind, attempt.began)
        phases, size = [], 0
        for kind, stage in job_state.stages.items():
            if kind.startswith("map"):
                count = f"{len(stage.results)}/{len(stage.sizes)}{'' if stage.is_listed else '+'}"
                phases.append(self._phase(job_state, stage, count, stage.size, now))
                size = stage.total("map output bytes")
            if not kind.startswith("reduce"):
                continue
            parts, ready = len(stage.sizes), len(stage.gathered | stage.results.keys())
            phases.append(("shuffle", ready / max(parts, 1), f"{ready}/{parts}" if parts else ""))
            count = f"{len(stage.results)}/{parts}" if parts else ""
            phases.append(self._phase(job_state, stage, count, size, now))
            size = 0  # The input size of a later stage is not known.
        return phases

    def _phase(
        self, job_state: JobState, stage: StageRecord, count: str, size: int, now: float
    ) -> tuple[str, float, str]:
        kind, fraction, details = stage.kind, job_state.fraction(stage), [count]
        seconds = now - self._began.get(kind, now)
        if fraction > 0 and seconds > 0 and (fraction < 1 or not stage.is_listed):
            if size:
                details.append(f"{size_text(fraction * size / seconds)}/s")
            # An estimate is made when the fraction moves, and is withdrawn once it has run out.
            if self._estimates.get(kind, (0, 0))[0] != fraction:
                self._estimates[kind] = fraction, now + seconds * (1 - fraction) / fraction
            if stage.is_listed and (left := self._estimates[kind][1] - now) > 0:
                details.append(f"{duration_text(left)} left")
        return kind, fraction, "  ".join(details)

    def erase(self) -> None:
        self._draw("")


def _host_lines(job_state: JobState) -> list[str]:
    busy = {attempt.start.host for attempt in job_state.running.values()} & job_state.hosts.keys()
    words = [f"{len(busy)} of {len(job_state.hosts)} busy"]
    for state in ("connecting", "unreachable", "refused", "lost", "set aside", "missing"):
        if names := [name for name, host in job_state.hosts.items() if host.state == state]:
            words.append(f"{state}: {listed(names, 3)}")
    said = [attempt for attempt in job_state.running.values() if attempt.status][-1:]
    return [f"hosts   {'; '.join(words)}"] + [
        f"status  {attempt.start.kind} {attempt.start.task}: {printable(attempt.status, 200)}"
        for attempt in said
    ]
