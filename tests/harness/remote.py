"""A site that reaches keyd over mutual TLS on loopback, and HAProxy before its replicas."""

import json
import re
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from nginx_setup import reserve_port

from .authority import Authority
from .product import KEYWARD, REPOSITORY, TODAY, environment, require, run, wait_until
from .site import Keyd, Site, set_setting


def configure(config, **settings):
    for name, value in settings.items():
        set_setting(config, name, value)


def url(port):
    return f"tls://127.0.0.1:{port}"


class Replica(Keyd):
    """A keyd with the site's root, which serves the certificates web1 and web2."""

    def __init__(self, site, name, program):
        super().__init__(site.folder / f"{name}.conf", site.folder / f"{name}.log", program=program)
        self.port = site.reserve_port()
        shutil.copy(site.keyd_config, self.config)
        configure(
            self.config,
            socket=url(self.port),
            tls_ca=site.authority.certificate,
            tls_allow="web1, web2",
            **site.authority.issue(name),
        )
        self._direct = site.config_with(f"{name}.cnf", socket=url(self.port))

    def stats(self):
        return json.loads(run(KEYWARD, "stats", "--config", self._direct, "--json").stdout)

    def signatures(self):
        return self.stats()["operations"]["sign"]

    def reload(self, **settings):
        before = self.output().count("keyd: reloaded")
        configure(self.config, **settings)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.output().count("keyd: reloaded") > before, "keyd has reloaded")


class RemoteSite(Site):
    """Its applications have the certificate web1. It has no keyd until `add_replica`."""

    def __init__(self, build=TODAY):
        super().__init__("inproc", build=build)
        self._cleanup = ExitStack()
        self.authority = Authority(self.folder)

    def __enter__(self):
        super().__enter__()
        identity = self.authority.issue("web1")
        configure(self.config, backend="ipc", tls_ca=self.authority.certificate, **identity)
        return self

    def __exit__(self, *_):
        try:
            self._cleanup.close()
        finally:
            super().__exit__()

    def reserve_port(self):
        return self._cleanup.enter_context(reserve_port()).getsockname()[1]

    def config_with(self, name, **settings):
        """A copy of the applications' config, with changes."""
        config = shutil.copy(self.config, self.folder / name)
        configure(config, **settings)
        return config

    def add_replica(self, name):
        """Also points the site at it."""
        replica = Replica(self, name, self.keyd.program)
        self._cleanup.callback(replica.stop)
        replica.start()
        self.set("socket", url(replica.port))
        return replica


@contextmanager
def haproxy(site, replicas):
    """Points the site at an HAProxy that has the manual's config, with loopback addresses."""
    require(shutil.which("haproxy", path=environment("haproxy")["PATH"]), "needs haproxy")
    port = site.reserve_port()
    manual = (REPOSITORY / "docs/guides/replicas.md").read_text()
    [text] = re.findall(r"(?s)```\n(listen keyd\n.*?)```", manual)
    ports = iter([port, *(replica.port for replica in replicas)])
    text, count = re.subn(r"[\d.]*:4433", lambda _: f"127.0.0.1:{next(ports)}", text)
    assert count == 1 + len(replicas)
    config = site.folder / "haproxy.cfg"
    config.write_text(text)
    process = subprocess.Popen(
        ["haproxy", "-db", "-f", config], env=environment("haproxy"), stdin=subprocess.DEVNULL
    )

    def listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listening, "HAProxy listens")
        site.set("socket", url(port))
        yield
    finally:
        process.kill()
        process.wait()
