"""`openssl s_server`, serving its status page."""

import signal
import subprocess
from contextlib import contextmanager

import nginx_setup

from .product import environment, wait_until


@contextmanager
def s_server(site, key, certificate, *options, connections, config=...):
    """Gives the port. The server must then end cleanly by itself, after that many connections.

    If their number is None, it must still be running at the end of the block.
    """
    log = site.folder / "s_server.log"
    with nginx_setup.reserve_port() as reservation, log.open("w") as output:
        port = reservation.getsockname()[1]
        listen = ["-accept", f"127.0.0.1:{port}"]
        listen += ["-naccept", str(connections)] if connections else []
        process = subprocess.Popen(
            ["openssl", "s_server", "-www", *listen, "-key", key, "-cert", certificate, *options],
            env=environment("openssl", site.config if config is ... else config),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

        def listening():
            assert process.poll() is None, log.read_text()
            return "ACCEPT" in log.read_text()

        try:
            wait_until(listening, "s_server listens")
            yield port
            if not connections:
                process.terminate()
            status = 0 if connections else -signal.SIGTERM
            assert process.wait(timeout=60) == status, log.read_text()
        finally:
            process.kill()
            process.wait()
            print(log.read_text())
