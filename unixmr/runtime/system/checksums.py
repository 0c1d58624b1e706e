"""CRC-32. Every host has zlib's; zlib-ng, where installed, gives the same six times as fast."""

from collections.abc import Callable, Iterable, Iterator

crc32: Callable[..., int]
try:
    from zlib_ng.zlib_ng import crc32

    HAS_ZLIB_NG = True
except ImportError:
    from zlib import crc32

    HAS_ZLIB_NG = False

__all__ = ["HAS_ZLIB_NG", "Checksummed", "crc32"]


class Checksummed:
    """Passes chunks on, and keeps their size and CRC-32."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self.size = self.checksum = 0

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            self.size, self.checksum = self.size + len(chunk), crc32(chunk, self.checksum)
            yield chunk
