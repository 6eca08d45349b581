"""A release knows no slot for a public half, and must do it no harm."""

import json

from harness.cli import read_slots
from harness.product import TODAY, run
from harness.recovery import add_recovery, plain_key, recover_as_documented
from harness.site import Site
from harness.tpm_site import check_signs


def test_a_release_reads_reseals_and_keeps_a_file_with_a_public_slot(release):
    with Site("inproc", build=release) as site:
        root, key = add_recovery(site), site.folder / "key.pem"
        original = plain_key(key)
        protect = [TODAY.keyward, "protect", key, "--config", site.config]
        run(*protect, env={"KEYWARD_ETC": str(site.folder)})
        site.set("recovery", None)
        public = read_slots(key)[1]

        shown = json.loads(site.keyward("show", key, "--json").stdout)
        assert shown["version"] == 1
        assert [slot["kind"] for slot in shown["slots"]] == ["root", "public"]
        check_signs(site, key)
        site.switch("ipc")
        site.keyward("reseal", key, "--add", "ipc", "--drop", "inproc")
        check_signs(site, key)

        assert read_slots(key)[0] == public
        assert recover_as_documented(root, key) == original
