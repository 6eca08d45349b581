"""SIGHUP: new rules reach open connections, and a bad config changes nothing."""

import pytest
from harness.counters import keyd_performs
from harness.keyd_operator import (
    check_denied,
    check_serves,
    connect_as,
    fingerprint,
    load,
    make_key,
    reload,
    sign,
    start_audited,
    try_reload,
)
from harness.tpm_site import check_signs, signing_error
from harness.wire import Client

pytestmark = pytest.mark.quick


def revocations(site, *lines):
    path = site.folder / "revoked"
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


@pytest.mark.parametrize("pairing", ["ipc", "ipc+tpm"])
def test_a_revoked_key_is_refused_and_logged_even_if_loaded_until_it_is_unlisted(site, pairing):
    start_audited(site, pairing)
    key, other = make_key(site), make_key(site, name="other.pem")
    name = fingerprint(site, key)
    with Client(site.socket) as client:
        check_serves(client, key)
        check_serves(client, other, handle=2)
        reload(site, revoked=revocations(site, "# leaked", "", "f" * 64, f"{name} # web", "0" * 64))
        with keyd_performs(site, sign=1):
            check_denied(site, sign(client), "is revoked", operation="sign", key=name)
            check_denied(site, load(client, key, 3), "is revoked", operation="load", key=name)
            assert sign(client, 2)["op"] == "ok"
            assert "is revoked" in signing_error(site, key)
        assert f"{name} is revoked" in site.keyd.output()

        reload(site, revoked=revocations(site))
        assert sign(client)["op"] == "ok"


def test_a_key_revoked_before_the_start_cannot_be_loaded_or_imported_again(site):
    site.switch("ipc")
    ordinary = site.ordinary_key("p256")
    key = site.import_key(ordinary)
    site.keyd.stop()
    start_audited(site, revoked=revocations(site, fingerprint(site, key)))
    assert "is revoked" in signing_error(site, key)
    again = site.keyward("import", ordinary, "--out", site.folder / "again.pem", status=1)
    assert "is revoked" in again.stderr


def test_a_new_allow_reaches_open_connections_and_drops_none(site):
    start_audited(site, allow="www-data, mail")
    key = make_key(site)
    with connect_as(site, "www-data") as removed, connect_as(site, "mail") as kept:
        check_serves(removed, key)
        check_serves(kept, key)
        reload(site, allow="mail, nobody")
        check_denied(site, sign(removed), "is not allowed", user="www-data", operation="sign")
        assert sign(kept)["op"] == "ok"
        with connect_as(site, "nobody") as added:
            check_serves(added, key)

        reload(site, allow="www-data")
        assert sign(removed)["op"] == "ok"


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("alow", "mail", "unknown setting 'alow'"),
        ("allow", "nobody, no-such-user", "no user 'no-such-user'"),
        ("revoked", "{}/absent", "cannot read"),
        ("revoked", "{}/junk", "line 2 is not a fingerprint"),
        ("root", "{}/absent", "cannot read"),
        ("old_root", "{}/junk", "junk"),
    ],
)
def test_a_bad_config_keeps_all_of_the_old_one(site, name, value, words):
    start_audited(site, allow="www-data")
    key, revoked = make_key(site), make_key(site, name="revoked.pem")
    reload(site, revoked=revocations(site, fingerprint(site, revoked)))
    (site.folder / "junk").write_text(f"{fingerprint(site, key)}\nsha256:abcd\n")
    with connect_as(site, "www-data") as client:
        changes = {"allow": "nobody", "revoked": None, name: value.format(site.folder)}
        said = try_reload(site, **changes)
        assert "the old config stays in force" in said and words in said
        check_serves(client, key)
        check_denied(site, load(client, revoked), "is revoked")
    with connect_as(site, "nobody", hello=False) as client:
        check_denied(site, client.receive(), "is not allowed")


def test_a_setting_that_needs_a_restart_is_named(ipc_site):
    key = make_key(ipc_site)
    assert "restart" not in reload(ipc_site)
    assert "`socket` needs a restart" in reload(ipc_site, socket=ipc_site.folder / "new.sock")
    check_signs(ipc_site, key)
