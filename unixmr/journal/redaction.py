"""Keeps the values of a job's variables out of its journal and report, even in scripts' output."""

import os
import re
from collections.abc import Callable, Mapping
from functools import partial

from unixmr.journal import record_types as f

SHORTEST = 4  # A shorter value would match too much unrelated text.


def _with_paths(fact: f.ResultAccepted, change: Callable[[str], str]) -> f.ResultAccepted:
    return fact._replace(
        dependencies={change(key): version for key, version in fact.dependencies.items()},
        missed=list(map(change, fact.missed)),
        listed={change(folder): list(map(change, names)) for folder, names in fact.listed.items()},
    )


class Redactor:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._names = {value: name for name, value in variables.items() if len(value) >= SHORTEST}
        self._pattern = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))

    def _text(self, text: str) -> str:
        return re.sub(self._pattern, lambda value: f"${self._names[value[0]]}", text)

    def _bytes(self, text: bytes) -> bytes:
        return os.fsencode(self._text(os.fsdecode(text)))

    def _path(self, path: str) -> str:
        return re.sub(self._pattern, lambda value: f"\0{self._names[value[0]]}\0", path)

    def restored(self, fact: f.ResultAccepted) -> f.ResultAccepted:
        """Puts the variables' current values back into the paths that `redacted` changed."""
        values = {name: value for value, name in self._names.items()}
        restore = partial(re.sub, "\0(.*?)\0", lambda name: values.get(name[1], ""))
        return _with_paths(fact, restore) if values else fact

    def redacted(self, fact: f.Fact) -> f.Fact:
        if not self._names:
            return fact
        match fact:
            case f.AttemptStderr(_, text):
                return fact._replace(text=self._bytes(text))
            case f.AttemptProgress(_, _, status):
                return fact._replace(status=self._text(status))
            case f.AttemptOver(_, _, str(message)) | f.RunMissed(_, message):
                return fact._replace(message=self._text(message))
            case f.HostChanged(_, _, str(why)):
                return fact._replace(why=self._text(why))
            case f.PartsCut(_, cuts) if any(self._bytes(cut) != cut for cut in cuts):
                return fact._replace(cuts=(), are_withheld=True)
            case f.ResultAccepted():
                counters = {
                    self._text(group): {self._text(name): n for name, n in values.items()}
                    for group, values in fact.counters.items()
                }
                skipped = tuple(bad._replace(text=self._bytes(bad.text)) for bad in fact.skipped)
                # --resume would publish the altered records, so no input may match this result.
                identity = fact.identity if skipped == fact.skipped else "redacted"
                fact = fact._replace(counters=counters, skipped=skipped, identity=identity)
                return _with_paths(fact, self._path)
            case f.JobEnded(_, _, message, hot_keys):
                keys = tuple(hot._replace(key=self._text(hot.key)) for hot in hot_keys)
                return fact._replace(message=message and self._text(message), hot_keys=keys)
        return fact
