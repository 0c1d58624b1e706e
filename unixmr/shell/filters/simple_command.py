"""One command of a pipeline as the words that bash would give its program."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from unixmr.runtime.snapshot_spec import Word
from unixmr.runtime.task.command_resolver import is_the_usual
from unixmr.runtime.text import BLANKS
from unixmr.shell.command_lines import parse
from unixmr.shell.dependencies.variables import looks_secret
from unixmr.shell.filters.splittability import NotInTable, NotSplittable

_INERT = r"""(?s)\\.|\$'(?:\\.|[^'\\])*'|'[^']*'|"((?:[^"\\]|\\.)*)\""""


class SimpleCommand(NamedTuple):
    program: str
    words: list[str]
    settings: list[str]  # Such as LC_ALL=C.
    stdin: str | None
    is_literal: bool  # Whether its words are the same whatever the variables and files are.
    is_quiet: bool = False  # Whether its stderr goes to /dev/null.


def shell() -> str:
    return shutil.which("bash") or "/bin/sh"


def as_simple_command(text: str, environment: Mapping[str, str]) -> SimpleCommand:
    element, *others = parse(text)
    if others or not element.program or element.after.strip(BLANKS):
        raise NotSplittable("it is more than one plain command")
    settings, arguments, stdin, is_quiet = [], [], None, False
    for word in element.words:
        gap = word.before.replace("\\\n", "").strip(BLANKS)
        if word.role == "assignment" and re.fullmatch(r"(LC_\w+|LANG)=", gap) and word.text == "C":
            settings.append(f"{gap}C")
        elif gap == "<" and stdin is None and len(names := _expanded([word], environment)) == 1:
            stdin = names[0]
        elif gap == "2>" and word.text == "/dev/null":
            is_quiet = True
        elif gap:
            raise NotSplittable("it has a redirect, or variables of its own")
        else:
            arguments.append(word)
    program, *words = _expanded(arguments, environment)
    if not is_the_usual(program, environment):
        raise NotInTable(f"{program} is a function or script here")
    is_literal = not any(
        re.search(r"[$*?[~]", _active(w.source)) for w in arguments if w.text is None
    )
    return SimpleCommand(program, words, settings, stdin, is_literal, is_quiet)


def _active(source: str) -> str:
    """The source without its escaped and single-quoted parts, in which nothing is expanded."""
    return re.sub(_INERT, lambda quoted: re.sub(r"(?s)\\.", "", quoted[1] or ""), source)


def _expanded(words: list[Word], environment: Mapping[str, str]) -> list[str]:
    """Has bash expand the words. Raises if that would run a command or use a secret."""
    if all(word.text is not None for word in words):
        return [word.text or "" for word in words]
    source = " ".join(word.source for word in words)
    active = _active(source)
    if re.search(r"`|[$<>]\(|\$\[|\$\{(?!\w+(:?-[\w ./-]*)?\})", active):
        raise NotSplittable("its words come from other commands")
    for name in filter(looks_secret, re.findall(r"\$\{?(\w+)", active)):
        raise NotSplittable(f"${name} looks secret, and so stays here")
    command = [shell(), "-c", rf"printf '%s\0' {source}", "bash"]
    printed = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, env=environment
    )
    if printed.returncode:
        raise NotSplittable("its words cannot be told beforehand")
    return list(map(os.fsdecode, printed.stdout.split(b"\0")[:-1]))
