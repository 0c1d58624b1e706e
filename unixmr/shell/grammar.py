"""Bash source as tokens with roles, and the places of its pipelines, parsed by tree-sitter."""

import re
from collections.abc import Iterator
from functools import cache, partial
from os import fsdecode
from typing import TYPE_CHECKING, NamedTuple

from unixmr.runtime.snapshot_spec import Role
from unixmr.runtime.task_spec import Span
from unixmr.shell.operands import roles_of

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

# In a template, what the shell would expand stands between two NULs, which no word can hold.
UNKNOWN, OWN_FOLDER = "\0\0", "\0.\0"

_PLAIN_LINE = rb"[ \t]*{0}([ \t]+{0})*[ \t]*".replace(b"{0}", rb"[\w./:,+@%-]+")

# Unlike bash, tree-sitter treats escaped blanks and control bytes as white space, and ends a word
# at a backslash after a quote. So it parses a copy of the source with underscores in their places.
_QUOTED = rb"""(?s)\\.|\$'(?:\\.|[^'\\])*'|'[^']*'|"(?:\\.|[^"\\])*"|(?<![^ \t\n;|&(])#[^\n]*"""
_NO_BLANK_TO_BASH = rb"[\x01-\x08\x0b-\x1f\x7f-\xff]"


class Token(NamedTuple):
    start: int
    end: int
    template: str  # Without its quotes.
    role: Role
    given_to: str = ""  # The program that it is given to, or the variable that it is assigned to.
    globs: bool = False


class Syntax(NamedTuple):
    tokens: list[Token]  # In order. One may hold others, as "$(cat x)" does.
    commands: list[Span]  # The commands of a plain `a | b | c`, or else the whole line.
    inner_pipelines: list[Span] = []
    comments: list[Span] = []
    is_sure: bool = True  # If False, bash may parse it differently, and must get it unchanged.
    programs: list[int] = []  # Where the program's name starts, in each simple command.
    substitutions: list[Span] = []  # Each <(...) that is a word of a line of one simple command.


def without_comments(source: bytes, syntax: Syntax) -> bytes:
    """Puts spaces in their place, so that all else stays at its offset."""
    code = bytearray(source)
    for start, end in syntax.comments:
        code[start:end] = b" " * (end - start)
    return bytes(code)


def _masked(source: bytes) -> bytes:
    def mask(found: re.Match[bytes]) -> bytes:
        return b"__" if found[0].startswith(b"\\") and found[0] != b"\\\n" else found[0]

    return re.sub(_NO_BLANK_TO_BASH, b"_", re.sub(_QUOTED, mask, source))


def _is_read_as_by_bash(source: bytes, comments: list[Span]) -> bool:
    """False if our parse may differ from bash's, as with escapes and quotes inside "$(...)"."""
    nests_quotes = any(
        found.startswith(b'"') and re.search(rb"\$\((?![^()'\"]*\))|`|\$\{(?![^}'\"]*\})", found)
        for found in re.findall(_QUOTED, source)
    )
    # A backslash-newline may lie inside a word, which the parser would then read as two.
    unquoted = re.sub(_QUOTED, lambda found: b"\0" if found[0] == b"\\\n" else b"_", source)
    parts_a_word = re.search(rb"[^ \t\n\0]\0+[^ \t\n\0]", unquoted)
    starts_a_word = all(source[:start][-1:] in b" \t\n;|&()" for start, _ in comments)
    return starts_a_word and not parts_a_word and not (nests_quotes and b"\\" in source)


def syntax_of(source: bytes) -> Syntax:
    whole = [Span(0, len(source))]
    if re.fullmatch(_PLAIN_LINE, source):  # Skip loading the parser, which takes 6 ms.
        words = [Token(*w.span(), fsdecode(w[0]), "argument") for w in re.finditer(rb"\S+", source)]
        return Syntax(_with_roles(words), whole)
    root = tree_of(source)
    nodes = list(all_nodes(root))
    tokens = sorted(token for node in nodes for token in _tokens_in(node, source))
    comments = [Span(*node.byte_range) for node in nodes if node.type == "comment"]
    if root.has_error or not _is_read_as_by_bash(source, comments):
        return Syntax(tokens, whole, is_sure=False)
    if any(node.type == "heredoc_redirect" for node in nodes):
        return Syntax(tokens, whole, [], comments)
    bars = _top_bars(root)
    starts, ends = [0, *(bar + 1 for bar in bars)], [*bars, len(source)]
    inner = [
        span
        for node in nodes
        if node.type == "pipeline" and not set(_bars(node) or ()) & set(bars)
        if (span := _with_its_redirects(node))
    ]
    commands = list(map(Span, starts, ends))
    substitutions = sorted(
        Span(*node.byte_range) for node in nodes if _is_an_outer_substitution(node)
    )
    return Syntax(
        tokens, commands, inner, comments, True, _program_starts(root, len(commands)), substitutions
    )


def _is_an_outer_substitution(node: "Node") -> bool:
    if node.type != "process_substitution" or not _text(node).startswith("<("):
        return False
    while (parent := node.parent) and parent.type in (
        "command",
        "file_redirect",
        "redirected_statement",
    ):
        node = parent
    return bool(parent and parent.type == "program" and parent.child_count == 1)


def tree_of(source: bytes) -> "Node":
    return _parser().parse(_masked(source)).root_node


@cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def all_nodes(root: "Node") -> Iterator["Node"]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += node.named_children


def _text(node: "Node") -> str:
    return fsdecode(node.text or b"")


# Pipelines. The parser attaches a command's redirects to all that comes before them in the line.


def _top_bars(root: "Node") -> list[int]:
    statements = [node for node in root.children if node.type not in ("comment", ";")]
    if len(statements) != 1 or re.match(r"time\s", _text(statements[0])):
        return []
    return _bars(statements[0]) or []


def _program_starts(root: "Node", commands: int) -> list[int]:
    pending = [node for node in root.named_children if node.type != "comment"]
    found: list[Node] = []
    while pending:
        node = pending.pop()
        if node.type == "pipeline":
            pending += [child for child in node.named_children if child.type != "comment"]
        elif node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
            pending.append(body)
        else:
            found.append(node)
    names = [node.child_by_field_name("name") for node in found if node.type == "command"]
    return [name.start_byte for name in names if name] if len(found) == commands else []


def _bars(node: "Node") -> list[int] | None:
    """The places of the bars between its commands. None if it is no plain pipeline."""
    if node.type in ("list", "negated_command", "|&"):
        return None
    if node.type == "|":
        return [node.start_byte]
    if node.type == "redirected_statement":
        return _bars(node.children[0])
    bars: list[int] = []
    for child in node.children if node.type == "pipeline" else ():
        if (more := _bars(child)) is None:
            return None
        bars += more
    return bars


def _with_its_redirects(pipeline: "Node") -> Span | None:
    """The span with redirects. None if it is negated, in the background, or part of another."""
    node = pipeline
    while (parent := node.parent) and (
        parent.type == "redirected_statement"
        or (parent.type == "list" and parent.end_byte == node.end_byte)
    ):
        node = parent
    is_in_the_background = node.next_sibling and node.next_sibling.type == "&"
    is_a_start = parent and parent.type == "pipeline"
    if _text(pipeline).startswith("!") or is_a_start or is_in_the_background:
        return None
    return Span(pipeline.start_byte, node.end_byte)


# Tokens


def _tokens_in(node: "Node", source: bytes) -> list[Token]:
    field, token = node.children_by_field_name, partial(_token, source)
    match node.type:
        case "command":
            names = [word for name in field("name") for word in name.named_children]
            return _with_roles([token(word, "argument") for word in names + field("argument")])
        case "file_redirect" if words := field("destination"):
            rest = [token(word, "argument") for word in words[1:]]
            return [token(words[0], _role_of_target(node, words[0])), *rest]
        case "variable_assignment":
            name = "".join(map(_text, field("name")))
            return [token(value, "assignment")._replace(given_to=name) for value in field("value")]
        case "for_statement":
            return [token(word, "argument") for word in field("value")]
        case "array":
            return [token(word, "argument") for word in node.named_children]
        case "unary_expression" if re.match(r"-[defrsx]\s", _text(node)):
            return [token(node.named_children[-1], "tested")]
        case "heredoc_body":
            return [Token(*node.byte_range, fsdecode(source[slice(*node.byte_range)]), "code")]
    return []


def _with_roles(words: list[Token]) -> list[Token]:
    roles = roles_of([word.template for word in words])
    return [
        word._replace(role=role, given_to=given_to)
        for word, (role, given_to) in zip(words, roles, strict=True)
    ]


def _role_of_target(redirect: "Node", target: "Node") -> Role:
    operator = next(child.type for child in redirect.children if not child.is_named)
    if target.type == "number" or _text(target) == "/dev/null":
        return "text"
    if ">>" in operator:
        return "appended"
    return "output" if ">" in operator else "input"


def _token(source: bytes, node: "Node", role: Role) -> Token:
    parts = node.children if node.type == "concatenation" else [node]
    template = "".join(_template(part, source) for part in parts)
    if re.match(r"~(/|$)", _text(node)):
        template = "\0HOME\0" + template[1:]
    globs = any(p.type == "word" and re.search(r"[*?\[{]", _text(p)) for p in parts)
    return Token(*node.byte_range, template, role, globs=globs)


def _template(node: "Node", source: bytes) -> str:
    text = fsdecode(source[slice(*node.byte_range)])
    match node.type:
        case "word" | "number":
            return re.sub(r"(?s)\\(.)", r"\1", text)
        case "raw_string":
            return text[1:-1]
        case "string":
            return _in_double_quotes(node, source)
        case "simple_expansion" | "expansion":
            if re.fullmatch(r"\$\{(0|BASH_SOURCE(\[0\])?)%/\*\}", text):
                return OWN_FOLDER
            variable = re.fullmatch(r"\s*\$\{?(\w+(?::?[-=][^}$]*)?)\}?", text)
            return f"\0{variable[1]}\0" if variable else UNKNOWN
        case "command_substitution":
            if re.search(r"dirname.*(\$\{?0|BASH_SOURCE)", text):
                return OWN_FOLDER + "/.." * (text.count("/..") + text.count("dirname") - 1)
            return "\0PWD\0" if text.strip("$()` ") == "pwd" else UNKNOWN
    return UNKNOWN


def _in_double_quotes(node: "Node", whole: bytes) -> str:
    source, template, at = whole[slice(*node.byte_range)], "", 1

    def literal(end: int) -> str:
        return re.sub(r'\\([$`"\\])', r"\1", fsdecode(source[at:end]))

    for child in node.named_children:
        if child.type != "string_content":
            template += literal(child.start_byte - node.start_byte) + _template(child, whole)
            at = child.end_byte - node.start_byte
    return template + literal(-1)
