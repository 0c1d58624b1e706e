"""Splits as Hadoop cuts them."""

import os
from collections.abc import Iterator

from unixmr.runtime.errors import UsageError
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.file_versions import file_version
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.input_ranges import Piece
from unixmr.runtime.sources.splitting import part_of, ranges, whole_piece
from unixmr.runtime.sources.versioned_file import VersionedFile
from unixmr.runtime.text import quoted

SLOP = 1.1
_OTHER_CODECS = (".snappy", ".lz4", ".lzo")


def hadoop_pieces(file: InputFile, size: int) -> Iterator[Piece]:
    """As in Hadoop, a split has the lines that start after its first byte, up to its end."""
    if not os.path.isfile(file.path):
        raise UsageError(f"{quoted(file.label)} is not a plain file")
    if file.label.endswith(_OTHER_CODECS):
        raise UsageError(f"the compression of {quoted(file.label)} is not supported")
    version = file.version or file_version(file.path)
    whole = whole_piece(file._replace(version=version), Framing())
    start = offset = 0
    with VersionedFile(file.path, version, whole.source) as planned:
        while not whole.codec and (version.size - start) / size > SLOP:
            start += size
            end = sum(next(ranges(planned.read, start, version.size, 1, Framing(), whole.source)))
            yield part_of(whole, offset, end - offset)._replace(nominal=(start - size, size))
            offset, whole = end, whole._replace(follows_a_cut=True)
    yield part_of(whole, offset, version.size - offset)._replace(
        nominal=(start, version.size - start)
    )
