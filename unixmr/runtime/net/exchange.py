"""Requests and bodies over one stream, be it TLS or a tunnel."""

from __future__ import annotations

import contextlib
import struct
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from unixmr.runtime.errors import Garbled, Unreachable, describe
from unixmr.runtime.net.compression import Compressor
from unixmr.runtime.net.link import Channel
from unixmr.runtime.protocol import ON_STREAM, Ack, OnStream
from unixmr.runtime.task_result import Failure

T = TypeVar("T")

_HEADER = struct.Struct("<BI")  # kind, size
_MESSAGE, _DATA, _COMPRESSED_DATA = range(3)


class Exchange:
    def __init__(self, channel: Channel) -> None:
        self.channel, self._compressor = channel, Compressor(channel)

    def _send(self, kind: int, payload: bytes) -> None:
        try:
            self.channel.sendall(_HEADER.pack(kind, len(payload)) + payload)
        except OSError as error:
            raise Unreachable(describe(error)) from None

    def _read(self, size: int) -> bytes:
        pieces = []
        try:
            while size and (piece := self.channel.recv(size)):
                pieces.append(piece)
                size -= len(piece)
        except OSError as error:
            raise Unreachable(describe(error)) from None
        if size:
            raise Unreachable("the connection closed")
        return b"".join(pieces)

    def _receive(self) -> bytes | OnStream:
        kind, size = _HEADER.unpack(self._read(_HEADER.size))
        payload = self._read(size)
        if kind == _DATA:
            return payload
        if kind == _COMPRESSED_DATA:
            try:
                return zlib.decompress(payload)
            except zlib.error as error:
                raise Garbled(str(error)) from None
        if isinstance(message := ON_STREAM.loads(payload), Failure):
            raise message.as_error()
        return message

    def send(self, message: OnStream) -> None:
        self._send(_MESSAGE, ON_STREAM.dumps(message))

    def receive(self, kind: type[T]) -> T:
        if not isinstance(message := self._receive(), kind):
            raise Garbled(f"expected {kind.__name__}, received {type(message).__name__}")
        return message

    def send_body(self, chunks: Iterable[bytes]) -> None:
        for chunk in filter(None, chunks):
            compressed, began = self._compressor.compressed(chunk), time.monotonic()
            self._send(_COMPRESSED_DATA if compressed else _DATA, compressed or chunk)
            self._compressor.note_sent(len(compressed or chunk), time.monotonic() - began)
        self.send(Ack())

    def receive_body(self) -> Iterator[bytes]:
        """Raises what went wrong at the sender, even after the last chunk."""
        while isinstance(chunk := self._receive(), bytes):
            yield chunk

    def serve(self, answer: Callable[[OnStream, Exchange], None]) -> None:
        """Answers requests until the stream ends or one fails."""
        with contextlib.suppress(Unreachable), contextlib.closing(self.channel):
            try:
                while not isinstance(request := self._receive(), bytes):
                    answer(request, self)
            except Unreachable:
                raise
            except Exception as error:
                self.send(Failure.of(error))


def write_body(exchange: Exchange, write: Callable[[Iterator[bytes]], object]) -> None:
    """Takes an upload. If writing fails, reads on, so that the sender gets to hear why."""
    body = exchange.receive_body()
    try:
        write(body)
    except OSError:
        for _ in body:
            pass
        raise
