"""The master's notes of what --incremental has cached: where, how much, and by which digests."""

import contextlib
import glob
import os
from typing import NamedTuple

from unixmr.cache.keys import input_version
from unixmr.plan.versioned_json import VersionedJson
from unixmr.runtime.cache_spec import Segment
from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import Error
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.input_ranges import FileRange, Piece, Replica, UrlRange
from unixmr.runtime.system.checksummed_file import read_checksummed, write_checksummed
from unixmr.runtime.system.digests import digest_of_values
from unixmr.runtime.system.disk import remove, state_folder
from unixmr.transports.transport_selection import TransportOptions


class IndexEntry(NamedTuple):
    name: str  # The name of the piece's file.
    segments: tuple[Segment, ...]


Index = dict[str, IndexEntry]  # The keys come from `index_key`.

_INDEX_FORMAT = "unixmr segments 2"
_INDEXES: Codec[Index] = Codec(Index)


def index_key(piece: Piece, size: int, framing: Framing) -> str:
    """Returns "" for a piece whose version may miss a change, such as a spooled one."""
    content = piece.content
    if isinstance(content, (Replica, UrlRange)) or (
        isinstance(content, FileRange) and content.fallback
    ):
        return digest_of_values(input_version([piece]), size, framing)
    return ""


def _folder() -> str:
    return state_folder("kept")


class CacheNote(NamedTuple):
    owner: str  # This is CacheSpec.job. Stored notes use the field name "owner".
    command: str = ""
    access: TransportOptions = TransportOptions()
    hosts: dict[str, str] = {}  # Each host's line in a hosts file, by its name.
    sizes: dict[str, int] = {}  # The bytes cached on each host.

    @property
    def path(self) -> str:
        return os.path.join(_folder(), f"{self.owner}.json")

    @property
    def _index_path(self) -> str:
        return os.path.join(_folder(), f"{self.owner}.index")

    @classmethod
    def of(cls, owner: str) -> "CacheNote":
        with contextlib.suppress(OSError, Error):
            return _NOTES.load(cls(owner).path)
        return cls(owner)

    @classmethod
    def all(cls) -> list["CacheNote"]:
        paths = sorted(glob.glob(f"{glob.escape(_folder())}/*.json"))
        return [cls.of(os.path.basename(path).removesuffix(".json")) for path in paths]

    def save(self) -> None:
        with contextlib.suppress(OSError):  # A job runs without a state folder too.
            os.makedirs(_folder(), 0o700, exist_ok=True)
            _NOTES.save(self.path, self)

    def take_index(self) -> Index:
        """Reads the index and deletes it, so that a wrong index can fail only one job."""
        content = read_checksummed(self._index_path, _INDEX_FORMAT)
        remove(self._index_path)
        return _INDEXES.loads(content) if content else {}

    def save_index(self, index: Index) -> None:
        with contextlib.suppress(OSError):
            write_checksummed(self._index_path, _INDEX_FORMAT, _INDEXES.dumps(index))

    def forget(self) -> None:
        remove(self._index_path)
        remove(self.path)


_NOTES = VersionedJson(CacheNote, "a note of kept maps", "unixmr kept maps", 1)
