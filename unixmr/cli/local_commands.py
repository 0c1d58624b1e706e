"""A plan's commands as the small commands run them: in the current folder, with our stderr."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from unixmr.cli.options import Options, access_from, check_built_ins, temp_from
from unixmr.runtime.errors import Error
from unixmr.runtime.execution import context_for, hooks_for
from unixmr.runtime.graph import Plan, TaskId
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.environment import given_environment
from unixmr.runtime.system.resources import usable_cores
from unixmr.runtime.task.command_resolver import CommandResolver
from unixmr.runtime.task.setup_script import not_found_here
from unixmr.runtime.task.stage_runner import StageRunner
from unixmr.runtime.task_spec import TaskSetting
from unixmr.shell.command_lines import parse


class LocalCommands(NamedTuple):
    setting: TaskSetting
    children: Children
    runner: StageRunner


@contextlib.contextmanager
def running_here(plan: Plan, stage: str, temp: TempFolder) -> Iterator[LocalCommands]:
    """Keeps task variables such as MR_HOST from our environment, so that tasks can be replayed."""
    check_built_ins(plan)
    variables = {"MR_HOST": ":", **given_environment()}
    resolver = CommandResolver(os.getcwd(), variables, temp)
    commands = {line: resolver.command(parse(line)) for line in plan.lines}
    setting = TaskSetting(plan, os.getcwd(), variables, commands, keeps_stderr=False)
    for program in (
        program for command in setting.commands.values() for program in command.missing
    ):
        raise Error(not_found_here(program))
    children = Children()
    context = context_for(setting, TaskId(stage, 0), 1, None, children)
    with children.ending_on_failure():
        yield LocalCommands(
            setting,
            children,
            StageRunner(setting, TaskId(stage, 0), context, temp, hooks_for(plan)),
        )


def run_side_by_side(plan: Plan, program: str, options: Options, stdout: int = 1) -> None:
    """Implements -j by running the plan as a job on this machine, with one attempt per task."""
    from unixmr.master.job_lifecycle import run_job
    from unixmr.plan.job import ClusterOptions, CommonOptions, Job

    check_built_ins(plan)
    temp_from(options)  # This is called only to refuse a scratch folder that does not exist.
    given = {name: value for name, value in given_environment().items() if name.startswith("MR_")}
    common = CommonOptions(
        options.get("inputs") or ("-",), scratch=options["scratch"], attempts=1, verbosity=-1
    )
    access = access_from(options)
    cluster_options = ClusterOptions(
        slots=options["jobs"] or usable_cores(),
        no_backup_tasks=True,
        ssh_config=access.ssh_config,
        rsh=access.rsh,
    )
    plan = plan._replace(variables=given)
    run_job(
        Job(plan, common, cluster_options=cluster_options, program=program, is_a_filter=True),
        stdout,
    )
