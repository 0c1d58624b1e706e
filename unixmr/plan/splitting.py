"""How large splits are, and whether a file is cut where it lies or spooled into new files."""

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from unixmr.host.inputs.cutting import MAX_SPLIT, cut_file, read_input, spool
from unixmr.host.inputs.discovery import InputFile
from unixmr.host.inputs.formats import CODECS
from unixmr.host.inputs.pieces import Piece
from unixmr.host.specs import Plan
from unixmr.host.system.disk import TempFolder

PACKED_RATIO = 4  # A guess at how much an archive grows.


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
    size = 1 << 20
    while True:
        yield from itertools.repeat(size, slots)
        size = min(2 * size, MAX_SPLIT)


def split_size(plan: Plan, files: Iterable[InputFile], slots: int) -> int:
    return plan.split_size or even_size(sum(weight_of(f.size, f.format) for f in files), slots)


class Splitter:
    def __init__(
        self, plan: Plan, files: Sequence[InputFile], size: int, readers: Readers, temp: TempFolder
    ) -> None:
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
        return cut_file(file, self._size, self._plan.framing)

    def spool(self, file: InputFile, lines: Iterable[bytes]) -> Iterator[Piece]:
        given = self._plan.split_size
        sizes = itertools.repeat(given) if given else growing_sizes(self._readers.slots)
        return spool(lines, file, sizes, self._plan.framing, self._temp.new_path)
