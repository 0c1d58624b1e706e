"""A process that runs tasks for the worker: specs come in, progress and results go out.

It takes another spec only if the last left nothing behind. That saves a fork, and
the clearing of fresh memory for each sort.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, Union

from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import Error, Garbled
from unixmr.runtime.execution import Execution
from unixmr.runtime.protocol import Alive, TaskProgress
from unixmr.runtime.run_task import execute, workspace_for
from unixmr.runtime.sources.versioned_file import VersionedFile
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.pipes import keep_heap_warm
from unixmr.runtime.system.resources import adopt_orphans
from unixmr.runtime.system.threads import start_thread
from unixmr.runtime.task.process import CommandContext
from unixmr.runtime.task.setup_script import run_setup
from unixmr.runtime.task.stderr import StderrLog
from unixmr.runtime.task_result import Failure, TaskResult
from unixmr.runtime.task_spec import CutSpec, SetupSpec, TaskSpec
from unixmr.runtime.worker.launcher import LAST_WORD, TaskChannel

REPORT_SECONDS = 0.5


class TaskEnded(NamedTuple):
    result: TaskResult
    stays: bool


_SPECS: Codec[TaskSpec | CutSpec | SetupSpec] = Codec(
    Union[TaskSpec, CutSpec, SetupSpec], is_terse=True
)
_REPORTS: Codec[Alive | TaskProgress | TaskEnded] = Codec(Union[Alive, TaskProgress, TaskEnded])


def send_and_await(
    channel: TaskChannel,
    spec: TaskSpec | CutSpec | SetupSpec,
    on_progress: Callable[[TaskProgress], None],
) -> TaskEnded:
    """Sends a spec to a task process, and passes on its progress until the task ends."""
    with contextlib.suppress(ConnectionError):
        channel.socket.sendall(_SPECS.dumps(spec) + b"\n")
    with contextlib.suppress(ConnectionError):
        for text in channel.reader:
            if text.startswith(LAST_WORD):
                what = text.removeprefix(LAST_WORD).decode(errors="replace").strip()
                raise Error(f"the task's process {what}")
            with contextlib.suppress(Garbled):  # The process died while writing this line.
                report = _REPORTS.loads(text)
                if isinstance(report, TaskEnded):
                    return report
                if isinstance(report, TaskProgress):
                    on_progress(report)
    raise Error("the task's process ended without a word")


def warm_up() -> None:
    _SPECS.warm_up()
    _REPORTS.warm_up()


def serve_tasks(channel: socket.socket) -> None:
    _TaskProcess(channel).serve()


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _set_up(spec: SetupSpec) -> TaskResult:
    stderr = StderrLog()
    try:
        context = CommandContext(spec.setting.folder, spec.setting.variables, Children(), stderr)
        return TaskResult(run_setup(spec, context))
    except Exception as error:
        return TaskResult(Failure.of(error)._replace(last_words=stderr.last_lines()))


class _TaskProcess:
    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._lock = channel, threading.Lock()
        self._execution: Execution | None = None
        self._idle_timeout: float | None = None

    def serve(self) -> None:
        keep_heap_warm()
        VersionedFile.is_read_quickly = True
        sees_all_descendants = adopt_orphans()
        start_thread(self._watch)
        workspace = None
        with contextlib.suppress(ConnectionError):
            for text in self._channel.makefile("rb"):
                spec = _SPECS.loads(text)
                if isinstance(spec, SetupSpec):
                    result = _set_up(spec)
                elif isinstance(spec, CutSpec):
                    from unixmr.runtime.worker.stream_cutter import cut

                    result = cut(spec, self._send)
                else:
                    self._idle_timeout = spec.setting.plan.idle_timeout
                    workspace = workspace or workspace_for(spec)
                    result = execute(spec, workspace, on_start=self._begin)
                is_clean = sees_all_descendants and not _has_children()
                self._end(TaskEnded(result, is_clean and not isinstance(result.outcome, Failure)))

    def _begin(self, execution: Execution) -> None:
        with self._lock:
            self._execution = execution

    def _end(self, ending: TaskEnded) -> None:
        with self._lock:
            self._execution = None
            self._send(ending)
            if not ending.stays:
                os._exit(0)  # The launcher kills what is left, and the worker removes the files.

    def _send(self, report: Alive | TaskProgress | TaskEnded) -> None:
        try:
            self._channel.sendall(_REPORTS.dumps(report) + b"\n")
        except OSError:  # The worker is gone, and the launcher may be too, so kill our own group.
            os.killpg(0, signal.SIGKILL)

    def _watch(self) -> None:
        last, last_change = None, time.monotonic()
        while True:
            time.sleep(REPORT_SECONDS)
            with self._lock:
                if not (execution := self._execution):
                    continue
                state, progress = (id(execution), execution.activity()), execution.progress()
                self._send(progress if state != last or progress.stderr else Alive())
            if state != last:
                last, last_change = state, time.monotonic()
            limit = self._idle_timeout
            if limit and time.monotonic() - last_change > limit:
                error = Error(f"it neither read, wrote nor reported for {limit:g} s")
                self._end(TaskEnded(execution.failed(error), stays=False))
