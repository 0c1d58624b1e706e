"""Splits mr-pipe's line into its commands, and checks its syntax."""

import os
import re
import subprocess

from unixmr.runtime.errors import UsageError
from unixmr.runtime.text import printable
from unixmr.shell.command_lines import parse, split_pipeline
from unixmr.shell.filters.simple_command import shell
from unixmr.shell.grammar import syntax_of


def commands_of_line(line: str) -> list[str]:
    """The commands of `a | b | c`, or else the whole line. A last `> FILE` becomes `cat > FILE`."""
    commands = split_pipeline(line)
    last = parse(commands[-1])[0]
    redirect = last.words[-1].before.strip() if last.program and not last.after else ""
    if redirect in (">", ">>") and len(last.words) > 1:
        command = "".join(word.before + word.source for word in last.words[:-1])
        return [*commands[:-1], command, f"cat {redirect} {last.words[-1].source}"]
    return commands


def check_syntax(line: str) -> None:
    checked = subprocess.run(
        [shell(), "-n", "-c", line, "bash"], stdin=subprocess.DEVNULL, capture_output=True
    )
    if checked.returncode:
        complaint = os.fsdecode(checked.stderr).partition("\n")[0].rpartition(": line ")[2]
        why = re.sub(r"^[0-9]+: ", "", complaint)
        raise UsageError(f"{printable(_first_unparsed(line), 100)} does not parse: {why}")


def _first_unparsed(line: str) -> str:
    """Names the first command with a syntax error, by splitting the line at each `|`."""
    texts = re.split(r"(?<!\|)\|(?!\|)", line)
    start = 0
    for end in range(1, len(texts) + 1):
        so_far = [shell(), "-n", "-c", "|".join(texts[start:end])]
        if not texts[start].strip():
            return f"the empty stage after `{'|'.join(texts[:start]).strip()}`"
        if not subprocess.run(so_far, stdin=subprocess.DEVNULL, capture_output=True).returncode:
            start = end
    return f"the stage `{'|'.join(texts[start:] or texts).strip()}`"


def substitutions_in(text: str) -> tuple[list[str], list[str]]:
    """The line inside each <(...) of one command, and the command's text around them."""
    source, lines, around, at = os.fsencode(text), [], [], 0
    for start, end in syntax_of(source).substitutions:
        around.append(os.fsdecode(source[at:start]))
        lines.append(os.fsdecode(source[start + 2 : end - 1]))
        at = end
    return lines, [*around, os.fsdecode(source[at:])]
