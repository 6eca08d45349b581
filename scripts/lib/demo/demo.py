"""The part of scripts/demo that runs once Keyward is installed.

Usage: demo.py PREFIX FOLDER, and in the SMM guest demo.py PREFIX FOLDER EARLIER_FOLDER
"""

import json
import os
import pwd
import re
import shutil
import signal
import socket
import ssl
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import keyscan
import nginx_setup
import swtpm_setup

HANDSHAKES = 200
WORKERS = 2
PATIENCE_SECONDS = 30
KEYD_USER = "nobody" if os.geteuid() == 0 else None
COLUMNS = "{:<14} {:<20} {:<12} {:>9}   {}"

Process = subprocess.Popen[bytes]


class DemoError(Exception):
    pass


class Site:
    """One key, one certificate and one `keyward init` folder, shared by every row."""

    def __init__(self, prefix: Path, folder: Path) -> None:
        self.folder = folder
        self.keyward = prefix / "bin/keyward"
        self.keyd = prefix / "libexec/keyward/keyd"
        self.config = folder / "openssl.cnf"
        self.ordinary_key = folder / "ordinary.pem"
        self.key = folder / "key.pem"
        self.certificate = folder / "certificate.pem"
        self.tpm = folder / "swtpm"

    def create(self, backends: list[str]) -> None:
        self.tpm.mkdir(parents=True)
        users = ["--allow", nginx_setup.WORKER_USER] if nginx_setup.WORKER_USER else []
        users += ["--keyd-user", KEYD_USER] if KEYD_USER else []
        self.run(self.keyward, "init", self.folder, "--tcti", swtpm_setup.tcti(self.tpm), *users)
        # The key starts as an ordinary one, so that the scan knows which bytes to look for.
        new_key = ["-newkey", "ec", "-pkeyopt", "group:P-256", "-noenc"]
        files = ["-keyout", str(self.ordinary_key), "-out", str(self.certificate)]
        self.run("openssl", "req", "-x509", "-subj", "/CN=localhost", *new_key, *files)
        with self.running_keyd(), self.running_tpm():
            holders = ["--for", ",".join(backends), "--config", str(self.config)]
            self.run(self.keyward, "import", self.ordinary_key, "--out", self.key, *holders)

    def continue_in_guest(self, earlier: Path) -> None:
        """Takes the key file and certificate of the other rows, and adds a slot for this guest."""
        self.tpm.mkdir(parents=True)
        self.run(self.keyward, "init", self.folder)
        for path in (self.ordinary_key, self.key, self.certificate):
            shutil.copyfile(earlier / path.name, path)
        slot = ["--root", str(earlier / "inproc.root"), "--add", "smm"]
        self.run(self.keyward, "reseal", self.key, *slot, "--config", self.config)

    def switch(self, backend: str) -> None:
        text = re.sub(r"(?m)^backend\s*=.*$", f"backend = {backend}", self.config.read_text())
        self.config.write_text(text)

    def signatures_by_keyd(self) -> int:
        stats = json.loads(self.run(self.keyward, "stats", "--json", "--config", self.config))
        return int(stats["operations"]["sign"])

    def signatures_by_tpm(self) -> int:
        return swtpm_setup.private_operations(self.tpm)["Sign"]

    def run(self, *command: str | Path) -> str:
        result = subprocess.run(
            command,
            env=_environment(os.devnull),
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
            start_new_session=True,
        )
        if result.returncode != 0:
            raise DemoError(f"{command[0]} {command[1]} failed:\n{result.stderr}")
        return result.stdout

    def running_keyd(self) -> AbstractContextManager[Process]:
        log = self.folder / "keyd.log"
        command = [str(self.keyd), "--config", str(self.folder / "keyd.conf")]
        return _server(
            command, os.devnull, log, lambda _: "listening on" in log.read_text(), KEYD_USER
        )

    def running_tpm(self) -> AbstractContextManager[Process]:
        command, log = swtpm_setup.command(self.tpm), self.folder / "swtpm.log"
        return _server(command, os.devnull, log, lambda _: swtpm_setup.listens(self.tpm))

    def running_nginx(self, port: int, key: Path, config: str) -> AbstractContextManager[Process]:
        settings = nginx_setup.write_config(self.folder, port, self.certificate, key, WORKERS)
        return _server(
            nginx_setup.command(settings),
            config,
            self.folder / "nginx.log",
            lambda master: len(nginx_setup.ready_workers(master.pid)) == WORKERS,
        )


@dataclass(frozen=True)
class Row:
    backend: str | None
    key_is_in: str
    expect_found: bool
    needs_keyd: bool = False
    needs_tpm: bool = False
    handshakes: int = HANDSHAKES


ROWS = [
    # The control: no provider, and the key in an ordinary PEM file.
    Row(None, "nginx, and on disk", expect_found=True),
    Row("inproc", "nginx", expect_found=True),
    Row("ipc", "keyd", expect_found=False, needs_keyd=True),
    Row("tpm", "a TPM (emulated)", expect_found=False, needs_tpm=True),
]
GUEST_ROW = Row("smm", "SMRAM (emulated)", expect_found=False, handshakes=20)


def _environment(config: str) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "OPENSSL_CONF": config}


@contextmanager
def _server(
    command: list[str],
    config: str,
    log: Path,
    is_ready: Callable[[Process], bool],
    user: str | None = None,
) -> Iterator[Process]:
    """Runs a server in a session of its own, so that it gets no Ctrl-C and is stopped in order."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            env=_environment(config),
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            user=user,
            group=pwd.getpwnam(user).pw_gid if user else None,
            extra_groups=[] if user else None,
        )
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_ready(process):
            if process.poll() is not None or time.monotonic() > deadline:
                raise DemoError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.01)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _fetch(client: ssl.SSLContext, port: int) -> tuple[str, float]:
    """Gets the page over a new connection. Gives the protocol and the time of the handshake."""
    with socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        started = time.perf_counter()
        with client.wrap_socket(connection, server_hostname="localhost") as tls:
            seconds = time.perf_counter() - started
            protocol = str(tls.version())
            tls.sendall(b"GET / HTTP/1.0\r\n\r\n")
            with tls.makefile("rb") as reply:
                if not reply.read().endswith(nginx_setup.BODY.encode()):
                    raise DemoError("nginx sent the wrong page")
    return protocol, seconds


def _show_row(site: Site, row: Row) -> None:
    name = row.backend or "ordinary key"
    key, config = site.ordinary_key, os.devnull
    if row.backend:
        site.switch(row.backend)
        key, config = site.key, str(site.config)
    client = ssl.create_default_context(cafile=site.certificate)
    client.set_ecdh_curve("prime256v1")

    with ExitStack() as running:
        port = running.enter_context(nginx_setup.reserve_port()).getsockname()[1]
        if row.needs_keyd:
            running.enter_context(site.running_keyd())
        if row.needs_tpm:
            running.enter_context(site.running_tpm())
        signed_before = site.signatures_by_tpm() if row.needs_tpm else 0
        master = running.enter_context(site.running_nginx(port, key, config)).pid
        try:
            protocols, seconds = zip(
                *(_fetch(client, port) for _ in range(row.handshakes)), strict=True
            )
        except OSError as error:
            print(COLUMNS.format(name, row.key_is_in, "FAILED", "-", "-"), flush=True)
            raise DemoError(f"{error}\n{(site.folder / 'nginx.log').read_text()}") from error
        if row.needs_keyd and site.signatures_by_keyd() < HANDSHAKES:
            raise DemoError("keyd did not sign every handshake")
        if row.needs_tpm and site.signatures_by_tpm() - signed_before < HANDSHAKES:
            raise DemoError("the TPM did not sign every handshake")
        found = _scan(site, master)

    result = {True: "FOUND", False: "not found", None: "unknown: may not read it"}[found]
    median = f"{statistics.median(seconds) * 1000:.2f} ms"
    print(COLUMNS.format(name, row.key_is_in, f"ok {protocols[0]}", median, result), flush=True)
    if found not in (None, row.expect_found):
        raise DemoError(f"the scan's result for {name} is not what it should be")


def _scan(site: Site, master: int) -> bool | None:
    """None where the system forbids it, such as for root in a container without SYS_PTRACE."""
    processes = {master} | nginx_setup.children(master)
    try:
        return bool(keyscan.find_secrets(processes, keyscan.secrets_of(site.ordinary_key)))
    except PermissionError:
        return None


def main(prefix: Path, folder: Path, earlier: Path | None = None) -> int:
    # A signal takes effect between rows, so that it cannot come between a start and its clean-up.
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    os.umask(0o022)

    site = Site(prefix, folder)
    if earlier:
        site.continue_in_guest(earlier)
        _show_row(site, GUEST_ROW)
        return 0
    site.create([row.backend for row in ROWS if row.backend])
    print("\nOne P-256 key and one certificate. Keyward's rows differ only in `backend =`.")
    print("Time is the median of full handshakes, client included.\n")
    print(COLUMNS.format("backend", "the key is in", "handshake", "time", "key in nginx's memory"))
    for row in ROWS:
        if signals:
            return 128 + signals[0]
        _show_row(site, row)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(*map(Path, sys.argv[1:])))
    except (DemoError, OSError, subprocess.TimeoutExpired) as failure:
        sys.exit(f"demo: {failure}")
