"""How large splits are, and whether a file is cut where it lies or spooled into new files."""

import itertools
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from unixmr.host.inputs.cutting import MAX_SPLIT, cut_file, read_input, spool
from unixmr.host.inputs.discovery import InputFile
from unixmr.host.inputs.formats import CODECS
from unixmr.host.inputs.pieces import Piece
from unixmr.host.specs import Plan
from unixmr.host.system.disk import TempFolder
from unixmr.plan.trial import Sample, Trial

PACKED_RATIO = 4  # A guess at how much an archive grows.
FIRST_OF_A_STREAM = 1 << 20
WHOLE = sys.maxsize  # As the size of splits.


class Readers(NamedTuple):
    """What the splitter must know of those that will read the pieces."""

    slots: int
    codecs: Container[str] = CODECS  # That all of them can unpack.
    can_open_stdin: bool = True  # If it is a file.
    get_spools_cheaply: bool = True


def weight_of(size: int, codec: str) -> int:
    return size * PACKED_RATIO if codec else size


def even_size(total: int, slots: int) -> int:
    """At most 64M, in whole waves over the slots, and several waves where that is not tiny."""
    waves = max(-(-total // (slots * MAX_SPLIT)), min(4, total // (slots * (16 << 20))), 1)
    return max(256 << 10, -(-total // (slots * waves)))


def growing_sizes(slots: int) -> Iterator[int]:
    """For a stream of unknown length: small splits get every slot going, large ones cost less."""
    size = FIRST_OF_A_STREAM
    while True:
        yield from itertools.repeat(size, slots)
        size = min(2 * size, MAX_SPLIT)


def split_size(plan: Plan, files: Iterable[InputFile], slots: int) -> int:
    return plan.split_size or even_size(sum(weight_of(f.size, f.format) for f in files), slots)


class Splitter:
    def __init__(
        self,
        plan: Plan,
        files: Sequence[InputFile],
        size: int,
        readers: Readers,
        temp: TempFolder,
        trial: Trial | None = None,
    ) -> None:
        self._trial = trial
        self._plan, self._size, self._readers, self._temp = plan, size, readers, temp
        large = [file for file in files if file.format and weight_of(file.size, file.format) > size]
        # An archive cannot be cut. Where too few of them would leave slots idle, we unpack them.
        is_worth_it = len(large) < readers.slots and readers.get_spools_cheaply
        self._spread = set(large if is_worth_it else ())

    def spools(self, file: InputFile) -> bool:
        if not file.stamp or (file.label == "-" and not self._readers.can_open_stdin):
            return True
        return bool(file.format) and (
            file in self._spread or file.format not in self._readers.codecs
        )

    def pieces(self, file: InputFile) -> Iterator[Piece]:
        if self.spools(file):
            return self.spool(file, read_input(file))
        size = self._size
        if not file.format and file.size > size:
            size = self.size_after_trial(file, read_input(file))
        return cut_file(file, size, self._plan.framing)

    def size_after_trial(self, file: InputFile, lines: Iterable[bytes]) -> int:
        """For a file that is larger than a split. Only its first lines are read, if any."""
        if self._trial and self._trial.is_due:
            from unixmr.host.commands.trial import first_lines

            self._trial.try_on(Sample(file, first_lines(lines)))
        return WHOLE if self._trial and self._trial.forbids_cuts else self._size

    def spool(self, file: InputFile, lines: Iterable[bytes]) -> Iterator[Piece]:
        given = self._plan.split_size
        sizes = itertools.repeat(given) if given else growing_sizes(self._readers.slots)
        if self._trial and (self._trial.is_due or self._trial.forbids_cuts):
            lines, start, size = iter(lines), [], 0
            while size < FIRST_OF_A_STREAM and (chunk := next(lines, None)) is not None:
                start.append(chunk)
                size += len(chunk)
            lines = itertools.chain(start, lines)
            if size >= FIRST_OF_A_STREAM and self.size_after_trial(file, start) == WHOLE:
                sizes = itertools.repeat(WHOLE)
        return spool(lines, file, sizes, self._plan.framing, self._temp.new_path)
