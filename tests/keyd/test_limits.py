"""A user who goes over one of keyd's limits is told which, and another user is still served."""

import os
import pwd
import select
import struct
from contextlib import ExitStack

import pytest
from harness import wire
from harness.product import require, wait_until
from harness.site import Site, set_setting

GREEDY, OTHER = "nobody", "www-data"
KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture
def site():
    require(os.geteuid() == 0, "only root can connect as two users")
    with Site("inproc", allow=f"{GREEDY},{OTHER}") as made:
        yield made


@pytest.fixture
def connect(site):
    with ExitStack() as clients:

        def connect_as(user, hello=True):
            os.seteuid(pwd.getpwnam(user).pw_uid)
            try:
                return clients.enter_context(wire.Client(site.socket, hello))
            finally:
                os.seteuid(0)

        yield connect_as


def start(site, **settings):
    for name, value in settings.items():
        set_setting(site.keyd_config, name, value)
    site.switch("ipc")


def assert_served(client, message=b"text"):
    client.ok("generate", handle=1, type="ed25519")
    assert len(client.ok("sign", handle=1, data=message)) == 64


def assert_refused(site, reply, words):
    assert reply.get("status") == wire.LIMIT, reply
    assert words in reply["reason"]
    wait_until(lambda: words in site.keyd.output(), "keyd logs the refusal")


def first_reply(clients):
    by_socket = {client.socket: client for client in clients}
    ready, _, _ = select.select(by_socket, [], [], 60)
    return by_socket[ready[0]].receive()


def test_max_connections_binds_one_user_until_one_is_closed(site, connect):
    start(site, max_connections=3)
    held = [connect(GREEDY) for _ in range(3)]
    reply = connect(GREEDY, hello=False).receive()
    assert_refused(site, reply, f"{GREEDY} is at its limit of 3 connections")
    assert "max_connections" in reply["reason"]
    assert_served(connect(OTHER))
    held[0].__exit__()
    wait_until(lambda: site.stats()["connections"]["open"] == 4, "keyd sees it closed")
    assert_served(connect(GREEDY))


def test_max_keys_binds_one_user_across_connections_until_one_is_unloaded(site, connect):
    start(site, max_keys=2)
    first, second = connect(GREEDY), connect(GREEDY)
    assert_served(first)
    assert_served(second)
    key = first.ok("seal", handle=1)
    reply = first.call("load", handle=2, data=key)
    assert_refused(site, reply, f"{GREEDY} is at its limit of 2 loaded keys")
    assert "max_keys" in reply["reason"]
    assert_served(connect(OTHER))
    first.send("unload", handle=1)
    first.ok("load", handle=2, data=key)


@pytest.mark.threads
def test_max_requests_binds_one_user(site, connect):
    start(site, max_requests=1)
    clients = [connect(GREEDY), connect(GREEDY), connect(OTHER)]
    for client in clients:
        client.ok("generate", handle=1, type="p384")

    def refusals():
        for client in clients * 50:
            client.send("sign", handle=1, data=bytes(48))
        replies = [[client.receive() for _ in range(50)] for client in clients]
        assert all(reply["op"] == "ok" for reply in replies[2])
        return [reply for reply in replies[0] + replies[1] if reply["op"] != "ok"]

    reply = wait_until(refusals, "two requests overlap")[0]
    assert_refused(site, reply, f"{GREEDY} is at its limit of 1 requests in flight")
    assert "max_requests" in reply["reason"]
    assert_served(clients[0])


def test_max_generations_binds_one_user_and_not_its_quick_requests(site, connect):
    start(site, max_generations=1)
    clients = [connect(GREEDY), connect(GREEDY)]
    for client in clients:
        client.send("generate", handle=1, type="rsa", bits=8192)
    reply = first_reply(clients)
    assert_refused(site, reply, f"{GREEDY} is at its limit of 1 large keys being generated")
    assert "max_generations" in reply["reason"]
    assert_served(connect(GREEDY))
    connect(OTHER).ok("generate", handle=1, type="rsa", bits=2048)
    # Rather than wait for the large key.
    site.keyd.kill()


def test_a_message_of_16_mib_is_signed_and_a_larger_one_is_refused_by_its_length(site, connect):
    start(site)
    client = connect(GREEDY)
    client.socket.sendall(struct.pack(">I", 16 * MIB + 4097))
    assert_refused(site, client.receive(), "over keyd's limit of 16 MiB")
    assert client.receive() is None
    assert_served(connect(OTHER), bytes(16 * MIB))


@pytest.mark.parametrize(
    ("size", "fitting", "words"),
    [(16 * MIB, 2, "bytes of large messages in flight"), (64 * KIB, 64, "bytes of messages in")],
)
def test_unfinished_messages_use_up_only_their_own_users_room(site, connect, size, fitting, words):
    start(site)
    clients = [connect(GREEDY) for _ in range(fitting + 1)]
    for client in clients:
        client.socket.sendall(struct.pack(">I", size))
    assert_refused(site, first_reply(clients), words)
    assert_served(connect(OTHER), bytes(size - KIB))
    assert_served(connect(GREEDY))
    assert site.stats()["requests"]["failed"] == 1
