"""What scripts/riscv-boot keeps between runs, and how it runs the tools that make it."""

import fcntl
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("KEYWARD_BOOT_CACHE") or REPOSITORY / "build/riscv-boot").resolve()
# A child that starts with this ends when we do, however we do.
TIED = ("setpriv", "--pdeathsig", "TERM")


class BootError(Exception):
    pass


def run(*command: object, folder: Path | None = None, text: str = "") -> str:
    """Gives the output, or raises an error that holds it."""
    words = [str(word) for word in command]
    result = subprocess.run(
        [*TIED, *words],
        cwd=folder,
        env=os.environ | {"LC_ALL": "C"},
        input=text,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        raise BootError(f"{words[0]} failed:\n{(result.stdout + result.stderr).rstrip()}")
    return result.stdout


@contextmanager
def locked(name: str) -> Iterator[Path]:
    """A place in the cache, for one run at a time."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield CACHE / name


def kept(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder that is filled once, and appears whole or not at all."""
    with locked(name) as folder:
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as work:
                draft = Path(work) / "draft"
                draft.mkdir()
                fill(draft)
                draft.rename(folder)
    return folder
