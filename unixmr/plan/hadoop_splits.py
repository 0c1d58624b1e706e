"""Splits as Hadoop cuts them."""

import os
from collections.abc import Iterator

from unixmr.runtime.errors import UsageError
from unixmr.runtime.sources.cutting import part_of, ranges, whole_piece
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.pieces import Piece
from unixmr.runtime.sources.planned import PlannedFile
from unixmr.runtime.sources.stamps import stamp_of
from unixmr.runtime.text import quoted

SLOP = 1.1
_OTHER_CODECS = (".snappy", ".lz4", ".lzo")


def hadoop_pieces(file: InputFile, size: int) -> Iterator[Piece]:
    """A split has the lines that start after its start, up to its end."""
    if not os.path.isfile(file.path):
        raise UsageError(f"{quoted(file.label)} is not a plain file")
    if file.label.endswith(_OTHER_CODECS):
        raise UsageError(f"the compression of {quoted(file.label)} is not supported")
    stamp = file.stamp or stamp_of(file.path)
    whole = whole_piece(file._replace(stamp=stamp), Framing())
    start = offset = 0
    with PlannedFile(file.path, stamp, whole.source) as planned:
        while not whole.codec and (stamp.size - start) / size > SLOP:
            start += size
            end = sum(next(ranges(planned.read, start, stamp.size, 1, Framing(), whole.source)))
            yield part_of(whole, offset, end - offset)._replace(nominal=(start - size, size))
            offset, whole = end, whole._replace(follows_a_cut=True)
    yield part_of(whole, offset, stamp.size - offset)._replace(nominal=(start, stamp.size - start))
