"""How large splits are, and how many small files share one."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unixmr.plan.sources import Source
from unixmr.runtime.graph import Plan
from unixmr.runtime.records.lines import start_of
from unixmr.runtime.sources.input_ranges import FileRange, Piece, UrlRange
from unixmr.runtime.sources.splitting import (
    ARCHIVE_RATIO,
    FIRST_OF_A_STREAM,
    MAX_SPLIT,
    growing_sizes,
)
from unixmr.runtime.task_result import TrialResult

SMALLEST_SPLIT, LARGEST_FOR_A_SLOW_START = 256 << 10, 512 << 20
WAVES = 4
SEGMENT = 16 << 20  # The split size under --incremental. It must not depend on the input.
HIGHEST_RATIO = 64  # The most that we expect an archive of unknown full size to grow.
MOST_FILES, MOST_FILES_WITH_PACK = 64, 4096  # These limit the files that one task reads.


class Sizing(NamedTuple):
    size: int  # The size of a split, in bytes.
    is_fixed: bool  # If False, a stream's splits start small and grow.


def weight_of(size: int, codec: str) -> int:
    return size * ARCHIVE_RATIO if codec else size


def may_be_cut(source: Source, size: int, cuts_archives: bool) -> bool:
    """Whether the source may give several splits. False for a stream, which is read only once."""
    if not (file := source.file).format:
        return source.size > size
    if file.may_have_members and source.can_be_cut and not cuts_archives:
        return weight_of(source.size, file.format) > size
    ratio = ARCHIVE_RATIO if file.format == "gz" else HIGHEST_RATIO
    return cuts_archives and source.can_be_cut and max(source.size * ratio, file.last_member) > size


def even_size(
    total: int, slots: int, finely: bool = False, largest: int = MAX_SPLIT, most_waves: int = WAVES
) -> int:
    """A split size that fills the slots in whole waves, and in several if the input is large."""
    waves = WAVES if finely else min(most_waves, total // (slots * (16 << 20)))
    waves = max(-(-total // (slots * largest)), waves, 1)
    return max(1 if finely else SMALLEST_SPLIT, -(-total // (slots * waves)))


def is_slow(trial: TrialResult | None) -> bool:
    """Whether the mapper takes a second or more for the first split of a stream."""
    return bool(trial and trial.seconds_to_start + trial.seconds_a_byte * FIRST_OF_A_STREAM >= 1)


def size_for_a_slow_mapper(total: int, slots: int, trial: TrialResult) -> int:
    """One split per slot, or more for balance if start-up stays under a tenth of the time."""
    seconds_a_slot = trial.seconds_a_byte * total / slots
    waves = min(WAVES, int(seconds_a_slot / (10 * trial.seconds_to_start + 0.1)))
    waves = max(1, waves, -(-total // (slots * LARGEST_FOR_A_SLOW_START)))
    return max(1, -(-total // (slots * waves)))


def fine_sizes(
    chunks: Iterable[bytes], slots: int, trial: TrialResult | None = None
) -> tuple[Iterator[bytes], Iterator[int]]:
    """The same stream, and sizes of splits that keep all slots busy even if it is short."""
    start, whole = start_of(chunks, enough := min(slots * FIRST_OF_A_STREAM, MAX_SPLIT))
    if (total := sum(map(len, start))) < enough:
        size = (
            size_for_a_slow_mapper(total, slots, trial)
            if trial
            else even_size(total, slots, finely=True)
        )
        return whole, itertools.repeat(size)
    return whole, growing_sizes(slots)


class Grouping(NamedTuple):
    """Small files on the same hosts share a task. With --pack they share its mapper too."""

    size: int
    most: int

    @classmethod
    def of(cls, plan: Plan, size: int, files: int, slots: int) -> "Grouping":
        if plan.hadoop or plan.has_a_part_for_each_piece:
            return cls(size, 1)
        if plan.pack:  # Each task starts the mapper anew, so add room to avoid a tiny last one.
            roomy = plan.split_size or size + size // 8
            return cls(roomy, min(MOST_FILES_WITH_PACK, -(-files // slots)))
        return cls(size, min(MOST_FILES, files // (WAVES * slots)))

    @staticmethod
    def admits(piece: Piece) -> bool:
        if isinstance(content := piece.content, UrlRange):
            return 2 * content.length > content.size
        return isinstance(content, FileRange) and 2 * content.length > content.version.size

    def has_room(self, pieces: int, weight: int, piece: Piece) -> bool:
        """Whether `piece` fits into a group that has `pieces` pieces of this total weight."""
        fits = weight + weight_of(piece.size, piece.codec) <= self.size
        return fits and pieces < self.most and self.admits(piece)


def sizing_for(
    plan: Plan, stage: str, sources: Iterable[Source], slots: int, trial: TrialResult | None = None
) -> Sizing:
    if plan.split_size:
        return Sizing(plan.split_size, is_fixed=True)
    total = sum(weight_of(source.size, source.file.format) for source in sources)
    if trial and is_slow(trial):
        return Sizing(size_for_a_slow_mapper(total, slots, trial), is_fixed=False)
    largest, is_large = MAX_SPLIT, total > WAVES * slots * 2 * MAX_SPLIT
    if is_large and plan.shuffle_after(stage) and plan.memory >= 4 * MAX_SPLIT:
        largest *= 2  # This halves the number of runs to merge.
    finely = plan.stages[stage].spreads_finely
    if not finely and any(mapper.prints_totals for mapper in plan.stages[stage].mappers):
        return Sizing(even_size(total, slots, largest=4 * MAX_SPLIT, most_waves=1), is_fixed=False)
    return Sizing(even_size(total, slots, finely, largest), is_fixed=False)
