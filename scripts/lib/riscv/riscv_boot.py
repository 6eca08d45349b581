"""Boots a signed bundle on QEMU's RISC-V machine `virt`, and passes on the console.

A first stage verifies OpenSBI and the S-mode stage, which verifies BUNDLE on every hart.
Without BUNDLE, it makes a key in a keyd of its own, and signs and boots Debian's kernel.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import riscv_machine
from riscv_cache import REPOSITORY, TIED, BootError, locked, run
from riscv_debian import debian
from riscv_stages import link

EPILOG = """\
example:
  keyward-image bundle --key boot.key --kernel Image --cmdline console=ttyS0 --out boot.bundle
  scripts/riscv-boot --pubkey boot.pub --harts 2 boot.bundle

Exits with 0 when a verified kernel powers off or reboots, 1 on a refusal, 2 on wrong usage, and
125 on any other failure. Downloads and builds stay in $KEYWARD_BOOT_CACHE, or build/riscv-boot.
"""
FAILED = 125
MOST_HARTS = 8


def _version(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 2**64):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number below 2^64")
    return int(text)


def _file(text: str) -> Path:
    if not (os.path.isfile(text) and os.access(text, os.R_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not a file that can be read")
    return Path(text).resolve()


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/riscv-boot",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("bundle", nargs="?", type=_file, metavar="BUNDLE", help="from `keyward-image bundle`")
    add("--pubkey", type=_file, metavar="PEM", help="the Ed25519 or P-256 key to build in")
    harts = range(1, MOST_HARTS + 1)
    add("--harts", type=int, choices=harts, default=4, metavar="N", help="1 to 8 (default: 4)")
    add("--min-version", type=_version, default=0, metavar="N", help="refuse an older bundle")
    add("--u-boot", action="store_true", help="let Debian's U-Boot load the S-mode stage")
    add("--stages", type=Path, metavar="DIR", help="write first.bin and stage.bin; boot nothing")
    add("--firmware", type=_file, metavar="FILE", help="your bundle of OpenSBI and stage.bin")
    add("--machine-dtb", type=_file, metavar="FILE", help="a device tree in place of QEMU's")
    add("--prefix", type=Path, metavar="DIR", help="use this installation, and build none")
    options = parser.parse_args()
    if options.stages and (options.bundle or not options.pubkey):
        parser.error("--stages needs --pubkey, and takes no BUNDLE")
    if not options.stages and bool(options.bundle) != bool(options.pubkey):
        parser.error("give both --pubkey and BUNDLE, or neither")
    if options.firmware and not options.bundle:
        parser.error("--firmware needs --pubkey and BUNDLE")
    return options


def _installation() -> Path:
    with locked("keyward") as folder:
        build, prefix = folder / "build", folder / "prefix"
        if not (build / "build.ninja").exists():
            print("Building Keyward", file=sys.stderr)
            options = ["-Dtests=disabled", "-Dtpm=disabled", "-Dsmm=disabled", "-Doptimization=0"]
            run("meson", "setup", build, REPOSITORY, "--prefix", prefix, *options)
        run("meson", "install", "-C", build, "--only-changed")
    return prefix


def _sign_debian(prefix: Path, work: Path, version: int) -> tuple[Path, Path]:
    """Gives the public key and the bundle."""
    files = debian()
    site, key, pubkey, bundle = (work / name for name in ("site", "key", "key.pub", "bundle"))
    through_keyd = ["env", f"OPENSSL_CONF={site}/openssl.cnf"]
    run(prefix / "bin/keyward", "init", site, "--backend", "ipc")
    command = [*TIED, f"{prefix}/libexec/keyward/keyd", "--config", f"{site}/keyd.conf"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as keyd:
        try:
            said = ""
            while "listening on" not in said:
                if not (keyd.stderr and (line := keyd.stderr.readline())):
                    raise BootError(f"keyd did not start:\n{said}")
                said += line
            print("Signing Debian's kernel with a new Ed25519 key in keyd", file=sys.stderr)
            run(*through_keyd, prefix / "bin/keyward", "genkey", "--type", "ed25519", "--out", key)
            run(*through_keyd, "openssl", "pkey", "-in", key, "-pubout", "-out", pubkey)
            run(
                *(*through_keyd, prefix / "bin/keyward-image", "bundle", "--key", key),
                *("--kernel", files / "Image", "--initrd", files / "initramfs", "--out", bundle),
                *("--cmdline", "console=ttyS0 quiet", "--version", version),
            )
        finally:
            keyd.terminate()
    return pubkey, bundle


def sign_firmware(prefix: Path, work: Path, after_opensbi: Path) -> None:
    """Writes firmware.bundle and a first.bin that accepts it, with a key for this boot alone."""
    key, pubkey = work / "firmware.key", work / "firmware.pub"
    plainly = ["env", f"OPENSSL_CONF={os.devnull}"]
    run(*plainly, "openssl", "genpkey", "-algorithm", "ed25519", "-out", key)
    run(*plainly, "openssl", "pkey", "-in", key, "-pubout", "-out", pubkey)
    run(
        *(*plainly, prefix / "bin/keyward-image", "bundle", "--key", key),
        *("--firmware", riscv_machine.OPENSBI, "--kernel", after_opensbi),
        *("--out", work / "firmware.bundle"),
    )
    key.unlink()
    link("first", pubkey, 0, work / "first.bin")


def _boot(options: argparse.Namespace, work: Path) -> bool:
    pubkey, bundle = options.pubkey, options.bundle
    if not bundle:
        options.prefix = options.prefix or _installation()
        pubkey, bundle = _sign_debian(options.prefix, work, options.min_version)
    stage = link("stage", pubkey, options.min_version, work / "stage.bin")
    if options.firmware:
        link("first", pubkey, options.min_version, work / "first.bin")
        shutil.copyfile(options.firmware, work / "firmware.bundle")
    else:
        after_opensbi = riscv_machine.U_BOOT if options.u_boot else stage
        sign_firmware(options.prefix or _installation(), work, after_opensbi)
    words = riscv_machine.command(work, bundle, options.harts, options.u_boot)
    words += ["-dtb", str(options.machine_dtb)] if options.machine_dtb else []
    return riscv_machine.boot(words, work)


def main() -> int:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.stages:
        options.stages.mkdir(parents=True, exist_ok=True)
        for name in ("first", "stage"):
            out = link(name, options.pubkey, options.min_version, options.stages / f"{name}.bin")
            print(f"Wrote {out}: {out.stat().st_size} bytes.")
        return 0
    # Under /tmp, because a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="kw-boot-", dir="/tmp") as work:
        return 0 if _boot(options, Path(work)) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (BootError, OSError) as error:
        print(f"riscv-boot: {error}", file=sys.stderr)
        sys.exit(FAILED)
