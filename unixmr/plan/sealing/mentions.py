"""What one command line or script refers to. Names here are candidates: none is looked up yet."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Mapping

from unixmr.host.commands.scripts import ending
from unixmr.plan.grammar import UNKNOWN, Token, syntax_of

# By the start of an interpreter's name, or by a script's ending.
_LANGUAGES = {
    "sh": r"\.?(ba|da|k|z)?sh|source|\.", "python": r"python.*|pypy.*|\.py", "perl": r"perl.*|\.p[lm]",
    "ruby": r"ruby.*|\.rb", "node": r"node|\.[cm]?js", "lua": r"lua.*|\.lua", "jq": r"\.?jq",
    "awk": r"[gmn.]?awk", "sed": r"[g.]?sed",
}  # fmt: skip
_MODULE_ENDINGS = {
    "python": (".py", "/__init__.py"), "perl": (".pm",), "ruby": (".rb",), "awk": (".awk",),
    "node": (".js", ".json", "/index.js"), "lua": (".lua", "/init.lua"), "jq": (".jq",),
}  # fmt: skip

_NAME = r"[\w./+@-]+"
_STRING = r"""(?=(["'`])([^"'`\n\0]{1,500})\1)"""
_JOINED = r"""(?:["'][\w.-]+["']\s*[,/]\s*){1,5}["'][\w.*-]+["']"""
_LOADED = (
    r"""\b(?:require\w*|import\w*|include|use|from|(?:parent|base)(?: qw)?)[ (]*["']?([\w./:-]+)"""
)
_OWN_FOLDER = r"__(file|FILE|dir|DIR)__|__dirname|FindBin|\$0|argv\[0\]|import\.meta"
_RUNS_COMMANDS = r"""system|[pP]open|subprocess|exec|spawn|`|\bqx|getline|open\b.*["'][<|]"""
_USES_ENVIRONMENT = r"(?i)environ|getenv|\benv\b"
# These would take a link for the thing itself. The second kind needs nothing of it on a host.
_READS_TREES, _MOVES = r"find|[ef]?grep|rg|tar|du|cp|rsync|zip", r"mv|rm|rmdir"
_SEARCHES, _ENDS_IN_A_TARGET = r"find|[ef]?grep|rg|du", r"cp|rsync|mv"
_HANDLES_TREES = r"rmtree|\brename|\bmove\(|tarfile|\b(unlink|remove)\("
_COUNTS_LINES = (
    r"\bF?NR\b|\$\.|\b(head|nl|tail)\b|\bsed\b.*\b\d+!? *[dpq]\b|\b(grep|cat)\b[^|]* -[a-zA-Z]*[nm]"
    r"|\b(next|readline|enumerate|islice|read_csv)\(|DictReader|(?i:header)"
)
_APPENDS = (
    rf""">>\s*["']?(?:\s*,\s*["'])?({_NAME})["']""",
    rf"""["']({_NAME})["'](?:\s*,|\)\.open\()\s*(?:mode\s*=\s*)?["']a[bt]?["']""",
    rf"""append(?:File\w*)?\(\s*["']({_NAME})["'],""",
)
_WRITES = (
    rf"""(?:["']>\s*(?:["']\s*,\s*["'])?|\bprint[^;}}\n]*>\s*")({_NAME})["']""",
    rf"""["']({_NAME})["'](?:\s*,|\)\.open\()\s*(?:mode\s*=\s*)?["']w[bt]?["']""",
)


def language_of(path: str, first_line: str) -> str:
    names = [ending(path)]
    if first_line.startswith("#!"):
        names = [os.path.basename(word) for word in first_line[2:].split()] + names
    return next(filter(None, map(_language, names)), "" if ending(path) else "sh")


def _language(name: str) -> str:
    return next((found for found, known in _LANGUAGES.items() if re.fullmatch(known, name)), "")


def expanded(template: str, variables: Mapping[str, str]) -> str:
    """What cannot be known stays as UNKNOWN."""

    def value(reference: re.Match[str]) -> str:
        name, *default = re.split(r":?[-=]", reference[1], maxsplit=1)
        return variables.get(name) or "".join(default).strip("\"'") or UNKNOWN

    return re.sub("\0(.*?)\0", value, template)


class Mentions:
    def __init__(self, variables: Mapping[str, str], own_folder: str = ".") -> None:
        self._variables = {**variables, ".": own_folder}
        self.own_folder = own_folder
        self.paths: set[str] = set()  # One that ends in a slash goes on with something unknown.
        self.globs: set[str] = set()
        self.modules: set[str] = set()  # Paths from any folder in which modules are looked for.
        self.scripts: dict[str, str] = {}  # Paths that are run, and their language if it is known.
        self.bases = {"."}  # The folders that relative paths may start from.
        self.written: set[str] = set()
        self.appended: set[str] = set()
        self.variables: set[str] = set()
        self.programs: set[str] = set()
        self.trees: set[str] = (
            set()
        )  # Paths that are read with all below them, if they are folders.
        self.moved: set[str] = set()  # Or removed.
        self.opens_input_file = self.counts_lines = False
        self.texts: list[tuple[str, str]] = []  # All that it has read, with their languages.

    def read(self, text: str, language: str) -> "Mentions":
        self.counts_lines |= bool(re.search(_COUNTS_LINES, text))
        self.texts.append((text, language))
        if language == "sh":
            self._read_shell(os.fsencode(text))
        else:
            self._read_other(re.sub(r"(?m)^\s*(#|//|-- ).*", "", text), language)
        return self

    def _read_shell(self, source: bytes) -> None:
        syntax, code = syntax_of(source), bytearray(source)
        for start, end in syntax.comments:
            code[start:end] = b" " * (end - start)
        text = os.fsdecode(bytes(code))
        self.variables.update(re.findall(r"(?:\$\{?[#!]?|printenv +|\[\[ -v )(\w+)", text))
        for sum in re.findall(r"\(\((.*?)\)\)", text):
            self.variables.update(re.findall(r"\w+", sum))
        program = ""
        for token, following in zip(syntax.tokens, [*syntax.tokens[1:], None], strict=False):
            is_last = not following or following.role != "argument"
            if token.role == "argument" and not (
                is_last and re.fullmatch(_ENDS_IN_A_TARGET, token.owner)
            ):
                word = expanded(token.template, self._variables)
                self._add_tree(word if token.globs else glob.escape(word), token.owner)
            program = os.path.basename(token.template) if token.role == "program" else program
            self._read_token(token._replace(owner=token.owner or program))

    def _read_token(self, token: Token) -> None:
        word, role, language = expanded(token.template, self._variables), token.role, token.owner
        if token.template == "\0MR_INPUT_FILE\0" and role in ("argument", "input"):
            self.opens_input_file = True
        if role == "assignment":
            self._variables[token.owner] = word
        if role == "code":
            self.read(word.replace(UNKNOWN, "$_"), _language(language))
        elif role == "module":
            self._add_python_module(word, "__main__")
        elif role in ("output", "appended"):
            self._add_target(word, self.written if role == "output" else self.appended)
        elif token.owner == "cd" and role == "argument":
            self.bases.add(word.partition("\0")[0])
        elif role != "text" and not (role == "tested" and os.path.isabs(word)):
            self._add_operand(word, token)

    def _add_operand(self, word: str, token: Token) -> None:
        if token.role in ("program", "wrapped", "script"):
            self.scripts[word] = _language(token.owner) if token.role == "script" else ""
        self.programs.add(word)
        if token.role == "argument" and token.owner in ("rm", "rmdir"):
            return
        if token.globs and "\0" not in word:
            before, choices, after = re.findall(r"(?s)(.*?)(?:\{(.*?)\}(.*))?$", word)[0]
            self.globs.update(before + choice + after for choice in choices.split(","))
            return
        for name in {word, word.partition("=")[2], re.sub(r"^-\w", "", word)}:  # -fsum.awk
            self._add_path(name)
        if (
            token.role == "argument"
            and token.owner in ("xargs", "parallel", "eval")
            and " " in word
        ):
            self.read(word.replace(UNKNOWN, "$_"), "sh")

    def _add_tree(self, word: str, program: str) -> None:
        if "\0" in word or (not word.strip("./") and not re.fullmatch(_SEARCHES, program)):
            return
        if re.fullmatch(_READS_TREES, program):
            self.trees.add(word)
        elif re.fullmatch(_MOVES, program):
            self.moved.add(word)

    def _add_path(self, name: str) -> None:
        known, has_more, _ = name.partition("\0")
        self.paths.add(known[: known.rfind("/") + 1] if has_more else name.rstrip("/"))

    def _add_target(self, name: str, targets: set[str]) -> None:
        if "\0" in name:
            self._add_path(name)
        else:
            targets.add(name)

    def _read_other(self, text: str, language: str) -> None:
        """Any language: its strings, and the usual ways to load a module or read a variable."""
        if language == "python":
            self._read_imports(text)
        for name in re.findall(_LOADED, text) if language != "python" else ():
            stem = name.replace(".", "/") if language == "lua" else name.replace("::", "/")
            self.modules.update(stem + end for end in ("", *_MODULE_ENDINGS.get(language, ())))
        for patterns, targets in ((_APPENDS, self.appended), (_WRITES, self.written)):
            for pattern in patterns:
                targets.update(re.findall(pattern, text))
                text = re.sub(pattern, "", text)
        strings = [string for _, string in re.findall(_STRING, text)]
        if re.search(_USES_ENVIRONMENT, text):
            self.variables.update(strings, re.findall(r"(?i)\benv(?:\{|\.)(\w+)", text))
        if re.search(_RUNS_COMMANDS, text):
            self.variables.update(re.findall(r"\$\{?(\w+)", " ".join(strings)))
            strings += [word for word in re.findall(_NAME, " ".join(strings)) if "." in word]
        if re.search(_OWN_FOLDER, text):
            self.bases.add(self.own_folder)
            if re.search(r"parent\.parent|parents\[|dirname\(.*dirname\(", text):
                self.bases.add(os.path.join(self.own_folder, ".."))
            strings += [re.sub(r"^(.*\}|\$[\w:]+)?/", "", string) for string in strings]
        if re.search(_HANDLES_TREES, text):
            self.moved.update(glob.escape(string) for string in strings if re.search(r"\w", string))
        if language == "sed":
            strings += re.findall(rf"[rR] ({_NAME})", text)
        for string in [*strings, *_joined_strings(text)]:
            if re.search(r"\*.*\w|\w.*\*", string) and re.search("(?i)glob|Dir\\[", text):
                self.globs.add(string)
            else:
                self._add_path(re.sub(r"#?\{|[$%]", UNKNOWN, string))

    def _read_imports(self, text: str) -> None:
        import ast
        import warnings

        for name in re.findall(r"""(?:import_module|__import__)\(["']([\w.]+)""", text):
            self._add_python_module(name)
        # A statement at a time, since the script may be for another version of Python.
        statements = r"(?m)(?:^|[;:])\s*((?:from +\S+ +)?import\b(?:\s*\([^)]*\)|(?:\\\n|[^;\n])*))"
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


def _joined_strings(text: str) -> Iterator[str]:
    """The paths of join(here, "data", "x.txt") and of here / "data" / "x.txt"."""
    for series in re.findall(_JOINED, text):
        parts = re.findall(r"[\w.*-]+", series)
        yield from ("/".join(parts[:end]) for end in range(2, len(parts) + 1))
