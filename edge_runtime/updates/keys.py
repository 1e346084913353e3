"""Reads `signing.pub`: one or more Ed25519 public keys in PEM, as `keygen` or OpenSSL write them."""

import base64
import re
from pathlib import Path

from edge_runtime.errors import DamsightError

# Every such key has the same 12 bytes before its own 32, so reading it needs no import of `cryptography`.
_PUBLIC_KEY_PATTERN = re.compile(
    rb"-----BEGIN PUBLIC KEY-----\s*MCowBQYDK2VwAyEA([A-Za-z0-9+/]{43}=)\s*-----END"
)
_MAX_BYTES = 2**16


class KeyFileError(DamsightError):
    """A key file is invalid, or would be overwritten."""


def read_public_keys(path: Path) -> list[str]:
    """Return the keys in the PEM file at `path`, in hexadecimal.

    Raises KeyFileError if it has any other PEM block, or none.
    """
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES)
    if b"PRIVATE KEY" in content:
        raise KeyFileError(f"{path} holds a private key, which must stay at the centre: give signing.pub")
    keys = [base64.b64decode(encoded_key).hex() for encoded_key in _PUBLIC_KEY_PATTERN.findall(content)]
    if not keys or len(keys) != content.count(b"-----BEGIN"):
        raise KeyFileError(f"{path} must hold Ed25519 public keys in PEM, as `damsight keygen` writes them")
    return keys
