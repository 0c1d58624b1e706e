"""How large splits are, and whether a file is cut where it lies or spooled into new files."""

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from unixmr.plan.trial import Candidate, Trial
from unixmr.runtime.records.lines import Ending, start_of, whole_lines
from unixmr.runtime.sources.cutting import MAX_SPLIT, cut_file, read_as_it_is, read_input, spool
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.feeding import path_for_copy
from unixmr.runtime.sources.formats import CODECS
from unixmr.runtime.sources.framing import Framing, sample_in
from unixmr.runtime.sources.pieces import FileRange, Piece, spool_file
from unixmr.runtime.specs import Plan
from unixmr.runtime.system.disk import TempFolder

ARCHIVE_RATIO = 4  # A guess at how much an archive grows.
FIRST_OF_A_STREAM = 1 << 20
SMALLEST_SPLIT = 256 << 10
WAVES, MANY_WAVES = 4, 32
SEGMENT = 16 << 20  # Of splits under --incremental, which must not depend on the input.
HIGHEST_RATIO = 64  # Of an archive that does not say how large it gets.
MOST_FILES, MOST_FILES_WITH_PACK = 64, 4096  # Of a task.
FED = InputFile("stream", "-", "-")


class Readers(NamedTuple):
    """What the splitter must know of those that will read the pieces."""

    slots: int
    codecs: Container[str] = CODECS  # That all of them can unpack.
    can_open_stdin: bool = True  # If it is a file.
    get_spools_cheaply: bool = True


class Sizing(NamedTuple):
    size: int  # Of splits.
    is_fixed: bool  # Else those of a stream start small, and grow.


def weight_of(size: int, codec: str) -> int:
    return size * ARCHIVE_RATIO if codec else size


def may_be_cut(file: InputFile, size: int, cuts_archives: bool) -> bool:
    """Into splits of that size."""
    if not file.format:
        return file.size > size
    ratio = ARCHIVE_RATIO if file.format == "gz" else HIGHEST_RATIO
    return cuts_archives and max(file.size * ratio, file.last_member) > size


def files_to_cut(
    files: Iterable[InputFile],
    size: int,
    framing: Framing,
    cuts_archives: bool = False,
    host: str = "",
) -> Iterator[Candidate]:
    """For the trial. Streams are left out: they can be read only once."""
    from unixmr.runtime.task.trial import sample_of_file

    for file in files:
        if file.stamp and may_be_cut(file, size, cuts_archives):
            first = FIRST_OF_A_STREAM if file.format and not cuts_archives else size
            yield Candidate(
                file, first, None if host else partial(sample_of_file, file, first, framing), host
            )


def even_size(total: int, slots: int, finely: bool = False, largest: int = MAX_SPLIT) -> int:
    """In whole waves over the slots, and several waves where that is not tiny."""
    waves = WAVES if finely else min(WAVES, total // (slots * (16 << 20)))
    waves = max(-(-total // (slots * largest)), waves, 1)
    return max(1 if finely else SMALLEST_SPLIT, -(-total // (slots * waves)))


def fine_sizes(chunks: Iterable[bytes], slots: int) -> tuple[Iterator[bytes], Iterator[int]]:
    """The same stream, and sizes of splits that keep all slots busy even if it is short."""
    start, whole = start_of(chunks, enough := min(slots * FIRST_OF_A_STREAM, MAX_SPLIT))
    if (total := sum(map(len, start))) < enough:
        return whole, itertools.repeat(even_size(total, slots, finely=True))
    return whole, growing_sizes(slots)


class Grouping(NamedTuple):
    """Small files that lie together share a task. With --pack they share its mapper too."""

    size: int
    most: int

    @classmethod
    def of(cls, plan: Plan, size: int, files: int, slots: int) -> "Grouping":
        if plan.hadoop:
            return cls(size, 1)
        if plan.pack:  # Each task costs a start of the mapper, so leave no few files over.
            roomy = plan.split_size or size + size // 8
            return cls(roomy, min(MOST_FILES_WITH_PACK, -(-files // slots)))
        return cls(size, min(MOST_FILES, files // (WAVES * slots)))

    @staticmethod
    def admits(piece: Piece) -> bool:
        content = piece.content
        return isinstance(content, FileRange) and 2 * content.length > content.stamp.size

    def has_room(self, pieces: int, weight: int, piece: Piece) -> bool:
        """In a group of so many pieces, of that weight."""
        fits = weight + weight_of(piece.size, piece.codec) <= self.size
        return fits and pieces < self.most and self.admits(piece)


def growing_sizes(slots: int) -> Iterator[int]:
    """For a stream of unknown length: small splits get every slot going, large ones cost less."""
    size = FIRST_OF_A_STREAM
    while True:
        yield from itertools.repeat(size, slots)
        size = min(2 * size, MAX_SPLIT)


def sizing_for(
    plan: Plan,
    files: Iterable[InputFile],
    slots: int,
    other_bytes: int = 0,
    is_incremental: bool = False,
) -> Sizing:
    if plan.split_size or is_incremental:
        return Sizing(plan.split_size or SEGMENT, is_fixed=True)
    total = other_bytes + sum(weight_of(file.size, file.format) for file in files)
    largest = MAX_SPLIT
    if plan.shuffles and total > MANY_WAVES * slots * MAX_SPLIT and plan.memory >= 4 * MAX_SPLIT:
        largest *= 2  # Half as many runs to merge.
    return Sizing(even_size(total, slots, plan.stages[0].spreads_finely, largest), is_fixed=False)


class Splitter:
    def __init__(
        self,
        plan: Plan,
        files: Sequence[InputFile],
        sizing: Sizing,
        readers: Readers,
        temp: TempFolder,
        trial: Trial | None = None,
    ) -> None:
        """`trial` is for a long stream, if it is still awaited."""
        self._trial = trial
        self._plan, self._sizing, self._readers, self._temp = plan, sizing, readers, temp
        large = [f for f in files if f.format and weight_of(f.size, f.format) > sizing.size]
        # An archive cannot be cut. Where too few of them would leave slots idle, we unpack them.
        is_worth_it = len(large) < readers.slots and readers.get_spools_cheaply
        self._spread = set(large if is_worth_it else ())

    def spools(self, file: InputFile) -> bool:
        framing = self._plan.framing
        can_open_stdin = self._readers.can_open_stdin and not framing.whole_files
        if not file.stamp or (file.label == "-" and not can_open_stdin):
            return True
        if framing.whole_files or framing.sample:
            return bool(file.format and framing.sample)
        return bool(file.format) and (
            file in self._spread or file.format not in self._readers.codecs
        )

    def pieces(self, file: InputFile, ending: Ending = "add") -> Iterator[Piece]:
        if self.spools(file) and self._plan.framing.whole_files:
            whole = Piece(None, file.name, file.label, ending=ending)
            path = path_for_copy(whole, self._temp.new_folder())
            return iter([whole._replace(content=spool_file(path, read_as_it_is(file)))])
        if self.spools(file):
            return self.spool(file, read_input(file, ending), ending)
        size = self._trial.size_of_splits(self._sizing.size) if self._trial else self._sizing.size
        return cut_file(file, size, self._plan.framing, ending=ending)

    def pieces_of_feed(self, chunks: Iterable[bytes]) -> Iterator[Piece]:
        ending = self._plan.ending_of(is_last_file=True)
        return self.spool(FED, whole_lines(chunks, FED.source, ending=ending), ending)

    def spool(
        self, file: InputFile, lines: Iterable[bytes], ending: Ending = "add"
    ) -> Iterator[Piece]:
        slots, framing = self._readers.slots, self._plan.framing
        if framing.sample:  # Before anything reads ahead.
            lines = sample_in(lines, framing, file.source)
        sizes = growing_sizes(slots)
        if self._sizing.is_fixed:
            sizes = itertools.repeat(self._sizing.size)
        elif self._plan.stages[0].spreads_finely:
            lines, sizes = fine_sizes(lines, slots)
        if self._trial:
            first = self._sizing.size if self._sizing.is_fixed else FIRST_OF_A_STREAM
            lines = self._trial.hold_on_a_stream(file, lines, first)
            sizes = map(self._trial.size_of_splits, sizes)
        return spool(lines, file, sizes, framing, self._temp.new_path, ending)
