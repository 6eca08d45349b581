"""A release's provider and command with today's keyd, and today's with the release's keyd."""

import functools
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness.conformance import reference_for
from harness.conformance_keys import known_key, public_key_of
from harness.conformance_script import errors_of, output_of, share
from harness.conformance_tasks import check_all, derive_task, operations_in, sign_task, tasks_for
from harness.counters import backend_performs
from harness.holders import GENERATES, holds
from harness.keyd_operator import make_key
from harness.product import TODAY, Build
from harness.remote import RemoteSite
from harness.site import ORDINARY_KEY_OPTIONS, Site
from harness.tpm_site import check_signs, check_works, load

KEYD_PAIRINGS = ["ipc", "ipc+tpm"]
# Larger RSA keys are slow to make, and travel as the smallest does.
SLOW_TO_MAKE = {"rsa3072", "rsa4096"}


def each_pairing(names):
    cases = [(p, name) for p in KEYD_PAIRINGS for name in names if holds(p, name, GENERATES)]
    return pytest.mark.parametrize(("pairing", "name"), cases)


@pytest.fixture(params=["released-client", "released-keyd"])
def versions(request, release):
    """The builds of the client and of keyd."""
    return (release, TODAY) if request.param == "released-client" else (TODAY, release)


@contextmanager
def mixed_site(client, server, pairing):
    site = Site(pairing, build=client)
    site.keyd.program = server.keyd
    with site:
        assert Path(f"/proc/{site.keyd.process.pid}/exe").samefile(server.keyd)
        assert f"module = {client.module}\n" in site.config.read_text()
        yield site


@pytest.fixture
def pairing():
    return "ipc"


@pytest.fixture
def site(versions, pairing):
    with mixed_site(*versions, pairing) as made:
        yield made


def check_keyd_does_the_work(site, key, config=None):
    tasks = tasks_for(public_key_of(key))
    with backend_performs(site, **operations_in(tasks)):
        scripts = [load(key), *(task.script for task in tasks)]
        loaded, *answers = site.operate(scripts, config)
    output_of(loaded)
    check_all(tasks, answers)


def failing_cases(site, name):
    """The conformance suite's report on each script whose outcome is not the default provider's."""
    key = site.import_key(known_key(name).write(site.folder / "ordinary"))
    check_keyd_does_the_work(site, key)
    reference = reference_for(name)
    loaded, *answers = site.operate([load(key), *reference.scripts])
    output_of(loaded)
    return {report.partition("\n")[0]: report for report in reference.differences(answers)}


@functools.cache
def failing_in(release, pairing, name):
    with mixed_site(release, release, pairing) as site:
        return failing_cases(site, name)


@pytest.mark.parametrize(
    ("pairing", "name"),
    [
        *(("ipc", name) for name in ORDINARY_KEY_OPTIONS),
        ("ipc+tpm", "p256"),
        ("ipc+tpm", "rsa2048"),
    ],
)
def test_an_imported_key_conforms_wherever_it_did_in_the_release(site, release, pairing, name):
    failing = failing_cases(site, name)
    assert [
        failing[case] for case in failing if case not in failing_in(release, pairing, name)
    ] == []
    assert site.stats()["keys"]["imported"] == 1


@each_pairing([name for name in ORDINARY_KEY_OPTIONS if name not in SLOW_TO_MAKE])
def test_the_command_and_the_provider_generate_and_seal_keys_in_keyd(site, name):
    by_command, by_provider = site.genkey(name), site.folder / "genpkey.pem"
    options = ["-algorithm", *ORDINARY_KEY_OPTIONS[name], "-out", by_provider]
    site.openssl("genpkey", *options, config=site.all_keys)
    keys = site.stats()["keys"]
    assert (keys["generated"], keys["sealed"]) == (2, 2)
    check_keyd_does_the_work(site, by_command)
    check_keyd_does_the_work(site, by_provider, site.all_keys)


@pytest.mark.parametrize("pairing", KEYD_PAIRINGS)
def test_a_policy_reaches_keyd_and_is_enforced(site):
    pcrs = ["--pcrs", "sha256:0,7"] if site.pairing == "ipc+tpm" else []
    key = make_key(site, "--usage", "sign", "--users", "nobody", *pcrs)
    with backend_performs(site, sign=1):
        check_signs(site, key)
        [answer] = site.operate([f"{load(key)}; {derive_task(public_key_of(key)).script}"])
    assert "derive" in errors_of(answer)


def test_reseal_doctor_and_the_metrics_reach_keyd(site):
    key = site.genkey("p256", holders="inproc")
    site.keyward("reseal", key, "--add", "ipc", "--drop", "inproc")
    check_keyd_does_the_work(site, key)
    site.keyward("doctor", key)
    signatures = site.stats()["operations"]["sign"]
    metrics = site.keyward("stats", "--prometheus").stdout.splitlines()
    assert signatures > 0 and f"keyd_operations_sign_total {signatures}" in metrics


def test_async_jobs_share_a_key_that_keyd_lends(site):
    options = ["-elapsed", "-seconds", "1", "-async_jobs", 16, "-provider", "keyward"]
    report = site.openssl("speed", *options, "ecdsap256", config=site.all_keys)
    assert "keyward:" not in report.stderr
    stats = site.stats()
    assert stats["operations"]["sign"] > 16
    # Nothing was sealed, so each load was of a lent file.
    assert stats["keys"]["sealed"] == 0 and stats["keys"]["loaded"] > 0


def test_keyd_is_reached_over_tls(versions):
    client, server = versions
    with RemoteSite(client) as site:
        site.keyd.program = server.keyd
        replica = site.add_replica("a")
        key = site.genkey("p256")
        before = replica.signatures()
        check_works(site, key)
        assert replica.signatures() == before + 1


def test_a_provider_starts_the_other_versions_private_keyd_and_its_children_sign(versions):
    client, server = versions
    with Site(build=client) as home:
        mixed = Build(client.folder, shutil.copytree(client.prefix, home.folder / "prefix"))
        shutil.copy(server.keyd, mixed.keyd)
        with Site("tpm", build=mixed) as site:
            assert f"module = {mixed.module}\n" in site.config.read_text()
            key = site.genkey("p256")
            tasks = [sign_task(public_key_of(key)) for _ in range(7)]
            scripts = [task.script for task in tasks]
            with backend_performs(site, sign=len(tasks)):
                check_all(tasks, share("fork", 3, load(key), scripts, site.config))
