"""What mr-pipe does with its line: refuses, explains, checks or runs it."""

import contextlib
import shlex
import time
from collections.abc import Sequence

from unixmr.cli.command import print_chunks, say
from unixmr.cli.job_options import check_plan
from unixmr.cli.options import given_options
from unixmr.master.serial import SerialProcesses, SerialStage
from unixmr.plan.job import Job, SerialCommand
from unixmr.plan.parallel_stages import ONCE
from unixmr.plan.pipeline import PlannedLine
from unixmr.runtime.errors import UsageError
from unixmr.runtime.system.disk import write_file
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.system.scratch import JobFolder, own_scratch
from unixmr.runtime.text import printable


def refuse_misfits(line: PlannedLine) -> None:
    job, first = line.job, line.placements[0]
    check_plan(job)
    if job.result_options.replicas and job.plan.last in job.serial:
        raise UsageError("--replicas needs a line with no stage that runs once after the hosts'")
    if job.result_options.incremental and first.where == ONCE:
        raise UsageError(
            f"--incremental has no maps to keep: `{first.text}` runs once, as {first.why}"
        )
    stage = job.plan.first
    if stage.framing.header and (stage.inputs or not stage.mappers or stage.mappers[0].is_known):
        raise UsageError("--header needs a line that starts with mr-map -j auto")
    for option in (
        given_options("skip_header", "sample", "with_filename") if not line.cuts_its_input else ()
    ):
        raise UsageError(f"{option} needs the input to be named with -i, for this line")


def explain(line: PlannedLine) -> None:
    for number, (text, where, why, advice) in enumerate(line.placements, 1):
        lines = [f"{number}. {printable(text)}", f"   runs {where}: {printable(why)}"]
        lines += [f"   {advice_line}" for advice_line in advice.splitlines()]
        print_chunks(f"{text}\n".encode() for text in lines)


def run_in_bash(job: Job, inputs: Sequence[str] = ()) -> int:
    """Runs a line that is a single serial stage directly, since it needs no job.

    `inputs` are small plain files that take the place of stdin.
    """
    [commands], began = job.serial.values(), time.monotonic()
    with contextlib.closing(JobFolder(own_scratch(job.common.scratch))) as scratch:
        if inputs:
            texts = [b"".join(read_file(path)) for path in inputs]
            ended = [text + b"\n" if text[-1:] not in b"\n" else text for text in texts[:-1]]
            write_file(path := scratch.temp.new_path(), [*ended, texts[-1]])
            commands = [SerialCommand(f"cat {shlex.quote(path)}"), *commands]
        stage = SerialStage(
            commands, job.plan, scratch.temp, processes := SerialProcesses(job.cluster_options.nice)
        )
        try:
            stage.start(0, 1)
            stage.wait()
        finally:
            processes.children.end()
    if (seconds := time.monotonic() - began) > 1:
        from unixmr.journal.recorder import shows_a_summary
        from unixmr.journal.summary import advice_on_serial

        advice = "\n  ".join(advice_on_serial(commands, seconds, seconds))
        if advice and shows_a_summary(job.common.verbosity, has_folder=False):
            say(job.program, advice)
    return stage.status
