"""Gets a host ready for the job's tasks."""

import os

from unixmr.cache.result_cache import ResultCache
from unixmr.plan.job import Job
from unixmr.plan.missing_files import differences
from unixmr.plan.snapshot import Snapshot
from unixmr.runtime import protocol as p
from unixmr.runtime.errors import Error
from unixmr.runtime.system.disk import remove, unique_name, write_file
from unixmr.runtime.worker.requests import Prepare, SignBeside
from unixmr.transports.connection import Connection, Readiness

SETUP_SECONDS = 3600
SIGN_SECONDS = 30


class Preparer:
    """It never changes, so any host's thread may use it."""

    def __init__(
        self,
        job: Job,
        snapshot: Snapshot,
        token: str,
        cache: ResultCache,
        drafts: str | None = None,
    ) -> None:
        """`drafts` is the output's draft folder. Hosts that share it can write there directly."""
        self._job, self._snapshot, self._token = job, snapshot.spec, token
        self._cache, self._drafts = cache, drafts

    def prepare(self, connection: Connection, info: p.HostInfo) -> Readiness:
        job, spec = self._job, connection.spec
        if all(spec.name != listed.name for listed in job.supervision.hosts):
            return Readiness()  # This host only stores a data set, and runs no tasks.
        given = job.supervision.slots  # -j overrides Slurm's CPUs, but not a hosts file's slots=N.
        slots = (
            (given or spec.slots) if job.supervision.slurm else (spec.slots or given)
        ) or info.slots
        question = Prepare(
            plan=job.plan,
            snapshot=self._snapshot,
            on_master=spec.is_local,
            setup=job.rules.setup,
            nice=job.supervision.nice,
            earlier_runs=self._cache.earlier.runs_by_host().get(spec.name, []),
            slots=slots,
            token=self._token,
            cache=self._cache.spec,
            keeps_stderr=not job.is_a_filter,
            earlier_dependencies=self._cache.earlier.dependencies_on(spec.name),
        )
        prepared = connection.ask(question, SETUP_SECONDS)
        problems = tuple(differences(self._snapshot, spec.name, prepared.own_versions, self._token))
        sees_drafts = spec.is_local or bool(
            self._drafts and _shares_folder(connection, self._drafts)
        )
        return Readiness(slots, prepared, sees_drafts, problems)


def _shares_folder(connection: Connection, folder: str) -> bool:
    """Whether the host shares this folder: each side must see a new file of the other's."""
    token = os.path.join(folder, unique_name())
    try:
        write_file(token, [b"\n"])
        name = connection.ask(SignBeside(token), SIGN_SECONDS)
        return bool(name and os.path.exists(os.path.join(folder, os.path.basename(name))))
    except Error:
        return False
    finally:
        remove(token)
