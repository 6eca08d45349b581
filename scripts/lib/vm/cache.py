"""What scripts/smm-vm keeps between runs: a build of Keyward, and Debian's kernel."""

import fcntl
import lzma
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from process import VmError, run

REPOSITORY = Path(__file__).resolve().parents[3]
# Where the guest sees the build. Other users may not be able to enter the checkout.
GUEST_PREFIX = Path("/opt/keyward")
KERNEL_PACKAGE = "linux-image-amd64"
# In the order of loading. A kernel may have some of them built in.
MODULES = (
    *("virtio_ring", "virtio", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci"),
    *("virtio_console", "netfs", "fscache", "9pnet", "9pnet_virtio", "9p", "efivarfs", "msr"),
)


@contextmanager
def locked(fallback: Path) -> Iterator[Path]:
    """The cache's folder, for one run at a time, or `fallback` in a read-only checkout."""
    cache = REPOSITORY / "build/smm-vm"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        lock = (cache / "lock").open("w")
    except OSError:
        yield fallback
        return
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield cache


def installation(cache: Path) -> Path:
    """Brings the build up to date, and gives the folder to show at GUEST_PREFIX."""
    build, root = cache / "build", cache / "root"
    if not (build / "build.ninja").exists():
        options = ["-Dtests=disabled", "-Dtpm=enabled", "-Dsmm=enabled"]
        run("meson", "setup", build, REPOSITORY, "--prefix", GUEST_PREFIX, *options)
    run("ninja", "-C", build)
    run("meson", "install", "-C", build, "--no-rebuild", "--only-changed", "--destdir", root)
    return root / GUEST_PREFIX.relative_to("/")


def kernel(cache: Path) -> Path:
    """A folder with vmlinuz and the modules. The package is unpacked, never installed."""
    folder = cache / "kernel"
    if folder.exists():
        return folder
    with tempfile.TemporaryDirectory(dir=cache) as name:
        work = Path(name)
        unpacked, kept = work / "unpacked", work / "kept"
        run("dpkg", "-x", _download_kernel(work), unpacked)
        kept.mkdir()
        next(unpacked.glob("boot/vmlinuz-*")).rename(kept / "vmlinuz")
        for path in unpacked.rglob("*.ko*"):
            module = path.name.partition(".")[0]
            if module in MODULES:
                code = path.read_bytes()
                code = lzma.decompress(code) if path.suffix == ".xz" else code
                (kept / f"{module}.ko").write_bytes(code)
        kept.rename(folder)
    return folder


def _download_kernel(folder: Path) -> Path:
    def download(*options: str) -> Path:
        needs = run("env", "LC_ALL=C", "apt-cache", *options, "depends", KERNEL_PACKAGE)
        package = re.search(r"Depends: (linux-image-\S+)", needs)
        if not package:
            raise VmError(f"apt does not know Debian's {KERNEL_PACKAGE}, the guest's kernel")
        run("apt-get", *options, "download", package[1], folder=folder)
        return next(folder.glob("*.deb"))

    try:
        return download()
    except VmError:
        # The system's package lists are missing or stale. Any user can fetch private ones.
        (folder / "lists/partial").mkdir(parents=True)
        private = ("-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}")
        run("apt-get", *private, "update")
        return download(*private)
