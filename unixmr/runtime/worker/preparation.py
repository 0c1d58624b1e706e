"""Brings a snapshot's files to a worker, and runs its --setup."""

from __future__ import annotations

import contextlib
import os
import shutil

from unixmr.runtime.errors import Error
from unixmr.runtime.file_access_watcher.preload import find_watcher
from unixmr.runtime.folders.template import lay_out, template_at
from unixmr.runtime.graph import Plan
from unixmr.runtime.net.exchange import Exchange
from unixmr.runtime.protocol import MASTER, GetFiles
from unixmr.runtime.snapshot_spec import SnapshotFile, SnapshotSpec
from unixmr.runtime.task_environment import setting_on_a_host, setting_on_the_master, variables_for
from unixmr.runtime.task_result import Failure, SetupInfo
from unixmr.runtime.task_spec import TaskSetting
from unixmr.runtime.text import quoted
from unixmr.runtime.worker.attempt import HostAttempt
from unixmr.runtime.worker.session import Session


def setting_for(
    plan: Plan, snapshot: SnapshotSpec, session: Session, on_master: bool, setup: str | None
) -> TaskSetting:
    # Hadoop gives tasks the job's files and nothing else, on any machine.
    sees_real_folder = on_master and not plan.hadoop
    has_unknown_commands = not all(hints.is_known for hints in snapshot.hints.values())
    if setup or has_unknown_commands:
        session.allow_programs()
    temp = session.for_tasks.temp
    root = os.path.realpath(temp.new_folder())
    _fetch_files(snapshot, root, session, sees_real_folder)
    variables = variables_for(plan, snapshot, session.host, None if on_master else root)
    if setup:  # On the master, --setup runs in the user's folder, and its files stay there.
        folder = snapshot.folder if on_master else os.path.normpath(root + snapshot.folder)
        before = [_version_of(file.source) for file in snapshot.files]
        kept = [
            name for name in {*snapshot.variables.values, *plan.variables} if name.isidentifier()
        ]
        variables = _set_up(
            session, TaskSetting(plan, folder, variables, {}), setup, not on_master, kept
        )
        if on_master:
            files = [
                file if _version_of(file.source) in (version, None) else _copied_again(file, root)
                for file, version in zip(snapshot.files, before)
            ]
            snapshot = snapshot._replace(files=files)
    watcher = tmpdirs = ""
    if has_unknown_commands:
        watcher = find_watcher(session.folder_for_the_watcher)
        if "TMPDIR" not in {*plan.variables, *snapshot.variables.values}:
            tmpdirs = session.folder_for_tmpdirs()
    template = template_at(root, snapshot, watcher, os.path.realpath(tmpdirs) if tmpdirs else "")
    make = setting_on_the_master if sees_real_folder else setting_on_a_host
    setting = make(
        plan, snapshot._replace(probes=[]) if on_master else snapshot, template, variables, temp
    )
    _require_runnable(setting)
    return setting


def _require_runnable(setting: TaskSetting) -> None:
    for program in (
        step.argv[0] for command in setting.commands.values() for step in command.steps
    ):
        path = os.path.join(setting.folder, program)
        is_ours = program.startswith(".") and os.path.isfile(path)
        if is_ours and os.stat(path).st_mode & 0o100 and not os.access(path, os.X_OK):
            raise Error(
                f"{quoted(program)} cannot run, as its scratch, /tmp and home are all noexec;"
                " name another folder with scratch="
            )


def _version_of(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        return (info := os.stat(path)).st_size, info.st_mtime_ns
    return None


def _copied_again(file: SnapshotFile, root: str) -> SnapshotFile:
    """Updates the snapshot's copy of a file that --setup has just changed."""
    if not file.is_shared:
        shutil.copy2(file.source, root + file.name)
    info = os.stat(file.source)
    return file._replace(size=info.st_size, mtime=info.st_mtime_ns)


def _fetch_files(snapshot: SnapshotSpec, root: str, session: Session, on_master: bool) -> None:
    def receive(exchange: Exchange) -> None:
        exchange.send(GetFiles(with_shared=not on_master))
        lay_out(snapshot, root, lambda _: exchange.receive_body(), on_master)

    if snapshot.files:
        session.network.call(MASTER, receive, size=0)
    else:
        lay_out(snapshot, root, lambda _: [], on_master)


def _set_up(
    session: Session, setting: TaskSetting, script: str, as_login: bool, kept: list[str]
) -> dict[str, str]:
    with HostAttempt(session) as attempt:
        outcome = attempt.set_up(setting, script, as_login, kept).outcome
    if isinstance(outcome, Failure):
        raise Error("\n".join([outcome.message, *outcome.stderr_lines()]))
    assert isinstance(outcome, SetupInfo)
    return outcome.variables
