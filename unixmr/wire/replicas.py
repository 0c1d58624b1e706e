"""Moving a data set's splits to and from the hosts that keep them."""

from collections.abc import Callable, Iterable

from unixmr.errors import Damaged, DataError, Error, describe
from unixmr.inputs.pieces import Checksummed, Piece
from unixmr.system.disk import write_file
from unixmr.wire.exchange import Exchange, Unreachable
from unixmr.wire.network import Network


def fetch_split(network: Network, piece: Piece, hosts: Iterable[str], path: str) -> Piece:
    """A verified copy at `path`, from the first of the hosts that has one."""
    size = piece.offset + piece.length

    def receive(exchange: Exchange) -> None:
        exchange.send({"op": "get split", "dataset": piece.dataset, "name": piece.path})
        body = Checksummed(exchange.receive_body())
        write_file(path, body)
        if (body.size, body.checksum) != (size, piece.checksum):
            raise Damaged(piece.path, "it fails its checksum")

    reasons, may_come_back = [], False
    for host in hosts:
        try:
            network.call(network.peer(host), receive, size)
            return piece._replace(path=path)
        except Error as error:
            may_come_back |= isinstance(error, Unreachable)
            reasons.append(f"{host}: {describe(error)}")
    message = f"no good copy of {piece.source} is left ({'; '.join(reasons) or 'it is damaged'})"
    raise (Unreachable if may_come_back else DataError)(message)


def spread_split(
    network: Network,
    dataset: str,
    name: str,
    checksum: int,
    read: Callable[[], Iterable[bytes]],
    hosts: Iterable[str],
    copies: int,
) -> tuple[list[str], str]:
    """Gives it to the first hosts that can take it. Returns them, and why the last one could not."""

    def send(exchange: Exchange) -> None:
        exchange.send({"op": "put split", "dataset": dataset, "name": name, "crc32": checksum})
        exchange.send_body(read())
        exchange.receive()

    keepers: list[str] = []
    trouble = ""
    for host in hosts:
        if len(keepers) >= copies:
            break
        try:
            network.call(network.peer(host), send)
            keepers.append(host)
        except Error as error:
            trouble = f"{host}: {describe(error)}"
    return keepers, trouble
