"""The master's end of one worker."""

import contextlib
import itertools
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar

from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import Error, Unreachable
from unixmr.runtime.net.link import Channel, Link
from unixmr.runtime.protocol import TO_MASTER, TO_WORKER, Ask, HostInfo, Open, Reply, Stop, ToWorker
from unixmr.runtime.system.threads import Background, Future
from unixmr.runtime.worker.requests import QUESTIONS, Prepared, Question, codec_of_answer
from unixmr.transports.hosts import HostSpec

T = TypeVar("T")

USUAL_SECONDS = 600


class Connection:
    def __init__(self, spec: HostSpec, number: int, channel: Channel, forked: bool) -> None:
        self.spec, self.name, self.number, self.forked = spec, spec.name, number, forked
        self.link = Link(channel, TO_WORKER, TO_MASTER)
        self.trouble: Exception | None = None
        self._waiting: dict[int, Future[Reply]] = {}
        self._ids = itertools.count(1)

    def open(self, order: Open) -> HostInfo:
        return self._request(0, order, Codec(HostInfo), USUAL_SECONDS)

    def ask(self, question: Question[T], seconds: float = USUAL_SECONDS) -> T:
        """Waits for the answer, for the host's loss, or for `seconds`: a disk can hang."""
        ask = Ask(next(self._ids), QUESTIONS.to_json(question))
        return self._request(ask.id, ask, codec_of_answer(question), seconds)

    def _request(self, id: int, message: ToWorker, answers: Codec[T], seconds: float) -> T:
        waiting = self._waiting[id] = Future[Reply]()
        try:
            self.link.send(message)
            if self.link.closed:
                raise self._loss()
            if not waiting.wait(seconds):
                raise Unreachable(f"it did not answer in {seconds:.0f} s")
        finally:
            del self._waiting[id]
        reply = waiting.result()
        if reply.failure:
            raise reply.failure.as_error()
        return answers.from_json(reply.answer)

    def _loss(self) -> Unreachable:
        return Unreachable(str(self.trouble or "the connection closed"))

    def take_reply(self, reply: Reply) -> None:
        if waiting := self._waiting.get(reply.id):
            waiting.set_result(reply)

    def dismiss(self, trouble: Exception) -> None:
        """Tells the worker to stop. It cleans up, and then closes the link."""
        self.trouble = trouble
        self.link.send(Stop(keep_runs=False))

    def close(self, trouble: Exception | None = None) -> None:
        self.trouble = self.trouble or trouble
        self.link.close()
        for waiting in list(self._waiting.values()):
            waiting.set_error(self._loss())


class Readiness(NamedTuple):
    """What a host brings to the job."""

    slots: int = 0
    prepared: Prepared = Prepared([], {}, frozenset(), {})
    sees_drafts: bool = False  # Whether it can write into the sink's own folder.
    problems: tuple[str, ...] = ()  # Messages about files or secrets that differ on this host.


class LiveHost(NamedTuple):
    """A host that is up."""

    connection: Connection
    info: HostInfo
    readiness: Readiness

    @property
    def name(self) -> str:
        return self.connection.name

    @property
    def spec(self) -> HostSpec:
        return self.connection.spec

    @property
    def takes_any_task(self) -> bool:
        return bool(self.readiness.slots) and self.spec.reduce is not False


def ask_all(members: Iterable[LiveHost], ask: Callable[[Connection], T]) -> dict[str, T]:
    """Asks all hosts in parallel, and returns the answers of those that did not fail."""
    asked = {member.name: Background(partial(ask, member.connection)) for member in members}
    answers = {}
    for name, answer in asked.items():
        with contextlib.suppress(Error):
            answers[name] = answer.result()
    return answers
