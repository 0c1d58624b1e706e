"""What a worker has for its job once the master has opened it, and what it serves to peers."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import sys
import time
from collections.abc import Callable

from unixmr.runtime.cache.map_cache import MapCache, root_of
from unixmr.runtime.cache.store import ResultStore
from unixmr.runtime.errors import Damaged, Error
from unixmr.runtime.file_access_watcher.preload import can_be_preloaded_from
from unixmr.runtime.folders.collisions import Collisions
from unixmr.runtime.net.exchange import Exchange, write_body
from unixmr.runtime.net.network import Network
from unixmr.runtime.net.tls import Tls, listen
from unixmr.runtime.net.tunnels import Send
from unixmr.runtime.protocol import (
    Ack,
    GetShare,
    GetSplit,
    HostInfo,
    OnStream,
    Open,
    PeerLost,
    PeerUp,
    PutSplit,
    ShuffleUpdate,
    ToMaster,
)
from unixmr.runtime.sort import engine
from unixmr.runtime.system import resources
from unixmr.runtime.system.disk import (
    TempFolder,
    is_plain_name,
    root_with_room,
    runnable_folder,
    size_of_folder,
    spare_space,
)
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.system.scratch import JobFolder, scratch_root
from unixmr.runtime.task_spec import TaskSetting
from unixmr.runtime.worker.fetcher import Fetcher, send_share
from unixmr.runtime.worker.launcher import Launcher
from unixmr.runtime.worker.replica_store import ReplicaStore
from unixmr.runtime.worker.run_premerge import RunPremerger
from unixmr.runtime.worker.slot_pool import SlotPool

STORE_RETRY_SECONDS = 60
MOST_BORROWED = 64 << 20


class Session:
    def __init__(
        self, order: Open, launcher: Launcher, tell: Callable[[ToMaster], None], send_frame: Send
    ) -> None:
        self.host, self.launcher, self.tell = order.host, launcher, tell
        self._wanted_root = scratch_root(order.scratch)
        root = root_with_room(self._wanted_root)
        self._is_borrowed = root != self._wanted_root
        self.folder = JobFolder(
            root, order.job, order.host, order.resumable and not self._is_borrowed
        )
        self.slots = SlotPool(1)
        self._store_failed_at = -math.inf
        tls = Tls(order.credentials, self.folder.temp, order.timeout) if order.credentials else None
        self.network = Network(order.number, tls, order.timeout, send_frame, self._serve, tell)
        self.fetcher = Fetcher(order.host, self.folder, self.network, tell)
        self.store = ReplicaStore(order.stores, order.host)
        self.premerger = RunPremerger(self.folder.temp)
        self.results, self.cache_root = ResultStore(self.folder.runs), root_of(order.stores.get(""))
        self.setting: TaskSetting | None = None  # This is set when the master sends Prepare.
        self.cache: MapCache | None = None  # Prepare sets this too, under --incremental.
        self.for_tasks = self.folder  # Where the job's files and the tasks' own folders lie.
        self.collisions = Collisions()
        self._more_folders: list[JobFolder] = []
        ssh_ends = os.environ.get("SSH_CONNECTION", "").split()
        self._masters_address = tuple(ssh_ends[:1])
        sshd_address = ssh_ends[2] if len(ssh_ends) > 2 and order.host != ":" else None
        port = 0
        with contextlib.suppress(OSError):
            if tls:
                listener = listen(order.address or sshd_address)
                port = listener.getsockname()[1]
                self.network.serve(listener)
        self.info = HostInfo(
            python=sys.version.split()[0],
            sorter=engine.active.NAME,
            port=port,
            sshd_address=sshd_address,
            boot=resources.boot_id(),
            home=_home_id(),
            cores=resources.usable_cores(),
            slots=resources.default_slots(order.memory),
            scratch=self.folder.root,
            space=max(0, spare_space(self.folder.path)),
            full_scratch=self._wanted_root if self._is_borrowed else "",
        )

    def take_job(self, setting: TaskSetting, cache: MapCache | None, slots: int) -> None:
        self.setting, self.cache, self.slots = setting, cache, SlotPool(slots)

    def note_store_failure(self) -> None:
        self._store_failed_at = time.monotonic()

    def may_try_the_store(self) -> bool:
        """After a failure the master stands in for a while, so that not every task waits in vain."""
        return time.monotonic() - self._store_failed_at > STORE_RETRY_SECONDS

    def require_room(self) -> None:
        """The place that stands in for a full scratch disk may be memory, so it takes only a little."""
        if self._is_borrowed and size_of_folder(self.folder.path) > MOST_BORROWED:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._wanted_root)

    def _another_folder(self, root: str) -> JobFolder:
        self._more_folders.append(folder := JobFolder(root))
        if root != self.folder.root:
            folder.take_over()
        return folder

    def allow_programs(self) -> None:
        """Moves the tasks' folders off a scratch disk that is mounted noexec."""
        if (root := runnable_folder(self.folder.root)) and root != self.folder.root:
            self.for_tasks = self._another_folder(root)

    def folder_for_tmpdirs(self) -> str:
        """Its path is short, since programs make sockets there, whose paths may have 107 bytes."""
        return self._another_folder(self.folder.root).path

    def folder_for_the_watcher(self) -> TempFolder:
        roots = [self.for_tasks.root, "/tmp", "/dev/shm"]
        root = next((r for r in roots if os.path.isdir(r) and can_be_preloaded_from(r)), roots[0])
        return (self.for_tasks if root == roots[0] else self._another_folder(root)).temp

    def run_path(self, run: str) -> str:
        if not is_plain_name(run):
            raise Damaged(run, "no run has such a name")
        return os.path.join(self.folder.runs, run)

    def drop_run(self, run: str) -> None:
        self.results.drop(os.path.basename(self.run_path(run)))

    def learn(self, item: ShuffleUpdate) -> None:
        if isinstance(item, PeerUp):
            self.network.meet(item.host, item.peer, self._masters_address)
        elif isinstance(item, PeerLost):
            self.network.forget(item.host)
        else:
            self.fetcher.handle(item)

    def _serve(self, request: OnStream, exchange: Exchange) -> None:
        if isinstance(request, GetShare):
            send_share(self.run_path(request.run), request.selection, exchange)
        elif isinstance(request, GetSplit):
            exchange.send_body(read_file(self.store.path(request.dataset, request.name)))
        elif isinstance(request, PutSplit):
            dataset, name, crc32 = request
            write_body(exchange, lambda body: self.store.put(dataset, name, body, crc32))
            exchange.send(Ack())
        else:
            raise Error("this worker serves no such thing")

    def close(self, keep_runs: bool) -> None:
        self._close_folders(keep_runs)
        self.store.close()

    def leave_all(self) -> None:
        """Keeps all data, since a silent master may only be suspended, and return later."""
        with contextlib.suppress(OSError):
            if not self._is_borrowed:
                self.folder.make_resumable()
        self._close_folders(keep_runs=True)

    def _close_folders(self, keep_runs: bool) -> None:
        self.folder.close(keep_runs)
        for folder in self._more_folders:
            folder.close()


def _home_id() -> list[int]:
    with contextlib.suppress(OSError):
        info = os.stat(os.path.expanduser("~"))
        return [info.st_dev, info.st_ino]
    return []
