"""An emulated TPM that keeps to one folder and its Unix sockets, for the demo and the tests."""

import re
import socket
from collections import Counter
from pathlib import Path

_PRIVATE_COMMANDS = {0x154: "ECDH_ZGen", 0x159: "RSA_Decrypt", 0x15D: "Sign"}
# A message's header is a tag, a size, and then the code of the command or of its outcome.
_HEADER = re.compile(r"SWTPM_IO_(Read|Write): length \d+\n *(?:\w\w ){6}((?:\w\w ){4})")


def tcti(folder: Path) -> str:
    return f"swtpm:path={folder}/tpm"


def command(folder: Path) -> list[str]:
    """Any user can reach the TPM, and it logs every command and response."""
    return [
        *("swtpm", "socket", "--tpm2", "--flags", "not-need-init,startup-clear"),
        *("--tpmstate", f"dir={folder}"),
        *("--server", f"type=unixio,path={folder}/tpm,mode=0666"),
        *("--ctrl", f"type=unixio,path={folder}/tpm.ctrl,mode=0666"),
        *("--log", f"file={folder}/log,level=2"),
    ]


def listens(folder: Path) -> bool:
    for name in ("tpm", "tpm.ctrl"):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(folder / name)) != 0:
                return False
    return True


def private_operations(folder: Path) -> Counter[str]:
    """How often the TPM has used a private key with success, by the name of the command."""
    done: Counter[str] = Counter()
    pending = None
    for direction, digits in _HEADER.findall((folder / "log").read_text()):
        code = int(digits.replace(" ", ""), 16)
        if direction == "Write" and pending and code == 0:
            done[pending] += 1
        pending = _PRIVATE_COMMANDS.get(code) if direction == "Read" else None
    return done
