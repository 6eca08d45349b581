"""Without apt, the scripts name each tool that is missing, and no other."""

import shutil

import pytest
from harness.product import REPOSITORY, run

pytestmark = pytest.mark.quick

SCRIPT = """
source scripts/lib/common.sh
source scripts/lib/packages/packages.sh
PATH=$1
install_missing meson ninja-build qemu-system-x86 libssl-dev python3-pytest
"""


def test_each_missing_tool_is_named_with_its_package(tmp_path):
    for program in ("sort", "ninja"):
        (tmp_path / program).symlink_to(shutil.which(program))
    result = run("bash", "-c", SCRIPT, "bash", tmp_path, cwd=REPOSITORY)
    advice = "Install this system's equivalent of Debian's"
    assert result.stderr.splitlines() == [
        f"Missing: the library libssl. {advice} libssl-dev.",
        f"Missing: the program meson. {advice} meson.",
        f"Missing: the program qemu-system-x86_64. {advice} qemu-system-x86.",
    ]
