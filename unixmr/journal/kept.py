"""The master's notes of what --incremental keeps: where, how much, and by which digests."""

import contextlib
import glob
import os
from typing import NamedTuple

from unixmr.plan.stored import StoredFormat
from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import Error
from unixmr.runtime.sources.pieces import Segment
from unixmr.runtime.system.checksummed_file import read_checksummed, write_checksummed
from unixmr.runtime.system.disk import home_folder, remove
from unixmr.transports.access import Access

# The segments of each piece, by a hash of its file's stamp and of how it is cut.
Index = dict[str, tuple[Segment, ...]]
_INDEX_FORMAT = "unixmr segments 1"
_INDEXES: Codec[Index] = Codec(Index)


def _folder() -> str:
    return os.path.join(home_folder("XDG_STATE_HOME", "~/.local/state"), "kept")


class KeptNote(NamedTuple):
    owner: str
    command: str = ""
    access: Access = Access()
    hosts: dict[str, str] = {}  # By name: its line in a hosts file.
    sizes: dict[str, int] = {}  # By host.

    @property
    def path(self) -> str:
        return os.path.join(_folder(), f"{self.owner}.json")

    @property
    def _index_path(self) -> str:
        return os.path.join(_folder(), f"{self.owner}.index")

    @classmethod
    def of(cls, owner: str) -> "KeptNote":
        with contextlib.suppress(OSError, Error):
            return _NOTES.load(cls(owner).path)
        return cls(owner)

    @classmethod
    def all(cls) -> list["KeptNote"]:
        paths = sorted(glob.glob(f"{glob.escape(_folder())}/*.json"))
        return [cls.of(os.path.basename(path).removesuffix(".json")) for path in paths]

    def save(self) -> None:
        with contextlib.suppress(OSError):  # A job runs without a state folder too.
            os.makedirs(_folder(), 0o700, exist_ok=True)
            _NOTES.save(self.path, self)

    def take_index(self) -> Index:
        """It is removed, so that a job that it has misled is not misled again."""
        content = read_checksummed(self._index_path, _INDEX_FORMAT)
        remove(self._index_path)
        return _INDEXES.loads(content) if content else {}

    def save_index(self, index: Index) -> None:
        with contextlib.suppress(OSError):
            write_checksummed(self._index_path, _INDEX_FORMAT, _INDEXES.dumps(index))

    def forget(self) -> None:
        remove(self._index_path)
        remove(self.path)


_NOTES = StoredFormat(KeptNote, "a note of kept maps", "unixmr kept maps", 1)
