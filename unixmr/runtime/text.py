"""Showing users' bytes and numbers to people."""

from __future__ import annotations

import os
import re
import shlex

BLANKS = " \t\n"
UNITS = "KMGT"


def printable(text: str | bytes, limit: int | None = None) -> str:
    """One line that cannot move a terminal's cursor or change its state."""
    if isinstance(text, bytes):
        text = text[: limit and 4 * limit + 1].decode(errors="surrogateescape")
    if limit and len(text) > limit:
        text = text[:limit] + "..."
    return text if text.isprintable() else "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if character.isprintable():
        return character
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in text.split("\n"))


def quoted(word: str) -> str:
    """A word as it can be pasted into a shell, control characters included."""
    if re.fullmatch(r"[\w@%+=:,./-]+", word):
        return word
    if word.isprintable():
        return "'" + word.replace("'", "'\\''") + "'"
    data = word.encode(errors="surrogateescape")
    plain = set(range(32, 127)) - set(b"\\'")
    return "$'" + "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in data) + "'"


def trimmed(line: str) -> str:
    r"""Without the blanks that a shell would pass over. Those of `cut -d\ ` and of Unicode stay."""
    text = line.strip(BLANKS)
    is_escaped = (len(text) - len(text.rstrip("\\"))) % 2
    return line.lstrip(BLANKS)[: len(text) + is_escaped]


def command_line(given: str) -> str:
    """Quotes a script's path, which may hold spaces, and drops a CR after a lone name."""
    given = given.strip() if re.fullmatch(r"[\w./@,-]+\r", given) else given
    return shlex.quote(given) if os.path.isfile(given) else trimmed(given)


def host_text(host: str) -> str:
    return "this machine" if host == ":" else host


def size_text(size: float) -> str:
    unit = ""
    for larger in UNITS:
        if size < 1000:
            break
        size, unit = size / 1024, larger + "i"
    return f"{size:.1f} {unit}B" if unit else f"{size:.0f} B"


def duration_text(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listed(names: list[str], limit: int = 5) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def without_url_secrets(text: str) -> str:
    """A URL's password and query may be all that it takes to read its object."""
    return re.sub(r"(?i)(https?://)(?:[^/@\s]*@)?([^?\s]*)(?:\?\S*)?", r"\1\2", text)
