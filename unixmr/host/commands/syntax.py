"""Just enough of the shell's grammar to find a line's stages, programs and file names.

Whatever this does not fully understand is marked compound, and goes whole to sh.
"""

from __future__ import annotations

import re
import shlex
from typing import NamedTuple

_TOKEN = r"""(?sx)
    [ \t]+ | \\\n | \#[^\n]*
  | (?P<redirect> [0-9]* (?: >> | >& | <& | << | <> | >\| | [<>] ) )
  | (?P<control> \|\| | [|&;()\n] )
  | (?P<word> (?: [^ \t\n|&;()<>'"\\] | \\. | '[^']*' | "(?:[^"\\]|\\.)*" )+ )
"""
_QUOTED = r"""(?s)\\.|'[^']*'|"((?:[^"\\]|\\.)*)\""""
_BEFORE_A_PROGRAM = {"if", "then", "elif", "else", "while", "until", "do", "{", "!"}
_KEYWORDS = _BEFORE_A_PROGRAM | {"for", "case", "esac", "fi", "done", "}", "[[", "function"}
BUILT_INS = _KEYWORDS | {
    ".", ":", "[", "alias", "break", "cd", "command", "continue", "echo", "eval", "exec", "exit",
    "export", "getopts", "hash", "kill", "printf", "pwd", "read", "readonly", "return", "set",
    "shift", "source", "test", "time", "trap", "type", "ulimit", "umask", "unset", "wait",
}  # fmt: skip


# These run the program that follows their options, and the script that does.
_WRAPPER = r"env|nice|ionice|nohup|timeout|stdbuf|setsid|taskset|time|command"
_INTERPRETER = r"\.|source|(ba|da|k|z)?sh|(python|pypy|perl|ruby|php|lua)[0-9.]*|Rscript|node"


class Word(NamedTuple):
    start: int
    end: int
    text: str | None  # Without its quotes. None if the shell would expand it.
    role: str  # "program", "wrapped", "script", "argument", "assignment", "input" or "output"


class Element(NamedTuple):
    start: int
    end: int
    words: list[Word]
    compound: bool = False


def _literal(source: str) -> str | None:
    unquoted = re.sub(_QUOTED, "_", source)
    in_double_quotes = "".join(re.findall(_QUOTED, source))
    if re.search(r"[$`*?\[{]|^~|\\\n", unquoted) or re.search(r"[$`]|\\\n", in_double_quotes):
        return None
    return "".join(shlex.split(source)) if re.search(r"""['"\\]""", source) else source


def _substitutes(source: str) -> bool:
    """Whether a word may hold another command line, with quotes and bars of its own."""
    live = re.sub(_QUOTED, lambda quoted: quoted[1] or "", source)
    return bool(re.search(r"`|\$\(|\$\{(?!\w+\})", live))


def _role_of_operand(text: str, before: list[Word]) -> str:
    """Whether a word after a program is another program, its script, or just an argument."""
    last = max(n for n, word in enumerate(before) if word.role in ("program", "wrapped"))
    program = (before[last].text or "").rpartition("/")[2]
    between = [
        word.text or "" for word in before[last + 1 :] if word.role in ("argument", "script")
    ]
    if between[-1:] == ["-f"] and re.fullmatch(r"[gmn]?awk|g?sed|jq", program):
        return "script"
    setting = r"-.*|\w+=.*|[0-9.]+[smhd]?|[A-Z]+"
    if re.fullmatch(setting, text) or not all(re.fullmatch(setting, word) for word in between):
        return "argument"
    if re.fullmatch(_WRAPPER, program):
        return "wrapped"
    has_code = any(re.fullmatch(r"-\w*[cem]", word) for word in between)
    return "script" if re.fullmatch(_INTERPRETER, program) and not has_code else "argument"


def parse(line: str) -> list[Element]:
    """The stages of a plain `a | b | c`, or else one compound stage."""
    stages: list[Element] = []
    words: list[Word] = []
    start = at = 0
    compound, wants_program, redirect = False, True, ""
    while token := re.compile(_TOKEN).match(line, at):
        at, source = token.end(), token[0]
        if token["redirect"]:
            if source.endswith("<<"):
                compound = True
                break
            redirect = "input" if source.endswith("<") else "output"
        elif token["control"] == "\n" and stages and not words:
            start = at  # A pipeline may go on after a bar at the end of a line.
        elif token["control"]:
            compound |= source != "|" or not words
            stages.append(Element(start, token.start(), words))
            words, start, wants_program = [], at, True
        elif token["word"]:
            role = redirect or ("program" if wants_program else "argument")
            if role == "program" and re.match(r"[A-Za-z_]\w*=", source):
                role = "assignment"
            elif role == "program":
                compound |= source in _KEYWORDS
                wants_program = source in _BEFORE_A_PROGRAM or source == "exec"
            elif role == "argument":
                role = _role_of_operand(_literal(source) or "$", words)
            compound |= _substitutes(source)
            words.append(Word(token.start(), at, _literal(source), role))
            redirect = ""
    stages.append(Element(start, len(line), words))
    if compound or at < len(line) or not words or redirect:
        return [Element(0, len(line), [word for stage in stages for word in stage.words], True)]
    return stages
