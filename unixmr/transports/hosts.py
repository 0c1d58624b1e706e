"""The hosts file."""

import fnmatch
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from unixmr.runtime.errors import UsageError, describe
from unixmr.runtime.text import printable, quoted

LOCAL = ":"
MAX_HOSTS = 10_000
MAX_FILE_SIZE = 4 << 20

_TARGET = r"""(?x)
    (?: (?P<slots> [0-9]+ ) / )?
    (?: (?P<user> \w [\w.@$\\-]* ) @ )?
    (?: (?P<host> : | [0-9a-fA-F]* : [0-9a-fA-F]* : [0-9a-fA-F:.]* )
      | (?: \[ (?P<ipv6> [0-9a-fA-F]* : [\w:.%]+ ) \] | (?P<name> \w [\w.-]* ) )
        (?: : (?P<port> [0-9]+ ) )? )
"""
_RANGES = r"\[([0-9]{1,18}(?:-[0-9]{1,18})?(?:,[0-9]{1,18}(?:-[0-9]{1,18})?)*)\]"
_OPTIONS = ("slots", "python", "scratch", "addr", "store", "reduce")


class HostSpec(NamedTuple):
    host: str
    user: str | None = None
    port: int | None = None
    slots: int | None = None
    python: str | None = None
    scratch: str | None = None
    addr: str | None = None
    store: str | None = None
    reduce: bool | None = None
    stores: tuple[tuple[str, str | None], ...] = ()  # The folder of each existing data set.

    @property
    def is_local(self) -> bool:
        return self.host == LOCAL

    @property
    def runs_nothing(self) -> bool:
        return not self.is_local and (self.python or "").lower() == "none"

    def _target(self, port: int | None) -> str:
        host = f"[{self.host}]" if port and ":" in self.host else self.host
        return f"{host}:{port}" if port else host

    @property
    def name(self) -> str:
        return self._target(None if self.port == 22 else self.port).lower()

    def with_user(self, target: str) -> str:
        return f"{self.user}@{target}" if self.user else target

    def line(self) -> str:
        """The line of a hosts file that says how to reach this host."""
        options = [f"{name}={value}" for name in _OPTIONS[1:5] if (value := getattr(self, name))]
        return shlex.join([self.with_user(self._target(self.port)), *options])

    def matches(self, glob: str) -> bool:
        names = (self.name, self.host.lower())
        globs = list(expand_list(glob.lower()))
        if re.search(r"\[[0-9]+\]", glob):  # As a glob, web[12] also means web1 and web2.
            globs.append(glob.lower())
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in globs for name in names)


def expand_list(text: str) -> Iterator[str]:
    """Expands a list such as web[1,3-4],db1, in the syntax of pdsh and Slurm."""
    for item in filter(None, re.split(r",(?![^\[]*\])", text)):
        yield from _expand_ranges(item)


def _expand_ranges(text: str) -> Iterator[str]:
    match = re.search(_RANGES, text)
    if not match:
        yield text
        return
    for span in match[1].split(","):
        low, _, high = span.partition("-")
        first, last = int(low), int(high or low)
        if not 0 <= last - first < MAX_HOSTS:
            raise UsageError(
                f"the range [{span}] must ascend, and have at most {MAX_HOSTS:,} hosts"
            )
        for number in range(first, last + 1):
            yield from _expand_ranges(
                f"{text[: match.start()]}{number:0{len(low)}}{text[match.end() :]}"
            )


def _number(text: str, what: str, highest: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 9 and 1 <= int(text) <= highest):
        raise UsageError(
            f"{what} must be a number from 1 to {highest}, not '{printable(text, 30)}'"
        )
    return int(text)


def _options(words: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for word in words:
        name, equals, value = word.partition("=")
        name = name.lower()
        if not equals:
            raise UsageError(f"'{printable(word, 60)}' is not NAME=VALUE; write one host a line")
        if name not in _OPTIONS or not value or name in options:
            known = ", ".join(f"{option}=" for option in _OPTIONS)
            raise UsageError(
                f"cannot use '{printable(word, 60)}'; give each of {known} a value, once"
            )
        options[name] = _number(value, "slots", 10_000) if name == "slots" else value
        if name == "reduce":
            if value.lower() not in ("yes", "no", "true", "false"):
                raise UsageError(f"reduce must be yes or no, not '{printable(value, 30)}'")
            options[name] = value.lower() in ("yes", "true")
    return options


def _merged(one: HostSpec, other: HostSpec) -> HostSpec:
    for field, a, b in zip(one._fields[1:], one[1:], other[1:], strict=True):
        if a is not None and b is not None and a != b:
            raise UsageError(f"{one.name} is given two values for {field}: {a} and {b}")
    return HostSpec._make(b if a is None else a for a, b in zip(one, other, strict=True))


def _parse_line(line: str) -> Iterator[HostSpec]:
    line = re.sub(
        r"^ *([0-9]+) */ *", r"\1/", re.sub(r" *= *", "=", re.sub(r"[\s\ufeff]", " ", line))
    )
    line = re.sub(r"^ *([^ =,]+ *, *)+", lambda hosts: hosts[0].replace(" ", ""), line)
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.escape = True, ""
    try:
        words = list(lexer)
    except ValueError:
        raise UsageError("a quote is not closed") from None
    options = _options(words[1:])
    for target in expand_list(words[0]) if words else ():
        match = re.fullmatch(_TARGET, target)
        if not match:
            raise UsageError(f"'{printable(target, 60)}' is not [SLOTS/][USER@]HOST[:PORT]")
        host = match["host"] or match["ipv6"] or match["name"]
        port = _number(match["port"], "the port", 65535) if match["port"] else None
        slots = _number(match["slots"], "slots", 10_000) if match["slots"] else None
        yield _merged(HostSpec(host, match["user"], port, slots), HostSpec(host, **options))


def parse_hosts(lines: Iterable[str], source: str) -> list[HostSpec]:
    hosts: dict[str, HostSpec] = {}
    for number, line in enumerate(lines, 1):
        try:
            for seen, spec in enumerate(_parse_line(line)):
                hosts[spec.name] = _merged(hosts.get(spec.name, spec), spec)
                if max(seen, len(hosts)) > MAX_HOSTS:
                    raise UsageError(f"that is more than {MAX_HOSTS:,} hosts, the limit")
        except UsageError as error:
            where = source if source == "-H" else f"{quoted(source)}:{number}"
            raise UsageError(f"{where}: {error}") from None
    return list(hosts.values())


def read_hosts(path: str) -> list[HostSpec]:
    try:
        # Bytes that are not UTF-8 are allowed in comments. Elsewhere the parser reports them.
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(MAX_FILE_SIZE)
    except OSError as error:
        raise UsageError(f"cannot read the hosts file {describe(error)}") from None
    if len(text) == MAX_FILE_SIZE:
        raise UsageError(f"{quoted(path)} is too large for a hosts file; input is given with -i")
    if "\0" in text:
        raise UsageError(
            f"the hosts file {quoted(path)} is not plain text; save it as UTF-8, not UTF-16"
        )
    hosts = parse_hosts(text.split("\n"), path)
    if not hosts:
        raise UsageError(f"{quoted(path)} names no host")
    return hosts


def lines_of_lists(lists: Iterable[str]) -> Iterator[str]:
    """The values of -H as lines of a hosts file. Blanks part hosts, except in a line with options."""
    for line in (line for text in lists for line in text.splitlines()):
        yield (
            line
            if "=" in line
            else re.sub(r"(?<![\s/])\s+(?![\s/#])", ",", line.partition("#")[0].strip())
        )
