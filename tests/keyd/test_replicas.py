"""nginx, HAProxy and two replicas of keyd, under load."""

import shutil

import pytest
from harness.nginx import Nginx
from harness.product import KEYWARD, run, wait_until
from harness.remote import RemoteSite, haproxy
from harness.tls import Load, self_signed


@pytest.fixture
def site():
    with RemoteSite() as made:
        yield made


@pytest.fixture
def replicas(site):
    both = [site.add_replica("a"), site.add_replica("b")]
    with haproxy(site, both):
        yield both


def wait_until_it_signs(replica, nginx, load):
    """Workers keep their connections, so only new workers can be sent to an idle replica."""

    def signs():
        before = replica.signatures()
        load.wait_for_replies(20)
        if replica.signatures() > before:
            return True
        nginx.reload()
        return False

    wait_until(signs, "the replica takes part of the load", seconds=120)


@pytest.mark.threads
def test_killing_either_replica_under_load_loses_no_handshake(site, replicas):
    key = site.genkey("p256")
    with Nginx(site, key, self_signed(site, key)) as nginx, Load(nginx.client()) as load:
        for victim, survivor in (replicas, reversed(replicas)):
            wait_until_it_signs(victim, nginx, load)
            victim.kill()
            before = survivor.signatures()
            load.wait_for_replies(50)
            assert survivor.signatures() >= before + 40
            victim.start()
            # Until HAProxy has seen it return, the other one must not die.
            wait_until_it_signs(victim, nginx, load)
    assert load.errors == []


def test_rotating_the_root_under_load_loses_no_handshake(site, replicas):
    old, new = site.folder / "keyd.root", site.folder / "new.root"
    key = site.genkey("p256")
    old_copy = shutil.copy(key, site.folder / "old-copy.pem")
    with Nginx(site, key, self_signed(site, key)) as nginx, Load(nginx.client()) as load:
        load.wait_for_replies(20)
        run(KEYWARD, "genroot", "--role", "keyd", "--out", new)
        for replica in replicas:
            replica.reload(old_root=old, root=new)
            load.wait_for_replies(20)
        # New workers present the old file again.
        nginx.reload()
        load.wait_for_replies(20)
        site.keyward("reseal", key, "--root", old, "--add", "ipc", "--drop", f"root:{old}")
        load.wait_for_replies(20)
        nginx.reload()
        self_signed(site, old_copy, "unused.pem")
        for replica in replicas:
            replica.reload(old_root=None)
        nginx.reload()
        for replica in replicas:
            wait_until_it_signs(replica, nginx, load)
    assert load.errors == []
    refusal = site.openssl("req", "-x509", "-subj", "/CN=old", "-key", old_copy, status=1)
    assert "slot" in refusal.stderr
