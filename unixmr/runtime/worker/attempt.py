"""The worker's side of an attempt: bring its input here, have it executed, deliver its part."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

from unixmr.runtime import protocol as p
from unixmr.runtime.errors import Changed, Damaged, Error, Unreachable
from unixmr.runtime.graph import TaskId
from unixmr.runtime.net.exchange import Exchange
from unixmr.runtime.records.lines import regroup
from unixmr.runtime.sources.input_ranges import (
    Piece,
    Replica,
    Spooled,
    UrlRange,
    read_checked,
    spool_file,
)
from unixmr.runtime.sources.mapper_input import path_for_copy
from unixmr.runtime.sources.verified_reading import PieceReader, Reading
from unixmr.runtime.system.disk import TempFolder, remove, unique_name
from unixmr.runtime.system.threads import in_turn
from unixmr.runtime.task_result import (
    REUSED_BYTES,
    Accesses,
    Failure,
    PartInfo,
    RunInfo,
    TaskResult,
    TrialResult,
    bundle_of,
)
from unixmr.runtime.task_spec import (
    CutSpec,
    FetchedBlocks,
    FromPieces,
    FromRuns,
    JoinRuns,
    RunHere,
    SetupSpec,
    TaskSetting,
    TaskSpec,
    ToBadRecord,
    ToFile,
    ToRun,
)
from unixmr.runtime.worker.delivery import ResultSender
from unixmr.runtime.worker.replica_transfer import fetch_split
from unixmr.runtime.worker.session import Session
from unixmr.runtime.worker.task_process import send_and_await

FETCHES_AT_ONCE = 16
OnProgress = Callable[[p.TaskProgress], None]


class HostAttempt:
    """As a context manager, it removes its temporary files at the end."""

    def __init__(self, session: Session) -> None:
        self._session, self._lock = session, threading.Lock()
        self._temp = ""
        self._processes: set[int] = set()
        self._killed = False
        self._subtasks: HostAttempt | None = None

    def __enter__(self) -> HostAttempt:
        return self

    def __exit__(self, *_: object) -> None:
        if self._temp:
            remove(self._temp)
            remove(bundle_of(self._temp))

    def kill(self) -> None:
        with self._lock:
            self._killed = True
            for process in self._processes:
                self._session.launcher.kill(process)
            if self._subtasks:
                self._subtasks.kill()

    def set_up(
        self, setting: TaskSetting, script: str, as_login: bool, kept: list[str]
    ) -> TaskResult:
        self._temp = self._session.folder.temp.new_folder()
        return self._run_in_a_slot(
            SetupSpec(setting, script, as_login, kept, self._temp), lambda _: None
        )

    def _try(self, piece: Piece, parts: list[bytes], seconds: float) -> TaskResult | None:
        """Maps the parts for the trial. Returns None if that takes longer than `seconds`."""
        from unixmr.runtime.task.splittability_trial import task_for

        assert self._session.setting
        self._temp = self._session.folder.temp.new_folder()
        spec = task_for(self._session.setting, piece, parts, self._temp)
        with self._session.slots.taken(lambda: False) as slot:
            (timer := threading.Timer(seconds, self.kill)).start()
            try:
                return self._run_in_a_process(spec._replace(slot=slot), lambda _: None)
            except Error as error:
                return None if self._killed else TaskResult(Failure.of(error))
            finally:
                timer.cancel()

    @classmethod
    def try_mapper(cls, session: Session, piece: Piece, sample: list[bytes]) -> TrialResult:
        from unixmr.runtime.task.splittability_trial import try_cuts

        def run(parts: list[bytes], seconds: float) -> TaskResult | None:
            with cls(session) as attempt:
                return attempt._try(
                    Piece(None, piece.name, piece.label, piece.host), parts, seconds
                )

        assert session.setting
        return try_cuts(run, sample, session.setting.plan.first.framing, min(2, session.slots.size))

    def run(self, start: p.StartAttempt) -> TaskResult:
        result, sender = TaskResult(), ResultSender(self._session, self._until_killed)
        try:
            self._session.require_room()
            self._temp = self._session.folder.temp.new_folder()
            if isinstance(start.input, p.RoutedInput):
                result = self._map(start, start.input)
            else:
                result = self._reduce(start, start.input)
            if result.side_outputs:
                size = sum(file.size for file in result.side_outputs.files)
                bundle = Spooled(bundle_of(self._temp), size, result.side_outputs.crc32)
                sender.upload(bundle, "", bundle_of(start.name))
            if isinstance(result.outcome, RunInfo) and self._session.folder.is_resumable:
                self._session.results.record(
                    start.name, result._replace(side_outputs=None, accesses=Accesses())
                )
            if isinstance(result.outcome, PartInfo):
                part = sender.deliver(start, f"{self._temp}/part", result.outcome)
                result = result._replace(outcome=part)
        except Unreachable as error:
            result = result._replace(outcome=Failure(str(error), "input"))
        except Exception as error:
            result = result._replace(outcome=Failure.of(error))
        if self._killed or isinstance(result.outcome, Failure):
            self._session.drop_run(start.name)
        return result

    def _until_killed(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._killed:
                raise Error("it was stopped")
            yield chunk

    # The input

    def _map(self, start: p.StartAttempt, source: p.RoutedInput) -> TaskResult:
        first = [routes[0] for routes in source.routes]
        last = [routes[-1] for routes in source.routes]
        is_from_a_store = any(isinstance(route.piece.content, UrlRange) for route in first)
        if is_from_a_store and not self._session.may_try_the_store():
            first = last
        result = self._map_by(first, start, source)
        failure = result.outcome
        # A file that was rotated while it was read can be found again.
        if isinstance(failure, Failure) and (
            failure.changed or (failure.damaged and last != first)
        ):
            if is_from_a_store:
                self._session.note_store_failure()
            return self._map_by(last, start, source)
        return result

    def _map_by(
        self, routes: list[p.Route], start: p.StartAttempt, source: p.RoutedInput
    ) -> TaskResult:
        routes = [routes[0]._replace(piece=routes[0].piece.after(source.carry)), *routes[1:]]
        objects = [n for n, route in enumerate(routes) if isinstance(route.piece.content, UrlRange)]
        is_local = not objects and all(isinstance(route, p.InPlace) for route in routes)
        # A task reads its only object as it comes. Small ones are fetched side by side beforehand.
        wanted = [n for n in objects if not (source.cache and source.cache.segments[n].known)]
        wanted = wanted if wanted[1:] and not source.side_by_side else []
        works = (partial(self._bring, routes[n], start.task, fetches=True) for n in wanted)
        fetched, ahead = in_turn(works, FETCHES_AT_ONCE), set(wanted)

        def bring(number: int) -> tuple[Piece, Reading | None]:
            return next(fetched) if number in ahead else self._bring(routes[number], start.task)

        if source.cache and (cache := self._session.cache):
            from unixmr.runtime.cache.incremental import IncrementalMap

            spec = self._spec(start, FromPieces([route.piece for route in routes], source.may_skip))
            execute = partial(self._execute, start)
            try:
                result = IncrementalMap(spec, cache, source.cache, execute, bring).run()
            except (Changed, Damaged) as error:
                result = TaskResult(Failure.of(error))
            return result._replace(local=is_local or REUSED_BYTES in result.totals)
        try:
            pieces, by_master = zip(*map(bring, range(len(routes))))
        except Damaged as error:
            return TaskResult(Failure.of(error))
        spec = self._spec(start, FromPieces(list(pieces), source.may_skip))
        is_spread = source.side_by_side and not isinstance(spec.output, ToBadRecord)
        result = self._map_side_by_side(start, spec) if is_spread else self._execute(start, spec)
        readings = tuple(theirs or ours for theirs, ours in zip(by_master, result.readings))
        return result._replace(readings=readings, local=is_local)

    def _map_side_by_side(self, start: p.StartAttempt, spec: TaskSpec) -> TaskResult:
        from unixmr.runtime.task.splittability_trial import sample_of_stream
        from unixmr.runtime.worker.parallel_map import CuttingFailed, MustStayWhole, ParallelMap

        session, framing = self._session, spec.setting.plan.first.framing

        def allows_cuts(piece: Piece, spools: list[Spooled]) -> bool:
            lines = regroup(chain.from_iterable(map(read_checked, spools)))
            sample = sample_of_stream(lines, spools[0].size, framing)[0]
            return bool(sample) and self.try_mapper(session, piece, sample or []).finding == "same"

        def report(progress: p.TaskProgress) -> None:
            session.tell(p.AttemptAdvanced(start.attempt, progress))

        # Subtasks are ended through an attempt of their own, so that this one can go on.
        with self._lock:
            self._subtasks = subtasks = HostAttempt(session)
            subtasks._killed = self._killed
        try:
            return ParallelMap(
                spec, session.slots.size, subtasks._run_and_check_collisions, allows_cuts, report
            ).run()
        except CuttingFailed as error:
            return TaskResult(error.failure)
        except MustStayWhole:
            pass
        finally:
            subtasks.kill()
        result = self._execute(start, spec)
        warning = b"warning: input is mapped whole, on one core, since cuts change what the mapper gives\n"
        return result._replace(stderr=warning + result.stderr)

    def _bring(
        self, route: p.Route, task: TaskId, fetches: bool = False
    ) -> tuple[Piece, Reading | None]:
        """The piece, made readable here, and the master's Reading if the master has sent it."""
        piece, session = route.piece, self._session
        path = os.path.join(self._temp, unique_name())
        if piece.ending == "raw":
            path = path_for_copy(piece, TempFolder(self._temp).new_folder())
        if isinstance(route, p.ViaReplicas):
            return fetch_split(session.network, piece, route.hosts, path), None
        if isinstance(route, p.ViaMaster):
            request = p.GetPiece(task, route.number)

            def receive(exchange: Exchange) -> tuple[Piece, Reading]:
                exchange.send(request)
                content = spool_file(path, self._until_killed(exchange.receive_body()))
                return piece._replace(content=content), exchange.receive(Reading)

            return session.network.call(p.MASTER, receive, piece.size)
        if isinstance(piece.content, UrlRange) and (fetches or piece.ending == "raw"):
            piece = piece._replace(content=spool_file(path, self._until_killed(PieceReader(piece))))
        if isinstance(piece.content, Replica):
            dataset, name, size, crc32 = piece.content
            piece = piece._replace(content=Spooled(session.store.path(dataset, name), size, crc32))
        return piece, None

    def _reduce(self, start: p.StartAttempt, source: p.GatheredInput) -> TaskResult:
        fetcher = self._session.fetcher
        if not (runs := fetcher.input_of(start.task, source.even_if_empty)):
            raise Unreachable("some of its input was lost")
        runs = runs._replace(origin=source.origin)
        spec = self._spec(start, runs)

        def fewer(stage: str) -> list[RunHere | FetchedBlocks]:
            def join(joined: list[RunHere], path: str) -> bool:
                task, output = TaskId(stage, 0), ToRun(path, 1)
                joining = spec._replace(task=task, input=JoinRuns(joined), output=output)
                return isinstance(self._run_in_a_slot(joining, lambda _: None).outcome, RunInfo)

            shuffle = spec.setting.plan.shuffle_after(stage)
            is_ordered = bool(shuffle and shuffle.order.keeps_input_order)
            return self._session.premerger.fewer(runs.shares[stage], source.parts, is_ordered, join)

        shares = {stage: fewer(stage) for stage in runs.shares}
        result = self._execute(start, spec._replace(input=runs._replace(shares=shares)))
        if isinstance(failure := result.outcome, Failure) and failure.damaged:
            self._session.premerger.found_damage(failure.damaged)
            fetcher.found_damage(start.task, runs, failure.damaged, failure.message)
        return result

    # The work

    def _spec(self, start: p.StartAttempt, source: FromPieces | FromRuns) -> TaskSpec:
        session, delivery = self._session, start.delivery
        assert session.setting
        output: ToRun | ToFile | ToBadRecord = ToFile(f"{self._temp}/part", checksummed=True)
        if isinstance(delivery, p.KeepRun):
            output = ToRun(session.run_path(start.name), delivery.samples)
        elif isinstance(delivery, p.WriteDraft):
            output = ToFile(os.path.join(delivery.folder, start.name), delivery.checksummed)
        elif isinstance(delivery, ToBadRecord):
            output = delivery
        spec = TaskSpec(
            session.setting, start.task, start.number, start.maps, source, output, self._temp
        )
        return spec._replace(is_alone=start.is_alone, uses_fallback=start.uses_fallback)

    def _execute(self, start: p.StartAttempt, spec: TaskSpec) -> TaskResult:
        return self._run_and_check_collisions(
            spec, lambda progress: self._session.tell(p.AttemptAdvanced(start.attempt, progress))
        )

    def _run_and_check_collisions(
        self, spec: TaskSpec | CutSpec, on_progress: OnProgress
    ) -> TaskResult:
        session, began = self._session, time.monotonic()
        result = self._run_in_a_slot(spec, on_progress)
        if isinstance(spec, TaskSpec):
            result = session.collisions.checked((spec.task, spec.subtask), began, result)
        if session.cache and isinstance(result.outcome, Failure) and result.outcome.is_collision:
            session.cache.distrust()
        return result

    def _run_in_a_slot(
        self, spec: TaskSpec | CutSpec | SetupSpec, on_progress: OnProgress
    ) -> TaskResult:
        if not isinstance(spec, TaskSpec):
            return self._run_in_a_process(spec, on_progress)
        with self._session.slots.taken(lambda: self._killed) as slot:
            return self._run_in_a_process(spec._replace(slot=slot), on_progress)

    def _run_in_a_process(
        self, spec: TaskSpec | CutSpec | SetupSpec, on_progress: OnProgress
    ) -> TaskResult:
        launcher, is_setup = self._session.launcher, isinstance(spec, SetupSpec)
        channel, stays = launcher.start(lasting=is_setup), False
        # The task process keeps this folder until it ends.
        own_folder = f"{self._session.for_tasks.temp.path}/task-{channel.number}"
        if isinstance(spec, TaskSpec):
            spec = spec._replace(own_folder=own_folder)
        try:
            with self._lock:
                self._processes.add(channel.number)
            if self._killed:
                raise Error("it was stopped")
            result, stays = send_and_await(channel, spec, on_progress)
            return result
        finally:
            with self._lock:  # From here on a late kill must not hit the process's next task.
                self._processes.discard(channel.number)
                stays = stays and not self._killed and not is_setup
            if stays:
                launcher.take_back(channel)
            else:
                channel.close()
                remove(own_folder)
