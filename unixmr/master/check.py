"""--check: reports whether each host can run the job, without running it."""

from unixmr.cache.result_cache import ResultCache
from unixmr.cache.resume import PreviousInvocation
from unixmr.master.file_server import FileServer
from unixmr.master.host_setup import HostSetup
from unixmr.plan.inputs import OwnFiles, find_inputs
from unixmr.plan.job import Job, stage_inputs
from unixmr.plan.snapshot import take_snapshot
from unixmr.runtime.errors import Error, describe
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.system import platforms
from unixmr.runtime.system.disk import TempFolder, default_scratch, unique_name
from unixmr.runtime.text import listed, printable, quoted, size_text, table
from unixmr.runtime.worker.requests import CanReach
from unixmr.transports.cluster import Cluster, ClusterSettings
from unixmr.transports.connection import Connection, LiveHost, ask_all
from unixmr.transports.hosts import HostSpec
from unixmr.transports.local import forked_worker
from unixmr.transports.workerless_host import WorkerlessHost

HEADS = ["host", "login", "python", "sorter", "cores", "scratch", "locale", "programs", "peers"]


def _reached(cluster: Cluster, up: list[LiveHost]) -> dict[str, bool]:
    """Whether each host's port is reachable from the previous host, or the master if only one."""
    cluster.send_updates()
    callers = {member.name: up[number - 1].connection for number, member in enumerate(up)}

    def reach(connection: Connection) -> bool:
        if len(up) > 1:
            return callers[connection.name].ask(CanReach(connection.name), 60)
        network = cluster.network
        return connection.spec.is_local or bool(network.connect(network.peer(connection.name)))

    return ask_all(up, reach)


def _lacking(member: LiveHost) -> str:
    by_stage = member.readiness.prepared.missing
    needed = [by_stage["map"]] if member.spec.reduce is False else by_stage.values()
    return listed([quoted(program) for programs in needed for program in programs])


def _row(member: LiveHost, is_reached: bool) -> list[str]:
    info, lacking = member.info, _lacking(member)
    prepared = member.readiness.prepared
    names = (
        f"awk={prepared.awk}" if name == "awk" and prepared.awk else name
        for name in prepared.programs
    )
    programs = ("UNFIT " if prepared.unfit else "") + (" ".join(map(printable, names)) or "-")
    return [
        *(member.name, "ok", info.python, info.sorter, str(info.cores)),
        f"{size_text(info.space)} in {printable(info.scratch)}",
        printable(prepared.locale),
        f"MISSING {lacking}" if lacking else programs,
        "direct" if is_reached else "through the master",
    ]


def _plain_login_trouble(spec: HostSpec, job: Job) -> str:
    try:
        WorkerlessHost(spec, job.access).close()
    except (Error, OSError) as error:
        return describe(error)
    return ""


def check(job: Job) -> None:
    names = [
        name for listed_names in stage_inputs(job).values() for name in listed_names if name != "-"
    ]
    sources, _ = find_inputs(job, names)
    snapshot = take_snapshot(job, [source for source in sources if isinstance(source, InputFile)])
    cache = ResultCache(job, snapshot, PreviousInvocation())
    prepare, serve = (
        HostSetup(job, snapshot, unique_name(), cache).prepare,
        FileServer(snapshot).serve,
    )
    settings = ClusterSettings(memory=job.plan.memory, prepare=prepare, serve=serve)
    rows, problems = [HEADS], []
    forked = forked_worker() if any(spec.is_local for spec in job.cluster_options.hosts) else None
    with (
        TempFolder(default_scratch()) as temp,
        Cluster(job.cluster_options.hosts, job.access, temp, settings, forked) as cluster,
    ):
        cluster.settle(cluster.specs)
        up = cluster.up()
        reached = _reached(cluster, list(up.values()))
        for name in cluster.specs:
            gives_files = any(isinstance(s, OwnFiles) and name in s.hosts for s in sources)
            if name in cluster.without_python() and (
                gives_files or cluster.specs[name].runs_nothing
            ):
                rows.append([name, "files only", *"-" * (len(HEADS) - 2)])
                if trouble := _plain_login_trouble(cluster.specs[name], job):
                    problems.append(f"{name}: {trouble}")
                continue
            if not (member := up.get(name)):
                problems.append(f"{name}: {cluster.down().get(name)}")
                rows.append([name, "FAILED", *"-" * (len(HEADS) - 2)])
                continue
            rows.append(_row(member, reached.get(name, False)))
            if lacking := _lacking(member):
                problems.append(f"{name}: {lacking} was not found")
            problems += [*member.readiness.problems, *set(member.readiness.prepared.unfit.values())]
            if not member.info.space:
                problems.append(f"{name}: {quoted(member.info.scratch)} is full")
        travels = [*snapshot.listing(), *snapshot.warnings()] if job.plan.lines else []
        is_watched = not all(hints.is_known for hints in snapshot.spec.hints.values())
        if blind := [
            n
            for n, member in up.items()
            if is_watched and not member.readiness.prepared.has_watcher
        ]:
            travels.append(
                f"the watcher does not load on {listed(blind)}, so files that tasks lack go unseen"
            )
        if unbuilt := platforms.lacking():
            travels.append(f"this install lacks the sorter for {listed(unbuilt)}")
        print(table(rows), *travels, sep="\n", flush=True)
    if problems:
        raise Error("\n  ".join(["not every host can run the job", *problems]))
