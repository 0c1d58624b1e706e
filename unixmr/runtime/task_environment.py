"""From a snapshot to the setting in which one host runs its tasks."""

from __future__ import annotations

import os

from unixmr.runtime.folders.template import is_the_same_here
from unixmr.runtime.graph import Plan
from unixmr.runtime.probes import probed, with_a_locale_like_the_masters
from unixmr.runtime.snapshot_spec import SnapshotSpec, Word
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.environment import given_environment, with_locale
from unixmr.runtime.task.command_resolver import AWK_VARIABLE, CommandResolver
from unixmr.runtime.task_spec import Command, RealFolder, TaskSetting, Template

TASK_VARIABLES = ("MR_TASK", "MR_ATTEMPT", "MR_SLOT", "MR_PARTITION", "MR_INPUT_FILE", AWK_VARIABLE)


def variables_for(
    plan: Plan, snapshot: SnapshotSpec, host: str, root: str | None
) -> dict[str, str]:
    """`root` is where the job's files lie on a host other than the master."""
    values, names = dict(snapshot.variables.values), {file.name for file in snapshot.files}
    for name, path in values.items():
        if root and path in names and not is_the_same_here(snapshot, root, path):
            values[name] = root + path
    variables = given_environment()
    if plan.locale is not None:
        variables = with_locale(variables, plan.locale)
    # Do not inherit task variables, which are set if another job's task has started this job.
    variables = {n: value for n, value in (variables | values).items() if n not in TASK_VARIABLES}
    variables |= {"MR_HOST": host} | plan.variables
    return with_a_locale_like_the_masters(variables, snapshot.has_locale) if root else variables


def _commands(resolver: CommandResolver, snapshot: SnapshotSpec) -> dict[str, Command]:
    return {line: resolver.command(stages) for line, stages in snapshot.lines.items()}


def setting_on_a_host(
    plan: Plan,
    snapshot: SnapshotSpec,
    template: Template,
    variables: dict[str, str],
    temp: TempFolder,
) -> TaskSetting:
    def stays(word: Word) -> bool:
        return bool(word.unless_here) and is_the_same_here(
            snapshot, template.root, word.unless_here
        )

    folder = os.path.normpath(template.root + snapshot.folder)
    variables, unfit = probed(snapshot.probes, variables, temp)
    commands = _commands(
        CommandResolver(folder, variables, temp, stays, is_hadoop=bool(plan.hadoop)), snapshot
    )
    setting = TaskSetting(plan, folder, variables, commands, template=template, unfit=unfit)
    return setting._replace(named_input=snapshot.named_input)


def setting_on_the_master(
    plan: Plan,
    snapshot: SnapshotSpec,
    template: Template,
    variables: dict[str, str],
    temp: TempFolder,
) -> TaskSetting:
    def stays(word: Word) -> bool:
        """Scripts are run from the snapshot. Other outside paths stay, as they may be locks."""
        return bool(word.unless_here) and word.role not in ("program", "wrapped", "script")

    folder = os.path.normpath(template.root + snapshot.folder)
    commands = _commands(CommandResolver(folder, variables, temp, stays, snapshot.folder), snapshot)
    has_all_files = all(file.name == file.source for file in snapshot.files)
    in_place = CommandResolver(snapshot.folder, variables, temp, lambda _: True)
    real_commands = _commands(in_place, snapshot) if has_all_files else commands
    real = RealFolder(real_commands, has_all_files, snapshot.has_output_folder)
    setting = TaskSetting(plan, folder, variables, commands, template=template._replace(real=real))
    return setting._replace(named_input=snapshot.named_input)
