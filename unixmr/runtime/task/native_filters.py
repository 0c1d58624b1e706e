"""Does the work of a few simple filters in the C library, without a process or a pipe.

It handles only filters whose output is the same in every implementation. From the first chunk that
holds anything unusual, and on any host without the library, the real program runs.
"""

from __future__ import annotations

import getopt
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from typing import NamedTuple

from unixmr.runtime.sort import engine
from unixmr.runtime.sort.sorter import count_lines
from unixmr.runtime.system.environment import locale_for
from unixmr.runtime.task.command_resolver import is_script

MAX_FIELD, LONGEST_TEXT = 255, 255
_LAST_FIELD, _NO_FIELD, _BLANKS = -1, -2, -1  # As in sort/native/fields.c.
_AWK_ITEM = r'\$(?:0|[1-9][0-9]{0,2}|NF)\b|"(?:[ !#-\[\]-~]|\\[t"\\])*"|,'
_VERSIONS = {
    "cut": rb"cut \(GNU coreutils",
    "wc": rb"wc \(GNU coreutils",
    "grep": rb"grep \(GNU grep",
    "jq": rb"jq-1\.",
    **dict.fromkeys(["awk", "gawk", "mawk"], rb"GNU Awk|mawk 1\.3\.4"),
}


class NativeFilter(NamedTuple):
    function: str = ""  # Its name in the library. Without one, all lines pass.
    arguments: tuple[object, ...] = ()
    counts: bool = False  # Whether it prints only the number of lines that pass.


def _as_cut(words: list[str]) -> NativeFilter | None:
    options, files = getopt.getopt(words, "d:f:s")
    given = dict(options)
    separator, fields = given.get("-d", "\t"), given.get("-f", "")
    is_plain = re.fullmatch(r"[\t -~]", separator) and re.fullmatch(r"[-,0-9]{1,255}", fields)
    if files or len(given) < len(options) or not is_plain:
        return None
    ranges: list[int] = []
    for text in fields.split(","):
        if not (found := re.fullmatch(r"([1-9][0-9]*)?(-?)([1-9][0-9]*)?", text)) or text in "-":
            return None
        first = int(found[1] or 1)
        last = int(found[3] or 0) if found[2] else first
        is_ascending = not ranges or 0 < ranges[-1] < first
        if not is_ascending or 0 < last < first or max(first, last) > MAX_FIELD:
            return None
        ranges += [first, last]
    return NativeFilter("cut_fields", (ord(separator), ranges, len(ranges) // 2, "-s" in given))


def _as_awk(words: list[str]) -> NativeFilter | None:
    options, operands = getopt.getopt(words, "F:")
    separator = {r"\t": "\t"}.get(typed := dict(options).get("-F", " "), typed)
    printing = rf"\s*\{{\s*print\b((?:[ \t]*(?:{_AWK_ITEM}))+)[ \t]*;?\s*\}}\s*"
    program = len(operands) == 1 and re.fullmatch(printing, operands[0], re.ASCII)
    if not program or not re.fullmatch(r"[ \t,;:|/=]", separator):
        return None
    tokens = re.findall(_AWK_ITEM, program[1])
    if any(a == b == "," for a, b in zip([",", *tokens], [*tokens, ","])):
        return None
    items, constants = [_NO_FIELD, 0], b""
    for token in [*tokens, r'"\n"']:
        if token.startswith("$"):
            items += [_LAST_FIELD if token == "$NF" else int(token[1:]), 0]
        else:
            text = b" " if token == "," else token[1:-1].encode().decode("unicode_escape").encode()
            items[-1], constants = items[-1] + len(text), constants + text
    items = items if items[1] else items[2:]
    kind = _BLANKS if separator == " " else ord(separator)
    return NativeFilter("print_fields", (kind, items, len(items) // 2, constants))


def _as_grep(words: list[str]) -> NativeFilter | None:
    options, operands = getopt.getopt(words, "EFace:hv")
    given, patterns = dict(options), [value for name, value in options if name == "-e"] + operands
    special = "" if "-F" in given else r".[]*^$\+?(){}|" if "-E" in given else ".[]*^$\\"
    if "-a" not in given or len(patterns) != 1 or given.keys() >= {"-E", "-F"}:
        return None
    if not re.fullmatch(rf"[\t -~]{{1,{LONGEST_TEXT}}}", pattern := patterns[0]) or set(
        pattern
    ) & set(special):
        return None
    return NativeFilter(
        "grep_lines", (pattern.encode(), len(pattern), "-v" in given), "-c" in given
    )


def _as_jq(words: list[str]) -> NativeFilter | None:
    options, operands = getopt.getopt(words, "crM", ["raw-output"])
    is_a_path = len(operands) == 1 and re.fullmatch(r"(\.[A-Za-z_]\w*)+", operands[0], re.ASCII)
    is_raw = not {"-r", "--raw-output"}.isdisjoint(words) or ("-r", "") in options
    # jq 1.6 reads .e0 as a number.
    if (
        not is_a_path
        or not is_raw
        or len(operands[0]) > LONGEST_TEXT
        or re.search(r"\.[eE][0-9]", operands[0])
    ):
        return None
    keys = operands[0].encode().split(b".")[1:]
    return NativeFilter("json_values", (b"".join(bytes([len(key)]) + key for key in keys),))


def as_native_filter(argv: list[str]) -> NativeFilter | None:
    """The native equivalent of a command, judged by its words and not by this host's programs."""
    program, *words = argv
    try:
        if program in ("awk", "gawk", "mawk"):
            return _as_awk(words)
        if argv == ["wc", "-l"]:
            return NativeFilter(counts=True)
        reader = {"cut": _as_cut, "grep": _as_grep, "jq": _as_jq}.get(program)
        return reader(words) if reader else None
    except getopt.GetoptError:
        return None


@cache
def _is_the_standard(program: str, search_path: str | None) -> bool:
    path = shutil.which(program, path=search_path)
    if not path or not os.path.isabs(path) or is_script(path):
        return False
    asking = ["-W", "version"] if program.endswith("awk") else ["--version"]
    try:
        said = subprocess.run([path, *asking], input=b"", capture_output=True, env={}).stdout
    except OSError:
        return False
    return bool(re.match(_VERSIONS[program], said))


def native_filter_for(argv: list[str], variables: Mapping[str, str]) -> NativeFilter | None:
    """The native equivalent of a command, or None if this host's program might behave otherwise."""
    locale = locale_for("LC_CTYPE", variables)
    # In other encodings, an ASCII byte may be the second half of a character.
    is_plain = re.fullmatch(r"(?i)C|POSIX|.*\.utf-?8", locale)
    has_settings = "GREP_OPTIONS" in variables or (
        argv[0] == "jq" and os.path.isfile(f"{variables.get('HOME')}/.jq")
    )
    if engine.active.NAME != "native" or not is_plain or has_settings:
        return None
    found = as_native_filter(argv)
    return found if found and _is_the_standard(argv[0], variables.get("PATH")) else None


def _passing(
    native: NativeFilter,
    chunks: Iterator[bytes],
    program: Callable[[Iterable[bytes]], Iterator[bytes]],
) -> Iterator[bytes]:
    from unixmr.runtime.sort.ctypes_bindings import LineFilter

    apply, pending = LineFilter(native.function, native.arguments), list[bytes]()
    for chunk in chunks:
        if not (start := chunk.find(b"\n") + 1):
            pending.append(chunk)
            continue
        # The line that two chunks share is filtered by itself, so that no chunk is copied.
        shared, end = b"".join([*pending, chunk[:start]]), chunk.rfind(b"\n") + 1
        if (output := apply((shared, 0, len(shared)), (chunk, start, end))) is None:
            return (yield from program(chain(pending, [chunk], chunks)))
        pending = [chunk[end:]]
        yield output
    if last := b"".join(pending):
        output = apply((last + b"\n", 0, len(last) + 1))
        yield from program([last]) if output is None else [output]


def filtered(
    native: NativeFilter,
    chunks: Iterable[bytes],
    program: Callable[[Iterable[bytes]], Iterator[bytes]],
    on_a_match: Callable[[], None],
) -> Iterator[bytes]:
    """`program` runs the real one on the rest of the input. A filter that counts never needs it."""
    lines = 0
    for output in filter(
        None, _passing(native, iter(chunks), program) if native.function else chunks
    ):
        on_a_match()
        if native.counts:
            lines += count_lines(output)
        else:
            yield output
    if native.counts:
        yield b"%d\n" % lines
