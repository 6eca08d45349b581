"""Debian's kernel reaches /init through the whole chain."""

import json
import os
import re

import pytest
from harness.images import IMAGE, Signer
from harness.product import BUILD, PREFIX, REPOSITORY, run
from harness.riscv import BOOT, CACHE, ENVIRONMENT, blocks_by_hart, boot
from harness.site import Site

CMDLINE = 'console=ttyS0 quiet signed="by the test"'


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    boot("--pubkey", Signer(folder).pubkey, "--stages", folder)
    return ["--kernel", CACHE / "debian/Image", "--initrd", CACHE / "debian/initramfs"]


def check(console, harts, cmdline):
    chain = "keyward-first: verified.*OpenSBI.*keyward-boot: verified.*init: reached user space"
    assert re.search(chain, console, re.S), console
    blocks = blocks_by_hart(console)
    assert set(blocks) == set(range(harts)) and min(blocks.values()) > 0, console
    assert f"init: harts online: {harts}\n" in console
    assert f"init: command line: {cmdline}\n" in console


def test_with_no_arguments_linux_boots_on_four_harts():
    check(run(BOOT, env=ENVIRONMENT, timeout=900).stdout, 4, "console=ttyS0 quiet")


def test_linux_boots_on_one_hart_from_a_bundle_that_a_tpm_signed(debian):
    with Site("tpm") as site:
        key, pubkey, bundle = site.genkey("p256"), site.folder / "pub", site.folder / "bundle"
        site.openssl("pkey", "-in", key, "-pubout", "-out", pubkey)
        signing = [IMAGE, "bundle", "--key", key, *debian, "--cmdline", CMDLINE, "--out", bundle]
        run(*signing, config=site.config)
        shown = json.loads(site.keyward("show", "--json", key).stdout)
        assert [slot["kind"] for slot in shown["slots"]] == ["tpm"]
        console = boot("--pubkey", pubkey, "--harts", 1, bundle)
        check(console, 1, CMDLINE)
        blocks = json.loads(run(IMAGE, "inspect", "--json", bundle).stdout)["blocks"]
        assert blocks_by_hart(console) == {0: blocks}


def test_linux_boots_through_u_boot(debian, tmp_path):
    signer = Signer(tmp_path)
    run(IMAGE, "bundle", "--key", signer.key, *debian, "--cmdline", CMDLINE, "--out", signer.signed)
    console = boot("--pubkey", signer.pubkey, "--harts", 2, "--u-boot", signer.signed)
    assert "U-Boot 20" in console
    # OpenSBI before 1.3 can start a hart where U-Boot began, so the stage must be there.
    assert re.search(r"Moving Image from \w+ to 0x80200000,", console), console
    check(console, 2, CMDLINE)


@pytest.mark.usefixtures("debian")
def test_linux_boots_on_two_harts_by_the_guide(ipc_site, tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/riscv-boot").symlink_to(CACHE)
    (tmp_path / "scripts").symlink_to(REPOSITORY / "scripts")
    guide = (REPOSITORY / "docs/riscv-boot.md").read_text().partition("## Your own")[2]
    script = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", guide))
    env = ENVIRONMENT | {"PATH": f"{PREFIX}/bin:{os.environ['PATH']}"}
    result = run("bash", "-ec", script, cwd=tmp_path, env=env, config=ipc_site.config, timeout=900)
    check(result.stdout, 2, "console=ttyS0 quiet")
    assert "keyward-first: verified version 3" in result.stdout


@pytest.mark.usefixtures("debian")
def test_the_benchmark_times_each_case(tmp_path):
    command = [REPOSITORY / "scripts/bench", "smoke", "--build", BUILD, "--only", "boot"]
    run(*command, "--out", tmp_path, env=ENVIRONMENT, timeout=900)
    [table] = json.loads((tmp_path / "performance.json").read_text())["tables"]
    assert {"one pass", "1 hart", "2 harts", "4 harts"} < {cell["row"] for cell in table["cells"]}
    assert all(cell["samples"][0]["figures"]["rate"] > 0 for cell in table["cells"])
