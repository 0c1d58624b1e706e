"""Catches beginners' mistakes that would otherwise run a quite different job."""

import os
import re
import sys
from collections.abc import Sequence

from unixmr.runtime.errors import UsageError
from unixmr.runtime.text import quoted

_LIKE_HOSTS = (
    r"(?i)host|node|machine|server|cluster|fleet|worker|\.(txt|list|lst|cfg|conf|ini)$|^[^.]*$"
)


def glob_advice(inputs: Sequence[str], extra: str) -> str:
    """Advises quoting if `extra` directly follows an input, as after an unquoted glob."""
    arguments = sys.argv[1:]
    before = arguments[arguments.index(extra) - 1] if extra in arguments[1:] else None
    given = next(
        (text for text in inputs if before in (text, f"-i{text}", f"--input={text}")), None
    )
    if not given or not os.path.exists(given) or not os.path.exists(extra):
        return ""
    return (
        f"if the shell has made {quoted(given)} {quoted(extra)} of a glob, put quotes around it,"
        " as in -i '*.log'"
    )


def hosts_file_among(arguments: Sequence[str], inputs: Sequence[str]) -> str | None:
    """Returns the hosts file, unless it looks like a log that an unquoted glob put there."""
    advice = next(filter(None, (glob_advice(inputs, argument) for argument in arguments)), "")
    if len(arguments) > 1:
        raise UsageError(
            f"{quoted(arguments[1])} is one argument too many; {advice or 'give one hosts file'}"
        )
    if not arguments:
        return None
    folder, name = os.path.split(arguments[0])
    stem, ending = os.path.splitext(name)
    twins = [os.path.basename(text) for text in inputs if os.path.dirname(text) == folder]
    has_a_twin = any(twin.endswith(ending) or twin == stem for twin in twins)
    if advice and has_a_twin and not re.search(_LIKE_HOSTS, name):
        raise UsageError(
            f"{quoted(arguments[0])} would be the hosts file; {advice}. If it is one, name it first"
        )
    return arguments[0]
