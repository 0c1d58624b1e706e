"""Runs the tasks of mr-map -j and mr-reduce -j, each in a folder as mr-master would choose it."""

import os
import queue
import time

from unixmr.cli.command import say
from unixmr.cli.here import Here
from unixmr.outputs.side_outputs import Harvest
from unixmr.plan.job import Job
from unixmr.plan.sealing.snapshot import take_snapshot
from unixmr.runtime.execute import execute
from unixmr.runtime.folders.collisions import Collisions
from unixmr.runtime.folders.template import lay_out, template_at
from unixmr.runtime.folders.workspace import Workspace
from unixmr.runtime.outcomes import Failure, SideOutputs, TaskResult, bundle_of
from unixmr.runtime.settings import setting_on_the_master
from unixmr.runtime.specs import FromPieces, FromSorted, TaskId, TaskSpec, ToFile
from unixmr.runtime.system.disk import remove, unique_name
from unixmr.runtime.watcher.preload import find_watcher


class SideBySide:
    """Any thread may call `run`."""

    def __init__(self, here: Here, stage: int, program: str) -> None:
        plan = here.setting.plan._replace(stages=here.setting.plan.stages[: stage + 1])
        self._stage, self._program = stage, program
        self._temp, self._children = here.runner.temp, here.children
        snapshot = take_snapshot(Job(plan), [], stays_here=True)
        seal, root = snapshot.seal, os.path.realpath(self._temp.new_folder())
        lay_out(seal, root, snapshot.read, on_master=True)
        watcher = "" if seal.hints[stage].is_known else find_watcher(lambda: self._temp)
        self._template = template_at(root, seal, watcher, os.path.dirname(root))
        setting = setting_on_the_master(
            plan, seal, self._template, here.setting.variables, self._temp
        )
        self._setting = setting._replace(keeps_stderr=False, named_input="")
        self._idle: queue.SimpleQueue[Workspace] = queue.SimpleQueue()
        self._collisions = Collisions()
        self._left: dict[TaskId, tuple[SideOutputs, str]] = {}

    def _workspace(self) -> Workspace:
        assert self._setting.template
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return Workspace(self._setting.template, self._temp.new_path())

    def run(self, place: int, source: FromPieces | FromSorted, output: str) -> TaskResult:
        task, temp, workspace = (
            TaskId(self._stage, place),
            self._temp.new_folder(),
            self._workspace(),
        )
        spec = TaskSpec(self._setting, task, 1, 0, source, ToFile(output, False), temp)
        began = time.monotonic()
        result = self._collisions.checked(task, began, execute(spec, workspace, self._children))
        remove(temp)
        if isinstance(result.outcome, Failure):
            raise result.outcome.as_error()
        self._idle.put(workspace)
        if result.left:
            self._left[task] = result.left, bundle_of(temp)
        return result

    def put_files_in_place(self) -> None:
        """Once all tasks have succeeded."""
        if line := Harvest(self._left).put_in_place(unique_name()):
            say(self._program, line)
