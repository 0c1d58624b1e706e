"""Running scripts as people save them: no run bit, no #! line, CRLF, a BOM."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from unixmr.errors import UsageError
from unixmr.stages import syntax
from unixmr.system.disk import TempFolder, write_file
from unixmr.text import quoted

BOM = b"\xef\xbb\xbf"
INTERPRETERS = {
    ".sh": ["sh"], ".bash": ["bash"], ".zsh": ["zsh"], ".py": ["python3"], ".pl": ["perl"],
    ".awk": ["awk", "-f"], ".sed": ["sed", "-f"], ".rb": ["ruby"], ".r": ["Rscript"],
    ".js": ["node"], ".php": ["php"], ".lua": ["lua"], ".jq": ["jq", "-r", "-f"],
}  # fmt: skip
GREPS = {"grep", "egrep", "fgrep", "zgrep"}
SHELLS = {"sh", "bash", "dash", "ksh"}
LARGEST_SCRIPT = 16 << 20


class Step(NamedTuple):
    """One process of a pipeline."""

    argv: list[str]
    name: str
    is_grep: bool = False


class Command(NamedTuple):
    """A command line, made ready to run in one folder of one host."""

    line: str
    steps: list[Step]
    missing: list[str]  # Programs that it needs and this host lacks.

    @classmethod
    def from_json(cls, data: list[Any]) -> "Command":
        return cls(data[0], [Step(*step) for step in data[1]], data[2])


def ending(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def first_line(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.readline(4096).removeprefix(BOM).rstrip()


def is_script(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    return ending(path) in INTERPRETERS or first_line(path).startswith(b"#!")


def names_own_file(program: str, folder: str, search_path: str | None) -> bool:
    """Whether a program's name means the file of that name here. As in the shell, a file
    called `sort` does not stand in for sort, but map.sh needs no ./ in front."""
    if program in syntax.BUILT_INS or not os.path.isfile(os.path.join(folder, program)):
        return False
    return (
        "/" in program
        or ending(program) in INTERPRETERS
        or not shutil.which(program, path=search_path)
    )


class Resolver:
    """Prepares command lines. `moved` maps names in a line to where those files are on this host."""

    def __init__(
        self, folder: str, variables: Mapping[str, str], temp: TempFolder, moved: Mapping[str, str]
    ) -> None:
        self._folder, self._temp, self._moved = folder, temp, moved
        self._search_path = variables.get("PATH", os.defpath)

    def command(self, line: str) -> Command:
        line = line.strip()
        steps, missing = [], []
        for stage in syntax.parse(line):
            replacements = [self._words_for(word) for word in stage.words]
            programs = [
                (word.text, words)
                for word, words in zip(stage.words, replacements, strict=True)
                if word.role == "program" and word.text not in syntax.BUILT_INS
            ]
            name = (not stage.compound and programs and programs[0][0]) or line[
                stage.start : stage.end
            ]
            roles = {word.role for word in stage.words}
            is_grep = os.path.basename(name) in GREPS and not roles & {"input", "output"}
            direct = not stage.compound and roles <= {"program", "argument"} and all(replacements)
            if direct and stage.words[0].text not in syntax.BUILT_INS:
                argv = [word for words in replacements for word in words]
            else:
                argv = ["/bin/sh", "-c", self._rewritten(line, stage, replacements)]
            if not stage.compound and "assignment" not in roles:
                missing += [name for _, words in programs for name in self._lacking(words)]
            steps.append(Step(argv, name.strip(), is_grep))
        return Command(line, steps, missing)

    @staticmethod
    def _rewritten(line: str, stage: syntax.Stage, replacements: list[list[str]]) -> str:
        text, at = "", stage.start
        for word, words in zip(stage.words, replacements, strict=True):
            if words and words != [word.text]:
                text, at = text + line[at : word.start] + shlex.join(words), word.end
        return text + line[at : stage.end]

    def _words_for(self, word: syntax.Word) -> list[str]:
        """What to run in a word's place; nothing if only the shell can tell."""
        if word.text is None:
            return []
        if word.role in ("output", "assignment"):
            return [word.text]
        name = self._moved.get(word.text, word.text)
        path = os.path.join(self._folder, name)
        if word.role == "program":
            own = names_own_file(name, self._folder, self._search_path)
            return (
                self._launcher(name if "/" in name else f"./{name}")
                if own
                else [self._python(name)]
            )
        if ending(name) in INTERPRETERS.keys() - {".py"} and is_script(path):
            return [self._clean_copy(path) or name]
        return [name]

    def _launcher(self, name: str) -> list[str]:
        path = os.path.join(self._folder, name)
        head = first_line(path) if os.access(path, os.R_OK) else b"\0"
        if head.startswith(b"#!"):
            program, *argument = os.fsdecode(head[2:]).strip().split(None, 1) or ["sh"]
            interpreter = [program, *argument]
            if (
                os.path.basename(program) == "env"
                and argument
                and not re.match(r"-|\w+=", argument[0])
            ):
                interpreter = argument[0].split()
        elif b"\0" in head:
            return [name]
        elif ending(name) in INTERPRETERS or os.access(path, os.X_OK):
            interpreter = INTERPRETERS.get(ending(name), ["sh"])
        else:
            raise UsageError(f"cannot tell how to run {quoted(name)}: give it a #! line")
        program = os.path.basename(interpreter[0])
        interpreter = [self._python(interpreter[0]), *interpreter[1:]]
        # Python reads CRLF and a BOM itself, and must find its modules beside the original.
        copy = None if program.startswith("python") else self._clean_copy(path)
        if copy and program in SHELLS:
            return [*interpreter, "-c", f". {shlex.quote(copy)}", name]  # Keeps $0.
        return [*interpreter, copy or name]

    def _python(self, program: str) -> str:
        """A host may have its Python only as python3.N."""
        lacking = program == "python3" and not shutil.which(program, path=self._search_path)
        return sys.executable if lacking else program

    def _clean_copy(self, path: str) -> str | None:
        with open(path, "rb") as file:
            saved = file.read(LARGEST_SCRIPT)
        # A script with LF ends keeps any CR: it may stand in a string.
        crlf = saved.count(b"\r\n") * 2 > saved.count(b"\n") or saved.partition(b"\n")[0].endswith(
            b"\r"
        )
        if len(saved) == LARGEST_SCRIPT or not (crlf or saved.startswith(BOM)):
            return None
        folder = self._temp.new_path()
        os.mkdir(folder)
        copy = os.path.join(folder, os.path.basename(path))
        clean = saved.removeprefix(BOM)
        write_file(copy, [re.sub(rb"\r(\n|\Z)", b"\n", clean) if crlf else clean], mode=0o777)
        return copy

    def _lacking(self, words: list[str]) -> list[str]:
        if not words:
            return []
        if "/" in words[0]:
            return [] if os.path.exists(os.path.join(self._folder, words[0])) else words[:1]
        return [] if shutil.which(words[0], path=self._search_path) else words[:1]
