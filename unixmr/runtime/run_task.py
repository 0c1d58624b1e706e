"""From a TaskSpec to its TaskResult, in the same way for a worker and for Spark."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from unixmr.runtime.errors import ON_WARNING, Error
from unixmr.runtime.execution import Execution
from unixmr.runtime.folders.workspace import FolderChoice, WorkDir, Workspace
from unixmr.runtime.sources.file_list_detection import are_file_names
from unixmr.runtime.sources.input_ranges import CommandOutput, UrlRange, decode
from unixmr.runtime.sources.verified_reading import PieceReader
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.resources import lower_priority
from unixmr.runtime.task_result import Failure, TaskResult
from unixmr.runtime.task_spec import FromPieces, TaskSpec


def workspace_for(spec: TaskSpec) -> Workspace | None:
    template = spec.setting.template
    return Workspace(template, spec.own_folder) if template else None


def _names_files(spec: TaskSpec, folder: str) -> bool:
    source, framing = spec.input, spec.setting.plan.stages[spec.task.stage].framing
    if not isinstance(source, FromPieces) or framing.whole_files:
        return False
    piece = source.pieces[0]
    if isinstance(piece.content, (CommandOutput, UrlRange)):  # A look would cost a second reading.
        return False
    ON_WARNING.set(lambda _: None)  # The task reads these bytes again, and warns then.
    with contextlib.suppress(Error, OSError), PieceReader(piece) as reader:
        return are_file_names(next(filter(None, decode(reader, piece, framing)), b""), folder)
    return False


def execute(
    spec: TaskSpec,
    workspace: Workspace | None = None,
    children: Children | None = None,
    on_start: Callable[[Execution], None] = lambda _: None,
) -> TaskResult:
    """`on_start` gets each execution of the task. There are several if it has to change folders."""
    executions: list[Execution] = []

    def run(work_dir: WorkDir) -> TaskResult:
        executions.append(execution := Execution(spec, work_dir, is_a_rerun=bool(executions)))
        on_start(execution)
        return execution.run()

    if spec.setting.nice:
        lower_priority()
    children, workspace = children or Children(), workspace or workspace_for(spec)
    if why := spec.setting.unfit.get(spec.task.stage):
        return TaskResult(Failure(why, "fatal"))
    if not workspace:
        return run(WorkDir(spec.setting, children))
    template = workspace.template
    may_act = template.real and not all(hints.is_known for hints in template.hints.values())
    try:
        names_files = bool(may_act) and _names_files(spec, template.folder)
        result = FolderChoice(workspace, spec, children).run(run, names_files)
    except Exception as error:
        return TaskResult(Failure.of(error))
    executions[-1].release_stderr()
    return result
