"""The connection, against a broker that this test plays by hand."""

import socket
from contextlib import closing

import pytest
from doors import wait_until

from edgesv.mqtt.broker import LARGEST_PACKET, MqttSettings
from edgesv.sync.link import Denied, Link, Login, Lost

WELCOME = bytes.fromhex("20 03 00 00 00")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("edgesv.mqtt.broker._RETRY_SECONDS", (0.01, 0.01))
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(20)
        yield server


@pytest.fixture
def link(server):
    with closing(Link(MqttSettings(*server.getsockname()))) as link:
        yield link


def admit(server):
    (connection := server.accept()[0]).settimeout(20)
    assert b"\x27" + LARGEST_PACKET.to_bytes(4) in connection.recv(1000)  # its Maximum Packet Size
    connection.sendall(WELCOME)
    return connection


def taken(link, kind, items):
    """The first of a kind, once those before it are dropped."""

    def find():
        items.extend(link.take())
        while items and not isinstance(items[0], kind):
            del items[0]
        return items[:1]

    wait_until(find)
    return items.pop(0)


@pytest.mark.parametrize(
    ("packet", "cause"),
    [
        ("30 ff ff ff 7f", "larger than 2 MiB"),
        ("30 01 00", "the connection ended"),  # paho 2.1 raises at it
        ("e0 02 8e 00", "the connection ended"),
        ("", "closed by the broker"),
        ("90 04 00 01 00 00", "could not be handled"),
    ],
    ids=["huge", "malformed", "thrown off", "closed", "a callback raises"],
)
def test_it_tells_why_a_connection_ended_and_logs_in_again(server, link, packet, cause):
    items, link._client.on_subscribe = [], lambda *_: 1 / 0
    link._session._on_lost = lambda cause: link._put(
        Lost("connected" if link._client.is_connected() else cause)
    )
    link.start()
    assert "refused" in taken(link, Lost, items).cause
    server.listen()
    with admit(server) as first:
        taken(link, Login, items)
        first.sendall(bytes.fromhex(packet)) if packet else first.shutdown(socket.SHUT_WR)
        told = taken(link, Lost, items).cause
        assert cause in told and "not connected" not in told
        with admit(server):
            assert isinstance(taken(link, Lost | Login, items), Login)


def test_a_refused_subscription_is_passed_on(server, link):
    server.listen()
    link.start()
    with admit(server) as connection:
        connection.sendall(bytes.fromhex("90 05 00 01 00 00 87"))
        assert taken(link, Denied, []) == Denied()


def test_a_link_that_is_closed_while_it_connects_stays_closed(server, link):
    link._client.on_pre_connect = lambda *_: link._session._closing.set() or link._client.disconnect()
    server.listen()
    link.start()
    with server.accept()[0] as connection:
        connection.settimeout(5)
        assert connection.recv(1000) == b""
