"""Job properties: their old and new names, and which of them cannot be honoured."""

import re
from collections.abc import Iterable

from unixmr.runtime.errors import UsageError
from unixmr.runtime.records.keys import Key
from unixmr.runtime.text import quoted

MAX_NESTING = 20
MAX_VALUE = 1 << 20

NEW_NAMES = {
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "mapred.map.tasks": "mapreduce.job.maps",
    "mapred.job.name": "mapreduce.job.name",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.partitioner.class": "mapreduce.job.partitioner.class",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
    "mapred.map.max.attempts": "mapreduce.map.maxattempts",
    "mapred.reduce.max.attempts": "mapreduce.reduce.maxattempts",
    "mapred.task.timeout": "mapreduce.task.timeout",
    "mapred.map.tasks.speculative.execution": "mapreduce.map.speculative",
    "mapred.reduce.tasks.speculative.execution": "mapreduce.reduce.speculative",
    "mapred.min.split.size": "mapreduce.input.fileinputformat.split.minsize",
    "mapred.input.dir.recursive": "mapreduce.input.fileinputformat.input.dir.recursive",
    "fs.default.name": "fs.defaultFS",
}

_HONOURED = r"""(?x)
    stream\.(map\.(input|output)|reduce\.(input|output))\.field\.separator
  | stream\.num\.(map|reduce)\.output\.key\.fields | stream\.non\.zero\.exit\.is\.failure
  | mapreduce\.job\.(output\.key\.comparator|partitioner)\.class
  | stream\.(jobconf\.truncate\.limit|jobLog_)
  | stream\.(memory\.limit|tmpdir|joindelay\.milli|minRecWrittenToEnableSkip_)
"""
_CHANGES_THE_RESULT = r"""(?x)
    stream\..* | (mapred|mapreduce)\..*\.class | textinputformat\.record\.delimiter
  | mapred\.output\.value\.groupfn\..* | .*linerecordreader.*maxlength | aggregat(e|or)\..*
  | mapred\.((map|reduce)\.)?child\.env | mapreduce\.(map|reduce)\.env(\..*)?
  | (mapred|mapreduce\.job)\.cache\.(files|archives) | tmp(files|archives|jars)
  | mapred\.(input|output)\.dir | mapreduce\.(in|out)put\.file(in|out)putformat\.(in|out)putdir
  | mapreduce\.output\.lazyoutputformat\..* | io\.compression\.codecs
"""
_HARMLESS = {  # These values are accepted, because they match what we do anyway.
    r"stream\.(map|reduce)\.(input|output)": "text",
    r"stream\.map\.input\.ignoreKey": "true",
    r"stream\.stderr\.reporter\.prefix": "reporter:",
    r"textinputformat\.record\.delimiter": "",
}


def _key(spec: str, default_flags: str, name: str) -> Key:
    position = r"([0-9]{1,6})(?:\.([0-9]{1,6}))?([nr]*)"
    if match := re.fullmatch(f"-k{position}(?:,{position})?", spec):
        flags = match[3] + (match[6] or "") or default_flags
        span = int(match[1]), int(match[2] or 1), int(match[4] or 0), int(match[5] or 0)
        key = Key(*span, numeric="n" in flags, reverse="r" in flags, strict="n" in flags)
        if key.first and key.first_char and not 0 < key.last < key.first:
            return key
    raise UsageError(f"{name}: cannot use {quoted(spec)}; write -kF[.C][,G[.C]][n][r]")


class Properties:
    def __init__(self, settings: Iterable[str]) -> None:
        self.values: dict[str, str] = {}
        for setting in settings:
            name, equals, value = setting.partition("=")
            name = name.strip()
            if not equals or not name:
                raise UsageError(f"the property {quoted(setting)} is not NAME=VALUE")
            harmless = any(
                re.fullmatch(names, name) and value == usual for names, usual in _HARMLESS.items()
            )
            new = NEW_NAMES.get(name, name)
            if (
                re.fullmatch(_CHANGES_THE_RESULT, new)
                and not re.fullmatch(_HONOURED, new)
                and not harmless
            ):
                raise UsageError(
                    f"the property {quoted(setting)} is not supported, and could change the result"
                )
            self.values |= {name: value, new: value}

    def text(self, name: str, default: str = "") -> str:
        """The value with each ${NAME} expanded. As in Hadoop, an empty value counts as unset."""
        value = self.values.get(name) or default
        for _ in range(MAX_NESTING):
            value = re.sub(
                r"\$\{([^}$ ]+)\}",
                lambda other: self.values.get(other[1], other[0]),
                value[:MAX_VALUE],
            )
        return value

    def number(self, name: str, default: int, least: int = 0) -> int:
        value = self.text(name, str(default)).strip()
        if not re.fullmatch("[0-9]{1,18}", value) or int(value) < least:
            raise UsageError(f"{name} must be a whole number from {least} up, not {quoted(value)}")
        return int(value)

    def flag(self, name: str, default: bool) -> bool:
        value = self.text(name, str(default)).strip().lower()
        if value not in ("true", "false"):
            raise UsageError(f"{name} must be true or false, not {quoted(value)}")
        return value == "true"

    def separator(self, name: str) -> str:
        if set(value := self.text(name, "\t")) & set("\r\n"):
            raise UsageError(f"{name} is not supported with a line end in it")
        return value

    def keys(self, name: str) -> tuple[Key, ...]:
        """Parses options such as `-k2,2nr -k1.3`. A lone -n or -r applies to keys without flags."""
        words = re.sub(r"-k\s+", "-k", self.text(name)).split()
        everywhere = "".join(word for word in words if word in ("-n", "-r", "-nr"))
        specs = [word for word in words if not re.fullmatch("-[nr]+", word)]  # Hadoop skips -rn.
        if everywhere and not specs:
            specs = ["-k1"]
        return tuple(_key(spec, everywhere, name) for spec in specs)

    def variables(self) -> dict[str, str]:
        return {re.sub("[^0-9A-Za-z]", "_", name): self.text(name) for name in self.values}
