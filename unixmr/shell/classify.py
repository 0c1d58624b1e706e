"""Decides the kind of one command of a pipeline, whatever comes before and after it."""

import re
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from unixmr.runtime.built_ins import is_built_in
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import INPUT_LABEL, OTHER_INPUT, Shuffle, Uniq
from unixmr.runtime.records.order import Order
from unixmr.runtime.system.children import printed_by
from unixmr.runtime.task.native_filters import as_native_filter
from unixmr.runtime.text import command_line
from unixmr.shell import command_kinds as k
from unixmr.shell.filters import known_commands, splittability
from unixmr.shell.filters.mapper_analysis import verdicts_on
from unixmr.shell.filters.simple_command import SimpleCommand, as_simple_command
from unixmr.shell.filters.splittability import Filter, NotSplittable, options_in
from unixmr.shell.merges import JoinKeys, fit_for_comm, fit_for_sort
from unixmr.shell.pipeline import substitutions_in
from unixmr.shell.sort_options import FLAGS, order_of, parse_key, parse_separator
from unixmr.shell.sort_probes import require_our_order

# The format that each program reads, and the flags that it needs to decompress to stdout.
DECOMPRESSORS = {
    "zcat": ("gz", ""), "gunzip": ("gz", "c"), "gzip": ("gz", "cd"), "pigz": ("gz", "cd"),
    "unpigz": ("gz", "c"), "bgzip": ("gz", "cd"), "bzcat": ("bz2", ""), "bzip2": ("bz2", "cd"),
    "xzcat": ("xz", ""), "xz": ("xz", "cd"), "zstdcat": ("zst", ""), "zstd": ("zst", "cd"),
}  # fmt: skip
_FLAGS_OF = {"zcat": "f", "gunzip": "f", "gzip": "f", "pigz": "p:", "unpigz": "p:", "bgzip": "@:"}
_SUBSTITUTION = "/dev/fd/substitution-"  # The placeholder for a <(...) during parsing.
_SEE_WHERE_FILES_END = ("sed", "perl")
# These treat several files as one stream in which each file ends a line.
_READ_FILES_IN_A_ROW = ("cut", *_SEE_WHERE_FILES_END, *known_commands.AWKS, *known_commands.GREPS)
_KEY_OPTIONS = ("key=", "separator=", "blanks")


def classified(text: str, environment: Mapping[str, str]) -> k.PipeCommand:
    command = None
    try:
        lines, around = substitutions_in(text) if "<(" in text else ([], [text])
        plain = (
            "".join(f"{text}{_SUBSTITUTION}{n}" for n, text in enumerate(around[:-1])) + around[-1]
        )
        command = as_simple_command(plain, environment)
        if lines:
            return k.PipeCommand(text, _as_merge(command, environment))
        found = _classified(command, environment)._replace(text=text)
        if found.files and command.stdin:
            raise NotSplittable("it is given both files and stdin")
        return found._replace(files=[command.stdin]) if command.stdin else found
    except (NotSplittable, UsageError) as refusal:
        is_foreign = isinstance(refusal, splittability.NotInTable)
        remembers = (
            isinstance(verdict.known, splittability.Remembers)
            for verdict in verdicts_on(text, environment)
        )
        return k.PipeCommand(
            text, k.Unknown(str(refusal), (is_foreign or not command) and not any(remembers))
        )


def _line_of(command: SimpleCommand, files: Sequence[str] = (), options: str = "") -> str:
    """The command line without its files, to read stdin. `options` is shell text to put first."""
    words = command.words[: len(command.words) - len(files)]
    if [*words, *files] != command.words:
        raise NotSplittable("it names files before its options")
    if len(files) > 1 and command.program not in (*_READ_FILES_IN_A_ROW, "wc"):
        raise NotSplittable("it tells its files apart")
    if command.is_quiet and command.program == "jq":
        raise NotSplittable("only its stderr tells bad values from a failure")
    redirect = "2> /dev/null" if command.is_quiet else ""
    return " ".join(
        filter(
            None,
            [*command.settings, shlex.quote(command.program), options, shlex.join(words), redirect],
        )
    )


def _classified(command: SimpleCommand, environment: Mapping[str, str]) -> k.PipeCommand:
    program, words = command.program, command.words
    if program in DECOMPRESSORS:
        return _as_decompressor(command, environment)
    if program.removeprefix("z") in known_commands.GREPS:
        return _as_grep(command)
    if program == "wc":
        return _as_wc(command)
    kind: k.Kind
    files: Sequence[str] = ()
    match program:
        case "cat" if not any(word.startswith("-") for word in words):
            kind, files = k.Reads(), words
        case "shuf":
            kind, files = _as_shuf(command)
        case "sort" | "mr-shuffle":
            kind, files = _as_sort(command, environment)
        case "uniq":
            kind = _as_uniq(command)
        case "mr-map" | "mr-reduce":
            kind = _as_declared(command)
        case "head" | "tail":
            kind, files = _as_head_or_tail(command)
        case "sed" if len(words) == 1 and re.fullmatch("[1-9][0-9]{0,17} *q", words[0]):
            kind = k.TakesHeadOrTail(_line_of(command), True, int(words[0][:-1]))
        case "sed" if dropped := _dropped_by_sed(words):
            kind, files = dropped
        case _ if program in known_commands.AWKS:
            kind, files = _as_awk(command)
        case _:
            traits = _as_filter(command)
            kind, files = k.Filters(_line_of(command, traits.files), traits), traits.files
    return k.PipeCommand("", kind, files, needs_ended_files=program in _SEE_WHERE_FILES_END)


def _as_filter(command: SimpleCommand) -> Filter:
    try:
        return known_commands.as_filter(command.program, command.words)
    except NotSplittable as refusal:
        if not refusal.in_a_stream:
            raise
        return refusal.in_a_stream


def _as_awk(command: SimpleCommand) -> tuple[k.Kind, Sequence[str]]:
    from unixmr.shell.filters.awk_aggregate_rewrite import sums_of
    from unixmr.shell.filters.awk_command import AwkCommand
    from unixmr.shell.filters.awk_duplicates import first_of_each_key

    awk = AwkCommand.of(command.words)

    awk.require_one_count()
    quiet = " 2> /dev/null" if command.is_quiet else ""

    def line(source: str) -> str:
        return source and awk.line(command, source) + quiet

    def narrowed() -> tuple[str, AwkCommand]:
        is_native = as_native_filter([command.program, *awk.options, awk.source])
        found = None if is_native or command.settings else awk.narrowed(command.program)
        return (f"{shlex.join(found[0])} | ", found[1]) if found else ("", awk)

    try:
        traits = _as_filter(command)
    except NotSplittable:
        if first := first_of_each_key(awk):
            return k.Deduplicates(*map(line, first)), awk.files
        picking, narrow = narrowed()
        if not (sums := sums_of(narrow)):
            raise
        mapper, fallback = (
            source and picking + line(source) for source in (sums.mapper, sums.fallback)
        )
        return k.AddsInParts(mapper, fallback, line(sums.last_step), sums.stream), awk.files
    picking, narrow = narrowed()
    if traits.stream.counted:
        return k.Filters(picking + line(awk.for_later_splits(narrow.source)), traits), awk.files
    return k.Filters(
        picking + line(narrow.source) if picking else _line_of(command, awk.files), traits
    ), awk.files


def _as_grep(command: SimpleCommand) -> k.PipeCommand:
    files = known_commands.as_grep(command.words, may_count=True).files
    is_zgrep = command.program.startswith("z")
    names_files = known_commands.names_its_files(command.words, files)
    if not files and (names_files or (is_zgrep and not command.stdin)):
        raise NotSplittable("it reads stdin in a way of its own")
    grep = command._replace(program=command.program.removeprefix("z"))
    line = _line_of(grep, files, f'-H --label="${INPUT_LABEL}"' if names_files else "")
    try:
        kind: k.Kind = k.Filters(line, known_commands.as_grep(command.words))
    except splittability.AddsUp:
        if files[1:] and not names_files:
            raise NotSplittable("it tells its files apart") from None
        if names_files and any(word.startswith("--colo") for word in command.words):
            raise NotSplittable("it may colour the names of its files") from None
        kind = k.Counts(line)
    return k.PipeCommand("", kind, files, ("gz", "") if is_zgrep else ("",), names_files)


def _as_decompressor(command: SimpleCommand, environment: Mapping[str, str]) -> k.PipeCommand:
    program, (codec, needed) = command.program, DECOMPRESSORS[command.program]
    options, files = options_in(command.words, "cd" + _FLAGS_OF.get(program, ""))
    flags = {name[1] for name, _ in options}
    if (
        not flags.issuperset(needed)
        or not (files or command.stdin)
        or (program == "bgzip" and files[1:])
    ):
        raise NotSplittable("it packs or unpacks the whole stream")
    if not shutil.which(program, path=environment.get("PATH")):
        raise NotSplittable("it is not installed")
    return k.PipeCommand("", k.Reads(), files, (codec, "") if "f" in flags else (codec,))


def _dropped_by_sed(words: list[str]) -> tuple[k.DropsLines, list[str]] | None:
    is_quiet = words[:1] == ["-n"]
    script, *files = words[is_quiet or words[:1] == ["-e"] :] or [""]
    found = re.fullmatch(
        r"([1-9][0-9]{0,4}), *\$ *p" if is_quiet else r"(?:1, *)?(1|(?<=[, ])[1-9][0-9]{0,4}) *d",
        script,
    )
    if not found or any(name.startswith("-") for name in files):
        return None
    return k.DropsLines(int(found[1]) - is_quiet), files


def _as_shuf(command: SimpleCommand) -> tuple[k.Randomizes, list[str]]:
    options, files = options_in(command.words, "n:", ["head-count="])
    if files[1:] or not all(re.fullmatch("[0-9]{1,18}", value) for _, value in options):
        raise NotSplittable("it is not of the form that mr-pipe knows")
    return k.Randomizes(limit=min((int(value) for _, value in options), default=None)), files


def _as_merge(command: SimpleCommand, environment: Mapping[str, str]) -> k.Merges:
    fit: Callable[[list[Shuffle]], list[Shuffle]]
    checks = ["check-order", "nocheck-order"]
    of_join = "a:e:ij:o:t:v:1:2:", [*checks, "ignore-case"]
    if command.program == "comm":
        _, operands = options_in(command.words, "123", [*checks, "output-delimiter="])
        fit = fit_for_comm
    elif command.program == "join":
        options, operands = options_in(command.words, *of_join)
        fit = JoinKeys.of(options).fit
    elif command.program == "sort":
        sorts, operands = _as_sort(command, environment, is_merging=True)
        assert isinstance(sorts, k.Sorts)
        fit = partial(fit_for_sort, sorts.order)
    else:
        raise NotSplittable("it reads other commands' output as files")
    numbers = [
        None if operand == "-" else operand.removeprefix(_SUBSTITUTION) for operand in operands
    ]
    wanted = [str(n) for n in range(sum(_SUBSTITUTION in word for word in command.words))]
    is_two = len(operands) == 2 or (command.program == "sort" and operands[1:])
    if (
        not is_two
        or command.stdin
        or numbers.count(None) > 1
        or [n for n in numbers if n] != wanted
    ):
        raise NotSplittable("not all its inputs are sorted by this line")
    others = "".join(f' "${OTHER_INPUT}{n}"' for n in range(2, len(operands) + 1))
    words = list(command.words)
    for operand in reversed(operands):
        del words[len(words) - 1 - words[::-1].index(operand)]
    if command.program == "join" and options_in(words, *of_join) != (options, []):
        raise NotSplittable("it names files before its options")
    line = f"{_line_of(command._replace(words=words, is_quiet=False))} -{others}"
    return k.Merges(line, [None if n is None else int(n) for n in numbers], fit)


def _order_in(options: list[tuple[str, str]], blanks_by_default: bool) -> Order:
    by_long_name = {f"--{name}": flag for flag, (name, _) in FLAGS.items()}
    flags = {by_long_name.get(name, name[1:]) for name, _ in options} & FLAGS.keys()
    keys = [parse_key(value) for name, value in options if name in ("-k", "--key")]
    separators = {value for name, value in options if name == "-t" or name.endswith("separator")}
    blanks = ("--blanks", "") in options
    if len(separators) + blanks > 1 or (blanks_by_default and r"\t" in separators):
        raise NotSplittable("its separator is not one byte")
    if separators:
        return order_of(keys, flags, parse_separator(*separators))
    return order_of(keys, flags, blanks=blanks or blanks_by_default)


def _as_sort(
    command: SimpleCommand, environment: Mapping[str, str], is_merging: bool = False
) -> tuple[k.Sorts | k.Randomizes, list[str]]:
    is_ours = command.program == "mr-shuffle"
    long = ["key=", "field-separator=", "buffer-size=", "temporary-directory=", "parallel="]
    if is_ours:
        long = [*_KEY_OPTIONS, "memory=", "scratch=", "random", "seed="]
    long += [name for name, _ in FLAGS.values()]
    options, files = options_in(
        command.words, "".join(FLAGS) + "k:t:S:T:" + "m" * is_merging, long + ["merge"] * is_merging
    )
    given = dict(options)
    if is_merging and given.keys().isdisjoint(["-m", "--merge"]):
        raise NotSplittable("it reads other commands' output as files")
    if given.keys() & {"--random", "--seed"}:
        seed = given.get("--seed")
        others = given.keys() - {"--seed", "--memory", "--scratch", "-S", "-T"}
        if others != {"--random"} or not (seed is None or re.fullmatch("[0-9]{1,19}", seed)):
            raise NotSplittable("it is not of the form that mr-pipe knows")
        return k.Randomizes(None if seed is None else int(seed)), files
    order = _order_in(options, blanks_by_default=not is_ours)
    if not is_ours:
        require_our_order(order, environment)
    if not is_ours and "LC_ALL=C" not in command.settings:
        _require_plain_locale(order, environment)
    return k.Sorts(order, checks_fields=is_ours), files


def _require_plain_locale(order: Order, environment: Mapping[str, str]) -> None:
    def is_like(category: str, pattern: str) -> bool:
        locale = environment.get(category) or environment.get("LANG") or "C"
        return bool(re.fullmatch(rf"(?i)C|POSIX|{pattern}", locale))

    if any(key.kind == "M" for key in order.keys) and not is_like("LC_TIME", r"(C\.|en_).*"):
        raise NotSplittable("the months have other names in this locale")
    if any(key.only or key.folds_case for key in order.keys) and not is_like(
        "LC_CTYPE", ".*utf-?8"
    ):
        raise NotSplittable("this locale has other letters")


def _as_uniq(command: SimpleCommand) -> k.Uniques:
    options, files = options_in(
        command.words, "cdui", ["count", "repeated", "unique", "ignore-case"]
    )
    given = {"--repeated": "d"}
    flags = {given.get(name) or name.lstrip("-")[0] for name, _ in options}
    if files:
        raise NotSplittable("it names files")
    width = 0
    if "c" in flags:  # Systems pad the counts differently.
        if not (padded := re.fullmatch(rb"( {0,20}1) a\n", printed_by(["uniq", "-c"], b"a\n"))):
            raise NotSplittable("it counts in an unknown way here")
        width = len(padded[1])
    return k.Uniques(
        _line_of(command), Uniq(width, "d" not in flags, "u" not in flags), "i" in flags
    )


def _as_declared(command: SimpleCommand) -> k.Declared | k.ReducesByKey:
    reduces = command.program == "mr-reduce"
    short, long = ("j:k:t:", ["jobs=", "per-key", *_KEY_OPTIONS]) if reduces else ("j:", ["jobs="])
    options, operands = options_in(command.words, short, long)
    jobs = [value for name, value in options if name in ("-j", "--jobs")]
    is_declared = bool(jobs and re.fullmatch("(?i)auto|[2-9]|[1-9][0-9]+", jobs[-1]))
    if len(operands) != 1 or command.settings:
        raise NotSplittable("it is not of the form that mr-pipe knows")
    line, per_key = command_line(operands[0]), ("--per-key", "") in options
    if reduces and (is_declared or per_key or is_built_in(line)):
        return k.ReducesByKey(line, _order_in(options, blanks_by_default=False), per_key)
    if not is_declared or is_built_in(line):
        raise NotSplittable("it has no -j auto")
    return k.Declared(line)


def _as_head_or_tail(command: SimpleCommand) -> tuple[k.TakesHeadOrTail | k.DropsLines, list[str]]:
    words = list(command.words)
    if words and re.fullmatch("-[0-9]+", words[0]):
        words[0] = f"-n{words[0][1:]}"
    options, files = options_in(words, "n:c:", ["lines=", "bytes="])
    name, count = options[-1] if options else ("-n", "10")
    counts_lines = name in ("-n", "--lines")
    is_from_a_line = (
        command.program == "tail" and counts_lines and re.fullmatch(r"\+[0-9]{1,5}", count)
    )
    if is_from_a_line and not files[1:] and len(options) == 1:
        return k.DropsLines(max(0, int(count) - 1)), files
    if not re.fullmatch("[0-9]{1,18}", count):
        raise NotSplittable("it counts from the other end, or in units")
    is_head = command.program == "head"
    return k.TakesHeadOrTail(_line_of(command, files), is_head, int(count), counts_lines), files


def _as_wc(command: SimpleCommand) -> k.PipeCommand:
    options, files = options_in(command.words, "lwcm", ["lines", "words", "bytes", "chars"])
    if printed_by(["wc"], b"") != b"      0       0       0\n":
        raise NotSplittable("it pads its numbers in an unknown way here")
    short = {"--lines": "-l", "--words": "-w", "--bytes": "-c", "--chars": "-m"}
    line = _line_of(command, files)
    if files:
        line += f""" | awk '{{ print ENVIRON["{INPUT_LABEL}"] ":" $0 }}'"""
    columns = len({short.get(name, name) for name, _ in options}) or 3
    return k.PipeCommand("", k.Counts(line, columns, is_wc=True), files, names_files=bool(files))
