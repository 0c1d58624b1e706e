"""A plan's commands as the small commands run them: in the current folder, with our stderr."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from unixmr.cli.options import check_built_ins
from unixmr.plan.lines import parse
from unixmr.runtime.errors import Error
from unixmr.runtime.execution import context_for, dialect_of
from unixmr.runtime.specs import Plan, Setting, TaskId
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.environment import given_environment
from unixmr.runtime.task.runner import Runner
from unixmr.runtime.task.scripts import Resolver
from unixmr.runtime.task.setting import not_found_here


class Here(NamedTuple):
    setting: Setting
    children: Children
    runner: Runner


@contextlib.contextmanager
def running_here(plan: Plan, stage: int, temp: TempFolder) -> Iterator[Here]:
    """Task variables that the caller has set are kept, so that any task can be replayed."""
    check_built_ins(plan)
    variables = {"MR_HOST": ":", **given_environment()}
    resolver = Resolver(os.getcwd(), variables, temp)
    commands = {line: resolver.command(parse(line)) for line in plan.lines}
    setting = Setting(plan, os.getcwd(), variables, commands, keeps_stderr=False)
    for program in (
        program for command in setting.commands.values() for program in command.missing
    ):
        raise Error(not_found_here(program))
    children = Children()
    context = context_for(setting, TaskId(stage, 0), 1, None, children)
    with children.ending_on_failure():
        yield Here(setting, children, Runner(setting, stage, context, temp, dialect_of(plan)))
