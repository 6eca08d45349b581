"""What a release wrote works, unedited, once today's programs have replaced it."""

import contextlib
import os
import re
from pathlib import Path

import pytest
from harness.conformance_keys import known_key, public_key_of, public_pem
from harness.conformance_script import Application, errors_of
from harness.conformance_tasks import derive_task, operations_in, tasks_for
from harness.counters import backend_performs
from harness.holders import holds
from harness.images import KEY_TYPES, Signer, payload_of
from harness.keyd_operator import make_key
from harness.product import TODAY, run
from harness.site import ORDINARY_KEY_OPTIONS, PAIRINGS
from harness.tpm_site import (
    TPM_PAIRINGS,
    check_signs,
    check_works,
    configure,
    load,
    signing_error,
    tpm_released,
)
from harness.tpm_tools import PERSISTENT_PARENT, extend, persist_parent
from harness.upgrade import ReleasedSite


@pytest.fixture
def pairing():
    return "inproc"


@pytest.fixture
def site(release, pairing):
    with ReleasedSite(release, pairing) as made:
        yield made


def imported(site, name, holders=None):
    return site.import_key(known_key(name).write(site.folder / "ordinary"), name, holders)


def test_an_upgrade_replaces_the_programs_that_the_configs_name(site, release):
    [module] = re.findall(r"module = (.*)", site.config.read_text())
    assert Path(module).read_bytes() == release.module.read_bytes()
    site.upgrade()
    assert Path(module).read_bytes() == TODAY.module.read_bytes() != release.module.read_bytes()


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_its_configs_roots_and_keys_work(site, pairing):
    names = [name for name in ORDINARY_KEY_OPTIONS if holds(pairing, name)]
    keys = [imported(site, name) for name in names]
    keys += [site.genkey(name, f"{name}.born") for name in ("p256", "rsa2048")]
    site.upgrade()
    for key in keys:
        with backend_performs(site, **operations_in(tasks_for(public_key_of(key)))):
            check_works(site, key)
    site.keyward("doctor", keys[0])
    new = site.folder / "new.pem"
    options = ["-algorithm", *ORDINARY_KEY_OPTIONS["p256"], "-out", new]
    site.openssl("genpkey", *options, config=site.all_keys)
    check_works(site, new)


@pytest.mark.parametrize("role", ["recovery", "keyd", "inproc"])
def test_a_root_of_each_role_recovers_its_keys(site, role):
    root = site.folder / "spare.root"
    site.keyward("genroot", "--role", role, "--out", root)
    keys = [imported(site, name, f"root:{root}") for name in ORDINARY_KEY_OPTIONS]
    site.upgrade()
    assert "no slot" in signing_error(site, keys[0])
    for key in keys:
        site.keyward("reseal", key, "--root", root, "--add", "inproc")
        check_works(site, key)


def test_each_slot_of_a_key_with_several_works(site):
    backends = ["inproc", "ipc", "tpm"]
    site.start_holders(backends)
    key = site.genkey("p256", holders=",".join(backends))
    site.upgrade()
    for backend in backends:
        site.switch(backend)
        with backend_performs(site, sign=1):
            check_signs(site, key)


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_a_policy_still_holds(site):
    key = make_key(site, "--usage", "sign", "--users", "nobody")
    site.upgrade()
    check_signs(site, key)
    [answer] = site.operate([f"{load(key)}; {derive_task(public_key_of(key)).script}"])
    assert "derive" in errors_of(answer)


@pytest.mark.parametrize("policy", [[], ["--usage", "sign"]], ids=["alone", "with-policy"])
@pytest.mark.parametrize("pairing", TPM_PAIRINGS)
def test_a_key_stays_bound_to_its_pcrs(site, policy):
    options = ["--pcrs", "sha256:0,7", *policy]
    keys = [make_key(site, *options), site.folder / "imported.pem"]
    site.keyward("import", site.ordinary_key("rsa2048"), "--out", keys[1], *options)
    site.upgrade()
    for key in keys:
        check_signs(site, key)
    extend(site.tpm, 7)
    for key in keys:
        assert "PCRs" in signing_error(site, key)


@pytest.mark.parametrize("pairing", TPM_PAIRINGS)
def test_a_key_under_a_persistent_parent_works(site):
    with tpm_released(site):
        persist_parent(site.tpm)
    configure(site, "tpm_parent", PERSISTENT_PARENT)
    key = site.genkey("p256")
    site.upgrade()
    check_works(site, key)


@pytest.mark.parametrize("pairing", ["tpm"])
def test_its_tss2_file_is_imported(site):
    exported = site.folder / "key.tss2"
    site.keyward("to-tss2", site.genkey("p256"), "--out", exported)
    site.upgrade()
    check_works(site, site.import_key(exported, "back.pem"))


@pytest.mark.parametrize("pairing", ["ipc", "ipc+tpm"])
def test_an_application_keeps_its_key_while_keyd_is_upgraded(site):
    key = site.genkey("p256")
    tasks = tasks_for(public_key_of(key))
    with Application(site.config) as application:
        application.do(load(key))
        tasks[0].perform(application)
        site.upgrade()
        with backend_performs(site, **operations_in(tasks)):
            for task in tasks:
                task.perform(application)


def is_running(program):
    """A process of a file that has since been replaced does not count."""
    for link in Path("/proc").glob("[0-9]*/exe"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == str(program):
                return True
    return False


@pytest.mark.parametrize("pairing", ["tpm"])
def test_an_application_from_before_the_upgrade_starts_todays_private_keyd(site):
    key = site.genkey("p256")
    with Application(site.config) as application:
        application.do(load(site.ordinary_key("p256")))
        site.upgrade()
        assert f"{site.build.module} (deleted)" in application.maps()
        assert not is_running(site.build.keyd)
        application.do(load(key))
        for task in tasks_for(public_key_of(key)):
            task.perform(application)
        assert is_running(site.build.keyd)


def hashes_of(build):
    option = re.search(r"--hash HASH  +(.*)", run(build.image, "--help").stdout)[1]
    return re.findall(r"sha[\w-]+", option)


@pytest.mark.parametrize("name", KEY_TYPES)
def test_its_images_verify_with_every_hash(site, release, name):
    key, hashes = imported(site, name), hashes_of(release)
    assert "sha3-384" in hashes
    today = Signer(site.folder)
    today.pubkey.write_bytes(public_pem(known_key(name).public))
    cases = [(0, []), (200_000, [])]
    cases += [(1000, ["--hash", digest, "--block-size", "64"]) for digest in hashes]
    for size, options in cases:
        today.input.write_bytes(payload_of(size))
        files = ["--key", key, "--in", today.input, "--out", today.signed]
        run(release.image, "sign", *files, *options, config=site.config)
        image = today.signed.read_bytes()
        assert today.verify(image) == payload_of(size)
        today.refusal(image[:-1] + bytes([image[-1] ^ 1]))
