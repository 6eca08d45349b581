"""An nginx that keeps to one folder and one loopback port, for the demo and the tests."""

import os
import socket
from pathlib import Path

# nginx changes user only if its master is root.
WORKER_USER = "www-data" if os.geteuid() == 0 else None
BODY = "served by nginx"


def reserve_port() -> socket.socket:
    """Holds a loopback port until closed. A server can listen on it; nobody else is given it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


def write_config(
    folder: Path, port: int, certificate: Path, key: Path, workers: int = 2, extra: str = ""
) -> Path:
    """Writes nginx.conf, with `extra` in its server block. Nothing in it is about Keyward."""
    temporary_paths = "\n    ".join(
        f"{module}_temp_path {folder}/temp;"
        for module in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = folder / "nginx.conf"
    config.write_text(f"""\
daemon off;
{f"user {WORKER_USER};" if WORKER_USER else ""}
worker_processes {workers};
pid {folder}/nginx.pid;
error_log stderr info;
events {{}}
http {{
    access_log off;
    {temporary_paths}
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {certificate};
        ssl_certificate_key {key};
        ssl_protocols TLSv1.2 TLSv1.3;
        {extra}
        location / {{ return 200 "{BODY}"; }}
    }}
}}
""")
    return config


def command(config: Path) -> list[str]:
    return ["nginx", "-p", str(config.parent), "-e", "stderr", "-c", str(config)]


def ready_workers(master: int) -> set[int]:
    """The children of `master` that have finished starting and have not been told to stop."""
    return {pid for pid in children(master) if _read(pid, "cmdline") == "nginx: worker process"}


def children(parent: int) -> set[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {
        pid for pid in pids if _read(pid, "stat").rpartition(")")[2].split()[1:2] == [f"{parent}"]
    }


def _read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace").strip("\0 \n")
    except OSError:
        return ""
