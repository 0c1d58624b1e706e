"""Removes what ended jobs have left, here and on their hosts."""

import contextlib
import os

from unixmr.errors import Error
from unixmr.history import journal
from unixmr.history.journal import Entry, Fact, lock_job, unlock_job
from unixmr.master.cluster import Cluster
from unixmr.master.holders import ask_all
from unixmr.master.leftovers import Leftovers
from unixmr.master.output import abandoned
from unixmr.system.disk import TempFolder, default_scratch
from unixmr.system.scratch import KEEP_SECONDS, JobFolder
from unixmr.transports.access import Access
from unixmr.transports.hosts import parse_hosts


def hosts_used(entry: Entry) -> set[str]:
    return {fact["name"] for fact in entry.facts() if fact.get("state") == "up"}


def _access_of(job: Fact) -> Access:
    return Access(**job["access"]).from_any_folder(job["folder"])


def _overridden(access: Access, override: Access) -> Access:
    config, rsh = override.ssh_config or access.ssh_config, override.rsh or access.rsh
    return access._replace(ssh_config=config, rsh=rsh, listen=False)


def _remove_work_folder(job: Fact) -> None:
    with abandoned(job["work"] or "") as is_abandoned:
        if is_abandoned:
            Leftovers(job["work"], _access_of(job)).collect()


def _clear_here(entry: Entry, job: Fact) -> None:
    _remove_work_folder(job)
    if os.path.isdir(job["scratch"]):
        own = JobFolder(job["scratch"], entry.key, "master")
        own.take_over([])
        own.close()


def _clear_hosts(entry: Entry, job: Fact, override: Access) -> list[str]:
    access, used = _overridden(_access_of(job), override), hosts_used(entry)
    if access.slurm:  # The allocation is over. The nodes' next job sweeps what has expired.
        return []
    hosts = [
        spec._replace(scratch=job["scratch"]) if spec.is_local else spec
        for spec in parse_hosts(job["hosts"].values(), "the journal")
        if spec.name in used
    ]
    with (
        TempFolder(default_scratch()) as temp,
        Cluster(hosts, access, temp, job=entry.key) as cluster,
    ):
        cluster.settle(cluster.specs)
        done = ask_all(list(cluster.up.values()), lambda connection: connection.ask("drop earlier"))
        return [f"{host} ({cluster.down.get(host)})" for host in cluster.specs if host not in done]


def clear(entry: Entry, override: Access) -> list[str]:
    """Forgets the run, unless data may remain: then returns where, and why."""
    job = next(entry.facts(), None)
    if job and os.path.exists(entry.marker):
        if (lock := lock_job(entry.key)) is None:
            return []  # A later run of the job has taken the data over.
        try:
            _clear_here(entry, job)
            if left := _clear_hosts(entry, job, override):
                return left
        finally:
            unlock_job(entry.key, lock)
    entry.forget()
    return []


def clear_leftovers(override: Access, only: str | None) -> dict[str, list[str]]:
    """Of all work folders, or `only` one. Returns for each note the hosts that are not clear."""
    problems = {}
    for noted in Leftovers.all():
        if only not in (None, noted.work):
            continue
        leftovers = Leftovers(noted.work, _overridden(noted.access, override))
        with abandoned(noted.work) as is_abandoned, TempFolder(default_scratch()) as temp:
            if is_abandoned:
                leftovers.collect()
            elif os.path.exists(noted.work):
                continue
            problems[leftovers.path] = leftovers.remove(temp)
            leftovers.close()
    return problems


def tidy_history() -> None:
    """Drops old journals, and the work folders that no journal will lead to any more."""
    surplus = journal.surplus()
    marked = [entry for entry in journal.entries() if os.path.exists(entry.marker)]
    for entry in {entry.key: entry for entry in marked}.values():  # The last run has the data.
        with contextlib.suppress(OSError, Error):
            job = next(entry.facts(), None)
            if job and (entry in surplus or entry.age() > KEEP_SECONDS):
                _remove_work_folder(job)
    for entry in surplus:
        entry.forget()
