"""Input for the small commands. Hosts' code is loaded only if a data set needs it."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby

from unixmr.cli.options import Options, access_from, refuse_url
from unixmr.runtime.errors import DataError, UsageError
from unixmr.runtime.records.lines import whole_lines
from unixmr.runtime.sources.discovery import InputFile, find_all
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.glob_expansion import is_an_object
from unixmr.runtime.sources.input_ranges import decode, decompressed, without_header
from unixmr.runtime.sources.splitting import cut_range, read_as_it_is, read_input, whole_piece
from unixmr.runtime.sources.verified_reading import read_verified
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.threads import in_turn
from unixmr.runtime.text import quoted

SMALL_OBJECT, FETCHES_AT_ONCE = 1 << 20, 16


def files_from(names: Iterable[str], output: str | None = None) -> list[InputFile]:
    if output == "":
        raise UsageError("-o needs a name")
    refuse_url(output)
    files = []
    for are_objects, group in groupby(tuple(names) or ("-",), is_an_object):
        if are_objects:
            from unixmr.stores.listing import find_objects

            files += [file for name in group for file in find_objects(name)]
        else:
            files += find_all(list(group), output)
    return files


def streams_of(
    files: Iterable[InputFile], options: Options, temp: TempFolder
) -> Iterator[tuple[InputFile, Iterator[bytes]]]:
    """Each file as chunks of whole lines. A data set gives the files that it was made from."""
    for are_small_objects, group in groupby(files, _is_a_small_object):
        if are_small_objects:
            yield from in_turn((partial(_fetched, file) for file in group), FETCHES_AT_ONCE)
            continue
        for file in group:
            if file.kind == "dataset":
                from unixmr.master.datasets import read_dataset

                yield from (
                    (file, lines) for lines in read_dataset(file, access_from(options), temp)
                )
            else:
                yield file, read_input(file)


def _is_a_small_object(file: InputFile) -> bool:
    return bool(file.at_url and file.version and file.size <= SMALL_OBJECT)


def _fetched(file: InputFile) -> tuple[InputFile, Iterator[bytes]]:
    """It is held as it is stored, since an archive may unpack to any size."""
    stored = list(read_as_it_is(file))
    return file, whole_lines(decompressed(stored, whole_piece(file, Framing())), file.source)


def all_lines(files: Iterable[InputFile], options: Options, temp: TempFolder) -> Iterator[bytes]:
    return (chunk for _, lines in streams_of(files, options, temp) for chunk in lines)


def records_of(file: InputFile, lines: Iterable[bytes], framing: Framing) -> Iterable[bytes]:
    if not framing.skip_header:
        return lines
    return without_header(lines, framing, file.source)


def one_split(files: list[InputFile], span: tuple[int, int], framing: Framing) -> Iterator[bytes]:
    if len(files) != 1 or not files[0].version:
        raise UsageError("--range needs one plain file")
    if sum(span) > files[0].size:
        raise DataError(f"--range ends past the {files[0].size} bytes of {quoted(files[0].label)}")
    piece = cut_range(files[0], *span, framing)
    return decode(read_verified(piece), piece, framing)
