"""What hosts get from the master: the job's files, each task's order, its input, a place for parts."""

import os
from collections.abc import Callable

from unixmr.errors import Damaged, Error
from unixmr.inputs.manifest import is_plain_name
from unixmr.inputs.pieces import Checksummed
from unixmr.inputs.readings import PieceReader
from unixmr.master.cluster import Cluster, Crew
from unixmr.master.connection import Connection
from unixmr.master.datasets import keepers_up
from unixmr.master.holders import shares_folder
from unixmr.master.job import Job
from unixmr.master.output import FolderOutput, Output
from unixmr.master.planning import MapInput, Planner, slots_of
from unixmr.scheduler.messages import Start
from unixmr.sorting.sampling import SAMPLES
from unixmr.stages.shipping import Shipment
from unixmr.system.disk import read_file, remove, unique_name, write_file
from unixmr.text import quoted
from unixmr.wire.exchange import Exchange, write_body
from unixmr.wire.link import Message

SETUP_SECONDS = 3600


class Outfitter(Crew):
    """Gets a host ready for the job's tasks."""

    def __init__(self, job: Job, shipment: Shipment) -> None:
        self._job, self._shipment = job, shipment
        self.memory = job.recipe.memory
        self.earlier_runs: dict[str, list[str]] = {}
        self.own_runs: dict[str, list[str]] = {}
        self._files = {name: (path, os.stat(path)) for name, path in shipment.files.items()}

    def prepare(self, connection: Connection) -> None:
        job, shipment, local = self._job, self._shipment, connection.spec.is_local
        if not slots_of(job, connection):
            return
        files = [
            (name, path, info.st_mode | 0o100 * job.own_folder)
            for name, (path, info) in self._files.items()
        ]
        in_place = local and not (shipment.needs_folder or job.own_folder)
        connection.facts |= connection.ask(
            "prepare",
            SETUP_SECONDS,
            recipe=job.recipe,
            files=None if in_place else files,
            moved=shipment.moved,
            on_master=local,
            earlier_runs=self.earlier_runs.pop(connection.name, []),
            own_runs=list(self.own_runs.get(connection.name, [])),
        )

    def answer(self, request: Message, exchange: Exchange) -> None:
        if request["op"] != "files":
            return super().answer(request, exchange)
        for path, planned in self._files.values():
            exchange.send_body(read_file(path))
            now = os.stat(path)
            if (now.st_size, now.st_mtime_ns) != (planned.st_size, planned.st_mtime_ns):
                raise Error(f"{quoted(path)} has changed since the job began")


class Dispatcher(Outfitter):
    def __init__(self, job: Job, shipment: Shipment, output: Output) -> None:
        super().__init__(job, shipment)
        self._output = output
        self.maps: list[MapInput] = []
        self.token = unique_name()  # Keeps this run's names apart from those it resumes.
        self.listener: Callable[..., None] = lambda *_: None

    def prepare(self, connection: Connection) -> None:
        super().prepare(connection)
        shared = connection.spec.is_local
        if isinstance(self._output, FolderOutput):
            shared = shared or shares_folder(connection, self._output.drafts)
            connection.facts["output"] = self._output.target if shared else None
        connection.facts["shared"] = shared

    def joined(self, connection: Connection) -> None:
        self.listener("joined", connection)

    def left(self, host: str, why: str, for_good: bool, was_up: bool, by_pause: bool) -> None:
        self.listener("left", host, why, for_good, was_up, by_pause)

    def hear(self, connection: Connection, message: Message) -> None:
        self.listener("heard", connection, message)

    def name_of(self, attempt: int) -> str:
        return f"{self.token}-{attempt}"

    def order(
        self, start: Start, connection: Connection, cluster: Cluster, planner: Planner
    ) -> Message:
        job, name = self._job, self.name_of(start.attempt)
        variables = {"MR_TASK": f"{start.kind}-{start.task:05}", "MR_ATTEMPT": str(start.number)}
        order: Message = {
            "op": "start",
            "attempt": start.attempt,
            "kind": start.kind,
            "task": start.task,
            "number": start.number,
            "maps": len(self.maps),
            "variables": variables,
        }
        if start.kind == "reduce":
            variables["MR_PARTITION"] = str(start.task)
            order["even_if_empty"] = start.even_if_empty and not job.recipe.hadoop
        else:
            order["inputs"] = self.inputs(start.task, connection, planner)
            # Not at once: a failure that another attempt or host does not repeat is no record's.
            others = 0 if self.maps[start.task].reach == "pinned" else len(cluster.up) - 1
            is_time = start.failures >= min(job.attempts - 1, max(1, others))
            order["skip_bad"] = job.skip_bad * is_time
        if start.kind == "map" and job.reducers != 0:
            parts = 0 if job.recipe.order.hash else job.reducers or 4 * planner.slots
            return order | {
                "run": name,
                "samples": min(4096, max(SAMPLES, 32 * parts // len(self.maps))),
            }
        deliver: Message = {"name": name}
        if job.replicas:
            deliver |= {
                "dataset": self.token,
                "copies": job.replicas,
                "hosts": keepers_up(cluster, job.hosts),
            }
        elif connection.facts["shared"]:
            deliver["path"] = os.path.join(self._output.drafts, name)
        return order | {"deliver": deliver, "checksum": bool(job.output) or "path" not in deliver}

    def inputs(self, index: int, connection: Connection, planner: Planner) -> list[Message]:
        task, entries = self.maps[index], []
        for number, piece in enumerate(task.pieces):
            here = None
            on_master = connection.forked or (
                connection.spec.is_local and not piece.path.startswith("/dev/")
            )
            if piece.dataset:
                here = "copy" if connection.name in task.holders else None
            elif piece.host or on_master or not piece.path:
                here = "original"
            elif stamp := piece.stamp and planner.holders.get(piece.path, {}).get(connection.name):
                here, piece = "copy", piece._replace(stamp=stamp)
            keepers = (
                sorted(task.holders, key=lambda host: hash((host, index))) if piece.dataset else []
            )
            entries.append({"piece": piece, "index": number, "here": here, "keepers": keepers})
        return entries

    def answer(self, request: Message, exchange: Exchange) -> None:
        match request:
            case {"op": "piece", "map": int(index), "index": int(number)}:
                piece = self.maps[index].pieces[number]
                if piece.host or piece.dataset:  # Its path means something else here.
                    raise Error("the master does not have that piece")
                with PieceReader(piece) as reader:
                    exchange.send_body(reader)
                    exchange.send({"reading": reader.reading()})
            case {"op": "part", "name": name} if is_plain_name(name):
                write_body(exchange, lambda body: self._take_part(Checksummed(body), name, request))
                exchange.send({})
            case _:
                super().answer(request, exchange)

    def _take_part(self, body: Checksummed, name: str, expected: Message) -> None:
        path = os.path.join(self._output.drafts, f"{name}.{unique_name()}")
        try:
            write_file(path, body)
            if (body.size, body.checksum) != (expected["size"], expected["crc32"]):
                raise Damaged(name, "it changed on its way to the master")
            os.replace(path, os.path.join(self._output.drafts, name))
        finally:
            remove(path)
