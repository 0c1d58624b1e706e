"""What one stage of a pipeline is, whatever comes before and after it."""

import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unixmr.runtime.built_ins import is_built_in
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import Uniq
from unixmr.runtime.records.order import Order
from unixmr.runtime.text import command_line
from unixmr.shell.filters import refusals, table
from unixmr.shell.filters.mappers import verdicts_on
from unixmr.shell.filters.refusals import NotAdmitted, options_in
from unixmr.shell.filters.simple_command import SimpleCommand, as_simple_command
from unixmr.shell.sort_options import FLAGS, order_of, parse_key, parse_separator
from unixmr.shell.sort_probes import require_our_order

# What each unpacks, and the flags without which it does something else.
_DECOMPRESSORS = {
    "zcat": ("gz", ""), "gunzip": ("gz", "c"), "gzip": ("gz", "cd"), "bzcat": ("bz2", ""),
    "xzcat": ("xz", ""), "zstdcat": ("zst", ""),
}  # fmt: skip
_KEY_OPTIONS = ("key=", "separator=", "blanks")


class Reads(NamedTuple):
    """cat or zcat."""

    formats: tuple[str, ...] = ("",)


class Filters(NamedTuple):
    line: str
    traits: table.Filter


class Declared(NamedTuple):
    """As the user has declared."""

    line: str


class Sorts(NamedTuple):
    order: Order
    checks_fields: bool = False


class Uniques(NamedTuple):
    line: str
    uniq: Uniq
    ignores_case: bool


class ReducesByKey(NamedTuple):
    """As the user has declared, or with a built-in."""

    line: str
    order: Order
    per_key: bool


class Clips(NamedTuple):
    """head or tail. It runs on each part, and again on what they give."""

    line: str
    is_head: bool
    number: int
    counts_lines: bool = True


class Counts(NamedTuple):
    """Its numbers for the parts are added up."""

    line: str
    columns: int = 1


class Unknown(NamedTuple):
    why: str
    may_be_declared: bool = False  # Whether the table knows nothing that speaks against that.


Kind = Reads | Filters | Declared | Sorts | Uniques | ReducesByKey | Clips | Counts | Unknown


class PipeCommand(NamedTuple):
    text: str
    kind: Kind
    files: Sequence[str] = ()  # That it reads in place of stdin.
    gives_the_status: bool = False  # Whether bash would exit with its status.


def classified(text: str, environment: Mapping[str, str]) -> PipeCommand:
    command = None
    try:
        command = as_simple_command(text, environment)
        kind, files = _kind_of(command, environment)
        if files and command.stdin:
            raise NotAdmitted("it is given both files and stdin")
        return PipeCommand(text, kind, [command.stdin] if command.stdin else files)
    except (NotAdmitted, UsageError) as refusal:
        is_foreign = isinstance(refusal, refusals.NotInTable)
        remembers = (
            isinstance(own.known, refusals.Remembers) for own in verdicts_on(text, environment)
        )
        return PipeCommand(
            text, Unknown(str(refusal), (is_foreign or not command) and not any(remembers))
        )


def _line_of(command: SimpleCommand, files: Sequence[str] = ()) -> str:
    """Without its files, so that it reads stdin."""
    words = command.words[: len(command.words) - len(files)]
    if [*words, *files] != command.words:
        raise NotAdmitted("it names files before its options")
    if len(files) > 1 and command.program not in ("cut", *table.AWKS):
        raise NotAdmitted("it tells its files apart")
    return " ".join([*command.settings, shlex.join([command.program, *words])])


def _kind_of(command: SimpleCommand, environment: Mapping[str, str]) -> tuple[Kind, Sequence[str]]:
    program, words = command.program, command.words
    match program:
        case "cat":
            return Reads(), options_in(words, "")[1]
        case "sort" | "mr-shuffle":
            return _as_sort(command, environment)
        case "uniq":
            return _as_uniq(command), ()
        case "mr-map" | "mr-reduce":
            return _as_declared(command), ()
        case "head" | "tail":
            return _as_end(command)
        case "wc":
            return _as_wc(command), ()
        case "sed" if len(words) == 1 and re.fullmatch("[1-9][0-9]{0,17} *q", words[0]):
            return Clips(_line_of(command), True, int(words[0][:-1])), ()
    if program in _DECOMPRESSORS:
        return _as_decompressor(command)
    try:
        traits = table.as_filter(program, words)
    except refusals.AddsUp:
        if program not in table.GREPS:
            raise
        files = table.as_grep(words, may_count=True).files
        return Counts(_line_of(command, files)), files
    return Filters(_line_of(command, traits.files), traits), traits.files


def _as_decompressor(command: SimpleCommand) -> tuple[Reads, list[str]]:
    codec, needed = _DECOMPRESSORS[command.program]
    options, files = options_in(command.words, "cdf" if codec == "gz" else "")
    flags = {name[1] for name, _ in options}
    if not flags.issuperset(needed) or not (files or command.stdin):
        raise NotAdmitted("it packs or unpacks the whole stream")
    return Reads((codec, "") if "f" in flags else (codec,)), files


def _order_in(options: list[tuple[str, str]], blanks_by_default: bool) -> Order:
    by_long_name = {f"--{name}": flag for flag, (name, _) in FLAGS.items()}
    flags = {by_long_name.get(name, name[1:]) for name, _ in options} & FLAGS.keys()
    keys = [parse_key(value) for name, value in options if name in ("-k", "--key")]
    separators = {value for name, value in options if name == "-t" or name.endswith("separator")}
    blanks = ("--blanks", "") in options
    if len(separators) + blanks > 1 or (blanks_by_default and r"\t" in separators):
        raise NotAdmitted("its separator is not one byte")
    if separators:
        return order_of(keys, flags, parse_separator(*separators))
    return order_of(keys, flags, blanks=blanks or blanks_by_default)


def _as_sort(command: SimpleCommand, environment: Mapping[str, str]) -> tuple[Sorts, list[str]]:
    is_ours = command.program == "mr-shuffle"
    long = ["key=", "field-separator=", "buffer-size=", "temporary-directory=", "parallel="]
    if is_ours:
        long = [*_KEY_OPTIONS, "memory=", "scratch="]
    long += [name for name, _ in FLAGS.values()]
    options, files = options_in(command.words, "".join(FLAGS) + "k:t:S:T:", long)
    order = _order_in(options, blanks_by_default=not is_ours)
    if not is_ours:
        require_our_order(order, environment)
    if not is_ours and "LC_ALL=C" not in command.settings:
        _require_plain_locale(order, environment)
    return Sorts(order, checks_fields=is_ours), files


def _require_plain_locale(order: Order, environment: Mapping[str, str]) -> None:
    def is_like(category: str, pattern: str) -> bool:
        locale = environment.get(category) or environment.get("LANG") or "C"
        return bool(re.fullmatch(rf"(?i)C|POSIX|{pattern}", locale))

    if any(key.kind == "M" for key in order.keys) and not is_like("LC_TIME", r"(C\.|en_).*"):
        raise NotAdmitted("the months have other names in this locale")
    if any(key.only or key.folds_case for key in order.keys) and not is_like(
        "LC_CTYPE", ".*utf-?8"
    ):
        raise NotAdmitted("this locale has other letters")


def _printed_by(argv: list[str], lines: bytes) -> bytes:
    try:
        return subprocess.run(argv, input=lines, capture_output=True).stdout
    except OSError:
        return b""


def _as_uniq(command: SimpleCommand) -> Uniques:
    options, files = options_in(
        command.words, "cdui", ["count", "repeated", "unique", "ignore-case"]
    )
    given = {"--repeated": "d"}
    flags = {given.get(name) or name.lstrip("-")[0] for name, _ in options}
    if files:
        raise NotAdmitted("it names files")
    width = 0
    if "c" in flags:  # Systems pad the counts differently.
        if not (padded := re.fullmatch(rb"( {0,20}1) a\n", _printed_by(["uniq", "-c"], b"a\n"))):
            raise NotAdmitted("it counts in an unknown way here")
        width = len(padded[1])
    return Uniques(_line_of(command), Uniq(width, "d" not in flags, "u" not in flags), "i" in flags)


def _as_declared(command: SimpleCommand) -> Declared | ReducesByKey:
    reduces = command.program == "mr-reduce"
    short, long = ("j:k:t:", ["jobs=", "per-key", *_KEY_OPTIONS]) if reduces else ("j:", ["jobs="])
    options, operands = options_in(command.words, short, long)
    jobs = [value for name, value in options if name in ("-j", "--jobs")]
    is_declared = bool(jobs and re.fullmatch("(?i)auto|[2-9]|[1-9][0-9]+", jobs[-1]))
    if len(operands) != 1 or command.settings:
        raise NotAdmitted("it is not of the form that mr-pipe knows")
    line, per_key = command_line(operands[0]), ("--per-key", "") in options
    if reduces and (is_declared or per_key or is_built_in(line)):
        return ReducesByKey(line, _order_in(options, blanks_by_default=False), per_key)
    if not is_declared or is_built_in(line):
        raise NotAdmitted("it has no -j auto")
    return Declared(line)


def _as_end(command: SimpleCommand) -> tuple[Clips, list[str]]:
    words = list(command.words)
    if words and re.fullmatch("-[0-9]+", words[0]):
        words[0] = f"-n{words[0][1:]}"
    options, files = options_in(words, "n:c:", ["lines=", "bytes="])
    name, count = options[-1] if options else ("-n", "10")
    if not re.fullmatch("[0-9]{1,18}", count):
        raise NotAdmitted("it counts from the other end, or in units")
    is_head, counts_lines = command.program == "head", name in ("-n", "--lines")
    return Clips(_line_of(command, files), is_head, int(count), counts_lines), files


def _as_wc(command: SimpleCommand) -> Counts:
    options, files = options_in(command.words, "lwcm", ["lines", "words", "bytes", "chars"])
    if files:
        raise NotAdmitted("it prints the names of its files")
    if _printed_by(["wc"], b"") != b"      0       0       0\n":
        raise NotAdmitted("it pads its numbers in an unknown way here")
    short = {"--lines": "-l", "--words": "-w", "--bytes": "-c", "--chars": "-m"}
    return Counts(_line_of(command), len({short.get(name, name) for name, _ in options}) or 3)


def sum_of_counts(counts: Counts, stdin_size: int | None) -> str:
    """A command that prints what wc would. That pads to a file's size, if it reads one.

    A grep that can match nothing prints no count.
    """
    width = 1
    if counts.columns > 1:
        width = 7 if stdin_size is None else len(str(stdin_size))
    columns = range(1, counts.columns + 1)
    adding = "; ".join(f"s{n} += ${n}" for n in columns)
    formats, sums = " ".join(f"%{width}.0f" for _ in columns), ", ".join(f"s{n}" for n in columns)
    return shlex.join(["awk", rf'{{ {adding} }} END {{ if (NR) printf "{formats}\n", {sums} }}'])
