"""Divides a pipeline into rounds that are spread, and stretches between them that bash runs."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from unixmr.pipeline import kinds as k
from unixmr.pipeline.rounds import Once, Placement, RoundBuilder
from unixmr.plan.filters.words import NotAdmitted, is_read_once
from unixmr.runtime.errors import UsageError
from unixmr.runtime.records.lines import Ending
from unixmr.runtime.sources.formats import HEAD_SIZE, codec_by_ending, format_of
from unixmr.runtime.sources.framing import Boundaries
from unixmr.runtime.specs import Stage
from unixmr.runtime.text import printable, quoted

ONCE = "once, here"


class Round(NamedTuple):
    stages: tuple[Stage, ...]
    then: list[Once]  # They get its output.
    rest: list[k.PipeStage]  # From the next round on.
    boundaries: Boundaries = "lines"
    ends_in_grep: bool = False  # One that gives the line's status.


class Arrangement(NamedTuple):
    first: list[Once]  # They read our stdin, and feed the first round.
    rounds: list[Round]
    files: Sequence[str]  # The input, if the line names it.
    file_ending: Ending  # What happens between two of them, if one lacks its last newline.
    placements: list[Placement]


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


def _check_files(stage: k.PipeStage, is_first: bool, joins_files: bool) -> None:
    formats = stage.kind.formats if isinstance(stage.kind, k.Reads) else ("",)
    if stage.files and not is_first:
        raise NotAdmitted("it reads files of its own")
    if len(stage.files) > 1 and isinstance(stage.kind, k.Reads) and joins_files:
        raise NotAdmitted("it joins a file that lacks its last newline to the next; -i would not")
    for path in stage.files:
        if _format_of(path) not in formats:
            raise NotAdmitted(f"{quoted(path)} is no plain file of lines for it")


def _size_for(stage: k.PipeStage, stdin_size: int | None) -> int | None:
    """Of the file that bash would give the first stage as its stdin."""
    if stage.files:
        return os.path.getsize(stage.files[0]) if os.path.isfile(stage.files[0]) else None
    return stdin_size


def _advice(stage: k.PipeStage, before: k.PipeStage | None) -> str:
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


class _Arranger:
    def __init__(
        self, stages: list[k.PipeStage], has_inputs: bool, stdin_size: int | None, joins_files: bool
    ) -> None:
        self._stdin_size = None if has_inputs else stdin_size
        self._stages, self._has_inputs, self._joins_files = stages, has_inputs, joins_files
        self._has_few_lines = False
        self._refusals: dict[int, str] = {}  # Why a stage could not go on the round before it.

    def arrangement(self) -> Arrangement:
        first: list[Once] = []
        rounds, placements, at = list[Round](), list[Placement](), 0
        files: Sequence[str] = ()
        ending: Ending = "add"
        while at < len(self._stages):
            builder, stage = self._longest_round(at), self._stages[at]
            if self._is_worth_it(builder, at):
                if not at and (files := stage.files) and isinstance(stage.kind, k.Reads):
                    ending = "require"
                if rounds:
                    rounds[-1].rest.extend(self._stages[at:])
                then = [builder.last_word] if builder.last_word else []
                rounds.append(
                    Round(tuple(builder.stages), then, [], builder.boundaries, builder.ends_in_grep)
                )
                placements += builder.placements
                at += len(builder.placements)
                self._has_few_lines = builder.leaves_few_lines
                continue
            if not at and self._has_inputs:  # A round without commands brings them here.
                rounds.append(Round((Stage(),), [], []))
            advice = _advice(stage, self._stages[at - 1] if at else None)
            (rounds[-1].then if rounds else first).append(
                Once(stage.text, advice, gives_the_status=stage.gives_the_status)
            )
            why = self._refusals.get(at, "there is nothing to gain")
            placements.append(Placement(stage.text, ONCE, why, advice))
            if builder.last_word and len(builder.placements) == 1:
                self._has_few_lines = builder.leaves_few_lines
            at += 1
        return Arrangement(first, rounds, files, ending, placements)

    def _longest_round(self, start: int) -> RoundBuilder:
        size = None if start else _size_for(self._stages[0], self._stdin_size)
        builder = RoundBuilder(self._joins_files, size)
        for at, stage in enumerate(self._stages[start:], start):
            try:
                _check_files(stage, not at, self._joins_files)
                builder.add(stage)
            except NotAdmitted as refusal:
                self._refusals.setdefault(at, str(refusal))
                break
            if builder.last_word:
                break
        return builder

    def _is_worth_it(self, builder: RoundBuilder, start: int) -> bool:
        if builder.has_declared or (builder.sorts and not self._has_few_lines):
            return True
        kinds = [stage.kind for stage in self._stages[start : start + len(builder.placements)]]
        if start or not kinds:  # Filters in mid-stream run side by side in bash as well.
            return False
        unpacks = isinstance(kinds[0], k.Reads) and any(kinds[0].formats)
        if unpacks and len(self._stages[0].files) > 1:
            return True
        return self._has_inputs or any(isinstance(kind, (k.Filters, k.Counts)) for kind in kinds)


def arranged(
    stages: list[k.PipeStage], has_inputs: bool, stdin_size: int | None, joins_files: bool
) -> Arrangement:
    """`has_inputs` says whether -i was given. `joins_files` is True once a first try has found
    that it matters how the files meet, as when one lacks its last newline."""
    if has_inputs and stages[0].files:
        raise UsageError(f"`{printable(stages[0].text, 100)}` names its own input; leave out -i")
    return _Arranger(stages, has_inputs, stdin_size, joins_files).arrangement()
