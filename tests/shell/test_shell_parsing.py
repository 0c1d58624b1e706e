"""We read a command line as bash does, or leave it to bash."""

import os
import random
import subprocess

import pytest

from unixmr.shell.command_lines import split_pipeline
from unixmr.shell.filters.simple_command import as_simple_command
from unixmr.shell.filters.splittability import NotSplittable

PIECES = [
    "a", "-x", "9", "é", "\u3000", "\xa0", "\r", "\f", "\v", "=", ",", "%", "!", "]", "}", "#", "# c", "~", "*", "[0-9]", "{a,b}",
    "''", "' '", "'|'", "'#'", "'\\'", "'\"'", "'\n'", '""', '" "', '"\'"', '"\\""', '"\\\\"', '"\\a"', '"\\$"', '"$V"', '"#"', '"a\\\nb"',
    "\\ ", "\\|", "\\#", "\\'", '\\"', "\\\\", "\\.", "\\$", "\\\t", "\\\n", "\\;", "$V", "${V}", "$", "$'\\t'", "$'\\''", '"$(echo "\'")"',
    " ", " ", " ", " ", " ", "\t", " | p ", " | p ", "|p ", " |\n p ", " # c | p\n",
]  # fmt: skip
# It passes its input on, and adds its own words.
PRINTER = 'p() { while IFS= read -rd "" x; do printf "%s\\0" "$x"; done; printf "%s\\0" p "$@"; }; '
VARIABLES = {"PATH": os.environ["PATH"], "HOME": "/home", "V": "v w", "LC_ALL": "C.UTF-8"}


def by_bash(line):
    done = subprocess.run(
        ["bash", "-c", PRINTER + line], stdin=subprocess.DEVNULL, capture_output=True, env=VARIABLES
    )
    return None if done.returncode or done.stderr else done.stdout


def check(line):
    """Returns whether we have read all its words ourselves."""
    if (expected := by_bash(line)) is None:
        return False
    stages = split_pipeline(line)
    assert by_bash(" | ".join(stages)) == expected, (line, stages)
    try:
        commands = [as_simple_command(stage, VARIABLES) for stage in stages]
    except NotSplittable:
        return False
    words = [word for command in commands for word in (command.program, *command.words)]
    assert b"".join(os.fsencode(word) + b"\0" for word in words) == expected, (line, words)
    return True


@pytest.mark.parametrize(
    "line",
    ["p \\ #12 | p -l", "p ' '\\| | p", 'p "$V"\\$', "p [0-9]\\.[0-9]", "p \r$", "p a\r | p"],
)
def test_where_the_parser_alone_would_err(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    assert check(line)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MR_TEST_SEEDS", "3"))))
def test_random_lines(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    lines = ["p " + "".join(rng.choices(PIECES, k=rng.randint(1, 7))) for _ in range(200)]
    assert sum(check(line) for line in lines if "$$" not in line.replace("\\\n", "")) > 120
