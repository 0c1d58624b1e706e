"""Compresses the chunks of a body while its link is slower than compressing them is."""

from __future__ import annotations

import contextlib
import socket
import struct
import sys
import time
import zlib

SLOW_LINK = 30e6  # Bytes a second. zlib's first level compresses about five times as fast.
SMALLEST_COMPRESSED = 2000
STAYS_SLOW = 1.0  # A link counts as slow for so many seconds, since a burst may mislead.
# Compress only if a sample shrinks below this ratio. Other data is also much slower to compress.
WORTHWHILE, SAMPLE = 0.6, 8 << 10
PAUSE = 16  # After a sample that shrinks too little, send so many chunks uncompressed.
LEAST_WAIT = 0.2  # Judge a link's speed only after so many seconds of sending.
# In a stream's first bytes a burst may hide a slow link, so there we go by the unsent bytes.
FIRST_BYTES, PILE = 2 << 20, 16 << 10
_TCP_INFO = struct.Struct("=120xQ16xI12xQ")  # Linux's bytes_acked, notsent_bytes and delivery_rate.

_slow_until: dict[str, float] = {}  # Until when each address counts as slow, in all streams.


class Compressor:
    """Decides which chunks of one outgoing stream to compress."""

    def __init__(self, channel: object) -> None:
        self._socket = channel if isinstance(channel, socket.socket) else None
        self._sent, self._seconds, self._pause = 0, 0.0, 0

    def note_sent(self, size: int, seconds: float) -> None:
        self._sent, self._seconds = self._sent + size, self._seconds + seconds

    def _is_slow(self) -> bool:
        """Prefers the kernel's measured rate, which a busy CPU does not skew, to our own timing."""
        with contextlib.suppress(OSError, struct.error):
            if self._socket and sys.platform == "linux":
                info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                address, now = self._socket.getpeername()[0], time.monotonic()
                (acked, unsent, rate), is_measured = _TCP_INFO.unpack(info), not info[7] & 1
                if is_measured and rate < SLOW_LINK:
                    _slow_until[address] = now + STAYS_SLOW
                is_piling_up = acked < FIRST_BYTES and unsent > PILE
                return is_piling_up or rate < SLOW_LINK or now < _slow_until.get(address, 0)
        return self._seconds > LEAST_WAIT and self._sent < SLOW_LINK * self._seconds

    def compressed(self, chunk: bytes) -> bytes | None:
        """Returns None if the chunk should be sent uncompressed."""
        self._pause -= 1
        if len(chunk) < SMALLEST_COMPRESSED or self._pause > 0 or not self._is_slow():
            return None
        sample = chunk[-SAMPLE:]
        if len(zlib.compress(sample, 1)) < WORTHWHILE * len(sample):
            return zlib.compress(chunk, 1)
        self._pause = PAUSE
        return None
