"""Bundles, written from docs/reference/bundles.md and sharing no code with keyward-image."""

import struct
from typing import NamedTuple

TYPES = ["firmware", "kernel", "initrd", "dtb"]
MANIFEST_SIZE = 2048


class Part(NamedTuple):
    data: bytes
    address: int
    memory_size: int = 0


def payload(version=0, cmdline=b"", **parts):
    entries, data = b"", b""
    for number, name in enumerate(TYPES, 1):
        fields = 0, 0, 0, 0
        if part := parts.get(name):
            fields = number, len(part.data), part.address, part.memory_size or len(part.data)
            data += part.data
        entries += struct.pack("<4Q", *fields)
    return struct.pack("<8sQQ8x992s1024s", b"KWBUNDLE", 1, version, entries, cmdline) + data


def kernel_header(memory_size, first_instruction=b""):
    """That of a RISC-V Linux Image."""
    return struct.pack("<16sQ32x8s", first_instruction, memory_size, b"RSC\x05")


def flipped(data, at):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)
