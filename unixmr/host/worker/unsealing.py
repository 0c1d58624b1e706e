"""From a sealed job to the setting in which this host runs its tasks."""

from __future__ import annotations

import os

from unixmr.host.commands.setting import variables_for, with_commands
from unixmr.host.commands.template import lay_out, link_the_rest, template_at
from unixmr.host.errors import Error
from unixmr.host.protocol import MASTER, GetFiles
from unixmr.host.seal import Seal
from unixmr.host.specs import Failure, Plan, Setting, SetupInfo
from unixmr.host.wire.exchange import Exchange
from unixmr.host.worker.attempt import HostAttempt
from unixmr.host.worker.session import Session


def setting_for(
    plan: Plan, seal: Seal, session: Session, on_master: bool, setup: str | None
) -> Setting:
    sees_the_rest = on_master and not plan.hadoop
    root, folder = "", seal.folder
    if seal.files or not (seal.writes_nothing and sees_the_rest):
        root = session.folder.temp.new_folder()
        folder = os.path.normpath(root + seal.folder)
        _fetch_files(seal, root, session, on_master)
    variables = variables_for(plan, seal.variables, session.host)
    setting = Setting(plan, folder, variables, {}, named_input=seal.named_input)
    if setup:  # On the master, what it makes stays in the user's folder.
        place = setting._replace(folder=seal.folder if on_master else folder)
        variables = _set_up(session, place, setup, as_login=not on_master)
    if root:
        link_the_rest(seal, root, sees_the_rest)
        variables = {**variables, "PWD": folder}
    template = None if seal.writes_nothing else template_at(root, seal, on_master)
    setting = setting._replace(variables=variables, template=template)
    return with_commands(setting, session.folder.temp, seal.lines)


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
