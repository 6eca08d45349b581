"""keyd keeps one copy of a key, and sharing it gives no caller more than its own file would."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from harness.keyd_operator import (
    DIGEST,
    check_serves,
    connect_as,
    fingerprint,
    load,
    make_key,
    peak_memory,
    reload,
    start_with,
)
from harness.product import run, wait_until
from harness.site import Site
from harness.wire import DENIED, WRONG_HOLDER, Client, der_of

MIB = 1 << 20


def copies(site):
    return site.stats()["keys"]["cached"]


@pytest.mark.threads
@pytest.mark.parametrize("pairing", ["ipc", "ipc+tpm"])
def test_connections_share_one_copy_until_the_last_has_gone(pairing):
    with Site(pairing) as site:
        key = make_key(site)

        def come_and_go(_):
            with Client(site.socket) as client:
                check_serves(client, key)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(come_and_go, range(40)))
        with Client(site.socket) as staying:
            with Client(site.socket) as leaving:
                for client in (leaving, staying):
                    check_serves(client, key)
                assert copies(site) == 1
            wait_until(lambda: site.stats()["keys"]["held"] == 1, "the others have gone")
            staying.ok("sign", handle=1, data=DIGEST)
        wait_until(lambda: copies(site) == 0, "the key is unloaded")


def test_a_key_that_another_has_open_is_still_subject_to_policy_revocation_and_its_slot():
    with Site("ipc", allow="nobody,www-data") as site:
        key, revoked = make_key(site, "--users", "www-data"), site.folder / "revoked"
        with connect_as(site, "www-data") as owner, connect_as(site, "nobody") as other:
            check_serves(owner, key)
            assert load(other, key)["status"] == DENIED
            der = der_of(key)
            altered = der[:-1] + bytes([der[-1] ^ 1])
            assert "altered" in owner.call("load", handle=2, data=altered, again=1)["reason"]
            check_serves(owner, key, 2)

            revoked.write_text(fingerprint(site, key))
            reload(site, revoked=revoked)
            assert load(owner, key, 3)["status"] == DENIED
            assert copies(site) == 1


def test_once_a_reload_removes_a_root_its_open_keys_are_given_to_nobody_new(ipc_site):
    site, key, new = ipc_site, make_key(ipc_site), ipc_site.folder / "new.root"
    run(site.build.keyward, "genroot", "--role", "keyd", "--out", new)
    with Client(site.socket) as early, Client(site.socket) as late:
        check_serves(early, key)
        reload(site, root=new, old_root=site.folder / "keyd.root")
        check_serves(late, key)
        assert copies(site) == 1

        reload(site, old_root=None)
        for again in (0, 1):
            assert load(late, key, 2, again=again)["status"] == WRONG_HOLDER
        early.ok("sign", handle=1, data=DIGEST)


# The sanitizers turn mlock into nothing.
@pytest.mark.unsanitized
def test_200_rsa_keys_on_each_of_64_connections_fit_in_8_mib_of_locked_memory():
    # keyd tells keys apart by their files, so 200 seals of one key cost what 200 keys do.
    private = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with Site(keyd_user="nobody") as site, ExitStack() as stack:
        start_with(site, "prlimit", f"--memlock={8 * MIB}")
        site.switch("ipc")
        clients = [stack.enter_context(Client(site.socket)) for _ in range(64)]
        clients[0].ok("import", handle=1, data=private)
        files = [clients[0].ok("seal", handle=1) for _ in range(200)]
        for handle, file in enumerate(files, 1):
            for client in clients:
                client.send("load", handle=handle, data=file)
            assert [client.receive() for client in clients] == [{"op": "ok"}] * 64
            clients[handle % 64].ok("sign", handle=handle, data=DIGEST, padding="pkcs1")
        keys, peak = site.stats()["keys"], peak_memory(site.keyd.process.pid)
        print(f"keyd's peak: {peak / MIB:.1f} MiB")
        assert (keys["held"], keys["cached"]) == (64 * 200, 200)
        assert peak < 32 * MIB
