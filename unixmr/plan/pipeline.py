"""Turns a pipeline into one job: sections that are spread, and serial stages between them."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from unixmr.plan.job import SUBSTITUTION, Job, SerialCommand, environment_of
from unixmr.plan.operand_files import check_operands, is_an_input, stdin_size
from unixmr.plan.origin_tracking import keeping_origins
from unixmr.plan.parallel_stages import ONCE, Placement, SectionInput, SpreadSection, Subplan
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import Edge, Mapper, Stage, add_stage
from unixmr.runtime.sort.sort_prefixes import random_seed
from unixmr.runtime.sources.split_carry_over import StreamRules
from unixmr.runtime.text import printable
from unixmr.shell import command_kinds as k
from unixmr.shell.classify import classified
from unixmr.shell.command_lines import split_pipeline
from unixmr.shell.filters.splittability import NotSplittable
from unixmr.shell.pipeline import check_syntax, commands_of_line, substitutions_in


class PlannedLine(NamedTuple):
    job: Job
    placements: list[Placement]  # One for each command. Those of a <(...) come before its reader.
    is_all_serial: bool  # Then the job's map stage only passes the output on.
    cuts_its_input: bool  # Whether maps read the line's input. The input options need that.


def _advice(command: k.PipeCommand, before: k.PipeCommand | None) -> str:
    if (
        not isinstance(command.kind, k.Unknown)
        or not command.kind.may_be_declared
        or re.match(r"(\w+=\S* +)*mr-|cat >", command.text)
    ):
        return ""
    text = printable(shlex.quote(command.text))
    advice = f"If it treats each line alone, write: mr-map -j auto {text}"
    if before and isinstance(before.kind, k.Sorts):
        advice += f"\nIf it treats each key alone, write: mr-reduce -j auto {text}"
    return advice


class _Planner:
    """Plans a whole line, or the pipeline inside one <(...)."""

    def __init__(
        self, job: Job, commands: list[k.PipeCommand], is_substituted: bool = False
    ) -> None:
        self._job, self._commands, self._is_substituted = job, commands, is_substituted
        # This holds the options about input, which are for the line's own first maps.
        self._first = Stage() if is_substituted else job.plan.first
        self._has_inputs = not job.reads_stdin_alone
        self.plan: Subplan | None = None
        self.placements: list[Placement] = []
        self.has_spread = self.has_maps = self.cuts_its_input = self.cuts_stdin = False
        self._has_few_lines = False
        self.refusals: dict[int, str] = {}  # Why a command could not join the section before it.
        self._substitutions = [self._plan_substitutions(at) for at in range(len(commands))]
        at = 0
        while at < len(commands):
            section = self._longest_section(at)
            if self._is_worth_it(section, at):
                self._spread(section, at)
                at += len(section.placements)
            else:
                self._run_once(at, section)
                at += 1

    def _plan_substitutions(self, at: int) -> list["_Planner | None"]:
        """A <(...) stays as it is written if nothing in it is spread, or if it may read our stdin."""
        text, substitutions = self._commands[at].text, list["_Planner | None"]()
        for line in substitutions_in(text)[0] if "<(" in text else ():
            job = self._job._replace(
                common=self._job.common._replace(inputs=("-",), input_command=None)
            )
            inner = (
                _Planner(job, _commands_of(line, job, is_the_line=False), is_substituted=True)
                if line.strip()
                else None
            )
            has_own_input = inner and (inner.cuts_its_input or not (at or self._has_inputs))
            substitutions.append(
                inner
                if inner and inner.has_spread and has_own_input and not inner.cuts_stdin
                else None
            )
        return substitutions

    def _substituted_plans(self, at: int) -> list[Subplan | None]:
        return [
            inner.plan._replace(is_substituted=True) if inner and inner.plan else None
            for inner in self._substitutions[at]
        ]

    def _add_placement(self, at: int, placement: Placement) -> None:
        self.placements += [
            each for inner in self._substitutions[at] if inner for each in inner.placements
        ]
        self.placements.append(placement)

    def _start(self, at: int) -> Subplan:
        """The map stage of a section that starts with that command."""
        stage, command = Stage() if self.has_maps else self._first, self._commands[at]
        stage = stage._replace(framing=stage.framing._replace(boundaries="lines"))
        if self.plan:
            before = self.plan if self.plan.commands else self._with_serial(SerialCommand("cat"))
            return Subplan(stage._replace(inputs=(Edge(""),)), (before,))
        treats_files_apart = stage.framing.has_header or stage.framing.sample or stage.with_filename
        treats_files_apart = treats_files_apart or self._job.plan.tag or self._job.plan.same_names
        is_cat = (
            bool(command.files) and isinstance(command.kind, k.Reads) and not treats_files_apart
        )
        stage = stage._replace(
            stream=StreamRules(joins_files=is_cat), is_per_file=command.names_files
        )
        return Subplan(stage, files=command.files)

    def _longest_section(self, start: int) -> SpreadSection:
        is_on_stdin = not start and not self._has_inputs
        is_plain = self.has_maps or not (
            self._job.result_options.incremental or self._job.cluster_options.skip_bad
        )
        limits = SectionInput(
            stdin_size(self._commands[0]) if is_on_stdin else None,
            is_plain,
            not is_plain and self._job.result_options.incremental,
        )
        section = SpreadSection(self._start(start), limits)
        for at, command in enumerate(self._commands[start:], start):
            try:
                check_operands(command, not at)
                if (
                    isinstance(command.kind, k.Merges)
                    and self._has_inputs
                    and None not in command.kind.operands
                ):
                    raise NotSplittable("it leaves its stdin unread")
                section.add(command, self._substituted_plans(at))
            except NotSplittable as refusal:
                self.refusals.setdefault(at, str(refusal))
                break
            if section.is_over:
                break
        return section

    def _is_worth_it(self, section: SpreadSection, start: int) -> bool:
        if section.has_declared or (section.sorts and not self._has_few_lines):
            return True
        # Filters after a serial command gain little, since bash runs them concurrently too.
        if start or not section.placements:
            return False
        first = self._commands[0]
        decompresses_many = any(first.formats) and len(first.files) > 1
        names_files = self._job.plan.tag or self._job.plan.same_names
        return decompresses_many or self._has_inputs or section.has_work or names_files

    def _spread(self, section: SpreadSection, start: int) -> None:
        if not start and not isinstance(self._commands[0].kind, k.Merges):
            self.cuts_its_input, self.cuts_stdin = True, not self._commands[0].files
        self.plan, self.has_spread, self.has_maps = section.plan, True, True
        if section.last_step:
            self.plan = self._with_serial(section.last_step)
        for at, placement in enumerate(section.placements, start):
            self._add_placement(at, placement)
        self._has_few_lines = section.leaves_few_lines

    def _with_serial(
        self, command: SerialCommand, substitutions: Sequence[Subplan] = ()
    ) -> Subplan:
        if self.plan and self.plan.commands and not substitutions:
            return self.plan._replace(commands=(*self.plan.commands, command))
        inputs = (*([self.plan] if self.plan else []), *substitutions)
        return Subplan(Stage("serial", (Edge(""),) * len(inputs)), inputs, commands=(command,))

    def pass_on(self) -> None:
        """Adds a map stage that only copies, to fetch the input or to cut the output into parts."""
        self.cuts_its_input |= not self.plan
        self.plan, self.has_maps = self._start(0), True

    def _run_once(self, at: int, section: SpreadSection) -> None:
        command, substitutions = self._commands[at], list[Subplan]()
        if not at and self._has_inputs:
            self.pass_on()
        lines, (text, *around) = (
            substitutions_in(command.text) if any(self._substitutions[at]) else ([], [command.text])
        )
        for line, plan, after in zip(lines, self._substituted_plans(at), around, strict=False):
            substitutions += [plan] if plan else []
            text += (
                f'<(exec cat <&"${SUBSTITUTION}{len(substitutions)}"){after}'
                if plan
                else f"<({line}){after}"
            )
        advice = _advice(command, self._commands[at - 1] if at else None)
        reads_all = not command.text.startswith("cat >") and not self._has_few_lines
        serial = SerialCommand(
            text, advice, command.gives_the_status, reads_all, command.text, len(substitutions)
        )._replace(may_fail=self._is_substituted)
        self.plan = self._with_serial(serial, substitutions)
        self.has_spread = self.has_spread or bool(substitutions)
        why = self.refusals.get(at, "there is nothing to gain")
        self._add_placement(at, Placement(command.text, ONCE, why, advice))
        if section.last_step and len(section.placements) == 1:
            self._has_few_lines = section.leaves_few_lines
        elif isinstance(command.kind, k.Unknown):  # It may print any amount, as `xargs cat` does.
            self._has_few_lines = False


def _named(whole: Subplan, job: Job) -> Job:
    """Names the stages and puts them into the job, the main pipeline's before a <(...)'s."""
    in_order, pending = [], [whole]
    while pending:  # Without recursion, since a line may have hundreds of stages.
        in_order.append(plan := pending.pop())
        pending += sorted(plan.inputs, key=lambda source: source.is_substituted)
    stages: dict[str, Stage] = {}
    files: dict[str, Sequence[str]] = {}
    serial: dict[str, Sequence[SerialCommand]] = {}
    names, last_grep = dict[int, str](), ""
    for plan in reversed(in_order):
        edges = (
            edge._replace(stage=names[id(source)])
            for edge, source in zip(plan.stage.inputs, plan.inputs, strict=True)
        )
        name = names[id(plan)] = add_stage(stages, plan.stage._replace(inputs=tuple(edges)))
        files |= {name: plan.files} if plan.files else {}
        serial |= {name: plan.commands} if plan.commands else {}
        last_grep = name if plan.ends_in_grep else last_grep
    plan_with_stages = job.plan._replace(stages=stages, seed=random_seed())
    return job._replace(
        plan=plan_with_stages, stage_files=files, serial=serial, last_grep=last_grep
    )


def _commands_of(line: str, job: Job, is_the_line: bool = True) -> list[k.PipeCommand]:
    environment = environment_of(job.plan)
    commands = [classified(text, environment) for text in commands_of_line(line)]
    is_redirected = len(commands) > 1 and commands[-1].text.startswith("cat >")
    if is_redirected and is_an_input(
        re.sub("^cat >+", "", commands[-1].text), line, commands[0].files, environment
    ):
        return [
            k.PipeCommand(
                line, k.Unknown("it writes over its own input"), gives_the_status=is_the_line
            )
        ]
    last = -2 if is_redirected else -1
    commands[last] = commands[last]._replace(gives_the_status=is_the_line)
    return commands


def _for_each_file(line: str, template: Job) -> PlannedLine:
    """The whole line is the mapper, so nothing need be known of it."""
    check_syntax(line)
    stage = template.plan.first._replace(mappers=(Mapper(line),), is_per_file=True)
    placement = Placement(line, "for each file", "--each-file asks for that")
    return PlannedLine(
        template._replace(plan=template.plan.with_first(stage)), [placement], False, True
    )


def plan_line(line: str, template: Job) -> PlannedLine:
    """`template` has all options. Its plan is one map stage, which holds the input options."""
    if template.plan.first.framing.each_file:
        return _for_each_file(line, template)
    commands = _commands_of(line, template)
    if any(isinstance(command.kind, k.Unknown) for command in commands):
        check_syntax(line)
    if commands[0].files and not template.reads_stdin_alone:
        raise UsageError(f"`{printable(commands[0].text, 100)}` names its own input; leave out -i")
    planner = _Planner(template, commands)
    is_all_serial = not planner.has_spread and not planner.has_maps
    if is_all_serial and len(split_pipeline(line)) == 1 and commands[1:]:  # A command and its `>`.
        whole = k.PipeCommand(line, k.Unknown(planner.placements[0].why), gives_the_status=True)
        planner = _Planner(template, [whole])
    if is_all_serial:
        planner.pass_on()
    assert planner.plan
    job = _named(planner.plan, template)
    if job.plan.tag or job.plan.same_names:
        job = keeping_origins(
            job,
            planner.placements,
            {commands[at].text: why for at, why in planner.refusals.items()},
        )
    if job.stage_files:
        job = job._replace(inputs_as_written=commands[0].text)
    return PlannedLine(job, planner.placements, is_all_serial, planner.cuts_its_input)
