"""CRC-32. Every host has zlib's; zlib-ng, where installed, gives the same six times as fast."""

from collections.abc import Callable

crc32: Callable[..., int]
try:
    from zlib_ng.zlib_ng import crc32
except ImportError:
    from zlib import crc32

__all__ = ["crc32"]
