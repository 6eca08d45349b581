"""Runs programs in the guest."""

import os
import pwd
import subprocess
import time
from pathlib import Path

_started = {}


def run(command, env, text, user, timeout):
    """Gives the exit status and both outputs."""
    identity = {}
    if user:
        identity = {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []}
    options = {"capture_output": True, "errors": "replace", **identity}
    result = subprocess.run(command, env=env, input=text, timeout=timeout, check=False, **options)
    return result.returncode, result.stdout, result.stderr


def start(command, env, text, ready, timeout):
    """Gives the process's id once it has printed `ready`. Its input stays open after `text`."""
    log = os.memfd_create("output")
    process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log)
    _started[process.pid] = process, Path(f"/proc/self/fd/{log}")
    process.stdin.write(text.encode())
    process.stdin.flush()
    deadline = time.monotonic() + timeout
    while ready not in output(process.pid):
        assert is_running(process.pid) and time.monotonic() < deadline, output(process.pid)
        time.sleep(0.05)
    return process.pid


def output(pid):
    return _started[pid][1].read_text(errors="replace")


def is_running(pid):
    return _started[pid][0].poll() is None


def finish(pid, signal, timeout):
    """Ends its input, sends `signal` if there is one, and gives the exit status and the output."""
    process = _started[pid][0]
    try:
        if signal:
            process.send_signal(signal)
        process.communicate(timeout=timeout)
    finally:
        process.kill()
    return process.returncode, output(pid)


def users_of_children(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    statuses = [Path(f"/proc/{child}/status").read_text() for child in children]
    return {pwd.getpwuid(int(text.partition("Uid:")[2].split()[1])).pw_name for text in statuses}
