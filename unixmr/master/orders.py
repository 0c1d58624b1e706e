"""A job as orders: the scheduler's policy, and for each attempt the way to its input and output."""

from collections.abc import Iterable, Sequence

from unixmr.master.connection import Member
from unixmr.master.datasets import keepers_among
from unixmr.master.holders import Holders
from unixmr.master.splits import MapInput
from unixmr.outputs.sink import Sink
from unixmr.plan.job import Job
from unixmr.plan.splitting import FIRST_OF_A_STREAM
from unixmr.runtime import protocol as p
from unixmr.runtime.keeping import KeptUse
from unixmr.runtime.sort.sampling import SAMPLES
from unixmr.runtime.sources.pieces import FileRange, Piece, Replica
from unixmr.scheduler.messages import Policy, Start

MOST_SAMPLES = 4096


def policy_of(job: Job, sink: Sink) -> Policy:
    own = job.supervision
    return Policy(
        job.plan.shuffles,
        attempts=job.common.attempts,
        reduce_attempts=own.reduce_attempts,
        backups=not own.no_backup_tasks,
        task_timeout=own.task_timeout,
        patience=job.access.patience,
        allow_missing=own.allow_missing,
        skip_bad=own.skip_bad,
        streaming=sink.is_a_stream,
        parts_may_be_lost=bool(job.rules.replicas),
        maps_may_be_stale=job.rules.incremental,
        finely_spread=frozenset(
            n for n, stage in enumerate(job.plan.stages) if stage.spreads_finely
        ),
    )


def name_of(token: str, attempt: int) -> str:
    """For its run, draft or splits. The token keeps them apart from a resumed job's."""
    return f"{token}-{attempt}"


def routes_to(task: MapInput, index: int, member: Member, holders: Holders) -> list[list[p.Route]]:
    """For each piece the ways to it, best first. The worker falls back on the last."""

    def routes(number: int, piece: Piece) -> list[p.Route]:
        content = piece.content
        if isinstance(content, Replica):
            others = sorted(task.holders - {member.name}, key=lambda host: hash((host, index)))
            elsewhere = p.ViaKeepers(piece, others)
            return [p.InPlace(piece), elsewhere] if member.name in task.holders else [elsewhere]
        # Only a forked worker has the master's descriptors.
        is_descriptor = isinstance(content, FileRange) and content.path.startswith("/dev/")
        on_master = member.connection.forked or (member.spec.is_local and not is_descriptor)
        if piece.host or on_master or content is None:
            return [p.InPlace(piece)]
        if isinstance(content, FileRange) and (
            stamp := holders.get(content.path, {}).get(member.name)
        ):
            copy = piece._replace(content=content._replace(stamp=stamp, fallback=None))
            return [p.InPlace(copy), p.ViaMaster(piece, number)]
        return [p.ViaMaster(piece, number)]

    return [routes(number, piece) for number, piece in enumerate(task.pieces)]


def _delivery(
    job: Job,
    start: Start,
    member: Member,
    members: Iterable[Member],
    maps: int,
    token: str,
    sink: Sink,
) -> p.Delivery:
    if shuffle := job.plan.shuffle_after(start.task.stage):
        parts = shuffle.parts or 4 * sum(other.readiness.slots for other in members)
        wanted = 0 if shuffle.order.hash else 32 * parts // maps
        return p.KeepRun(min(MOST_SAMPLES, max(SAMPLES, wanted)))
    if job.rules.replicas:
        return p.Replicate(token, keepers_among(members, job.supervision.hosts), job.rules.replicas)
    if member.readiness.sees_drafts:
        return p.WriteDraft(sink.drafts, checksummed=not sink.is_a_stream)
    return p.UploadPart()


def _ends_its_input(job: Job, first: MapInput) -> bool:
    """A stream's first split is mapped before the next has come, and is short only if none will."""
    if job.plan.stages[0].spreads_finely:
        return False
    return not first.spool or first.size < (job.plan.split_size or FIRST_OF_A_STREAM)


def start_order(
    job: Job,
    start: Start,
    members: dict[str, Member],
    maps: Sequence[MapInput],
    holders: Holders,
    token: str,
    sink: Sink,
    kept: KeptUse | None,
) -> p.StartAttempt:
    member, (stage, index) = members[start.host], start.task
    source: p.RoutedInput | p.GatheredInput
    if stage:
        source = p.GatheredInput(start.even_if_empty and not job.plan.hadoop, start.tasks)
    else:
        source = p.RoutedInput(routes_to(maps[index], index, member, holders), start.may_skip, kept)
    delivery = _delivery(job, start, member, members.values(), len(maps), token, sink)
    name = name_of(token, start.attempt)
    header = job.plan.header_for(start.task, maps[0].pieces[0])
    is_alone = start.tasks == 1 if stage else len(maps) == 1 and _ends_its_input(job, maps[0])
    return p.StartAttempt(
        start.attempt, name, start.task, start.number, len(maps), source, delivery, header, is_alone
    )
