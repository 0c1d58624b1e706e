"""Finds the runs of known commands in a script, and puts a hook before each.

Apart from renaming BASH_SOURCE, text is only inserted, and never a newline, so the script keeps its
meaning and its line numbers. bash's own parser must confirm each place.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from unixmr.shell.classify import DECOMPRESSORS
from unixmr.shell.filters.known_commands import AWKS, GREPS
from unixmr.shell.filters.simple_command import shell
from unixmr.shell.grammar import all_nodes, tree_of

if TYPE_CHECKING:
    from tree_sitter import Node

# A site that reads a pipe is worth a job only with one of these, which may read all input first.
_GATHERING = {"sort", "shuf", "wc", *AWKS}
_WORKING = {
    *_GATHERING,
    *GREPS,
    "zgrep",
    "cut",
    "tr",
    "sed",
    "jq",
    "rev",
    "fold",
    "expand",
    "perl",
    "paste",
}
_KNOWN = {*_WORKING, *DECOMPRESSORS, "cat", "uniq", "head", "tail"}
_WORD = rb"""(?:[^\s;&|()<>"'\\]|"[^"\\`()]*"|'[^']*')+"""
_QUIET = rb"(?:[ \t]*2>[ \t]*/dev/null)?"
_BAR = rb"(?:[ \t]|\\\n)*\|(?![|&])(?:\s|\\\n|#.*\n)*"
_STATEMENT_PARTS = ("pipeline", "list", "redirected_statement", "negated_command")
_NOTICES_A_CHANGE = (
    rb"BASH_COMMAND|expand_aliases|\btrap\b.*\b(DEBUG|RETURN)\b|BASH_SOURCE\[(?!0\])[^]]*\]"
    rb"|\bhash +-p|\benable +-|\bulimit +-\w*[ftv]"
)
_COPIES_FUNCTIONS = rb"\b(export|declare|typeset) +-\w*f|\bset +(-\w*a|-o +allexport)"
STUB_WORDS = 7  # As in prelude.bash.


class ScriptSite(NamedTuple):
    """Consecutive commands of one pipeline."""

    line: int
    statement: int  # Where the statement that holds them starts.
    names: list[str]
    starts: list[int]  # Where each name starts.
    texts: list[str]
    # Shell words that may name its input files. None if it reads a pipe, or if they are unsafe to
    # expand before the statement runs.
    operands: str | None
    words: bytes  # The words of all its commands, as tree-sitter delimits them.


def why_left_as_it_is(source: bytes) -> str:
    """Why the script must not be rewritten, or "". Some scripts could notice the stubs."""
    found = re.search(_NOTICES_A_CHANGE, re.sub(rb"(?m)^\s*#.*", b"", source))
    return f"it uses {os.fsdecode(found[0])}" if found else ""


def _ancestors(node: "Node") -> Iterator["Node"]:
    while parent := node.parent:
        yield (node := parent)


def _statement_of(node: "Node") -> "Node":
    while node.parent and node.parent.type in _STATEMENT_PARTS:
        node = node.parent
    return node


def _name_of(command: "Node", source: bytes) -> str:
    name = command.child_by_field_name("name")
    return os.fsdecode(source[slice(*name.byte_range)]) if name else ""


def _may_be_hooked(command: "Node", source: bytes) -> bool:
    for above in _ancestors(command):
        is_copied = above.type == "function_definition" and re.search(_COPIES_FUNCTIONS, source)
        is_in_backquotes = above.type == "command_substitution" and source[above.start_byte] == ord(
            "`"
        )
        if (
            is_copied
            or is_in_backquotes
            or above.type.startswith("heredoc")
            or above.type == "ERROR"
        ):
            return False
    statement = source[slice(*_statement_of(command).byte_range)]
    return _name_of(command, source) in _KNOWN and not re.search(rb"PIPESTATUS|\$\{?_\b", statement)


def _follows(run: list["Node"], command: "Node", source: bytes) -> bool:
    """Whether the run's last command pipes into this one, with no redirect in the way."""
    reading = rb"(?:[ \t]*<[ \t]*%s)?" % _WORD if len(run) == 1 else b""
    gap = source[run[-1].end_byte : command.start_byte]
    after = re.match(rb"(?:[<>]&|&>|\\\n|%s|[^\n;&|)])*" % _WORD, source[command.end_byte :])
    has_redirects = any(
        b"redirect" in child.type.encode() for node in (run[-1], command) for child in node.children
    )
    return bool(
        re.fullmatch(_QUIET + reading + _QUIET + _BAR, gap)
        and after
        and b"<" not in after[0]
        and not has_redirects
    )


def _site_of(run: list["Node"], commands: list["Node"], source: bytes) -> ScriptSite | None:
    head, names = run[0], [_name_of(command, source) for command in run]
    statement, after = _statement_of(head), source[head.end_byte :]
    feeder = next(
        (
            command
            for command in commands
            if re.fullmatch(_BAR, source[command.end_byte : head.start_byte])
        ),
        None,
    )
    reads_a_pipe = bool(
        feeder or re.search(rb"(?<!\|)\|\s*\Z", source[statement.start_byte : head.start_byte])
    )
    reads_text = re.match(rb"[ \t]*<<", after) or any(
        child.type == "herestring_redirect" for child in head.children
    )
    if reads_text or (feeder and _name_of(feeder, source) in ("echo", "printf")):
        return None
    if (_GATHERING if reads_a_pipe else _WORKING).isdisjoint(names):
        return None
    words = [
        source[slice(*argument.byte_range)] for argument in head.children_by_field_name("argument")
    ]
    redirects = head.children_by_field_name("redirect")
    words += [
        source[slice(*redirect.named_children[-1].byte_range)]
        for redirect in redirects
        if redirect.named_children
    ]
    words += re.findall(rb"\A%s[ \t]*<[ \t]*(%s)" % (_QUIET, _WORD), after)
    words = [word for word in words if not re.fullmatch(rb"-.*|'[^']*[{ \n][^']*'", word)]
    operands = b" ".join(words)
    has_effects = re.search(
        rb"`|[$<>]\(|\$\[|\$\{[^}]*[=?[]|RANDOM|\n", operands.replace(b"[@]", b"")
    )
    is_first = not re.search(rb"[|&]", source[statement.start_byte : head.start_byte])
    starts = [name.start_byte for command in run for name in command.children_by_field_name("name")]
    return ScriptSite(
        head.start_point[0] + 1,
        statement.start_byte,
        names,
        starts,
        [os.fsdecode(source[slice(*command.byte_range)]) for command in run],
        os.fsdecode(operands) if is_first and not has_effects else None,
        b" ".join(source[at : command.end_byte] for at, command in zip(starts, run, strict=True)),
    )


def _with_insertions(source: bytes, insertions: Iterable[tuple[int, int, str]]) -> bytes:
    """An insertion is (offset, bytes replaced, text). Those at one offset keep their order."""
    pieces, at = [], 0
    for offset, replaced, text in sorted(insertions, key=lambda edit: edit[0]):
        pieces += [source[at:offset], os.fsencode(text)]
        at = offset + replaced
    return b"".join([*pieces, source[at:]])


def _as_bash_reads(source: bytes) -> str:
    """The source as bash pretty-prints it. Empty after a syntax error, or before bash 5.0."""
    command = [shell(), "--pretty-print", "-O", "extglob", "/dev/stdin"]
    done = subprocess.run(command, input=source, capture_output=True, env={})
    return "" if done.returncode else os.fsdecode(done.stdout)


def _with_plain_words(sites: list[ScriptSite]) -> list[ScriptSite]:
    """Drops sites where tree-sitter missed a command's end: bash rejects their words in a `for`."""
    if not sites or _as_bash_reads(
        b"".join(b"for x in %s; do :; done\n" % site.words for site in sites)
    ):
        return sites
    half = len(sites) // 2
    return _with_plain_words(sites[:half]) + _with_plain_words(sites[half:]) if half else []


def _confirmed(sites: list[ScriptSite], source: bytes) -> list[ScriptSite]:
    """Keeps the sites that bash too parses as commands. Each gets a mark with two blanks, which
    bash prints as one between words, but keeps in a string or a here-document."""
    marks = [(site.statement, 0, f"__mr_{n}  x; ") for n, site in enumerate(sites)]
    marks += [
        (at, 0, f"__mr_{n}_{k}  ")
        for n, site in enumerate(sites)
        for k, at in enumerate(site.starts)
    ]
    printed = _as_bash_reads(_with_insertions(source, marks))
    start = r"(?:^[ \t]*|[;&(] ?|\b(?:if|while|until) )"

    def is_confirmed(n: int, site: ScriptSite) -> bool:
        before = [rf"(?:{start}|[|!] )", *[r"\| "] * (len(site.names) - 1)]
        patterns = [
            rf"{text}(?:\w+=\S* )*__mr_{n}_{k} {site.names[k]}\b" for k, text in enumerate(before)
        ]
        return all(
            re.search(pattern, printed, re.MULTILINE)
            for pattern in [rf"{start}__mr_{n} x\b", *patterns]
        )

    return [site for n, site in enumerate(sites) if is_confirmed(n, site)]


def sites_in(source: bytes) -> list[ScriptSite]:
    if why_left_as_it_is(source):
        return []
    commands = sorted(
        (node for node in all_nodes(tree_of(source)) if node.type == "command"),
        key=lambda node: node.start_byte,
    )
    runs: list[list[Node]] = []
    for command in (command for command in commands if _may_be_hooked(command, source)):
        # A command's words may hold other runs, so the one that it follows need not be the last.
        run = next(
            (earlier for earlier in reversed(runs[-8:]) if _follows(earlier, command, source)), None
        )
        if run:
            run.append(command)
        else:
            runs.append([command])
    ends = {command.end_byte: command for command in commands}

    def before(head: "Node") -> list["Node"]:
        return [
            ends[at] for at in range(max(0, head.start_byte - 200), head.start_byte) if at in ends
        ]

    sites = [site for run in runs if (site := _site_of(run, before(run[0]), source))]
    sites = _with_plain_words(sites)
    return _confirmed(sites, source) if sites else []


def rewritten(source: bytes, sites: list[ScriptSite], prelude: str) -> bytes:
    """`prelude` is the path of the file that defines the hooks."""
    insertions = [(0, 0, f". {shlex.quote(prelude)}; ")]
    for number, site in enumerate(sites):
        operands = "-" if site.operands is None else site.operands
        asking = shlex.join([str(number), " ".join(site.names), operands])
        asking += ' "$@"' if re.search(r"\$\{?[0-9@*#!]", operands) else ""
        # The hook preserves $?, and `&& :` keeps a nonzero one from triggering `set -e`.
        insertions.append((site.statement, 0, f'__mr_ask "$?" {asking} && :; '))
    for number, site in enumerate(sites):
        insertions += [
            (at, 0, f'"${{__mr_{number}[@]:{STUB_WORDS * k}:{STUB_WORDS}}}" ')
            for k, at in enumerate(site.starts)
        ]
    names = (node for node in all_nodes(tree_of(source)) if node.type == "variable_name")
    insertions += [
        (name.start_byte, 11, "__mr_source") for name in names if name.text == b"BASH_SOURCE"
    ]
    return _with_insertions(source, insertions)
