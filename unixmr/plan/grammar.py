"""Bash source as tokens with roles, and the places of its pipelines. tree-sitter does the parsing."""

import re
from collections.abc import Iterator
from functools import cache
from os import fsdecode
from typing import TYPE_CHECKING, NamedTuple

from unixmr.host.seal import Role
from unixmr.host.specs import Span
from unixmr.plan.operands import roles_of

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

# In a template, what the shell would expand stands between two NULs, which no word can hold.
UNKNOWN, OWN_FOLDER = "\0\0", "\0.\0"

_PLAIN_LINE = rb"[ \t]*{0}([ \t]+{0})*[ \t]*".replace(b"{0}", rb"[\w./:,+@%-]+")


class Token(NamedTuple):
    start: int
    end: int
    template: str  # Without its quotes.
    role: Role
    owner: str = ""  # The program that it is given to, or the variable that it is assigned to.
    globs: bool = False


class Syntax(NamedTuple):
    tokens: list[Token]  # In order. One may hold others, as "$(cat x)" does.
    stages: list[Span]  # Those of a plain `a | b | c`, or else the whole.
    inner_pipelines: list[Span] = []
    comments: list[Span] = []


def syntax_of(source: bytes) -> Syntax:
    whole = [Span(0, len(source))]
    if re.fullmatch(_PLAIN_LINE, source):  # Spares the start of a small job the parser's 6 ms.
        words = [Token(*w.span(), fsdecode(w[0]), "argument") for w in re.finditer(rb"\S+", source)]
        return Syntax(_with_roles(words), whole)
    root = _parser().parse(source).root_node
    nodes = list(_all_nodes(root))
    tokens = sorted(token for node in nodes for token in _tokens_in(node))
    comments = [Span(*node.byte_range) for node in nodes if node.type == "comment"]
    if root.has_error or any(node.type == "heredoc_redirect" for node in nodes):
        return Syntax(tokens, whole, [], comments)
    bars = _top_bars(root)
    starts, ends = [0, *(bar + 1 for bar in bars)], [*bars, len(source)]
    inner = [
        span
        for node in nodes
        if node.type == "pipeline" and not set(_bars(node) or ()) & set(bars)
        if (span := _with_its_redirects(node))
    ]
    return Syntax(tokens, list(map(Span, starts, ends)), inner, comments)


@cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _all_nodes(root: "Node") -> Iterator["Node"]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += node.named_children


def _text(node: "Node") -> str:
    return fsdecode(node.text or b"")


# Pipelines. The parser hangs a stage's redirects on all that comes before them in the line.


def _top_bars(root: "Node") -> list[int]:
    statements = [node for node in root.children if node.type not in ("comment", ";")]
    if len(statements) != 1 or re.match(r"time\s", _text(statements[0])):
        return []
    return _bars(statements[0]) or []


def _bars(node: "Node") -> list[int] | None:
    """The places of the bars between its stages. None if it is no plain pipeline."""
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
    """None for one that is negated, in the background, or only the start of a longer pipeline."""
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


def _tokens_in(node: "Node") -> list[Token]:
    field = node.children_by_field_name
    match node.type:
        case "command":
            names = [word for name in field("name") for word in name.named_children]
            return _with_roles([_token(word, "argument") for word in names + field("argument")])
        case "file_redirect" if words := field("destination"):
            rest = [_token(word, "argument") for word in words[1:]]
            return [_token(words[0], _role_of_target(node, words[0])), *rest]
        case "variable_assignment":
            name = "".join(map(_text, field("name")))
            return [_token(value, "assignment")._replace(owner=name) for value in field("value")]
        case "for_statement":
            return [_token(word, "argument") for word in field("value")]
        case "array":
            return [_token(word, "argument") for word in node.named_children]
        case "unary_expression" if re.match(r"-[defrsx]\s", _text(node)):
            return [_token(node.named_children[-1], "tested")]
        case "heredoc_body":
            return [Token(*node.byte_range, _text(node), "code")]
    return []


def _with_roles(words: list[Token]) -> list[Token]:
    roles = roles_of([word.template for word in words])
    return [
        word._replace(role=role, owner=owner)
        for word, (role, owner) in zip(words, roles, strict=True)
    ]


def _role_of_target(redirect: "Node", target: "Node") -> Role:
    operator = next(child.type for child in redirect.children if not child.is_named)
    if target.type == "number" or _text(target) == "/dev/null":
        return "text"
    if ">>" in operator:
        return "appended"
    return "output" if ">" in operator else "input"


def _token(node: "Node", role: Role) -> Token:
    parts = node.children if node.type == "concatenation" else [node]
    template = "".join(map(_template, parts))
    if re.match(r"~(/|$)", _text(node)):
        template = "\0HOME\0" + template[1:]
    globs = any(p.type == "word" and re.search(r"(?<!\\)[*?\[{]", _text(p)) for p in parts)
    return Token(*node.byte_range, template, role, globs=globs)


def _template(node: "Node") -> str:
    text = _text(node)
    match node.type:
        case "word" | "number":
            return re.sub(r"(?s)\\(.)", r"\1", text)
        case "raw_string":
            return text[1:-1]
        case "string":
            return _in_double_quotes(node)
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


def _in_double_quotes(node: "Node") -> str:
    source, template, at = node.text or b"", "", 1

    def literal(end: int) -> str:
        return re.sub(r'\\([$`"\\])', r"\1", fsdecode(source[at:end]))

    for child in node.named_children:
        if child.type != "string_content":
            template += literal(child.start_byte - node.start_byte) + _template(child)
            at = child.end_byte - node.start_byte
    return template + literal(-1)
