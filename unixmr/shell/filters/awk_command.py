"""An awk command's words, and the same command with another program."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from unixmr.runtime.graph import LINES_BEFORE
from unixmr.shell.filters.awk import check_program
from unixmr.shell.filters.awk_parser import Node, parse
from unixmr.shell.filters.simple_command import SimpleCommand
from unixmr.shell.filters.splittability import NotSplittable, options_in, text_of

_ARGUMENTS_WITH_A_TARGET = {"length": 1, "sub": 3, "gsub": 3, "gensub": 4}
_PLACE_OF_THE_PATTERN = {"sub": 0, "gsub": 0, "gensub": 0, "~": 1, "!~": 1, "match": 1, "split": 2}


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
                raise NotSplittable("its options are not known to allow that")
            del rest[:count]
        operands = rest if programs else rest[1:]
        source = "\n".join(programs or rest[:1])
        files = [word for word in operands if not re.match(r"\w+=", word)]
        if files and "-" in files[1:]:  # NR == FNR then tells a table from the input.
            raise NotSplittable("it reads other files before its input")
        if files != operands:
            with_them = [*settings, *set(operands) - set(files)]
            try:
                check_program(source, with_them)
            except NotSplittable as refusal:
                refusal.in_a_stream = None
                raise
            raise NotSplittable("it sets variables between files")
        return cls(options, settings, source, files)

    def line(self, command: SimpleCommand, source: str) -> str:
        """A command line that runs `source` on stdin."""
        return " ".join([*command.settings, shlex.join([command.program, *self.options, source])])

    def for_later_splits(self, source: str) -> str:
        """Rewrites the program so that NR and FNR also count the lines before its split."""
        program = parse(source)
        uses = [node for node in program.main.walk() if node == Node("name", "FNR")]
        start = f'BEGIN {{ NR = ENVIRON["{LINES_BEFORE}"] + 0 }}\n'
        return start + program.rewritten((node, "NR") for node in uses)

    def require_one_count(self) -> None:
        """FNR starts anew with each file, and the maps see the files as one stream."""
        if len(self.files) > 1 and re.search(r"\bFNR\b", self.source):
            raise NotSplittable("it counts the lines of each file with FNR")

    def narrowed(self, name: str) -> "tuple[list[str], AwkCommand] | None":
        """A command that keeps only the fields that the program uses, and the awk for those lines.

        The first runs in the C library, and saves awk from splitting, where most of its time goes.
        """
        program = parse(self.source)
        rules = [program.main, *(body for _, body in program.functions.values())]
        numbers = [node.children[0] for top in rules for node in top.walk() if node.kind == "field"]
        are_plain = all(re.fullmatch("[1-9][0-9]?", number.text) for number in numbers)
        has_others = any(
            node.kind == "field" for top in (program.begin, program.end) for node in top.walk()
        )
        splits_otherwise = re.search(
            r"\b(FS|FPAT|FIELDWIDTHS)\b", " ".join([self.source, *self.settings])
        )
        if not numbers or not are_plain or has_others or splits_otherwise:
            return None
        if any(map(_uses_the_whole_line, [program.begin, program.end, *rules])):
            return None
        separator = dict(pairwise(self.options)).get("-F", " ").replace(r"\t", "\t")
        used = sorted({int(number.text) for number in numbers})
        if separator == " ":
            picking = [name, f"{{ print {', '.join(f'${number}' for number in used)} }}"]
        elif re.fullmatch(r"[\t,;:|/=]", separator):
            used = sorted({1, *used})  # cut prints a line without the separator as it is.
            picking = ["cut", "-d", separator, "-f", ",".join(map(str, used))]
        else:
            return None
        source = program.rewritten(
            (number, str(used.index(int(number.text)) + 1)) for number in numbers
        )
        return picking, self._replace(source=source)


def _uses_the_whole_line(node: Node) -> bool:
    """Whether it uses $0 implicitly, as a bare regex, `print` or NF does."""
    kind, text, children = node
    if kind in ("regex", "getline") or node == Node("name", "NF"):
        return True
    if kind == "print" and not children[1:]:
        return True
    if kind == "call" and len(children) < _ARGUMENTS_WITH_A_TARGET.get(text, 0):
        return True
    pattern = _PLACE_OF_THE_PATTERN.get(text) if kind in ("binary", "call") else None
    children = tuple(
        child for at, child in enumerate(children) if at != pattern or child.kind != "regex"
    )
    return any(map(_uses_the_whole_line, children))
