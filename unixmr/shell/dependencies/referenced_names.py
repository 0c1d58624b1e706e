"""What one command line or script names. These are candidates: none is looked up yet.

It need not find everything, since the watcher sees what tasks lack. It must not find too much,
since what it finds may leave the machine.
"""

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Mapping

from unixmr.runtime.task.command_resolver import ending
from unixmr.shell.grammar import UNKNOWN, Token, syntax_of, without_comments
from unixmr.shell.operands import split_option

# Patterns that tell a language by an interpreter's name, or by a script's ending.
_LANGUAGES = {
    "sh": r"\.?(ba|da|k|z)?sh|source|\.", "python": r"python.*|pypy.*|\.py", "perl": r"perl.*|\.p[lm]",
    "ruby": r"ruby.*|\.rb", "node": r"node|\.[cm]?js", "lua": r"lua.*|\.lua", "jq": r"\.?jq",
    "awk": r"[gmn.]?awk", "sed": r"[g.]?sed",
}  # fmt: skip
_MODULE_ENDINGS = {
    "python": (".py", "/__init__.py"), "perl": (".pm",), "ruby": (".rb",), "awk": (".awk",),
    "node": (".js", ".json", "/index.js"), "lua": (".lua", "/init.lua"), "jq": (".jq",),
}  # fmt: skip
_HASH, _SLASHES = r"(?<![$\\])#.*", r"//.*|/\*(?s:.*?)(?:\*/|\Z)"
_COMMENTS = {"node": _SLASHES, "lua": "--.*", "": f"{_HASH}|{_SLASHES}"}
_PERLS_PROSE = r"(?ms)^=[a-z].*?(^=cut\b|\Z)|^__(END|DATA)__$.*"
_LONG_STRING = r'"""(?s:.*?)(?:"""|\Z)' + r"|'''(?s:.*?)(?:'''|\Z)"
_STRING = "|".join(rf"{mark}(?:[^{mark}\\\n]|\\.){{0,1000}}{mark}" for mark in "\"'`")

# What stands just before or after a string tells how it is used.
_OPENED = (
    r"(\b((?i:open|path|read\w*|load\w*)\( *f?|(open\(? *[\w$ ]+, *(\S+, *)?|do +))"
    r"|getline[^<;]*<[ (]*)\Z"
)
_RUN = r"\b(system|[pP]open|run|call|check_\w+|get\w*output|exec\w*)\W{0,3}f?\Z"
_WRITTEN = r"""(\bprint[^;}\n]*?|["'])(>>?)(["'] *,)?[ (]*\Z"""
_MODE = r"""\s*(?:,|\)\.open\()\s*(?:mode\s*=\s*)?["']([wa])[bt]?["']"""

_LOADED = (
    r"""\b(?:require\w*|import\w*|include|use|from|(?:parent|base)(?: qw)?)[ (]*["']?([\w./:-]+)"""
)
_ENVIRONMENT = r"(?i)environ|getenv|\benv\b|expandvars"
_OWN_FOLDER = r"__(file|FILE|dir|DIR)__|__dirname|FindBin|\$0|argv\[0\]|import\.meta"
_WRITES = (
    r"""["'][wax][bt+]?["']|["']\+?>>?[ "'$\w./]|\bprintf?\b[^;}\n]{0,200}>>? *[("a-z]"""
    r"|\b(write_?[fFtb]\w+|to_(csv|parquet|pickle)|save\w*|mkdir|makedirs|rename|shutil)\b"
)


def language_of(path: str, first_line: str) -> str:
    names = [ending(path)]
    if first_line.startswith("#!"):
        names = [os.path.basename(word) for word in first_line[2:].split()] + names
    return next(filter(None, map(_language, names)), "" if ending(path) else "sh")


def _language(name: str) -> str:
    return next((found for found, known in _LANGUAGES.items() if re.fullmatch(known, name)), "")


def expanded(template: str, variables: Mapping[str, str]) -> str:
    """Substitutes variables into a token's template. An unknown value becomes UNKNOWN."""

    def value(reference: re.Match[str]) -> str:
        name, *default = re.split(r":?[-=]", reference[1], maxsplit=1)
        return variables.get(name) or "".join(default).strip("\"'") or UNKNOWN

    return re.sub("\0(.*?)\0", value, template)


class ReferencedNames:
    def __init__(self, variables: Mapping[str, str], own_folder: str = ".") -> None:
        self._variables = {**variables, ".": own_folder}
        self.own_folder = own_folder
        self.words: set[str] = set()  # The paths that are whole words of the user's own line.
        self.paths: set[str] = set()  # A final slash means that the rest of the path is unknown.
        self.globs: set[str] = set()
        self.typed_globs: set[str] = set()  # The globs that are whole words of the user's line.
        self.modules: set[str] = set()  # Paths relative to any folder searched for modules.
        self.scripts: dict[str, str] = {}  # Paths that are run, and their language if it is known.
        self.bases = {"."}  # The folders that relative paths may start from.
        self.written: set[str] = set()
        self.appended: set[str] = set()
        self.variables: set[str] = set()
        self.awk_variables: dict[str, str] = {}
        self.opens_input_file = self.may_write = False
        self.texts: list[tuple[str, str]] = []  # All code that it has read, with its language.
        self.commands: list[tuple[str, str]] = []  # Each program, with its words or its script.

    def of_line(self, line: str) -> "ReferencedNames":
        return self._read(line, "sh", is_inline=True, is_typed=True)

    def of_script(self, text: str, language: str) -> "ReferencedNames":
        return self._read(text, language, is_inline=False)

    def _read(
        self, text: str, language: str, is_inline: bool, is_typed: bool = False
    ) -> "ReferencedNames":
        self.texts.append((text, language))
        if language == "sh":
            self._read_shell(os.fsencode(text), is_typed)
        else:
            self._read_other(text, language, is_inline)
        return self

    # The shell

    def _read_shell(self, source: bytes, is_typed: bool) -> None:
        syntax = syntax_of(source)
        text = os.fsdecode(without_comments(source, syntax))
        self.variables.update(re.findall(r"(?:\$\{?[#!]?|printenv +|\[\[ -v )(\w+)", text))
        for sum in re.findall(r"\(\((.{0,1000}?)\)\)", text):
            self.variables.update(re.findall(r"\w+", sum))
        program, commands = "", list[list[str]]()
        for token in syntax.tokens:
            word = expanded(token.template, self._variables)
            if token.role in ("program", "wrapped"):
                program = os.path.basename(word)
                commands.append([])
            for words in commands[-1:]:
                words.append(word)
            self._read_word(word, token._replace(given_to=token.given_to or program), is_typed)
        self.commands += ((name, " ".join(words)) for name, *words in commands)

    def _read_word(self, word: str, token: Token, is_typed: bool) -> None:
        role, program = token.role, token.given_to
        if token.template == "\0MR_INPUT_FILE\0" and role in ("argument", "input"):
            self.opens_input_file = True
        if role == "assignment":
            self._variables[token.given_to] = word
        if role == "code":
            self._read(word.replace(UNKNOWN, "$_"), _language(program), is_inline=True)
        elif role == "module":
            self._add_python_module(word, "__main__")
        elif role in ("output", "appended"):
            self._add_target(word, is_appended=role == "appended")
        elif program == "cd" and role == "argument":
            self.bases.add(word.partition("\0")[0])
        elif program in ("parallel", "eval") and " " in word:
            self._read(word.replace(UNKNOWN, "$_"), "sh", is_inline=True)
        elif program.endswith("awk") and (setting := re.fullmatch(r"(?:-v)?(\w+)=(.*)", word)):
            self.awk_variables[setting[1]] = setting[2]
        elif program == "find" and role == "text" and re.fullmatch(r"[\w.-]*\*[\w.*-]*", word):
            self.globs.add(word)
        elif role != "text" and not (role == "tested" and os.path.isabs(word)):
            option, name = split_option(word, program)
            is_whole = role != "assignment" and (
                not option or option.rstrip("=").endswith(("f", "file"))
            )
            self._add_operand(name, token, is_typed and is_whole)

    def _add_operand(self, name: str, token: Token, is_typed: bool) -> None:
        if token.role in ("program", "wrapped", "script"):
            self.scripts[name] = _language(token.given_to) if token.role == "script" else ""
        if token.globs and "\0" not in name:
            before, choices, after = re.findall(r"(?s)(.*?)(?:\{(.*?)\}(.*))?$", name)[0]
            patterns = {before + choice + after for choice in choices.split(",")}
            (self.typed_globs if is_typed else self.globs).update(patterns)
        elif token.globs:
            self.globs.add(name.replace(UNKNOWN, "*"))
        elif is_typed and "\0" not in name:
            self.words.add(name.rstrip("/"))
        else:
            self._add_path(name)

    def _add_path(self, name: str) -> None:
        known, has_more, _ = name.partition("\0")
        self.paths.add(known[: known.rfind("/") + 1] if has_more else name.rstrip("/"))

    def _add_target(self, name: str, is_appended: bool) -> None:
        self.may_write |= not name.startswith(("/", "\0"))
        self._add_path(name[: name.rfind("/") + 1] + UNKNOWN)
        if "\0" not in name:
            (self.appended if is_appended else self.written).add(name)

    # Other languages

    def _read_other(self, text: str, language: str, is_inline: bool) -> None:
        """Scans code for strings, and for the usual ways to load a module or read a variable."""
        unwanted = f"{_LONG_STRING}|({_STRING})|{_COMMENTS.get(language, _HASH)}"
        code = text.replace("\0", " ")
        if language in ("perl", "ruby", "awk", "sed"):
            # A quote in a regular expression would make the comment after it look like a string.
            code = re.sub(r"[ \t]#[ \t].*", "", re.sub(_PERLS_PROSE, "", code))
        self._read_variables(re.sub(r"(?m)^\s*(#|//|-- ).*|[ \t]#[ \t].*", "", code))
        code = re.sub(unwanted, lambda found: found[1] or "", code)
        self.may_write |= bool(re.search(_WRITES, code))
        if not is_inline:
            self.commands.append((language, code))
        if language == "python":
            self._read_imports(code)
        for name in re.findall(_LOADED, code) if language != "python" else ():
            stem = name.replace(".", "/") if language == "lua" else name.replace("::", "/")
            endings = _MODULE_ENDINGS.get(language, ())
            self.modules.update(
                [stem] if stem.endswith(endings) else (stem + end for end in endings)
            )
        if language == "sed":
            self.paths.update(re.findall(r"(?m)(?:^|[/;{$\d] ?)[rR] ([^\n;}]+)", code))
        strings = list(re.finditer(_STRING, code))
        if knows_its_folder := bool(re.search(_OWN_FOLDER, code)):
            self.bases.add(self.own_folder)
            if re.search(r"parent\.parent|parents\[|dirname\(.{0,50}dirname\(", code):
                self.bases.add(os.path.join(self.own_folder, ".."))
        for string in strings:
            before = code[max(0, string.start() - 80) : string.start()]
            after = code[string.end() : string.end() + 40]
            self._read_string(string[0], before, after, is_inline, knows_its_folder)
        self.paths.update(() if is_inline else _joined_strings(code))

    def _read_variables(self, code: str) -> None:
        """Any word on a line that uses the environment may be a variable, as may any string."""
        lines = [line for line in code.split("\n") if re.search(_ENVIRONMENT, line)]
        for line in lines:
            self.variables.update(re.findall(r"\w+", line.partition(" = os.")[2] or line))
        if lines:
            self.variables.update(re.findall(r"""["'](\w+)(?=["'])""", code))

    def _read_string(
        self, quoted: str, before: str, after: str, is_inline: bool, knows_its_folder: bool
    ) -> None:
        string = quoted[1:-1]
        if quoted[0] == "`" or re.search(_RUN, before) or re.match(r" *\| *getline", after):
            self._read(string, "sh", is_inline=True)
            return
        # Perl puts the mode before the file's name, as in open(F, ">out").
        opening = re.match(r">>?|<", string) if "open" in before else None
        sign = opening[0] if opening else ""
        name = string.removeprefix(sign).strip() if sign else string
        if knows_its_folder:  # What comes before the slash may be that folder.
            is_joined = re.search(r"[+.] *\Z", before) and not os.path.exists(name)
            name = re.sub(r"^(.*\}|\$[\w:]+)/" + ("|^/" if is_joined else ""), "", name)
        name = re.sub(r"#?\{|[$%]", UNKNOWN, name)
        redirect, mode = re.search(_WRITTEN, before), re.match(_MODE, after)
        how = (redirect and redirect[2]) or (mode and mode[1]) or sign
        if how in (">", ">>", "w", "a"):
            self._add_target(name, is_appended=how in (">>", "a"))
        elif re.fullmatch(r"[\w./\0-]*\*[\w./*\0-]*", name) and re.search(r"\w", name):
            self.globs.add(name.replace(UNKNOWN, "*"))
        elif not is_inline or re.search(_OPENED, before):
            self._add_path(name)
        # A script that lists its folder picks names by their start or end.
        if re.fullmatch(r"\.\w+", name) or (name and re.search(r"(?i)ends_?with\W*\Z", before)):
            self.globs.add("*" + glob.escape(name).replace(UNKNOWN, "*"))
        elif name and re.search(r"(?i)starts_?with\W*\Z", before):
            self.globs.add(glob.escape(name).replace(UNKNOWN, "*") + "*")

    def _read_imports(self, text: str) -> None:
        import ast
        import warnings

        for name in re.findall(r"""(?:import_module|__import__)\(["']([\w.]+)""", text):
            self._add_python_module(name)
        # A statement at a time, since the script may be for another version of Python.
        statements = (
            r"(?m)(?:^|[;:])[ \t]*((?:from +\S+ +)?import\b(?:\s*\([^)]*\)|(?:\\\n|[^;\n])*))"
        )
        for statement in re.findall(statements, text):
            with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                match ast.parse(statement).body:
                    case [ast.Import(names=names)]:
                        for alias in names:
                            self._add_python_module(alias.name)
                    case [ast.ImportFrom(module=module, names=names, level=level)]:
                        package = os.path.join(self.own_folder, *[".."] * (level - 1))
                        start = os.path.abspath(package) if level else ""
                        for alias in names:
                            self._add_python_module(module or "", alias.name, start)

    def _add_python_module(self, name: str, member: str = "", start: str = "") -> None:
        stem = start
        for part in filter(None, [*name.split("."), member]):
            stem = os.path.join(stem, part)
            self.modules.update(stem + end for end in _MODULE_ENDINGS["python"])


def _joined_strings(code: str) -> Iterator[str]:
    """The paths of join(here, "data", "x.txt") and of here / "data" / "x.txt"."""
    for series in re.findall(r"""(?:["'][\w.-]+["'] *[,/] *){1,5}["'][\w.-]+["']""", code):
        parts = re.findall(r"[\w.-]+", series)
        yield from ("/".join(parts[:end]) for end in range(2, len(parts) + 1))
