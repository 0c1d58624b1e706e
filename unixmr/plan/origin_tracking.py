"""For --tag and --same-names: each part of the output must come from one piece of the input."""

from collections.abc import Mapping

from unixmr.plan.job import Job
from unixmr.plan.parallel_stages import ONCE, Placement
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import Edge
from unixmr.runtime.text import printable


def keeping_origins(job: Job, placements: list[Placement], refusals: Mapping[str, str]) -> Job:
    """Returns the job with one output part per input piece, or refuses a line that mixes files.

    `refusals` gives, by a command's text, why it could not join the maps before it.
    """
    option = "--same-names" if job.plan.same_names else "--tag"
    for text, where, why, advice in placements:
        if text.startswith("cat >") and not job.plan.same_names:
            continue
        remedies = ["To run the line on each file by itself, give --each-file"]
        if where == "as a shuffle":
            why = "it mixes their lines"
            remedies += ["To drop duplicates across files, write: awk '!seen[$0]++'"]
            remedies += ["To sort lines with their names, give --with-filename"] * job.plan.tag
        elif where.endswith("then once"):
            why = "it gives one result for all of them"
        elif where != ONCE and text not in refusals:
            continue
        why = refusals.get(text, why)
        headline = f"{option} cannot tell the files apart after `{printable(text, 60)}`: {why}"
        raise UsageError("\n  ".join([headline, *remedies, *advice.splitlines()[:1]]))

    def by_split(edge: Edge) -> Edge:
        return (
            edge._replace(shuffle=edge.shuffle._replace(by_split=True))
            if edge.shuffle and edge.shuffle.untag
            else edge
        )

    stages = {
        name: stage._replace(inputs=tuple(map(by_split, stage.inputs)))
        for name, stage in job.plan.stages.items()
    }
    if sum(stage.kind == "map" for stage in stages.values()) > 1:
        raise UsageError(
            f"{option} needs a line whose stages all treat each line alone; give --each-file"
        )
    return job._replace(plan=job.plan._replace(stages=stages, pack=False))
