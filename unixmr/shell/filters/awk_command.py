"""An awk command's words, and the same command with another program."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from unixmr.runtime.graph import LINES_BEFORE
from unixmr.shell.filters.awk import check_program
from unixmr.shell.filters.awk_parser import Node, parse
from unixmr.shell.filters.refusals import NotAdmitted, options_in, text_of
from unixmr.shell.filters.simple_command import SimpleCommand


class AwkCommand(NamedTuple):
    options: list[str]  # Those of -F and -v, as words.
    settings: list[str]  # Each NAME=VALUE of -v.
    source: str
    files: list[str]

    @classmethod
    def of(cls, words: Sequence[str]) -> "AwkCommand":
        options, settings, programs, rest = [], [], [], list(words)
        while rest and rest[0].startswith("-"):  # awk's options end at its first operand.
            count = 2 if len(rest[0]) == 2 else 1
            for name, value in options_in(rest[:count], "F:v:f:")[0]:
                if name == "-f":
                    programs.append(text_of(value))
                else:
                    options += [name, value]
                    settings += [value] if name == "-v" else []
            if rest[0] in ("-", "--"):
                raise NotAdmitted("its options are not known to allow that")
            del rest[:count]
        operands = rest if programs else rest[1:]
        source = "\n".join(programs or rest[:1])
        files = [word for word in operands if not re.match(r"\w+=", word)]
        if files and "-" in files[1:]:  # NR == FNR then tells a table from the input.
            raise NotAdmitted("it reads other files before its input")
        if files != operands:
            with_them = [*settings, *set(operands) - set(files)]
            try:
                check_program(source, with_them)
            except NotAdmitted as refusal:
                refusal.in_a_stream = None
                raise
            raise NotAdmitted("it sets variables between files")
        return cls(options, settings, source, files)

    def line(self, command: SimpleCommand, source: str) -> str:
        """A command line that runs `source` on stdin."""
        return " ".join([*command.settings, shlex.join([command.program, *self.options, source])])

    def for_later_splits(self, source: str) -> str:
        """The program with NR as it would be after the lines before its split."""
        program = parse(source)
        own = [node for node in program.main.walk() if node == Node("name", "FNR")]
        start = f'BEGIN {{ NR = ENVIRON["{LINES_BEFORE}"] + 0 }}\n'
        return start + program.rewritten((node, "NR") for node in own)

    def require_one_count(self) -> None:
        """FNR starts anew with each file, and the maps see the files as one stream."""
        if len(self.files) > 1 and re.search(r"\bFNR\b", self.source):
            raise NotAdmitted("it counts the lines of each file with FNR")
