"""Chooses the folder in which a task's commands run, and runs them again if it proves wrong.

On the master, commands see the real folder as the pipeline does. But tasks run side by side and
more than once, so they must not write there. There are three places:

    protected   the real folder, while the watcher stops any process that is about to write in it
    own         a folder for the attempt, into which is copied what it turns out to need
    real        the real folder as it is, for a task that is meant to act on it

Other hosts have only own folders.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

from unixmr.runtime.errors import DataError
from unixmr.runtime.file_access_watcher.log import MISSED, READ, Log
from unixmr.runtime.file_access_watcher.preload import can_watch, watching
from unixmr.runtime.folders.accesses import AccessSummary, add_hints
from unixmr.runtime.folders.attempt_folder import AttemptFolder, changed_since_the_start
from unixmr.runtime.folders.on_demand_copy import (
    BEARABLE,
    FAIR,
    QUICK,
    MissingPaths,
    OnDemandCopier,
    within,
)
from unixmr.runtime.snapshot_spec import SnapshotFile
from unixmr.runtime.sources.input_ranges import FileRange, Spooled
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.disk import TempFolder, is_under, remove, unique_name
from unixmr.runtime.system.threads import start_thread
from unixmr.runtime.task.command_resolver import is_script
from unixmr.runtime.task_result import Accesses, Failure, TaskResult
from unixmr.runtime.task_spec import FromPieces, TaskSetting, TaskSpec, Template, ToFile, ToRun
from unixmr.runtime.text import quoted

Where = Literal["protected", "own", "real"]

FIRST_LOOK, SLOWEST_LOOK = 0.005, 0.2  # Seconds between looks at the log.
GRACE = 0.3  # Seconds for which a run that lacks a file goes on, to show what else it lacks.
MOST_RERUNS = 2  # After so many reruns in an own folder, use the real one if possible.


class WorkDir(NamedTuple):
    """The folder and surroundings of one run of a task's commands."""

    setting: TaskSetting
    children: Children
    own: AttemptFolder | None = None
    log: Log | None = None


def _size_and_time(path: str) -> tuple[int, int] | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_size, info.st_mtime_ns


def _has_changed(file: SnapshotFile) -> bool:
    return _size_and_time(file.source) != (file.size, file.mtime)


@contextlib.contextmanager
def _stopping_if(is_in_vain: Callable[[], bool], children: Children, log: Log) -> Iterator[None]:
    is_over = threading.Event()

    def look() -> None:
        pause = FIRST_LOOK
        while not is_over.wait(pause):
            pause = min(2 * pause, SLOWEST_LOOK)
            if is_in_vain():
                children.end()
                return log.release_stopped()

    thread = start_thread(look)
    try:
        yield
    finally:
        is_over.set()
        thread.join()


class Workspace:
    """Serves one task at a time, and reuses its own folder from task to task."""

    def __init__(self, template: Template, root: str) -> None:
        self.template, self._root = template, root
        self._own: tuple[AttemptFolder, OnDemandCopier] | None = None
        self.prepared: set[str] = set()  # The stages whose hinted files have been copied in.

    def own(self) -> tuple[AttemptFolder, OnDemandCopier]:
        if not self._own:
            folder = AttemptFolder(self.template, self._root)
            self._own = folder, OnDemandCopier(self.template, folder)
        return self._own

    # What one task has learned is left in a file, for the job's other tasks on this machine.

    def _marker(self, fact: str) -> str:
        return f"{self.template.root}-{fact}"

    def remember(self, fact: str) -> None:
        open(self._marker(fact), "ab").close()

    def knows(self, fact: str) -> bool:
        return os.path.exists(self._marker(fact))


class FolderChoice:
    """Runs one attempt."""

    def __init__(self, workspace: Workspace, spec: TaskSpec, children: Children) -> None:
        self._workspace, self._spec, self._children = workspace, spec, children
        self._template = template = workspace.template
        self._real, self._stage = template.real, spec.task.stage
        self._hints = template.hints[self._stage]
        self._is_watched = bool(template.watcher) and not self._hints.is_known
        leaves_results = isinstance(spec.output, (ToRun, ToFile)) and not spec.is_trial
        self._may_act = leaves_results and not spec.setting.plan.first.framing.sample
        self._reruns = 0
        self._has_whole_folder = False  # Whether the own folder has all that the real one has.
        self._temp = os.path.join(template.temp, unique_name()[:6]) if template.temp else ""
        self._from_temp: set[str] = set()  # The names to link from the job's original TMPDIR.

    def run(self, work: Callable[[WorkDir], TaskResult], input_names_files: bool) -> TaskResult:
        where: Where | None = self._first_choice(input_names_files)
        while where:
            with contextlib.closing(Log(TempFolder(self._spec.temp).new_path())) as log:
                result, where = self._run_in(where, work, log)
            self._reruns += 1
        if self._temp and (isinstance(result.outcome, Failure) or not self._may_act):
            remove(self._temp)
        with contextlib.suppress(OSError):  # A TMPDIR that is not empty stays until the job ends.
            os.rmdir(self._temp)
        if result.side_outputs and os.path.isdir(self._temp):
            # Do not apply its removals to the real folder: a file may only have moved to TMPDIR.
            result = result._replace(side_outputs=result.side_outputs._replace(removed=()))
        return result

    # Choosing

    def _can_protect(self) -> bool:
        real, knows = self._real, self._workspace.knows
        if not real or not real.has_all_files or knows(f"own-{self._stage}"):
            return False
        return self._hints.is_known or not self._expects_blind()

    def _first_choice(self, input_names_files: bool) -> Where:
        real, workspace = self._real, self._workspace
        if not real:
            return "own"
        if input_names_files:
            workspace.remember("names")
        is_meant = workspace.knows("names") or workspace.knows(f"real-{self._stage}")
        if is_meant and self._may_act and real.has_all_files and not self._hints.is_known:
            return "real"
        return "protected" if self._can_protect() and not self._hints.may_write else "own"

    def _may_move(self) -> bool:
        """Whether the task may write in the real folder, which is safe for a stage's only task."""
        real = self._real
        is_usable = real and real.has_all_files and not real.has_output_folder
        return bool(is_usable and self._spec.is_alone and self._may_act)

    # One run

    def _programs(self, setting: TaskSetting) -> Iterator[str]:
        """The programs that we start directly. The watcher does not log those starts."""
        for line in setting.plan.lines_of(self._stage):
            for name in (step.argv[0] for step in setting.commands[line].steps):
                found = (
                    name if "/" in name else shutil.which(name, path=setting.variables.get("PATH"))
                )
                yield from [os.path.join(setting.folder, found)] if found else ()

    def _starts_unwatchable(self) -> bool:
        programs = self._programs(self._setting_in(None))
        return not all(can_watch(self._template.watcher, program) for program in programs)

    def _setting_in(self, own: AttemptFolder | None) -> TaskSetting:
        setting, real = self._spec.setting, self._real
        if own:
            return setting._replace(
                folder=own.path, variables=setting.variables | {"PWD": own.path}
            )
        if real:
            return setting._replace(folder=self._template.folder, commands=real.commands)
        return setting

    def _work_dir(self, where: Where, log: Log) -> WorkDir:
        own = self._prepared_folder() if where == "own" else None
        setting, added = self._setting_in(own), {}
        if self._temp and not self._hints.is_known:
            self._make_temp()
            added["TMPDIR"] = self._temp
        if self._is_watched:
            protected = self._template.folder if where == "protected" else ""
            added |= watching(setting.variables, self._template.watcher, log.path, protected)
        for program in self._programs(setting):
            log.add(READ if os.path.exists(program) else MISSED, program)
            log.is_blind |= not self._is_watched or not can_watch(self._template.watcher, program)
        if log.is_blind:
            add_hints(log, self._hints, setting.folder, setting.variables)
        log.began = time.time_ns()
        setting = setting._replace(variables=setting.variables | added)
        return WorkDir(setting, self._children.branch(), own, log)

    def _run_in(
        self, where: Where, work: Callable[[WorkDir], TaskResult], log: Log
    ) -> tuple[TaskResult, Where | None]:
        """Returns the result, and where to run again, which is None if the result is valid."""
        if where == "protected" and self._has_snapshot_changed():
            where = "own"  # The own folder has the files as they were when the job began.
        for file in self._template.files if where == "real" else ():
            if is_script(file.source) and _has_changed(file):
                raise changed_since_the_start(file.source)
        expects_blind = self._expects_blind()
        work_dir, lacks, deadline = self._work_dir(where, log), MissingPaths(), 0.0
        was_blind = log.is_blind

        def is_surprised() -> bool:
            """Whether a program proved unwatchable, and the folder was not filled for that."""
            return bool(work_dir.own and self._real) and log.is_blind and not expects_blind

        def is_in_vain() -> bool:
            nonlocal deadline
            log.update()
            if work_dir.own and self._real and not self._hints.is_known:
                self._workspace.own()[1].update(lacks, log)
            if lacks and not deadline:
                deadline = time.monotonic() + GRACE * 4**self._reruns
            return log.was_stopped or is_surprised() or 0 < deadline < time.monotonic()

        with contextlib.ExitStack() as stack:
            if self._is_watched and self._real and where != "real":
                stack.enter_context(_stopping_if(is_in_vain, work_dir.children, log))
            result = work(work_dir)
        is_in_vain()
        if log.is_blind and not expects_blind and self._real:
            self._workspace.remember(f"blind-{self._stage}")
        if where == "protected" and (log.was_stopped or self._has_snapshot_changed()):
            self._workspace.remember(f"own-{self._stage}")
            return result, "own"
        if lacks:
            return result, self._supply(lacks)
        if is_surprised() or self._finds_more_in_temp(log):
            return result, where
        if work_dir.own and log.is_blind and self._must_see_more(work_dir.own, result):
            return result, "real"
        if log.is_blind and not was_blind:
            add_hints(log, self._hints, work_dir.setting.folder, work_dir.setting.variables)
        return self._reviewed(result, work_dir, where, log), None

    def _has_snapshot_changed(self) -> bool:
        return any(map(_has_changed, self._template.files))

    def _expects_blind(self) -> bool:
        is_seen = bool(self._real) and self._workspace.knows(f"blind-{self._stage}")
        return not self._is_watched or is_seen or self._starts_unwatchable()

    # The own folder

    def _prepared_folder(self) -> AttemptFolder:
        folder, copier = self._workspace.own()
        if self._real and self._stage not in self._workspace.prepared:
            self._workspace.prepared.add(self._stage)
            for pattern in [*self._hints.read, *self._hints.globs]:
                copier.copy(within(copier.matches([pattern]), QUICK) or ())
            copier.copy(filter(copier.is_small, copier.matches(self._hints.appended)))
            for beside in {os.path.dirname(n) for n in folder.entries if n.endswith(".py")}:
                copier.copy(within(copier.lacking_modules(beside), QUICK) or ())
        if self._real and self._expects_blind():
            self._copy_for_the_blind()
        folder.refresh()
        return folder

    def _copy_for_the_blind(self) -> None:
        """With no watcher to report missing files, copies all that is hinted or cheap to copy."""
        copier, top = self._workspace.own()[1], self._template.folder
        copier.copy(file.name for file in self._template.files)
        if not self._hints.is_known:
            copier.copy(copier.matches([*self._hints.read, *self._hints.globs]))
            if (names := within(copier.lacking_in(top, is_deep=True), QUICK)) is not None:
                copier.copy(names)
                copier.mark_complete(top, is_deep=True)
                self._has_whole_folder = True

    def _must_see_more(self, own: AttemptFolder, result: TaskResult) -> bool:
        """Whether an unwatched run may have lacked a file, and may rerun in the real folder."""
        real = self._real
        if not real or not real.has_all_files or not self._may_act or self._hints.is_known:
            return False
        has_failed = isinstance(result.outcome, Failure)
        if self._has_whole_folder and not has_failed:
            return False
        was_written = own.was_written() or bool(result.side_outputs)
        if not was_written and not has_failed:
            self._workspace.remember(f"real-{self._stage}")
        is_harmless = not was_written and not (has_failed and self._hints.may_write)
        return is_harmless or (self._may_move() and not self._has_whole_folder)

    def _supply(self, lacks: MissingPaths) -> Where:
        """Returns where to run again. If that is the own folder, first copies what was missing."""
        copier, top = self._workspace.own()[1], self._template.folder
        is_deep = {folder: bool(self._reruns) and folder != top for folder in lacks.listed}
        is_deep |= dict.fromkeys(lacks.moved, True)
        below = (copier.lacking_in(*item) for item in is_deep.items())
        names = within(chain(sorted(lacks.paths), *below), FAIR)
        if names is None or self._reruns >= MOST_RERUNS:
            if self._can_protect():
                return "protected"
            if self._may_move():
                return "real"
        copier.copy(sorted(lacks.paths) if names is None else names)
        for folder, deep in is_deep.items():
            if names is None:
                copier.copy(self._large_listing(folder, deep))
            copier.mark_complete(folder, deep)
        # Copy whole folders now, or a script that stops at a missing file would run once for each.
        for folder in set(map(os.path.dirname, lacks.paths)) if self._reruns >= MOST_RERUNS else ():
            copier.copy(
                within(copier.lacking_in(folder), QUICK if folder == top else BEARABLE) or ()
            )
        return "own"

    def _large_listing(self, folder: str, is_deep: bool) -> list[str]:
        copier = self._workspace.own()[1]
        names = copier.lacking_in(folder, is_deep)
        if folder == self._template.folder and self._hints.globs:
            names = copier.matches(self._hints.globs)  # Copy only what the scripts' globs match.
        if (taken := within(names, BEARABLE)) is None:
            raise DataError(
                f"a task that writes files lists {quoted(folder)}, which is too large to copy for"
                " it; name that folder by its absolute path"
            )
        return taken

    # TMPDIR

    def _given_temp(self) -> str:
        return self._spec.setting.variables.get("TMPDIR", "")

    def _make_temp(self) -> None:
        remove(self._temp)
        os.mkdir(self._temp, 0o700)
        for name in self._from_temp:
            source, target = os.path.join(self._given_temp(), name), os.path.join(self._temp, name)
            os.symlink(source, target)

    def _finds_more_in_temp(self, log: Log) -> bool:
        """Whether the run missed a file that the user or --setup put into the original TMPDIR."""
        if not self._temp or not self._given_temp():
            return False
        missed = (path for path, how in log.uses() if how == MISSED and is_under(path, self._temp))
        names = {os.path.relpath(path, self._temp).partition("/")[0] for path in missed}
        found = {name for name in names if os.path.exists(os.path.join(self._given_temp(), name))}
        is_new, self._from_temp = not found <= self._from_temp, self._from_temp | found
        return is_new

    # The result

    def _reviewed(
        self, result: TaskResult, work_dir: WorkDir, where: Where, log: Log
    ) -> TaskResult:
        source, template = self._spec.input, self._template
        contents = (p.content for p in source.pieces) if isinstance(source, FromPieces) else ()
        inputs = {content.path for content in contents if isinstance(content, (FileRange, Spooled))}
        review = AccessSummary(log, template, work_dir.own, work_dir.setting.variables, inputs)
        is_compared = not self._real and not self._spec.setting.plan.hadoop
        accesses = review.of_a_host() if is_compared else Accesses()
        accesses = accesses._replace(
            is_blind=is_compared and log.is_blind and not self._hints.is_known
        )
        if self._is_watched:
            accesses = accesses._replace(
                truncated=review.truncated(where == "real"),
                looked_for=review.looked_for()
                if self._spec.setting.plan.stages[self._stage].inputs
                else [],
            )
        if isinstance(failure := result.outcome, Failure):
            has_changed_files = where == "real" and review.has_changed_files()
            result = result._replace(outcome=failure._replace(has_changed_files=has_changed_files))
        elif template.notes_versions:
            copied = self._workspace.own()[1].versions if work_dir.own else {}
            dependencies = review.dependencies(copied)
            accesses = accesses._replace(dependencies=dependencies)
        return result._replace(accesses=accesses)
