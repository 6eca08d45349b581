"""Signs through keyd from four threads while keyd is killed again and again.

Fails on a wrong signature, a hang, or growth in the application's memory or descriptors.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PATIENCE_SECONDS = 60
# Room for the allocator's own bookkeeping. A byte lost for each signature would exceed it.
MEMORY_SLACK_KIB = 512


class Counts(NamedTuple):
    right: int
    failed: int
    wrong: int


class Size(NamedTuple):
    kib: int
    descriptors: int


def size_of(pid: int) -> Size:
    memory = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return Size(int(memory[1]) if memory else 0, len(os.listdir(f"/proc/{pid}/fd")))


class Soak:
    def __init__(self, build: Path, folder: Path) -> None:
        self.build, self.folder = build, folder
        self.config = folder / "openssl.cnf"
        self.keyward("init", str(folder), "--backend", "ipc")
        with self.config.open("a") as config:
            config.write("log = none\n")
        self.start_keyd()

    def keyward(self, *arguments: str) -> str:
        command = [str(self.build / "cli/keyward"), "--config", str(self.config), *arguments]
        return subprocess.check_output(command, text=True)

    def start_keyd(self) -> None:
        command = [str(self.build / "keyd/keyd"), "--config", str(self.folder / "keyd.conf")]
        self.keyd = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        if not any("listening on" in line for line in self.keyd.stderr or []):
            sys.exit("soak: keyd did not start")

    def kill_keyd(self) -> None:
        self.keyd.kill()
        self.keyd.communicate()

    def start_application(self) -> None:
        key = str(self.folder / "key.pem")
        self.keyward("genkey", "--type", "ed25519", "--out", key)
        self.application = subprocess.Popen(
            [self.build / "bench/soak", key],
            env={"OPENSSL_CONF": str(self.config)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def counts(self) -> Counts:
        assert self.application.stdin and self.application.stdout
        self.application.stdin.write(b"\n")
        return Counts(*map(int, self.application.stdout.readline().split()))

    def run_until(self, signatures: int) -> None:
        latest, since = 0, time.monotonic()
        while (right := self.counts().right) < signatures:
            if right > latest:
                latest, since = right, time.monotonic()
            if time.monotonic() - since > PATIENCE_SECONDS:
                sys.exit(f"soak: no progress after {right} signatures")
            time.sleep(0.01)


def measure(soak: Soak, operations: int, kills: int) -> bool:
    by_keyd, sizes, keyd_sizes = 0, [], []
    for stretch in range(1, kills + 2):
        # By keyd's own count, which misses what it signs between our asking and its death.
        missing = operations * stretch // (kills + 1) - by_keyd
        soak.run_until(soak.counts().right + max(missing, 0) + 100)
        sizes.append(size_of(soak.application.pid))
        keyd_sizes.append(size_of(soak.keyd.pid) if os.geteuid() == 0 else Size(0, 0))
        by_keyd += json.loads(soak.keyward("stats", "--json"))["operations"]["sign"]
        if stretch <= kills:
            soak.kill_keyd()
            soak.start_keyd()
    counts = soak.counts()
    # A thread that is still waiting for an answer would keep the application from ending.
    soak.application.communicate(timeout=PATIENCE_SECONDS)

    # The first stretches include each thread's first failure, which allocates its error queue.
    early, late = sizes[len(sizes) // 5], sizes[-1]
    print(f"{counts.right} right signatures, {counts.wrong} wrong, with keyd killed {kills} times")
    print(f"{counts.failed} operations failed while it was down; keyd counted {by_keyd} signatures")
    print(f"application: {early.kib} KiB and {early.descriptors} descriptors after a fifth,")
    print(f"             {late.kib} KiB and {late.descriptors} descriptors at the end")
    if os.geteuid() == 0:
        print(f"keyd: {keyd_sizes[0].kib} KiB in its first life, {keyd_sizes[-1].kib} in its last")
    return (
        counts.wrong == 0
        and soak.application.returncode == 0
        and by_keyd >= operations
        and late.kib <= early.kib + MEMORY_SLACK_KIB
        and late.descriptors <= max(size.descriptors for size in sizes[: len(sizes) // 2 + 1])
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a meson build folder")
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--kills", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kw-") as folder:
        soak = Soak(options.build.resolve(), Path(folder))
        try:
            soak.start_application()
            passed = measure(soak, options.operations, options.kills)
        finally:
            soak.kill_keyd()
            if hasattr(soak, "application"):
                soak.application.kill()
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
