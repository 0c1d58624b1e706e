"""Tells the awk programs that remember nothing from one line to the next.

Only listed words may occur, and a variable may be read only where this line has surely set it.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NoReturn

from unixmr.plan.filters.words import NotAdmitted

_FUNCTIONS = {
    "length", "substr", "index", "tolower", "toupper", "sprintf", "int", "split", "sub", "gsub",
    "gensub", "match", "sqrt", "log", "exp", "sin", "cos", "atan2",
}  # fmt: skip
_HEADS = {"if", "for", "while"}
_KEYWORDS = {"print", "printf", "else", "next", "break", "continue", "in", *_HEADS}
_SETTINGS = {"FS", "OFS", "OFMT", "CONVFMT", "IGNORECASE"}
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "%=", "^=", "++", "--"}
_STATEMENT_ENDS = {";", "\n", "{", "}"}

_NAME, _NUMBER = r"[A-Za-z_]\w*", r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_STRING = r'"(?:\\.|[^"\\\n])*"'
_REGEX = r"/(?:\\.|\[\^?\]?(?:\[:\w+:\]|[^]\n/])*\]|[^[/\\\n])*/"  # awks differ on [/].
_OPERATOR = r"&&|\|\||\+\+|--|>>|!~|[-+*/%^<>=!]=?|[~?:$,;(){}[\]\n]"
_TOKEN = rf"{_NAME}|{_NUMBER}|{_STRING}|{_OPERATOR}"
_GAP = r"(?:[ \t]|\\\n|#.*)*"


def _refuse(why: str) -> NoReturn:
    raise NotAdmitted(f"its program {why}")


def _tokens(program: str) -> Iterator[str]:
    at, last, gap = 0, "\n", re.compile(_GAP)
    while (skipped := gap.match(program, at)) and (at := skipped.end()) < len(program):
        follows_a_value = (
            re.fullmatch(r'[\w."].*|/.+/|[])]|\+\+|--', last) and last not in _KEYWORDS
        )
        is_a_regex = program[at] == "/" and not follows_a_value
        if not (token := re.compile(_REGEX if is_a_regex else _TOKEN, re.ASCII).match(program, at)):
            _refuse(f"has {program[at]!r} where the table does not expect it")
        at = token.end()
        if token[0] != "\n" or last not in (",", "&&", "||"):
            yield (last := token[0])


def check_program(program: str, given: Iterable[str]) -> None:
    """`given` are the variables of -v."""
    tokens, constants = list(_tokens(program)), set(given)
    while tokens[:1] == ["\n"]:
        del tokens[0]
    if tokens[:2] == ["BEGIN", "{"] and "}" in tokens:
        constants |= _set_at_the_beginning(tokens[2 : tokens.index("}")])
        del tokens[: tokens.index("}") + 1]
    for name in constants - _SETTINGS:
        if re.fullmatch("O?RS|F?NR|NF|ARG[CV]|RSTART|RLENGTH|FILENAME|BINMODE", name):
            _refuse(f"sets {name}")
    _Reader(tokens, constants | _SETTINGS).read()


def _set_at_the_beginning(tokens: list[str]) -> set[str]:
    statement = rf"(?:(?:{_NAME}\0=\0)+(?:-\0)?(?:{_NUMBER}|{_STRING})\0)?"
    if not re.fullmatch(rf"{statement}(?:[;\n]\0{statement})*", "".join(f"{t}\0" for t in tokens)):
        _refuse("does more in BEGIN than set variables")
    return {name for name, following in pairwise(tokens) if following == "="}


class _Reader:
    def __init__(self, tokens: list[str], constants: set[str]) -> None:
        self._tokens, self._constants = ["\n", *tokens, "\n", "\n"], constants
        self._blocks: list[set[str]] = [set()]  # For each open block, what is surely set in it.
        self._brackets: list[tuple[str, set[str]]] = []  # Their owners, and what these will set.
        self._being_set: set[str] = set()  # From the end of this statement on.
        self._is_sure = True  # Whether this place is reached whenever its block is.
        self._awaits_a_body = self._is_printing = False

    def read(self) -> None:
        for at in range(1, len(self._tokens) - 1):
            before, token, after = self._tokens[at - 1 : at + 2]
            if token in _STATEMENT_ENDS:
                self._end_statement(token)
                continue
            if self._awaits_a_body and token.startswith("/"):
                _refuse("is hard to read")
            self._awaits_a_body = False
            if token in _KEYWORDS:
                self._read_keyword(token, self._tokens[at + 1 : at + 5])
            elif not re.fullmatch(_NAME, token):
                self._read_sign(before, token)
            elif token not in _FUNCTIONS and token != "NF":
                self._read_variable(before, token, after)

    def _end_statement(self, token: str) -> None:
        self._blocks[-1] |= self._being_set
        self._being_set, self._is_printing = set(), False
        if self._brackets:  # The first of a `for`'s three parts is over.
            self._is_sure = False
        elif not (token == "\n" and self._awaits_a_body):
            self._is_sure, self._awaits_a_body = True, False
        if token == "{":
            self._blocks.append(set())
        elif token == "}" and len(self._blocks) > 1:
            self._blocks.pop()

    def _read_keyword(self, word: str, following: list[str]) -> None:
        self._is_printing |= word in ("print", "printf")
        if word == "else":
            self._is_sure, self._awaits_a_body = False, True
        if word == "printf":
            format, end, *_ = following[1:] if following[0] == "(" else following
            if not re.fullmatch(r'"(?:\\.|[^\\])*\\n"', format) or end not in ",);}\n":
                _refuse("may print part of a line")
        if word == "for" and following[2:3] == ["in"]:
            _refuse("walks through an array")

    def _read_sign(self, before: str, sign: str) -> None:
        if sign in ("(", "["):
            self._brackets.append((before, {"RSTART", "RLENGTH"} if before == "match" else set()))
        elif sign in (")", "]") and self._brackets:
            owner, results = self._brackets.pop()
            if self._is_sure:
                self._blocks[-1] |= results
            if owner in _HEADS:
                self._is_sure, self._awaits_a_body = False, True
        elif sign in ("&&", "||", "?"):
            self._is_sure = False
        elif sign in (">", ">>") and self._is_printing and not self._brackets:
            _refuse("writes to a file")
        elif sign == "," and len(self._blocks) == 1 and not self._brackets:
            _refuse("has a range of lines")

    def _read_variable(self, before: str, name: str, after: str) -> None:
        owner = self._brackets[-1][0] if self._brackets else ""
        if any(name in block for block in self._blocks):
            return
        if name in self._constants:
            is_an_argument = before == "," and owner in ("sub", "gsub", "split", "match")
            if {before, after} & {"++", "--"} or after in _ASSIGNMENTS or after == "[":
                _refuse(f"changes {name}")
            if is_an_argument or (before, after) == ("(", ")"):
                _refuse(f"may change {name}")
            return
        starts_a_statement = before in _STATEMENT_ENDS or (before == "(" and owner == "for")
        if name.isupper() or name in ("getline", "exit", "system", "function", "rand", "do"):
            _refuse(f"uses {name}")
        if self._is_sure and starts_a_statement and after == "=" and len(self._blocks) > 1:
            self._being_set.add(name)
        elif self._is_sure and owner == "split" and before == "," and not self._brackets[-1][1]:
            self._brackets[-1][1].add(name)
        else:
            _refuse(f"may keep {name} from one line to the next")
