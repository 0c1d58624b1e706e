"""Tells whether an awk program remembers anything from one line to the next.

It follows each path through the rules, with the set of variables that this line has surely set.
A variable that the rules change, and that is read where it is not in that set, is remembered.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping

from unixmr.runtime.sources.split_carry_over import StreamRules
from unixmr.shell.filters.awk_parser import BUILT_IN_FUNCTIONS, NOTHING, Node, Program, parse
from unixmr.shell.filters.splittability import AddsUp, Filter, NotSplittable, Remembers

# Two flags that are kept in the set of known variables. The blank keeps them from being names.
_LINE_IS_ENDED, _IS_UNREACHED = " ended", " unreached"

_SETTINGS = {"FS", "OFS", "ORS", "OFMT", "CONVFMT", "SUBSEP", "IGNORECASE", "FPAT", "FIELDWIDTHS"}
FROM_OUTSIDE = {
    "ENVIRON",
    "FILENAME",
    "ARGV",
    "ARGC",
    "ARGIND",
    "PROCINFO",
    "SYMTAB",
    "BINMODE",
    "RT",
}
_PURE_FUNCTIONS = BUILT_IN_FUNCTIONS - {"rand", "srand", "system", "close", "fflush"}
_LINE_NUMBERS = (Node("name", "NR"), Node("name", "FNR"))
_LARGEST_GROUP, _MOST_COUNTED = 1000, 100_000


def _ends_a_line(node: Node) -> bool:
    last = node.children[-1] if node.kind == "concat" else node
    return last.kind == "string" and bool(re.fullmatch(r'"(\\.|[^\\])*\\n"', last.text))


def set_by(node: Node) -> Iterator[Node]:
    """The variables, elements and fields that this one node changes."""
    kind, text, children = node
    if kind in ("assign", "step", "delete", "getline", "for in"):
        yield children[0]
    elif kind == "call" and text == "split":
        yield from children[1:2] + children[3:]
    elif kind == "call" and text in ("sub", "gsub", "match"):
        yield from children[2:]
        yield from (Node("name", name) for name in ("RSTART", "RLENGTH") if text == "match")


def changed_in(*nodes: Node) -> set[str]:
    targets = (target for top in nodes for node in top.walk() for target in set_by(node))
    names = (target.children[0] if target.kind == "group" else target for target in targets)
    return {name.text for name in names if name.kind in ("name", "element")} - {"NF"}


def _prints(node: Node) -> bool:
    """Whether the node prints to stdout, or pipes to a command that may."""
    if node.kind not in ("print", "printf"):
        return False
    return node.text in ("", "|") or node.children[0].text in ('"/dev/stdout"', '"-"')


def _meet(one: set[str], other: set[str]) -> set[str]:
    """The variables that are surely set where two paths join."""
    if _IS_UNREACHED in one or _IS_UNREACHED in other:
        return set(other if _IS_UNREACHED in one else one)
    return one & other


def _keeps_an_extreme(node: Node) -> bool:
    """Whether it keeps a maximum or minimum, as `if ($2 > most[$1]) most[$1] = $2` does."""
    condition, then, otherwise = node.children
    is_a_comparison = condition.kind == "binary" and condition.text in ("<", ">", "<=", ">=")
    is_plain = is_a_comparison and then[:2] == ("assign", "=") and otherwise == NOTHING
    return is_plain and set(then.children) == set(condition.children)


def _line_compared_with(node: Node) -> int | None:
    """The number in a test such as `NR > 1`."""
    numbers = [
        child.text for child in node.children if child.kind == "number" and child.text.isdigit()
    ]
    is_such = node.text in ("<", "<=", "==", "!=", ">=", ">") and set(node.children) & set(
        _LINE_NUMBERS
    )
    return int(numbers[0]) if is_such and numbers and int(numbers[0]) < _MOST_COUNTED else None


class _Walk:
    """Follows every path through the rules or a function. `known` holds what is surely set."""

    def __init__(self, program: Program, changed: set[str]) -> None:
        self._program, self._changed = program, changed
        everything = [program.main, *(body for _, body in program.functions.values())]
        self._closes_files = any(
            n[:2] == ("call", "close") for node in everything for n in node.walk()
        )
        self.memories: list[str] = []  # Each says how it depends on other lines.
        self.doubts: list[str] = []  # Each says why we cannot tell whether it does.
        self.totals: set[str] = set()  # Variables that it only adds to, or keeps an extreme in.
        self.group = 1  # The period, in lines, of all tests of the form NR % 4.
        self.counted = 0  # The line from which all tests of the form NR > 1 stay the same.
        self.ends_lines = self.surely_ends_lines = True
        self._jumps: list[list[set[str]]] = []  # For each open loop, the sets at its jumps.

    def end_record(self, known: set[str]) -> None:
        if known.isdisjoint([_LINE_IS_ENDED, _IS_UNREACHED]):
            self.ends_lines = self.surely_ends_lines = False

    def _read(self, name: str, known: set[str]) -> None:
        if name in ("NR", "FNR"):
            self.memories.append(f"counts lines with {name}")
        elif name in FROM_OUTSIDE:
            self.doubts.append(f"uses {name}")
        elif name in self._changed and name not in known and _IS_UNREACHED not in known:
            self.memories.append(f"keeps {name} from one line to the next")

    def statement(self, node: Node, known: set[str]) -> set[str]:
        """Returns what is known afterwards, and may change the set that it gets."""
        kind, text, children = node
        if kind == "block":
            for child in children:
                known = self.statement(child, known)
        elif kind == "if" and _keeps_an_extreme(node) and self._adds_to(children[1], known):
            pass
        elif kind == "if":
            if_true = self._condition(children[0], known)
            known = _meet(self.statement(children[1], if_true), self.statement(children[2], known))
        elif kind in ("while", "do", "for", "for in"):
            known = self._loop(node, known)
        elif kind in ("print", "printf"):
            self._print(node, known)
        elif kind == "delete" and children[0].kind == "name":
            known.add(children[0].text)
        elif kind in ("next", "break", "continue", "return", "exit", "nextfile"):
            self._jump(node, known)
        elif not (
            (kind == "step" or text in ("+=", "-="))
            and kind != "string"
            and self._adds_to(node, known)
        ):
            self.expression(node, known)
        return known

    def _adds_to(self, node: Node, known: set[str]) -> bool:
        target, *values = node.children
        if target.kind == "field" or target.text in known or target.text in ("NF", "NR", "FNR"):
            return False
        self.totals.add(target.text)
        for child in (*target.children, *values):
            self.expression(child, known)
        return True

    def _jump(self, node: Node, known: set[str]) -> None:
        for child in node.children:
            self.expression(child, known)
        if node.kind in ("exit", "nextfile"):
            self.memories.append(f"stops early with {node.kind}")
        elif node.kind == "next":
            self.end_record(known)
        elif node.kind != "return" and self._jumps:
            self._jumps[-1].append(set(known))
        known.add(_IS_UNREACHED)

    def _loop(self, node: Node, known: set[str]) -> set[str]:
        """Walks the body once. Later iterations know no less, but may follow an unended line."""
        *head, body = node.children
        first, condition, step = head if node.kind == "for" else (NOTHING, head[0], NOTHING)
        known = self.statement(first, known)
        if node.kind == "for in":
            self.doubts.append("walks through an array")
            self._read(node.text, known)
        if any(
            inner.kind == "printf" and not _ends_a_line(inner.children[1])
            for inner in body.walk()
            if inner.children[1:]
        ):
            known.discard(_LINE_IS_ENDED)
        inside = known | {condition.text}
        if node.kind != "for in":
            inside = set(known) if node.kind == "do" else self._condition(condition, known)
        self._jumps.append([])
        after = self.statement(body, inside)
        for at_a_jump in self._jumps.pop():
            after = _meet(after, at_a_jump)
        after = self.statement(step, after)
        if node.kind == "do":
            self.expression(condition, after)
        return _meet(known, after)

    def _print(self, node: Node, known: set[str]) -> None:
        target, *arguments = node.children
        for child in (*arguments, target):
            self.expression(child, known)
        if node.kind == "print":
            self._read("OFS" if len(arguments) > 1 else "", known)
        if (
            node.text in (">", "|")
            and not self._closes_files
            and not target.text.startswith('"/dev/')
        ):
            self.memories.append("writes all lines to one file or command")
        elif node.text:
            self.doubts.append("writes to a file or command")
        elif node.kind == "print" or (arguments and _ends_a_line(arguments[0])):
            known.add(_LINE_IS_ENDED)
        elif (
            arguments
            and arguments[0].kind == "string"
            and "\\n"
            not in arguments[0].text
            + "".join(inner.text for argument in arguments[1:] for inner in argument.walk())
        ):
            known.discard(_LINE_IS_ENDED)
        else:
            self.surely_ends_lines = False

    def _condition(self, node: Node, known: set[str]) -> set[str]:
        """Returns what is known where it is true."""
        if node[:2] != ("binary", "&&"):
            self.expression(node, known)
            return set(known)
        return self._condition(node.children[1], self._condition(node.children[0], known))

    def expression(self, node: Node, known: set[str]) -> None:
        kind, text, children = node
        if kind == "range":
            self.memories.append("has a range of lines")
        elif (
            text == "%"
            and kind == "binary"
            and children[0] in _LINE_NUMBERS
            and children[1].text.isdigit()
        ):
            self.group = math.lcm(self.group, int(children[1].text))
        elif kind == "binary" and (last := _line_compared_with(node)) is not None:
            self.counted = max(self.counted, last + 1)
        elif kind == "binary" and text in ("&&", "||", "?:"):
            self.expression(children[0], known)
            for child in children[1:]:
                self.expression(child, set(known))
        elif kind == "assign" and text == "=":
            self.expression(children[1], known)
            self._set(children[0], known)
        elif kind == "call":
            self._call(node, known)
        elif kind == "getline":
            (self.doubts if text else self.memories).append("reads lines with getline")
            for child in children[1:]:
                self.expression(child, known)
            self._set(children[0], known)
        else:
            if kind in ("name", "element", "in"):
                self._read(text, known)
            for child in children:
                self.expression(child, known)
            if kind in ("assign", "step"):
                self._set(children[0], known)

    def _set(self, target: Node, known: set[str]) -> None:
        for child in target.children:
            self.expression(child, known)
        if target.kind == "field" or target.text == "NF":
            self._read("OFS", known)  # Setting a field rebuilds $0 with OFS.
        elif target.kind == "name":
            known.add(target.text)

    def _call(self, node: Node, known: set[str]) -> None:
        _, name, arguments = node
        if name not in _PURE_FUNCTIONS and name not in self._program.functions:
            self.doubts.append(f"calls {name}")
        results = [] if name in ("sub", "gsub") else list(set_by(node))
        for argument in arguments:
            if not any(argument is result for result in results):
                self.expression(argument, known)
        for target in set_by(node):
            self._set(target, known)


def _check_settings(program: Program, given: Mapping[str, str]) -> bool:
    """Raises if a setting such as RS forbids cuts. Returns whether ORS ends with a newline."""
    changed = changed_in(program.main, *(body for _, body in program.functions.values()))
    everywhere = changed | changed_in(program.begin) | given.keys()
    for name in sorted(everywhere & {"RS", "NR", "FNR"}):
        raise Remembers(f"its program sets {name}")
    for name in sorted((changed & _SETTINGS) - {"OFS"}):
        raise Remembers(f"its program changes {name} between lines")
    ends = [
        node.children[1]
        for node in program.begin.walk()
        if node.kind == "assign" and node.children[0].text == "ORS"
    ]
    ends += [Node("string", f'"{value}"') for name, value in given.items() if name == "ORS"]
    return all(map(_ends_a_line, ends))


def _check_beginning(program: Program) -> None:
    for node in program.begin.walk():
        if _prints(node) or node.kind == "exit" or node[:2] == ("getline", ""):
            raise Remembers("its program prints, reads or ends in BEGIN")
    if program.main == program.end == NOTHING:
        raise Remembers("its program reads no input")


def _only_prints_totals(end: Node, totals: set[str], changed: set[str]) -> bool:
    """Whether END prints totals with no test, which a part might fail and the whole pass."""
    plain = {
        "block",
        "for in",
        "print",
        "printf",
        "name",
        "element",
        "concat",
        "string",
        "number",
        "group",
    }
    keys = {node.children[0].text for node in end.walk() if node.kind == "for in"}
    names = {node.text for node in end.walk() if node.kind in ("name", "element", "for in")}
    has_only_sums = all(
        n.kind in plain or n[:2] in (("binary", "+"), ("binary", "-")) for n in end.walk()
    )
    return has_only_sums and (names - keys) & changed <= totals


def _doubts_outside_the_rules(program: Program, changed: set[str]) -> Iterator[str]:
    for parameters, body in [([], program.begin), *program.functions.values()]:
        walk = _Walk(program, set() if body is program.begin else changed)
        walk.statement(body, set(parameters))
        yield from (*walk.doubts, *walk.memories)
        if walk.counted or walk.group != 1:
            yield "counts lines with NR outside its rules"
        targets = (target for node in body.walk() for target in set_by(node))
        is_in_place = any(
            target.kind == "element" and target.text in parameters for target in targets
        )
        has_effects = any(map(_prints, body.walk())) or changed_in(body) - set(parameters)
        has_arrays = any(n.kind == "delete" or n[:2] == ("call", "split") for n in body.walk())
        if body is not program.begin and (is_in_place or has_effects or has_arrays):
            yield "has a function that does more than give a value"
    # Looking up an element creates it, which a later line's `in` or `length` would see.
    nodes = [
        n for top in (program.main, *(b for _, b in program.functions.values())) for n in top.walk()
    ]
    looked_up = {node.text for node in nodes if node.kind == "element"} - changed
    for name in sorted(looked_up & {node.text for node in nodes if node.kind in ("in", "name")}):
        yield f"may add to {name} by looking into it"
    if program.end != NOTHING:
        yield "has an END"


def check_program(source: str, settings: Iterable[str]) -> None:
    """Raises unless it treats each line alone. `settings` are the NAME=VALUE of -v."""
    program = parse(source)
    print_ends_lines = _check_settings(
        program, dict(setting.partition("=")[::2] for setting in settings)
    )
    _check_beginning(program)
    changed = changed_in(program.main)
    walk = _Walk(program, changed)
    walk.end_record(walk.statement(program.main, {_LINE_IS_ENDED}))
    if walk.memories:
        raise Remembers(f"its program {walk.memories[0]}")
    if any(map(_prints, program.end.walk())):
        replaced = {n.children[0].text for n in program.main.walk() if n[:2] == ("assign", "=")}
        extremes = [n for n in program.main.walk() if n.kind == "if" and _keeps_an_extreme(n)]
        totals = walk.totals - (replaced - changed_in(*extremes))
        is_a_sum = _only_prints_totals(program.end, totals, changed) and walk.group == 1
        is_a_sum &= not walk.counted and walk.ends_lines and print_ends_lines
        raise (AddsUp if is_a_sum else Remembers)("its program prints in END what it has gathered")
    doubts = [*walk.doubts, *_doubts_outside_the_rules(program, changed)]
    stream = StreamRules(counted=walk.counted, group=walk.group)
    is_spreadable = not doubts and walk.group <= (1 if walk.counted else _LARGEST_GROUP)
    ends_lines = print_ends_lines and walk.surely_ends_lines
    traits = Filter(ends_lines=ends_lines, stream=stream) if is_spreadable else None
    if stream != StreamRules():
        raise Remembers("its program counts lines with NR", traits)
    if not print_ends_lines or not walk.ends_lines:
        raise Remembers("its program may print part of a line", traits)
    if doubts or not ends_lines:
        raise NotSplittable(
            f"its program {doubts[0] if doubts else 'may print part of a line'}", traits
        )


def remembers_in_end(program: Program, changed: set[str]) -> bool:
    """Whether END reads one of these variables before it has set it."""
    walk = _Walk(program, changed)
    walk.statement(program.end, set())
    return any(memory.startswith("keeps ") for memory in walk.memories)
