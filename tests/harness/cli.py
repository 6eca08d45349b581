"""What the tests of the `keyward` command share."""

import base64
import json
import re
import stat

from harness.product import KEYWARD, run

KEY_LABEL = "KEYWARD PRIVATE KEY"


def show(path):
    return json.loads(run(KEYWARD, "show", path, "--json").stdout)


def names(path):
    """The role, or else the kind, of each slot."""
    return [slot["role"] or slot["kind"] for slot in show(path)["slots"]]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def genroot(site, name="recovery.root"):
    path = site.folder / name
    run(KEYWARD, "genroot", "--out", path)
    return path


def opens(path, root):
    """Whether `root` has a working slot: only then does adding it succeed and change nothing."""
    before = path.read_bytes()
    result = run(KEYWARD, "reseal", path, "--root", root, "--add", f"root:{root}", status=None)
    return result.returncode == 0 and path.read_bytes() == before


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def pem_body(path, label=KEY_LABEL):
    block = re.search(f"-----BEGIN {label}-----(.*)-----END {label}-----", path.read_text(), re.S)
    return base64.b64decode(block[1])


def der(tag, contents):
    size = len(contents)
    length = bytes([size]) if size < 0x80 else size.to_bytes((size.bit_length() + 7) // 8, "big")
    return bytes([tag]) + (b"" if size < 0x80 else bytes([0x80 | len(length)])) + length + contents


def elements(sequence):
    """The (tag, contents) pairs in a run of DER elements."""
    found = []
    while sequence:
        start, size = 2, sequence[1]
        if size >= 0x80:
            start += size & 0x7F
            size = int.from_bytes(sequence[2:start], "big")
        found.append((sequence[0], sequence[start : start + size]))
        sequence = sequence[start + size :]
    return found


def fields(sequence):
    """The contents of each field of one DER SEQUENCE."""
    return [contents for _, contents in elements(elements(sequence)[0][1])]


def read_slots(path):
    """Each slot as [kind, holder id, role, blob]."""
    slots = elements(fields(pem_body(path))[-1])
    return [[contents for _, contents in elements(slot)] for _, slot in slots]


def write_slots(path, slots):
    head = elements(elements(pem_body(path))[0][1])[:-1]
    encoded = b"".join(der(0x30, b"".join(map(der, (0x0C, 4, 0x0C, 4), slot))) for slot in slots)
    body = der(0x30, b"".join(der(*field) for field in head) + der(0x30, encoded))
    text = base64.encodebytes(body).decode()
    path.write_text(f"-----BEGIN {KEY_LABEL}-----\n{text}-----END {KEY_LABEL}-----\n")


def foreign_slot(kind, holder=b"\xee" * 8):
    return [kind.encode(), holder, b"", b"opaque"]


def damage_slot(path, index):
    slots = read_slots(path)
    slots[index][3] = slots[index][3][:-1] + bytes([slots[index][3][-1] ^ 1])
    write_slots(path, slots)
