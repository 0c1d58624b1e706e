"""Recognizes the sed programs that look at one line at a time."""

import re

from unixmr.shell.filters.splittability import NotSplittable, Remembers

_END = r" *(?=[;}\n#]|\Z)"
# The pattern for what follows each command's letter.
_REST = {
    **dict.fromkeys("dpzPlhHgGx}", _END),
    **dict.fromkeys(":btT", r" *\w*" + _END),
    **dict.fromkeys("aic", r"(?:\\(?s:.)|[^\n])+"),
    "{": "",
    "#": ".*",
}
_REMEMBERING = "nNDqQ="


def _up_to(delimiter: str, is_a_pattern: bool) -> str:
    """A regex for the text up to the delimiter. It rejects an empty pattern, which would reuse the
    last one, and a delimiter in brackets, on which implementations differ."""
    if not is_a_pattern:
        return rf"(?:\\(?s:.)|[^\\\n{delimiter}])*{delimiter}"
    in_brackets = rf"\[\^?\]?(?:\[:\w+:\]|[^]\n{delimiter}])*\]"
    return rf"(?:\\.|{in_brackets}|[^[\\\n{delimiter}])+{delimiter}"


def commands_of(script: str) -> set[str]:
    """The letters of the script's commands. Raises unless it treats each line alone."""
    commands, at = set[str](), 0
    addresses = [
        f"/{_up_to('/', True)}",
        *(rf"\\{mark}{_up_to(mark, True)}" for mark in (",", "%", "#", r"\|")),
    ]
    start = re.compile(rf"(?s)[\s;]*((?:{'|'.join(addresses)})I? *!? *)?(.?)")
    holds_this_line = re.match(r"[\s;]*h *[;\n]", script)  # Then the hold space remembers nothing.
    while (command := start.match(script, at)) and (letter := command[2]):
        if letter in "0123456789$,":
            raise Remembers("its program picks lines by their place, or by a range")
        if letter in _REMEMBERING or (letter in "gGhHx" and not holds_this_line):
            raise Remembers(f"its program's {letter} looks beyond one line")
        commands.add(letter)
        rest = _REST.get(letter)
        if letter in "sy" and (mark := re.match(r"[^\w\s\\[\]^]", script[command.end() :][:1])):
            delimiter = re.escape(mark[0])
            # Right after an address, an empty pattern is safe: it reuses that address's pattern.
            halves = _up_to(
                delimiter,
                letter == "s"
                and not (command[1] and script.startswith(mark[0] * 2, command.end())),
            ) + _up_to(delimiter, False)
            rest = f"{delimiter}{halves}[gpiIM0-9]*{_END}"
        if rest is None or not (end := re.compile(rest).match(script, command.end())):
            raise NotSplittable(f"its program's {letter} is not known to allow that")
        at = end.end()
    return commands
