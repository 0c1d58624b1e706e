"""Running scripts as people save them: no run bit, no #! line, CRLF, a BOM."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping

from unixmr.host.commands import syntax
from unixmr.host.commands.clean_copies import BOM, clean_copy
from unixmr.host.errors import UsageError
from unixmr.host.specs import Command, Step
from unixmr.host.system.disk import TempFolder
from unixmr.host.text import quoted

INTERPRETERS = {
    ".sh": ["sh"], ".bash": ["bash"], ".zsh": ["zsh"], ".py": ["python3"], ".pl": ["perl"],
    ".awk": ["awk", "-f"], ".sed": ["sed", "-f"], ".rb": ["ruby"], ".r": ["Rscript"],
    ".js": ["node"], ".php": ["php"], ".lua": ["lua"], ".jq": ["jq", "-r", "-f"],
}  # fmt: skip
GREPS = {"grep", "egrep", "fgrep", "zgrep"}


def ending(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def first_line(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.readline(4096).removeprefix(BOM).partition(b"\r")[0].rstrip()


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
        line, steps = line.strip(), []
        missing: list[str] = []
        for stage in syntax.parse(line):
            replacements = [self._words_for(word) for word in stage.words]
            roles = {word.role for word in stage.words}
            program = next((word.text for word in stage.words if word.role == "program"), None)
            needs_shell = stage.compound or roles & {"assignment", "input", "output"}
            if needs_shell or program in syntax.BUILT_INS or not all(replacements):
                argv = ["/bin/sh", "-c", self._rewritten(line, stage, replacements)]
            else:
                argv = [word for words in replacements for word in words]
            if stage.compound or not program or program in syntax.BUILT_INS:
                program = line[stage.start : stage.end].strip()
            elif "PATH=" not in line:
                missing += filter(None, map(self._lacking, stage.words, replacements))
            is_grep = os.path.basename(program) in GREPS and not roles & {"input", "output"}
            steps.append(Step(argv, program, is_grep))
        return Command(steps, missing)

    @staticmethod
    def _rewritten(line: str, stage: syntax.Element, replacements: list[list[str]]) -> str:
        text, at = "", stage.start
        for word, words in zip(stage.words, replacements):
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
        if word.role in ("program", "wrapped"):
            if names_own_file(name, self._folder, self._search_path):
                return self._launcher(name if "/" in name else f"./{name}")
            return [self._python(name)]
        if word.role == "script" and ending(name) != ".py" and os.path.isfile(path):
            return [clean_copy(path, self._temp) or name]
        return [name]

    def _launcher(self, name: str) -> list[str]:
        path = os.path.join(self._folder, name)
        head = first_line(path) if os.access(path, os.R_OK) else b"\0"
        if not os.path.getsize(path):
            raise UsageError(f"the script {quoted(name)} is empty")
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
        copy = None if program.startswith("python") else clean_copy(path, self._temp)
        return [*interpreter, copy or name]

    def _python(self, program: str) -> str:
        """A host may have its Python only as python3.N."""
        lacking = program == "python3" and not shutil.which(program, path=self._search_path)
        return sys.executable if lacking else program

    def _lacking(self, word: syntax.Word, words: list[str]) -> str | None:
        is_script = word.role == "script" and ending(word.text or "") in INTERPRETERS
        if not words or not (is_script or word.role == "program"):
            return None
        if os.path.exists(os.path.join(self._folder, words[0])) and (is_script or "/" in words[0]):
            return None
        return (
            None
            if "/" not in words[0] and shutil.which(words[0], path=self._search_path)
            else words[0]
        )
