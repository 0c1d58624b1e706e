"""Input and scripts for the small commands. Hosts' code is loaded only if a data set needs it."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from unixmr.cli.options import Options
from unixmr.errors import DataError, UsageError
from unixmr.inputs.cutting import cut_range, read_input
from unixmr.inputs.discovery import InputFile, file_id, find
from unixmr.inputs.framing import Framing, Splitter
from unixmr.inputs.pieces import read_piece
from unixmr.system.disk import TempFolder, default_scratch
from unixmr.text import quoted

if TYPE_CHECKING:
    from unixmr.transports.access import Access


def temp_from(options: Options) -> TempFolder:
    if options["scratch"] and not os.path.isdir(options["scratch"]):
        raise UsageError(f"the scratch folder {quoted(options['scratch'])} does not exist")
    return TempFolder(options["scratch"] or default_scratch())


def access_from(options: Options) -> "Access":
    from unixmr.transports.access import Access
    from unixmr.transports.shell import parse_rsh

    config, rsh = options.get("ssh_config"), options.get("rsh")
    if config and config != "none" and not os.path.exists(config):
        raise UsageError(f"the ssh_config {quoted(config)} does not exist")
    if config and rsh is not None:
        raise UsageError(
            "-F has no effect on --rsh; give it to your command, as in --rsh 'ssh -F FILE {host}'"
        )
    return Access(config, None if rsh is None else parse_rsh(rsh))


def find_all(names: Iterable[str], output: str | None = None) -> list[InputFile]:
    places: list[str | int] = [1, 2, *filter(None, [output])]
    skip = [file_id(place) for place in places if os.path.exists(place)]
    return [file for name in tuple(names) or ("-",) for file in find(name, skip)]


def records_of(
    file: InputFile, framing: Framing, options: Options, temp: TempFolder
) -> Iterator[bytes]:
    """All of one input as chunks of whole lines, header and all."""
    if file.kind != "dataset":
        return read_input(file)
    from unixmr.master.datasets import read_dataset

    return read_dataset(file, framing, access_from(options), temp)


def without_header(chunks: Iterable[bytes], file: InputFile, framing: Framing) -> Iterable[bytes]:
    if not framing.skip_header or file.kind == "dataset":
        return chunks
    splitter = Splitter(chunks, framing)
    splitter.take_header()
    return splitter.rest()


def one_split(files: list[InputFile], span: tuple[int, int], framing: Framing) -> Iterator[bytes]:
    if len(files) != 1 or not files[0].stamp:
        raise UsageError("--range needs one plain file")
    if sum(span) > files[0].size:
        raise DataError(f"--range ends past the {files[0].size} bytes of {quoted(files[0].label)}")
    return read_piece(cut_range(files[0], *span, framing), framing)
