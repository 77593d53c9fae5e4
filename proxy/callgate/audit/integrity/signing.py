"""Ed25519 keys in PEM files, and the signatures of checkpoint lines."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from callgate.yamlfile import FileError

SIGNATURE_CONTEXT = b"callgate checkpoint\n"  # Domain separation: no other signed message is a valid checkpoint.
SIGNED_LINE = re.compile(rb'(.*),"signature":"([0-9a-f]{128})","crc":"[0-9a-f]{8}"}')


class Signer:
    def __init__(self, path: Path) -> None:
        try:
            key = pem.load_pem_private_key(_read_key_file(path), None)
        except ValueError, TypeError, UnsupportedAlgorithm:
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise FileError(f"{path}: expected an unencrypted Ed25519 private key; `callgate audit keygen` makes one")
        self._key = key

    def sign_line(self, line_prefix: bytes) -> bytes:
        return self._key.sign(SIGNATURE_CONTEXT + line_prefix)

    def has_signed(self, line: bytes) -> bool:
        return is_signed(line, [self._key.public_key()])


def is_signed(line: bytes, keys: Sequence[Ed25519PublicKey]) -> bool:
    if match := SIGNED_LINE.fullmatch(line):
        for key in keys:
            with contextlib.suppress(InvalidSignature):
                key.verify(bytes.fromhex(match[2].decode()), SIGNATURE_CONTEXT + match[1])
                return True
    return False


def load_public_key(path: Path) -> Ed25519PublicKey:
    try:
        key = pem.load_pem_public_key(_read_key_file(path))
    except ValueError, UnsupportedAlgorithm:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise FileError(f"{path}: expected an Ed25519 public key, such as the .pub file of `callgate audit keygen`")
    return key


def write_key_pair(path: Path) -> Path:
    """Writes a new private key to `path`, and returns the path of its public key."""
    key = Ed25519PrivateKey.generate()
    public_path = path.with_name(path.name + ".pub")
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    if existing_path := next((each for each in (path, public_path) if each.exists()), None):
        raise FileError(f"{existing_path}: already exists; a key is never overwritten")
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(private)
        public_path.write_bytes(public)
    except OSError as error:
        raise FileError(f"{error.filename or path}: {error.strerror}") from None
    return public_path


def _read_key_file(path: Path) -> bytes:
    try:
        return path.read_text("utf-8-sig", "replace").encode()
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
