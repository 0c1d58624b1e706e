"""The environment as it was given to this process, before Python changed its locale."""

import os
import sys
from collections.abc import Mapping


def given_environment() -> dict[str, str]:
    # Started without a locale, Python sets LC_CTYPE, and grep then hides lines that are not UTF-8.
    variables = dict(os.environ)
    try:
        with open("/proc/self/environ", "rb") as file:
            given = parse_environment(file.read()).get("LC_CTYPE")
    except OSError:
        coerced = sys.flags.utf8_mode and variables.get("LC_CTYPE") in ("C.UTF-8", "UTF-8")
        given = None if coerced else variables.get("LC_CTYPE")
    variables.pop("LC_CTYPE", None)
    return variables if given is None else {**variables, "LC_CTYPE": given}


def parse_environment(data: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in data.split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def is_locale(name: str) -> bool:
    return name in ("LANG", "TZ") or name.startswith("LC_")


def locale_of(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if is_locale(name)}


def locale_for(category: str, variables: Mapping[str, str]) -> str:
    """The locale that the C library would choose for a category, such as LC_CTYPE."""
    return variables.get("LC_ALL") or variables.get(category) or variables.get("LANG") or "C"


def with_locale(variables: Mapping[str, str], locale: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not is_locale(name)} | dict(locale)
