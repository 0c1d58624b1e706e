"""The worker: obeys the master's messages, and cleans up when the master ends or falls silent."""

import contextlib
import os
import queue
import signal
import sys
import time
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

from unixmr.errors import Damaged, DataError, Error, unexpected
from unixmr.inputs.manifest import is_plain_name
from unixmr.sorting.engine import SORTER_NAME
from unixmr.sorting.runs import Run
from unixmr.sorting.sampling import SAMPLES, Sampler
from unixmr.stages.recipe import Recipe
from unixmr.stages.scripts import Resolver
from unixmr.system import resources
from unixmr.system.disk import read_file, remove, spare_space
from unixmr.system.environment import given_environment, with_locale
from unixmr.system.pipes import keep_heap_warm
from unixmr.system.scratch import JobFolder, scratch_root
from unixmr.system.signals import see_children_end
from unixmr.system.threads import start_thread
from unixmr.wire.channels import PipeChannel
from unixmr.wire.exchange import Exchange, write_body
from unixmr.wire.link import Frame, Link, Message
from unixmr.wire.network import Network, Peer
from unixmr.wire.replicas import spread_split
from unixmr.wire.tls import Tls, listen
from unixmr.worker import survey, task_folder
from unixmr.worker.attempt import Attempt, Workshop
from unixmr.worker.gatherer import Gatherer, Place, send_segment
from unixmr.worker.launcher import Launcher
from unixmr.worker.store import Store
from unixmr.worker.task import sample_of, stderr_lines
from unixmr.worker.task_process import TaskProcess


def serve_on_stdio(patience: float | None, temporary_bundle: str | None = None) -> NoReturn:
    """`patience` is how long to wait for the master's first word."""
    source, target = os.dup(0), os.dup(1)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    try:
        see_children_end()
        resources.fit_into_address_limit()
        Worker(source, target, patience).run()
    except BaseException as error:
        print(f"unixmr's worker: {unexpected(error)}", file=sys.stderr, flush=True)
    finally:
        if temporary_bundle:
            remove(temporary_bundle)
        os._exit(0)


def _home_id() -> list[int]:
    with contextlib.suppress(OSError):
        info = os.stat(os.path.expanduser("~"))
        return [info.st_dev, info.st_ino]
    return []


class Worker:
    def __init__(self, source: int, target: int, patience: float | None) -> None:
        self._launcher = Launcher(
            lambda line: TaskProcess(line).serve(), close_in_child=[source, target]
        )
        resources.raise_descriptor_limit()
        keep_heap_warm()
        self._link = Link(PipeChannel(source, target))
        self._ending: queue.SimpleQueue[bool] = queue.SimpleQueue()  # Whether to keep the runs.
        self._timeout = patience
        self._attempts: dict[int, Attempt] = {}
        self._folder: JobFolder | None = None
        self._shop: Workshop
        self._ssh_ends = os.environ.get("SSH_CONNECTION", "").split()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: self._ending.put(True))
        start_thread(self._end_after, lambda: self._link.read(self._obey, self._take_frame))
        start_thread(self._end_after, self._launcher.wait_for_end)
        keep_runs = self._beat()
        self._link.close()  # Or the tasks that we kill would be reported as failed.
        self._launcher.close()
        if self._folder:
            self._folder.close(keep_runs)
        if hasattr(self, "_shop"):
            self._shop.store.close()

    def _end_after(self, wait: Callable[[], object]) -> None:
        try:
            wait()
        except Exception as error:
            print(f"unixmr's worker: {unexpected(error)}", file=sys.stderr, flush=True)
        finally:
            self._ending.put(True)

    def _beat(self) -> bool:
        while not self._timeout or time.monotonic() - self._link.heard < self._timeout:
            with contextlib.suppress(queue.Empty):
                return self._ending.get(timeout=min((self._timeout or 5) / 5, 0.5))
            self._link.send({"op": "alive"})
        if self._folder:  # The master may only be stopped, and send a new worker for the runs.
            with contextlib.suppress(OSError):
                self._folder.make_resumable()
        return True

    def _take_frame(self, frame: Frame) -> None:
        self._shop.network.tunnels.receive(frame)

    def _obey(self, message: Message) -> None:
        match message:
            case {"op": "stop", "keep": keep}:
                self._ending.put(keep)
            case {"op": "ask", "id": id, "what": what, "with": arguments}:
                start_thread(self._reply, id, what, arguments)
            case {"op": "news", "items": items}:
                for item in items:
                    self._learn(*item)
            case {"op": "start", "attempt": id}:
                self._attempts[id] = Attempt(self._shop, message)
                start_thread(self._run_attempt, id)
            case {"op": "kill", "attempt": id, "run": run}:
                if attempt := self._attempts.get(id):
                    attempt.kill()
                start_thread(remove, self._run_path(run))
            case {"op": "gather", "part": part, "selection": selection, "ticket": ticket}:
                self._shop.gatherer.gather(part, selection, ticket)
            case {"op": "release", "part": part}:
                self._shop.gatherer.release(part)
            case {"op": "no call", "call": call}:
                self._shop.network.call_ended(call)

    def _learn(self, what: str, *details: Any) -> None:
        shop = self._shop
        if what == "peer":
            peer = Peer(*details[1])
            if not peer.addresses:  # It is on the master, which is where our login came from.
                peer = peer._replace(addresses=tuple(self._ssh_ends[:1]))
            shop.network.peers[details[0]] = peer
        elif what == "lost":
            shop.network.forget(details[0])
        elif what == "map":
            shop.gatherer.announce(details[0], Place(*details[1:]))
        else:
            shop.gatherer.expect(details[0])

    def _run_attempt(self, id: int) -> None:
        try:
            self._attempts[id].run(
                lambda result: self._link.send({**result, "op": "end", "attempt": id})
            )
        except BaseException:
            self._ending.put(True)  # A bug. The master then at least sees the host go.
            raise
        del self._attempts[id]

    def _reply(self, id: int, what: str, arguments: Message) -> None:
        questions: dict[str, Callable[..., object]] = {
            "open": self._open,
            "prepare": self._prepare,
            "diagnose": self._run_now,
            "find": survey.find_own,
            "holds": survey.holds,
            "verify": survey.verify,
            "cut": survey.cut_own,
            "lookalikes": survey.lookalikes,
            "digests": survey.digests,
            "count lines": survey.count_lines,
            "codecs": survey.codecs,
            "sign": survey.sign_beside,
            "reach": self._reach,
            "copy split": self._copy_split,
            "held": lambda dataset: self._shop.store.held(dataset),
            "seal": lambda dataset, keep: self._shop.store.seal(dataset, keep),
            "remove": lambda dataset: self._shop.store.remove(dataset),
            "drop earlier": lambda: self._shop.folder.take_over([]),
        }
        reply: Message = {"op": "reply", "id": id}
        try:
            reply["value"] = questions[what](**arguments)
        except Exception as error:
            reply |= {"error": str(unexpected(error)), "fatal": isinstance(error, DataError)}
        self._link.send(reply)

    def _open(
        self,
        host: str,
        number: int,
        job: str,
        timeout: float | None,
        scratch: str | None,
        stores: dict[str, str | None],
        resumable: bool,
        credentials: str | None,
        address: str | None,
        memory: int,
    ) -> Message:
        self._timeout = timeout
        self._folder = folder = JobFolder(scratch_root(scratch), job, host, resumable)
        tls = Tls(credentials, folder.temp, timeout) if credentials else None
        network = Network(
            number, tls, timeout, self._link.send_frame, self._answer, self._link.send
        )
        gatherer = Gatherer(host, folder, network, self._link.send)
        self._shop = Workshop(
            host,
            folder,
            self._launcher,
            network,
            gatherer,
            Store(stores, host),
            self._link.send,
            {},
        )
        sshd = self._ssh_ends[2:] if host != ":" else []
        port = 0
        with contextlib.suppress(OSError):
            if tls:
                listener = listen(address or next(iter(sshd), None))
                port = listener.getsockname()[1]
                network.serve(listener)
        return {
            "python": sys.version.split()[0],
            "sorter": SORTER_NAME,
            "port": port,
            "sshd": sshd,
            "boot": resources.boot_id(),
            "home": _home_id(),
            "cores": resources.usable_cores(),
            "slots": resources.default_slots(memory),
            "runs": folder.runs,
            "scratch": folder.root,
            "space": max(0, spare_space(folder.path)),
        }

    def _prepare(
        self,
        recipe: list[Any],
        files: list[Any] | None,
        moved: dict[str, str],
        on_master: bool,
        earlier_runs: list[str],
        own_runs: list[str],
    ) -> Message:
        """`earlier_runs` are those of the job's last run, and `own_runs` of this one's last worker."""
        shop, job = self._shop, Recipe.from_json(recipe)
        shop.folder.take_over(list(filter(is_plain_name, earlier_runs + own_runs)))
        folder = (
            os.getcwd()
            if files is None
            else task_folder.fill(shop.folder, files, shop.network, on_master)
        )
        variables = with_locale(given_environment(), dict(job.locale)) | dict(job.variables)
        variables |= (
            {"MR_HOST": shop.host, "PWD": folder} if files is not None else {"MR_HOST": shop.host}
        )
        shop.setting.update(recipe=recipe, folder=folder, variables=variables, commands=[None] * 3)
        if job.setup:
            result = self._run_now({"kind": "setup", "login": not on_master})
            if failure := result.get("failure"):
                raise Error("\n".join([failure["message"], *stderr_lines(failure)]))
            variables = shop.setting["variables"] = result["variables"]
        moved = task_folder.still_moved(moved, folder) if files is not None else {}
        commands = job.commands(Resolver(folder, variables, shop.folder.temp, moved))
        shop.setting["commands"] = commands
        prepared = list(filter(None, commands[:3]))
        return {
            "programs": sorted(
                {os.path.basename(step.argv[0]) for c in prepared for step in c.steps}
            ),
            "missing": {
                kind: [program for command in filter(None, own) for program in command.missing]
                for kind, own in (("map", commands[:2]), ("reduce", commands[2:3]))
            },
            "verified": {run: sample for run in earlier_runs if (sample := self._sampled(run))},
            "kept": os.listdir(shop.folder.runs),
        }

    def _sampled(self, name: str) -> Message | None:
        """None unless the whole run verifies."""
        try:
            run = Run(self._run_path(name))
            sampler = Sampler(run.order, 2 * SAMPLES, seed=zlib.crc32(name.encode()))
            deque(sampler.watch(run.blocks()), 0)
        except (Error, OSError):
            remove(self._run_path(name))
            return None
        return sample_of(sampler)

    def _run_now(self, order: Message) -> Message:
        result: Message = {}
        Attempt(self._shop, order).run(result.update)
        return result

    def _reach(self, host: str) -> bool:
        exchange = self._shop.network.connect(self._shop.network.peer(host))
        if exchange:
            exchange.channel.close()
        return exchange is not None

    def _copy_split(
        self, dataset: str, name: str, crc32: int, hosts: list[str], copies: int
    ) -> list[str]:
        path = self._shop.store.path(dataset, name)
        return spread_split(
            self._shop.network, dataset, name, crc32, lambda: read_file(path), hosts, copies
        )[0]

    def _run_path(self, run: str) -> str:
        if not is_plain_name(run):
            raise Damaged(run, "no run has such a name")
        return os.path.join(self._shop.folder.runs, run)

    def _answer(self, request: Message, exchange: Exchange) -> None:
        store = self._shop.store
        match request:
            case {"op": "segment", "run": run, "selection": selection}:
                send_segment(self._run_path(run), selection, exchange)
            case {"op": "get split", "dataset": dataset, "name": name}:
                exchange.send_body(read_file(store.path(dataset, name)))
            case {"op": "put split", "dataset": dataset, "name": name, "crc32": checksum}:
                write_body(exchange, lambda body: store.put(dataset, name, body, checksum))
                exchange.send({})
            case _:
                raise Error("this worker serves no such thing")
