"""Takes a running job's facts to its journal, its state and the user's terminal."""

import contextlib
import os
import stat
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from unixmr.journal.job_state import JobState
from unixmr.journal.journal import Journal
from unixmr.journal.record_types import AttemptProgress, AttemptStderr, Fact, Relayed, Timed
from unixmr.journal.redaction import Redactor
from unixmr.journal.shown_stderr import ShownStderr
from unixmr.journal.summary import (
    advice_on_serial,
    event_line,
    seconds_alone,
    summary_lines,
    what_is_kept,
)
from unixmr.plan.job import SerialCommand
from unixmr.runtime.text import counted, printable_lines

if TYPE_CHECKING:
    from unixmr.journal.progress import Progress

QUIET_START = 0.3  # A job that ends within these seconds never loads the display.
STDERR_BUDGET = 32 << 20


class Recorder:
    def __init__(self, program: str, verbosity: int, journal: Journal, redactor: Redactor) -> None:
        self._redactor = redactor
        self._program, self._verbosity, self._journal = program, verbosity, journal
        self.state = JobState()
        self._began, self._lock = time.monotonic(), threading.RLock()
        self._watched = verbosity >= 0 and os.isatty(2)
        self._may_draw = self._watched
        self._progress: Progress | None = None
        self._stderr_left = STDERR_BUDGET
        self._progress_kept: dict[int, float] = {}
        self._shown_stderr = ShownStderr()
        self._stderr: dict[int, bytes] = {}  # Held for attempts that may yet be accepted.

    def now(self) -> float:
        return time.monotonic() - self._began

    def record(self, fact: Fact) -> None:
        with self._lock:
            timed = Timed(round(self.now(), 3), fact := self._redactor.redacted(fact))
            if self._is_worth_keeping(timed):
                self._journal.write(timed)
            self.state.add(timed)
            if self._verbosity > 0 and (line := event_line(fact, self.state)):
                self.say(f"[{timed.at:.2f}] {line}")

    def _is_worth_keeping(self, timed: Timed) -> bool:
        """Journals progress less often as an attempt ages, since a task may report for days."""
        now, fact = timed
        if not isinstance(fact, AttemptProgress):
            return not (isinstance(fact, Relayed) and self.state.relayed)
        age = now - self.state.attempts[fact.attempt].began
        if now - self._progress_kept.get(fact.attempt, 0) < age / 20:
            return False
        self._progress_kept[fact.attempt] = now
        return True

    def record_stderr(self, attempt: int, text: bytes, failed: bool = False) -> None:
        """Once STDERR_BUDGET is used up, only the end of a failed attempt's stderr is journaled."""
        if text and self._verbosity >= 0:
            self._stderr[attempt] = self._stderr.get(attempt, b"") + text
        if text and (self._stderr_left > 0 or failed):
            text = text if self._stderr_left > 0 else text[-4000:]
            self._stderr_left -= len(text)
            self.record(AttemptStderr(attempt, text))

    def show_stderr(self, attempt: int) -> None:
        for line in self._shown_stderr.news_in(self._stderr.pop(attempt, b"")):
            self._print(line)

    def forget_stderr(self, attempt: int) -> None:
        self._stderr.pop(attempt, None)

    def count_the_rest_of_stderr(self) -> None:
        if count := self._shown_stderr.not_shown:
            where = "" if self._journal.trouble else f": mr-status {self.state.job.id} --logs"
            self.say(f"tasks wrote {counted(count, 'more line')} to stderr{where}")

    def say(self, text: str) -> None:
        self._print(printable_lines(f"{self._program}: {text}"))

    def _print(self, line: str) -> None:
        with self._lock, contextlib.suppress(OSError):  # The job goes on if its terminal is gone.
            if self._progress:
                self._progress.erase()
            print(line, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        if self._verbosity >= 0:
            self.say(f"warning: {text}")

    def refresh(self) -> None:
        if not self._may_draw or self.now() < QUIET_START:
            return
        with self._lock, contextlib.suppress(OSError):
            if self._may_draw and _is_in_foreground():
                from unixmr.journal.progress import Progress

                self._progress = self._progress or Progress()
                self._progress.show(self.state, self.now())

    def make_way_for_results(self) -> None:
        """Stops the progress display if results may reach this terminal, also through a pipe."""
        if os.isatty(1) or _stdout_has_a_reader():
            self.stop_drawing()

    def stop_drawing(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            progress, self._progress, self._may_draw = self._progress, None, False
            if progress:
                progress.erase()

    def say_what_is_kept(self, can_resume: bool) -> None:
        """Tells the user, after Ctrl-C, which finished tasks can be reused."""
        if self._verbosity >= 0:
            self.say(f"interrupted; {what_is_kept(self.state, can_resume)}")

    def summarize(self, on_a_new_line: bool, serial: Mapping[str, Sequence[SerialCommand]]) -> None:
        if shows_a_summary(self._verbosity, bool(self.state.job.output)):
            if on_a_new_line:
                with contextlib.suppress(OSError):
                    print(file=sys.stderr)
            lines, alone = list(summary_lines(self.state)), seconds_alone(self.state)
            for stage, commands in serial.items():
                lines += (
                    f"  {line}"
                    for line in advice_on_serial(commands, alone[stage], self.state.seconds)
                )
            self.say("\n".join(lines))


def shows_a_summary(verbosity: int, has_folder: bool) -> bool:
    """There is no summary if stdout is a pipe, since a pager may be using the screen."""
    is_piped = not has_folder and _stdout_has_a_reader()
    return verbosity > 0 or (verbosity == 0 and os.isatty(2) and not is_piped)


def _stdout_has_a_reader() -> bool:
    mode = os.fstat(1).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:  # It is not our controlling terminal.
        return True
