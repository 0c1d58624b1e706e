"""The master's one connection to a worker: checksummed frames, with messages ahead of bulk data.

Sending never blocks the caller. The link's own thread writes, and closing the channel wakes it.
"""

import struct
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import Garbled, describe
from unixmr.runtime.system.threads import start_thread

Sent = TypeVar("Sent")
Heard = TypeVar("Heard")

MESSAGE = 0
_FIELDS = struct.Struct("<BIIII")  # kind, peer, stream, size, checksum of the payload
_HEADER_SIZE = _FIELDS.size + 4


class Channel(Protocol):
    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> object: ...
    def close(self) -> None: ...


class Frame(NamedTuple):
    kind: int
    peer: int
    stream: int
    payload: bytes

    def encode(self) -> bytes:
        fields = _FIELDS.pack(*self[:3], len(self.payload), zlib.crc32(self.payload))
        return b"".join([fields, zlib.crc32(fields).to_bytes(4, "little"), self.payload])


class Decoder:
    """Bytes in, frames out. The header has its own checksum, so that noise is noticed at once."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        buffer, frames = self._buffer, []
        buffer += data
        while len(buffer) >= _HEADER_SIZE:
            kind, peer, stream, size, checksum = _FIELDS.unpack_from(buffer)
            claimed = int.from_bytes(buffer[_FIELDS.size : _HEADER_SIZE], "little")
            if zlib.crc32(buffer[: _FIELDS.size]) != claimed:
                raise Garbled("a frame's header fails its checksum")
            if len(buffer) < _HEADER_SIZE + size:
                break
            payload = bytes(memoryview(buffer)[_HEADER_SIZE : _HEADER_SIZE + size])
            if zlib.crc32(payload) != checksum:
                raise Garbled("a frame fails its checksum")
            frames.append(Frame(kind, peer, stream, payload))
            del buffer[: _HEADER_SIZE + size]
        return frames


class Link(Generic[Sent, Heard]):
    def __init__(self, channel: Channel, sends: Codec[Sent], hears: Codec[Heard]) -> None:
        self._channel, self._sends, self._hears = channel, sends, hears
        self._messages: deque[Frame] = deque()
        self._bulk: deque[Frame] = deque()
        self._wake = threading.Condition()
        self.closed = False
        self.heard = time.monotonic()
        start_thread(self._write)

    def send(self, message: Sent) -> None:
        self.send_frame(Frame(MESSAGE, 0, 0, self._sends.dumps(message)))

    def send_frame(self, frame: Frame) -> None:
        with self._wake:
            if not self.closed:
                (self._messages if frame.kind == MESSAGE else self._bulk).append(frame)
                self._wake.notify()

    def _write(self) -> None:
        while True:
            with self._wake:
                self._wake.wait_for(lambda: self._messages or self._bulk or self.closed)
                frames = [*self._messages, *([self._bulk.popleft()] if self._bulk else [])]
                self._messages.clear()
            try:
                if self.closed:
                    return
                self._channel.sendall(b"".join(frame.encode() for frame in frames))
            except Exception:  # The reading thread notices too, and can report the reason.
                return

    def read(self, on_message: Callable[[Heard], None], on_frame: Callable[[Frame], None]) -> str:
        """Runs until the link ends, and returns why it did."""
        decoder = Decoder()
        try:
            while data := self._channel.recv(1 << 18):
                self.heard = time.monotonic()
                for frame in decoder.feed(data):
                    if frame.kind == MESSAGE:
                        on_message(self._hears.loads(frame.payload))
                    else:
                        on_frame(frame)
        except Garbled as error:
            return f"its reply was garbled: {error}"
        except (OSError, EOFError) as error:
            return describe(error)
        return "the connection closed"

    def close(self) -> None:
        with self._wake:
            was_closed, self.closed = self.closed, True
            self._bulk.clear()
            self._wake.notify()
        if not was_closed:
            self._channel.close()
