import base64
import os
import socket
import threading
from types import SimpleNamespace

import pytest
from harness import wait_for

from unixmr.runtime.errors import Garbled
from unixmr.runtime.net import compression
from unixmr.runtime.net.channels import SocketChannel
from unixmr.runtime.net.exchange import Exchange
from unixmr.runtime.net.link import Decoder, Frame
from unixmr.runtime.net.network import Network, TunneledPeers
from unixmr.runtime.net.tls import Tls, listen
from unixmr.runtime.net.tunnels import DATA, FRAME_SIZE, WINDOW, Tunnels
from unixmr.runtime.protocol import Ack, GetFiles, Hello, Peer
from unixmr.runtime.system.disk import TempFolder
from unixmr.transports.credentials import make_credentials

FRAMES = [Frame(0, 0, 0, b"{}"), Frame(2, 7, 9, b""), Frame(2, 1, 3, bytes(range(256)))]
STREAM = b"".join(frame.encode() for frame in FRAMES)


@pytest.mark.parametrize("step", [1, 7, len(STREAM)])
def test_frames_survive_any_chunking(step):
    decoder = Decoder()
    assert [
        f for at in range(0, len(STREAM), step) for f in decoder.feed(STREAM[at : at + step])
    ] == FRAMES


def test_any_changed_byte_is_noticed_without_waiting_for_more():
    for at in range(len(STREAM)):
        with pytest.raises(Garbled):
            Decoder().feed(STREAM[:at] + bytes([STREAM[at] ^ 64]) + STREAM[at + 1 :])


def test_a_tunnel_sends_no_more_than_its_window_and_ends_with_its_peer():
    sent = []

    def send(frame):
        sent.append(frame)
        if sum(len(frame.payload) for frame in sent if frame.kind == DATA) >= WINDOW:
            threading.Thread(target=tunnels.drop, args=[5]).start()

    tunnels = Tunnels(send, lambda tunnel: None, 60)
    with pytest.raises(ConnectionError):
        tunnels.open(5).sendall(bytes(3 * WINDOW))
    assert sum(len(frame.payload) for frame in sent) < WINDOW + FRAME_SIZE


def test_one_broken_transfer_does_not_close_the_direct_route(tmp_path):
    credentials, routes, networks = make_credentials(), [], {}

    def answer(request, exchange):
        routes.append("direct" if isinstance(exchange.channel, socket.socket) else "tunnel")
        exchange.channel.close() if len(routes) == 1 else exchange.send(Ack())

    for number in (1, 2):

        def pass_on(frame, sender=number):
            networks[frame.peer].tunnels.receive(frame._replace(peer=sender))

        tls = Tls(credentials, TempFolder(str(tmp_path)), 60)
        networks[number] = Network(number, tls, 60, pass_on, answer, print)
    networks[1].serve(listener := listen("127.0.0.1"))
    peer = Peer(1, ("127.0.0.1",), listener.getsockname()[1])
    for _ in range(2):
        networks[2].call(peer, lambda exchange: (exchange.send(Ack()), exchange.receive(Ack)))
    assert routes == ["direct", "tunnel", "direct"]


def test_a_closed_port_is_tried_again_ever_more_rarely(monkeypatch):
    now, detours, tries = [0], TunneledPeers(), []
    monkeypatch.setattr(
        "unixmr.runtime.net.network.time", SimpleNamespace(monotonic=lambda: now[0])
    )
    for now[0] in range(100):
        if 1 not in detours:
            tries.append(now[0])
        detours.could_not_connect(1)
    assert tries == [0, 10, 30, 70]


def test_only_a_holder_of_the_jobs_key_is_served(tmp_path):
    served, credentials = [], make_credentials()

    def answer(request, exchange):
        served.append(request)
        exchange.send(Ack())

    def network(number, credentials):
        return Network(
            number, Tls(credentials, TempFolder(str(tmp_path)), 60), 60, print, answer, print
        )

    listener = listen("127.0.0.1")
    network(1, credentials).serve(listener)
    peer = Peer(1, ("127.0.0.1",), listener.getsockname()[1])
    assert network(2, make_credentials()).connect(peer) is None
    assert network(2, credentials).connect(peer._replace(number=3)) is None

    import ssl

    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    with pytest.raises(Exception, match=r"(?i)certificate|closed|reset|pipe|EOF"):
        stranger = Exchange(
            anonymous.wrap_socket(socket.create_connection(("127.0.0.1", peer.port)))
        )
        stranger.send(Hello(1, 0))
        stranger.receive(Ack)

    member = network(2, credentials).connect(peer)
    member.send(GetFiles(False))
    member.receive(Ack)
    assert list(map(type, served)) == [GetFiles]


@pytest.mark.parametrize(
    "is_slow, chunk, shrinks",
    [
        (True, b"a line\n" * 9000, True),
        (True, os.urandom(63000), False),
        (True, base64.b64encode(os.urandom(48000)), False),
        (False, b"a line\n" * 9000, False),
    ],
    ids=["slow", "random", "random text", "fast"],
)
def test_bodies_are_packed_only_where_it_pays(monkeypatch, is_slow, chunk, shrinks):
    monkeypatch.setattr(compression.Compressor, "_is_slow", lambda _: is_slow)
    sender, receiver = (Exchange(SocketChannel(end)) for end in socket.socketpair())
    sent, send = [], sender.channel.sendall
    sender.channel.sendall = lambda data: (sent.append(len(data)), send(data))
    threading.Thread(target=sender.send_body, args=[[chunk] * 20]).start()
    assert list(receiver.receive_body()) == [chunk] * 20
    assert sum(sent) < len(chunk) if shrinks else sum(sent) > 20 * len(chunk)


def test_the_kernel_takes_loopback_for_fast():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as end,
    ):
        receiver, packer = server.accept()[0], compression.Compressor(end)

        def looks_fast():
            end.sendall(bytes(60_000))
            receiver.recv(60_000, socket.MSG_WAITALL)
            return packer.compressed(bytes(60_000)) is None

        assert wait_for(looks_fast)
