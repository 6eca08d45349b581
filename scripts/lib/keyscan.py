"""Looks for a private key in the memory of running processes, for the demo and the tests."""

import errno
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

# Only the end of a secret is searched for, because free() overwrites the start of a block.
PIECE_BYTES = 16
CHUNK_BYTES = 4 << 20
# A sanitizer's shadow memory is terabytes of flags, with none of the program's data.
SHADOW_BYTES = 1 << 30

_MAPPING = re.compile(
    r"^(?P<start>[0-9a-f]+)-(?P<end>[0-9a-f]+) \S+ \S+ \S+ (?P<inode>\d+) *(?P<name>.*?)\n"
    r".*?^Rss: +(?P<resident>\d+).*?^Swap: +(?P<swapped>\d+).*?^VmFlags:(?P<flags>.*?)$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class _Mapping:
    start: int
    end: int
    has_file: bool


def secrets_of(ordinary_key: Path) -> dict[str, bytes]:
    """By name, each value in a PEM key that would give the key away."""
    key = serialization.load_pem_private_key(ordinary_key.read_bytes(), password=None)
    if isinstance(key, ed25519.Ed25519PrivateKey):
        seed = key.private_bytes(
            serialization.Encoding.Raw,
            serialization.PrivateFormat.Raw,
            serialization.NoEncryption(),
        )
        expanded = hashlib.sha512(seed).digest()
        # Clamping changes the scalar's first and last byte.
        return {"seed": seed, "scalar": expanded[1:31], "nonce key": expanded[32:]}
    if isinstance(key, ec.EllipticCurvePrivateKey):
        numbers = {"d": key.private_numbers().private_value}
    elif isinstance(key, rsa.RSAPrivateKey):
        parts = key.private_numbers()
        numbers = {name: getattr(parts, name) for name in ("d", "p", "q", "dmp1", "dmq1", "iqmp")}
    else:
        raise ValueError(f"{ordinary_key} is not an EC, RSA or Ed25519 key")
    return {name: n.to_bytes((n.bit_length() + 7) // 8, "big") for name, n in numbers.items()}


def find_secrets(pids: Iterable[int], secrets: dict[str, bytes]) -> set[str]:
    """The names of the secrets that are in any of the processes.

    Files hold numbers big-endian and BIGNUMs little-endian, so both orders count. A process that
    cannot be read is an error, never a clean result.
    """
    pieces = [
        (name, ordered[-PIECE_BYTES:])
        for name, value in secrets.items()
        for ordered in (value, value[::-1])
    ]
    return {
        name for pid in pids for chunk in _memory(pid) for name, piece in pieces if piece in chunk
    }


def _mappings(pid: int) -> Iterator[_Mapping]:
    for match in _MAPPING.finditer(Path(f"/proc/{pid}/smaps").read_text()):
        mapping = _Mapping(int(match["start"], 16), int(match["end"], 16), match["inode"] != "0")
        never_written = not mapping.has_file and match["resident"] == match["swapped"] == "0"
        shadow = mapping.end - mapping.start > SHADOW_BYTES and "nr" in match["flags"].split()
        kernel = match["name"].startswith(("[vvar", "[vsyscall"))
        if not (never_written or shadow or kernel):
            yield mapping


def _memory(pid: int) -> Iterator[bytes]:
    """Overlapping chunks, so that a piece that spans two is whole in the first."""
    mappings = list(_mappings(pid))
    if not mappings:
        raise ProcessLookupError(f"process {pid} has no memory to read")
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for mapping in mappings:
            for start in range(mapping.start, mapping.end, CHUNK_BYTES):
                memory.seek(start)
                try:
                    yield memory.read(min(CHUNK_BYTES + PIECE_BYTES, mapping.end - start))
                except OSError as error:
                    # A mapping may reach past the end of its file.
                    if error.errno != errno.EIO or not mapping.has_file:
                        raise
