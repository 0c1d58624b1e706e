"""Digests, which tell for sure whether two contents are the same.

The cheap way to tell that is a file's version: see sources/file_versions.py. A checksum only finds damage.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator


class Digester:
    def __init__(self) -> None:
        import hashlib  # It takes 3 ms to load, and most commands never need it.

        self._hash = hashlib.sha256()

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._hash.update(chunk)
            yield chunk

    def digest(self) -> str:
        return self._hash.hexdigest()[:32]


def digest_of_chunks(chunks: Iterable[bytes]) -> str:
    digester = Digester()
    deque(digester.watch(chunks), 0)
    return digester.digest()


def digest_of_values(*values: object) -> str:
    return digest_of_chunks([ascii(values).encode()])
