"""Each pipeline of a script runs as a job. This merges their facts into the script's journal."""

import itertools
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from unixmr.journal import record_types as f


class ScriptJournal:
    def __init__(self, record: Callable[[f.Fact], None]) -> None:
        self._record, self._lock = record, threading.Lock()
        self._stages, self._attempts = Counter[str](), itertools.count(1)

    def _new_name(self, stage: str) -> str:
        self._stages[kind := re.sub("[0-9]", "", stage)] += 1
        return kind if self._stages[kind] == 1 else f"{kind}{self._stages[kind]}"

    def take(self, line: int, text: str, facts: Iterable[f.Fact]) -> None:
        """Stages and attempts get names that no other pipeline has. Any thread may call it."""
        names: dict[str, str] = {}
        attempts: dict[int, int] = defaultdict(self._attempts.__next__)
        for fact in facts:
            if isinstance(fact, f.JobBegan):
                with self._lock:
                    names = {stage: self._new_name(stage) for stage in fact.stages}
                    self._record(f.PipelineBegan(line, text, tuple(names.values())))
            elif isinstance(fact, f.JobEnded):
                self._record(f.PipelineEnded(next(iter(names.values())), fact.status))
            else:
                fields = fact._asdict()
                fields |= {"kind": names[fields["kind"]]} if "kind" in fields else {}
                fields |= {"attempt": attempts[fields["attempt"]]} if "attempt" in fields else {}
                self._record(type(fact)(**fields))
