"""Options that several commands share, and the types of their values."""

import inspect
import os
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from unixmr.cli.help import GroupedOption
from unixmr.runtime.built_ins import check_built_in, is_built_in
from unixmr.runtime.errors import UsageError
from unixmr.runtime.records.order import Order
from unixmr.runtime.sources.framing import Framing, line_pattern
from unixmr.runtime.system.disk import TempFolder, default_scratch
from unixmr.runtime.system.resources import installed_memory
from unixmr.runtime.text import UNITS, command_line, quoted
from unixmr.shell.sort_options import FLAGS, order_of, parse_key, parse_separator

if TYPE_CHECKING:
    from unixmr.runtime.graph import Plan
    from unixmr.transports.transport_selection import TransportOptions

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Options = dict[str, Any]

MAX_PARTS = 99_999
PATH = click.Path(readable=False)  # Only for completion: errors are reported on opening.


def converted(
    convert: Callable[[str], object],
) -> Callable[[click.Context, click.Parameter, Any], object]:
    def callback(_: click.Context, __: click.Parameter, value: Any) -> object:
        try:
            if isinstance(value, tuple):
                return tuple(map(convert, value))
            return None if value is None else convert(value)
        except UsageError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(?i)\s*([0-9]{1,18}(?:\.[0-9]+)?)\s*(?:([KMGT])i?)?B?\s*", text)
    size = match and int(
        float(match[1]) * 1024 ** (UNITS.index(match[2].upper()) + 1 if match[2] else 0)
    )
    if not size:
        raise UsageError(
            f"{text!r} is not a size; write bytes, or a number with K, M, G or T, such as 64M"
        )
    return size


def parse_memory(text: str) -> int:
    share = re.fullmatch(r"\s*(100|[0-9]{1,2}(?:\.[0-9]+)?)\s*%\s*", text)
    size = int(installed_memory() * float(share[1]) / 100) if share else parse_size(text)
    if size < 64 << 10:
        raise UsageError(f"{text!r} is too little to sort in; give at least 64K, such as 256M")
    return size


def parse_duration(text: str) -> float:
    match = re.fullmatch(r"(?i)\s*([0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+)\s*([smhdw]?)\s*", text)
    if not match or not float(match[1]):
        raise UsageError(f"{text!r} is not a time; write seconds, or a number with s, m, h, d or w")
    return float(match[1]) * {"m": 60, "h": 3600, "d": 86400, "w": 604800}.get(match[2].lower(), 1)


def parse_range(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,18}):([0-9]{1,18})", text)):
        raise UsageError(f"{text!r} is not OFFSET:LENGTH, both in bytes")
    return int(match[1]), int(match[2])


def parse_variable(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    if not name:
        raise UsageError(f"{text!r} is neither NAME nor NAME=VALUE")
    return name, value if equals else None


def parse_command(text: str) -> str:
    if not text.strip():
        raise UsageError("the command is empty")
    return command_line(text)


def parse_jobs(text: str) -> int:
    """0 stands for auto."""
    if not re.fullmatch("(?i)auto|0*[1-9][0-9]{0,5}", text):
        raise UsageError(f"{text!r} is neither auto nor a number from 1 up")
    return int(text) if text.isdigit() else 0


def complete_command(_: click.Context, __: click.Parameter, begun: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from unixmr.runtime.built_ins import NAMES

    return (
        [name for name in NAMES if name.startswith(begun)]
        if begun.startswith("@")
        else [CompletionItem(begun, type="file")]
    )


def group(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


option = partial(click.option, cls=GroupedOption)

inputs = option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    type=PATH,
    metavar="INPUT",
    help="A file, folder, glob, pipe, data set, s3:// prefix or glob, or http(s):// URL; in a job"
    " with hosts also HOSTGLOB:PATHGLOB. May be repeated. Default: stdin.",
)
split_size = option(
    "-s",
    "--split-size",
    metavar="SIZE",
    callback=converted(parse_size),
    help="End a split at the first record end that makes it this large."
    " Default: from 64M for large input, and less to keep all slots busy.",
)
one_range = option(
    "--range",
    "span",
    metavar="OFFSET:LENGTH",
    callback=converted(parse_range),
    help="Read just this split of the one input.",
)
memory = option(
    "-S",
    "--memory",
    default="256M",
    metavar="SIZE",
    callback=converted(parse_memory),
    help="Memory for one sort, or a share of this machine's, such as 10%. Default: 256M.",
)
scratch = option(
    "-T",
    "--scratch",
    type=PATH,
    metavar="DIR",
    help="Where temporary files go, on each host. Default: $TMPDIR, else /var/tmp.",
)
combiner = option(
    "-c",
    "--combiner",
    metavar="CMD",
    shell_complete=complete_command,
    callback=converted(parse_command),
    help="Pass each map's sorted output through CMD, to make it smaller.",
)
per_key = option(
    "--per-key",
    is_flag=True,
    help="Run the reducer once a key, with $MR_KEY set and the values on stdin.",
)
ok_status = option(
    "--ok-status",
    "ok_statuses",
    multiple=True,
    type=click.IntRange(0, 255),
    metavar="N",
    help="An exit status of your commands that is no failure. May be repeated.",
)
overwrite = option(
    "--overwrite",
    is_flag=True,
    help="On success, swap an earlier job's output folder for the new one.",
)
replicas = option(
    "--replicas",
    type=click.IntRange(1),
    metavar="N",
    help="Keep N copies of the output on the hosts, and only a manifest in the output folder.",
)
order = group(
    option(
        "-k",
        "--key",
        "keys",
        multiple=True,
        metavar="F[.C][,G[.C]][FLAGS]",
        callback=converted(parse_key),
        help="Order by fields F to G, as sort(1) does, with its flags bdfghiMnrV."
        " May be repeated; the first is the key.",
    ),
    option(
        "-t",
        "--separator",
        default="\t",
        metavar="SEP",
        callback=converted(parse_separator),
        help="The byte between fields. Default: tab.",
    ),
    option("--blanks", is_flag=True, help="Fields end at any blanks, as in sort(1) without -t."),
)
sort_flags = group(
    *(
        option(f"-{flag}", f"--{name}", is_flag=True, help=text)
        for flag, (name, text) in FLAGS.items()
    )
)
keep_header = option(
    "--keep-header",
    is_flag=True,
    help="Take each file's first line out, and print the first file's above the result.",
)
header_match = option(
    "--header-match",
    metavar="REGEX",
    help="A header is all leading lines that match, such as '^#', in place of the first line.",
)
framing = group(
    option(
        "--header", is_flag=True, help="Give each file's first line to every one of its splits."
    ),
    option("--skip-header", is_flag=True, help="Drop each file's first line."),
    header_match,
    option("--csv", is_flag=True, help="Never cut inside a quoted field."),
    option("--record-start", metavar="REGEX", help="Cut only before a line that matches REGEX."),
    option(
        "--record-lines",
        type=click.IntRange(1),
        default=1,
        metavar="N",
        help="Cut only between groups of N lines.",
    ),
)
access = group(
    option(
        "-F", "--ssh-config", type=PATH, metavar="FILE", help="An ssh_config in place of your own."
    ),
    option(
        "--rsh",
        metavar="'CMD {host}'",
        help="Reach hosts with this command, such as 'ssh {host}' or 'docker exec -i {host}'.",
    ),
)


def jobs(help: str) -> Callable[[F], F]:
    convert = converted(parse_jobs)
    return option("-j", "--jobs", default="1", metavar="N|auto", callback=convert, help=help)


def spec_from(spec: Callable[..., T], options: Options, **given: Any) -> T:
    """Fills each field of a spec from the option of the same name, unless it is `given`."""
    fields = inspect.signature(spec).parameters
    return spec(**{name: value for name, value in options.items() if name in fields} | given)


def order_from(options: Options) -> Order:
    if options["blanks"] and given_options("separator"):
        raise UsageError("give either --blanks or -t")
    if "unique" not in options:  # Except in mr-shuffle, the key without -k ends at a tab.
        refuse_without(options, "keys", "-k, such as -k1,1", "blanks")
    flags = [flag for flag, (name, _) in FLAGS.items() if options.get(name.replace("-", "_"))]
    return order_of(options["keys"], flags, options["separator"], options["blanks"])


def check_built_ins(plan: "Plan") -> None:
    for shuffle in plan.shuffles:
        for line in (shuffle.combiner, shuffle.reducer):
            if line == "sum":
                raise UsageError(
                    "sum is sum(1), which prints a checksum; for the built-in, write @sum."
                    " For that program, write 'command sum'"
                )
            if line and is_built_in(line):
                check_built_in(line, shuffle.order)


def framing_from(options: Options) -> Framing:
    chosen = spec_from(Framing, options, boundaries="content")
    if chosen.header_match is not None:
        line_pattern(chosen.header_match, "--header-match")
        if not chosen.has_header and not chosen.keep_header:
            names = ("keep_header", "header", "skip_header")
            known = [f"--{name.replace('_', '-')}" for name in names if name in options]
            raise UsageError(f"--header-match needs {' or '.join(known)}")
    if chosen.keep_header and chosen.skip_header:
        raise UsageError("give either --keep-header or --skip-header")
    if chosen.keep_header and not chosen.header:
        chosen = chosen._replace(skip_header=True)
    if chosen.header and chosen.skip_header:
        raise UsageError("give either --header or --skip-header")
    if chosen.csv + (chosen.record_start is not None) + (chosen.record_lines > 1) > 1:
        raise UsageError("give only one of --csv, --record-start and --record-lines")
    chosen.rule()  # This reports an invalid REGEX before any work starts.
    return chosen


def refuse_without(options: Options, needed: str, shown: str, *names: str) -> None:
    """`names` are options that mean nothing without the one called `needed`."""
    given = given_options(*names)
    if given and not options[needed]:
        raise UsageError(f"{given[0]} needs {shown}")


def given_options(*names: str) -> list[str]:
    """Which of these the user gave, as they are written."""
    context = click.get_current_context()
    return [
        parameter.opts[-1]
        if isinstance(parameter, click.Option)
        else parameter.human_readable_name.strip("[]")
        for parameter in context.command.params
        if parameter.name in names
        # click 8.2 reports an argument that got no files as given.
        and context.params.get(parameter.name) != ()
        and context.get_parameter_source(parameter.name) == click.core.ParameterSource.COMMANDLINE
    ]


def temp_from(options: Options) -> TempFolder:
    if options["scratch"] and not os.path.isdir(options["scratch"]):
        raise UsageError(f"the scratch folder {quoted(options['scratch'])} does not exist")
    return TempFolder(options["scratch"] or default_scratch())


def access_from(options: Options) -> "TransportOptions":
    from unixmr.transports.transport_selection import TransportOptions

    config, rsh = options.get("ssh_config"), options.get("rsh")
    if config and config != "none" and not os.path.exists(config):
        raise UsageError(f"the ssh_config {quoted(config)} does not exist")
    if config and rsh is not None:
        raise UsageError(
            "-F has no effect on --rsh; give it to your command, as in --rsh 'ssh -F FILE {host}'"
        )
    if rsh is None:
        return TransportOptions(config)
    from unixmr.transports.shell import parse_rsh

    return TransportOptions(config, parse_rsh(rsh))


def refuse_url(output: str | None) -> None:
    """Without this check, a URL would be created as a local folder, such as `s3:`."""
    if output and (url := re.match(r"([A-Za-z][\w+.-]*)://", output)):
        raise UsageError(
            f"cannot write to {url[1]}:// URLs here; give -o a local path. mr-master and mr-pipe"
            " write to s3://, and with --spark to Hadoop's file systems"
        )
