"""Removes what ended jobs have left, here and on their hosts."""

import os

from unixmr.history.journal import Entry, Fact, lock_job, unlock_job
from unixmr.master.cluster import Cluster
from unixmr.master.holders import ask_all
from unixmr.master.output import remove_unless_locked
from unixmr.system.disk import TempFolder, default_scratch
from unixmr.system.scratch import JobFolder
from unixmr.transports.access import Access
from unixmr.transports.hosts import parse_hosts


def clear(entry: Entry, override: Access) -> list[str]:
    """Forgets the run, unless data may remain: then returns where, and why."""
    job = next(entry.facts(), None)
    if job and os.path.exists(entry.marker):
        if (lock := lock_job(entry.key)) is None:
            return []  # A later run of the job has taken the data over.
        try:
            if left := _clear_data(entry, job, override):
                return left
        finally:
            unlock_job(entry.key, lock)
    entry.forget()
    return []


def _clear_data(entry: Entry, job: Fact, override: Access) -> list[str]:
    key, used = entry.key, {fact["name"] for fact in entry.facts() if fact.get("state") == "up"}
    remove_unless_locked(job["work"] or "")
    if os.path.isdir(job["scratch"]):
        own = JobFolder(job["scratch"], key, "master")
        own.take_over([])
        own.close()
    access = Access(**job["access"])
    if access.slurm:  # The allocation is over. The nodes' next job sweeps what has expired.
        return []
    config = override.ssh_config or (
        access.ssh_config and os.path.join(job["folder"], access.ssh_config)
    )
    access = access._replace(ssh_config=config, rsh=override.rsh or access.rsh, listen=False)
    hosts = [
        spec._replace(scratch=job["scratch"]) if spec.is_local else spec
        for spec in parse_hosts(job["hosts"].values(), "the journal")
        if spec.name in used
    ]
    with TempFolder(default_scratch()) as temp, Cluster(hosts, access, temp, job=key) as cluster:
        cluster.settle(cluster.specs)
        done = ask_all(list(cluster.up.values()), lambda connection: connection.ask("drop earlier"))
        return [f"{host} ({cluster.down.get(host)})" for host in cluster.specs if host not in done]
