"""What the driver leaves in the TPM when it has derived its root, by swtpm's log of a boot."""

import os
import shlex
import shutil

import pytest
from harness.guest import IN_THE_SHARED_GUEST, Guest
from harness.product import require
from harness.swtpm import Swtpm

pytestmark = IN_THE_SHARED_GUEST

HMAC, FLUSH_CONTEXT, HASH = 0x155, 0x165, 0x17D
# In the reply to TPM2_HMAC: after the header, the size of the parameters and that of the HMAC.
ROOT = slice(16, 48)


def code_of(message):
    """A command's code, or a reply's."""
    return int.from_bytes(message[6:10], "big")


@pytest.fixture(scope="module")
def exchanges(tmp_path_factory):
    """Each command with its reply, from the HMAC that gives the root."""
    real = shutil.which("swtpm")
    require(real, "swtpm is not installed")
    tpm = Swtpm(tmp_path_factory.mktemp("logging"))
    logging = tpm.folder / "swtpm"
    command = shlex.join([real, "socket", "--log", f"file={tpm.log},level=20"])
    logging.write_text(f'#!/bin/sh\nshift\nexec {command} "$@"\n')
    logging.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch, Guest() as guest:
        patch.setenv("PATH", str(tpm.folder), prepend=os.pathsep)
        guest.call("machine.boot_id")
    pairs = list(zip(tpm.commands(), tpm.responses(), strict=True))
    asked = [index for index, (sent, _) in enumerate(pairs) if b"keyward smm root" in sent]
    return pairs[asked[-1] :]


def buffer_after(messages):
    buffer = bytearray()
    for message in messages:
        buffer[: len(message)] = message
    return bytes(buffer)


def test_the_driver_flushes_its_key_and_ends_with_a_hash(exchanges):
    codes = [(code_of(command), code_of(reply)) for command, reply in exchanges[:3]]
    assert codes == [(HMAC, 0), (FLUSH_CONTEXT, 0), (HASH, 0)]


@pytest.mark.parametrize("holds", [slice(0, 2), slice(1, 2)], ids=["both ways", "replies only"])
def test_the_drivers_last_command_overwrites_the_root_in_the_tpms_buffer(exchanges, holds):
    def after(count):
        return buffer_after(message for pair in exchanges[:count] for message in pair[holds])

    root = exchanges[0][1][ROOT]
    assert after(2)[ROOT] == root
    assert not any(root[at : at + 4] in after(3) for at in range(len(root) - 3))
