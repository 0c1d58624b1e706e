"""What common programs take their words for: a program, a script, a pattern, or perhaps a file."""

import re

from unixmr.runtime.snapshot_spec import Role

# A wrapper runs the program that follows its options, and an interpreter runs the script.
_WRAPPER = r"env|nice|ionice|nohup|timeout|stdbuf|setsid|taskset|time|command|exec|xargs"
_INTERPRETER = r"\.|source|(ba|da|k|z)?sh|(python|pypy|perl|ruby|php|lua)[0-9.]*|Rscript|node"
# Their first operand is a program or a pattern, unless an option has given that.
_TAKES_CODE = r"[gmn]?awk|g?sed|jq"
_TAKES_PATTERN = r"[zefb]?grep|rg"
_TAKES_TEXT = r"echo|printf|tr|basename|dirname|expr|mkdir|touch|:"
_OPTIONS_WITH_VALUES = {
    "awk": "-F|-v",
    "grep": "-[ABCm]|--(ex|in)clude(-dir)?",
    "jq": "-L|--indent",
}
# The flags that may stand before -f in one word, as in grep -Ffpatterns.
_FLAGS = {"awk": "", "grep": "EFGHILPRUZabchilnoqrsvwxz", "sed": "Enrsuz"}
# These options take patterns or other text, and never a file.
_NAMES_NO_FILE = (
    r"-i?(name|path|regex|wholename)"
    r"|--((ex|in)clude(-dir)?|regexp|expression|label|(output-)?delimiter)"
)
_SETTING = r"(?s)-.*|\w+=.*|[0-9.]+[smhd]?|[A-Z]+"


def split_option(word: str, program: str) -> tuple[str, str]:
    """Splits a word such as --file=x into option and value. Other words give ("", word)."""
    pattern = r"--[\w-]+="
    for name, flags in _FLAGS.items():
        if program.endswith(name):
            pattern += f"|-[{flags}]*f(?=.)" if flags else "|-f(?=.)"
    option = re.match(pattern, word)
    return (option[0], word[option.end() :]) if option else ("", word)


class _Program:
    """Takes a program's words one by one."""

    def __init__(self, word: str) -> None:
        self.name = name = word.rpartition("/")[2]
        self._takes_code = bool(re.fullmatch(_TAKES_CODE, name))
        self._is_a_filter = self._takes_code or bool(re.fullmatch(_TAKES_PATTERN, name))
        self._valued = next((v for n, v in _OPTIONS_WITH_VALUES.items() if name.endswith(n)), "")
        self._last, self._coming = "", list[Role]()  # The roles of an option's values.
        self._has_its_program = self._appends = False
        self._has_only_settings = True

    def role_of(self, word: str) -> Role:
        role = self._coming.pop(0) if self._coming else self._role_of(word)
        self._last = word
        return role

    def _role_of(self, word: str) -> Role:
        name, last = self.name, self._last
        if re.fullmatch(_TAKES_TEXT, name):
            return "text"
        if name == "tee":
            self._appends |= word in ("-a", "--append")
            return "appended" if self._appends else "output"
        if name in ("test", "["):
            return (
                "tested" if re.fullmatch("-[a-zL]", last) and last not in ("-n", "-z") else "text"
            )
        if self._is_a_filter:
            return self._role_for_a_filter(word)
        if re.fullmatch(_NAMES_NO_FILE, last) or re.fullmatch(
            _NAMES_NO_FILE, word.partition("=")[0]
        ):
            return "text"
        if name == "xargs" and re.fullmatch("-[aIEd]", word):
            self._coming = ["argument" if word == "-a" else "text"]
        if re.fullmatch(_INTERPRETER, name) and re.fullmatch(r"-\w*[ceEm]", last):
            is_a_shell_option = name.endswith("sh") and not last.endswith("c")
            if not is_a_shell_option:
                self._has_only_settings = False
                return "module" if last.endswith("m") else "code"
        if re.fullmatch(_SETTING, word) or not self._has_only_settings:
            return "argument"
        self._has_only_settings = False
        if re.fullmatch(_WRAPPER, name):
            return "wrapped"
        return "script" if re.fullmatch(_INTERPRETER, name) else "argument"

    def _role_for_a_filter(self, word: str) -> Role:
        code: Role = "code" if self._takes_code else "text"
        file: Role = "script" if self._takes_code else "argument"
        option, _ = split_option(word, self.name)
        if not word.startswith("-"):
            is_the_program, self._has_its_program = not self._has_its_program, True
            return code if is_the_program else "argument"
        if word in ("--arg", "--argjson", "--slurpfile", "--rawfile"):
            self._coming = ["text", "argument" if word.endswith("file") else "text"]
        elif self._valued and re.fullmatch(self._valued, word):
            self._coming = ["argument" if word in ("-v", "-L") else "text"]
        elif option == "--file=" or option.endswith("f"):
            self._has_its_program = True
            return file
        elif self.name.endswith("awk") and word.startswith(("-F", "-v")):
            return "argument"
        elif re.fullmatch(r"-[a-zA-Z]*f|--file|--from-file", word):
            self._has_its_program, self._coming = True, [file]
        elif self.name != "jq" and re.match(r"-[a-zA-Z]*e|--regexp|--expression", word):
            is_alone = re.fullmatch(r"-[a-df-zA-Z]*e|--\w+", word)
            self._has_its_program, self._coming = True, [code] if is_alone else []
        return "text"


def roles_of(words: list[str]) -> list[tuple[Role, str]]:
    """For each word of one command, its role and the program that it is given to."""
    roles: list[tuple[Role, str]] = []
    program = None
    for word in words:
        role: Role = program.role_of(word) if program else "program"
        roles.append((role, program.name if program else ""))
        if role in ("program", "wrapped"):
            program = _Program(word)
    return roles
