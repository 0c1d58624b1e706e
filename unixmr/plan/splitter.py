"""Turns the sources of one map stage into the input of its tasks, for every driver."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from unixmr.plan.hadoop_splits import hadoop_pieces
from unixmr.plan.key_boundary_splitter import KeyBoundarySplitter
from unixmr.plan.sizing import Grouping, Sizing, fine_sizes, is_slow, weight_of
from unixmr.plan.sources import WHOLE, HostCommand, LocalFile, ObjectFile, Source, Split
from unixmr.plan.splittability_trial import Trial
from unixmr.runtime.cache_spec import Segments
from unixmr.runtime.errors import DataError
from unixmr.runtime.graph import Plan
from unixmr.runtime.records.lines import Ending, whole_lines
from unixmr.runtime.sort.sorter import in_order
from unixmr.runtime.sources.csv_rows import CsvRows
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.formats import CODECS
from unixmr.runtime.sources.framing import RecordCutter, have_the_same_columns, sample_in
from unixmr.runtime.sources.input_ranges import NO_INPUT, Piece, spool_file
from unixmr.runtime.sources.mapper_input import path_for_copy
from unixmr.runtime.sources.record_boundaries import LineGroups
from unixmr.runtime.sources.splitting import FIRST_OF_A_STREAM, MAX_SPLIT, growing_sizes, spool
from unixmr.runtime.system.disk import TempFolder


class ReaderTraits(NamedTuple):
    """What the splitter must know of those that will read the pieces."""

    slots: int
    codecs: Container[str] = CODECS  # The formats that all readers can decompress.
    can_open_stdin: bool = True  # Whether they can open our stdin, if that is a file.
    get_spools_cheaply: bool = True
    slots_by_host: Mapping[str, int] = {}
    caches_maps: bool = False  # Then a task must give plain lines, and must cut nothing by itself.


class Flush:
    """Tells the consumer to pass on the splits so far, since the next may take a while."""


class Header(NamedTuple):
    """For the top of the output, under --keep-header. It comes before all splits."""

    text: bytes
    source: str  # The file it comes from, or under --same-names the name of that file's output.


Item = Split | Flush | Header


class Splitter:
    def __init__(
        self,
        plan: Plan,
        stage: str,
        sources: Sequence[Source],
        readers: ReaderTraits,
        sizing: Sizing,
        trial: Trial,
        temp: TempFolder,
    ) -> None:
        self._plan = plan
        self._stage = plan.stages[stage]
        self._framing = plan.stages[stage].framing
        self._sources, self._readers, self._sizing = sources, readers, sizing
        self._trial, self._temp = trial, temp
        # Only mr-reduce has this: its input is already sorted, and is cut between keys.
        self._sorted_by = next((edge.shuffle for edge in self._stage.inputs), None)
        self._spread = (
            set() if self._framing.each_file else _archives_to_spread(sources, sizing.size, readers)
        )

    @property
    def size(self) -> int:
        """The size of splits, which is unlimited unless the trial allows cuts."""
        return self._trial.size_of_splits(self._sizing.size)

    def items(self, locate: Callable[[Iterable[Item]], Iterable[Item]] = iter) -> Iterator[Item]:
        """In input order. `locate` sees each piece by itself, before small ones are grouped."""
        items = self._as_hadoop_cuts() if self._plan.hadoop else self._single_pieces()
        if self._framing.keep_header and not self._plan.same_names:
            items = _with_one_header(items, not self._framing.header, self._trial.warn)
        if self._plan.is_one_stream:
            items = _as_one_stream(items, self._stage.stream.group)
        size, slots = self._sizing.size, self._readers.slots
        return _grouped(locate(items), Grouping.of(self._plan, size, len(self._sources), slots))

    def _as_hadoop_cuts(self) -> Iterator[Item]:
        """The largest come first."""
        assert self._plan.hadoop
        splits = [
            Split([piece], source.holders if isinstance(source, LocalFile) else frozenset())
            for source in self._sources
            for piece in hadoop_pieces(source.file, self._plan.hadoop.split_size)
        ]
        return iter(sorted(splits, key=lambda split: -split.pieces[0].nominal[1]))

    def in_place_of(self, pending: Split) -> Split:
        """All of a late host's input as one split, which replaces the placeholder `pending`."""
        [held] = pending.pieces
        splits = [piece for piece in self._single_pieces() if isinstance(piece, Split)]
        pieces = [split.pieces[0] for split in splits] or [held]
        if self._plan.is_one_stream:
            pieces = [
                piece._replace(follows_a_cut=bool(n) or held.follows_a_cut)
                for n, piece in enumerate(pieces)
            ]
            pieces = [
                piece._replace(ending="add" if held.ending == "add" else piece.ending)
                for piece in pieces
            ]
        return (splits[0] if splits else Split([]))._replace(pieces=pieces, side_by_side=True)

    def _single_pieces(self) -> Iterator[Item]:
        for is_small, group in itertools.groupby(self._sources, _can_be_bundled):
            if is_small:
                yield from self._bundled([source.file for source in group])
                continue
            for source in group:
                items = self._items_of(source, self._ending(is_last=source is self._sources[-1]))
                yield from (
                    map(partial(self._with_its_output, source), items)
                    if self._plan.same_names
                    else items
                )

    def _bundled(self, files: list[InputFile]) -> Iterator[Split]:
        most, usual = -(-len(self._sources) // self._readers.slots), self._ending(is_last=False)
        start = size = 0
        for end, file in enumerate(files, 1):
            size += len(file.content or b"")
            if size < self._sizing.size and end - start < most and end < len(files):
                continue
            batch, start, size = files[start:end], end, 0
            texts = [text for member in batch if (text := member.content)]
            if usual == "add":
                ended = texts if batch[-1].size else [*texts, b""]
                texts = [
                    text if text[-1:] == b"\n" else text + b"\n" for text in ended[:-1]
                ] + ended[-1:]
            ending = self._ending(is_last=file is self._sources[-1].file)
            content = spool_file(self._temp.new_path(), [b"".join(texts)])
            yield Split(
                [Piece(content, batch[0].name, batch[0].label, ending=ending)], bundled=batch
            )

    def _items_of(self, source: Source, ending: Ending) -> Iterator[Item]:
        framing, size = self._framing, self.size
        if isinstance(source, HostCommand):
            size = self._size_on_hosts
        must_spool = self._must_spool(source)
        splits = iter(()) if must_spool else source.cut(size, framing, ending)
        if (
            source in self._spread
            and not must_spool
            and not framing.sample
            and not framing.whole_files
        ):
            first = list(itertools.islice(splits, 2))
            # An archive that cannot be cut in place is decompressed once, and cut then.
            if len(first) == 1:
                must_spool = not self._stays_on_a_host(source)
                first = [self._cut_on_its_host(*first)]
            splits = itertools.chain(first, splits)
        if must_spool:
            yield from itertools.chain([Flush()], self._spooled(source, ending))
            return
        if framing.keep_header:
            yield Header(source.header(framing), source.file.source)
        # With these rules, finding the next cut takes a reading of the whole split.
        is_slow_to_cut = isinstance(framing.rule(), (CsvRows, LineGroups))
        for split in splits:
            yield split
            if is_slow_to_cut and source.can_be_read and split.size < source.size:
                yield Flush()

    @property
    def _size_on_hosts(self) -> int:
        return self._trial.size_on_hosts(self._plan.split_size or MAX_SPLIT)

    def _stays_on_a_host(self, source: Source) -> bool:
        """Whether a host decompresses and cuts this archive. The master does that instead if it can
        read it, unless a host has a copy and the mapper is likely to be fast."""
        is_quick = (
            self._plan.cutting == "anywhere"
            and not self._plan.split_size
            and not self._stage.spreads_finely
        )
        return not source.can_be_read or (
            isinstance(source, LocalFile) and bool(source.holders) and is_quick
        )

    def _cut_on_its_host(self, split: Split) -> Split:
        if self._size_on_hosts == WHOLE or self._readers.caches_maps:
            return split
        return split._replace(
            pieces=[split.pieces[0]._replace(cut_size=self._size_on_hosts)], side_by_side=True
        )

    def _with_its_output(self, source: Source, item: Item) -> Item:
        if isinstance(item, Header):
            return item._replace(source=source.output_name)
        if isinstance(item, Flush):
            return item
        can_compress = source.file.format in self._readers.codecs and not self._framing.whole_files
        codec = source.output_format if can_compress and not self._readers.caches_maps else ""
        return item._replace(
            pieces=[item.pieces[0]._replace(output_name=source.output_name, output_codec=codec)]
        )

    def _ending(self, is_last: bool) -> Ending:
        if self._framing.whole_files:
            return "raw"
        ends_the_stream = self._plan.is_one_stream and is_last and not self._framing.has_header
        if (
            ends_the_stream
            or self._stage.is_per_file
            or (self._plan.same_names and self._plan.is_one_stream and not self._plan.shuffles)
        ):
            return "keep"
        return "carry" if self._stage.stream.joins_files else "add"

    def _must_spool(self, source: Source) -> bool:
        file, framing = source.file, self._framing
        can_open_stdin = self._readers.can_open_stdin and not framing.whole_files
        if isinstance(source, ObjectFile):  # Hosts may lack what it takes to decompress it.
            return (
                bool(file.format)
                and file.format not in self._readers.codecs
                and not framing.whole_files
            )
        if not source.can_be_read:
            return False
        if self._sorted_by or not source.can_be_cut or (file.label == "-" and not can_open_stdin):
            return True
        if framing.whole_files or framing.sample:
            return bool(file.format and framing.sample)
        return bool(file.format) and file.format not in self._readers.codecs

    def _spooled(self, source: Source, ending: Ending) -> Iterator[Item]:
        file, framing = source.file, self._framing
        whole = source.named(Piece(None, file.name, file.label, ending=ending))
        if framing.whole_files:
            path = path_for_copy(whole, self._temp.new_folder())
            yield Split([whole._replace(content=spool_file(path, source.read(False)))])
            return
        lines = whole_lines(source.read(True), file.source, ending=ending)
        if framing.sample:  # Limit the lines now, before anything reads ahead.
            lines = sample_in(lines, framing, file.source)
        if framing.keep_header:
            cutter = RecordCutter(lines, framing)
            yield (header := Header(cutter.take_header(file.source), file.source))
            lines = itertools.chain(filter(None, [header.text]), cutter.rest())
        if self._sorted_by:
            lines = in_order(lines, self._sorted_by.order, file.source)
        lines, sizes = self._sizes_for(source, lines)
        if self._sorted_by:
            contents = KeyBoundarySplitter(lines, self._sorted_by).spool(sizes, self._temp.new_path)
            pieces: Iterator[Piece] = (whole._replace(content=content) for content in contents)
        else:
            pieces = spool(lines, whole, sizes, framing, self._temp.new_path)
        for piece in pieces if not framing.each_file else list(pieces) or [whole]:
            yield from (Split([piece]), Flush())

    def _sizes_for(
        self, source: Source, lines: Iterator[bytes]
    ) -> tuple[Iterator[bytes], Iterator[int]]:
        """Returns the same lines, which the trial may have sampled, and their splits' sizes."""
        sizes, first = growing_sizes(self._readers.slots), FIRST_OF_A_STREAM
        if self._sizing.is_fixed:
            sizes, first = itertools.repeat(self._sizing.size), self._sizing.size
        elif self._stage.spreads_finely:
            lines, sizes = fine_sizes(lines, self._readers.slots)
        lines = self._trial.run_on_a_stream(source, lines, first)
        if is_slow(self._trial.result) and not self._sizing.is_fixed:
            lines, sizes = fine_sizes(lines, self._readers.slots, self._trial.result)
        return lines, map(self._trial.size_of_splits, sizes)


def _archives_to_spread(sources: Sequence[Source], size: int, readers: ReaderTraits) -> set[Source]:
    """The large archives, if they are too few to fill the slots with one task each."""
    large = defaultdict(list)
    for source in sources if readers.get_spools_cheaply else ():
        if source.file.format and weight_of(source.size, source.file.format) > size:
            large[source.host].append(source)
    slots = {"": readers.slots, **readers.slots_by_host}
    return {
        item for host, found in large.items() if len(found) < slots.get(host, 0) for item in found
    }


def _can_be_bundled(source: Source) -> bool:
    """A file with a NUL byte is never bundled, so that the mapper sees it alone."""
    return source.file.content is not None and b"\0" not in source.file.content


def _with_one_header(
    items: Iterator[Item], must_agree: bool, warn: Callable[[str], None]
) -> Iterator[Item]:
    """Puts the first header that any file has before all splits, and drops the others."""
    held: list[Item] = []
    model = Header(b"", "")
    for item in items:
        if isinstance(item, Header):
            model = item
        else:
            held.append(item)
        if model.text or (isinstance(item, Split) and item.spool):  # A stream may never end.
            break
    yield from (model, *held)
    for item in items:
        if not isinstance(item, Header):
            yield item
        elif item.text and not model.text:
            why = f"{item.source} has a header, and {model.source} before it none"
            raise DataError(f"{why}; name the file with the header first")
        elif item.text and must_agree and not have_the_same_columns(item.text, model.text):
            warn(f"{item.source} has another header than {model.source}, which is kept")
            must_agree = False  # One warning is enough.


def _as_one_stream(items: Iterable[Item], group: int) -> Iterator[Item]:
    """Marks all pieces but the first as continuing the stream.

    Where the last piece may hold lines back for a next one, an empty piece is added to take them.
    """
    last: Piece | None = None
    for item in items:
        if isinstance(item, Split):
            last = item.pieces[0]._replace(follows_a_cut=last is not None)
            item = item._replace(pieces=[last])
        yield item
    if last and (last.ending == "carry" or group > 1):
        yield Split([Piece(None, last.name, last.label, ending="keep", follows_a_cut=True)])


def _grouped(items: Iterable[Item], grouping: Grouping) -> Iterator[Item]:
    """Groups small splits. Yields at least one, since the mapper must run on empty input too."""
    group: Split | None = None  # This is the group that may still grow.
    weight, has_a_split = 0, False
    for item in items:
        if group and isinstance(item, Split) and item.lies_with(group):
            [piece] = item.pieces
            if grouping.has_room(len(group.pieces), weight, piece):
                group.pieces.append(piece)
                group = (
                    group._replace(segments=group.segments + item.segments)
                    if item.segments
                    else group
                )
                weight += weight_of(piece.size, piece.codec)
                continue
        if group:
            yield group
            group = None
        has_a_split |= isinstance(item, Split)
        if isinstance(item, Split) and grouping.admits(piece := item.pieces[0]):
            group, weight = item, weight_of(piece.size, piece.codec)
        else:
            yield item
    if group or not has_a_split:
        yield group or Split([NO_INPUT], segments=(Segments(1),))
