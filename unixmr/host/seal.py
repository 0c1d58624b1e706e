"""A sealed job as hosts get it: its parsed command lines, its files and its variables."""

from __future__ import annotations

from typing import Literal, NamedTuple

INPUT_FILE = "$MR_INPUT_FILE"

BUILT_INS = {
    ".", ":", "[", "alias", "break", "builtin", "cd", "command", "continue", "declare", "echo",
    "eval", "exec", "exit", "export", "getopts", "hash", "kill", "let", "mapfile", "popd", "printf",
    "pushd", "pwd", "read", "readarray", "readonly", "return", "set", "shift", "shopt", "source",
    "test", "time", "trap", "type", "ulimit", "umask", "unset", "wait",
}  # fmt: skip

Role = Literal[
    "program", "wrapped", "script", "module", "code", "argument", "text", "tested", "assignment",
    "input", "output", "appended", "guard",
]  # fmt: skip


class Word(NamedTuple):
    before: str  # The line's text since the last word.
    source: str
    text: str | None  # Without its quotes. None if the shell would expand it.
    role: Role  # A "guard" is not the user's: it is added for bash.
    sealed: tuple[str, ...] = ()  # What stands in its place, if its files lie elsewhere for tasks.
    unless_here: str = ""  # It stays as it is on a host that has this path.


class Element(NamedTuple):
    """One stage of a command line."""

    words: list[Word]
    after: str
    program: str  # Empty unless it is one command, with a program that can be told.
    needs_shell: bool


class SealedFile(NamedTuple):
    name: str
    source: str  # The same as the name, unless --file gave it another.
    mode: int
    size: int
    mtime: int
    is_shared: bool  # Too large to copy for each attempt.


class Variables(NamedTuple):
    defaults: dict[str, str] = {}  # A host's own value wins.
    given: dict[str, str] = {}
    secrets: list[str] = []  # Names alone: hosts must have these themselves.


class Seal(NamedTuple):
    """Paths are absolute, as on the master. A host puts them all below one root."""

    folder: str  # The current one.
    lines: dict[str, list[Element]]
    files: list[SealedFile] = []
    links: dict[str, str] = {}
    folders: list[str] = []  # To make, even if no file lies there.
    unlinked: list[str] = []  # What the job only writes, and so must not reach through a link.
    appended: list[str] = []
    absolute_scripts: list[str] = []
    variables: Variables = Variables()
    named_input: str = ""  # An input file that the mapper names, or INPUT_FILE.
    writes_nothing: bool = False
    may_count_lines: bool = False  # The mapper's text looks as if a line's place mattered.
    expected: list[str] = []  # The user's own files that scripts name by an absolute path.


def function_variable(name: str) -> str:
    """Where `export -f` keeps a function."""
    return f"BASH_FUNC_{name}%%"
