"""The commands that print what wc or grep -c would, from the counts of their parts."""

import os
import shlex
from collections.abc import Sequence

from unixmr.runtime.system.children import printed_by
from unixmr.shell import command_kinds as k


def sum_of_counts(counts: k.Counts, stdin_size: int | None) -> str:
    """A command that adds up the parts' counts, and pads them as wc does for that size of input.

    A grep whose pattern can never match prints no count, and then neither does this.
    """
    width = 1
    if counts.columns > 1:
        width = 7 if stdin_size is None else len(str(stdin_size))
    columns = range(1, counts.columns + 1)
    adding = "; ".join(f"s{n} += ${n}" for n in columns)
    formats, sums = " ".join(f"%{width}.0f" for _ in columns), ", ".join(f"s{n}" for n in columns)
    return shlex.join(
        [
            "awk",
            rf'{{ {adding} }} END {{ if (NR || {counts.is_wc:d}) printf "{formats}\n", {sums} }}',
        ]
    )


def sums_by_file(counts: k.Counts, files: Sequence[str]) -> str:
    """Like `sum_of_counts`, but for each named file, from lines of the form NAME:COUNTS."""
    width = len(str(sum(map(os.path.getsize, files)))) if counts.columns + len(files) > 2 else 1
    columns = range(1, counts.columns + 1)
    adding = "; ".join(f"s[name, {n}] += v[{n}]; s[{n}] += v[{n}]" for n in columns)
    format = " ".join(f"%{width}.0f" for _ in columns) + r" %s\n"
    sums, totals = (", ".join(f"s[{key}{n}]" for n in columns) for key in ("name, ", ""))
    printing = (
        f'printf "{format}", {sums}, name' if counts.is_wc else rf'printf "%s:%.0f\n", name, {sums}'
    )
    program = (
        "BEGIN { for (files = 0; files < ARGC - 2; files++) names[files] = ARGV[files + 2]; ARGC = 1 }\n"
        '{ match($0, /:[^:]*$/); name = substr($0, 1, RSTART - 1); split(substr($0, RSTART + 1), v, " ")\n'
        f"{adding} }}\n"
        f"END {{ for (n = 0; NR && n < files; n++) {{ name = names[n]; {printing} }}\n"
        + (f'printf "{format}", {totals}, ARGV[1] }}' if counts.is_wc and files[1:] else "}")
    )
    # The word for "total" depends on the locale.
    total = printed_by(["wc", "-c", os.devnull, os.devnull], b"").splitlines()[-1].split(None, 1)[1]
    return shlex.join(["awk", program, os.fsdecode(total), *files])
