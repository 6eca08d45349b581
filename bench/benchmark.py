"""The part of scripts/bench that runs once Keyward is built. That script describes the options."""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import boot_parts
import bulk_parts
import key_parts
import overload
import report
import server_parts
from processes import adopt_orphans, run, started
from results import FAILURES, Plan, Table
from rig import Rig, Size

REPOSITORY = Path(__file__).resolve().parents[1]
SIZES = {
    "smoke": Size("smoke", rounds=1, few_rounds=1, seconds=0.02),
    "quick": Size("quick", rounds=5, few_rounds=1, seconds=0.35, budget=215),
    "full": Size("full", rounds=15, few_rounds=5, seconds=0.6, every_case=True),
}
# Under emulation one handshake takes tens of milliseconds, and starting a server some seconds.
FULL_IN_GUEST = Size("full", rounds=3, few_rounds=3, seconds=1.5)
GUEST = "guest"
# In order of importance, each with what is missing without it.
PARTS: dict[str, tuple[Callable[[Rig], Plan] | None, str]] = {
    "signing": (key_parts.signing, "Signing rates"),
    "handshakes": (server_parts.handshakes, "nginx's handshakes"),
    "tpm2": (server_parts.tpm2_openssl, "nginx with tpm2-openssl"),
    "async": (key_parts.async_jobs, "Async jobs"),
    "scaling": (key_parts.scaling, "keyd with two clients"),
    "speed": (key_parts.speed, "`openssl speed` for each algorithm"),
    "crossings": (key_parts.crossings, "Crossing costs"),
    "pages": (server_parts.pages, "nginx by page size"),
    "libp11": (key_parts.libp11, "libp11 with p11-kit and SoftHSM"),
    "neverbleed": (server_parts.neverbleed, "h2o's neverbleed"),
    "libp11_nginx": (server_parts.libp11, "nginx with libp11"),
    "s_time": (server_parts.s_time, "`s_server` with `s_time`"),
    "overload": (overload.slow_chip, "nginx overloading a slow TPM"),
    "images": (bulk_parts.images, "Signed images"),
    "blocks_write": (bulk_parts.block_writes, "Protected writes"),
    "blocks_read": (bulk_parts.block_reads, "Protected reads"),
    "boot": (boot_parts.hashing, "Verified boot on RISC-V"),
    "boot_share": (boot_parts.share, "Verification's share of a boot"),
    GUEST: (None, "SMM, in the QEMU guest"),
}
ONLY_IN_FULL = (
    "libp11_nginx",
    "s_time",
    "overload",
    "images",
    "blocks_write",
    "blocks_read",
    "boot",
    "boot_share",
    GUEST,
)
GUEST_PARTS = (
    key_parts.crossings,
    key_parts.signing,
    key_parts.batching,
    server_parts.handshakes,
    server_parts.pages,
    bulk_parts.block_writes,
    bulk_parts.block_reads,
)
GUEST_PATIENCE_SECONDS = 7200


def _parts(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(PARTS):
        raise argparse.ArgumentTypeError(f"no part {min(unknown)!r}; there are {', '.join(PARTS)}")
    return text.split(",")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("size", choices=SIZES)
    for name in ("--prefix", "--programs", "--out"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--only", type=_parts)
    parser.add_argument("--tcti")
    parser.add_argument("--spent", type=int, default=0, help="seconds that building took")
    parser.add_argument("--in-guest", action="store_true")
    return parser.parse_args()


def _machine() -> str:
    virtual = "hypervisor" in Path("/proc/cpuinfo").read_text()
    system = platform.freedesktop_os_release().get("PRETTY_NAME", "Linux")
    openssl = " ".join(run("openssl", "version").split()[:2])
    cores = f"{len(os.sched_getaffinity(0))} {'virtual ' * virtual}{platform.machine()} cores"
    return f"{cores}, with {system} and {openssl}"


def _guest_tables(rig: Rig) -> list[Table]:
    """Runs this program again, in the guest, which writes into the current folder."""
    shares = ["--prefix", rig.prefix, "--share", REPOSITORY, "--share", rig.programs]
    python = ["env", f"PYTHONPATH={os.environ['PYTHONPATH']}", sys.executable, "-B", __file__]
    places = ["--prefix", rig.prefix, "--programs", rig.programs, "--out", "."]
    command = [REPOSITORY / "scripts/smm-vm", *shares, "--", *python, rig.size.name, *places]
    folder = rig.folder / GUEST
    folder.mkdir()
    print("guest: booting and measuring, which takes some minutes", file=sys.stderr)
    home = {name: os.environ[name] for name in ("HOME", "XDG_CACHE_HOME") if name in os.environ}
    with started([*command, "--in-guest"], home, cwd=folder, patience=GUEST_PATIENCE_SECONDS) as vm:
        vm.finish()
    data = json.loads((folder / "performance.json").read_text())
    return [
        replace(table, name=f"guest-{table.name}", title=f"{table.title} (QEMU guest, emulated)")
        for table in map(Table.from_json, data["tables"])
    ]


def _measure(rig: Rig, part: Callable[[Rig], Plan], result: report.Run, deadline: float) -> None:
    plan = part(rig)
    done = plan.carry_out(deadline)
    if done:
        result.tables.append(plan.table)
    if done < plan.rounds:
        lost = f"{plan.rounds - done} of {plan.rounds} rounds"
        result.not_measured.append(f"{plan.table.title}: {lost}, for lack of time.")


def _never_measured(rig: Rig) -> list[str]:
    lines = ["SMM on real hardware.", "pkcs11-provider, which Debian 12 lacks."]
    if rig.swtpm:
        lines.append("A real TPM: `scripts/bench --tcti device:/dev/tpmrm0`.")
    if not rig.size.every_case:
        lines.append("RSA-2048 handshakes, and pages between 1 KiB and 1 MiB.")
    return lines


def main() -> int:
    options = _parse()
    size = FULL_IN_GUEST if options.in_guest and options.size == "full" else SIZES[options.size]
    usual = [name for name in PARTS if size.name == "full" or name not in ONLY_IN_FULL]
    deadline = time.monotonic() + size.budget - options.spent
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.umask(0o022)
    adopt_orphans()
    options.out.mkdir(parents=True, exist_ok=True)
    result = report.Run(size, _machine(), emulated_tpm=not options.tcti)
    # Under /tmp, because nginx's workers must reach it and socket paths must be short.
    with tempfile.TemporaryDirectory(prefix="kw-bench-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        rig = Rig(
            options.prefix, options.programs, Path(folder), size, options.tcti, options.in_guest
        )
        if options.in_guest:
            for each in GUEST_PARTS:
                _measure(rig, each, result, float("inf"))
            report.write(result, options.out)
            return 0
        result.not_measured += _never_measured(rig)
        for name, (part, what) in PARTS.items():
            try:
                if name not in (options.only or usual):
                    result.not_measured.append(f"{what}: `scripts/bench --only {name}`.")
                elif part:
                    _measure(rig, part, result, deadline)
                else:
                    result.tables += _guest_tables(rig)
            except FAILURES as failure:
                result.failed_parts[what] = str(failure)
                print(f"FAILED: {name}: {failure}", file=sys.stderr)
            report.write(result, options.out)
    print(f"{report.targets(result)}\n\nThe report is {options.out}/README.md")
    for failed in result.failures():
        print(f"FAILED: {failed}")
    return 1 if result.failures() else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except FAILURES as error:
        sys.exit(f"bench: {error}")
