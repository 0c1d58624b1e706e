"""Divides an awk program that only counts, adds or keeps extremes into a mapper and a last step.

The mapper prints events, each a number and then its values, one on each line. The last step is the
user's program with other rules: they replay the events in input order, and then its END runs.

Events come in the order in which keys are first seen, and sums in the order in which they were
last used, since those two decide how `for (k in a)` goes in gawk and mawk. A sum of whole numbers
is exact in any order. On meeting another number, the mapper asks for its fallback, which prints an
event for every addition.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from unixmr.runtime.graph import NEEDS_FALLBACK
from unixmr.runtime.sources.split_carry_over import StreamRules
from unixmr.shell.filters.awk import (
    FROM_OUTSIDE,
    changed_in,
    check_program,
    remembers_in_end,
    set_by,
)
from unixmr.shell.filters.awk_aggregate_analysis import (
    ONE,
    Addition,
    Extreme,
    ValueKind,
    kind_of,
    operands_of,
    targets_of,
    updates_in,
    variables_in,
)
from unixmr.shell.filters.awk_command import AwkCommand
from unixmr.shell.filters.awk_parser import Node, Program, parse
from unixmr.shell.filters.splittability import NotSplittable

_NEWLINE = r"\\(n|0?12|x0?[aA])|%[-0-9]*c"
_FORMATS = {"number": "%.17g", "string": "%s", "input": "%s"}
_RESTORING = {"number": " + 0", "string": ' ""', "input": ""}
_HELPERS = rf"""
function mr_give_up() {{ mr_has_given_up = 1; exit {NEEDS_FALLBACK} }}
function mr_check(v) {{ if (v != int(v)) mr_give_up(); mr_negative -= v }}
function mr_check_key(k) {{ if (k !~ /^-?[0-9]+$/ || length(k) > 9) mr_give_up() }}
function mr_check_sums(  size, task, place) {{
    size = mr_size + 2 * mr_negative; task = ENVIRON["MR_TASK"]; sub(/.*-/, "", task)
    split(task, place, "."); size *= (place[1] + 1) * (place[2] + 1) ^ 2
    if (sprintf("%.0f", size) !~ /^[0-9]+$/ || size >= 2 ^ 48) mr_give_up()
}}
"""  # mr_check_sums gives later tasks smaller limits, so that all sums together stay below 2 ^ 53.


class Sums(NamedTuple):
    mapper: str
    fallback: str  # It is empty if the mapper is exact on any input.
    last_step: str
    stream: StreamRules


def _event(number: int, formats: list[str], values: list[str]) -> str:
    format = "".join(rf"{text}\n" for text in [str(number), *formats])
    return ", ".join([f'printf "{format}"', *values])


class _Writer:
    """Writes each update's code for the mapper (`quick`), fallback (`exact`) and last step."""

    def __init__(self, program: Program, updates: list[Addition | Extreme]) -> None:
        self._program, self._updates = program, updates
        self.quick: list[tuple[Node, str]] = []
        self.exact: list[tuple[Node, str]] = []
        self.replays: list[str] = []  # The first is for event 1.
        self.at_the_end: dict[str, str] = {}  # By the name of a total.
        self.may_give_up = False
        for update in updates:
            if isinstance(update, Addition):
                self._add(update)
            else:
                self._keep(update)

    def _text(self, node: Node) -> str:
        return "1" if node is ONE else f"({self._program.text_of(node)})"

    def _key(self, target: Node) -> tuple[str, ValueKind]:
        """The element's subscripts as one expression, and its kind. Several join into a string."""
        keys = " SUBSEP ".join(map(self._text, target.children))
        return keys, "string" if target.children[1:] else kind_of(target.children[0], self._program)

    def _replay(self, kinds: list[ValueKind], statement: Callable[[list[str]], str]) -> int:
        names = [f"mr_{n}" for n in range(len(kinds))]
        reading = "".join(f"getline {name}; " for name in names)
        values = [
            f"({name}{_RESTORING[kind]})" if _RESTORING[kind] else name
            for name, kind in zip(names, kinds, strict=True)
        ]
        self.replays.append(reading + statement(values))
        return len(self.replays)

    def _finding(self, target: Node) -> tuple[str, str]:
        """Code that puts the element's key into mr_k, and code to run when the key is new."""
        key, kind = self._key(target)
        self.may_give_up |= kind == "number"
        if kind == "number":  # mawk orders its arrays in yet another way once they have fractions.
            return f'mr_k = {key} ""', "mr_check_key(mr_k); "
        return f"mr_k = {key}", ""

    def _in_order_of_use(self, array: str, statement: str) -> str:
        """A loop over the keys, least recently used first in mawk. Other awks ignore such use."""
        collecting = f"mr_n = 0; for (mr_k in {array}) mr_keys[++mr_n] = mr_k"
        return f"{collecting}; for (; mr_n; mr_n--) {{ mr_k = mr_keys[mr_n]; {statement} }}"

    def _add(self, update: Addition) -> None:
        target, name = update.target, update.target.text
        value, part = self._text(update.value), f"mr_sum_{name}"
        is_counting = all(
            update.value == ONE and update.sign == "+"
            for update in self._updates
            if isinstance(update, Addition) and update.target.text == name
        )
        number = f"{value} + 0" if update.sign == "+" else f"0 - {value}"
        self.may_give_up |= not is_counting
        is_as_read = update.value.kind == "field" and update.sign == "+"
        format, exact = ("%s", value) if is_as_read else ("%.17g", number)
        key, kind = self._key(target) if target.kind == "element" else ("", "string")
        if not key:
            event = self._replay(["input"], lambda values: f"{name} += {values[0]}")
            recording = _event(event, [format], [exact])
            counting, adding = f"{part}++", f"{part} += mr_v"
            adding_others = adding
            giving = f"{{ mr_size += {part}; {_event(event, ['%.0f'], [part])} }}"
            self.at_the_end[name] = f'if ({part} != "") {giving}'
        else:
            event = self._replay(
                [kind, "input"], lambda values: f"{name}[{values[0]}] += {values[1]}"
            )
            recording = _event(event, [_FORMATS[kind], format], [key, exact])
            (finding, at_first), sum = self._finding(target), f"{part}[mr_k]"
            creating = f"{{ {finding}; {at_first}{_event(event, ['%s', '0'], ['mr_k'])} }}"
            element = f'{part}[{key} ""]' if kind == "number" else f"{part}[{key}]"
            counting = f"if (!{element}++) {creating}"
            # This needs only one look-up. A sum that was 0 looks like a new key, which is harmless.
            adding = f"if (({element} += mr_v) == mr_v) {creating}"
            adding_others = f"{finding}; if (!(mr_k in {part})) {creating}; {sum} += mr_v"
            giving = f"mr_size += mr_v = {sum}; {_event(event, ['%s', '%.0f'], ['mr_k', 'mr_v'])}"
            self.at_the_end[name] = self._in_order_of_use(part, giving)
        checking = (
            f"mr_v = {number}; if (mr_v > 0 && mr_v == int(mr_v)) {{ {adding} }}"
            f" else {{ mr_check(mr_v); {adding_others} }}"
        )
        self.quick.append((update.statement, f"{{ {counting if is_counting else checking} }}"))
        self.exact.append((update.statement, f"{{ {recording} }}"))

    def _keep(self, update: Extreme) -> None:
        """Emits only the split's running extremes, since no other value can be the overall one."""
        target, name, value = update.target, update.target.text, self._text(update.value)
        kind, best = kind_of(update.value, self._program), f"mr_best_{name}"
        if kind == "string":
            raise NotSplittable("its program keeps the extreme of strings")
        event = self._event_for(update)
        self.exact.append((update.statement, f"{{ {event} }}"))
        # Give up on a non-number: awk compares those as strings, so there is no total order.
        checking = f'mr_v = {value}; if (mr_v == "" || mr_v != mr_v + 0) mr_give_up()'
        is_new, then = f'{best} == ""', ""
        if target.kind == "element":
            finding, then = self._finding(target)
            touching = self._replay([self._key(target)[1]], lambda values: f"{name}[{values[0]}]")
            self.at_the_end[name] = self._in_order_of_use(best, _event(touching, ["%s"], ["mr_k"]))
            checking, is_new, best = f"{checking}; {finding}", f"!(mr_k in {best})", f"{best}[mr_k]"
        test = f"{is_new} || mr_v + 0 {update.operator} {best}"
        finite = 'if ((mr_v + 0) "" ~ /[nN]/) mr_give_up(); '
        keeping = f"if ({test}) {{ {finite}{then}{best} = mr_v + 0; {event} }}"
        self.quick.append((update.statement, f"{{ {checking}; {keeping} }}"))
        self.may_give_up = True

    def _event_for(self, update: Extreme) -> str:
        operands: dict[Node | tuple[Node, ...], tuple[str, ValueKind]] = {}
        for target, value in (assignment.children for assignment in update.assignments):
            operands[value] = self._text(value), kind_of(value, self._program)
            if target.children:
                operands[target.children] = self._key(target)
        by_line = update.first if update.first and "NR" in variables_in(update.first) else None
        if by_line:
            operands[by_line] = "(NR == 1)", "number"

        def replay(values: list[str]) -> str:
            given = dict(zip(operands, values, strict=True))

            def variable(node: Node) -> str:
                return f"{node.text}[{given[node.children]}]" if node.children else node.text

            test = f"{given[update.value]} {update.operator} {variable(update.target)}"
            if by_line:
                test = f"{given[by_line]} || {test}"
            elif update.first and update.first.kind == "unary":
                test = f"!({given[update.target.children]} in {update.target.text}) || {test}"
            elif update.first:
                test = f'{variable(update.target)} == "" || {test}'
            assigning = (
                f"{variable(assignment.children[0])} = {given[assignment.children[1]]}"
                for assignment in update.assignments
            )
            return f"if ({test}) {{ {'; '.join(assigning)} }}"

        texts, kinds = zip(*operands.values(), strict=True)
        return _event(
            self._replay(list(kinds), replay), [_FORMATS[kind] for kind in kinds], list(texts)
        )


def _require_plain_totals(
    program: Program, awk: AwkCommand, updates: list[Addition | Extreme]
) -> None:
    kept = [t.text for update in updates if isinstance(update, Extreme) for t in targets_of(update)]
    added = {update.target.text for update in updates if isinstance(update, Addition)}
    if len(set(kept)) < len(kept) or added & set(kept):
        raise NotSplittable("its program changes one total in several ways")
    if kept and any(node[:2] == ("call", "split") for node in program.main.walk()):
        raise NotSplittable("its program may keep the extreme of an element that is not set")
    if "CONVFMT" in awk.source + "".join(awk.settings):
        raise NotSplittable("its program sets CONVFMT")
    totals = added | set(kept)
    starts = [
        node
        for node in program.begin.walk()
        if node[:2] == ("assign", "=")
        and node.children[0].kind == "name"
        and node.children[0].text in totals
    ]
    for value in (start.children[1] for start in starts):
        while value in starts:  # As in `low = high = 0`.
            value = value.children[1]
        number = program.text_of(value)
        is_whole = re.fullmatch(r"-?[0-9]{1,9}", number)
        if not (is_whole or (not added and re.fullmatch(r"-?[0-9.]+(e[-+]?[0-9]+)?", number))):
            raise NotSplittable("its program starts a total at other than a whole number")
    is_set_otherwise = sum(variables_in(program.begin)[name] for name in totals) > len(starts)
    if is_set_otherwise or any(setting.partition("=")[0] in totals for setting in awk.settings):
        raise NotSplittable("its program starts a total at other than a whole number")
    if any(
        True for update in updates for o in operands_of(update) for n in o.walk() for _ in set_by(n)
    ):
        raise NotSplittable("its program changes variables while it adds")
    for name in totals:
        keys = [t.children for update in updates for t in targets_of(update) if t.text == name]
        if len({len(key) == 1 and kind_of(key[0], program) == "number" for key in keys}) > 1:
            raise NotSplittable("its program has a key or value that may be a number or a string")


def _require_a_plain_end(program: Program, updates: list[Addition | Extreme]) -> None:
    """END must see nothing of the rules but the totals, NR and the last line."""
    bodies = [body for _, body in program.functions.values()]
    totals = {target.text for update in updates for target in targets_of(update)}
    others = changed_in(program.main) - totals
    in_functions = {
        name
        for parameters, body in program.functions.values()
        for name in variables_in(body)
        if name not in parameters
    }
    unknown = variables_in(program.end, *bodies).keys() & (
        FROM_OUTSIDE - {"ENVIRON", "PROCINFO"} | {"FNR"}
    )
    if remembers_in_end(program, others) or in_functions & others or unknown:
        raise NotSplittable("its program's END needs more than its totals")
    setters = [
        node
        for node in program.main.walk()
        for target in set_by(node)
        if target.kind == "field" or target.text == "NF"
    ]
    setters += [
        n
        for n in program.main.walk()
        if n.kind == "call" and n.text in ("sub", "gsub") and not n.children[2:]
    ]
    uses_fields = any(
        n.kind == "field" or n.text == "NF" for root in (program.end, *bodies) for n in root.walk()
    )
    only_adds = all(isinstance(update, Addition) for update in updates)
    if setters and (
        uses_fields or not only_adds or any(setter.kind != "call" for setter in setters)
    ):
        raise NotSplittable("its program changes its fields")


def sums_of(awk: AwkCommand) -> Sums | None:
    """None if it keeps no total. It raises if it does, but cannot be spread."""
    program = parse(awk.source)
    if not (updates := updates_in(program)) or "mr_" in awk.source:
        return None
    prints = [node for node in program.begin.walk() if node.kind in ("print", "printf")]
    rules = [program.main, *(body for _, body in program.functions.values())]
    if any(node.kind in ("print", "printf") for rule in rules for node in rule.walk()):
        return None
    _require_plain_totals(program, awk, updates)
    _require_a_plain_end(program, updates)
    silenced = [(node, "{ }") for node in prints]
    texts = program.rewritten(silenced, keeps_end=False) + "".join(awk.settings)
    if re.search(_NEWLINE, texts) or {"RS", "ORS"} & variables_in(*rules).keys():
        raise NotSplittable("its program may put a line end into a key")
    writer, stream = _Writer(program, updates), StreamRules()
    exact, quick = (
        program.rewritten([*silenced, *way], keeps_end=False)
        for way in (writer.exact, writer.quick)
    )
    try:
        check_program(exact, awk.settings)
    except NotSplittable as refusal:
        if not refusal.in_a_stream:
            raise
        stream = refusal.in_a_stream.stream

    def mapper(source: str, ending: Iterable[str]) -> str:
        counting = _event(0, ["%.0f", "%s"], ["NR - mr_start", "$0"])
        source = f"{source}\nBEGIN {{ mr_start = NR }}\n"
        source += f"END {{ if (mr_has_given_up) exit {NEEDS_FALLBACK}\n"
        source += "\n".join([*ending, f"if (NR > mr_start) {counting} }}"])
        return awk.for_later_splits(source) if stream.counted else source

    replays = ["getline mr_0; mr_lines += mr_0; getline mr_last", *writer.replays]
    replaying = "".join(f"$0 == {n} {{ {replay}; next }}\n" for n, replay in enumerate(replays))
    without_rules = program.rewritten((rule, "") for rule in program.main.children)
    last_step = f"{replaying}END {{ NR = mr_lines + 0; if (NR) $0 = mr_last }}\n{without_rules}"
    fallback = mapper(exact, ()) if writer.may_give_up else ""
    ending = [*writer.at_the_end.values(), *(["mr_check_sums()"] if fallback else [])]
    return Sums(mapper(quick, ending) + _HELPERS, fallback, last_step, stream)
