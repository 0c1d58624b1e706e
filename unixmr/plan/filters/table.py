"""Which commands give the same bytes for a stream as for its pieces, one after the other."""

import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from unixmr.host.errors import Doubt
from unixmr.host.seal import Element
from unixmr.plan.filters.words import NotAdmitted, is_read_once, options_in, text_of

AWKS, GREPS = ("awk", "gawk", "mawk", "nawk"), ("grep", "egrep", "fgrep")
PROGRAMS = ("cat", "rev", "cut", "tr", "sed", "jq", *AWKS, *GREPS)
_GREP_LONG = (
    "extended-regexp", "fixed-strings", "basic-regexp", "perl-regexp", "ignore-case", "text",
    "invert-match", "word-regexp", "line-regexp", "only-matching", "no-filename", "no-messages",
    "line-buffered", "regexp=", "file=",
)  # fmt: skip
_JQ_FLAG = r"-[crSaMR]+|--(compact-output|raw-output|sort-keys|ascii-output|raw-input|unbuffered)"
_JQ_REMEMBERS = r"(?<![.\w$])(input\w*|halt\w*|now|env|import|include|modulemeta)\b|\$(__|ENV)"


class Filter(NamedTuple):
    files: Sequence[str] = ()  # That it reads in place of stdin.
    keeps_a_line: bool = False  # Whether any input gives some output.
    squeezes: bool = False  # Whether it turns several line ends into one.
    doubt: Doubt = ""


def as_filter(program: str, words: Sequence[str]) -> Filter:
    """Such a command also writes no file."""
    if program in GREPS:
        return as_grep(words)
    if program in AWKS:
        return _as_awk(words)
    match program:
        case "cat" | "rev":
            return Filter(options_in(words, "")[1], keeps_a_line=True)
        case "cut":
            return _as_cut(words)
        case "tr":
            return _as_tr(words)
        case "sed":
            return _as_sed(words)
        case "jq":
            return _as_jq(words)
    raise NotAdmitted("it is not in the table of known commands")


def treats_each_line_alone(stages: Sequence[Element]) -> bool:
    """For a whole command line."""
    for stage in stages:
        if stage.needs_shell or stage.program not in PROGRAMS:
            return False
        try:
            if as_filter(stage.program, [word.text or "" for word in stage.words[1:]]).files:
                return False
        except NotAdmitted:
            return False
    return True


def as_grep(words: Sequence[str], short: str = "", long: Sequence[str] = ()) -> Filter:
    """With these options besides those that leave it a filter."""
    words = [word for word in words if not re.fullmatch("--colou?r(=never|=auto)?", word)]
    options, operands = options_in(words, f"EFGPUaivwxohse:f:{short}", [*_GREP_LONG, *long])
    given = {name for name, _ in options}
    for name, value in options:
        if name in ("-f", "--file") and is_read_once(value):
            raise NotAdmitted("its patterns can be read only once")
    files = operands if given & {"-e", "-f", "--regexp", "--file"} else operands[1:]
    return Filter(files, doubt="" if given & {"-a", "--text"} else "nul")


def _as_cut(words: Sequence[str]) -> Filter:
    long = ["bytes=", "characters=", "delimiter=", "fields=", "output-delimiter="]
    options, files = options_in(words, "b:c:d:f:ns", [*long, "only-delimited", "complement"])
    if any(value == "\n" for _, value in options):
        raise NotAdmitted("it takes line ends for separators")
    return Filter(files, keeps_a_line={"-s", "--only-delimited"}.isdisjoint(dict(options)))


def _as_tr(words: Sequence[str]) -> Filter:
    """tr itself is asked what it does to line ends."""
    flags = ""
    for word in words:
        if not re.fullmatch("-[cCdst]+", word):
            break
        flags += word
    if any(word.startswith("--") for word in words):
        raise NotAdmitted("its long options are not known to allow that")
    try:
        ends = subprocess.run(["tr", *words], input=b"\n\n", capture_output=True).stdout
    except OSError:
        ends = b""
    if ends == b"\n\n" or (ends == b"\n" and "s" in flags and "d" not in flags):
        return Filter(keeps_a_line=True, squeezes=ends == b"\n")
    raise NotAdmitted("it changes the ends of lines")


def _as_sed(words: Sequence[str]) -> Filter:
    from unixmr.plan.filters.sed import commands_of

    long = ["quiet", "silent", "regexp-extended", "expression=", "file="]
    options, operands = options_in(words, "nEre:f:", long)
    scripts = [
        text_of(value) if name in ("-f", "--file") else value
        for name, value in options
        if name in ("-e", "-f", "--expression", "--file")
    ]
    files = operands if scripts else operands[1:]
    commands = commands_of("\n".join(scripts or operands[:1]))
    is_quiet = not {"-n", "--quiet", "--silent"}.isdisjoint(dict(options))
    return Filter(files, keeps_a_line=not is_quiet and "d" not in commands)


def _as_awk(words: Sequence[str]) -> Filter:
    from unixmr.plan.filters.awk import check_program

    names, programs, rest = [], [], list(words)
    while rest and rest[0].startswith("-"):  # awk's options end at its first operand.
        count = 2 if len(rest[0]) == 2 else 1
        for name, value in options_in(rest[:count], "F:v:f:")[0]:
            if name == "-v":
                names.append(value.partition("=")[0])
            elif name == "-f":
                programs.append(text_of(value))
        if rest[0] in ("-", "--"):
            raise NotAdmitted("its options are not known to allow that")
        del rest[:count]
    files = rest if programs else rest[1:]
    if any("=" in file for file in files):
        raise NotAdmitted("it sets variables between files")
    check_program("\n".join(programs or rest[:1]), names)
    return Filter(files)


def _as_jq(words: Sequence[str]) -> Filter:
    operands, rest, reads_json = [], list(words), True
    while rest:
        word = rest.pop(0)
        if word in ("--arg", "--argjson"):
            del rest[:2]
        elif re.fullmatch(_JQ_FLAG, word):
            reads_json &= "R" not in word and word != "--raw-input"
        elif word.startswith("-"):
            raise NotAdmitted(f"its option {word} is not known to allow that")
        else:
            operands.append(word)
    if not operands or re.search(_JQ_REMEMBERS, operands[0]):
        raise NotAdmitted("its program may look at more than one value")
    return Filter(operands[1:], doubt="json" if reads_json else "")
