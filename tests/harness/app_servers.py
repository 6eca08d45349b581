"""The system's HAProxy, Apache httpd and PostgreSQL, unmodified, each on one loopback port."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import nginx_setup
from nginx_setup import WORKER_USER

from .product import as_user, environment, require, run, wait_until
from .tls import Client


def installed(program):
    path = shutil.which(program, path=environment(program)["PATH"])
    require(path, f"{program} is not installed")
    return path


def postgresql_program(name):
    """Not Debian's wrapper on the PATH, which consults the machine's own clusters."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    require(found, f"PostgreSQL's {name} is not installed")
    return found[-1]


class Server:
    """Runs for the length of a `with` block. A subclass sets `command` and `READY`."""

    STOP = signal.SIGTERM
    user = None

    def __init__(self, site, certificate):
        self.site, self.certificate = site, certificate
        self.folder = Path(tempfile.mkdtemp(prefix="server-", dir=site.folder))
        self.folder.chmod(0o755)
        self.log = self.folder / "server.log"
        self._reservation = nginx_setup.reserve_port()
        self.port = self._reservation.getsockname()[1]

    def __del__(self):
        self._reservation.close()

    def __enter__(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                env=environment(self.command[0], self.site.config),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **as_user(self.user),
            )
        try:
            self._wait_for_log(self.READY, 1)
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, failure, *_):
        alive = self.process.poll() is None
        self._stop()
        print(self.output()[-8000:])
        assert failure or alive, "the server ended by itself"

    def _stop(self):
        self.process.send_signal(self.STOP)
        try:
            self.process.wait(timeout=60)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            raise

    def _wait_for_log(self, text, count):
        def logged():
            assert self.process.poll() is None, self.output()
            return self.output().count(text) >= count

        wait_until(logged, f"the server logs {text!r}", seconds=60)

    def _signal_and_wait(self, number, text):
        count = self.output().count(text)
        self.process.send_signal(number)
        self._wait_for_log(text, count + 1)

    def output(self):
        return self.log.read_text(errors="replace")

    def client(self, version="TLSv1.3"):
        return Client(self.port, self.certificate, version)

    def get(self, version="TLSv1.3"):
        """With a Host header, which Apache demands of a client that named a host in TLS."""
        with self.client(version).connect() as tls, tls.makefile() as stream:
            tls.sendall(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")
            return stream.read()


class Haproxy(Server):
    READY = "Loading success"

    def __init__(self, site, key, certificate, *, bundled=True, chroot=None):
        super().__init__(site, certificate)
        crt = self.folder / "site.pem"
        crt.write_text(certificate.read_text() + (key.read_text() if bundled else ""))
        if not bundled:
            shutil.copy(key, f"{crt}.key")
        config = self.folder / "haproxy.cfg"
        config.write_text(f"""\
global
    maxconn 100
    nbthread 2
    {f"user {WORKER_USER}" if WORKER_USER else ""}
    {f"chroot {chroot}" if chroot else ""}
frontend site
    mode http
    timeout client 60s
    bind 127.0.0.1:{self.port} ssl crt {crt}
    http-request return status 200 content-type text/plain string "served by HAProxy"
""")
        self.command = [installed("haproxy"), "-W", "-db", "-f", config]


class Apache(Server):
    READY = "resuming normal operations"

    def __init__(self, site, key, certificate, *, mpm="event"):
        super().__init__(site, certificate)
        (self.folder / "htdocs").mkdir()
        (self.folder / "htdocs").chmod(0o755)
        (self.folder / "htdocs/index.html").write_text("served by Apache")
        (self.folder / "htdocs/index.html").chmod(0o644)
        modules = "\n".join(
            f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so"
            for name in (f"mpm_{mpm}", "authz_core", "dir", "ssl")
        )
        config = self.folder / "httpd.conf"
        config.write_text(f"""\
{modules}
ServerName localhost
DefaultRuntimeDir {self.folder}
PidFile httpd.pid
ErrorLog {self.log}
{f"User {WORKER_USER}" if WORKER_USER else ""}
{f"Group {WORKER_USER}" if WORKER_USER else ""}
Listen 127.0.0.1:{self.port}
DocumentRoot htdocs
SSLEngine on
SSLCertificateFile {certificate}
SSLCertificateKeyFile {key}
""")
        self.command = [installed("apache2"), "-DFOREGROUND", "-d", self.folder, "-f", config]

    def restart_gracefully(self):
        self._signal_and_wait(signal.SIGUSR1, self.READY)


class Postgresql(Server):
    """A cluster of its own. The role `client` logs in by a certificate that `client_ca` issued."""

    READY = "ready to accept connections"
    STOP = signal.SIGINT
    # PostgreSQL refuses to run as root.
    user = WORKER_USER

    def __init__(self, site, key, certificate, client_ca):
        super().__init__(site, certificate)
        data, own_key = self.folder / "data", self.folder / "server.key"
        shutil.copy(key, own_key)
        if self.user:
            shutil.chown(self.folder, self.user)
            shutil.chown(own_key, self.user)
        initdb = [postgresql_program("initdb"), "--no-sync", "--auth=reject", "--username=client"]
        run(*initdb, data, user=self.user, cwd=self.folder)
        (data / "pg_hba.conf").write_text("hostssl all client 127.0.0.1/32 cert\n")
        (data / "postgresql.conf").write_text(f"""\
listen_addresses = '127.0.0.1'
port = {self.port}
unix_socket_directories = ''
shared_buffers = 1MB
fsync = off
ssl = on
ssl_cert_file = '{certificate}'
ssl_key_file = '{own_key}'
ssl_ca_file = '{client_ca}'
""")
        self.command = [postgresql_program("postgres"), "-D", data]

    def reload(self):
        self._signal_and_wait(signal.SIGHUP, "reloading configuration files")

    def psql(self, query, key, certificate, **options):
        target = (
            f"host=localhost hostaddr=127.0.0.1 port={self.port} user=client dbname=postgres "
            f"gssencmode=disable sslmode=verify-full sslrootcert={self.certificate} "
            f"sslcert={certificate} sslkey={key}"
        )
        command = [postgresql_program("psql"), "-XAt", "-c", query, target]
        return run(*command, env={"HOME": str(self.folder)}, **options)
