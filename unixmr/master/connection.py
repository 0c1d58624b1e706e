"""The master's end of one worker."""

import itertools
import queue
from typing import Any

from unixmr.errors import DataError, Error
from unixmr.transports.hosts import HostSpec
from unixmr.wire.exchange import Unreachable
from unixmr.wire.link import Channel, Link, Message


class Connection:
    def __init__(self, spec: HostSpec, number: int, channel: Channel, forked: bool) -> None:
        self.spec, self.name, self.number, self.forked = spec, spec.name, number, forked
        self.link = Link(channel)
        self.facts: Message = {}  # What the worker has said of its host.
        self.news_sent = 0
        self.trouble: Exception | None = None
        self._questions: dict[int, queue.SimpleQueue[Message | None]] = {}
        self._ids = itertools.count()

    def ask(self, what: str, seconds: float | None = 600, **arguments: object) -> Any:
        """Waits for the answer, for the host's loss, or for `seconds`: a disk can hang."""
        id = next(self._ids)
        answer = self._questions.setdefault(id, queue.SimpleQueue())
        try:
            self.link.send({"op": "ask", "id": id, "what": what, "with": arguments})
            reply = None if self.link.closed else answer.get(timeout=seconds)
        except queue.Empty:
            raise Unreachable(f"it did not answer in {seconds:.0f} s") from None
        finally:
            del self._questions[id]
        if reply is None:
            raise Unreachable(str(self.trouble or "the connection closed"))
        if "error" in reply:
            raise (DataError if reply["fatal"] else Error)(reply["error"])
        return reply["value"]

    def take_reply(self, reply: Message) -> None:
        if answer := self._questions.get(reply["id"]):
            answer.put(reply)

    def close(self, trouble: Exception | None = None) -> None:
        self.trouble = self.trouble or trouble
        self.link.close()
        for answer in list(self._questions.values()):
            answer.put(None)
