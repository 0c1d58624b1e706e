"""--check: what each host would bring to the job, without running it."""

from collections.abc import Iterator

from unixmr.errors import Error
from unixmr.master.cluster import Cluster
from unixmr.master.connection import Connection
from unixmr.master.dispatch import Outfitter
from unixmr.master.holders import ask_all
from unixmr.master.job import Job
from unixmr.master.sources import find_sources
from unixmr.stages.shipping import plan_shipment
from unixmr.system.disk import TempFolder, default_scratch
from unixmr.text import listed, printable, quoted, size_text, table

HEADS = ["host", "login", "python", "sorter", "cores", "scratch", "programs", "peers"]


def _reached(cluster: Cluster) -> dict[str, bool]:
    """Each host is tried from the one before it, or from the master if it is alone."""
    cluster.send_news()
    up = list(cluster.up.values())
    callers = {connection.name: up[number - 1] for number, connection in enumerate(up)}

    def reach(connection: Connection) -> bool:
        if len(up) > 1:
            return bool(callers[connection.name].ask("reach", 60, host=connection.name))
        return connection.spec.is_local or bool(
            cluster.network.connect(cluster.network.peer(connection.name))
        )

    return ask_all(up, reach)


def _rows(cluster: Cluster, problems: list[str]) -> Iterator[list[str]]:
    reached = _reached(cluster)
    for name in cluster.specs:
        if not (connection := cluster.up.get(name)):
            problems.append(f"{name}: {cluster.down.get(name)}")
            yield [name, "FAILED", *"-" * (len(HEADS) - 2)]
            continue
        facts = connection.facts
        needed = facts["missing"]["map"] + facts["missing"]["reduce"] * (
            connection.spec.reduce is not False
        )
        lacking = listed(list(map(quoted, needed)))
        problems += [f"{name}: {lacking} was not found"] * bool(lacking)
        problems += [f"{name}: {quoted(facts['scratch'])} is full"] * (not facts["space"])
        yield [
            name,
            "ok",
            facts["python"],
            facts["sorter"],
            str(facts["cores"]),
            f"{size_text(facts['space'])} in {printable(facts['scratch'])}",
            f"MISSING {lacking}" if lacking else " ".join(map(printable, facts["programs"])) or "-",
            "direct" if reached.get(name) else "through the master",
        ]


def check(job: Job) -> None:
    find_sources(job._replace(inputs=[text for text in job.inputs if text != "-"]))
    crew = Outfitter(job, plan_shipment(job.recipe.lines, job.side_files))
    problems: list[str] = []
    with (
        TempFolder(default_scratch()) as temp,
        Cluster(job.hosts, job.access, temp, crew) as cluster,
    ):
        cluster.settle(cluster.specs)
        print(table([HEADS, *_rows(cluster, problems)]), flush=True)
    if problems:
        raise Error("\n  ".join(["not every host can run the job", *problems]))
