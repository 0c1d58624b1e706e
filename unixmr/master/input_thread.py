"""Finds and cuts one map stage's input, in a thread of its own."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from unixmr.cache.result_cache import ResultCache
from unixmr.journal import record_types as f
from unixmr.master import events as e
from unixmr.master.backpressure import InputWindow
from unixmr.master.input_listing import InputLister
from unixmr.master.remote_object_splitting import for_a_host
from unixmr.plan.inputs import Input
from unixmr.plan.job import Job
from unixmr.plan.sizing import sizing_for
from unixmr.plan.sources import LateInput, LocalFile, Source, Split
from unixmr.plan.splittability_trial import Candidate, Trial
from unixmr.plan.splitter import Flush, Header, Item, Splitter
from unixmr.runtime.errors import ON_WARNING, Error
from unixmr.runtime.graph import TaskId
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.task_result import TrialResult
from unixmr.runtime.worker.requests import TryMapper
from unixmr.transports.cluster import Cluster

TRIAL_SECONDS = 3600
MAX_BATCH = 4096


class InputThread:
    """It posts InputListed, then SplitsFound any number of times, and AllSplitsFound. After that
    comes a LateSplitFound for each input of a host that was slow to answer."""

    def __init__(
        self,
        job: Job,
        stage: str,
        cluster: Cluster,
        cache: ResultCache,
        temp: TempFolder,
        mail: e.Mailbox,
    ) -> None:
        self._job, self._stage, self._cluster, self._cache = job, stage, cluster, cache
        self._temp, self._mail, self.window = temp, mail, InputWindow()
        self._is_stopped = False
        self._pending: list[tuple[int, Split]] = []  # Late hosts' placeholders, by split index.

    def start(self, inputs: Sequence[Input | Source]) -> None:
        e.post_from_a_thread(self._mail, partial(self._run, inputs))

    def stop(self) -> None:
        """Asks the thread to end, which it does at its next split."""
        self._is_stopped = True

    def _miss(self, hosts: frozenset[str], reasons: Mapping[str, str]) -> None:
        self._mail.put(e.InputsMissing(hosts, reasons))

    def _warn(self, text: str) -> None:
        self._mail.put(e.Notice(text))

    def _try_mapper(self, candidate: Candidate) -> TrialResult | None:
        """Runs the trial on the file's host, or else on any able host, with this machine last."""
        source, size, sample = candidate
        up = self._cluster.up().values()
        able = [
            member
            for member in up
            if member.readiness.slots and member.readiness.prepared.can_run(self._stage)
        ]
        able.sort(key=lambda member: (member.spec.reduce is False, member.spec.is_local))
        for is_read_here in (False, True) if source.file.at_url and not sample else (False,):
            if is_read_here:  # No host can reach the store.
                sample = LocalFile(source.file).sample(size, self._job.plan.first.framing)
            for member in (member for member in able if source.host in ("", member.name)):
                with contextlib.suppress(Error):
                    question = TryMapper(for_a_host(source.file), size, sample)
                    return self._cluster.ask(member.name, question, TRIAL_SECONDS)
        return None

    def _run(self, inputs: Sequence[Input | Source]) -> None:
        plan, stage, cache = self._job.plan, self._stage, self._cache
        ON_WARNING.set(functools.cache(self._warn))  # Warn once, though a file may be read twice.
        lister = InputLister(self._job, inputs, self._cluster, self._temp, self._warn, self._miss)
        sources, readers, holders = lister.list_all(cache.needed_hosts)
        sizing, slots = cache.sizing(
            stage, sizing_for(plan, stage, sources, readers.slots), readers.slots
        )
        trial = Trial(plan, self._try_mapper, self._warn)
        trial.run_if_due(sources, sizing.size, cuts_archives=cache.caches(stage))
        sizing, _ = cache.sizing(
            stage, sizing_for(plan, stage, sources, slots, trial.result), slots
        )
        readers = readers._replace(slots=slots, caches_maps=cache.caches(stage))
        sources = lister.cut_on_hosts(sources, trial.size_of_splits(sizing.size))
        self._mail.put(e.InputListed(f.SplitSize(sizing.size, slots, stage), holders, sources))
        splitter = Splitter(plan, stage, sources, readers, sizing, trial, self._temp)
        self._post_in_batches(splitter.items(cache.placer(stage, self._cluster, splitter)))
        self._mail.put(e.AllSplitsFound(stage))
        late = dict(
            zip(
                (source for source in sources if isinstance(source, LateInput)),
                self._pending,
                strict=False,
            )
        )
        for late_input, found in lister.late_inputs(late):
            trial.run_if_due(found, sizing.size)
            found = lister.cut_on_hosts(found, trial.size_of_splits(sizing.size))
            ordinal, pending = late[late_input]
            if not lister.has_lost(late_input.host):
                split = Splitter(
                    plan, stage, found, readers, sizing, trial, self._temp
                ).in_place_of(pending)
                self._mail.put(e.LateSplitFound(TaskId(stage, ordinal), split))

    def _post_in_batches(self, items: Iterable[Item]) -> None:
        batch: list[Split] = []
        made = 0
        for item in itertools.takewhile(lambda _: not self._is_stopped, items):
            if isinstance(item, Header):
                self._mail.put(e.HeaderFound(*item))
            elif isinstance(item, Split):
                self._pending += [(made + len(batch), item)] if item.is_pending else []
                batch.append(item)
            if batch and (isinstance(item, Flush) or len(batch) >= MAX_BATCH):
                self._mail.put(e.SplitsFound(self._stage, batch))
                made, last, batch = made + len(batch), batch[-1], []
                if last.spool:
                    self.window.wait_for_room(made, last.size)
        self._mail.put(e.SplitsFound(self._stage, batch))
