"""The kinds of input, behind the one interface that the splitter uses."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from unixmr.plan.inputs import Dataset
from unixmr.plan.job import Job
from unixmr.runtime.cache_spec import Segments
from unixmr.runtime.records.lines import Ending
from unixmr.runtime.sources.discovery import STDIN, InputFile
from unixmr.runtime.sources.formats import BGZF
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.input_ranges import ANY_CODEC, CommandOutput, Piece, Spooled, UrlRange
from unixmr.runtime.sources.splitting import (
    CutFile,
    cut_file,
    header_of_file,
    read_as_it_is,
    read_bytes,
    whole_piece,
)

# Where a map may run. "cached": where its result is cached, or anywhere if that host cannot take
# it. "replicas": anywhere, while a holder is up. "pinned": only on its holder.
Reach = Literal["anywhere", "cached", "replicas", "pinned"]


WHOLE = sys.maxsize  # This split size leaves files whole, which is always correct.


class Split(NamedTuple):
    """What one map reads, and where it may run."""

    pieces: list[Piece]
    holders: frozenset[str] = frozenset()
    reach: Reach = "anywhere"
    is_pending: bool = False  # It holds the place of the input of a host that has not answered yet.
    side_by_side: bool = False  # Whether its task spreads it over the slots of its host.
    bundled: Sequence[InputFile] = ()  # The small files whose bytes its one piece holds.
    # The rest is for --incremental.
    segments: tuple[Segments, ...] = ()  # There is one entry for each piece.
    cached_on: str = ""  # The host that has its result.
    check: str = ""  # The key of a cached map that this task runs again, to compare.

    def lies_with(self, other: "Split") -> bool:
        where, theirs = (
            (source.holders, source.reach, source.cached_on) for source in (self, other)
        )
        return where == theirs and not any(
            source.check or source.is_pending or source.side_by_side for source in (self, other)
        )

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    @property
    def is_a_command(self) -> bool:
        return isinstance(self.pieces[0].content, CommandOutput)

    @property
    def spool(self) -> Spooled | None:
        content = self.pieces[0].content
        return content if isinstance(content, Spooled) else None


class Source:
    """One listed input. The splitter has it cut in place, or reads it and spools the splits."""

    file: InputFile  # Its name, format and version.
    host = ""  # If set, only this host can read the source.
    can_be_cut = True
    can_be_read = False  # Whether the master can read it from start to end.

    @property
    def size(self) -> int:
        """The stored (perhaps compressed) size, or 0 if that is not known."""
        return self.file.size

    @property
    def output_format(self) -> str:
        return BGZF if self.file.is_bgzf else self.file.format

    @property
    def output_name(self) -> str:
        """Its file under --same-names. It is empty for input that has no name."""
        return self.file.relative_name

    def header(self, framing: Framing) -> bytes:
        """The header for --keep-header. It is used only for a source that is cut in place."""
        return b""

    def sample(self, size: int, framing: Framing) -> list[bytes] | None:
        """The records around some cuts, for the trial. None if the master cannot get them."""
        return None

    def cut(self, size: int, framing: Framing, ending: Ending) -> Iterator[Split]:
        raise NotImplementedError

    def read(self, decompresses: bool) -> Iterable[bytes]:
        raise NotImplementedError

    def named(self, piece: Piece) -> Piece:
        return piece


class Stream(Source):
    """Bytes that can be read only once, and are never decompressed."""

    can_be_cut, can_be_read = False, True

    def __init__(self, chunks: Iterable[bytes], file: InputFile = STDIN) -> None:
        self.file, self._chunks = file, chunks

    def read(self, decompresses: bool) -> Iterable[bytes]:
        return self._chunks


class LocalFile(Source):
    """A file or pipe of the master's."""

    can_be_read = True

    def __init__(
        self, file: InputFile, holders: frozenset[str] = frozenset(), cuts_archives: bool = True
    ) -> None:
        """`holders` are the hosts that have it too."""
        self._cuts_archives = cuts_archives
        self.file, self.holders, self.can_be_cut = file, holders, bool(file.version)

    def header(self, framing: Framing) -> bytes:
        return header_of_file(self.file, framing)

    def sample(self, size: int, framing: Framing) -> list[bytes] | None:
        from unixmr.runtime.task.splittability_trial import sample_of_file

        return sample_of_file(self.file, size, framing)

    def cut(self, size: int, framing: Framing, ending: Ending) -> Iterator[Split]:
        for piece in cut_file(
            self.file, size, framing, ending=ending, cuts_archives=self._cuts_archives
        ):
            yield Split([self.named(piece)], self.holders)

    def read(self, decompresses: bool) -> Iterable[bytes]:
        return read_bytes(self.file) if decompresses else read_as_it_is(self.file)


class CopiedFile(LocalFile):
    """The master's copy of a file from a host that cannot run a worker."""

    def __init__(self, copy: InputFile, owner: str) -> None:
        super().__init__(copy)
        self._owner = owner

    @property
    def output_name(self) -> str:
        return f"{self._owner}/{self.file.relative_name}"

    def named(self, piece: Piece) -> Piece:
        return piece._replace(name=self.file.label, host=self._owner)


class HostFile(Source):
    """A host's own file. The lister has the host cut it, together with all its others."""

    def __init__(self, file: InputFile, host: str) -> None:
        self.file, self.host = file, host
        self.cut_there = CutFile(b"", [])

    @property
    def output_name(self) -> str:
        return f"{'localhost' if self.host == ':' else self.host}/{self.file.relative_name}"

    def header(self, framing: Framing) -> bytes:
        return self.cut_there.header

    def cut(self, size: int, framing: Framing, ending: Ending) -> Iterator[Split]:
        for piece in self.cut_there.pieces:
            yield Split([piece._replace(ending=ending)], frozenset([self.host]), "pinned")


class ObjectFile(Source):
    """An object that any host can read by ranges. The lister has a host cut it, unless it is small."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self.cut_there: CutFile | None = None

    def header(self, framing: Framing) -> bytes:
        return self.cut_there.header if self.cut_there else b""

    def read(self, decompresses: bool) -> Iterable[bytes]:
        return read_bytes(self.file)

    def cut(self, size: int, framing: Framing, ending: Ending) -> Iterator[Split]:
        whole = [whole_piece(self.file, framing)] if self.size or framing.each_file else []
        for piece in self.cut_there.pieces if self.cut_there else whole:
            assert isinstance(piece.content, UrlRange)
            yield Split([piece._replace(ending=ending, content=piece.content._replace(signed=""))])


class HostCommand(HostFile):
    """What --input-command prints on one host."""

    def __init__(self, command: CommandOutput) -> None:
        super().__init__(InputFile("stream", "-", ""), command.host)
        self._content = command

    @property
    def output_name(self) -> str:
        return f"{super().output_name}stdout"

    def cut(self, size: int, framing: Framing, ending: Ending) -> Iterator[Split]:
        piece = Piece(
            self._content, "-", "", self.host, ANY_CODEC, ending, drop_header=framing.skip_header
        )
        if size < WHOLE and not framing.sample:
            piece = piece._replace(cut_size=size)
        yield Split([piece], frozenset([self.host]), "pinned", side_by_side=bool(piece.cut_size))


class LateInput(Source):
    """Stands for one input of a host that has not answered yet, so that the others need not wait."""

    def __init__(self, number: int, pattern: str, host: str) -> None:
        """`number` is the index of this input among the job's inputs."""
        self.file, self.number, self.host = InputFile("stream", pattern, pattern), number, host

    def cut(self, size: int, framing: Framing, ending: Ending) -> Iterator[Split]:
        piece = Piece(None, self.file.name, self.file.label, self.host, "", ending)
        yield Split([piece], frozenset([self.host]), "pinned", is_pending=True)


class DatasetSplits(Source):
    """A data set, which was cut when it was stored."""

    def __init__(self, dataset: Dataset) -> None:
        self.file, self._manifest = dataset

    def cut(self, size: int, framing: Framing, ending: Ending) -> Iterator[Split]:
        for piece, hosts in self._manifest.pieces(self.file, framing):
            yield Split([piece], frozenset(hosts), "replicas")


def local_source(file: InputFile, job: Job, holders: frozenset[str] = frozenset()) -> Source:
    """mr-pipe's stdin reaches the line as it does in bash, even if it is an archive."""
    is_raw = job.plan.is_one_stream and job.reads_stdin_alone and file.label == "-"
    if is_raw and (file.format or not file.version):
        return Stream(read_as_it_is(file))
    if file.at_url and file.version:
        return ObjectFile(file)
    # --incremental cuts an archive like the plain file, so compressing a file keeps its cache.
    return LocalFile(file, holders, cuts_archives=not job.result_options.incremental)
