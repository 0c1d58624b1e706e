"""A snapshot as hosts get it: its parsed command lines, its files and its variables."""

from __future__ import annotations

from typing import Literal, NamedTuple

from unixmr.runtime.sources.file_versions import FileVersion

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
    # What stands in its place, if its files lie elsewhere for tasks.
    rewritten: tuple[str, ...] = ()
    unless_here: str = ""  # It stays as it is on a host that has the same file at this path.


class ParsedCommand(NamedTuple):
    """One command of a pipeline."""

    words: list[Word]
    after: str
    program: str  # Empty unless it is one command, with a program that can be told.
    needs_shell: bool
    outer_program: str = ""  # Also where its words hold commands, as in `diff <(a) "$(b)"`.


class SnapshotFile(NamedTuple):
    name: str
    source: str  # The same as the name, unless --file gave it another.
    mode: int
    size: int
    mtime: int
    is_shared: bool  # Too large to copy for each attempt.


class Variables(NamedTuple):
    values: dict[str, str] = {}
    secrets: list[str] = []  # Names alone: hosts must have these themselves.


class Hints(NamedTuple):
    """What the text of one stage's commands suggests.

    They save reruns, and stand in for the watcher where it is blind. Paths are glob patterns,
    and start from the job's folder, the home or the root.
    """

    is_known: bool = False  # All its commands are in the table, which knows what they use.
    may_write: bool = False
    read: list[str] = []
    written: list[str] = []
    appended: list[str] = []
    programs: list[str] = []  # On the PATH.
    globs: list[str] = []


class Probe(NamedTuple):
    """A command that shows how a program does something that the job uses."""

    program: str
    feature: str  # For messages.
    command: str
    expected: bytes  # What it prints on the master.
    stages: list[str]


class SnapshotSpec(NamedTuple):
    """Paths are absolute, as on the master. A host puts them all below one root."""

    folder: str  # The current one.
    lines: dict[str, list[ParsedCommand]]
    hints: dict[str, Hints]  # By stage.
    files: list[SnapshotFile] = []
    links: dict[str, str] = {}
    folders: list[str] = []  # Hosts create these, even if they hold no file.
    variables: Variables = Variables()
    named_input: str = ""  # An input file that the mapper names, or INPUT_FILE.
    outputs: list[str] = []  # The job's own, which no result depends on.
    has_output_folder: bool = False
    # These files are named but do not travel, so hosts must have the same ones.
    compared: dict[str, FileVersion] = {}
    has_locale: bool = True  # Whether the master has the locale that the job names.
    probes: list[Probe] = []


def function_variable(name: str) -> str:
    """Where `export -f` keeps a function."""
    return f"BASH_FUNC_{name}%%"
