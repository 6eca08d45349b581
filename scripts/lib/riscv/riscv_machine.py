"""QEMU's `virt` machine, and what its console shows."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from riscv_cache import TIED, BootError

OPENSBI = Path("/usr/lib/riscv64-linux-gnu/opensbi/generic/fw_dynamic.bin")
U_BOOT = Path("/usr/lib/u-boot/qemu-riscv64_smode/u-boot.bin")
# As in apps/boot/first.c.
FLASH = 0x22000000
EXTLINUX = "default keyward\nlabel keyward\n  kernel /stage.bin\n  initrd /bundle\n"
STARTED = re.compile(rb"keyward-boot: verified [^\n]*starting the kernel")
REFUSED = re.compile(rb"keyward-(?:first|boot): refused")
PANIC = re.compile(rb"---\[ end Kernel panic|Rebooting in \d+ seconds")


def command(work: Path, bundle: Path, harts: int, u_boot: bool) -> list[str]:
    """To run in `work`, which has first.bin, firmware.bundle and, for U-Boot, stage.bin."""
    words = ["qemu-system-riscv64", "-machine", "virt", "-smp", str(harts), "-m", "1G"]
    words += ["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]
    words += ["-bios", "first.bin"]
    words += ["-device", f"loader,file=firmware.bundle,addr={FLASH:#x},force-raw=on"]
    if u_boot:
        (work / "disk/extlinux").mkdir(parents=True)
        (work / "disk/extlinux/extlinux.conf").write_text(EXTLINUX)
        shutil.copyfile(work / "stage.bin", work / "disk/stage.bin")
        shutil.copyfile(bundle, work / "disk/bundle")
        drive = "if=none,id=disk,format=raw,readonly=on,file=fat:disk"
        return [*words, "-drive", drive, "-device", "virtio-blk-device,drive=disk"]
    # QEMU takes an initrd only with a kernel. The first stage overwrites this one.
    (work / "no-kernel").write_bytes(bytes(4))
    return [*words, "-kernel", "no-kernel", "-initrd", str(bundle.resolve())]


def boot(words: Sequence[str], work: Path) -> bool:
    """Passes on the console. False after a refusal, and True when a verified kernel has ended."""
    started = refused = False
    line = b""
    with subprocess.Popen([*TIED, *words], cwd=work, stdout=subprocess.PIPE, bufsize=0) as qemu:
        try:
            while qemu.stdout and (piece := qemu.stdout.read(4096)):
                sys.stdout.buffer.write(piece)
                sys.stdout.buffer.flush()
                line += piece
                started = started or bool(STARTED.search(line))
                refused = refused or (not started and bool(REFUSED.search(line)))
                if started and PANIC.search(line):
                    raise BootError("the kernel was verified, and then panicked")
                line = line.rpartition(b"\n")[2][-4096:]
        except BaseException:
            qemu.terminate()
            raise
    if not refused and (not started or qemu.returncode != 0):
        raise BootError(f"QEMU ended with status {qemu.returncode} before a kernel powered off")
    return not refused
