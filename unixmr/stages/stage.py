"""The map and reduce stages, as mr-map, mr-reduce and every kind of task run them."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from unixmr.inputs.formats import peek
from unixmr.inputs.pieces import Piece
from unixmr.records.blocks import Block
from unixmr.records.lines import whole_lines
from unixmr.records.order import Order
from unixmr.sorting.scans import count_lines, expand, measure
from unixmr.sorting.sorter import sort
from unixmr.stages.dialect import Dialect
from unixmr.stages.folding import BuiltIn, is_built_in
from unixmr.stages.per_key import by_key
from unixmr.stages.process import CommandFailed, Context, Mirror, run
from unixmr.stages.scripts import Command
from unixmr.system.disk import TempFolder


class Commands(NamedTuple):
    """A built-in has its name for a line, and no steps."""

    mapper: Command | None = None
    combiner: Command | None = None
    reducer: Command | None = None
    per_key: bool = False


class Stage:
    def __init__(
        self,
        commands: Commands,
        order: Order,
        memory: int,
        context: Context,
        temp: TempFolder,
        dialect: Dialect | None = None,
    ) -> None:
        self.commands, self.order, self.memory = commands, order, memory
        self.context, self.temp, self.dialect = context, temp, dialect or Dialect()
        self.totals: Counter[str] = Counter()
        self.passes_archives = False  # Whether map output is the result, and so may be packed.

    def counted(self, chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
        for chunk in chunks:
            self.totals[f"{name} bytes"] += len(chunk)
            self.totals[f"{name} records"] += count_lines(chunk)
            yield chunk

    def map(
        self, chunks: Iterable[bytes], piece: Piece, mirror: Mirror | None = None
    ) -> Iterator[bytes]:
        """The mapper's output for one piece, as whole lines."""
        assert self.commands.mapper
        variables = {"MR_INPUT_FILE": piece.name, **self.dialect.piece_variables(piece)}
        chunks = self.counted(self.dialect.to_mapper(chunks, piece), "map input")
        output = run(
            self.commands.mapper, chunks, self.context.with_variables(variables), mirror=mirror
        )
        lines = self._as_lines(output, f"the mapper's output for {piece.source}")
        # A checksum shows damage only at the end of the input, however the mapper took it.
        unread = chunks if piece.codec or piece.checksum is not None else ()
        try:
            yield from self.counted(self.dialect.from_mapper(lines), "map output")
        except CommandFailed:
            deque(unread, 0)
            raise
        deque(unread, 0)

    def _as_lines(self, output: Iterable[bytes], source: str) -> Iterator[bytes]:
        format = ""
        if self.passes_archives:
            format, output = peek(output, up_to_a_line=True)
        yield from output if format else whole_lines(output, source)

    def run_blocks(self, lines: Iterable[bytes], threads: int = 1) -> Iterator[Block]:
        """Map output as a run holds it: sorted, combined, and folded for a built-in reducer."""
        memory, (_, combiner, reducer, _) = self.memory, self.commands
        if combiner:
            memory //= 2
            blocks = sort(lines, self.order.unhashed(), memory, self.temp, threads)
            # Sorted again, since nothing obliges a combiner to keep keys or their order.
            combined = whole_lines(self._apply(combiner, blocks), "the combiner's output")
            lines = self.counted(self.dialect.from_combiner(combined), "combiner output")
        blocks = sort(lines, self.order, memory, self.temp, threads)
        if reducer and is_built_in(reducer.line):
            return BuiltIn(reducer.line, self.order).for_run(blocks)
        return blocks

    def reduce(self, blocks: Iterable[Block], even_if_empty: bool) -> Iterable[bytes]:
        """A part's bytes, from the merge of its runs."""
        reducer = self.commands.reducer
        if reducer and is_built_in(reducer.line):
            output = BuiltIn(reducer.line, self.order).of_runs(self._tallied(blocks))
        elif reducer:
            lines = self.dialect.to_reducer(self.counted(expand(blocks), "reduce input"))
            output = self.through(reducer, lines, even_if_empty, self.commands.per_key)
        else:
            output = self.dialect.own_reducer(self._tallied(blocks)) or self.counted(
                expand(blocks), "reduce input"
            )
        return self.dialect.to_part(output, "reducer" if reducer else "merge")

    def _tallied(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            records, size, _ = measure(block, self.order.separator)
            self.totals.update({"reduce input records": records, "reduce input bytes": size})
            yield block

    def _apply(self, combiner: Command, blocks: Iterable[Block]) -> Iterator[bytes]:
        if is_built_in(combiner.line):
            return BuiltIn(combiner.line, self.order).of_lines(blocks)
        return self.through(combiner, self.dialect.to_reducer(expand(blocks)), even_if_empty=False)

    def through(
        self,
        command: Command,
        lines: Iterable[bytes],
        even_if_empty: bool,
        per_key: bool = False,
        stdout: int | None = None,
    ) -> Iterator[bytes]:
        if per_key:
            for key, values in by_key(lines, self.order):
                context = self.context.with_variables({"MR_KEY": key})
                yield from run(command, values, context, stdout)
            return
        lines = iter(lines)
        first = list(islice(lines, 1))
        if first or even_if_empty:
            yield from run(command, chain(first, lines), self.context, stdout)
