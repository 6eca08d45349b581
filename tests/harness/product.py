"""The build under test, and how to run programs against it."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
FIXTURES = REPOSITORY / "tests" / "fixtures"

# A meson build folder, installed under a prefix that other users can read.
BUILD = Path(os.environ.get("KEYWARD_BUILD", REPOSITORY / "build")).resolve()
_OPTIONS = {
    option["name"]: option["value"]
    for option in json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
}
PREFIX = Path(_OPTIONS["prefix"])
KEYWARD = PREFIX / "bin/keyward"
KEYD = PREFIX / "libexec/keyward/keyd"
MODULE = PREFIX / _OPTIONS["libdir"] / "ossl-modules/keyward.so"
PROGRAMS = BUILD / "tests/programs"
SANITIZERS = [name for name in _OPTIONS["b_sanitize"].split(",") if name != "none"]
# A build against another OpenSSL than the system's is tested with that one's command.
_OPENSSL_FOLDERS = [str(Path(folder).parents[1] / "bin") for folder in _OPTIONS["pkg_config_path"]]

# No program under test exits with this status by itself.
SANITIZER_EXIT = 86


def _sanitizer_runtime():
    library = {"address": "libasan.so", "thread": "libtsan.so"}
    names = [library[name] for name in SANITIZERS if name in library]
    if not names:
        return None
    return subprocess.check_output(["cc", f"-print-file-name={names[0]}"], text=True).strip()


_RUNTIME = _sanitizer_runtime()


def environment(program, config=None, **extra):
    """A clean environment. Without `config`, OpenSSL has the default provider and no settings."""
    ours = Path(program).is_relative_to(PREFIX) or Path(program).is_relative_to(BUILD)
    result = {
        "PATH": ":".join(
            [*_OPENSSL_FOLDERS, "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
        ),
        "LC_ALL": "C",
        "OPENSSL_CONF": str(config or os.devnull),
        # Leaks in other projects' programs are not ours to report.
        "ASAN_OPTIONS": f"exitcode={SANITIZER_EXIT}:detect_leaks={int(ours)}",
        "UBSAN_OPTIONS": f"exitcode={SANITIZER_EXIT}:halt_on_error=1:print_stacktrace=1",
        "TSAN_OPTIONS": f"exitcode={SANITIZER_EXIT}",
    }
    if config and _RUNTIME and not ours:
        result["LD_PRELOAD"] = _RUNTIME
    return result | extra


def as_user(user):
    """Arguments that make subprocess run a program as `user`, with that user's group alone."""
    if user is None:
        return {}
    require(os.geteuid() == 0, "only root can run a program as another user")
    group = int(subprocess.check_output(["id", "-g", user]))
    return {"user": user, "group": group, "extra_groups": []}


def run(*command, config=None, status=0, user=None, env=None, timeout=120, **options):
    """Runs to the end and checks the exit status. `status=None` allows any, except a crash."""
    command = [str(word) for word in command]
    options.setdefault("text", True)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run(
        command,
        env=environment(command[0], config, **(env or {})),
        capture_output=True,
        timeout=timeout,
        check=False,
        **as_user(user),
        **options,
    )
    report = f"{' '.join(command)} exited {result.returncode}\n{result.stdout}\n{result.stderr}"
    assert result.returncode >= 0 and result.returncode != SANITIZER_EXIT, report
    assert status is None or result.returncode == status, report
    return result


def wait_until(condition, what, seconds=30):
    """Polls until `condition()` is true and returns it. The limit only guards against a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return value


def require(condition, reason):
    """Skips on a user's machine, and fails in CI."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
