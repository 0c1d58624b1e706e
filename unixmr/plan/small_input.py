"""Leaves a line to bash where its input is too small to pay for the start of a job."""

import contextlib
import os
import re
import stat

from unixmr.plan.job import SMALL_INPUT, Job, SerialCommand, stage_inputs
from unixmr.plan.operand_files import MANY_FILES, format_of_file
from unixmr.plan.pipeline import PlannedLine
from unixmr.runtime.sources.formats import codec_by_ending
from unixmr.shell.command_lines import split_pipeline


def small_input_of(line: PlannedLine) -> list[str] | None:
    """The files of -i (perhaps none) if the input is small enough for bash, and else None."""
    job = line.job
    if any(re.match(r"(\w+=C +)*mr-", placement.text) for placement in line.placements):
        # mr- commands ask for parallelism at any size, and bash may not have them on its PATH.
        return None
    if any(stage.kind == "map" and stage.inputs for stage in job.plan.stages.values()):
        return None  # A command of the user's may print any amount.
    names = [name for listed in stage_inputs(job).values() for name in listed]
    files = [0 if name == "-" else name for name in names]
    with contextlib.suppress(OSError):
        infos = list(map(os.stat, files)) if len(files) <= MANY_FILES else []
        are_plain = all(stat.S_ISREG(info.st_mode) for info in infos) and not any(
            map(format_of_file, set(names) - {"-"})
        )
        if infos and are_plain and sum(info.st_size for info in infos) <= SMALL_INPUT:
            inputs = [] if job.reads_stdin_alone else list(job.common.inputs)
            return None if "-" in inputs or any(map(codec_by_ending, names)) else inputs
    return None


def as_one_serial_stage(line: str, job: Job) -> Job:
    commands = [SerialCommand(text) for text in split_pipeline(line)]
    commands[-1] = commands[-1]._replace(gives_the_status=True)
    return job._replace(serial={"serial": commands})
