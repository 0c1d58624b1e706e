"""Removes what ended jobs have left, here and on their hosts."""

import contextlib
import os

from unixmr.cache.incremental_index import CacheNote
from unixmr.journal import journal
from unixmr.journal.journal import HistoryEntry, Journal, lock_job, unlock_job
from unixmr.journal.record_types import HostChanged, JobBegan
from unixmr.master.datasets import remove_leftovers
from unixmr.outputs.folder import abandoned
from unixmr.outputs.orphaned_replicas import OrphanedReplicas
from unixmr.runtime.errors import Error
from unixmr.runtime.system.disk import TempFolder, default_scratch
from unixmr.runtime.system.scratch import KEEP_SECONDS, JobFolder
from unixmr.runtime.worker.requests import DropCache, DropEarlier, Question
from unixmr.transports.cluster import Cluster, ClusterSettings
from unixmr.transports.connection import ask_all
from unixmr.transports.hosts import LOCAL, HostSpec, parse_hosts
from unixmr.transports.transport_selection import TransportOptions


def _hosts_used(entry: HistoryEntry) -> set[str]:
    return {f.name for _, f in entry.facts() if isinstance(f, HostChanged) and f.state == "up"}


def cleared_entries(current: Journal, now: JobBegan, cluster: Cluster) -> list[HistoryEntry]:
    """The invocations with no data left, since our workers have cleaned every host they used."""
    cleared, cleaned = [] if cluster.unclean() else [current.entry], cluster.cleaned()
    for entry in current.earlier:
        with contextlib.suppress(Error):
            then = entry.beginning() if os.path.exists(entry.marker) else None
            if not then or (
                then.access.scratch == now.access.scratch
                and all(h in cleaned and then.hosts[h] == now.hosts[h] for h in _hosts_used(entry))
            ):
                cleared.append(entry)
    return cleared


def _overridden(access: TransportOptions, override: TransportOptions) -> TransportOptions:
    config, rsh = override.ssh_config or access.ssh_config, override.rsh or access.rsh
    return access._replace(ssh_config=config, rsh=rsh, listen=False)


def _remove_work_folder(job: JobBegan) -> None:
    with abandoned(job.work or "") as is_abandoned:
        if job.work and is_abandoned:
            OrphanedReplicas(job.work, job.access.from_any_folder(job.folder)).collect()


def _clear_data(entry: HistoryEntry, job: JobBegan, override: TransportOptions) -> list[str]:
    _remove_work_folder(job)
    if os.path.isdir(job.scratch):
        folder = JobFolder(job.scratch, entry.key, "master")
        folder.take_over()
        folder.close()
    access, used = _overridden(job.access.from_any_folder(job.folder), override), _hosts_used(entry)
    if access.slurm:  # The allocation is over. The nodes' next job removes expired data.
        return []
    hosts = [
        spec._replace(scratch=job.scratch) if spec.is_local else spec
        for spec in parse_hosts(job.hosts.values(), "the journal")
        if spec.name in used
    ]
    return _tell_all(hosts, access, DropEarlier(), entry.key)


def clear_cache(note: CacheNote, override: TransportOptions) -> list[str]:
    """Removes a job's cached maps. Returns the hosts where some may remain, and why."""
    hosts = [spec for spec in parse_hosts(note.hosts.values(), note.path) if not spec.runs_nothing]
    if note.access.slurm:  # The allocation is over, but its nodes most likely share our home.
        hosts = [HostSpec(LOCAL)]
    access = _overridden(note.access._replace(slurm=False), override)
    if not (left := _tell_all(hosts, access, DropCache(note.owner))):
        note.forget()
    return left


def _tell_all(
    hosts: list[HostSpec], access: TransportOptions, order: Question[None], job: str = ""
) -> list[str]:
    """Returns the hosts that did not carry it out, and why."""
    with (
        TempFolder(default_scratch()) as temp,
        Cluster(hosts, access, temp, ClusterSettings(job)) as cluster,
    ):
        cluster.settle(cluster.specs)
        done = ask_all(cluster.up().values(), lambda connection: connection.ask(order))
        return [
            f"{host} ({cluster.down().get(host)})" for host in cluster.specs if host not in done
        ]


def clear(entry: HistoryEntry, override: TransportOptions) -> list[str]:
    """Removes the invocation's data, then its journal. Returns the hosts that failed, and why."""
    job = entry.beginning()
    if job and os.path.exists(entry.marker):
        if (lock := lock_job(entry.key)) is None:
            return []  # A later invocation of the job has taken the data over.
        try:
            if left := _clear_data(entry, job, override):
                return left
        finally:
            unlock_job(entry.key, lock)
    entry.forget()
    return []


def clear_leftovers(override: TransportOptions, only: HistoryEntry | None) -> dict[str, list[str]]:
    """Removes leftover copies, or `only` one job's. Returns the failed hosts by note file."""
    problems, job = {}, only.beginning() if only else None
    for noted in OrphanedReplicas.all():
        if only and not (job and job.work == noted.work):
            continue
        leftovers = OrphanedReplicas(noted.work, _overridden(noted.access, override))
        with abandoned(noted.work) as is_abandoned, TempFolder(default_scratch()) as temp:
            if is_abandoned:
                leftovers.collect()
            elif os.path.exists(noted.work):
                continue
            problems[leftovers.path] = remove_leftovers(leftovers, temp)
            leftovers.close()
    return problems


def tidy_history() -> None:
    """Removes old journals, and the work folders of jobs that are expired or being forgotten."""
    surplus = journal.surplus()
    marked = [entry for entry in journal.entries() if os.path.exists(entry.marker)]
    for entry in {entry.key: entry for entry in marked}.values():  # The newest owns the data.
        with contextlib.suppress(OSError, Error):
            if (entry in surplus or entry.age() > KEEP_SECONDS) and (job := entry.beginning()):
                _remove_work_folder(job)
    for entry in surplus:
        entry.forget()
