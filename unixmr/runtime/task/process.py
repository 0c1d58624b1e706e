"""Runs a prepared command with a stream on its stdin, and judges how it ended."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import os
import select
import subprocess
import sys
import termios
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from unixmr.runtime.errors import CommandFailed, DataError
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.environment import locale_for
from unixmr.runtime.system.pipes import (
    CHUNK,
    LARGE_PIPE,
    enlarge,
    has_lost_its_reader,
    wait_until,
    write_all,
)
from unixmr.runtime.system.threads import Background
from unixmr.runtime.task.native_filters import filtered, native_filter_for
from unixmr.runtime.task.stderr import StderrLog
from unixmr.runtime.task_spec import Command, Step
from unixmr.runtime.text import quoted

SHORTEST_NAP, LONGEST_NAP = 0.0001, 0.002
SHORTER, LONGER = 0.7, 1.2  # What the next nap is multiplied by.
# Seconds to wait for children that outlive a command: usually, and if it has side outputs.
LINGER_SECONDS, FINISH_SECONDS = 0.2, 30.0


JQ_PROGRAM_FAILED = 5


class DeferredStatuses:
    """Exit statuses that one task cannot judge, since their meaning depends on the whole job."""

    has_matched = False  # Whether a grep that ends a command line has found anything.
    of_jq = 0  # jq goes on after an error, and exits with the status of its last value.
    matches = 0  # A bit for each grep, in their order, which is set if it has found anything.

    def note_a_match(self, step: Step, is_last: bool) -> None:
        if step.no_match:
            self.has_matched |= is_last
            self.matches |= 1 << step.finders_before


class CommandContext(NamedTuple):
    """What the user's commands run in."""

    folder: str
    variables: Mapping[str, str]
    children: Children
    stderr: StderrLog | None = None  # If None, commands write to our own stderr.
    ok_statuses: Collection[int] = ()
    statuses: DeferredStatuses | None = None  # If None, a failure of jq is raised at once.
    has_side_outputs: Callable[[], bool] = lambda: False
    stderr_file: int | None = None  # If set, commands write here instead of to our stderr.
    named_input: str = ""  # If the mapper names this input file, it must still read its stdin.
    greps_need_text: bool = False  # If True, input that grep might treat as binary is an error.

    def with_variables(self, variables: Mapping[str, str]) -> CommandContext:
        return self._replace(variables={**self.variables, **variables})


def run(
    command: Command, chunks: Iterable[bytes], context: CommandContext, stdout: int | None = None
) -> Iterator[bytes]:
    """Yields the command's output, unless it goes to `stdout`. Raises if the command fails."""
    steps = list(command.steps)
    if context.greps_need_text and (
        greps := [n for n, step in enumerate(steps) if step.is_given_a]
    ):
        before, steps = steps[: greps[-1]], steps[greps[-1] :]
        chunks = _only_text(run(command._replace(steps=before), chunks, context), context.variables)
    while steps and not context.named_input:
        native = native_filter_for(steps[0].argv, context.variables)
        if not native or (native.function == "grep_lines" and not steps[0].no_match):
            break
        step = steps.pop(0)
        program = partial(_run_processes, [step], context=context)
        noting = partial((context.statuses or DeferredStatuses()).note_a_match, step, not steps)
        chunks = filtered(native, chunks, program, noting)
    if steps:
        yield from _run_processes(steps, chunks, context, stdout)
    elif stdout is None:
        yield from chunks
    else:
        for chunk in chunks:
            write_all(stdout, chunk)


def _only_text(chunks: Iterable[bytes], variables: Mapping[str, str]) -> Iterator[bytes]:
    """Raises at anything that a plain grep might take for a binary file."""
    locale = locale_for("LC_CTYPE", variables)
    encoding = "latin-1" if locale in ("C", "POSIX") else locale.partition(".")[2] or "ascii"
    try:
        decoder = codecs.getincrementaldecoder(encoding)()
        for chunk in chunks:
            if b"\0" in chunk:
                raise UnicodeError
            if decoder.getstate()[0] or not chunk.isascii():
                decoder.decode(chunk)
            yield chunk
        decoder.decode(b"", True)
    except (UnicodeError, LookupError):
        raise DataError("grep's input is not text") from None


def _run_processes(
    steps: list[Step], chunks: Iterable[bytes], context: CommandContext, stdout: int | None = None
) -> Iterator[bytes]:
    pipeline = _Pipeline(context)
    try:
        pipeline.start(steps, stdout)
        yield from pipeline.pump(iter(chunks))
        pipeline.judge(steps)
    finally:
        pipeline.close()


def _outlived_reader(process: subprocess.Popen[bytes], pipe: int) -> bool:
    """Whether the pipe's reader left early. We hold the pipe open until the writer exits, so a
    reader that is gone by then cannot have seen the end of its input."""
    process.wait()
    gone = has_lost_its_reader(pipe)
    os.close(pipe)
    return gone


class _Naps:
    """Short sleeps that batch pipe I/O. Most scripts move 4 KB at a time, and waking for each costs
    more than sorting it. So we sleep about as long as the script needs to move half a pipe."""

    def __init__(self) -> None:
        self._seconds = SHORTEST_NAP
        self._written = self._read = 0

    def take(self, written: int, read: int) -> None:
        """Sleeps when there is nothing to move. The arguments are the total bytes so far."""
        if written + read < LARGE_PIPE + CHUNK:
            return
        moved = max(written - self._written, read - self._read)
        self._written, self._read = written, read
        factor = SHORTER if moved > LARGE_PIPE // 2 else LONGER
        self._seconds = min(max(SHORTEST_NAP / 2, self._seconds * factor), LONGEST_NAP)
        if self._seconds >= SHORTEST_NAP:
            time.sleep(self._seconds)


class _Pipeline:
    def __init__(self, context: CommandContext) -> None:
        self._context = context
        self._processes: list[subprocess.Popen[bytes]] = []
        self._left_early: list[Background[bool]] = []
        self._open: set[int] = set()
        self._poller = select.poll()
        self._stdin = self._stdout = self._stderr = -1
        self._written = 0
        self._watched_stdin: int | None = None  # Stdin's reading end, to count unread bytes.

    def _pipe(self) -> tuple[int, int]:
        ends = os.pipe()
        self._open.update(ends)
        return ends

    def _close(self, fd: int | None) -> None:
        if fd is not None and fd in self._open:
            self._open.remove(fd)
            with contextlib.suppress(KeyError):
                self._poller.unregister(fd)
            os.close(fd)

    def start(self, steps: list[Step], stdout: int | None) -> None:
        source, self._stdin = self._pipe()
        self._has_large_pipes = enlarge(source)
        if self._context.named_input:
            self._watched_stdin = os.dup(source)
        stderr = self._context.stderr_file
        if self._context.stderr:
            self._stderr, stderr = self._pipe()
        for step in steps[:-1]:
            following, target = self._pipe()
            self._spawn(step, source, target, stderr)
            self._open.remove(target)
            watch = partial(_outlived_reader, self._processes[-1], target)
            self._left_early.append(Background(watch))
            source = following
        if stdout is None:
            self._stdout, stdout = self._pipe()
            self._has_large_pipes &= enlarge(stdout)
        self._spawn(steps[-1], source, stdout, stderr)
        self._close(stdout)
        self._close(stderr)
        for fd in self._open:
            os.set_blocking(fd, False)
            self._poller.register(fd, select.POLLOUT if fd == self._stdin else select.POLLIN)

    def _spawn(self, step: Step, stdin: int, stdout: int, stderr: int | None) -> None:
        context = self._context
        try:
            process = context.children.start(
                step.argv, (stdin, stdout, stderr), context.folder, context.variables
            )
        except (FileNotFoundError, PermissionError) as error:
            needs = (
                ""
                if step.argv[0] in (step.name, f"./{step.name}")
                else f"needs {quoted(step.argv[0])}, which "
            )
            if isinstance(error, FileNotFoundError):
                raise CommandFailed(step.name, 127, needs + "was not found") from None
            raise CommandFailed(step.name, 126, needs + "is not executable") from None
        except OSError as error:
            raise CommandFailed(step.name, 126, f"could not start: {error.strerror}") from None
        self._processes.append(process)
        self._close(stdin)

    def pump(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        pending = memoryview(b"")
        naps, read = _Naps(), 0
        while self._stdin in self._open or self._stdout in self._open:
            has_caught_up = True
            # While we hold the reading end, we get no broken pipe, so poll for the exit.
            must_look = self._watched_stdin is not None and self._stdout not in self._open
            if must_look and self._processes[0].poll() is not None:
                self._close(self._stdin)
            for fd, _ in self._poller.poll(50 if must_look else None):
                if fd == self._stdin:
                    pending = pending or memoryview(next(filter(None, chunks), b""))
                    size = self._write(pending)
                    pending, self._written = pending[size:], self._written + size
                    has_caught_up &= bool(pending)  # If bytes are left over, the pipe is full.
                elif not (data := os.read(fd, CHUNK)):
                    self._close(fd)
                    has_caught_up = False
                elif fd == self._stdout:
                    read += len(data)
                    has_caught_up &= len(data) < CHUNK
                    yield data
                elif self._context.stderr:
                    self._context.stderr.feed(data)
                    has_caught_up = False
            if has_caught_up and self._has_large_pipes:
                naps.take(self._written, read)
        self._drain_stderr()

    def _write(self, data: memoryview) -> int:
        try:
            if data:
                return os.write(self._stdin, data)
        except BlockingIOError:
            return 0
        except BrokenPipeError:  # It has read all it wants.
            pass
        self._close(self._stdin)
        return 0

    def _drain_stderr(self) -> None:
        """Reads until soon after the commands end, as an orphan may hold stderr open for ever."""
        deadline = None
        while self._context.stderr and self._stderr in self._open:
            if deadline is None and all(process.poll() is not None for process in self._processes):
                # A child such as >(gzip > x.gz) may still be writing a result.
                patience = FINISH_SECONDS if self._context.has_side_outputs() else LINGER_SECONDS
                deadline = time.monotonic() + patience
            if deadline and time.monotonic() > deadline:
                break
            if wait_until(self._stderr, select.POLLIN, 0.05):
                if data := os.read(self._stderr, CHUNK):
                    self._context.stderr.feed(data)
                else:
                    self._close(self._stderr)
        if self._context.stderr:
            self._context.stderr.end_line()

    def judge(self, steps: list[Step]) -> None:
        context = self._context
        excused = [*(watcher.result() for watcher in self._left_early), False]
        for step, process, reader_left in zip(steps, self._processes, excused):
            status = process.wait()
            if context.statuses and (not status or (reader_left and status != step.no_match)):
                context.statuses.note_a_match(step, step is steps[-1])
            if context.statuses and self._has_only_met_bad_values(step, status):
                context.statuses.of_jq = status
            elif status and not (reader_left or status in (step.no_match, *context.ok_statuses)):
                if context.stderr and b"No such file" in context.stderr.last_lines():
                    self._require_reading()
                raise CommandFailed(step.name, status)
        self._require_reading()

    def _has_only_met_bad_values(self, step: Step, status: int) -> bool:
        """Whether jq failed only on a value. Newer jqs give that status for invalid JSON too."""
        stderr = self._context.stderr
        is_jq = os.path.basename(step.argv[0]) == "jq" or step.name == "jq"
        if (
            not is_jq
            or status != JQ_PROGRAM_FAILED
            or status in self._context.ok_statuses
            or not stderr
        ):
            return False
        last = stderr.last_lines().rpartition(b"\n")[2]
        return last.startswith(b"jq: error (at ")

    def _require_reading(self) -> None:
        if self._watched_stdin is None or not self._written:
            return
        unread = fcntl.ioctl(self._watched_stdin, termios.FIONREAD, bytes(4))
        if int.from_bytes(unread, sys.byteorder) == self._written:
            raise DataError(
                f"the mapper names {self._context.named_input} and leaves its stdin unread, so it"
                " would count the whole file for each split; make it read stdin"
            )

    def close(self) -> None:
        for process in self._processes:
            # Kill it before closing the pipes, or it would take that for the end of its input.
            self._context.children.kill(process)
        for fd in list(self._open):
            self._close(fd)
        if self._watched_stdin is not None:
            os.close(self._watched_stdin)
