"""A task's stderr: its start and its end are kept, and reporter: lines are counted."""

import re

from unixmr.runtime.file_access_watcher.preload import LOADERS_COMPLAINT
from unixmr.runtime.task_result import Counters

KEPT = 32 << 10
MAX_COUNTERS = 1000
OVERFLOW = ("unixmr", "reports to counters past the limit")


def add_counters(total: Counters, more: Counters) -> None:
    for group, values in more.items():
        sums = total.setdefault(group, {})
        for name, value in values.items():
            sums[name] = sums.get(name, 0) + value


class CounterNames:
    """The first MAX_COUNTERS names that come. All later ones are counted together."""

    def __init__(self) -> None:
        self._names = {OVERFLOW}

    def admits(self, group: str, name: str) -> bool:
        if len(self._names) <= MAX_COUNTERS:
            self._names.add((group, name))
        return (group, name) in self._names

    def capped(self, counters: Counters) -> Counters:
        kept: Counters = {}
        for group, values in counters.items():
            for name, value in values.items():
                if self.admits(group, name):
                    add_counters(kept, {group: {name: value}})
                else:
                    add_counters(kept, {OVERFLOW[0]: {OVERFLOW[1]: 1}})
        return kept


class StderrLog:
    def __init__(self) -> None:
        self.counters: Counters = {}
        self.status = ""
        self.reports = 0
        self._names = CounterNames()
        self._size = self._head_taken = 0
        self._head = self._tail = self._unfinished = b""

    def feed(self, data: bytes) -> None:
        data = self._unfinished + data
        end = data.rfind(b"\n") + 1 or (len(data) if len(data) > KEPT else 0)
        text, self._unfinished = data[:end], data[end:]
        if b"reporter:" in text:
            text = re.sub(rb"(?<![^\r\n])reporter:(counter|status):(.*?)\r?\n", self._report, text)
        if b"ld.so" in text:
            text = re.sub(LOADERS_COMPLAINT, b"", text)
        self._head += text[: KEPT - len(self._head)]
        self._tail = (self._tail + text)[-KEPT:]
        self._size += len(text)

    def end_line(self) -> None:
        if self._unfinished:
            self.feed(b"\n")

    def _report(self, line: "re.Match[bytes]") -> bytes:
        text = line[2][:1000].decode(errors="replace")
        self.reports += 1
        if line[1] == b"status":
            self.status = text
            return b""
        match = re.fullmatch(r"([^,]*),([^,]*),([-+]?[0-9]{1,40})", text.strip())
        if not match:
            return line[0]
        group, name, amount = match.groups()
        add_counters(self.counters, self._names.capped({group: {name: int(amount)}}))
        return b""

    def take_news(self) -> bytes:
        """The bytes added since the last call to the part that is kept of stderr's start."""
        added = self._head[self._head_taken :]
        self._head_taken += len(added)
        return added

    def take_rest(self) -> bytes:
        """All that is kept and was not taken yet."""
        self.end_line()
        beyond = self._size - len(self._head)
        gap = b"\n[%d bytes left out]\n" % (beyond - KEPT) if beyond > KEPT else b""
        return self.take_news() + gap + (self._tail[-beyond:] if beyond else b"")

    def last_lines(self) -> bytes:
        self.end_line()
        return b"\n".join(self._tail[-4000:].rstrip().split(b"\n")[-12:])
