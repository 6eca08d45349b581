"""To a release, a bundle is a signed image like any other."""

import pytest
from harness.bundle_format import flipped, kernel_header
from harness.images import IMAGE, Signer, payload_of
from harness.product import run


@pytest.mark.parametrize("key_type", ["ed25519", "p256"])
def test_a_release_verifies_a_bundle_and_notices_a_change(release, tmp_path, key_type):
    signer = Signer(tmp_path, key_type)
    (tmp_path / "kernel").write_bytes(kernel_header(0x200000) + payload_of(200_001))
    (tmp_path / "initrd").write_bytes(payload_of(70_003))
    parts = ["--kernel", "kernel", "--initrd", "initrd", "--cmdline", "quiet", "--version", 3]
    run(IMAGE, "bundle", "--key", signer.key, *parts, "--out", signer.signed, cwd=tmp_path)
    verify = [release.image, "verify", "--pubkey", signer.pubkey, "--in", signer.signed]
    run(*verify)
    signer.signed.write_bytes(flipped(signer.signed.read_bytes(), -1))
    assert "signature" in run(*verify, status=1).stderr
