"""Keeps the results that the scheduler accepts, and offers it those of an earlier run."""

import os
from collections import Counter

from unixmr.errors import DataError, Error
from unixmr.history.journal import Fact
from unixmr.history.recorder import Recorder
from unixmr.inputs.manifest import StoredSplit
from unixmr.inputs.readings import Reading
from unixmr.master.dispatch import Dispatcher
from unixmr.master.job import Job
from unixmr.master.output import FolderOutput, Output
from unixmr.master.planning import MapInput
from unixmr.master.resume import Earlier
from unixmr.master.verifier import Verifier
from unixmr.records.order import Order
from unixmr.scheduler import messages as m
from unixmr.stages.stderr import MAX_COUNTERS, OVERFLOW, CounterNames
from unixmr.system.disk import remove
from unixmr.text import from_json, printable
from unixmr.wire.link import Message

HOT_KEYS = 10
KEYS_WATCHED = 5000


class TooManySkipped(DataError):
    pass


def map_output_of(output: Message, order: Order) -> m.MapOutput:
    keys = list(map(from_json, output["keys"]))
    ranks = list(map(order.key.encode, keys)) if order.keys else keys
    return m.MapOutput(
        run=output["run"],
        digest=output["digest"],
        size=output["size"],
        records=output["records"],
        bare=output["bare"],
        ranks=ranks,
        stride=output["stride"],
        part_sizes=output["part_sizes"],
    )


class Results:
    def __init__(
        self,
        job: Job,
        recorder: Recorder,
        output: Output,
        dispatcher: Dispatcher,
        earlier: Earlier,
        verifier: Verifier,
    ) -> None:
        self._verifier = verifier
        self._job, self._recorder, self._output = job, recorder, output
        self._dispatcher, self._earlier = dispatcher, earlier
        self.skipped: dict[int, list[Message]] = {}
        self.splits: dict[int, list[StoredSplit]] = {}  # By part, when the output is a data set.
        self.reused = self.mapped_size = 0
        self._unchanged_maps = 0
        self._key_bytes: Counter[str] = Counter()
        self._sampled: set[int] = set()
        self._counter_names = CounterNames()
        self._has_lost_counters = False

    def accept(self, kind: str, index: int, host: str, name: str, report: Message) -> None:
        result: Fact = {
            key: report[key]
            for key in ("totals", "counters", "local", "output", "part", "readings")
            if key in report
        }
        if "part" in result:
            self._commit(index, name, result["part"])
        if kind == "map":
            task = self._dispatcher.maps[index]
            result |= {"identity": task.identity(), "skipped": report["skipped"]}
            if (
                task.is_spooled
                and "part" in result
                and not (self._job.replicas or report["skipped"])
            ):
                remove(task.pieces[0].path)  # With its part at its place, it never runs again.
        self._keep({**result, "kind": kind, "task": index, "host": host})

    def _commit(self, index: int, name: str, part: Message) -> None:
        if "splits" in part:
            self.splits[index] = [StoredSplit(*split) for split in part.pop("splits")]
        elif os.path.getsize(os.path.join(self._output.drafts, name)) == part["size"]:
            self._output.commit(index, name, part["crc32"])
        else:
            raise Error(f"part {index} does not have the size that its host wrote")

    def _keep(self, result: Fact) -> None:
        index = result["task"]
        if result["kind"] == "map":
            self.skipped.pop(index, None)
            self.skipped.update({index: result["skipped"]} if result["skipped"] else {})
            pieces = self._dispatcher.maps[index].pieces
            self._verifier.add(pieces, [Reading(*reading) for reading in result["readings"]])
        if output := result.get("output"):
            self._dispatcher.own_runs.setdefault(result["host"], []).append(output["run"])
            if "keys" in output and index not in self._sampled:
                self._sampled.add(index)
                self._watch_keys(output)
            # A resume samples the run anew, as it has to read it anyway.
            result["output"] = {key: output[key] for key in ("run", "digest", "records")}
        result["counters"] = self._counter_names.capped(result["counters"])
        if OVERFLOW[1] in result["counters"].get(OVERFLOW[0], ()) and not self._has_lost_counters:
            self._has_lost_counters = True
            self._recorder.warn(
                f"the job has more than {MAX_COUNTERS:,} counters; others are dropped"
            )
        self._recorder.record(
            "result", **{k: v for k, v in result.items() if k not in ("fact", "at")}
        )
        if sum(map(len, self.skipped.values())) > self._job.skip_bad:
            raise TooManySkipped

    def revoke(self, kind: str, index: int, for_good: bool) -> None:
        self._recorder.record("revoke", kind=kind, task=index)
        if kind == "map":
            self.skipped.pop(index, None)
        if kind == "reduce" or self._job.reducers == 0:
            self.splits.pop(index, None)
            self._output.revoke(index)
            if for_good and not self._job.replicas:
                self._output.commit(index, None)

    def lost_parts(self, host: str) -> list[int]:
        """Those of a data set that have lost a split's last copy with this host."""
        for split in (split for splits in self.splits.values() for split in splits):
            split.hosts[:] = [other for other in split.hosts if other != host]
        return [
            index
            for index, splits in self.splits.items()
            if not all(split.hosts for split in splits)
        ]

    def _watch_keys(self, output: Message) -> None:
        self.mapped_size += output["size"]
        sampled: Counter[str] = Counter(output["keys"])
        for key, hits in sampled.items():
            # One hit says only that some line had to be there.
            self._key_bytes[key[:200]] += (
                hits if key[:200] in self._key_bytes else hits - 1
            ) * output["stride"]
        if len(self._key_bytes) > 2 * KEYS_WATCHED:
            self._key_bytes = Counter(dict(self._key_bytes.most_common(KEYS_WATCHED)))

    def hot_keys(self) -> list[Message]:
        return [
            {
                "key": printable(from_json(key), 100),
                "bytes": size,
                "share": min(1, size / self.mapped_size),
            }
            for key, size in self._key_bytes.most_common(HOT_KEYS)
            if size * 500 > self.mapped_size
        ]

    # Resuming

    def _part_stands(self, result: Fact) -> bool:
        output, part = self._output, result["part"]
        if self._job.replicas or not isinstance(output, FolderOutput):
            return False
        if stands := output.still_has(result["task"], part["size"], part["crc32"]):
            output.reuse(result["task"], part["crc32"])
        return stands

    def offer_split(self, index: int, task: MapInput, verified: dict[str, Message]) -> m.Split:
        split, result = (
            m.Split(task.size, task.holders, task.reach),
            self._earlier.results.get(("map", index)),
        )
        if not result or result["identity"] != task.identity() or "readings" not in result:
            return split
        self._unchanged_maps += 1
        if "part" in result:
            if not self._part_stands(result):
                return split
            split = split._replace(earlier=m.MapOutput("", ""))
        else:
            # Even without its run it counts: its digest shows whether finished parts still hold.
            output = result["output"]
            if sample := verified.get(result["host"], {}).get(output["run"]):
                result = result | {"output": output | sample}
                earlier = map_output_of(result["output"], self._job.recipe.order)
                split = split._replace(earlier=earlier, earlier_host=result["host"])
            else:
                gone = m.MapOutput(output["run"], output["digest"], records=output["records"])
                split = split._replace(earlier=gone)
        stands = "part" in result or bool(split.earlier_host)
        self.reused += stands
        self._keep(result | {"reused": stands})
        return split

    def offer_parts(self) -> m.InputEnded:
        earlier, maps = self._earlier, len(self._dispatcher.maps)
        if not earlier.plan or not earlier.maps == self._unchanged_maps == maps:
            return m.InputEnded()
        parts = [
            r
            for (kind, _), r in earlier.results.items()
            if kind == "reduce" and self._part_stands(r)
        ]
        self.reused += len(parts)
        return (
            m.InputEnded(earlier.plan, [result["task"] for result in parts])
            if parts
            else m.InputEnded()
        )

    def keep_offered(self, parts: m.InputEnded) -> None:
        for index in parts.committed:
            self._keep(self._earlier.results["reduce", index] | {"reused": True})
