"""Job properties: their old and new names, and which of them cannot be honoured."""

import os
import re
from collections.abc import Iterable

from unixmr.errors import UsageError
from unixmr.records.order import Key
from unixmr.text import quoted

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
    "fs.default.name": "fs.defaultFS",
}

_HONOURED = r"""(?x)
    stream\.(map\.(input|output)|reduce\.(input|output))\.field\.separator
  | stream\.num\.(map|reduce)\.output\.key\.fields | stream\.non\.zero\.exit\.is\.failure
  | mapreduce\.job\.(output\.key\.comparator|partitioner)\.class
  | stream\.(jobLog_|memory\.limit|tmpdir|joindelay\.milli|minRecWrittenToEnableSkip_)
"""
_CHANGES_THE_RESULT = r"""(?x)
    stream\..* | (mapred|mapreduce)\..*\.class | textinputformat\.record\.delimiter
  | mapred\.output\.value\.groupfn\..* | .*linerecordreader.*maxlength | aggregat(e|or)\..*
  | mapred\.((map|reduce)\.)?child\.env | mapreduce\.(map|reduce)\.env(\..*)?
  | (mapred|mapreduce\.job)\.cache\.(files|archives) | tmp(files|archives|jars)
  | mapred\.(input|output)\.dir | mapreduce\.(in|out)put\.file(in|out)putformat\.(in|out)putdir
  | mapreduce\.output\.lazyoutputformat\..* | io\.compression\.codecs
"""
_HARMLESS = {  # Values that say what happens anyway.
    r"stream\.(map|reduce)\.(input|output)": "text",
    r"stream\.map\.input\.ignoreKey": "true",
    r"stream\.stderr\.reporter\.prefix": "reporter:",
    r"textinputformat\.record\.delimiter": "",
}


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
        return self.values.get(name, default)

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

    def separator(self, name: str) -> int:
        data = os.fsencode(self.text(name, "\t"))
        if len(data) != 1 or data in b"\r\n":
            raise UsageError(
                f"{name} is supported only as one byte, not as {quoted(self.text(name))}"
            )
        return data[0]

    def keys(self, name: str) -> tuple[Key, ...]:
        """From options such as `-k2,2nr -k1.3`, or `-n -r` for keys that have no flags of their own."""
        keys, everywhere = [], ""
        position = r"([0-9]{1,6})(?:\.([0-9]{1,6}))?([nr]*)"
        for word in re.sub(r"-k\s+", "-k", self.text(name)).split():
            if re.fullmatch("-[nr]+", word):
                everywhere += word
                continue
            match = re.fullmatch(f"-k{position}(?:,{position})?", word)
            first, first_char, flags, last, last_char, more = (
                match.groups("") if match else [""] * 6
            )
            if not int(first or 0) or not int(first_char or 1) or 0 < int(last or 0) < int(first):
                raise UsageError(f"{name}: cannot use {quoted(word)}; write -kF[.C][,G[.C]][n][r]")
            keys.append(
                (
                    Key(int(first), int(first_char or 1), int(last or 0), int(last_char or 0)),
                    flags + more,
                )
            )
        return tuple(
            key._replace(numeric="n" in (flags or everywhere), reverse="r" in (flags or everywhere))
            for key, flags in keys or [(Key(), "")] * bool(everywhere)
        )

    def variables(self) -> dict[str, str]:
        return {re.sub("[^0-9A-Za-z]", "_", name): value for name, value in self.values.items()}
