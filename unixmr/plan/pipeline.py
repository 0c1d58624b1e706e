"""Turns a pipeline into one job: sections that are spread, and serial stages between them."""

import contextlib
import os
import re
import shlex
import stat
from typing import NamedTuple

from unixmr.plan.job import Job, SerialCommand, environment_of
from unixmr.plan.sections import Placement, SpreadSection
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import Edge, Stage, add_stage
from unixmr.runtime.sources.formats import HEAD_SIZE, codec_by_ending, format_of
from unixmr.runtime.text import printable, quoted
from unixmr.shell import classify as k
from unixmr.shell.filters.refusals import NotAdmitted, is_read_once
from unixmr.shell.pipeline import check_syntax, commands_of_line

ONCE = "once, here"


class PlannedLine(NamedTuple):
    job: Job
    placements: list[Placement]  # Of each command.
    is_all_serial: bool  # Then the job's map stage only passes the output on.


def _format_of(path: str) -> str | None:
    """None unless it is a plain file that can be read."""
    try:
        if is_read_once(path) or re.search(r"(?i)\.(tar\.\w+|t[bgx]z)$", path):
            return None
        with open(path, "rb") as file:
            format = format_of(file.read(HEAD_SIZE))
        return format if format or not codec_by_ending(path) else None
    except OSError:
        return None


def _check_files(stage: k.PipeCommand, is_first: bool) -> None:
    formats = stage.kind.formats if isinstance(stage.kind, k.Reads) else ("",)
    if stage.files and not is_first:
        raise NotAdmitted("it reads files of its own")
    for path in stage.files:
        if _format_of(path) not in formats:
            raise NotAdmitted(f"{quoted(path)} is no plain file of lines for it")


def _stdin_size(command: k.PipeCommand) -> int | None:
    """Of the file that bash would give the first command as its stdin. None for a pipe."""
    with contextlib.suppress(OSError):
        info = os.stat(command.files[0] if command.files else 0)
        return info.st_size if stat.S_ISREG(info.st_mode) else None
    return None


def _advice(stage: k.PipeCommand, before: k.PipeCommand | None) -> str:
    if (
        not isinstance(stage.kind, k.Unknown)
        or not stage.kind.may_be_declared
        or stage.text.startswith(("mr-", "cat >"))
    ):
        return ""
    command = printable(shlex.quote(stage.text))
    advice = f"If it treats each line alone, write: mr-map -j auto {command}"
    if before and isinstance(before.kind, k.Sorts):
        advice += f"\nIf it treats each key alone, write: mr-reduce -j auto {command}"
    return advice


class _Planner:
    def __init__(self, template: Job, commands: list[k.PipeCommand]) -> None:
        self._template, self._commands = template, commands
        self._has_inputs = list(template.common.inputs) != ["-"]
        self._stages: dict[str, Stage] = {}
        self._serial: dict[str, list[SerialCommand]] = {}
        self._last = self._last_grep = ""  # Names of stages.
        self._placements: list[Placement] = []
        self._has_few_lines = False
        self._refusals: dict[int, str] = {}  # Why a command could not join the section before it.

    def plan(self) -> PlannedLine:
        job, first = self._template, self._commands[0]
        if self._has_inputs and first.files:
            raise UsageError(f"`{printable(first.text, 100)}` names its own input; leave out -i")
        while (at := len(self._placements)) < len(self._commands):
            section = self._longest_section(at)
            if not self._is_worth_it(section, at):
                self._run_once(at, section)
                continue
            self._spread(section)
            if not at and first.files:
                job = job._replace(
                    common=job.common._replace(inputs=first.files), inputs_as_written=first.text
                )
        if is_all_serial := len(self._stages) == len(self._serial):
            self._spread(SpreadSection(None))
        job = job._replace(
            plan=job.plan._replace(stages=self._stages),
            serial=self._serial,
            last_grep=self._last_grep,
        )
        return PlannedLine(job, self._placements, is_all_serial)

    def _add(self, stage: Stage) -> None:
        edges = stage.inputs or ([Edge("")] if self._last else [])
        inputs = tuple(edge._replace(stage=self._last) for edge in edges)
        self._last = add_stage(self._stages, stage._replace(inputs=inputs))

    def _spread(self, section: SpreadSection) -> None:
        first, *reduces = section.stages
        if self._last and self._last not in self._serial:  # It needs the lines in one stream.
            self._add_serial(SerialCommand("cat"))
        if len(self._stages) == len(
            self._serial
        ):  # The options about input are for the first maps.
            given, command = self._template.plan.first, self._commands[0]
            framing = given.framing
            treats_files_apart = framing.has_header or framing.sample or given.with_filename
            is_cat = not self._last and bool(command.files) and isinstance(command.kind, k.Reads)
            first = first._replace(
                framing=framing,
                with_filename=given.with_filename,
                joins_files=is_cat and not treats_files_apart,
            )
        self._add(first._replace(framing=first.framing._replace(boundaries=section.boundaries)))
        for stage in reduces:
            self._add(stage)
        if section.ends_in_grep:
            self._last_grep = self._last
        if section.last_command:
            self._add_serial(SerialCommand(section.last_command))
        self._placements += section.placements
        self._has_few_lines = section.leaves_few_lines

    def _add_serial(self, command: SerialCommand) -> None:
        if self._last not in self._serial:
            self._add(Stage("serial"))
        self._serial.setdefault(self._last, []).append(command)

    def _run_once(self, at: int, section: SpreadSection) -> None:
        command = self._commands[at]
        if not at and self._has_inputs:  # Maps without commands bring them here.
            self._spread(SpreadSection(None))
        advice = _advice(command, self._commands[at - 1] if at else None)
        self._add_serial(SerialCommand(command.text, advice, command.gives_the_status))
        why = self._refusals.get(at, "there is nothing to gain")
        self._placements.append(Placement(command.text, ONCE, why, advice))
        if section.last_command and len(section.placements) == 1:
            self._has_few_lines = section.leaves_few_lines

    def _longest_section(self, start: int) -> SpreadSection:
        is_on_stdin = not start and not self._has_inputs
        section = SpreadSection(_stdin_size(self._commands[0]) if is_on_stdin else None)
        for at, command in enumerate(self._commands[start:], start):
            try:
                _check_files(command, not at)
                section.add(command)
            except NotAdmitted as refusal:
                self._refusals.setdefault(at, str(refusal))
                break
            if section.last_command:
                break
        return section

    def _is_worth_it(self, section: SpreadSection, start: int) -> bool:
        if section.has_declared or (section.sorts and not self._has_few_lines):
            return True
        kinds = [own.kind for own in self._commands[start : start + len(section.placements)]]
        if start or not kinds:  # Filters in mid-stream run side by side in bash as well.
            return False
        decompresses = isinstance(kinds[0], k.Reads) and any(kinds[0].formats)
        if decompresses and len(self._commands[0].files) > 1:
            return True
        return self._has_inputs or any(isinstance(kind, (k.Filters, k.Counts)) for kind in kinds)


def plan_line(line: str, template: Job) -> PlannedLine:
    """`template` has all options, and a plan of one map stage that holds those about input."""
    environment = environment_of(template.plan)
    commands = [k.classified(text, environment) for text in commands_of_line(line)]
    last = -2 if len(commands) > 1 and commands[-1].text.startswith("cat >") else -1
    commands[last] = commands[last]._replace(gives_the_status=True)
    if any(isinstance(command.kind, k.Unknown) for command in commands):
        check_syntax(line)
    return _Planner(template, commands).plan()
