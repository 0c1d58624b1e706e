"""Recognizes the one-liners of perl -n and -p that look at one line at a time.

Perl cannot be parsed in general. So a program passes only if every token is on a short list, which
has no variable that outlives a line.
"""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple, NoReturn

from unixmr.shell.filters.splittability import Filter, NotInTable, NotSplittable

_TERMS = {"length", "lc", "uc", "lcfirst", "ucfirst", "join", "split", "reverse", "substr", "sprintf",
          "int", "abs", "chomp", "chop", "scalar", "defined", "index", "rindex", "hex", "oct", "ord", "chr",
          "not", "next", "print", "printf", "say", "sort", "map", "grep"}  # fmt: skip
_JOINERS = {
    "if",
    "unless",
    "while",
    "for",
    "foreach",
    "and",
    "or",
    "x",
    "eq",
    "ne",
    "lt",
    "gt",
    "le",
    "ge",
}
_VARIABLE = r"\$_(?![\w\[{:'])|\$F(?=\[)|\$#F\b|@F\b(?![{:'])|\$[1-9](?![\w\[{])|\$&"
_IN_A_STRING = r"\$(?:_|[1-9&]|F\[-?\d+\]|\{[1-9]\})(?![\w\[{:']|->)|@F(?![\w\[{:'])"
_CAPTURE = r"\$[1-9&]|\$\{[1-9]"
_MAY_MATCH_A_NEWLINE = r"\\[snWDRvxcpPHXoNzB0-7]|\[\^|\[:|\(\?|\n|(\\\w|[\x00-\x09])-"
_OPERATOR = r"=~|!~|<=>|[=!<>]=|&&|\|\||\*\*|[-+*/.%]=|\.\.\.?|\+\+|--|[-+*/.%<>=?:,;!]"


class _Token(NamedTuple):
    kind: str  # word, value, regex, change or sign
    text: str


def _refuse(text: str) -> NoReturn:
    raise NotSplittable(
        f"its program's {text.split()[0][:20] if text.strip() else 'end'} is not known to allow that"
    )


def _require_inert(text: str, is_a_pattern: bool) -> None:
    """Refuses a string or pattern that interpolates code, or a variable that outlives the line."""
    plain = re.sub(r"(?s)\\[^G]", "", text)
    if is_a_pattern:
        plain = re.sub(r"\$(?=[)|]|$)|\(\?[:=!]|\(\?<[=!]|\(\?i\)", "", plain)
    else:
        plain = re.sub(_IN_A_STRING, "", plain)
    if re.search(r"\$|@[\w{$:+-]|\\G" + (r"|\(\?|\(\*" if is_a_pattern else ""), plain) or (
        is_a_pattern and not text
    ):
        _refuse(text or "//")


def _quoted(source: str) -> _Token | None:
    """A pattern, substitution or translation at the start of the source."""
    if not (start := re.match(r"(s|tr|y|m|(?=/))([/|!,:%@~#])", source)):
        return None
    kind, mark = start[1], re.escape(start[2])
    part = rf"((?:\\.|[^\\{mark}])*){mark}"
    flags = "[gimsxr]*" if kind == "s" else "[cdsr]*" if kind in ("tr", "y") else "[gimsx]*"
    parts = part * (2 if kind in ("s", "tr", "y") else 1)
    if not (found := re.match(rf"(?s){kind}{mark}{parts}{flags}(?!\w)", source)):
        _refuse(source)
    if kind not in ("tr", "y"):
        _require_inert(found[1], is_a_pattern=True)
    if kind == "s":
        _require_inert(found[2], is_a_pattern=False)
    return _Token("change" if kind in ("s", "tr", "y") else "regex", found[0])


def _tokens(source: str) -> Iterator[_Token]:
    wants_a_term, is_after_a_condition, brackets = True, False, ""
    while source := source.lstrip():
        word = re.match(r"[A-Za-z_]\w*(?:::|'\w)?", source)
        if wants_a_term and (token := _quoted(source)):
            pass
        elif word and word[0] in (_TERMS | _JOINERS - {"x"} if wants_a_term else _JOINERS):
            token = _Token("word", word[0])
        elif wants_a_term and (
            found := re.match(rf"(?s){_VARIABLE}|\d+(\.\d+)?(?!\w)|'(\\.|[^'\\])*'", source)
        ):
            token = _Token("value", found[0])
        elif wants_a_term and (found := re.match(r'(?s)"((?:\\.|[^"\\])*)"', source)):
            _require_inert(found[1], is_a_pattern=False)
            token = _Token("value", found[0])
        elif source[0] in "([{" or (brackets and brackets[-1] + source[0] in ("()", "[]", "{}")):
            # After a value, a bracket would call it or look into a hash.
            if source[0] == "{" and not wants_a_term and not is_after_a_condition:
                _refuse(source)
            brackets = brackets + source[0] if source[0] in "([{" else brackets[:-1]
            token = _Token("sign", source[0])
        elif found := re.match(r"[-!,;]|[=!]=|>=?" if wants_a_term else _OPERATOR, source):
            # Outside a subscript, `..` may be the flip-flop operator, which keeps state.
            if found[0].startswith("..") and brackets[-1:] != "[":
                _refuse(source)
            token = _Token("sign", found[0])
        else:
            _refuse(source)
        yield token
        is_after_a_condition = token.text == ")"
        source = source[len(token.text) :]
        wants_a_term = token.kind == "word" or (
            token.kind == "sign" and token.text not in (")", "]", "++", "--")
        )
    if brackets:
        _refuse("")


def _has_fresh_captures(statement: list[_Token]) -> bool:
    """Whether $1 is used only after a successful match. A failed one keeps an earlier line's."""
    if not any(token.kind == "value" and re.search(_CAPTURE, token.text) for token in statement):
        return True
    kinds = [token.kind if token.kind == "regex" else token.text for token in statement]
    is_guarded = kinds[-2:] in (["if", "regex"], ["while", "regex"])
    return kinds.count("regex") == 1 and is_guarded


def _keeps_the_newline(change: str) -> bool:
    kind, pattern, _, flags = re.split(rf"(?<!\\){re.escape(change.lstrip('stry')[0])}", change)[:4]
    if kind != "s":
        return not re.search(r"\\|\n", pattern) and "c" not in flags
    try:  # With g, an empty match would also come after the newline.
        matches_nothing = "g" in flags and re.compile(pattern).match("\n", 1)
    except re.error:
        return False
    return not (
        matches_nothing or re.search(_MAY_MATCH_A_NEWLINE, pattern) or set(flags) & set("sx")
    )


def _ends_lines(statements: list[list[_Token]], flags: str) -> bool:
    texts = [token.text for statement in statements for token in statement]
    if "l" in flags:
        return "printf" not in texts
    changes = (
        token.text for statement in statements for token in statement if token.kind == "change"
    )
    is_intact = all(map(_keeps_the_newline, changes)) and {
        "chomp",
        "chop",
        "substr",
        "for",
        "foreach",
        "map",
        "grep",
    }.isdisjoint(texts)
    is_intact &= not any(re.fullmatch(r"[-+*/.%]?=|\+\+|--|x", text) for text in texts)
    for statement in statements:
        words = [
            token.text for token in takewhile(lambda token: token.text not in _JOINERS, statement)
        ]
        if sum(token.text in ("print", "printf") for token in statement) > (
            words[:1] in (["print"], ["printf"])
        ):
            return False
        if words[:1] in (["print"], ["printf"]):
            is_a_line = words == ["print"] and is_intact
            last = words[1 if words[0] == "printf" and words[1:] else -1]
            is_plain = not set(words) & (
                _TERMS - {"print", "printf"} | {"?", "(", "&&", "||", "=~", "==", "<", ">"}
            )
            if not is_a_line and not (is_plain and re.fullmatch(r'(?s)"(\\.|[^\\])*\\n"', last)):
                return False
    return is_intact or "p" not in flags


def as_perl(words: Sequence[str]) -> Filter:
    flags, programs, rest = "", [], list(words)
    while rest and rest[0].startswith("-"):
        if not (
            found := re.fullmatch(
                r"-([anpl]*)(?:([eE])|F([^'\"/\\$@(]|\\[t|.]|/\\?[^\\/$@(]/))?", word := rest.pop(0)
            )
        ):
            raise NotSplittable(f"its option {word} is not known to allow that")
        flags += found[1] + ("an" if found[3] else "")
        if found[2] and rest:
            programs.append(rest.pop(0))
    if (
        not programs
        or not set(flags) & set("anp")
        or any(n.startswith(("PERL5OPT", "PERL_UNI", "PERLIO")) for n in os.environ)
    ):
        raise NotInTable("it is not in the table of known commands")
    if any(re.search(r"^[\s<>+|]|[\s|]$", name) for name in rest):  # perl takes these for modes.
        raise NotSplittable("it may not open its files by their names")
    tokens = list(_tokens("\n".join(programs)))
    statements = [
        list(statement)
        for is_end, statement in groupby(tokens, lambda t: t == ("sign", ";"))
        if not is_end
    ]
    if "a" not in flags and any(re.search(r"[$@#]F", token.text) for token in tokens):
        _refuse("@F")
    if not all(map(_has_fresh_captures, statements)):
        _refuse("$1")
    if not _ends_lines(statements, flags):
        raise NotSplittable("its program may print part of a line", Filter(rest, ends_lines=False))
    return Filter(rest)
