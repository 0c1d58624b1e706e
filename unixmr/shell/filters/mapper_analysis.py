"""What the table knows of a whole command line, also through the scripts that it runs."""

import os
import re
import shlex
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from unixmr.runtime.graph import Mapper, Plan
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.task.command_resolver import INTERPRETERS, ending, first_line, names_own_file
from unixmr.runtime.text import printable
from unixmr.shell.command_lines import split_pipeline
from unixmr.shell.filters import known_commands
from unixmr.shell.filters.simple_command import SimpleCommand, as_simple_command
from unixmr.shell.filters.splittability import AddsUp, Filter, NotSplittable, Remembers, text_of

LONGEST_SCRIPT = 1 << 20
_SHELL = r"(ba|da)?sh"
# A shell script may have these around its one pipeline.
WITHOUT_EFFECT = r"\A(\s*(#.*|set +-[euo]+( +pipefail)?( +-o +pipefail)?) *\n)*\s*(exec +)?"


class Verdict(NamedTuple):
    """What the table knows of one command of a line."""

    text: str
    command: SimpleCommand | None
    known: Filter | NotSplittable
    is_from_a_script: bool = False


def _through_its_script(command: SimpleCommand, environment: Mapping[str, str]) -> SimpleCommand:
    """Rewrites a command that runs a user's script as a call of that script's interpreter."""
    path = command.program
    if not names_own_file(path, ".", environment.get("PATH")) or not os.access(path, os.R_OK):
        return command._replace(program=re.sub(r"^(/usr)?/bin/", "", path))
    interpreter = INTERPRETERS.get(ending(path), ["sh"])
    if (head := first_line(path)).startswith(b"#!"):
        interpreter = re.sub(r"^(\S*/)?(env +(-S +)?)?", "", os.fsdecode(head[2:]).strip()).split()
    if not interpreter or b"\0" in head or os.path.getsize(path) > LONGEST_SCRIPT:
        return command
    return command._replace(program=interpreter[0], words=[*interpreter[1:], path, *command.words])


def verdicts_on(line: str, environment: Mapping[str, str], depth: int = 0) -> list[Verdict]:
    """A verdict for each command. A shell script of one pipeline is replaced by its commands."""
    verdicts = []
    for text in split_pipeline(line):
        command = None
        try:
            typed = as_simple_command(text, environment)
            command = _through_its_script(typed, environment)
            if re.fullmatch(_SHELL, command.program) and len(command.words) == 1 and depth < 3:
                script = re.sub(WITHOUT_EFFECT, "", text_of(command.words[0]))
                if not command.settings and not command.stdin and script.strip():
                    verdicts += verdicts_on(script, environment, depth + 1)
                    continue
            known: Filter | NotSplittable = known_commands.as_filter(command.program, command.words)
            if isinstance(known, Filter) and (
                known.files or command.stdin or not command.is_literal or typed.is_quiet
            ):
                known = NotSplittable("it reads files, or its words are known only when it runs")
        except NotSplittable as refusal:
            known = refusal
        verdicts.append(Verdict(text, command, known, is_from_a_script=depth > 0))
    return verdicts


def is_known(line: str, environment: Mapping[str, str]) -> bool:
    """Whether it uses no files but those that its own words name."""
    return all(
        isinstance(v.known, Filter) and not v.is_from_a_script
        for v in verdicts_on(line, environment)
    )


def _program(verdict: Verdict) -> str:
    return verdict.command.program if verdict.command else ""


def _with_counting_joined(verdicts: list[Verdict]) -> list[Verdict]:
    """Treats `sort | uniq -c` as one command whose counts add up, though each alone Remembers."""
    for at, (one, other) in enumerate(pairwise(verdicts)):
        is_plain_sort = _program(one) == "sort" and one.command and not one.command.words
        if (
            is_plain_sort
            and _program(other) == "uniq"
            and other.command
            and other.command.words == ["-c"]
        ):
            counting = other._replace(known=AddsUp("it counts equal lines"))
            return [*verdicts[:at], counting, *verdicts[at + 2 :]]
    return verdicts


def _keeps_totals(verdict: Verdict) -> bool:
    """Whether it drops no line. A test might drop a part's total and yet pass the whole total."""
    if not isinstance(verdict.known, Filter) or not verdict.command:
        return False
    prints_all = _program(verdict) in known_commands.AWKS and re.fullmatch(
        r"\s*\{\s*printf?\b[^{};?\n]*\}\s*", verdict.command.words[-1]
    )
    return verdict.known.keeps_a_line or bool(prints_all)


def _memory_in(verdicts: list[Verdict], can_add: bool) -> tuple[Verdict, Remembers] | None:
    """The first command for which cuts would change the result."""
    has_lines_from_the_start = True
    for at, verdict in enumerate(verdicts):
        known = verdict.known
        if isinstance(known, AddsUp) and can_add and all(map(_keeps_totals, verdicts[at + 1 :])):
            return None
        if isinstance(known, Remembers) and (at or not known.group):
            return verdict, known
        if isinstance(known, Filter) and known.squeezes and not has_lines_from_the_start:
            return verdict, Remembers(
                "it squeezes line ends, and no split can tell what came before it"
            )
        if isinstance(known, Filter) and not may_reverse(known, list(map(_program, verdicts[:at]))):
            return verdict, Remembers(REV_REMEMBERS)
        has_lines_from_the_start &= isinstance(known, Filter) and known.keeps_a_line
    return None


REV_REMEMBERS = (
    "it joins a line that holds a NUL to the next, and only the first stage can be cut for that"
)


def may_reverse(traits: Filter, programs_before: list[str]) -> bool:
    """Whether a rev is the first command, or gets lines in which an earlier one has left no NUL."""
    if traits.boundaries != "no NUL" or not programs_before:
        return True
    return programs_before[0] == "rev" and set(programs_before) <= {
        "rev",
        "cut",
        *known_commands.GREPS,
    }


def _as_mappers(line: str, verdicts: list[Verdict]) -> tuple[Mapper, ...]:
    """Replaces a script by its pipeline where tasks must see the commands: to give grep -a, to
    judge jq's status once, or to start a new mapper at `tr -s`, whose input is trimmed at cuts."""
    squeezing = [isinstance(v.known, Filter) and v.known.squeezes for v in verdicts]
    needs_help = any(squeezing[1:]) or any(
        verdict.is_from_a_script
        and (squeezes or _program(verdict) in (*known_commands.GREPS, "jq"))
        for verdict, squeezes in zip(verdicts, squeezing, strict=True)
    )
    if not needs_help:
        return (Mapper(line),)
    lines: list[str] = []
    for verdict, squeezes in zip(verdicts, squeezing, strict=True):
        assert verdict.command
        program, words, settings, *_ = verdict.command
        text = " ".join([*settings, shlex.join([program, *words])])
        lines += [text] if squeezes or not lines else [f"{lines.pop()} | {text}"]
    return tuple(Mapper(part, shown=line) for part in lines)


def with_cutting(plan: Plan, environment: Mapping[str, str]) -> Plan:
    """Sets where mr-master's plan may cut its input, as far as the table knows the mapper."""
    first, framing = plan.first, plan.first.framing

    def cutting_at(framing: Framing, mappers: tuple[Mapper, ...] = first.mappers) -> Plan:
        return plan.with_first(first._replace(framing=framing, mappers=mappers))

    # Known filters give the same bytes whether files share a run or not.
    may_share = not (plan.same_names or plan.tag or framing.each_file or framing.header)
    shares_a_mapper = plan.pack or may_share
    if not (line := first.mapper):
        return cutting_at(framing._replace(boundaries="lines"))._replace(pack=shares_a_mapper)
    verdicts, shuffle = verdicts_on(line, environment), plan.shuffle_after(plan.first_map)
    can_add = bool(shuffle and (shuffle.built_in or shuffle.combiner))
    memory = _memory_in(_with_counting_joined(verdicts), can_add)
    filters = [verdict.known for verdict in verdicts if isinstance(verdict.known, Filter)]
    boundaries = next(
        (command.boundaries for command in filters if command.boundaries != "lines"), None
    )
    if len(filters) == len(verdicts) and not memory:
        framing = framing._replace(boundaries=boundaries or "lines")
        # Packing files would hide where each one starts, and these commands can tell.
        if boundaries or any(command.squeezes for command in filters):
            shares_a_mapper = plan.pack or (may_share and first.with_filename)
        return cutting_at(framing, _as_mappers(line, verdicts))._replace(pack=shares_a_mapper)
    plan = cutting_at(framing._replace(boundaries=boundaries or "content"))
    if framing.is_the_users_choice:
        return plan
    if not memory and isinstance(grouping := verdicts[0].known, Remembers) and grouping.group:
        plan = cutting_at(plan.first.framing._replace(line_group=grouping.group))
        if len(filters) == len(verdicts) - 1:
            return plan
    if plan.split_size:
        return plan
    if memory:
        text = re.sub(r"\s+", " ", memory[0].text)
        return plan._replace(cutting="never", why_whole=f"in `{printable(text, 60)}` {memory[1]}")
    return plan._replace(cutting="after a trial")
