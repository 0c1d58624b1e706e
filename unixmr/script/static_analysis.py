"""What can be said of a script without running it: for --explain, and whether it is one pipeline."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from unixmr.runtime.text import printable
from unixmr.script.instrumentation import ScriptSite, sites_in, why_left_as_it_is
from unixmr.shell import command_kinds
from unixmr.shell.classify import DECOMPRESSORS, classified
from unixmr.shell.command_lines import parse, split_pipeline
from unixmr.shell.filters.mapper_analysis import WITHOUT_EFFECT
from unixmr.shell.grammar import all_nodes, tree_of

if TYPE_CHECKING:
    from tree_sitter import Node


def as_one_line(
    source: bytes, path: str, arguments: Sequence[str]
) -> tuple[str, dict[str, str]] | None:
    """A one-pipeline script as a line, with variables in place of its arguments. Otherwise None."""
    text = re.sub(WITHOUT_EFFECT, "", os.fsdecode(source)).strip()
    root = tree_of(code := os.fsencode(text))
    statements = [child for child in root.children if child.type not in ("comment", ";")]
    is_one = len(statements) == 1 and statements[0].type in (
        "pipeline",
        "command",
        "redirected_statement",
    )
    if not is_one or root.has_error or (len(parse(text)) == 1 and not parse(text)[0].outer_program):
        return None
    variables = {f"MR_ARGUMENT_{number}": value for number, value in enumerate([path, *arguments])}
    named = (
        node for node in all_nodes(root) if node.type in ("variable_name", "special_variable_name")
    )
    for node in sorted(named, key=lambda node: -node.start_byte):
        (start, end), name = node.byte_range, code[slice(*node.byte_range)]
        if name.isdigit() and code[start - 1 : start] == b"{":
            code = code[:start] + b"MR_ARGUMENT_" + code[start:]
        elif name.isdigit():
            code = code[:start] + b"{MR_ARGUMENT_%s}%s" % (name[:1], name[1:]) + code[end:]
        elif code[start - 2 : end + 1] == b'"$@"':
            words = (b'"$MR_ARGUMENT_%d"' % number for number in range(1, len(variables)))
            code = code[: start - 2] + b" ".join(words) + code[end + 1 :]
        elif name in (b"@", b"*", b"#", b"BASH_SOURCE"):
            return None
    line = os.fsdecode(code)
    return line, {name: value for name, value in variables.items() if re.search(rf"{name}\b", line)}


def _for_each_file(loop: "Node", source: bytes) -> str | None:
    """The mr-pipe command that runs a loop over files in parallel, if its body is one pipeline."""

    def text_of(node: "Node") -> str:
        return os.fsdecode(source[slice(*node.byte_range)])

    body = loop.child_by_field_name("body")
    files = list(map(text_of, loop.children_by_field_name("value")))
    statements = [child for child in body.named_children if child.type != "comment"] if body else []
    if (
        len(statements) != 1
        or not files
        or statements[0].type not in ("pipeline", "command", "redirected_statement")
    ):
        return None
    name = "".join(map(text_of, loop.children_by_field_name("variable")))
    use = rf"\$(?:{name}\b|\{{{name}\}})"
    line, options = text_of(statements[0]), []
    if written := re.search(
        rf"""\s*>\s*"?([^\s"'<>]+)/"?(?:{use}|\$\{{{name}#[^}}]*\}}|\$\(basename "?{use}"?\))"?\s*$""",
        line,
    ):
        line, options = line[: written.start()], ["--same-names", "-o", written[1]]
    first, *others = split_pipeline(line)
    first, reads = re.subn(rf'\s*(?:<\s*|\s)"?{use}"?(?=\s*$)', "", first, count=1)
    if not reads:
        return None
    only_reads = first.split()[0] in ("cat", *DECOMPRESSORS) and others
    line = re.sub(
        rf"\$(\{{?){name}\b",
        r"$\1MR_INPUT_FILE",
        " | ".join(others if only_reads else [first, *others]),
    )
    inputs = ("-i " + (file if set(file) & set("$'\"") else shlex.quote(file)) for file in files)
    return " ".join(["mr-pipe --each-file", *inputs, *options, shlex.quote(line)])


def _verdicts(site: ScriptSite, environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for text in site.texts:
        is_literal = all(word.text is not None for parsed in parse(text) for word in parsed.words)
        kind = classified(text, environment).kind if is_literal else None
        if isinstance(kind, command_kinds.Unknown):
            yield text, f"runs as it is: {kind.why}"
        else:
            yield (
                text,
                "is spread if its input is large"
                + ("" if is_literal else ", and its words allow it"),
            )


def explanation(source: bytes, environment: Mapping[str, str]) -> Iterator[str]:
    if why := why_left_as_it_is(source):
        yield f"the whole script runs as it is: {printable(why)}"
    entries: list[tuple[int, list[str]]] = []
    sites, nodes = sites_in(source), list(all_nodes(tree_of(source)))
    pipelines = [node for node in nodes if node.type == "pipeline"]
    outer = [
        pipeline
        for pipeline in pipelines
        if not any(
            o != pipeline and o.start_byte == pipeline.start_byte and o.end_byte > pipeline.end_byte
            for o in pipelines
        )
    ]
    by_start: dict[int, list[ScriptSite]] = {}
    for site in sites:
        around = [
            node
            for node in outer
            if site.statement <= node.start_byte <= site.starts[0] < node.end_byte
        ]
        by_start.setdefault(around[0].start_byte if around else site.starts[0], []).append(site)
    texts = {node.start_byte: os.fsdecode(source[slice(*node.byte_range)]) for node in outer}
    for start in texts.keys() | by_start.keys():
        starting = by_start.get(start, [])
        lines = [
            f"   {printable(text, 100)} {printable(verdict)}"
            for site in starting
            for text, verdict in _verdicts(site, environment)
        ]
        shown = " | ".join(split_pipeline(texts[start])) if start in texts else starting[0].texts[0]
        entries.append((start, [printable(shown, 200), *(lines or ["   runs as it is"])]))
    for loop in (node for node in nodes if node.type == "for_statement"):
        if command := _for_each_file(loop, source):
            entries.append(
                (
                    loop.start_byte,
                    [
                        "a loop over files. To run its turns side by side, write:",
                        f"   {printable(command)}",
                    ],
                )
            )
    for start, (headline, *lines) in sorted(entries):
        number = source.count(b"\n", 0, start) + 1
        yield from (f"line {number}: {headline}", *lines)
