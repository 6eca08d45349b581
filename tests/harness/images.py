"""Running keyward-image in a folder of its own, with ordinary keys."""

import functools
import random

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from .product import PREFIX, run

IMAGE = PREFIX / "bin/keyward-image"
_MAKERS = {
    "ed25519": ed25519.Ed25519PrivateKey.generate,
    "p256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "p384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "p521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "rsa2048": lambda: rsa.generate_private_key(65537, 2048),
}
KEY_TYPES = list(_MAKERS)


def payload_of(size):
    return random.Random(size).randbytes(size)


@functools.cache
def _key(key_type, _owner):
    return _MAKERS[key_type]()


class Signer:
    def __init__(self, folder, key_type="ed25519", name="signer"):
        self.folder, self.private = folder, _key(key_type, name)
        self.key, self.pubkey = folder / f"{name}.key", folder / f"{name}.pub"
        self.input, self.signed, self.output = (folder / n for n in ("input", "signed", "output"))
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        self.key.write_bytes(
            self.private.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
        )
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        self.pubkey.write_bytes(self.private.public_key().public_bytes(pem, form))

    def sign_file(self, *arguments, **options):
        files = ["--key", self.key, "--in", self.input, "--out", self.signed]
        return run(IMAGE, "sign", *files, *arguments, **options)

    def verify_file(self, *arguments, **options):
        files = ["--pubkey", self.pubkey, "--in", self.signed]
        return run(IMAGE, "verify", *files, *arguments, **options)

    def sign(self, payload, *arguments, **options):
        self.input.write_bytes(payload)
        self.sign_file(*arguments, **options)
        return self.signed.read_bytes()

    def verify(self, image, *arguments):
        self.signed.write_bytes(image)
        self.verify_file("--out", self.output, *arguments)
        return self.output.read_bytes()

    def refusal(self, image):
        """Checks for status 1 and that the folder is as it was, and gives the message."""
        self.signed.write_bytes(image)
        self.output.unlink(missing_ok=True)
        before = set(self.folder.iterdir())
        result = self.verify_file("--out", self.output, status=1)
        assert set(self.folder.iterdir()) == before
        assert result.stdout == ""
        return result.stderr
