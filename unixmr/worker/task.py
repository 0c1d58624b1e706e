"""The work of one attempt, once its input is on this host."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from unixmr.errors import Damaged, DataError, Error, unexpected
from unixmr.inputs.pieces import Checksummed, Piece, decode, stored_bytes
from unixmr.inputs.readings import PieceReader, Reading
from unixmr.inputs.stamps import Changed
from unixmr.records.blocks import Block, Extent
from unixmr.sorting.runs import Run, Selection, write_run
from unixmr.sorting.sampling import Sampler
from unixmr.sorting.sorter import free_spare_memory, merge
from unixmr.sorting.sources import Source
from unixmr.stages.culprits import ROUNDS_TO_NAME, ROUNDS_TO_SKIP, Culprit, Search
from unixmr.stages.dialect import Dialect
from unixmr.stages.process import CommandFailed, Mirror, run
from unixmr.stages.recipe import Recipe
from unixmr.stages.scripts import Command, Step
from unixmr.stages.stage import Commands, Stage
from unixmr.stages.stderr import StderrLog
from unixmr.system.disk import TempFolder, write_file
from unixmr.system.environment import parse_environment
from unixmr.system.resources import lower_priority
from unixmr.text import from_json, printable, to_json
from unixmr.wire.link import Message

# A profile may replace the PATH. What sshd gave comes after the profile's, as in a login; what
# Slurm or a container gave was chosen by the user, and stays first.
# `conda` is a function of interactive shells, and often not on the PATH of others.
_PRELUDE = """if [ -n "${SSH_CONNECTION-}" ]; then PATH=$PATH:$MR_PATH; else PATH=$MR_PATH:$PATH; fi
unset MR_PATH
if [ -n "${BASH_VERSION-}" ] && ! declare -F conda > /dev/null; then
  conda() {
    unset -f conda
    local program hook
    for program in "${CONDA_EXE-}" "$(command -v conda)" \\
        ~/{miniconda3,miniforge3,anaconda3,mambaforge}/bin/conda /opt/conda/bin/conda; do
      if [ -x "$program" ]; then
        hook=$("$program" shell.bash hook) && eval "$hook" && conda "$@"
        return
      fi
    done
    echo "conda was not found; begin --setup with: . /PATH/TO/etc/profile.d/conda.sh &&" >&2
    return 127
  }
fi"""
_PRINT_ENVIRONMENT = """import os, sys
try: data = open("/proc/self/environ", "rb").read()
except OSError: data = b"\\0".join(map(b"=".join, os.environb.items()))
open(sys.argv[1], "wb").write(data)"""


class Unwanted(DataError):
    """More bad records than --skip-bad allows."""


def selection_from_json(data: list[Any]) -> Selection:
    part, *cuts = data
    return Selection(part, *(None if cut is None else from_json(cut) for cut in cuts))


def failure_of(error: BaseException) -> Message:
    failure = {
        "message": str(unexpected(error)),
        "fault": "fatal" if isinstance(error, DataError) else "task",
    }
    details: Message = {
        "changed": isinstance(error, Changed),
        "unwanted": isinstance(error, Unwanted),
    }
    if isinstance(error, Damaged):
        details |= {"fault": "input", "damaged": error.path}
    if isinstance(error, CommandFailed):
        details |= {"program": error.program, "status": error.exit_status}
    return failure | details


def sample_of(sampler: Sampler) -> Message:
    sizes = {"size": sampler.size, "records": sampler.records, "bare": sampler.bare}
    keys = list(map(to_json, sampler.keys))
    return sizes | {"keys": keys, "stride": sampler.stride, "part_sizes": sampler.part_sizes}


def stderr_lines(failure: Message) -> list[str]:
    """A failed command's last words, as part of a message."""
    lines = from_json(failure.get("last", "")).splitlines()
    return [f"  | {printable(line.expandtabs(), 300)}" for line in lines[-12:]]


def _blocks_in(path: str, spans: list[list[int]]) -> Iterator[Block]:
    for start, end in spans:
        yield from Extent(path, start, end).blocks()


def _dialect(recipe: Recipe) -> Dialect:
    if recipe.hadoop is None:
        return Dialect()
    from unixmr.hadoop.dialect import HadoopDialect

    return HadoopDialect(recipe.hadoop, recipe.order)


class Task:
    def __init__(self, order: Message) -> None:
        self._order = order
        self.recipe = recipe = Recipe.from_json(order["recipe"])
        self._stderr = StderrLog()
        self._skipped: list[Message] = []
        self._readings: list[Reading] = []
        self._piece = self._read = 0
        dialect = _dialect(recipe)
        variables = order["variables"] | dialect.variables(
            order["kind"], order.get("task", 0), order.get("number", 1), order.get("maps", 0)
        )
        mapper, combiner, reducer = (c and Command.from_json(c) for c in order["commands"][:3])
        self._stage = Stage(
            Commands(mapper, combiner, reducer, recipe.per_key),
            recipe.order,
            recipe.memory,
            recipe.context(order["folder"], variables, self._stderr),
            TempFolder(order["temp"]),
            dialect,
        )

    def run(self) -> Message:
        if self.recipe.nice:
            lower_priority()
        work = {"map": self._map, "reduce": self._reduce, "setup": self._setup}[self._order["kind"]]
        try:
            return (self._diagnose() if self._order.get("diagnose") else work()) | self.outcome()
        except Exception as error:
            return self.outcome(error)

    def outcome(self, error: BaseException | None = None) -> Message:
        outcome: Message = {"stderr": to_json(self._stderr.take_rest()), "skipped": self._skipped}
        if error:
            details = {"piece": self._piece, "last": to_json(self._stderr.last_lines())}
            outcome["failure"] = failure_of(error) | details
        return outcome | {"counters": self._stderr.counters, "totals": dict(self._stage.totals)}

    def activity(self) -> object:
        """Changes whenever the task reads, writes or reports."""
        return dict(self._stage.totals), self._stderr.reports

    def progress(self) -> Message:
        read = self._read or self._stage.totals["reduce input bytes"]
        news = to_json(self._stderr.take_news())
        return {"read": read, "status": self._stderr.status, "stderr": news}

    def _pieces(self) -> Iterator[Piece]:
        for number, data in enumerate(self._order["pieces"]):
            self._piece = number
            yield Piece.from_json(data)

    def _watch_input(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._read += len(chunk)
            yield chunk

    def _map_piece(self, piece: Piece) -> Iterator[bytes]:
        with PieceReader(piece) as reader:
            if self._order.get("skip_bad"):
                yield from self._map_skipping(reader, piece)
            else:
                yield from self._map_all(reader, piece)
            self._readings.append(reader.reading())

    def _map_all(self, reader: PieceReader, piece: Piece) -> Iterator[bytes]:
        chunks = decode(self._watch_input(reader), piece, self.recipe.framing)
        if (
            not reader.file
            or piece.codec
            or piece.header
            or piece.drop_header
            or self.recipe.hadoop
        ):
            yield from self._stage.map(chunks, piece)
            return
        try:
            mirror = Mirror(reader.file.fd, piece.offset, piece.offset + piece.length)
            yield from self._stage.map(chunks, piece, mirror)
        finally:
            reader.file.check()  # The mapper has read the file's pages, later than we did.

    def _map_skipping(self, reader: PieceReader, piece: Piece) -> Iterator[bytes]:
        allowed = self._order["skip_bad"] - len(self._skipped)
        search = Search(self._stage, piece, reader, self.recipe.framing)
        culprits = search.culprits(allowed + 1, ROUNDS_TO_SKIP) if search.fails_whole() else []
        self._skipped += map(self._describe, culprits)
        if len(culprits) > allowed:
            raise Unwanted("more records make the mapper fail than --skip-bad allows")
        return self._stage.map(self._watch_input(search.without(culprits)), piece)

    def _describe(self, culprit: Culprit) -> Message:
        return {"piece": self._piece, "line": culprit.line, "text": to_json(culprit.text)}

    def _map(self) -> Message:
        lines = chain.from_iterable(map(self._map_piece, self._pieces()))
        if "part_path" in self._order:
            self._stage.passes_archives = not self.recipe.hadoop
            part = self._write_part(self._stage.dialect.to_part(lines, "map"))
            return part | {"readings": self._readings}
        sampler = Sampler(self.recipe.order, self._order["samples"], self._order["task"])
        blocks = sampler.watch(self._stage.run_blocks(lines))
        digest = write_run(self._order["run_path"], blocks, self.recipe.order)
        return {"output": {"digest": digest, **sample_of(sampler)}, "readings": self._readings}

    def _diagnose(self) -> Message:
        piece = next(self._pieces())
        search = Search(self._stage, piece, stored_bytes(piece), self.recipe.framing)
        self._skipped += map(self._describe, search.culprits(1, ROUNDS_TO_NAME))
        return {}

    def _reduce(self) -> Message:
        order, stage = self._order, self._stage
        free_spare_memory()
        selection = selection_from_json(order["selection"])
        sources = [Run(path).source(selection) for path in order["runs"]]
        for path, spans, widest in order["fetched"]:
            size = sum(end - start for start, end in spans)
            sources.append(Source(partial(_blocks_in, path, spans), size, widest))
        sources = [source for source in sources if source.size]
        blocks = merge(sources, stage.order, stage.memory, stage.temp) if sources else iter(())
        return self._write_part(stage.reduce(blocks, order["even_if_empty"]))

    def _write_part(self, chunks: Iterable[bytes]) -> Message:
        chunks = self._stage.dialect.pack(self._stage.counted(chunks, "output"))
        checked = Checksummed(chunks)
        size = write_file(self._order["part_path"], checked if self._order["checksum"] else chunks)
        return {"part": {"size": size, "crc32": checked.checksum}}

    def _setup(self) -> Message:
        context, path = self._stage.context, self._stage.temp.new_path()
        report = shlex.join([sys.executable, "-I", "-S", "-c", _PRINT_ENVIRONMENT, path])
        script = f"{_PRELUDE}\n{{ {self.recipe.setup}\n}} >&2 || exit\nexec {report}"
        shell = [shutil.which("bash") or "sh", *["-l"] * self._order["login"]]
        context = context.with_variables({"MR_PATH": context.variables.get("PATH", os.defpath)})
        command = Command("--setup", [Step([*shell, "-c", script], "--setup")], [])
        with open(os.devnull, "wb") as nowhere:
            list(run(command, [], context._replace(ok_statuses=()), nowhere.fileno()))
        if not os.path.exists(path):
            raise Error("--setup ended its shell, and so left no environment")
        with open(path, "rb") as file:
            return {"variables": parse_environment(file.read())}
