"""The files that a line's commands name: whether maps may read them in place of the command."""

import contextlib
import os
import re
import stat
from collections.abc import Mapping, Sequence

from unixmr.runtime.sources.formats import HEAD_SIZE, codec_by_ending, format_of
from unixmr.runtime.system.disk import opened
from unixmr.runtime.text import quoted
from unixmr.shell import command_kinds as k
from unixmr.shell.filters.simple_command import as_simple_command
from unixmr.shell.filters.splittability import NotSplittable, is_read_once
from unixmr.shell.grammar import syntax_of

# A command that prints file names is started once per file, which is too slow for many small ones.
MANY_FILES, SMALL_FILE = 16, 256 << 10


def format_of_file(path: str) -> str | None:
    """The file's format, "" for plain text, or None if maps cannot read it for a command."""
    try:
        if is_read_once(path) or re.search(r"(?i)\.(tar\.\w+|t[bgx]z)$", path):
            return None
        with open(path, "rb") as file:
            format = format_of(file.read(HEAD_SIZE))
        return format if format or not codec_by_ending(path) else None
    except OSError:
        return None


def check_operands(command: k.PipeCommand, is_first: bool) -> None:
    files = command.files
    if files and not is_first:
        raise NotSplittable("it reads files of its own")
    for path in files:
        if format_of_file(path) not in command.formats:
            raise NotSplittable(f"{quoted(path)} is no plain file of lines for it")
    for path in files[:-1] if command.needs_ended_files else ():
        with opened(path) as fd:
            if os.pread(fd, 1, max(0, os.fstat(fd).st_size - 1)) not in b"\n":
                raise NotSplittable(f"{quoted(path)} lacks its last newline")
    if command.names_files:
        if len(set(files)) < len(files) or not all(path.isprintable() for path in files):
            raise NotSplittable("its files' names do not tell them apart")
        if len(files) > MANY_FILES and sum(map(os.path.getsize, files)) < len(files) * SMALL_FILE:
            raise NotSplittable("it names each of many small files")


def stdin_size(command: k.PipeCommand) -> int | None:
    """The size of the command's first file, or else of our stdin. None unless a regular file."""
    with contextlib.suppress(OSError):
        info = os.stat(command.files[0] if command.files else 0)
        return info.st_size if stat.S_ISREG(info.st_mode) else None
    return None


def is_an_input(
    target: str, line: str, files: Sequence[str], environment: Mapping[str, str]
) -> bool:
    with contextlib.suppress(OSError, NotSplittable):
        written = [os.stat(path) for path in as_simple_command(f"cat {target}", environment).words]
        read = [os.stat(file) for file in files] or [os.fstat(0)]
        words = (
            token.template
            for token in syntax_of(os.fsencode(line)).tokens
            if token.role not in ("output", "appended")
        )
        read += [os.stat(word) for word in words if os.path.isfile(word)]
        return any(os.path.samestat(one, other) for one in written for other in read)
    return False
