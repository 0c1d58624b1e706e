"""Which commands give the same bytes for a stream as for its pieces, one after the other."""

import os
import re
from collections.abc import Sequence

from unixmr.runtime.sources.split_carry_over import StreamRules
from unixmr.runtime.system.children import printed_by
from unixmr.shell.filters.splittability import (
    AddsUp,
    Filter,
    NotInTable,
    NotSplittable,
    Remembers,
    is_read_once,
    options_in,
    text_of,
)

AWKS, GREPS = ("awk", "gawk", "mawk", "nawk"), ("grep", "egrep", "fgrep")
_SEE_ALL_LINES = (
    r"sort|uniq|head|tail|tac|nl|shuf|join|comm|column|pr|fmt|c?split|tsort|od|xxd|hexdump|diff|cmp"
    r"|base(32|64)|(ck|md5|sha\d+|b2)sum|datamash|mr-(shuffle|reduce)"
)
_GREP_SHORT = "EFGPUaivwxohHse:f:"
_GREP_LONG = (
    "extended-regexp", "fixed-strings", "basic-regexp", "perl-regexp", "ignore-case", "text",
    "invert-match", "word-regexp", "line-regexp", "only-matching", "no-filename", "no-messages",
    "with-filename", "line-buffered", "regexp=", "file=", "color=", "colour=",
)  # fmt: skip
_GREP_REMEMBERING_SHORT = "A:B:C:m:nbqlLz0123456789"
_GREP_REMEMBERING_LONG = (
    "after-context=", "before-context=", "context=", "max-count=", "line-number", "byte-offset",
    "quiet", "silent", "files-with-matches", "files-without-match", "null-data",
)  # fmt: skip
_JQ_FLAG = r"-[crSaMR]+|--(compact-output|raw-output|sort-keys|ascii-output|raw-input|unbuffered)"
_JQ_REMEMBERING_FLAG = r"-[a-zA-Z]*[snj][a-zA-Z]*|--(slurp|null-input|join-output)"
_JQ_REMEMBERS = r"(?<![.\w$])(input\w*|halt\w*)\b"
_JQ_LOOKS_OUTSIDE = r"(?<![.\w$])(now|env|import|include|modulemeta)\b|\$(__|ENV)"


def as_filter(program: str, words: Sequence[str]) -> Filter:
    """Describes a line-by-line command that writes no file. Raises NotSplittable for any other."""
    if program in GREPS:
        return as_grep(words)
    if program in AWKS:
        return _as_awk(words)
    match program:
        case "cat":
            return _as_cat(words)
        case "rev":  # It joins a line that holds a NUL to the next.
            return Filter(options_in(words, "")[1], keeps_a_line=True, boundaries="no NUL")
        case "cut":
            return _as_cut(words)
        case "fold":
            flags = [f"-w{word[1:]}" if re.fullmatch("-[0-9]+", word) else word for word in words]
            return Filter(
                options_in(flags, "bsw:", ["bytes", "spaces", "width="])[1], keeps_a_line=True
            )
        case "expand":
            return Filter(options_in(words, "it:", ["initial", "tabs="])[1], keeps_a_line=True)
        case "perl":
            from unixmr.shell.filters.perl import as_perl

            return as_perl(words)
        case "tr":
            return _as_tr(words)
        case "sed":
            return _as_sed(words)
        case "jq":
            return _as_jq(words)
        case "wc":
            raise AddsUp("it counts all its input")
        case "paste":
            raise _what_paste_remembers(words)
    if re.fullmatch(_SEE_ALL_LINES, program):
        raise Remembers("it needs all its lines at once, or in order")
    raise NotInTable("it is not in the table of known commands")


def _grep_options(words: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    # getopt lacks optional values. This also alters a pattern `--color`, but patterns go unused.
    words = [f"{word}=auto" if re.fullmatch("--colou?r", word) else word for word in words]
    short, long = _GREP_SHORT + _GREP_REMEMBERING_SHORT, [*_GREP_LONG, *_GREP_REMEMBERING_LONG]
    return options_in(words, short + "c", [*long, "count"])


def as_grep(words: Sequence[str], may_count: bool = False) -> Filter:
    options, operands = _grep_options(words)
    for name, value in options:
        is_remembering = name[2:] in [option.rstrip("=") for option in _GREP_REMEMBERING_LONG]
        if is_remembering or (len(name) == 2 and name[1] in _GREP_REMEMBERING_SHORT):
            raise Remembers(f"its option {name} looks beyond one line")
        if name in ("-f", "--file") and is_read_once(value):
            raise NotSplittable("its patterns can be read only once")
    given = {name for name, _ in options}
    if given & {"-c", "--count"} and not may_count:
        raise AddsUp("it counts all its input")
    return Filter(operands if given & {"-e", "-f", "--regexp", "--file"} else operands[1:])


def _as_cat(words: Sequence[str]) -> Filter:
    showing = ["show-all", "show-ends", "show-tabs", "show-nonprinting"]
    options, files = options_in(
        words, "nbsAeEtTv", ["number", "number-nonblank", "squeeze-blank", *showing]
    )
    for name, _ in options:
        if name[1:] in ("n", "b", "s") or name.startswith(("--number", "--squeeze")):
            raise Remembers(f"its option {name} looks beyond one line")
    return Filter(files, keeps_a_line=True)


def _what_paste_remembers(words: Sequence[str]) -> Remembers:
    options, files = options_in(words, "sd:", ["serial", "delimiters="])
    is_grouping = set(files) == {"-"} and {"-s", "--serial"}.isdisjoint(dict(options))
    grouped = Filter(stream=StreamRules(group=len(files)), keeps_a_line=True)
    return Remembers("it joins lines", grouped if is_grouping and len(files) > 1 else None)


def _as_cut(words: Sequence[str]) -> Filter:
    long = ["bytes=", "characters=", "delimiter=", "fields=", "output-delimiter="]
    options, files = options_in(words, "b:c:d:f:ns", [*long, "only-delimited", "complement"])
    if any(value == "\n" for _, value in options):
        raise Remembers("it takes line ends for separators")
    return Filter(files, keeps_a_line={"-s", "--only-delimited"}.isdisjoint(dict(options)))


def _as_tr(words: Sequence[str]) -> Filter:
    """Runs tr on two newlines to see what it does to them."""
    flags = ""
    for word in words:
        if not re.fullmatch("-[cCdst]+", word):
            break
        flags += word
    if any(word.startswith("--") for word in words):
        raise NotSplittable("its long options are not known to allow that")
    ends = printed_by(["tr", *words], b"\n\n")
    if ends == b"\n\n" or (ends == b"\n" and "s" in flags and "d" not in flags):
        return Filter(keeps_a_line=True, squeezes=ends == b"\n")
    raise Remembers(
        "it changes the ends of lines", None if "s" in flags else Filter(ends_lines=False)
    )


def _as_sed(words: Sequence[str]) -> Filter:
    from unixmr.shell.filters.sed import commands_of

    long = ["quiet", "silent", "regexp-extended", "null-data", "expression=", "file=", "unbuffered"]
    options, operands = options_in(words, "nEruze:f:", long)
    if not {"-z", "--null-data"}.isdisjoint(dict(options)):
        raise Remembers("its records are not lines")
    scripts = [
        text_of(value) if name in ("-f", "--file") else value
        for name, value in options
        if name in ("-e", "-f", "--expression", "--file")
    ]
    files = operands if scripts else operands[1:]
    commands = commands_of(script := "\n".join(scripts or operands[:1]))
    is_quiet = not {"-n", "--quiet", "--silent"}.isdisjoint(dict(options)) or script.startswith(
        "#n"
    )
    return Filter(files, keeps_a_line=not is_quiet and commands.isdisjoint("dD"))


def _as_awk(words: Sequence[str]) -> Filter:
    from unixmr.shell.filters.awk import check_program
    from unixmr.shell.filters.awk_command import AwkCommand

    awk = AwkCommand.of(words)
    try:
        check_program(awk.source, awk.settings)
    except NotSplittable as refusal:
        refusal.in_a_stream = refusal.in_a_stream and refusal.in_a_stream._replace(files=awk.files)
        raise
    return Filter(awk.files)


def _as_jq(words: Sequence[str]) -> Filter:
    operands, rest, reads_json, doubt = list[str](), list(words), True, ""
    while rest:
        word = rest.pop(0)
        if word in ("--arg", "--argjson"):
            del rest[:2]
        elif word in ("-f", "--from-file") and rest:
            operands.insert(0, text_of(rest.pop(0)))
        elif re.fullmatch(_JQ_FLAG, word):
            reads_json &= "R" not in word and word != "--raw-input"
        elif re.fullmatch(_JQ_REMEMBERING_FLAG, word):
            raise Remembers(f"its option {word} looks beyond one value")
        elif word.startswith("-"):
            doubt = f"its option {word} is not known to allow that"
        else:
            operands.append(word)
    if operands and not doubt and re.search(_JQ_REMEMBERS, operands[0]):
        raise Remembers("its program may look at more than one value")
    if os.path.isfile(os.path.expanduser("~/.jq")):
        doubt = "~/.jq may give any name another meaning"
    if doubt or not operands or re.search(_JQ_LOOKS_OUTSIDE, operands[0]):
        raise NotSplittable(doubt or "its program may look at more than its input")
    return Filter(operands[1:], boundaries="json" if reads_json else "lines")


def names_its_files(words: Sequence[str], files: Sequence[str]) -> bool:
    """Whether a grep puts the file's name before each line."""
    choices = [
        name for name, _ in _grep_options(words)[0] if name in ("-h", "-H") or "filename" in name
    ]
    return choices[-1] in ("-H", "--with-filename") if choices else len(files) > 1
