"""The worker: obeys the master's messages, and cleans up when the master ends or falls silent."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from unixmr.runtime import protocol as p
from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import unexpected
from unixmr.runtime.net.channels import PipeChannel
from unixmr.runtime.net.link import Frame, Link
from unixmr.runtime.system import resources
from unixmr.runtime.system.disk import remove
from unixmr.runtime.system.pipes import keep_heap_warm
from unixmr.runtime.system.signals import see_children_end
from unixmr.runtime.system.threads import start_thread
from unixmr.runtime.task_result import Failure
from unixmr.runtime.worker.attempt import HostAttempt
from unixmr.runtime.worker.launcher import Launcher
from unixmr.runtime.worker.requests import QUESTIONS, Prepare, Prepared, codec_of_answer
from unixmr.runtime.worker.session import Session
from unixmr.runtime.worker.task_process import serve_tasks, warm_up


def _complain(error: BaseException) -> None:
    """The master shows this as the reason why the host was lost."""
    print(f"unixmr's worker: {unexpected(error)}", file=sys.stderr, flush=True)


def serve_on_stdio(patience: float | None, temporary_bundle: str | None = None) -> NoReturn:
    """`patience` is how long to wait for the master's first word."""
    source, target = os.dup(0), os.dup(1)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    try:
        see_children_end()
        resources.fit_into_address_limit()
        Worker(source, target, patience).run()
    except BaseException as error:
        _complain(error)
    finally:
        if temporary_bundle:
            remove(temporary_bundle)
        os._exit(0)


def _warm_up_messages() -> None:
    """Prepares the message codecs while the worker waits for the master's first message."""
    import unixmr.runtime.worker.preparation  # noqa: F401

    for codec in (p.TO_WORKER, p.TO_MASTER):
        codec.warm_up()
    Codec(Prepare).warm_up()
    Codec(Prepared).warm_up()


class Worker:
    def __init__(self, source: int, target: int, patience: float | None) -> None:
        warm_up()
        self._launcher = Launcher(serve_tasks, close_in_child=[source, target])
        resources.raise_descriptor_limit()
        keep_heap_warm()
        self._link = Link(PipeChannel(source, target), p.TO_MASTER, p.TO_WORKER)
        self._ending: queue.SimpleQueue[bool] = queue.SimpleQueue()  # Whether to keep the runs.
        self._timeout = patience
        self._attempts: dict[int, HostAttempt] = {}
        self._session: Session | None = None

    def run(self) -> None:
        _warm_up_messages()
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: self._ending.put(True))
        start_thread(self._end_after, lambda: self._link.read(self._obey, self._take_frame))
        start_thread(self._end_after, self._launcher.wait_for_end)
        keep_runs = self._beat_until_the_end()
        self._link.close()  # Close first, or the tasks that we kill would be reported as failed.
        self._launcher.close()
        if self._session and keep_runs is None:
            self._session.leave_all()
        elif self._session:
            self._session.close(bool(keep_runs))

    def _end_after(self, wait: Callable[[], object]) -> None:
        try:
            wait()
        except Exception as error:
            _complain(error)
        finally:
            self._ending.put(True)

    def _beat_until_the_end(self) -> bool | None:
        """Returns whether to keep the runs, or None if the master has fallen silent."""
        while not self._timeout or time.monotonic() - self._link.heard < self._timeout:
            with contextlib.suppress(queue.Empty):
                return self._ending.get(timeout=min((self._timeout or 5) / 5, 0.5))
            self._link.send(p.Alive())
        return None

    def _take_frame(self, frame: Frame) -> None:
        if self._session:
            self._session.network.tunnels.receive(frame)

    def _obey(self, message: p.ToWorker) -> None:
        session = self._session
        if isinstance(message, p.Stop):
            self._ending.put(message.keep_runs)
        elif isinstance(message, p.Open):
            self._open(message)
        elif isinstance(message, p.Alive) or not session:
            pass
        elif isinstance(message, p.Ask):
            start_thread(self._reply, session, message)
        elif isinstance(message, p.ShuffleUpdates):
            for item in message.items:
                session.learn(item)
        elif isinstance(message, p.StartAttempt):
            self._attempts[message.attempt] = HostAttempt(session)
            start_thread(self._run_attempt, message)
        elif isinstance(message, p.KillAttempt):
            if attempt := self._attempts.get(message.attempt):
                attempt.kill()
            start_thread(session.drop_run, message.name)
        elif isinstance(message, p.ConnectBackFailed):
            session.network.call_ended(message.call)
        else:
            session.fetcher.handle(message)

    def _open(self, order: p.Open) -> None:
        self._timeout = order.timeout
        try:
            self._session = Session(order, self._launcher, self._link.send, self._link.send_frame)
            self._link.send(p.Reply(0, Codec[p.HostInfo](p.HostInfo).to_json(self._session.info)))
        except Exception as error:
            self._link.send(p.Reply(0, failure=Failure.of(error)))

    def _reply(self, session: Session, ask: p.Ask) -> None:
        try:
            if session.setting and session.setting.nice:  # Some answers read whole files.
                resources.lower_threads_priority()
            question = QUESTIONS.from_json(ask.question)
            reply = p.Reply(ask.id, codec_of_answer(question).to_json(question.answer(session)))
        except Exception as error:
            reply = p.Reply(ask.id, failure=Failure.of(error))
        self._link.send(reply)

    def _run_attempt(self, start: p.StartAttempt) -> None:
        with self._attempts[start.attempt] as attempt:
            self._link.send(p.AttemptEnded(start.attempt, attempt.run(start)))
        del self._attempts[start.attempt]
