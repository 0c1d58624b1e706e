"""Finds the files that a stage's command lines need, following each script that they run."""

import contextlib
import glob
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping

from unixmr.runtime.snapshot_spec import Hints, function_variable
from unixmr.runtime.system.disk import is_under
from unixmr.runtime.task.command_resolver import ending, is_script
from unixmr.runtime.task.script_normalization import cleaned
from unixmr.runtime.text import size_text
from unixmr.shell.dependencies.referenced_names import ReferencedNames, language_of
from unixmr.shell.dependencies.variables import describes_the_machine

LARGEST_FOUND = 256 << 20  # A larger file is not sent if only a script names it.
LONGEST_READ = 2 << 20  # Only this much of a script is searched for names.

_SYSTEM = r"/(bin|sbin|usr|lib\w*|nix|etc|proc|sys|dev|run|snap)/"
_LOOKS_SECRET = (
    r"(?i)secret|passw|credential|(api|private|access)[._-]?key|(pass|token|(^|[._-])key)([._-]|$)"
    r"|\.(pem|p12|pfx)$|^id_(rsa|dsa|ecdsa|ed25519)"
)
_MODULE = (".pm", ".mjs", ".cjs")


def is_personal(path: str) -> bool:
    return any(is_under(path, top) for top in (os.getcwd(), os.path.expanduser("~")) if top != "/")


def is_installed(path: str) -> bool:
    """Part of the system or of a virtual environment, and so of no use on another machine."""
    if re.match(_SYSTEM, path) and not path.startswith(("/usr/local/", "/dev/shm/")):
        return not is_under(path, os.getcwd()) or os.getcwd() == "/"
    environment = re.match(r"(.*)/(bin/[^/]+$|lib/python)", path)
    signs = ("pyvenv.cfg", "conda-meta")
    return bool(environment and any(os.path.exists(f"{environment[1]}/{sign}") for sign in signs))


def _reason_to_withhold(path: str) -> str:
    """Why the file must not be sent unasked, or "". A link is judged by its target too."""
    parts = {
        part
        for spelling in (path, os.path.realpath(path))
        for part in os.path.relpath(spelling).split("/")
    }
    if any(part.startswith(".") and part != ".." for part in parts):
        return "a part of its path starts with a dot"
    if any(re.search(_LOOKS_SECRET, part) for part in parts):
        return "a part of its path looks secret"
    if os.path.getsize(path) > LARGEST_FOUND:
        return f"it is larger than {size_text(LARGEST_FOUND)}"
    return ""


def _as_hosts_have_it(pattern: str) -> str:
    home = os.path.expanduser("~")
    return f"~{pattern.removeprefix(home)}" if home != "/" and is_under(pattern, home) else pattern


class DependencyFinder:
    """Collects one stage's dependencies. Its paths are absolute, except in the hints."""

    def __init__(
        self,
        environment: Mapping[str, str],
        is_data: Callable[[str], bool],
        side_files: Mapping[str, str],
    ) -> None:
        """`is_data` tests for the job's inputs and outputs. `side_files` maps names to sources."""
        self._cwd, self._is_data, self._side_files = os.getcwd(), is_data, side_files
        self._environment = {**environment, "PWD": "."}
        self.files: set[str] = set()
        self.scripts: set[str] = set()  # The files that are run or loaded, as far as text tells.
        self.links: dict[str, str] = {}
        self.folders: set[str] = set()
        self.withheld: dict[str, str] = {}  # The reason why each path is not sent.
        self.data: set[str] = set()
        self.typed_and_left: set[str] = set()  # Files that the line names but that cannot be sent.
        self.variables: set[str] = set()  # The names that are used, even if they are unset here.
        self.functions: set[str] = set()
        self.mentions: list[ReferencedNames] = []
        self._named: set[str] = set()  # Paths that are not sent, as the text spells them.
        self._module_folders: set[str] = set()
        self._modules: set[str] = set()
        self._read: set[str] = set()
        self._pending: deque[ReferencedNames] = deque()

    def add_line(self, line: str, absolute_files: Iterable[str] = ()) -> None:
        """`absolute_files` are the absolute paths in the line whose files are sent to hosts."""
        self._pending.append(mentions := ReferencedNames(self._environment).of_line(line))
        if mentions.modules:
            self._module_folders.add(self._cwd)
        for path in absolute_files:
            self._take(path, mentions.scripts.get(path))
        while self._pending:
            while self._pending:
                self._follow(self._pending.popleft())
            self._look_for_modules()
        # awk -v table=FILE names a file only if the program reads from that variable.
        code = "\n".join(text for mention in self.mentions for text, _ in mention.texts)
        opened = set(re.findall(r"getline[^<;\n]{0,80}<[ (]*(\w+)", code))
        for mention in self.mentions:
            for name in opened & mention.awk_variables.keys():
                self._consider(".", mention.awk_variables[name], None, is_typed=False)

    def hints(self, is_known: bool) -> Hints:
        def patterns(names: Iterable[str]) -> list[str]:
            return sorted({_as_hosts_have_it(glob.escape(name)) for name in names})

        def each(field: Callable[[ReferencedNames], Iterable[str]]) -> list[str]:
            return sorted({name for mention in self.mentions for name in field(mention)})

        return Hints(
            is_known,
            any(mention.may_write for mention in self.mentions),
            patterns([*self._named, *map(os.path.relpath, self.files)]),
            patterns(each(lambda mention: mention.written)),
            patterns(each(lambda mention: mention.appended)),
            each(
                lambda mention: (name for name in mention.scripts if re.fullmatch(r"[^/\0]+", name))
            ),
            each(
                lambda mention: (os.path.join(b, g) for b in mention.bases for g in mention.globs)
            ),
        )

    def _at(self, *parts: str) -> str:
        return os.path.normpath(os.path.join(self._cwd, *parts))

    def _follow(self, mentions: ReferencedNames) -> None:
        self.mentions.append(mentions)
        self._modules |= mentions.modules
        self._follow_names(mentions)
        for base in sorted(mentions.bases):
            names = set(filter(None, mentions.paths | mentions.words))
            for pattern in mentions.typed_globs:
                names.update(glob.glob(pattern, root_dir=self._at(base)))
            for name in sorted(names):
                self._consider(base, name, mentions.scripts.get(name), name in mentions.words)

    def _follow_names(self, mentions: ReferencedNames) -> None:
        environment = self._environment
        for name in mentions.variables - self.variables:
            if not describes_the_machine(name) and name.isidentifier():
                self.variables.add(name)
                if path := environment.get(name, "").rstrip("/"):
                    self._pending.append(value := ReferencedNames(environment))
                    value.paths.add(os.path.relpath(path) if is_personal(path) else path)
        for name in mentions.scripts.keys() - self.functions:
            if body := environment.get(function_variable(name)):
                self.functions.add(name)
                self._pending.append(ReferencedNames(environment).of_script(f"f {body}", "sh"))

    def _look_for_modules(self) -> None:
        for folder in sorted(self._module_folders):
            for module in sorted(self._modules):
                path = self._at(folder, module)
                if path not in self._read and (path in self._side_files or os.path.isfile(path)):
                    self._consider(".", os.path.relpath(path), "", is_typed=False)

    def _consider(self, base: str, name: str, language: str | None, is_typed: bool) -> None:
        """`language` is None unless the file is known to be run."""
        named = os.path.join(base, name)
        path, is_relative = self._at(named), not os.path.isabs(named)
        is_a_program = language == "" and "/" not in name and not os.path.isfile(path)
        if path in self.files or path in self._side_files:
            return self._take(path, language)
        if os.path.isdir(path) and is_relative:
            self._consider_folder(path, has_more=name.endswith("/"))
        elif not os.path.isfile(path):
            if is_a_program or not re.fullmatch(r"[\w~./-]*[./][\w-]+", name):
                return
        elif self._is_data(path):
            return self.data.add(path)
        elif not is_relative or is_installed(path) or not os.access(path, os.R_OK):
            if is_typed and not is_relative and language is None:
                self.typed_and_left.add(path)
        elif not is_typed and (why := _reason_to_withhold(path)):
            self.withheld[path] = why
        else:
            return self._take(path, language)
        self._named.add(os.path.normpath(named))

    def _consider_folder(self, path: str, has_more: bool) -> None:
        """Has hosts create the folder, empty, if the job may be going to write into it."""
        self._module_folders.add(path)
        if is_under(self._cwd + "/", path) or self._is_data(path) or is_installed(path + "/"):
            return
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            is_empty = not any(entries)
            if has_more or is_empty:
                self.folders.add(path)
            if not is_empty:
                self.withheld[path] = "it is a folder"

    def _take(self, name: str, language: str | None) -> None:
        self.files.add(name)
        path = self._side_files.get(name, name)
        if language is not None:
            self.scripts.add(name)
        if name in self._read:
            return
        if language is None and not is_script(path) and ending(path) not in _MODULE:
            return
        self._read.add(name)
        if name == path and os.path.islink(path):  # Its modules lie beside the real file.
            self.links[name] = os.path.realpath(path)
            self._take(self.links[name], language)
        with open(path, "rb") as file:
            source = file.read(LONGEST_READ)
        if b"\0" not in source[:4096]:
            text = os.fsdecode(cleaned(source)).replace("\0", " ")
            language = language or language_of(path, text.partition("\n")[0])
            self._module_folders.add(folder := os.path.dirname(name))
            mentions = ReferencedNames(self._environment, os.path.relpath(folder)).of_script(
                text, language
            )
            if mentions.modules and language != "python":
                self._module_folders.add(self._cwd)
            self._pending.append(mentions)
