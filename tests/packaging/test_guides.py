"""The guides' commands, run as written on a throwaway machine that has the package."""

import json
import shlex
from pathlib import Path

import pytest
import swtpm_setup
from harness.machine import guide
from harness.product import REPOSITORY, wait_until

pytestmark = pytest.mark.unsanitized

# Let's Encrypt's test CA, which really fetches the challenge from nginx.
PEBBLE = """
openssl req -x509 -newkey ec -pkeyopt group:P-256 -noenc -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost -keyout pebble.key -out pebble.pem
echo '{"pebble": {"listenAddress": "127.0.0.1:14000", "httpPort": 80, "tlsPort": 443,
    "managementListenAddress": "127.0.0.1:15000",
    "certificate": "/root/pebble.pem", "privateKey": "/root/pebble.key"}}' >pebble.json
systemd-run -E PEBBLE_VA_NOSLEEP=1 -E PEBBLE_WFE_NONCEREJECT=0 pebble -config /root/pebble.json
ask='curl --silent --fail --cacert pebble.pem --retry 60 --retry-delay 1 --retry-all-errors'
$ask https://localhost:14000/dir
$ask https://localhost:15000/roots/0 >>trusted.pem
mkdir /etc/letsencrypt
echo 'server = https://localhost:14000/dir' >/etc/letsencrypt/cli.ini
export REQUESTS_CA_BUNDLE=/root/pebble.pem
certbot register --quiet --agree-tos --register-unsafely-without-email
"""


@pytest.fixture
def moved(machine):
    """The machine after the guide that the others continue from."""
    machine.install()
    follow(machine, "existing-site")
    return machine


def follow(machine, name):
    return machine.sh("".join(guide(name).values()))


def holders(machine):
    shown = json.loads(machine.sh("keyward show --json /etc/ssl/private/site.keyward"))
    return {slot["role"] or slot["kind"] for slot in shown["slots"]}


def test_every_guide_with_commands_is_run_here():
    pages = REPOSITORY.glob("docs/guides/*.md")
    names = [page.stem for page in pages if "```sh" in page.read_text()]
    assert names
    assert [name for name in names if f'"{name}")' not in Path(__file__).read_text()] == []


def test_a_backend_can_be_tried_and_measured(machine):
    machine.install()
    assert "256 bits ecdsa (nistp256)" in follow(machine, "choosing")


def test_a_moved_site_serves_from_keyd_with_the_original_gone(moved):
    moved.sh("test ! -e /etc/ssl/private/site.key; systemctl restart nginx")
    assert moved.keyd_signs_a_handshake()
    assert holders(moved) == {"keyd", "recovery"}


def test_certbot_renews_the_certificate_and_makes_no_key(moved):
    moved.sh(PEBBLE + "".join(guide("renewal").values()))
    served = "curl --silent --verbose https://www.example.org/ 2>&1"
    wait_until(lambda: "issuer: CN=Pebble" in moved.sh(served), "nginx serves the new certificate")
    assert moved.keyd_signs_a_handshake()
    keys = moved.sh("grep -rl 'BEGIN.*PRIVATE KEY' /etc/letsencrypt /etc/ssl/private/site*")
    assert keys == "/etc/ssl/private/site.keyward\n"


def test_the_backup_and_the_recovery_root_restore_a_lost_machine(moved):
    back_up, recover = guide("backup").values()
    moved.sh(back_up)
    moved.sh("""
        systemctl stop nginx keyward-keyd.socket keyward-keyd.service
        rm -r /etc/keyward /etc/systemd/system/nginx.service.d /etc/ssl/*/site.*""")
    moved.sh(recover)
    assert moved.keyd_signs_a_handshake()
    assert holders(moved) == {"keyd", "recovery"}


def test_a_key_moves_to_a_tpm_and_back_and_into_nginx(moved):
    tpm = Path("/run/swtpm")
    moved.sh(f"""
        mkdir {tpm}
        systemd-run {shlex.join(map(str, swtpm_setup.command(tpm)))}
        until test -S {tpm}/tpm -a -S {tpm}/tpm.ctrl; do sleep 0.05; done
        sed -i 's|^tcti = .*|tcti = {swtpm_setup.tcti(tpm)}|' /etc/keyward/*.c*nf""")
    expected = ["tpm", "keyd", "inproc"]
    for commands, holder in zip(guide("moving-backends").values(), expected, strict=True):
        old = set(moved.sh("pgrep -u www-data").split())
        moved.sh(commands)
        wait_until(
            lambda old=old: not old & set(moved.sh("pgrep -u www-data", status=None).split()),
            "nginx's old workers have ended",
        )
        assert holders(moved) == {holder, "recovery"}
        assert moved.keyd_signs_a_handshake() == (holder != "inproc")


def test_a_container_signs_through_the_hosts_keyd(moved):
    stats = "keyward --config /etc/keyward/openssl.cnf stats --json"
    before = json.loads(moved.sh(stats))["operations"]["sign"]
    follow(moved, "containers")
    assert json.loads(moved.sh(stats))["operations"]["sign"] == before + 1
    assert moved.sh("openssl req -in request.pem -verify -noout -pubkey") == moved.sh(
        "openssl x509 -in /etc/ssl/certs/site.pem -noout -pubkey"
    )
