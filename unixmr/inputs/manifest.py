"""A data set's manifest: which hosts keep which splits. docs/formats.md has the format."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from unixmr.errors import DataError, UsageError
from unixmr.inputs.framing import Framing
from unixmr.inputs.listing import MANIFEST
from unixmr.inputs.pieces import Piece
from unixmr.system.disk import replacing, write_file
from unixmr.text import quoted

VERSION = 1


class StoredSplit(NamedTuple):
    name: str
    size: int
    crc32: int
    hosts: list[str]
    header: int = 0  # Bytes of its file's header that it starts with.
    first: bool = True  # Whether it is the first split of its file.


class Manifest(NamedTuple):
    id: str
    hosts: list[str]  # As lines of a hosts file.
    splits: list[StoredSplit]
    framing: Framing = Framing()

    def save(self, folder: str) -> None:
        content = {"format": "unixmr data set", "version": VERSION, **self._asdict()}
        content["splits"] = [split._asdict() for split in self.splits]
        content["framing"] = self.framing._asdict()
        text = json.dumps(content, indent=1) + "\n"
        with replacing(os.path.join(folder, MANIFEST)) as draft:
            write_file(draft, [text.encode()])

    @classmethod
    def load(cls, folder: str) -> "Manifest":
        path = os.path.join(folder, MANIFEST)
        try:
            with open(path, "rb") as file:
                content: Any = json.load(file)
            if content["version"] > VERSION:
                raise DataError(f"{quoted(path)} is from a later unixmr; upgrade to read it")
            splits = [StoredSplit(**split) for split in content["splits"]]
            manifest = cls(content["id"], content["hosts"], splits, Framing(**content["framing"]))
            # These become paths on the hosts.
            if not all(map(is_plain_name, [manifest.id, *(split.name for split in splits)])):
                raise ValueError("a name has characters that no name of ours has")
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"{quoted(path)} is not a data set's manifest: {error}") from None
        return manifest

    def pieces(self, path: str, label: str, framing: Framing) -> Iterator[tuple[Piece, list[str]]]:
        """Each split as a mapper should get it under `framing`, and the hosts that keep it."""
        wanted = framing.rule_options()
        if (
            wanted and wanted != self.framing.rule_options()
        ) or framing.header > self.framing.header:
            options = " ".join(map(quoted, wanted + ["--header"] * framing.header))
            raise UsageError(
                f"{quoted(label)} was not cut with {options}; scatter it again with that"
            )
        for index, split in enumerate(self.splits):
            part, header = f"part-{index:05}", split.header * framing.header
            repeated = bool(split.header) and not split.first
            drop = not framing.header and (repeated or (split.first and framing.skip_header))
            piece = Piece(
                split.name,
                os.path.join(path, part),
                os.path.join(label, part),
                header,
                split.size - header,
                header,
                drop,
                checksum=split.crc32,
                dataset=self.id,
            )
            yield piece, split.hosts


def is_plain_name(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-z][0-9a-z-]*", name))
