"""Finds the statements with which an awk program only counts, adds or keeps extremes."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from unixmr.shell.filters.awk import set_by
from unixmr.shell.filters.awk_parser import BUILT_IN_FUNCTIONS, NOTHING, Node, Program
from unixmr.shell.filters.splittability import NotSplittable

# What awk holds: a number, a string, or input, which it takes as a number where it looks like one.
ValueKind = Literal["number", "string", "input"]
_STRING_FUNCTIONS = ("substr", "tolower", "toupper", "sprintf", "gensub")
_ORDERINGS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}  # Each with its operands swapped.
ONE = Node("number", "1")


class Addition(NamedTuple):
    statement: Node
    target: Node
    sign: str
    value: Node


class Extreme(NamedTuple):
    """As in `if (first || value > target) { target = value; other = x }`."""

    statement: Node
    target: Node
    operator: str  # With the value on its left.
    value: Node
    first: Node | None
    assignments: list[Node]  # All that the `if` assigns, including `target = value`.


def _is_a_variable(node: Node) -> bool:
    return node.kind == "element" or (node.kind == "name" and not node.text.isupper())


def _as_addition(node: Node) -> Addition | None:
    if node.kind not in ("step", "assign") or not _is_a_variable(target := node.children[0]):
        return None
    if node.kind == "step":
        return Addition(node, target, node.text[0], ONE)
    if node.text in ("+=", "-="):
        return Addition(node, target, node.text[0], node.children[1])
    value = node.children[1]
    if (
        node.text == "="
        and value[:2] in (("binary", "+"), ("binary", "-"))
        and value.children[0] == target
    ):
        return Addition(node, target, value.text, value.children[1])
    return None


def _is_true_at_first(test: Node, target: Node) -> bool:
    keys = target.children
    absent = Node(
        "unary", "!", (Node("in", target.text, (Node("group", "", keys),) if keys[1:] else keys),)
    )
    unset = Node("binary", "==", (target, Node("string", '""')))
    return test in (absent, unset, Node("binary", "==", (Node("name", "NR"), ONE)))


def _as_extreme(node: Node) -> Extreme | None:
    if node.kind == "if" and node.children[2] == NOTHING:
        test, then, _ = node.children
        assignments = list(then.children) if then.kind == "block" else [then]
    elif node[:2] == ("assign", "=") and node.children[1][:2] == ("binary", "?:"):
        target, (test, value, otherwise) = node.children[0], node.children[1].children
        assignments = [Node("assign", "=", (target, value))] if otherwise == target else []
    else:
        return None
    first = None
    if test[:2] == ("binary", "||"):
        first, test = test.children
    are_plain = all(
        assignment[:2] == ("assign", "=") and _is_a_variable(assignment.children[0])
        for assignment in assignments
    )
    if test.kind != "binary" or test.text not in _ORDERINGS or not are_plain:
        return None
    for target, value in (assignment.children for assignment in assignments):
        operators = {(value, target): test.text, (target, value): _ORDERINGS[test.text]}
        if test.children in operators and (not first or _is_true_at_first(first, target)):
            return Extreme(node, target, operators[test.children], value, first, assignments)
    return None


def _candidates(statement: Node) -> Iterator[Addition | Extreme]:
    if found := _as_addition(statement) or _as_extreme(statement):
        yield found
    elif statement.kind in ("block", "if", "while", "do", "for"):
        bodies = {"block": slice(None), "if": slice(1, None)}.get(statement.kind, slice(-1, None))
        for child in statement.children[bodies]:
            yield from _candidates(child)


def targets_of(update: Addition | Extreme) -> list[Node]:
    if isinstance(update, Addition):
        return [update.target]
    return [assignment.children[0] for assignment in update.assignments]


def operands_of(update: Addition | Extreme) -> list[Node]:
    """The subscripts and values that it takes from the line."""
    values = (
        [update.value]
        if isinstance(update, Addition)
        else [assignment.children[1] for assignment in update.assignments]
    )
    return [key for target in targets_of(update) for key in target.children] + values


def variables_in(*nodes: Node) -> Counter[str]:
    kinds = ("name", "element", "in", "for in")
    return Counter(inner.text for node in nodes for inner in node.walk() if inner.kind in kinds)


def updates_in(program: Program) -> list[Addition | Extreme]:
    """The additions and extremes whose variables the rules use for nothing else."""
    found = list(_candidates(program.main))
    everywhere = variables_in(program.main, *(body for _, body in program.functions.values()))
    while True:
        inside = variables_in(*(update.statement for update in found))
        read = variables_in(*(operand for update in found for operand in operands_of(update)))
        kept = [
            update
            for update in found
            if all(
                inside[t.text] == everywhere[t.text] and not read[t.text]
                for t in targets_of(update)
            )
        ]
        if len(kept) == len(found):
            return kept
        found = kept


def kind_of(node: Node, program: Program, seen: frozenset[str] = frozenset()) -> ValueKind:
    """The kind of the expression's value. Raises unless that is the same on every path."""
    kind, text, children = node
    if kind in ("string", "concat") or (kind == "call" and text in _STRING_FUNCTIONS):
        return "string"
    if kind == "field":
        return "input"
    is_a_sum = kind in ("number", "unary", "binary", "in") and text != "?:"
    if is_a_sum or node == Node("name", "NF") or (kind == "call" and text in BUILT_IN_FUNCTIONS):
        return "number"
    kinds: set[ValueKind] = set()
    if kind == "group" or text == "?:":
        kinds = {kind_of(child, program, seen) for child in children[-2:]}
    elif kind in ("name", "element") and text not in seen:
        setters = (node for top in (program.begin, program.main) for node in top.walk())
        for setter in (setter for setter in setters if any(t.text == text for t in set_by(setter))):
            if setter[:2] == ("assign", "="):
                kinds.add(kind_of(setter.children[1], program, seen | {text}))
            elif setter.kind in ("assign", "step"):
                kinds.add("number")
            elif setter[:2] == ("call", "split"):
                kinds.add("input")
            else:
                kinds |= {"string", "number"}  # sub and gsub change the kind only if they match.
    if len(kinds) != 1:
        raise NotSplittable("its program has a key or value that may be a number or a string")
    return kinds.pop()
