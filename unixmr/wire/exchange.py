"""Requests and bodies over one stream, be it TLS or a tunnel."""

import contextlib
import json
import struct
from collections.abc import Callable, Iterable, Iterator

from unixmr.errors import Damaged, DataError, Error, describe
from unixmr.wire.link import Channel, Message

_HEADER = struct.Struct("<?I")  # is it data, size


class Unreachable(Error):
    """The stream broke. It says nothing about the data."""


class Exchange:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel

    def _send(self, is_data: bool, payload: bytes) -> None:
        try:
            self.channel.sendall(_HEADER.pack(is_data, len(payload)) + payload)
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

    def _receive(self) -> bytes | Message:
        is_data, size = _HEADER.unpack(self._read(_HEADER.size))
        payload = self._read(size)
        if is_data:
            return payload
        message: Message = json.loads(payload)
        if "damaged" in message:
            raise Damaged(message["damaged"], message["error"].rpartition("damaged: ")[2])
        if "error" in message:
            raise (DataError if message["fatal"] else Error)(message["error"])
        return message

    def send(self, message: Message) -> None:
        self._send(False, json.dumps(message).encode())

    def receive(self) -> Message:
        message = self._receive()
        if isinstance(message, bytes):
            raise Unreachable("data came in place of a message")
        return message

    def send_body(self, chunks: Iterable[bytes]) -> None:
        for chunk in filter(None, chunks):
            self._send(True, chunk)
        self.send({})

    def receive_body(self) -> Iterator[bytes]:
        """Raises what went wrong at the sender, even after the last chunk."""
        while isinstance(chunk := self._receive(), bytes):
            yield chunk

    def send_error(self, error: Exception) -> None:
        damaged = {"damaged": error.path} if isinstance(error, Damaged) else {}
        self.send({"error": describe(error), "fatal": isinstance(error, DataError), **damaged})

    def serve(self, answer: Callable[[Message, "Exchange"], None]) -> None:
        """Answers requests until the stream ends or one fails."""
        with contextlib.suppress(Unreachable), contextlib.closing(self.channel):
            try:
                while True:
                    answer(self.receive(), self)
            except Unreachable:
                raise
            except (Error, OSError) as error:
                self.send_error(error)


def write_body(exchange: Exchange, write: Callable[[Iterator[bytes]], object]) -> None:
    """Takes an upload. If writing fails, reads on, so that the sender gets to hear why."""
    body = exchange.receive_body()
    try:
        write(body)
    except OSError:
        for _ in body:
            pass
        raise
