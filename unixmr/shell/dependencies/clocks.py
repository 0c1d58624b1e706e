"""Finds where code visibly reads the clock."""

import os
import re

from unixmr.shell.grammar import syntax_of

_IN_ANY_LANGUAGE = (
    r"\bsystime\b",
    r"\b(datetime|date|dt|Timestamp|Time|Date|DateTime|arrow|pendulum)(\.|->)(utc)?(now|today)\b",
    r"(?<![\w.])(time\.)?time(_ns)?\(\s*\)",
    r"\b(localtime|gmtime|asctime|Date|Sys\.time|os\.time)\(\s*\)",
    r"""(?<![\w.])((time\.)?strftime|os\.date)\(\s*("[^"]*"|'[^']*')?\s*\)""",
    r"""["']date( [^"'$]*)?["'] *\| *getline|`date( [^`$]*)?`""",
    r"""\b(system|popen|check_output|getoutput|run)\(\[?["']date\b""",
)
_FROM_NOW = r"(?i)(?<![$\w{])(ago|now|today|yesterday|tomorrow|last|next)\b"
_IN_JQ = r"""(?<![\w.$"])now\b"""
_IN_PERL = r"""(?<![\w$@%{>:"'/-])(local|gm)?time *([;)},*+-]|$)|\$\^T"""


def clock_in(text: str, language: str) -> str:
    """The first words in the code that read the clock, or "" if there are none."""
    if language == "sh":
        return _clock_in_shell(text)
    code = re.sub(r"(?m)^\s*(#|//|-- ).*", "", text)
    patterns = [_IN_JQ] if language == "jq" else list(_IN_ANY_LANGUAGE)
    if language == "perl":
        patterns.append(_IN_PERL)
    return next((found[0] for pattern in patterns if (found := re.search(pattern, code))), "")


def _clock_in_shell(text: str) -> str:
    source = os.fsencode(text)
    for token in syntax_of(source).tokens:
        command = re.split(r"[\n;|&)`]", os.fsdecode(source[token.start :][:200]))[0].strip()
        # With -d "$when" or -f, date only converts.
        converts = re.search(r"""\s(-\w*d|--date)[= ]*["']?[$@]|\s(-\w*[fr]|--file)\b""", command)
        is_date = token.role in ("program", "wrapped") and token.template.split("/")[-1] == "date"
        if is_date and (not converts or re.search(_FROM_NOW, command)):
            return command
        if re.search(r"\0EPOCH(SECONDS|REALTIME)\0", token.template):
            return command
        if token.given_to == "printf" and ")T" in token.template and "$" not in command:
            return f"printf {token.template}"
    found = re.search(r"\(\([^\n]*\bEPOCH(SECONDS|REALTIME)\b", text)
    return found[0] if found else ""
