"""The limits that keyd has as a whole: stalled clients, connections, and locked memory."""

import itertools
import os
import re
import select
import struct
from contextlib import ExitStack, suppress

import cbor2
import pytest
from harness import wire
from harness.keyd_operator import connect_as, start_with
from harness.product import require, wait_until
from harness.site import Site

GREEDY, OTHER = "nobody", "www-data"


@pytest.fixture
def site():
    require(os.geteuid() == 0, "only root can connect as two users")
    with Site(allow=f"{GREEDY},{OTHER}", keyd_user="daemon") as made:
        yield made


def assert_served(client, handle=1):
    client.ok("generate", handle=handle, type="ed25519")
    assert len(client.ok("sign", handle=handle, data=b"text")) == 64


def wait_for_hang_up(client):
    """Reads nothing, which would end a stall."""
    poller = select.poll()
    poller.register(client.socket, select.POLLRDHUP)
    assert poller.poll(180_000)


@pytest.mark.unsanitized
def test_a_client_that_stalls_in_a_message_or_a_reply_is_dropped_and_an_idle_one_is_not(ipc_site):
    with ExitStack() as stack:
        idle, writer, reader = (stack.enter_context(wire.Client(ipc_site.socket)) for _ in range(3))
        writer.socket.sendall(struct.pack(">I", 100) + b"part")
        in_header = stack.enter_context(wire.Client(ipc_site.socket))
        in_header.socket.sendall(b"\0")
        reader.ok("generate", handle=1, type="ed25519")
        request = wire.frame(cbor2.dumps({"op": "seal", "handle": 1}))
        # Until keyd reads no more, since its replies have nowhere to go.
        while select.select([], [reader.socket], [], 5)[1]:
            reader.socket.sendall(request * 100)

        wait_for_hang_up(writer)
        assert "the rest of a message never came" in writer.receive()["reason"]
        wait_for_hang_up(in_header)
        wait_for_hang_up(reader)
        assert_served(idle)


def test_connections_stop_at_keyds_capacity_and_one_user_gets_three_quarters(site):
    start_with(site, "prlimit", "--nofile=200")
    site.switch("ipc")

    def fill(stack, user):
        held = []
        while True:
            client = stack.enter_context(connect_as(site, user, hello=False))
            with suppress(BrokenPipeError):
                client.send("hello", version=1, oldest_version=1)
            if (reply := client.receive())["op"] != "ok":
                assert reply["status"] == wire.LIMIT
                return held, reply["reason"]
            held.append(client)

    with ExitStack() as stack:
        greedy, reason = fill(stack, GREEDY)
        assert f"{GREEDY} is at its limit of {len(greedy)} connections" in reason
        other, reason = fill(stack, OTHER)
        capacity = int(re.search(r"keyd is at its limit of (\d+) connections", reason)[1])
        assert capacity < 200 and len(greedy) == capacity - capacity // 4
        # A connection that is being refused or closed counts until it has gone.
        wait_until(
            lambda: other.extend(fill(stack, OTHER)[0]) or len(greedy + other) >= capacity,
            "the other user has the rest",
        )
        assert len(greedy + other) == capacity
        assert_served(greedy[0])
        other[0].__exit__()
        assert_served(wait_until(lambda: fill(stack, OTHER)[0], "there is room again")[0])


def generate_without_end(client, batch=100):
    for first in itertools.count(1, batch):
        for handle in range(first, first + batch):
            client.send("generate", handle=handle, type="ed25519")
        yield from [client.receive() for _ in range(batch)]


# The sanitizers turn mlock into nothing.
@pytest.mark.unsanitized
def test_a_user_who_fills_the_locked_memory_leaves_a_reserve_for_one_with_few_keys(site):
    start_with(site, "prlimit", f"--memlock={1 << 20}")
    site.switch("ipc")
    with connect_as(site, GREEDY) as greedy, connect_as(site, OTHER) as other:
        refusal = next(reply for reply in generate_without_end(greedy) if reply["op"] != "ok")
        assert refusal["status"] == wire.LIMIT
        assert "1 MiB of locked memory are full" in refusal["reason"]
        for handle in range(1, 101):
            assert_served(other, handle)
        assert greedy.call("generate", handle=1 << 30, type="ed25519") == refusal
        assert len(greedy.ok("sign", handle=1, data=b"text")) == 64
