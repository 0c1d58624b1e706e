"""Keeps a worker running on every host that can have one, and tells when one comes or goes.

It owns the logins and their threads, and knows nothing of tasks. Any thread may call it.
"""

import itertools
import threading
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from unixmr.runtime import protocol as p
from unixmr.runtime.errors import Error, Unreachable, unexpected
from unixmr.runtime.graph import SORT_MEMORY
from unixmr.runtime.net.exchange import Exchange
from unixmr.runtime.net.link import Frame
from unixmr.runtime.net.network import Network
from unixmr.runtime.net.tls import Tls
from unixmr.runtime.net.tunnels import CLOSE, refusal
from unixmr.runtime.system.clock import AwakeClock
from unixmr.runtime.system.disk import TempFolder, unique_name
from unixmr.runtime.system.resources import require_addresses
from unixmr.runtime.system.threads import start_thread
from unixmr.runtime.worker.requests import Question
from unixmr.transports.connection import USUAL_SECONDS, Connection, LiveHost, Readiness
from unixmr.transports.credentials import make_credentials
from unixmr.transports.hosts import HostSpec
from unixmr.transports.shell import NoPython, Refused, TurnedAway
from unixmr.transports.transport_selection import TransportOptions

if TYPE_CHECKING:
    from unixmr.transports.shell import Shell

T = TypeVar("T")

LATECOMER_SECONDS, SILENT_HOST_SECONDS = 3.0, 0.5
STOP_SECONDS = 5.0
LONGEST_PAUSE, LONGEST_PAUSE_IF_TURNED_AWAY = 10.0, 600.0
LOGIN_ADDRESSES, HOST_ADDRESSES = 100 << 20, 8 << 20  # Address space for SSH, and for each host.


class HostJoined(NamedTuple):
    member: LiveHost


class HostLeft(NamedTuple):
    host: str
    why: str
    for_good: bool
    was_up: bool
    by_pause: bool
    lacks_python: bool = False


class HostSaid(NamedTuple):
    connection: Connection
    report: p.WorkReport


ClusterEvent = HostJoined | HostLeft | HostSaid


def serve_nothing(request: p.OnStream, exchange: Exchange) -> None:
    raise Error("the master serves no such thing")


class ClusterSettings(NamedTuple):
    """What the cluster is for. The functions are called from the hosts' threads."""

    job: str = ""
    memory: int = SORT_MEMORY
    resumable: bool = False
    prepare: Callable[[Connection, p.HostInfo], Readiness] = lambda *_: Readiness()
    serve: Callable[[p.OnStream, Exchange], None] = serve_nothing
    notify: Callable[[ClusterEvent], None] = lambda _: None


class Cluster:
    def __init__(
        self,
        specs: Sequence[HostSpec],
        access: TransportOptions,
        temp: TempFolder,
        settings: ClusterSettings = ClusterSettings(),  # noqa: B008
        forked: "Shell | None" = None,
    ) -> None:
        self.specs = {spec.name: spec for spec in specs}
        self._access, self._forked = access, forked
        self._settings = settings._replace(job=settings.job or unique_name())
        self._changed = threading.Condition()
        self._up: dict[str, LiveHost] = {}
        # Why each host is down. A host that is neither up nor down is still being tried.
        self._down: dict[str, str] = {}
        self._refused: set[str] = set()
        self._without_python: set[str] = set()
        self._unclean: set[str] = set()  # Hosts whose worker was not seen to stop.
        self._cleaned: set[str] = set()
        self._last_join = 0.0
        self._logged_in = {spec.name for spec in specs if spec.is_local}
        self._by_number: dict[int, Connection] = {}
        self._numbers = itertools.count(1)
        self._logins: dict[str, tuple[Shell, float]] = {}  # With their deadlines.
        self._updates: list[p.ShuffleUpdate] = []
        self._news_sent: dict[Connection, int] = {}
        self._stopping = threading.Event()
        self._period = min(access.timeout / 5, 0.5)
        self.clock = AwakeClock(self._period + access.timeout / 3)
        if has_remote := not all(spec.is_local for spec in specs):
            require_addresses(LOGIN_ADDRESSES + len(specs) * HOST_ADDRESSES, "to log in to hosts")
        self._credentials = make_credentials() if has_remote and access.listen else None
        tls = Tls(self._credentials, temp, access.timeout) if self._credentials else None
        route = partial(self._route, 0)
        self.network = Network(0, tls, access.timeout, route, settings.serve, lambda _: None)

    # Who is there

    def up(self) -> dict[str, LiveHost]:
        with self._changed:
            return {name: self._up[name] for name in self.specs if name in self._up}

    def down(self) -> dict[str, str]:
        with self._changed:
            return dict(self._down)

    def without_python(self) -> set[str]:
        """The hosts that are down only because no usable Python runs there."""
        with self._changed:
            return set(self._without_python)

    def unclean(self) -> set[str]:
        """Hosts that may have files of ours: their last worker runs, or was lost."""
        with self._changed:
            return set(self._unclean)

    def cleaned(self) -> set[str]:
        with self._changed:
            return set(self._cleaned)

    def has_just_woken(self) -> bool:
        """Whether we were just suspended. Workers quit then, through no fault of their hosts."""
        return self.clock.since_pause() < 2 * self._access.timeout

    def settle(self, needed: Collection[str] = ()) -> None:
        """Waits until each host is up or down; but not long for a slow one that is not `needed`."""
        with self._changed:
            while True:
                waiting = self.undecided()
                # A host that has let us in is only slow to start. One that has not may be frozen.
                grace = LATECOMER_SECONDS if waiting & self._logged_in else SILENT_HOST_SECONDS
                is_late = time.monotonic() >= self._last_join + grace
                if not waiting or (self._up and is_late and waiting.isdisjoint(needed)):
                    return
                self._changed.wait(0.1)

    def undecided(self) -> set[str]:
        """The hosts that are neither up nor down yet."""
        with self._changed:
            down = self._refused if self.has_just_woken() else self._down.keys()
            return self.specs.keys() - self._up.keys() - down

    def first_decided(self, hosts: set[str]) -> set[str]:
        """Waits until some of these hosts are up or down, and returns those."""
        with self._changed:
            while not (decided := hosts - self.undecided()):
                self._changed.wait(0.2)
            return decided

    def wait_for_any(self, hosts: Collection[str], seconds: float) -> bool:
        def is_decided() -> bool:
            return not self._up.keys().isdisjoint(hosts) or self._refused.issuperset(hosts)

        with self._changed:
            self._changed.wait_for(lambda: is_decided() or self._down.keys() >= set(hosts))
            self._changed.wait_for(is_decided, seconds)
            return not self._up.keys().isdisjoint(hosts)

    def ask(
        self, host: str, question: Question[T], seconds: float = USUAL_SECONDS, patience: float = 0
    ) -> T:
        """Asks again if the host is lost and returns within `patience`, or after our suspension."""
        deadline = self.clock.now() + patience
        while True:
            try:
                if not (member := self._up.get(host)):
                    raise Unreachable(self._down.get(host, "it is down"))
                return member.connection.ask(question, seconds)
            except Unreachable:
                if self.clock.now() >= deadline and not self.has_just_woken():
                    raise
                self.settle([host])
                time.sleep(0.1)

    # Telling them

    def publish(self, item: p.ShuffleUpdate) -> None:
        """Adds to the one list of shuffle updates that every worker follows. `send_updates` sends it."""
        with self._changed:
            self._updates.append(item)

    def send_updates(self, connections: Collection[Connection] | None = None) -> None:
        with self._changed:
            for connection in connections or [member.connection for member in self._up.values()]:
                if items := self._updates[self._news_sent.get(connection, 0) :]:
                    self._news_sent[connection] = len(self._updates)
                    connection.link.send(p.ShuffleUpdates(items))

    # Starting and stopping

    def start(self) -> "Cluster":
        for spec in self.specs.values():
            start_thread(self._keep, spec)
        start_thread(self._watch)
        return self

    def stop(self, keep_runs: bool = False) -> None:
        """Returns when the workers have killed their tasks and removed their files."""
        with self._changed:
            self._stopping.set()
            for connection in self._by_number.values():
                connection.link.send(p.Stop(keep_runs))
            self._changed.wait_for(lambda: not self._by_number, STOP_SECONDS)
            connections, logins = list(self._by_number.values()), list(self._logins.values())
        for connection in connections:
            connection.close(Error("it did not stop in time"))
        for shell, _ in logins:
            shell.close()

    def __enter__(self) -> "Cluster":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    # Each host's thread

    def _keep(self, spec: HostSpec) -> None:
        pause = 0.25
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                trouble = self._serve(spec)
            except Exception as error:
                trouble = error
            self._mark_down(spec, trouble)
            if isinstance(trouble, Refused):
                return
            is_fresh = time.monotonic() - began > 60 or self.clock.since_pause() < 1
            if isinstance(trouble, TurnedAway):  # Many such logins would get us banned.
                pause = min(8 * pause, LONGEST_PAUSE_IF_TURNED_AWAY)
            else:
                pause = 0.25 if is_fresh else min(1.5 * pause, LONGEST_PAUSE)
            self._stopping.wait(pause)

    def _mark_down(self, spec: HostSpec, trouble: Exception) -> None:
        name, for_good = spec.name, isinstance(trouble, Refused)
        with self._changed:
            was_up, is_news = self._up.pop(name, None) is not None, name not in self._down
            self._down[name] = why = str(unexpected(trouble))
            if for_good:
                self._refused.add(name)
            if lacks_python := isinstance(trouble, NoPython):
                self._without_python.add(name)
            if was_up:
                self.network.forget(name)
                self.publish(p.PeerLost(name))
                self.send_updates()
            if (is_news or for_good) and not self._stopping.is_set():
                by_pause = not for_good and not spec.is_local and self.has_just_woken()
                self._settings.notify(HostLeft(name, why, for_good, was_up, by_pause, lacks_python))
            self._changed.notify_all()

    def _log_in(self, spec: HostSpec) -> "Shell":
        deadline = self.clock.now() + max(2 * self._access.timeout, 30)

        def opened(shell: "Shell") -> None:
            with self._changed:
                self._logins[spec.name] = (shell, deadline)

        try:
            return self._access.start_worker(spec, opened, partial(self._logged_in.add, spec.name))
        except Exception:
            if spec.name in self._logins:
                self._logins[spec.name][0].close()
            if self.clock.now() > deadline:
                raise Error("its login did not finish in time") from None
            raise
        finally:
            with self._changed:
                self._logins.pop(spec.name, None)

    def _serve(self, spec: HostSpec) -> Exception:
        """Starts a worker and serves it until it ends. Returns the reason why it ended."""
        forked = None
        if spec.is_local:
            forked, self._forked = self._forked, None
        shell = forked or self._log_in(spec)
        connection = Connection(spec, next(self._numbers), shell, forked is not None)
        with self._changed:
            if self._stopping.is_set():
                connection.close()
                return Error("the job has ended")
            self._by_number[connection.number] = connection
        try:
            start_thread(self._introduce, connection, shell.address)
            route = partial(self._route, connection.number)
            why = connection.link.read(partial(self._hear, connection), route)
        finally:
            connection.close()
            with self._changed:
                del self._by_number[connection.number]
                if self._stopping.is_set() and not connection.trouble and spec.name in self._up:
                    self._unclean.discard(spec.name)
                    self._cleaned.add(spec.name)
                self._changed.notify_all()
            self.network.tunnels.drop(connection.number)
        if connection.trouble or self._stopping.is_set():
            return connection.trouble or Error(why)
        return Error("; ".join(filter(None, [why, shell.complaint()])))

    def _introduce(self, connection: Connection, address: str | None) -> None:
        spec, access, settings = connection.spec, self._access, self._settings
        order = p.Open(
            host=spec.name,
            number=connection.number,
            job=settings.job,
            timeout=None if spec.is_local else access.timeout,
            scratch=spec.scratch or access.scratch,
            stores={"": spec.store, **dict(spec.stores)},
            address=spec.addr,
            credentials=self._credentials,
            resumable=settings.resumable,
            memory=settings.memory,
        )
        try:
            info = connection.open(order)
            member = LiveHost(connection, info, settings.prepare(connection, info))
        except Unreachable as error:
            return None if connection.link.closed else connection.close(error)
        except Exception as error:
            return connection.dismiss(Refused(str(unexpected(error))))
        seen_at = [spec.addr] if spec.addr else [address, info.sshd_address]
        peer = p.Peer(connection.number, tuple(dict.fromkeys(filter(None, seen_at))), info.port)
        with self._changed:
            if connection.number in self._by_number:
                self.network.meet(spec.name, peer, ("localhost",))
                self.publish(p.PeerUp(spec.name, peer))
                self._up[spec.name], self._last_join = member, time.monotonic()
                self._down.pop(spec.name, None)
                self._unclean.add(spec.name)
                settings.notify(HostJoined(member))
                self._changed.notify_all()

    def _hear(self, connection: Connection, message: p.ToMaster) -> None:
        match message:
            case p.Alive():
                pass
            case p.Reply():
                connection.take_reply(message)
            case p.ConnectBack(call) if peer := self.network.peers.get(connection.name):
                refuse = partial(connection.link.send, p.ConnectBackFailed(call))
                start_thread(self.network.call_back, peer, call, refuse)
            case p.ConnectBack(call):
                connection.link.send(p.ConnectBackFailed(call))
            case _:
                self._settings.notify(HostSaid(connection, message))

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
            for connection in list(self._by_number.values()):
                connection.link.send(p.Alive())
                # Do not count the time in which this process was suspended as the host's silence.
                silence = min(time.monotonic() - connection.link.heard, self.clock.since_pause())
                if silence > timeout and not connection.spec.is_local:
                    connection.close(Error(f"no heartbeat for {timeout:g} s"))
            now = self.clock.now()
            for shell, deadline in list(self._logins.values()):
                if now > deadline:
                    shell.close()
