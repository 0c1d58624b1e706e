"""Running scripts as people save them: no run bit, no #! line, CRLF, a BOM."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping

from unixmr.runtime.errors import UsageError
from unixmr.runtime.snapshot_spec import BUILT_INS, ParsedCommand, Word, function_variable
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.task.script_normalization import BOM, clean_copy
from unixmr.runtime.task.tr_squeeze import squeezed_bytes
from unixmr.runtime.task_spec import Command, Step
from unixmr.runtime.text import quoted

INTERPRETERS = {
    ".sh": ["bash"], ".bash": ["bash"], ".zsh": ["zsh"], ".py": ["python3"], ".pl": ["perl"],
    ".awk": ["awk", "-f"], ".sed": ["sed", "-f"], ".rb": ["ruby"], ".r": ["Rscript"],
    ".js": ["node"], ".php": ["php"], ".lua": ["lua"], ".jq": ["jq", "-r", "-f"],
}  # fmt: skip
# grep's status 1 for "no match" is changed to this, since a failed redirect also gives 1.
NO_MATCH = 201
_MAY_MISS = f'{{0}}() {{{{ command {{0}} "$@"; return $(($? == 1 ? {NO_MATCH} : $?)); }}}}; '
_SCRIPTS_OF_THE_SYSTEM = r"z?[ef]grep|zgrep|zcat|gunzip|mr-\w+"
AWK_VARIABLE = "MR_AWK"  # Set where another program stands in for the host's awk.
GREPS = {"grep", "egrep", "fgrep", "zgrep"}
_TEXT_FLAG = r"-[EFGPchiovwx]*a|--text$"
_SAY_WHAT_THEY_FOUND = {*GREPS, "diff", "cmp"}

# The guards around a line's inner pipelines call this with $? and the status of each command.
_JUDGE = (
    '__mr_judge() { local s; for s in "${@:2}"; do if ((s > 128 && s < 160 && s != 141)); then'
    ' echo "a stage of a pipeline was killed by SIG$(kill -l $s)" >&2; kill -KILL $$; fi; done;'
    " return $1; }; "
)


def ending(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def first_line(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.readline(4096).removeprefix(BOM).partition(b"\r")[0].rstrip()


def is_script(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    return ending(path) in INTERPRETERS or first_line(path).startswith(b"#!")


def is_the_usual(program: str, variables: Mapping[str, str]) -> bool:
    """Whether the name means the standard program, and not a user's function or script."""
    path = "" if "/" in program else shutil.which(program, path=variables.get("PATH")) or ""
    # A compiled program starts with binary fields. Anything else the shell runs as a script.
    is_text = os.access(path, os.R_OK) and b"\0" not in first_line(path)
    is_own_script = is_text and not re.fullmatch(_SCRIPTS_OF_THE_SYSTEM, program)
    return not is_own_script and function_variable(program) not in variables


def names_own_file(program: str, folder: str, search_path: str | None) -> bool:
    """Whether a program's name means the file of that name here. As in the shell, a file
    called `sort` does not stand in for sort, but map.sh needs no ./ in front."""
    if program in BUILT_INS or not os.path.isfile(os.path.join(folder, program)):
        return False
    return (
        "/" in program
        or ending(program) in INTERPRETERS
        or not shutil.which(program, path=search_path)
    )


class CommandResolver:
    """Makes parsed command lines ready to run in one folder of this host."""

    def __init__(
        self,
        folder: str,
        variables: Mapping[str, str],
        temp: TempFolder,
        stays: Callable[[Word], bool] = lambda _: False,
        real_folder: str = "",
        is_hadoop: bool = False,
    ) -> None:
        """`stays` is true for words that must not be rewritten to the job's copy of their file. A
        file that only `real_folder` has will be copied to `folder` before the command runs."""
        self._folder, self._variables, self._temp = folder, variables, temp
        self._stays, self._real_folder, self._is_hadoop = stays, real_folder, is_hadoop
        self._search_path = variables.get("PATH", os.defpath)
        self._bash = shutil.which("bash", path=self._search_path) or shutil.which("bash")
        self._wanted_bash = False

    def command(self, pipeline: list[ParsedCommand]) -> Command:
        steps: list[Step] = []
        missing: list[str] = []
        self._wanted_bash = False
        for parsed in pipeline:
            replacements = [self._words_for(word) for word in parsed.words]
            is_function = function_variable(parsed.outer_program) in self._variables
            if reads_as_text := self._reads_as_text(parsed):
                replacements[[word.role for word in parsed.words].index("program")].append("-a")
            if parsed.needs_shell or is_function:
                argv = self._in_a_shell(parsed, replacements)
            else:
                argv = [word for words in replacements for word in words]
            sets_path = any(word.before.endswith("PATH=") for word in parsed.words)
            if parsed.program and not is_function and not sets_path:
                missing += filter(None, map(self._lacking, parsed.words, replacements))
            opens_files = any(word.role in ("input", "output", "appended") for word in parsed.words)
            program = parsed.outer_program
            no_match = int(
                os.path.basename(program) in _SAY_WHAT_THEY_FOUND and not self._is_hadoop
            )
            if no_match and opens_files:
                no_match = 0 if is_function or "/" in program else NO_MATCH
            if no_match == NO_MATCH:
                script = argv.index("-c") + 1
                argv[script] = _MAY_MISS.format(program) + argv[script]
            steps.append(
                Step(
                    argv,
                    parsed.program or _as_given(parsed),
                    no_match,
                    sum(bool(step.no_match) for step in steps),
                    reads_as_text
                    and not any(re.match(_TEXT_FLAG, word.source) for word in parsed.words),
                )
            )
        lacks_bash = self._wanted_bash and not self._bash
        return Command(steps, missing, lacks_bash, squeezed_bytes(pipeline, self._variables))

    def _reads_as_text(self, parsed: ParsedCommand) -> bool:
        """Whether to give grep -a. Without it, one NUL would hide the split's later matches."""
        if os.path.basename(parsed.outer_program) not in GREPS or self._is_hadoop:
            return False
        walks = any(
            re.match(r"-[a-dg-zA-Z]*[rRd]|--(recur|deref|direc)", word.source)
            for word in parsed.words
        )
        return not walks and is_the_usual(parsed.outer_program, self._variables)

    def _in_a_shell(self, parsed: ParsedCommand, replacements: list[list[str]]) -> list[str]:
        self._wanted_bash, text = True, ""
        for word, words in zip(parsed.words, replacements):
            text += word.before
            if words and words != [word.text]:
                text += shlex.join(words)
            elif word.role != "guard" or self._bash:
                text += word.source
        if not self._bash:
            return ["/bin/sh", "-c", text + parsed.after]
        judge = _JUDGE if any(word.role == "guard" for word in parsed.words) else ""
        return [self._bash, "--norc", "-c", judge + text + parsed.after, "bash"]

    def _folder_of(self, name: str) -> str:
        is_here = not self._real_folder or os.path.exists(os.path.join(self._folder, name))
        return self._folder if is_here else self._real_folder

    def _words_for(self, word: Word) -> list[str]:
        """The words to run in place of this one. Empty if the shell must expand it."""
        names = [] if word.text is None else [word.text]
        if word.rewritten and not self._stays(word):
            names = list(word.rewritten)
        if len(names) != 1 or function_variable(names[0]) in self._variables:
            return names
        name = names[0]
        path = os.path.join(folder := self._folder_of(name), name)
        if word.role in ("program", "wrapped"):
            if names_own_file(name, folder, self._search_path):
                return self._launcher(name if "/" in name else f"./{name}")
            return [self._python(name)]
        if word.role == "script" and ending(name) != ".py" and os.path.isfile(path):
            return [clean_copy(path, self._temp) or name]
        return [name]

    def _launcher(self, name: str) -> list[str]:
        path = os.path.join(self._folder_of(name), name)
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
            interpreter = INTERPRETERS.get(ending(name), ["bash"])
            if interpreter == ["bash"] and ending(name) != ".bash":
                self._wanted_bash, interpreter = True, [self._bash or "sh"]
        else:
            raise UsageError(f"cannot tell how to run {quoted(name)}: give it a #! line")
        program = os.path.basename(interpreter[0])
        if program == "awk" and AWK_VARIABLE in self._variables:
            interpreter = [self._variables[AWK_VARIABLE], *interpreter[1:]]
        interpreter = [self._python(interpreter[0]), *interpreter[1:]]
        # Python reads CRLF and a BOM itself, and must find its modules beside the original.
        copy = None if program.startswith("python") else clean_copy(path, self._temp)
        return [*interpreter, copy or name]

    def _python(self, program: str) -> str:
        """Replaces python3 by our own interpreter on a host that has only python3.N."""
        lacking = program == "python3" and not shutil.which(program, path=self._search_path)
        return sys.executable if lacking else program

    def _lacking(self, word: Word, words: list[str]) -> str | None:
        is_script = word.role == "script" and ending(word.text or "") in INTERPRETERS
        if not words or not (is_script or word.role == "program"):
            return None
        path = os.path.join(self._folder_of(words[0]), words[0])
        if os.path.exists(path) and (is_script or "/" in words[0]):
            return None
        return (
            None
            if "/" not in words[0] and shutil.which(words[0], path=self._search_path)
            else words[0]
        )


def _as_given(parsed: ParsedCommand) -> str:
    words = (word.before + ("" if word.role == "guard" else word.source) for word in parsed.words)
    return ("".join(words) + parsed.after).strip()
