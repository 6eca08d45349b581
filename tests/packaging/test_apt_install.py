"""Installing the scripts' packages turns on no timer, and turns off none that was there."""

from pathlib import Path

import pytest
from harness.product import REPOSITORY, require, run

pytestmark = pytest.mark.unsanitized

# The script sees empty system folders, and an apt-get that enables timers as the packages do.
INSTALL = """
for folder in /etc/systemd /lib/systemd /usr/sbin; do mount -t tmpfs none $folder; done
mkdir -p /lib/systemd/system /etc/systemd/system/timers.target.wants
cd /etc/systemd/system/timers.target.wants
cat >/usr/sbin/apt-get <<'END'
#!/bin/sh
for timer in certbot phpsessionclean other; do
    touch /lib/systemd/system/$timer.timer && ln -sf /lib/systemd/system/$timer.timer .
done
END
chmod +x /usr/sbin/apt-get
if [ "$2" = installed ]; then /usr/sbin/apt-get; fi
PATH=/usr/sbin:/usr/bin:/bin "$1" php-cli certbot
ls
"""


@pytest.mark.parametrize(
    ("before", "enabled"),
    [
        ("missing", ["other.timer"]),
        ("installed", ["certbot.timer", "other.timer", "phpsessionclean.timer"]),
    ],
)
def test_only_the_timers_that_the_install_brought_are_turned_off(before, enabled):
    require(run("unshare", "--mount", "true", status=None).returncode == 0, "no namespaces")
    require(Path("/etc/systemd").is_dir() and Path("/lib/systemd").is_dir(), "no systemd folders")
    script = REPOSITORY / "scripts/lib/packages/apt-install"
    result = run("unshare", "--mount", "sh", "-ec", INSTALL, "sh", script, before)
    assert result.stdout.split() == enabled
