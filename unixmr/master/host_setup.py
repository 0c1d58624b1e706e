"""Gets a host ready for the job's tasks."""

import os

from unixmr.cache.result_cache import ResultCache
from unixmr.plan.files_missing_on_hosts import differences
from unixmr.plan.job import Job
from unixmr.plan.snapshot import Snapshot
from unixmr.runtime import protocol as p
from unixmr.runtime.errors import Error
from unixmr.runtime.system.disk import remove, unique_name, write_file
from unixmr.runtime.worker.requests import Prepare, ProbeSharedFolder
from unixmr.transports.connection import Connection, Readiness

SETUP_SECONDS = 3600
SIGN_SECONDS = 30


class HostSetup:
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
        if all(spec.name != listed.name for listed in job.cluster_options.hosts):
            return Readiness()  # This host only stores a data set, and runs no tasks.
        given = (
            job.cluster_options.slots
        )  # -j overrides Slurm's CPUs, but not a hosts file's slots=N.
        slots = (
            (given or spec.slots) if job.cluster_options.slurm else (spec.slots or given)
        ) or info.slots
        question = Prepare(
            plan=job.plan,
            snapshot=self._snapshot,
            on_master=spec.is_local,
            setup=job.result_options.setup,
            nice=job.cluster_options.nice,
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
        name = connection.ask(ProbeSharedFolder(token), SIGN_SECONDS)
        return bool(name and os.path.exists(os.path.join(folder, os.path.basename(name))))
    except Error:
        return False
    finally:
        remove(token)
