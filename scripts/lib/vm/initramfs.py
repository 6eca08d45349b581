"""The first file system of scripts/smm-vm's guest: busybox, modules, init.sh and the job."""

import os
import shlex
import stat
from dataclasses import dataclass
from pathlib import Path

from cache import MODULES

BUSYBOX = Path("/bin/busybox")
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Share:
    host: Path
    guest: Path
    writable: bool = False


def tag(index: int) -> str:
    return f"share{index}"


def build(kernel: Path, shares: list[Share], prefix: Path, command: list[str]) -> bytes:
    modules = [f"{name}.ko" for name in MODULES if (kernel / f"{name}.ko").exists()]
    files = {
        "init": Path(__file__).with_name("init.sh").read_bytes(),
        ".vm/busybox": BUSYBOX.read_bytes(),
        ".vm/job": os.fsencode(_job(modules, shares, prefix, command)),
        **{f".vm/{name}": (kernel / name).read_bytes() for name in modules},
    }
    entries = [
        (".vm", stat.S_IFDIR | 0o755, b""),
        *((name, stat.S_IFREG | 0o700, data) for name, data in files.items()),
        ("TRAILER!!!", 0, b""),
    ]
    return b"".join(_cpio_entry(inode, *entry) for inode, entry in enumerate(entries, 1))


def _job(modules: list[str], shares: list[Share], prefix: Path, command: list[str]) -> str:
    # The host sees writes at once. Read-only folders are cached in full, for speed.
    options = {True: "cache=mmap", False: "ro,cache=loose"}
    path = f"PATH={prefix}/bin:{prefix}/libexec/keyward:{SYSTEM_PATH}"
    functions = {
        "load_modules": [["insmod", f"/.vm/{name}"] for name in modules],
        "mount_folders": [
            ["mount_shared", tag(index), str(share.guest), options[share.writable]]
            for index, share in enumerate(shares)
        ],
        "run_command": [
            ["cd", os.getcwd()],
            ["exec", "setsid", "/usr/bin/env", "-i", path, "HOME=/root", "LANG=C.UTF-8", *command],
        ],
    }
    return "".join(
        f"{name}() {{\n{' && '.join(map(shlex.join, lines))}\n}}\n"
        for name, lines in functions.items()
    )


def _cpio_entry(inode: int, name: str, mode: int, data: bytes) -> bytes:
    """The "newc" format, in the kernel's Documentation/driver-api/early-userspace."""
    fields = (inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
    header = f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode()
    return b"".join(part + bytes(-len(part) % 4) for part in (header, data))
