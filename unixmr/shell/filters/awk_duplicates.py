"""Recognizes awk programs that keep the first line of each key, as `!seen[$1]++` does."""

from typing import NamedTuple

from unixmr.shell.filters.awk import check_program, set_by
from unixmr.shell.filters.awk_command import AwkCommand
from unixmr.shell.filters.awk_parser import NOTHING, Node, Program, parse
from unixmr.shell.filters.splittability import NotSplittable

# \001 or a newline would end a key early, so they and the escape byte \002 become two bytes each.
_ESCAPING = (
    r'if (mr_k ~ /[\001\002\n]/) { gsub(/\002/, "\002b", mr_k); gsub(/\001/, "\002a", mr_k);'
    r' gsub(/\n/, "\002c", mr_k) }'
)


class FirstOfEachKey(NamedTuple):
    keys: str  # A program that puts each line's key before it. It is empty if the line is the key.
    action: str  # A program for the lines that are kept. It is empty if they are only printed.


def _counter_in(test: Node, program: Program) -> Node | None:
    """The array element that the test increments, if it is true only for a key's first line."""
    step, *others = test.children or (test,)
    if step[:2] != ("step", "++") or step.children[0].kind != "element":
        return None
    is_before = program.text_of(step).lstrip("( ").startswith("++")
    if test[:2] == ("unary", "!"):
        return None if is_before else step.children[0]
    wanted = Node("number", "1" if is_before else "0")
    return step.children[0] if test[:2] == ("binary", "==") and others == [wanted] else None


def first_of_each_key(awk: AwkCommand) -> FirstOfEachKey | None:
    program = parse(awk.source)
    if len(program.main.children) != 1 or program.end != NOTHING or "mr_" in awk.source:
        return None
    [rule] = program.main.children
    if rule.kind != "if" or rule.children[2] != NOTHING:
        return None
    test, action, _ = rule.children
    if not (counter := _counter_in(test, program)):
        return None
    everything = [program.begin, program.main, *(body for _, body in program.functions.values())]
    uses = sum(node.text == counter.text for top in everything for node in top.walk())
    key_changes = any(
        True for child in counter.children for node in child.walk() for _ in set_by(node)
    )
    if (
        uses != 1
        or key_changes
        or any(setting.startswith(f"{counter.text}=") for setting in awk.settings)
    ):
        return None
    key = " SUBSEP ".join(f"({program.text_of(child)})" for child in counter.children)
    printing = f'{{ mr_k = {key} ""; {_ESCAPING}; printf "%s\\001%s\\n", mr_k, $0 }}'
    keys = program.rewritten([(rule, printing)])
    acting = program.rewritten(
        [(rule, f"{{ {program.text_of(action) if id(action) in program.spans else 'print'} \n}}")]
    )
    try:
        check_program(keys, awk.settings)
        check_program(acting, awk.settings)
    except NotSplittable:
        return None
    whole_line = Node("field", "", (Node("number", "0"),))
    only_prints = action in (
        Node("print", "", (NOTHING,)),
        Node("print", "", (NOTHING, whole_line)),
    )
    is_plain = only_prints and "ORS" not in awk.source + "".join(awk.settings)
    return FirstOfEachKey(
        "" if counter.children == (whole_line,) else keys, "" if is_plain else acting
    )
