"""Which words of a command line must be rewritten, because their files lie elsewhere for tasks."""

import glob
import os
from collections.abc import Callable, Mapping

from unixmr.runtime.snapshot_spec import ParsedCommand, Word
from unixmr.runtime.task.command_resolver import is_script
from unixmr.shell.dependencies.finder import is_installed, is_personal
from unixmr.shell.dependencies.referenced_names import ReferencedNames, expanded
from unixmr.shell.grammar import syntax_of
from unixmr.shell.operands import split_option

LARGEST_MOVED = 16 << 20  # A larger file with an absolute path must be on each host already.


class PathRewriter:
    """Rewrites the words of one command line, and collects the files that must be sent."""

    def __init__(
        self,
        line: str,
        environment: Mapping[str, str],
        side_files: Mapping[str, str],
        is_data: Callable[[str], bool],
    ) -> None:
        """`side_files` maps each path that the user gave to its name for tasks."""
        self._environment = {**environment, "PWD": os.getcwd()}
        self._side_files, self._is_data = side_files, is_data
        mentions = ReferencedNames(self._environment).of_line(line)
        self._written = mentions.written | mentions.appended
        self._changes_folder = mentions.bases != {"."}
        self.files: list[str] = []

    def moved(self, parsed: ParsedCommand) -> ParsedCommand:
        words, program = [], ""
        for word in parsed.words:
            program = (word.text or "") if word.role in ("program", "wrapped") else program
            words.append(self._moved(word, program))
        return parsed._replace(words=words)

    def _moved(self, word: Word, program: str) -> Word:
        runs = word.role in ("program", "wrapped", "script")
        if not runs and word.role not in ("argument", "input", "assignment"):
            return word
        text, globs = word.text, False
        if text is None:
            token = syntax_of(b": " + os.fsencode(word.source)).tokens[1:2]
            text = expanded(token[0].template, self._environment) if token else "\0"
            globs = bool(token and token[0].globs)
        option, path = split_option(text, program)
        if path in self._side_files:
            return word._replace(rewritten=(f"{option}./{self._side_files[path]}",))
        if "\0" in path or not os.path.isabs(path) or self._changes_folder:
            return word
        paths = [os.path.normpath(p) for p in (sorted(glob.glob(path)) if globs else [path])]
        if not paths or not all(self._can_travel(path, runs) for path in paths):
            return word
        self.files += paths
        return word._replace(
            rewritten=tuple(option + os.path.join(".", os.path.relpath(path)) for path in paths),
            unless_here="" if len(paths) > 1 or (is_personal(paths[0]) and not runs) else paths[0],
        )

    def _can_travel(self, path: str, runs: bool) -> bool:
        if not os.path.isfile(path) or not os.access(path, os.R_OK) or path in self._written:
            return False
        if is_installed(path) or self._is_data(path) or (runs and not is_script(path)):
            return False
        return os.path.getsize(path) <= LARGEST_MOVED
