"""Keeps a worker running on every host that can have one, and tells when one comes or goes."""

import itertools
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from unixmr.errors import Error, unexpected
from unixmr.master.connection import Connection
from unixmr.stages.recipe import SORT_MEMORY
from unixmr.system.clock import AwakeClock
from unixmr.system.disk import TempFolder, unique_name
from unixmr.system.threads import start_thread
from unixmr.transports.access import Access
from unixmr.transports.hosts import HostSpec
from unixmr.transports.shell import Refused
from unixmr.wire.exchange import Exchange, Unreachable
from unixmr.wire.link import Frame, Message
from unixmr.wire.network import Network, Peer
from unixmr.wire.tls import Tls, make_credentials
from unixmr.wire.tunnels import CLOSE, refusal

if TYPE_CHECKING:
    from unixmr.transports.shell import Shell

LATECOMER_SECONDS = 3.0
STOP_SECONDS = 5.0
LONGEST_PAUSE = 10.0


class Crew:
    """What a user of the cluster may override. Calls come from the hosts' threads."""

    memory = SORT_MEMORY
    resumable = False

    def prepare(self, connection: Connection) -> None:
        """Before the host counts as up."""

    def joined(self, connection: Connection) -> None:
        pass

    def left(self, host: str, why: str, for_good: bool, was_up: bool, by_pause: bool) -> None:
        pass

    def hear(self, connection: Connection, message: Message) -> None:
        pass

    def answer(self, request: Message, exchange: Exchange) -> None:
        raise Error("the master serves no such thing")


class Cluster:
    def __init__(
        self,
        specs: Sequence[HostSpec],
        access: Access,
        temp: TempFolder,
        crew: Crew | None = None,
        job: str | None = None,
        forked: "Shell | None" = None,
    ) -> None:
        self.specs = {spec.name: spec for spec in specs}
        self.up: dict[str, Connection] = {}
        self.down: dict[str, str] = {}  # With the reason. A host in neither is being tried.
        self.boots: dict[str, str] = {}  # For each host that has had a worker: its kernel's id.
        self.stopped: set[str] = set()  # Those whose last worker was seen to end when asked.
        self._period = min(access.timeout / 5, 0.5)
        self.clock = AwakeClock(self._period + access.timeout / 3)
        self._access, self._crew, self._job = access, crew or Crew(), job or unique_name()
        self._forked = forked
        self._refused: set[str] = set()
        self._changed = threading.Condition()
        self._last_join = 0.0
        self._by_number: dict[int, Connection] = {}
        self._numbers = itertools.count(1)
        self._opening: dict[str, tuple[Shell, float]] = {}
        self._news: list[list[object]] = []
        self._stopping = threading.Event()
        has_remote = not all(spec.is_local for spec in specs)
        self._credentials = make_credentials() if has_remote and access.listen else None
        tls = Tls(self._credentials, temp, access.timeout) if self._credentials else None
        self.network = Network(
            0, tls, access.timeout, partial(self._route, 0), self._crew.answer, lambda _: None
        )

    def start(self) -> "Cluster":
        for spec in self.specs.values():
            start_thread(self._keep, spec)
        start_thread(self._watch)
        return self

    def settle(self, needed: Collection[str] = ()) -> None:
        """Waits until each host is up or down; but not long for a slow one that is not `needed`."""
        with self._changed:
            while waiting := self.specs.keys() - self.up.keys() - self.down.keys():
                late = self._last_join + LATECOMER_SECONDS - time.monotonic()
                if self.up and late <= 0 and waiting.isdisjoint(needed):
                    return
                self._changed.wait(0.2)

    def wait_for_any(self, hosts: Collection[str], seconds: float) -> bool:
        def is_decided() -> bool:
            return not self.up.keys().isdisjoint(hosts) or self._refused.issuperset(hosts)

        with self._changed:
            self._changed.wait_for(lambda: is_decided() or self.down.keys() >= set(hosts))
            self._changed.wait_for(is_decided, seconds)
            return not self.up.keys().isdisjoint(hosts)

    def has_just_woken(self) -> bool:
        """Workers end when the master is stopped for long, and that is no fault of their hosts."""
        return self.clock.since_pause() < 2 * self._access.timeout

    def ask_patiently(
        self, host: str, patience: float, what: str, seconds: float, /, **arguments: object
    ) -> Any:
        """Asks again if the host is lost and comes back within `patience`."""
        deadline = self.clock.now() + patience
        while True:
            try:
                if not (connection := self.up.get(host)):
                    raise Unreachable(self.down.get(host, "it is down"))
                return connection.ask(what, seconds, **arguments)
            except Unreachable:
                if self.clock.now() >= deadline and not self.has_just_woken():
                    raise
                time.sleep(0.1)

    def one_for_each_disk(self, hosts: Iterable[str]) -> list[str]:
        """Of those that are up, without any that leads to an earlier one's kernel and home."""
        first: dict[object, str] = {}
        for connection in filter(None, map(self.up.get, hosts)):
            boot, home = connection.facts["boot"], connection.facts["home"]
            first.setdefault((boot, *home) if boot and home else connection.name, connection.name)
        return list(first.values())

    def publish(self, *item: object) -> None:
        """Adds to the one list of news that every worker follows, from its start."""
        with self._changed:
            self._news.append(list(item))

    def send_news(self, connections: Collection[Connection] | None = None) -> None:
        with self._changed:
            for connection in self.up.values() if connections is None else connections:
                if items := self._news[connection.news_sent :]:
                    connection.news_sent += len(items)
                    connection.link.send({"op": "news", "items": items})

    def ask_to_stop(self, keep_runs: bool = False) -> None:
        with self._changed:
            self._stopping.set()
            for connection in self._by_number.values():
                connection.link.send({"op": "stop", "keep": keep_runs})

    def stop(self, keep_runs: bool = False) -> None:
        """Returns when the workers have killed their tasks and removed their files."""
        self.ask_to_stop(keep_runs)
        with self._changed:
            self._changed.wait_for(lambda: not self._by_number, STOP_SECONDS)
            connections, logins = list(self._by_number.values()), list(self._opening.values())
        for connection in connections:
            connection.close(Error("it did not stop in time"))
        for shell, _ in logins:
            shell.close()

    def __enter__(self) -> "Cluster":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _keep(self, spec: HostSpec) -> None:
        pause = 0.25
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                trouble = self._serve(spec)
            except Exception as error:
                trouble = error
            for_good = isinstance(trouble, Refused)
            with self._changed:
                was_up, is_news = self.up.pop(spec.name, None), spec.name not in self.down
                self.down[spec.name] = why = str(unexpected(trouble))
                self._refused.update([spec.name] * for_good)
                if was_up:
                    self.network.forget(spec.name)
                    self.publish("lost", spec.name)
                    self.send_news()
                if (is_news or for_good) and not self._stopping.is_set():
                    by_pause = bool(was_up) and not spec.is_local and self.has_just_woken()
                    self._crew.left(spec.name, why, for_good, bool(was_up), by_pause)
                self._changed.notify_all()
            if for_good:
                return
            is_fresh = time.monotonic() - began > 60 or (was_up and self.has_just_woken())
            pause = 0.25 if is_fresh else min(1.5 * pause, LONGEST_PAUSE)
            self._stopping.wait(pause)

    def _open(self, spec: HostSpec) -> "Shell":
        deadline = self.clock.now() + max(2 * self._access.timeout, 30)

        def opened(shell: "Shell") -> None:
            with self._changed:
                self._opening[spec.name] = (shell, deadline)

        try:
            return self._access.start_worker(spec, opened)
        except Exception as error:
            if spec.name in self._opening:
                self._opening[spec.name][0].close()
            raise (
                Error("its login did not finish in time") if self.clock.now() > deadline else error
            ) from None
        finally:
            with self._changed:
                self._opening.pop(spec.name, None)

    def _serve(self, spec: HostSpec) -> Exception:
        """One life of a worker. Returns what ended it."""
        forked = self._forked if spec.is_local else None
        self._forked = None if forked else self._forked
        shell = forked or self._open(spec)
        connection = Connection(spec, next(self._numbers), shell, forked is not None)
        with self._changed:
            if self._stopping.is_set():
                connection.close()
                return Error("the job has ended")
            self._by_number[connection.number] = connection
        try:
            start_thread(self._introduce, connection, shell.address)
            why = connection.link.read(
                partial(self._hear, connection), partial(self._route, connection.number)
            )
        finally:
            connection.close()
            with self._changed:
                del self._by_number[connection.number]
                if self._stopping.is_set() and not connection.trouble and spec.name in self.up:
                    self.stopped.add(spec.name)
                self._changed.notify_all()
            self.network.tunnels.drop(connection.number)
        if connection.trouble or self._stopping.is_set():
            return connection.trouble or Error(why)
        return Error("; ".join(filter(None, [why, shell.complaint()])))

    def _introduce(self, connection: Connection, address: str | None) -> None:
        spec, access = connection.spec, self._access
        try:
            facts = connection.facts = connection.ask(
                "open",
                host=spec.name,
                number=connection.number,
                job=self._job,
                timeout=None if spec.is_local else access.timeout,
                scratch=spec.scratch or access.scratch,
                stores={"": spec.store, **dict(spec.stores)},
                address=spec.addr,
                resumable=self._crew.resumable,
                credentials=self._credentials,
                memory=self._crew.memory,
            )
            self._crew.prepare(connection)
        except Unreachable as error:
            return None if connection.link.closed else connection.close(error)
        except Exception as error:
            connection.trouble = Refused(str(unexpected(error)))
            return connection.link.send({"op": "stop", "keep": False})
        seen_at = [spec.addr] if spec.addr else [address, *facts["sshd"][:1]]
        peer = Peer(connection.number, tuple(dict.fromkeys(filter(None, seen_at))), facts["port"])
        with self._changed:
            if connection.number in self._by_number:
                self.network.peers[spec.name] = peer._replace(
                    addresses=peer.addresses or ("localhost",)
                )
                self.publish("peer", spec.name, peer)
                self.up[spec.name], self._last_join = connection, time.monotonic()
                self.down.pop(spec.name, None)
                self.boots[spec.name] = facts["boot"]
                self._crew.joined(connection)
                self._changed.notify_all()

    def _hear(self, connection: Connection, message: Message) -> None:
        match message:
            case {"op": "alive"}:
                pass
            case {"op": "reply"}:
                connection.take_reply(message)
            case {"op": "call me", "call": call}:
                refuse = partial(connection.link.send, {"op": "no call", "call": call})
                peer = self.network.peers.get(connection.name)
                start_thread(self.network.call_back, peer, call, refuse) if peer else refuse()
            case _:
                self._crew.hear(connection, message)

    def _route(self, sender: int, frame: Frame) -> None:
        """A frame names its receiver on the way here, and its sender on the way out."""
        if frame.peer == 0:
            self.network.tunnels.receive(frame._replace(peer=sender))
        elif receiver := self._by_number.get(frame.peer):
            receiver.link.send_frame(frame._replace(peer=sender))
        elif frame.kind != CLOSE and sender == 0:
            self.network.tunnels.receive(refusal(frame))
        elif frame.kind != CLOSE and (connection := self._by_number.get(sender)):
            connection.link.send_frame(refusal(frame))

    def _watch(self) -> None:
        timeout = self._access.timeout
        while not self._stopping.wait(self._period):
            now = self.clock.now()
            for connection in list(self._by_number.values()):
                connection.link.send({"op": "alive"})
                # While we were stopped ourselves, we heard nobody.
                silence = min(time.monotonic() - connection.link.heard, self.clock.since_pause())
                if silence > timeout and not connection.spec.is_local:
                    connection.close(Error(f"no heartbeat for {timeout:g} s"))
            for shell, deadline in list(self._opening.values()):
                if now > deadline:
                    shell.close()
