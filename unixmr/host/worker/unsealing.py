"""From a sealed job to the setting in which this host runs its tasks."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil

from unixmr.host.commands.setting import variables_for, with_commands
from unixmr.host.commands.template import lay_out, link_the_rest, template_at
from unixmr.host.errors import Error
from unixmr.host.inputs.stamps import state_of
from unixmr.host.keeping import Keeping
from unixmr.host.outcomes import Failure, SetupInfo
from unixmr.host.protocol import MASTER, GetFiles
from unixmr.host.seal import Seal, SealedFile
from unixmr.host.specs import Plan, Setting
from unixmr.host.text import quoted
from unixmr.host.wire.exchange import Exchange
from unixmr.host.worker.attempt import HostAttempt
from unixmr.host.worker.session import Session


def setting_for(
    plan: Plan, seal: Seal, session: Session, on_master: bool, setup: str | None
) -> Setting:
    sees_the_rest = on_master and not plan.hadoop
    root, folder = "", seal.folder
    if seal.files or not (seal.writes_nothing and sees_the_rest):
        if setup or any(file.mode & 0o111 for file in seal.files):
            session.allow_programs()
        root = session.for_tasks.temp.new_folder()
        folder = os.path.normpath(root + seal.folder)
        _fetch_files(seal, root, session, on_master)
    variables = variables_for(plan, seal.variables, session.host, root)
    setting = Setting(plan, folder, variables, {}, named_input=seal.named_input)
    if setup:  # On the master, what it makes stays in the user's folder.
        first = setting._replace(folder=seal.folder if on_master else folder)
        before = [_version_of(file.source) for file in seal.files]
        variables = _set_up(session, first, setup, as_login=not on_master)
        if on_master:
            files = [
                file if _version_of(file.source) in (version, None) else _sealed_again(file, root)
                for file, version in zip(seal.files, before)
            ]
            seal = seal._replace(files=files)
    if root:
        link_the_rest(seal, root, sees_the_rest)
        variables = {**variables, "PWD": folder}
    template = None if seal.writes_nothing else template_at(root, seal, on_master)
    setting = setting._replace(
        variables=variables, template=template, may_count_lines=seal.may_count_lines
    )
    setting = with_commands(setting, session.for_tasks.temp, seal.lines)
    for program in (step.argv[0] for own in setting.commands.values() for step in own.steps):
        path = os.path.join(folder, program)
        is_ours = root and program.startswith(".") and os.path.isfile(path)
        if is_ours and os.stat(path).st_mode & 0o100 and not os.access(path, os.X_OK):
            raise Error(
                f"{quoted(program)} cannot run, as its scratch, /tmp and home are all noexec;"
                " name another folder with scratch="
            )
    return setting


def _version_of(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        return (info := os.stat(path)).st_size, info.st_mtime_ns
    return None


def _sealed_again(file: SealedFile, root: str) -> SealedFile:
    """One that --setup has just made anew."""
    if not file.is_shared:
        shutil.copy2(file.source, root + file.name)
    info = os.stat(file.source)
    return file._replace(size=info.st_size, mtime=info.st_mtime_ns)


def own_part_of(keeping: Keeping, setting: Setting, seal: Seal) -> list[str]:
    """All that decides a map's result here, and that the master cannot know."""
    root = setting.folder.removesuffix(seal.folder.rstrip("/"))
    sealed = {root + file.name: file for file in seal.files}
    paths = {
        path
        for path, file in sealed.items()
        if file.name in keeping.sealed_files and (_version_of(path) or (0, 0))[1] != file.mtime
    }
    for pattern in map(os.path.expanduser, keeping.patterns):
        matches = glob.glob(os.path.join(glob.escape(setting.folder), pattern))
        paths |= set(map(os.path.normpath, matches)) - sealed.keys()
    search_path = setting.variables.get("PATH")
    paths.update(filter(None, (shutil.which(name, path=search_path) for name in keeping.programs)))
    values = [setting.variables.get(name, "").removeprefix(root) for name in keeping.variables]
    # By name, without the root, which is new with each job.
    states = {path.removeprefix(root): state for path in paths if (state := state_of(path))}
    return values + [f"{name} {state}" for name, state in sorted(states.items())]


def _fetch_files(seal: Seal, root: str, session: Session, on_master: bool) -> None:
    def receive(exchange: Exchange) -> None:
        exchange.send(GetFiles(with_shared=not on_master))
        lay_out(seal, root, lambda _: exchange.receive_body(), on_master)

    if seal.files:
        session.network.call(MASTER, receive, size=0)
    else:
        lay_out(seal, root, lambda _: [], on_master)


def _set_up(session: Session, setting: Setting, script: str, as_login: bool) -> dict[str, str]:
    with HostAttempt(session) as attempt:
        outcome = attempt.set_up(setting, script, as_login).outcome
    if isinstance(outcome, Failure):
        raise Error("\n".join([outcome.message, *outcome.stderr_lines()]))
    assert isinstance(outcome, SetupInfo)
    return outcome.variables
