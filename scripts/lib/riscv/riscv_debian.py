"""Debian's sources and riscv64 packages, which are unpacked and never installed.

apt gets a state of its own, with the machine's mirror and Debian's signing keys.
"""

import platform
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from riscv_cache import BootError, kept, run

SOURCE_SUITE = "bookworm"
# The first release that has riscv64.
BINARY_SUITE = "trixie"
SOURCES = ("nettle", "libsodium", "bearssl")
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
# The machine's hooks would act on its own state.
CONFIG = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
#clear APT::Default-Release;
#clear Acquire::IndexTargets::deb::DEP-11;
APT::Architecture "riscv64";
APT::Architectures { "riscv64"; };
APT::Get::AllowUnauthenticated "false";
APT::Update::Error-Mode "any";
Acquire::AllowInsecureRepositories "false";
Acquire::Languages "none";
Acquire::Retries "3";
"""
PLACES = {
    "State::Lists": "lists",
    "State::status": "status",
    "Cache": "cache",
    "Etc::SourceList": "sources.list",
    "Etc::SourceParts": "empty",
}
INIT = """\
#!/busybox sh
/busybox mount -t proc proc /proc
echo "init: reached user space"
echo "init: harts online: $(/busybox grep -c ^processor /proc/cpuinfo)"
echo "init: command line: $(/busybox cat /proc/cmdline)"
/busybox poweroff -f
"""


def _mirror() -> str:
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    listed = run("apt-get", "indextargets", "--no-release-info", "--format", fields)
    suites = f"{release}|stable|oldstable|testing|unstable|sid"
    mirrors = re.findall(rf"(?m)^(?:{suites}) main (\S+)$", listed)
    if not mirrors:
        raise BootError("apt's sources name no mirror of Debian; run this on Debian")
    # Other vendors name their suites after Debian's too.
    return str(min(mirrors, key=lambda mirror: not mirror.endswith("/debian/")))


def _private_apt(state: Path) -> list[str]:
    """Gives the options that select it."""
    for name in ("lists/partial", "cache", "empty"):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    (state / "apt.conf").write_text(CONFIG)
    origin = f"[signed-by={KEYRING}] {_mirror()}"
    (state / "sources.list").write_text(
        f"deb-src {origin} {SOURCE_SUITE} main\ndeb {origin} {BINARY_SUITE} main\n"
    )
    options = ["-c", f"{state}/apt.conf"]
    options += [f"-oDir::{name}={state / place}" for name, place in PLACES.items()]
    run("apt-get", *options, "update")
    return options


def _fetch(folder: Path) -> None:
    print("Fetching Debian's kernel and libraries, about 140 MB", file=sys.stderr)
    work = folder.parent / "apt"
    apt = _private_apt(work)
    needs = run("apt-cache", *apt, "depends", "linux-image-riscv64")
    if not (kernel := re.search(r"Depends: (linux-image-\S+)", needs)):
        raise BootError(f"the mirror has no kernel for riscv64 in {BINARY_SUITE}")
    run("apt-get", *apt, "download", kernel[1], "busybox-static", "libfdt-dev", folder=work)
    run("apt-get", *apt, "source", "--download-only", "--only-source", *SOURCES, folder=work)
    for name in SOURCES:
        run("dpkg-source", "-x", next(work.glob(f"{name}_*.dsc")), folder / name)
    run("dpkg-deb", "-x", next(work.glob("libfdt-dev_*.deb")), folder / "libfdt")
    _extract(next(work.glob("linux-image-*.deb")), "./boot/vmlinu", folder / "Image")
    root = work / "root"
    (root / "proc").mkdir(parents=True)
    _extract(next(work.glob("busybox-static_*.deb")), "./usr/bin/busybox", root / "busybox")
    (root / "init").write_text(INIT)
    for name in ("init", "busybox"):
        (root / name).chmod(0o755)
    pack = ["cpio", "--create", "--format=newc", "--owner=0:0", "-O", folder / "initramfs"]
    run(*pack, folder=root, text="proc\nbusybox\ninit\n")


def _extract(package: Path, start_of_name: str, to: Path) -> None:
    """Stops at the file, since a kernel's modules take long to unpack."""
    command = ["dpkg-deb", "--fsys-tarfile", str(package)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process,
        tarfile.open(fileobj=process.stdout, mode="r|") as archive,
    ):
        for member in archive:
            if member.name.startswith(start_of_name) and (data := archive.extractfile(member)):
                with to.open("wb") as file:
                    shutil.copyfileobj(data, file)
                return
    raise BootError(f"{package.name} has no {start_of_name}")


def debian() -> Path:
    """A folder with each of SOURCES, libfdt, the kernel as Image, and a small initramfs."""
    return kept("debian", _fetch)
