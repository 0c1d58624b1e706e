"""A data set's manifest: which hosts keep which splits. docs/formats.md has the format."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from unixmr.plan.versioned_json import VersionedJson
from unixmr.runtime.errors import DataError, UsageError
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.glob_expansion import MANIFEST
from unixmr.runtime.sources.input_ranges import ANY_CODEC, Piece, Replica
from unixmr.runtime.system.disk import is_plain_name
from unixmr.runtime.task_result import StoredSplit
from unixmr.runtime.text import quoted
from unixmr.transports.hosts import HostSpec, parse_hosts


class Manifest(NamedTuple):
    id: str
    hosts: list[str]  # As lines of a hosts file.
    splits: list[StoredSplit]
    framing: Framing = Framing()

    def save(self, folder: str) -> None:
        _FORMAT.save(os.path.join(folder, MANIFEST), self)

    @classmethod
    def load(cls, folder: str) -> "Manifest":
        manifest = _FORMAT.load(path := os.path.join(folder, MANIFEST))
        # These names become paths on the hosts, so they must be safe.
        if not all(map(is_plain_name, [manifest.id, *(split.name for split in manifest.splits)])):
            raise DataError(f"{quoted(path)} has a name with characters that no name of ours has")
        return manifest

    def holders(self) -> list[HostSpec]:
        specs = parse_hosts(self.hosts, MANIFEST)
        return [spec._replace(stores=((self.id, spec.store),)) for spec in specs]

    def pieces(self, folder: InputFile, framing: Framing) -> Iterator[tuple[Piece, list[str]]]:
        """Each split as a mapper should get it under `framing`, and the hosts that keep it."""
        wanted = framing.rule_options()
        if (
            wanted and wanted != self.framing.rule_options()
        ) or framing.header > self.framing.header:
            options = " ".join(map(quoted, [*wanted, "--header"] if framing.header else wanted))
            raise UsageError(
                f"{folder.source} was not cut with {options}; scatter it again with that"
            )
        if framing.keep_header or framing.whole_files:
            option = "--keep-header" if framing.keep_header else "--whole-files"
            raise UsageError(f"{option} needs files, and {folder.source} is a data set")
        for index, split in enumerate(self.splits):
            if framing.sample and not split.first:
                continue
            name, label = (
                os.path.join(to, f"part-{index:05}") for to in (folder.path, folder.label)
            )
            piece = Piece(
                Replica(self.id, split.name, split.size, split.crc32),
                name,
                label,
                codec=ANY_CODEC,  # A manifest does not say whether its parts are compressed.
                header_size=split.header if framing.header else 0,
                drop_header=split.first and framing.skip_header,
                follows_a_cut=not split.first,
                dropped=0 if split.first or framing.header else split.header,
            )
            yield piece, split.hosts


_FORMAT = VersionedJson(Manifest, "a data set's manifest", "unixmr data set", 1)
