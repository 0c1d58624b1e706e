"""The output folder of --same-names: one file for each input file, packed as that is."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from unixmr.outputs.folder import MARKER_VERSION, FolderSink
from unixmr.outputs.sink import Notes
from unixmr.plan.sources import Source
from unixmr.runtime.errors import UsageError
from unixmr.runtime.sources.archives import compress
from unixmr.runtime.sources.formats import CODECS
from unixmr.runtime.sources.listing import MANIFEST, SIDE_OUTPUTS
from unixmr.runtime.sources.pieces import Piece
from unixmr.runtime.system.disk import remove, sync_folder, write_file
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.system.threads import in_turn
from unixmr.runtime.text import quoted
from unixmr.transports.access import Access

_RESERVED = ("_SUCCESS", "_MISSING", "_SKIPPED", MANIFEST, SIDE_OUTPUTS)
SYNCS_AT_ONCE = 8


class SameNamesSink(FolderSink):
    """Tasks write parts as usual. Those of one file are joined when the job has succeeded."""

    def __init__(self, target: str, overwrite: bool, access: Access, keeps_formats: bool) -> None:
        super().__init__(target, overwrite, access)
        self._keeps_formats = keeps_formats
        self._sources: dict[str, Source] = {}  # By the name of the output.
        self._origins: dict[str, list[tuple[int, Piece]]] = defaultdict(list)
        self._headers: dict[str, bytes] = {}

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
            raise UsageError(
                f"--same-names would write {quoted(name)} both for {other.file.source} and for"
                f" {source.file.source}; name a folder above both with -i"
            )

    def expect_part(self, index: int, origin: Piece) -> None:
        self._origins[origin.output_name].append((index, origin))

    def take_header(self, text: bytes, output_name: str) -> None:
        self._headers[output_name] = text

    def _arrange(self, notes: Notes) -> bytes:
        missing = notes.get("_MISSING", b"").decode().splitlines()
        names = [name for name, source in self._sources.items() if source.host not in missing]
        named = f"{self.drafts}/named"
        folders = {os.path.dirname(os.path.join(named, name)) for name in names} | {named}
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
        list(in_turn((partial(self._write, name, named) for name in names), SYNCS_AT_ONCE))
        for folder in folders:
            sync_folder(folder)
        remove(self.staged)
        os.rename(named, self.staged)
        return json.dumps({"version": MARKER_VERSION, "files": names}, indent=0).encode() + b"\n"

    def _write(self, name: str, folder: str) -> None:
        path, format = os.path.join(folder, name), self._sources[name].file.format
        codec = format if format in CODECS and self._keeps_formats else ""
        parts = [(self._path(index), origin.output_codec) for index, origin in self._origins[name]]
        header = self._headers.get(name, b"")

        def packed(chunks: Iterable[bytes], has_codec: str = "") -> Iterable[bytes]:
            return chunks if has_codec == codec else compress(chunks, codec)

        def content() -> Iterator[bytes]:
            yield from packed([header]) if header or not parts else ()
            for part, has_codec in parts:
                yield from packed(read_file(part), has_codec)
                remove(part)  # So that the output never needs its room twice.

        if len(parts) == 1 and parts[0][1] == codec and not header:
            os.rename(parts[0][0], path)
        else:
            write_file(path, content(), sync=True)
