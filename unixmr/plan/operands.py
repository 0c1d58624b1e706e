"""What common programs take their words for: a program, a script, a pattern, or perhaps a file."""

import re

from unixmr.host.seal import Role

# These run the program that follows their options, and the script that does.
_WRAPPER = r"env|nice|ionice|nohup|timeout|stdbuf|setsid|taskset|time|command|exec"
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
# Their values are patterns, or other text.
_NAMES_NO_FILE = (
    r"-i?(name|path|regex|wholename)|--((ex|in)clude(-dir)?|regexp|label|(output-)?delimiter)"
)
_SETTING = r"(?s)-.*|\w+=.*|[0-9.]+[smhd]?|[A-Z]+"


def roles_of(words: list[str]) -> list[tuple[Role, str]]:
    """For each word of one command, its role and the program that it is given to."""
    roles: list[tuple[Role, str]] = []
    program, before = "", list[str]()
    for word in words:
        role = _role_of(word, program, before) if roles else "program"
        roles.append((role, program))
        if role in ("program", "wrapped"):
            program, before = word.rpartition("/")[2], []
        else:
            before.append(word)
    return roles


def _role_of(word: str, program: str, before: list[str]) -> Role:
    """`before` are the program's earlier words."""
    last = before[-1] if before else ""
    if re.fullmatch(_TAKES_TEXT, program):
        return "text"
    if re.fullmatch(_NAMES_NO_FILE, last) or re.fullmatch(_NAMES_NO_FILE, word.partition("=")[0]):
        return "text"
    if program == "tee":
        return "appended" if {"-a", "--append"} & set(before) else "output"
    if program in ("test", "["):
        return "tested"
    if re.fullmatch(f"{_TAKES_CODE}|{_TAKES_PATTERN}", program):
        return _role_for_a_filter(word, program, before)
    if re.fullmatch(_INTERPRETER, program) and re.fullmatch(r"-\w*[ceEm]", last):
        is_a_shell_option = program.endswith("sh") and not last.endswith("c")
        if not is_a_shell_option:
            return "module" if last.endswith("m") else "code"
    if re.fullmatch(_SETTING, word) or not all(re.fullmatch(_SETTING, w) for w in before):
        return "argument"
    if re.fullmatch(_WRAPPER, program):
        return "wrapped"
    return "script" if re.fullmatch(_INTERPRETER, program) else "argument"


def _role_for_a_filter(word: str, program: str, before: list[str]) -> Role:
    last = before[-1] if before else ""
    takes_code = re.fullmatch(_TAKES_CODE, program)
    if before[-2:-1] in (["--arg"], ["--argjson"]):
        return "text"
    if re.fullmatch(r"-[a-zA-Z]*f|--file|--from-file", last):
        return "script" if takes_code else "argument"
    has_its_program = any(re.match(r"-[a-zA-Z]*[ef]|--(file|regexp|expr)", w) for w in before)
    *earlier, is_an_operand = _operands_among([*before, word], program)
    has_its_program |= any(earlier)
    if re.fullmatch(r"-[a-zA-Z]*e", last) or (is_an_operand and not has_its_program):
        return "code" if takes_code else "text"
    return "argument"


def _operands_among(words: list[str], program: str) -> list[bool]:
    """For each word, whether it is neither an option nor an option's value."""
    valued = next(
        (known for name, known in _OPTIONS_WITH_VALUES.items() if program.endswith(name)), ""
    )
    operands, values_to_come = [], 0
    for word in words:
        operands.append(not values_to_come and not word.startswith("-"))
        if values_to_come:
            values_to_come -= 1
        elif re.fullmatch("--(arg|argjson|slurpfile|rawfile)", word):
            values_to_come = 2
        elif valued and re.fullmatch(valued, word):
            values_to_come = 1
    return operands
