"""Parses a command line into the commands that hosts run."""

import os
import re
from collections.abc import Iterator

from unixmr.runtime.snapshot_spec import BUILT_INS, ParsedCommand, Word
from unixmr.runtime.task_spec import Span
from unixmr.runtime.text import BLANKS, trimmed
from unixmr.shell.grammar import Syntax, Token, syntax_of, without_comments

_CONTINUED_ENDS = r"\A(?:[ \t\n]|\\\n)*|(?<!\\)(?:\\\n[ \t\n]*)+\Z"
_QUOTED = r"""(?s)\\.|'[^']*'|"((?:[^"\\]|\\.)*)\""""


def parse(line: str) -> list[ParsedCommand]:
    """The commands of a plain `a | b | c`, or else one for the whole line."""
    source = os.fsencode(trimmed(line))
    if not (syntax := syntax_of(source)).is_sure:
        return [ParsedCommand([], os.fsdecode(source), "", needs_shell=True)]
    return [_parsed_command(source, span, syntax) for span in syntax.commands]


def split_pipeline(line: str) -> list[str]:
    """The commands that `parse` finds, as text without comments."""
    source = os.fsencode(trimmed(line))
    code = without_comments(source, syntax := syntax_of(source))
    texts = (os.fsdecode(code[start:end]) for start, end in syntax.commands)
    return [trimmed(re.sub(_CONTINUED_ENDS, "", text)) for text in texts]


def _literal(source: str) -> str | None:
    unquoted = re.sub(_QUOTED, "_", source)
    in_double_quotes = "".join(re.findall(_QUOTED, source))
    if re.search(r"""[$`*?\[{()'"\\ \t\n|&;<>]|(^|[=:])~|\\\n""", unquoted):
        return None
    if re.search(r"[$`]|\\\n", in_double_quotes):
        return None
    return re.sub(_QUOTED, _unquoted, source)


def _unquoted(found: re.Match[str]) -> str:
    text = found[0]
    if text.startswith('"'):
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    return text[1:-1] if text.startswith("'") else text[1:]


def _guards(source: bytes, syntax: Syntax) -> Iterator[Token]:
    """Tokens to wrap each pipeline that bash runs itself, so that a killed command is noticed."""
    for start, end in () if b"PIPESTATUS" in source else syntax.inner_pipelines:
        yield Token(start, start, "{ ", "guard")
        yield Token(end, end, "; __mr_judge $? ${PIPESTATUS[@]}; }", "guard")


def _parsed_command(source: bytes, span: Span, syntax: Syntax) -> ParsedCommand:
    everywhere = sorted([*syntax.tokens, *_guards(source, syntax)])
    tokens = [t for t in everywhere if span.start <= t.start and t.end <= span.end]
    words, at = [], span.start
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        holds_others = following and following.start < token.end
        if holds_others or token.start < at:
            continue
        before, text = (os.fsdecode(source[a:b]) for a, b in ((at, token.start), token[:2]))
        if token.role == "guard":
            words.append(Word(before, token.template, None, "guard"))
        else:
            words.append(Word(before, text, _literal(text), token.role))
        at = token.end
    after = os.fsdecode(source[at : span.end])
    gaps = [word.before for word in words]
    program = next((word.text for word in words if word.role == "program"), None)
    is_plain = (
        not "".join([*gaps, after]).strip(BLANKS)
        and all(gaps[1:])
        and not any("\n" in gap for gap in gaps[1:])
        and all(word.text is not None for word in words)
    )
    first = next((token for token in tokens if token.role == "program"), None)
    outer = program if first and first.start in syntax.programs else None
    if program in BUILT_INS or not _is_one_command(words, after):
        program = None
    return ParsedCommand(
        words, after, program or "", not (is_plain and program), program or outer or ""
    )


def _is_one_command(words: list[Word], after: str) -> bool:
    """Whether the words are one simple command, perhaps with assignments and redirects."""
    if any(not word.before for word in words[1:]):
        return False  # The parser has broken one word in two.
    gaps = " ".join([*(word.before for word in words), after]).replace("\\\n", " ").strip(BLANKS)
    return sum(word.role == "program" for word in words) == 1 and bool(
        re.fullmatch(r"(\w+=|\d*[<>]+&?|&>+|[ \t])*", gaps)
    )
