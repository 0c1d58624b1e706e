"""Builds the message that starts each attempt, with a route to each piece of its input."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unixmr.cache.result_cache import ResultCache
from unixmr.master.datasets import holders_among
from unixmr.master.file_locality import Holders
from unixmr.outputs.sink import Sink
from unixmr.plan.job import Job
from unixmr.plan.sources import Split
from unixmr.runtime import protocol as p
from unixmr.runtime.sort.sampling import SAMPLES
from unixmr.runtime.sources.input_ranges import FileRange, Piece, Replica, UrlRange
from unixmr.runtime.sources.splitting import FIRST_OF_A_STREAM
from unixmr.scheduler.messages import Reused, SplitInfo, Start
from unixmr.transports.connection import LiveHost

MOST_SAMPLES = 4096


def name_of(token: str, attempt: int) -> str:
    """Names an attempt's run, draft or splits. The token makes it unique across invocations."""
    return f"{token}-{attempt}"


def routes_to(task: Split, index: int, member: LiveHost, holders: Holders) -> list[list[p.Route]]:
    """The routes to each piece, best first. If the first fails, the worker tries the last."""

    def routes(number: int, piece: Piece) -> list[p.Route]:
        content = piece.content
        if isinstance(content, Replica):
            others = sorted(task.holders - {member.name}, key=lambda host: hash((host, index)))
            elsewhere = p.ViaReplicas(piece, others)
            return [p.InPlace(piece), elsewhere] if member.name in task.holders else [elsewhere]
        if isinstance(content, UrlRange):
            from unixmr.runtime.sources.objects import signed

            direct = piece._replace(content=content._replace(signed=signed(content.url)))
            return [p.InPlace(direct), p.ViaMaster(piece, number)]
        # Only a forked worker has the master's descriptors.
        is_descriptor = isinstance(content, FileRange) and content.path.startswith("/dev/")
        on_master = member.connection.forked or (member.spec.is_local and not is_descriptor)
        if piece.stored_on or on_master or content is None:
            return [p.InPlace(piece)]
        if isinstance(content, FileRange) and (
            version := holders.get(content.path, {}).get(member.name)
        ):
            copy = piece._replace(content=content._replace(version=version, fallback=None))
            return [p.InPlace(copy), p.ViaMaster(piece, number)]
        return [p.ViaMaster(piece, number)]

    return [routes(number, piece) for number, piece in enumerate(task.pieces)]


def split_for(split: Split, reused: Reused | None) -> SplitInfo:
    if split.cached_on and split.reach != "pinned":
        return SplitInfo(split.size, frozenset([split.cached_on]), "cached", reused)
    return SplitInfo(split.size, split.holders, split.reach, reused, split.is_pending)


class AttemptMessages(NamedTuple):
    """Builds StartAttempt messages. It shares the driver's tables, and only reads them."""

    job: Job
    token: str
    members: Mapping[str, LiveHost]
    maps: Mapping[str, Sequence[Split]]
    holders: Holders
    sinks: Mapping[str, Sink]
    cache: ResultCache

    def start(self, start: Start) -> p.StartAttempt:
        member, task, plan = self.members[start.host], start.task, self.job.plan
        source: p.RoutedInput | p.GatheredInput
        is_alone = start.tasks == 1
        if task.stage in self.maps:
            split = self.maps[task.stage][task.ordinal]
            routes = routes_to(split, task.ordinal, member, self.holders)
            source = p.RoutedInput(
                routes,
                start.options.may_skip,
                self.cache.use_for(task, split),
                start.options.carry,
                split.side_by_side,
            )
            is_alone &= self._ends_its_input(task.stage, split)
        else:
            source = p.GatheredInput(start.options.even_if_empty and not plan.hadoop, start.tasks)
            if plan.has_a_part_for_each_piece and task.stage == plan.spread[-1]:
                source = source._replace(
                    origin=self.maps[plan.first_map][task.ordinal].pieces[0]._replace(content=None)
                )
        name, maps = name_of(self.token, start.attempt), len(self.maps[plan.first_map])
        delivery = self._delivery(start, member)
        return p.StartAttempt(
            start.attempt,
            name,
            task,
            start.number,
            maps,
            source,
            delivery,
            is_alone,
            start.options.uses_fallback,
        )

    def _ends_its_input(self, stage: str, first: Split) -> bool:
        """Whether no split follows `first`. A stream's first split is mapped before the next has
        arrived, so we can tell only by its being short."""
        if self.job.plan.stages[stage].spreads_finely or first.side_by_side:
            return False
        return not first.spool or first.size < (self.job.plan.split_size or FIRST_OF_A_STREAM)

    def _delivery(self, start: Start, member: LiveHost) -> p.Delivery:
        job, stage, members = self.job, start.task.stage, self.members.values()
        if shuffle := job.plan.shuffle_after(stage):
            parts = shuffle.parts or 4 * sum(other.readiness.slots for other in members)
            wanted = 0 if shuffle.order.hash else 32 * parts // start.tasks
            return p.KeepRun(min(MOST_SAMPLES, max(SAMPLES, wanted)))
        if job.result_options.replicas and stage == job.plan.last:
            holders = holders_among(members, job.cluster_options.hosts)
            return p.Replicate(self.token, holders, job.result_options.replicas)
        sink = self.sinks[stage]
        if sink.takes_uploads:
            return p.UploadToStore()
        if member.spec.is_local or (member.readiness.sees_drafts and not sink.is_a_stream):
            return p.WriteDraft(sink.drafts, checksummed=not sink.is_a_stream)
        return p.UploadPart()
