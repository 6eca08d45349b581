"""Running scripts/riscv-boot."""

import os
import re
from pathlib import Path

from .product import PREFIX, REPOSITORY, run

BOOT = REPOSITORY / "scripts/riscv-boot"
CACHE = Path(os.environ.get("KEYWARD_BOOT_CACHE") or REPOSITORY / "build/riscv-boot").resolve()
# apt may need the user's proxy.
ENVIRONMENT = {name: os.environ[name] for name in os.environ if name.lower().endswith("_proxy")}
ENVIRONMENT["KEYWARD_BOOT_CACHE"] = str(CACHE)


def boot(*arguments, status=0):
    """Gives the console, and then the script's own messages."""
    command = [BOOT, "--prefix", PREFIX, *arguments]
    result = run(*command, env=ENVIRONMENT, status=status, timeout=900, errors="replace")
    return result.stdout + result.stderr


def blocks_by_hart(console):
    found = re.findall(r"keyward-boot: hart (\d+) hashed (\d+) blocks", console)
    return {int(hart): int(blocks) for hart, blocks in found}
