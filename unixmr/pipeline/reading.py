"""A line as its stages, and a stage as the words that bash would give its program."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from unixmr.host.commands.scripts import is_script
from unixmr.host.errors import UsageError
from unixmr.host.seal import Word, function_variable
from unixmr.host.text import BLANKS, printable, trimmed
from unixmr.plan.filters.words import NotAdmitted
from unixmr.plan.grammar import syntax_of
from unixmr.plan.lines import parse
from unixmr.plan.sealing.variables import looks_secret

_CONTINUED_ENDS = r"\A(?:[ \t\r\n]|\\\n)*|(?<!\\)(?:\\\n[ \t\r\n]*)+\Z"
_INERT = r"""(?s)\\.|\$'(?:\\.|[^'\\])*'|'[^']*'|"((?:[^"\\]|\\.)*)\""""
_SCRIPTS_OF_THE_SYSTEM = ("egrep", "fgrep", "zcat", "gunzip", "mr-map", "mr-reduce", "mr-shuffle")


class SimpleCommand(NamedTuple):
    program: str
    words: list[str]
    settings: list[str]  # Such as LC_ALL=C.
    stdin: str | None


def _shell() -> str:
    return shutil.which("bash") or "/bin/sh"


def stages_of(line: str) -> list[str]:
    """Those of a plain `a | b | c`, or else the whole line. A last `> FILE` becomes `cat > FILE`."""
    source = os.fsencode(trimmed(line))
    syntax, code = syntax_of(source), bytearray(source)
    for start, end in syntax.comments:
        code[start:end] = b" " * (end - start)
    texts = (os.fsdecode(bytes(code[start:end])) for start, end in syntax.stages)
    stages = [trimmed(re.sub(_CONTINUED_ENDS, "", text)) for text in texts]
    last = parse(stages[-1])[0]
    redirect = last.words[-1].before.strip() if last.program and not last.after else ""
    if redirect in (">", ">>") and len(stages) > 1:
        command = "".join(word.before + word.source for word in last.words[:-1])
        return [*stages[:-1], command, f"cat {redirect} {last.words[-1].source}"]
    return stages


def check_syntax(line: str) -> None:
    checked = subprocess.run(
        [_shell(), "-n", "-c", line, "bash"], stdin=subprocess.DEVNULL, capture_output=True
    )
    if checked.returncode:
        complaint = os.fsdecode(checked.stderr).partition("\n")[0].rpartition(": line ")[2]
        why = re.sub(r"^[0-9]+: ", "", complaint)
        raise UsageError(f"{printable(_first_unparsed(line), 100)} does not parse: {why}")


def _first_unparsed(line: str) -> str:
    """Its stage, as far as bars can tell in a line that does not parse."""
    texts = re.split(r"(?<!\|)\|(?!\|)", line)
    start = 0
    for end in range(1, len(texts) + 1):
        so_far = [_shell(), "-n", "-c", "|".join(texts[start:end])]
        if not texts[start].strip():
            return f"the empty stage after `{'|'.join(texts[:start]).strip()}`"
        if not subprocess.run(so_far, stdin=subprocess.DEVNULL, capture_output=True).returncode:
            start = end
    return f"the stage `{'|'.join(texts[start:] or texts).strip()}`"


def as_simple_command(text: str, environment: Mapping[str, str]) -> SimpleCommand:
    element, *others = parse(text)
    if others or not element.program or element.after.strip(BLANKS):
        raise NotAdmitted("it is more than one plain command")
    settings, arguments, stdin = [], [], None
    for word in element.words:
        gap = word.before.replace("\\\n", "").strip(BLANKS)
        if word.role == "assignment" and re.fullmatch(r"(LC_\w+|LANG)=", gap) and word.text == "C":
            settings.append(f"{gap}C")
        elif gap == "<" and stdin is None and len(names := _expanded([word], environment)) == 1:
            stdin = names[0]
        elif gap:
            raise NotAdmitted("it has a redirect, or variables of its own")
        else:
            arguments.append(word)
    program, *words = _expanded(arguments, environment)
    return SimpleCommand(program, words, settings, stdin)


def require_the_usual(program: str, environment: Mapping[str, str]) -> None:
    """A function or script of the user's may have the name of a known command."""
    path = shutil.which(program, path=environment.get("PATH")) or ""
    is_own_script = is_script(path) and program not in _SCRIPTS_OF_THE_SYSTEM
    if function_variable(program) in environment or is_own_script:
        raise NotAdmitted(f"{program} is a function or script here")


def _expanded(words: list[Word], environment: Mapping[str, str]) -> list[str]:
    """By bash, if that runs no command."""
    if all(word.text is not None for word in words):
        return [word.text or "" for word in words]
    source = " ".join(word.source for word in words)
    active = re.sub(_INERT, lambda quoted: re.sub(r"(?s)\\.", "", quoted[1] or ""), source)
    if re.search(r"`|[$<>]\(|\$\[|\$\{(?!\w+(:?-[\w ./-]*)?\})", active):
        raise NotAdmitted("its words come from other commands")
    for name in filter(looks_secret, re.findall(r"\$\{?(\w+)", active)):
        raise NotAdmitted(f"${name} looks secret, and so stays here")
    command = [_shell(), "-c", rf"printf '%s\0' {source}", "bash"]
    printed = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, env=environment
    )
    if printed.returncode:
        raise NotAdmitted("its words cannot be told beforehand")
    return list(map(os.fsdecode, printed.stdout.split(b"\0")[:-1]))
