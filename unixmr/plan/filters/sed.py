"""Tells the sed programs that look at one line at a time."""

import re

from unixmr.plan.filters.words import NotAdmitted


def _up_to(delimiter: str, is_a_pattern: bool) -> str:
    """An empty pattern would mean the last one used. seds differ on a delimiter in brackets."""
    if not is_a_pattern:
        return rf"(?:\\.|[^\\\n{delimiter}])*{delimiter}"
    in_brackets = rf"\[\^?\]?(?:\[:\w+:\]|[^]\n{delimiter}])*\]"
    return rf"(?:\\.|{in_brackets}|[^[\\\n{delimiter}])+{delimiter}"


def commands_of(script: str) -> set[str]:
    """The letters of its commands."""
    commands, at = set[str](), 0
    address = re.compile(rf"[\s;]*(?:/{_up_to('/', True)}I? *!? *)?([sy][^\w\s\\[\]^]|[dp{{}}]|\Z)")
    while True:
        if not (command := address.match(script, at)):
            raise NotAdmitted("its program may depend on a line's place, or on other lines")
        if not command[1]:
            return commands
        commands.add(letter := command[1][0])
        rest = "" if letter == "{" else r" *(?=[;}\n]|\Z)"
        if letter in "sy":
            delimiter = re.escape(command[1][1])
            halves = _up_to(delimiter, letter == "s") + _up_to(delimiter, False)
            rest = f"{halves}[gpiIM0-9]*{rest}"
        if not (end := re.compile(rest).match(script, command.end())):
            raise NotAdmitted("its program has more than plain s, y, d and p commands")
        at = end.end()
