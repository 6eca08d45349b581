"""Child processes of scripts/smm-vm, which end when it does, however it does."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

PATIENCE_SECONDS = 10

Process = subprocess.Popen[bytes]


class VmError(Exception):
    pass


@contextmanager
def running(
    command: Sequence[str | Path],
    output: IO[bytes],
    descriptors: Sequence[int] = (),
    folder: Path | None = None,
) -> Iterator[Process]:
    """In a session of its own, so that it gets no Ctrl-C and is stopped in order."""
    process = subprocess.Popen(
        ["setpriv", "--pdeathsig", "TERM", *command],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=descriptors,
        cwd=folder,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if process.poll() is None:
                os.killpg(process.pid, number)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(PATIENCE_SECONDS)


def run(*command: str | Path, folder: Path | None = None) -> str:
    """Gives the output, or raises an error that holds it."""
    with tempfile.TemporaryFile() as output:
        with running(command, output, folder=folder) as process:
            status = process.wait()
        output.seek(0)
        text = output.read().decode(errors="replace")
    if status != 0:
        raise VmError(f"{' '.join(map(str, command))} failed:\n{text.rstrip()}")
    return text
