"""Moving a data set's splits to and from the hosts that keep them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from unixmr.runtime.errors import Damaged, DataError, Error, Unreachable, describe
from unixmr.runtime.net.exchange import Exchange
from unixmr.runtime.net.network import Network
from unixmr.runtime.protocol import Ack, GetSplit, PutSplit
from unixmr.runtime.sources.input_ranges import Piece, Replica, Spooled, spool_file


def fetch_split(network: Network, piece: Piece, hosts: Iterable[str], path: str) -> Piece:
    """A verified copy at `path`, from the first of the hosts that has one."""
    assert isinstance(piece.content, Replica)
    dataset, name, size, crc32 = piece.content
    copy = Spooled(path, size, crc32)

    def receive(exchange: Exchange) -> None:
        exchange.send(GetSplit(dataset, name))
        if spool_file(path, exchange.receive_body()) != copy:
            raise Damaged(name, "it fails its checksum")

    reasons, may_come_back = [], False
    for host in hosts:
        try:
            network.call(network.peer(host), receive, size)
            return piece._replace(content=copy)
        except Error as error:
            may_come_back |= isinstance(error, Unreachable)
            reasons.append(f"{host}: {describe(error)}")
    message = f"no good copy of {piece.source} is left ({'; '.join(reasons) or 'it is damaged'})"
    raise Unreachable(message) if may_come_back else DataError(message)


def spread_split(
    network: Network,
    put: PutSplit,
    read: Callable[[], Iterable[bytes]],
    hosts: Iterable[str],
    copies: int,
) -> tuple[list[str], str]:
    """Sends a split to the first hosts that can take it. Returns them, and the last error."""

    def send(exchange: Exchange) -> None:
        exchange.send(put)
        exchange.send_body(read())
        exchange.receive(Ack)

    holders: list[str] = []
    trouble = ""
    for host in hosts:
        if len(holders) >= copies:
            break
        try:
            network.call(network.peer(host), send)
            holders.append(host)
        except Error as error:
            trouble = f"{host}: {describe(error)}"
    return holders, trouble
