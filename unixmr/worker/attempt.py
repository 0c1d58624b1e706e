"""The worker's side of an attempt: bring its input here, run the task, deliver its part."""

import contextlib
import json
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from unixmr.errors import Error
from unixmr.inputs.cutting import MAX_SPLIT, ranges
from unixmr.inputs.formats import HEAD_SIZE, format_of
from unixmr.inputs.framing import Framing
from unixmr.inputs.manifest import StoredSplit
from unixmr.inputs.pieces import Checksummed, Piece, read_checked
from unixmr.inputs.readings import Reading
from unixmr.system.disk import opened, read_range, remove, unique_name, write_file
from unixmr.system.scratch import JobFolder
from unixmr.wire.exchange import Exchange, Unreachable
from unixmr.wire.link import Message
from unixmr.wire.network import MASTER, Network
from unixmr.wire.replicas import fetch_split, spread_split
from unixmr.worker.gatherer import Gatherer
from unixmr.worker.launcher import Launcher, Line
from unixmr.worker.store import Store
from unixmr.worker.task import failure_of


class Workshop(NamedTuple):
    """What attempts use of their worker."""

    host: str
    folder: JobFolder
    launcher: Launcher
    network: Network
    gatherer: Gatherer
    store: Store
    tell: Callable[[Message], None]
    setting: Message  # The part of a task's order that all tasks share.


class Killed(Error):
    pass


class Attempt:
    def __init__(self, shop: Workshop, order: Message) -> None:
        self._shop, self._order = shop, order
        self._lock = threading.Lock()
        self._process = 0
        self._killed = False
        self._temp = ""
        self._read_by_master: dict[int, Reading] = {}

    def kill(self) -> None:
        with self._lock:
            self._killed = True
            self._shop.launcher.kill(self._process)

    def _until_killed(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._killed:
                raise Killed
            yield chunk

    def run(self, report: Callable[[Message], None]) -> None:
        result: Message = {}
        try:
            self._temp = self._shop.folder.temp.new_path()
            os.mkdir(self._temp)
            work = {"map": self._map, "reduce": self._reduce}.get(self._order["kind"])
            result = work() if work else self._launch({})
            if "part" in result:
                result["part"] |= self._deliver(result["part"])
        except Exception as error:
            result["failure"] = failure_of(error) | (
                {"fault": "input"} if isinstance(error, Unreachable) else {}
            )
        if "run" in self._order and ("failure" in result or self._killed):
            remove(os.path.join(self._shop.folder.runs, self._order["run"]))
        report(result)
        remove(self._temp)

    def _launch(self, more: Message) -> Message:
        shop, order = self._shop, self._order
        task = shop.setting | order | more | {"temp": self._temp}
        task["variables"] = shop.setting["variables"] | order.get("variables", {})
        if "run" in order:
            task["run_path"] = os.path.join(shop.folder.runs, order["run"])
        if "deliver" in order:
            task["part_path"] = order["deliver"].get("path") or f"{self._temp}/part"
        line = shop.launcher.start(lasting=order["kind"] == "setup")
        result: Message = {}
        try:
            with self._lock:
                self._process = line.number
            if not self._killed:
                result = self._converse(line, task)
        finally:
            with self._lock:  # From here on a late kill must not hit the process's next task.
                self._process = 0
                stays = result.get("stays") and not self._killed and order["kind"] != "setup"
            shop.launcher.idle.append(line) if stays else line.close()
        if not result:
            raise Error("the task's process ended without a word")
        return result

    def _converse(self, line: Line, task: Message) -> Message:
        with contextlib.suppress(ConnectionError):
            line.socket.sendall(json.dumps(task).encode() + b"\n")
            for text in line.reader:
                try:
                    report: Message = json.loads(text)
                except ValueError:  # It died in mid-sentence.
                    continue
                if "died" in report:
                    raise Error(f"the task's process {report['died']}")
                if "end" in report:
                    return report
                if report and "attempt" in task:
                    self._shop.tell({"op": "progress", "attempt": task["attempt"], **report})
        return {}

    def _map(self) -> Message:
        inputs = self._order["inputs"]
        result = self._launch({"pieces": [self._bring(entry, entry["here"]) for entry in inputs]})
        failure, local = result.get("failure", {}), all(entry["here"] for entry in inputs)
        has_copies = any(entry["here"] == "copy" for entry in inputs)
        if has_copies and (failure.get("changed") or failure.get("damaged")):
            # A data set's split is a task of its own, so no good copy is passed over here.
            pieces = [self._bring(entry, entry["here"] == "original") for entry in inputs]
            result, local = self._launch({"pieces": pieces}), False
        if "readings" in result:
            result["readings"] = [
                self._read_by_master.get(entry["index"], reading)
                for entry, reading in zip(inputs, result["readings"], strict=False)
            ]
        return result | {"local": local}

    def _bring(self, entry: Message, use_ours: object) -> Piece:
        shop, piece = self._shop, Piece.from_json(entry["piece"])
        if use_ours:
            return (
                piece._replace(path=shop.store.path(piece.dataset, piece.path))
                if piece.dataset
                else piece
            )
        path = os.path.join(self._temp, unique_name())
        if piece.dataset:
            return fetch_split(
                shop.network, piece, [h for h in entry["keepers"] if h != shop.host], path
            )

        def receive(exchange: Exchange) -> Piece:
            exchange.send({"op": "piece", "map": self._order["task"], "index": entry["index"]})
            body = Checksummed(self._until_killed(exchange.receive_body()))
            write_file(path, body)
            self._read_by_master[entry["index"]] = Reading(*exchange.receive()["reading"])
            return piece.copied_to(path, body.size, body.checksum)

        return shop.network.call(MASTER, receive, piece.length)

    def _reduce(self) -> Message:
        gatherer, part = self._shop.gatherer, self._order["task"]
        sources = gatherer.sources(part)
        if sources is None:
            raise Unreachable("some of its input was lost")
        result = self._launch(sources)
        if damaged := result.get("failure", {}).get("damaged"):
            gatherer.found_damage(part, damaged, result["failure"]["message"])
        return result

    def _deliver(self, part: Message) -> Message:
        target, path = self._order["deliver"], f"{self._temp}/part"
        if "path" in target:
            return {}
        if "dataset" in target:
            deque(read_checked(path, part["size"], part["crc32"]), 0)
            return {"splits": list(self._replicate(path, part["size"], target))}

        def send(exchange: Exchange) -> None:
            exchange.send({"op": "part", "name": target["name"], **part})
            exchange.send_body(self._until_killed(read_checked(path, part["size"], part["crc32"])))
            exchange.receive()

        self._shop.network.call(MASTER, send, part["size"])
        return {}

    def _replicate(self, path: str, size: int, target: Message) -> Iterator[StoredSplit]:
        shop, dataset = self._shop, target["dataset"]
        others = [host for host in target["hosts"] if host != shop.host]
        with opened(path) as fd:
            cuts = ranges(partial(read_range, fd), 0, size, MAX_SPLIT, Framing(), "the output")
            is_packed = format_of(os.pread(fd, HEAD_SIZE, 0))
            for number, (offset, length) in enumerate([(0, size)] if is_packed else cuts):
                name, read = f"{target['name']}-{number}", partial(read_range, fd, offset, length)
                deque(chunks := Checksummed(read()), 0)
                shop.store.put(dataset, name, read(), chunks.checksum)
                turn = (self._order["attempt"] + number) % max(len(others), 1)
                keepers, _ = spread_split(
                    shop.network,
                    dataset,
                    name,
                    chunks.checksum,
                    read,
                    others[turn:] + others[:turn],
                    target["copies"] - 1,
                )
                yield StoredSplit(
                    name, length, chunks.checksum, [shop.host, *keepers], first=not number
                )
