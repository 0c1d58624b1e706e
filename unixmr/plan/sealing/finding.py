"""From a job's command lines to the files that they lead to, script by script."""

import contextlib
import glob
import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from unixmr.host.commands.clean_copies import cleaned
from unixmr.host.commands.scripts import ending, is_script
from unixmr.host.errors import UsageError
from unixmr.host.inputs.listing import absolute
from unixmr.host.seal import function_variable
from unixmr.host.system.disk import is_under
from unixmr.host.text import quoted, size_text
from unixmr.plan.sealing.mentions import Mentions, language_of
from unixmr.plan.sealing.variables import describes_the_machine

LARGEST_FOUND = 256 << 20  # Of the files that only a script names.
LONGEST_READ = 2 << 20  # Of a script, in search of names.
LARGEST_TREE = 5000  # Files, in a folder that the job walks, copies or moves.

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


class Finder:
    """All paths that it gives are absolute."""

    def __init__(
        self, environment: Mapping[str, str], is_data: Callable[[str], bool], stays_here: bool
    ) -> None:
        """`is_data` knows the job's inputs and outputs."""
        self._cwd, self._is_data, self._stays_here = os.getcwd(), is_data, stays_here
        self._environment = {**environment, "PWD": "."}
        self.files: dict[str, str] = {}  # The name for tasks, and where it is read from.
        self.links: dict[str, str] = {}
        self.folders: set[str] = set()
        self.withheld: dict[str, str] = {}  # With the reason.
        self.outside: set[str] = set()  # Named, and left where they are.
        self.data: set[str] = set()
        self.named: set[str] = set()  # As glob patterns, whether they exist here or not.
        self.programs: set[str] = set()  # Those that are looked for on the PATH.
        self.in_trees: set[str] = set()  # The job may copy or move these, so they keep their bytes.
        self.written: set[str] = set()
        self.appended: set[str] = set()
        self.variables: set[str] = set()
        self.referred: set[str] = set()  # Also those that are not set here.
        self.functions: set[str] = set()
        self.opens_input_file = self.counts_lines = False
        self.texts: list[tuple[str, str]] = []  # All code that it has read, with its language.
        self._module_folders = {self._cwd}
        self._modules: set[str] = set()
        self._read: set[str] = set()
        self._pending: deque[Mentions] = deque()

    def add_side_file(self, arrival: str, given: str) -> None:
        if not os.path.isfile(given) and not os.path.isdir(given):
            raise UsageError(f"the side file {quoted(given)} does not exist, or is no plain file")
        for name, path in _tree(self._at(arrival), absolute(given)):
            if not os.path.samefile(self.files.setdefault(name, path), path):
                one, shown = self.files[name], os.path.relpath(name)
                raise UsageError(f"{quoted(one)} and {quoted(path)} would both be {quoted(shown)}")

    def add_table(self, path: str) -> None:
        """An input that travels all the same, as a reducer looks things up in it."""
        self.files[path] = path

    def add_line(self, line: str, absolute_files: list[str]) -> None:
        """`absolute_files` are those of its absolute paths that travel."""
        mentions = Mentions(self._environment).read(line, "sh")
        for path in absolute_files:
            self._take(path, mentions.scripts.get(path))
        self._follow(mentions, is_named_by_user=True)
        self._look_for_modules()
        while self._pending:
            self._follow(self._pending.popleft(), is_named_by_user=False)
            if not self._pending:
                self._look_for_modules()

    def _at(self, *parts: str) -> str:
        return os.path.normpath(os.path.join(self._cwd, *parts))

    def _follow(self, mentions: Mentions, is_named_by_user: bool) -> None:
        self.opens_input_file |= mentions.opens_input_file
        self.counts_lines |= mentions.counts_lines
        self.texts += mentions.texts
        self.written.update(map(self._at, mentions.written))
        self.appended.update(map(self._at, mentions.appended))
        self._modules |= mentions.modules
        self._follow_names(mentions)
        for base in sorted(mentions.bases):
            for name in mentions.trees | (mentions.moved if self._stays_here else set()):
                for match in glob.glob(name, root_dir=self._at(base)):
                    if not os.path.isabs(os.path.join(base, match)):
                        self._take_tree(self._at(base, match), is_read=name in mentions.trees)
            names = set(filter(None, mentions.paths))
            for pattern in mentions.globs:
                names.update(glob.glob(pattern, root_dir=self._at(base), recursive=True))
                self.named.add(os.path.join(glob.escape(self._at(base)), pattern))
            for name in sorted(names):
                path = self._at(base, name)
                is_relative = not os.path.isabs(os.path.join(base, name))
                self.named.add(glob.escape(path))
                if os.path.isdir(path) and is_relative:
                    self._consider_folder(path, has_more=name.endswith("/"))
                elif path in self.files or os.path.isfile(path):
                    self._consider(path, mentions.scripts.get(name), is_relative, is_named_by_user)

    def _follow_names(self, mentions: Mentions) -> None:
        environment = self._environment
        self.referred |= {name for name in mentions.variables if not describes_the_machine(name)}
        for name in mentions.variables & environment.keys() - self.variables:
            if not describes_the_machine(name):
                self.variables.add(name)
                self._pending.append(value := Mentions(environment))
                path = environment[name].rstrip("/")
                value.paths.add(os.path.relpath(path) if is_personal(path) else path)
        for name in mentions.programs - self.functions:
            if body := environment.get(function_variable(name)):
                self.functions.add(name)
                self._pending.append(Mentions(environment).read(f"f {body}", "sh"))
        for name in mentions.scripts:
            if "\0" not in name and "/" not in name:
                self.programs.add(name)
                self.outside.update(filter(None, [shutil.which(name)]))

    def _look_for_modules(self) -> None:
        for folder in sorted(self._module_folders):
            for module in sorted(self._modules):
                path = self._at(folder, module)
                if path not in self._read and (path in self.files or os.path.isfile(path)):
                    self._consider(path, "", is_relative=True, is_named_by_user=False)

    def _take_tree(self, top: str, is_read: bool) -> None:
        """So that find, cp, tar and mv meet real files, where a task would else have links."""
        if os.path.islink(top) or (is_under(self._cwd + "/", top) and not self._stays_here):
            return
        paths = [top] if self._stays_here and os.path.isfile(top) else []
        folders = []
        for folder, _, names in os.walk(top):
            folders.append(folder)
            paths += (os.path.join(folder, name) for name in names)
            if len(paths) > LARGEST_TREE and not is_read:
                return
            if len(paths) > LARGEST_TREE:
                raise UsageError(
                    f"the job walks {quoted(os.path.relpath(top))}, which has more than"
                    f" {LARGEST_TREE:,} files to copy for each task; name it by its absolute path"
                )
        self.folders.update(folders)
        self.in_trees.update(paths)
        for path in filter(os.path.isfile, paths):
            if not self._stays_here:
                self._consider(path, None, is_relative=True, is_named_by_user=False)
            elif os.access(path, os.R_OK) and not os.path.islink(path) and not self._is_data(path):
                self.files.setdefault(path, path)

    def _consider_folder(self, path: str, has_more: bool) -> None:
        self._module_folders.add(path)
        if is_under(self._cwd + "/", path) or self._is_data(path) or is_installed(path + "/"):
            return
        if has_more:
            self.folders.add(path)
        with contextlib.suppress(OSError):
            if os.listdir(path):
                self.withheld[path] = "it is a folder"
            else:
                self.folders.add(path)

    def _consider(
        self, path: str, language: str | None, is_relative: bool, is_named_by_user: bool
    ) -> None:
        """`language` is None unless the file is known to be run."""
        if path in self.files:
            self._take(path, language)
        elif self._is_data(path):
            self.data.add(path)
        elif not is_relative or is_installed(path) or not os.access(path, os.R_OK):
            self.outside.add(path)
        elif not is_named_by_user and (why := _reason_to_withhold(path)):
            self.withheld[path] = why
        else:
            self._take(path, language)

    def _take(self, name: str, language: str | None) -> None:
        path = self.files.setdefault(name, name)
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
            mentions = Mentions(self._environment, os.path.relpath(folder))
            self._pending.append(mentions.read(text, language))


def _reason_to_withhold(path: str) -> str:
    if any(part.startswith(".") and part != ".." for part in os.path.relpath(path).split("/")):
        return "its name starts with a dot"
    if re.search(_LOOKS_SECRET, os.path.basename(path)):
        return "its name looks secret"
    if os.path.getsize(path) > LARGEST_FOUND:
        return f"it is larger than {size_text(LARGEST_FOUND)}"
    return ""


def _tree(name: str, path: str, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    if os.path.isfile(path):
        yield name, path
    elif os.path.isdir(path) and (real := os.path.realpath(path)) not in parents:
        for entry in sorted(set(os.listdir(path)) - {"__pycache__"}):
            yield from _tree(os.path.join(name, entry), os.path.join(path, entry), (*parents, real))
