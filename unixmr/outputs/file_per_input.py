"""The files of --same-names: one per input file, compressed like it, and joined from parts."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from unixmr.plan.sources import Source
from unixmr.plan.versioned_json import from_a_later_version
from unixmr.runtime.errors import UsageError
from unixmr.runtime.sources.formats import CODECS
from unixmr.runtime.sources.glob_expansion import MANIFEST, SIDE_OUTPUTS
from unixmr.runtime.sources.input_ranges import Piece, Spooled
from unixmr.runtime.system.disk import remove
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.text import quoted

MARKER_VERSION = 1
_RESERVED = ("_SUCCESS", "_MISSING", "_SKIPPED", MANIFEST, SIDE_OUTPUTS)


def listed_in_marker(content: bytes, source: str) -> set[str]:
    """The files that a _SUCCESS names. docs/formats.md has the format."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        marker = json.loads(content)
        if marker["version"] > MARKER_VERSION:
            raise from_a_later_version(source)
        return set(marker["files"])
    return set()


def marker_for(names: list[str]) -> bytes:
    return json.dumps({"version": MARKER_VERSION, "files": names}, indent=0).encode() + b"\n"


class SameNameFiles:
    def __init__(self, keeps_formats: bool) -> None:
        self._keeps_formats = keeps_formats
        self._sources: dict[str, Source] = {}  # These tables go by the name of the output.
        self._parts: dict[str, list[int]] = defaultdict(list)
        self.headers: dict[str, bytes] = {}
        self._origins: dict[int, Piece] = {}

    def expect_files(self, sources: Iterable[Source]) -> None:
        for source in sources:
            if not (name := source.output_name):
                raise UsageError(f"--same-names needs files, and {source.file.source} is a pipe")
            if name.partition("/")[0] in _RESERVED or ".." in name.split("/"):
                raise UsageError(
                    f"--same-names cannot write {quoted(name)}, for {source.file.source}"
                )
            self._refuse_a_second(name, source)
            self._sources[name] = source
        for name, source in self._sources.items():
            while name := os.path.dirname(name):
                self._refuse_a_second(name, source)

    def _refuse_a_second(self, name: str, source: Source) -> None:
        if other := self._sources.get(name):
            is_of_one_input = (other.host, other.file.pattern) == (source.host, source.file.pattern)
            remedy = (
                "leave one of them out" if is_of_one_input else "name a folder above both with -i"
            )
            raise UsageError(
                f"--same-names would write {quoted(name)} both for {other.file.source} and for"
                f" {source.file.source}; {remedy}"
            )

    def expect_part(self, index: int, origin: Piece) -> None:
        self._parts[origin.output_name].append(index)
        self._origins[index] = origin

    def names(self, notes: Mapping[str, bytes]) -> list[str]:
        missing = notes.get("_MISSING", b"").decode().splitlines()
        return [name for name, source in self._sources.items() if source.host not in missing]

    def _codec_of(self, name: str) -> str:
        source = self._sources[name]
        return source.output_format if source.file.format in CODECS and self._keeps_formats else ""

    def whole_file_in(self, index: int) -> str:
        """The output file that consists of just this part, or "". Later parts need not be known."""
        origin = self._origins[index]
        name, source = origin.output_name, self._sources.get(origin.output_name)
        is_whole = (
            source
            and origin.content
            and not isinstance(origin.content, Spooled)
            and origin.size == source.size
        )
        is_ready = (
            is_whole and origin.output_codec == self._codec_of(name) and not self.headers.get(name)
        )
        return (
            name if is_ready and not origin.overlap.stored and len(self._parts[name]) == 1 else ""
        )

    def only_part_of(self, name: str) -> int | None:
        return next((index for index in self._parts[name][:1] if self.whole_file_in(index)), None)

    def content(self, name: str, path_of: Callable[[int], str]) -> Iterator[bytes]:
        """Removes each part once it is read, so that the output never takes twice its space."""
        from unixmr.runtime.sources.compressed_files import compress

        codec, header = self._codec_of(name), self.headers.get(name, b"")
        if header or not self._parts[name]:
            yield from compress([header], codec) if codec else [header]
        for index in self._parts[name]:
            chunks = read_file(path_of(index))
            yield from (
                chunks if self._origins[index].output_codec == codec else compress(chunks, codec)
            )
            remove(path_of(index))
