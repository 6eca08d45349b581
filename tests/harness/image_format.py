"""Signed images, written from docs/reference/images.md and sharing no code with keyward-image."""

import hashlib
import struct

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, utils

HEADER = struct.Struct("<8sHHHHQII64s")
PAYLOAD_OFFSET = 4096
ORDERS = {
    256: 2**256 - 2**224 + 2**192 - 0x4319055258E8617B0C46353D039CDAAF,
    384: 2**384 - 0x389CB27E0BC8D220A7E5F24DB74F58851313E695333AD68D,
    521: 2**521 - 0x5AE79787C40D069948033FEB708F65A2FC44A36477663B851449048E16EC79BF7,
}
HASHES = ["sha3-256", "sha3-384", "sha3-512", "sha256", "sha384", "sha512"]


def _hash(name, *parts):
    return hashlib.new(name.replace("-", "_"), b"".join(parts)).digest()


def _prehashed(name):
    return utils.Prehashed(getattr(hashes, name.upper().replace("-", "_"))())


def _scheme_and_size(public):
    if isinstance(public, ed25519.Ed25519PublicKey):
        return 1, 64
    size = (public.key_size + 7) // 8
    return (2, 2 * size) if isinstance(public, ec.EllipticCurvePublicKey) else (3, size)


def key_hash(public, name):
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return _hash(name, public.public_bytes(*form))


def _header(public, payload, name, block_size):
    fields = 1, HASHES.index(name) + 1, *_scheme_and_size(public), len(payload), block_size, 0
    return HEADER.pack(b"KWIMAGE\n", *fields, key_hash(public, name))


def _root(header, payload, name, block_size):
    blocks = [
        _hash(name, b"\0", struct.pack("<Q", index), payload[start : start + block_size])
        for index, start in enumerate(range(0, len(payload), block_size))
    ]
    return _hash(name, b"\2", _hash(name, b"\1", header), *blocks)


def sign(private, payload, name="sha3-384", block_size=81920):
    header = _header(private.public_key(), payload, name, block_size)
    root = _root(header, payload, name, block_size)
    scheme, size = _scheme_and_size(private.public_key())
    if scheme == 1:
        signature = private.sign(root)
    elif scheme == 2:
        r, s = utils.decode_dss_signature(private.sign(root, ec.ECDSA(_prehashed(name))))
        pair = r, min(s, ORDERS[private.key_size] - s)
        signature = b"".join(number.to_bytes(size // 2, "big") for number in pair)
    else:
        signature = private.sign(root, padding.PKCS1v15(), _prehashed(name))
    return (header + signature).ljust(PAYLOAD_OFFSET, b"\0") + payload


def verify(public, image):
    """Gives the payload, or raises."""
    _, _, number, scheme, size, _, block_size, _, _ = HEADER.unpack_from(image)
    name, payload = HASHES[number - 1], image[PAYLOAD_OFFSET:]
    header, signature = _header(public, payload, name, block_size), image[HEADER.size :][:size]
    assert image[:PAYLOAD_OFFSET] == (header + signature).ljust(PAYLOAD_OFFSET, b"\0")
    root = _root(header, payload, name, block_size)
    if scheme == 1:
        public.verify(signature, root)
    elif scheme == 2:
        r, s = (int.from_bytes(signature[at:][: size // 2], "big") for at in (0, size // 2))
        assert 2 * s < ORDERS[public.key_size]
        public.verify(utils.encode_dss_signature(r, s), root, ec.ECDSA(_prehashed(name)))
    else:
        public.verify(signature, root, padding.PKCS1v15(), _prehashed(name))
    return payload
