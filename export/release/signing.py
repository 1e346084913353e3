"""Generate Ed25519 keys, and sign releases, key lists and orders. The release counter is stored next to the key."""

import hashlib
import logging
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock

from edge_runtime.files import replace_atomically
from edge_runtime.protocol.orders import Order
from edge_runtime.protocol.release import (
    FORMAT,
    MAX_ENVELOPE_BYTES,
    SIGNATURE_CONTEXT,
    Acceptance,
    Envelope,
    KeyList,
    RejectedError,
    Release,
    Statement,
    build_key_list_topic,
    build_release_topic,
    compute_envelope_id,
)
from edge_runtime.updates.keys import KeyFileError

PRIVATE_KEY_FILE, PUBLIC_KEY_FILE = "signing.key", "signing.pub"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SignedStatement:
    """A statement with its signed envelope and, for a release that carries one, the model file."""

    statement: Release | KeyList
    envelope: bytes
    model: bytes = b""

    @cached_property
    def id(self) -> str:
        """The envelope's id, by which a gateway's reports refer to it."""
        return compute_envelope_id(self.envelope)

    def to_messages(self) -> list[tuple[str, bytes]]:
        """Return the (topic, payload) pairs to retain.

        The envelope is last, so a gateway never waits for missing parts.
        """
        if isinstance(release := self.statement, KeyList):
            return [(build_key_list_topic(release.site, release.counter), self.envelope)]
        parts = [
            (release.build_part_topic(index), release.extract_part(self.model, index))
            for index in release.part_indices
        ]
        return [*parts, (build_release_topic(release.site), self.envelope)]

    def write_file(self, directory: Path) -> Path:
        """Write a file for `damsight-edge install` and return its path.

        It has the envelope on one line, then the model.
        """
        name = "".join(character if character.isalnum() else "-" for character in self.statement.site[:50])
        directory.mkdir(parents=True, exist_ok=True)
        with replace_atomically(
            path := directory / f"{name}-{self.statement.counter}.release"
        ) as temporary_path:
            temporary_path.write_bytes(self.envelope + b"\n" + self.model)
        return path


def generate_keys(directory: Path) -> str:
    """Write a new key pair to `directory` and return the public key in hex. Raises `KeyFileError` if a key exists."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in (PRIVATE_KEY_FILE, PUBLIC_KEY_FILE):
        if os.path.lexists(directory / name):
            raise KeyFileError(
                f"{directory / name} exists, and a key is never overwritten: name another directory"
            )
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    with open(
        directory / PRIVATE_KEY_FILE, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)
    ) as file:
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        file.flush()
        os.fsync(file.fileno())
    with replace_atomically(directory / PUBLIC_KEY_FILE) as temporary_path:
        temporary_path.write_bytes(
            key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        )
    return key.public_key().public_bytes_raw().hex()


class Signer:
    """Signs with the private key at `path`. Raises `KeyFileError` unless it is an unencrypted Ed25519 key."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            content = file.read(2**16)
        try:
            key = serialization.load_pem_private_key(content, password=None)
        except ValueError, TypeError, UnsupportedAlgorithm:
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise KeyFileError(
                f"{path} is not an unencrypted Ed25519 private key: give the {PRIVATE_KEY_FILE} that `keygen` made"
            )
        if os.name == "posix" and path.stat().st_mode & 0o077:  # Windows has access lists, not modes
            log.warning(
                "other users can read %s: run `chmod 600` on it, and consider replacing the key", path
            )
        self._path, self._key = path.resolve(), key
        self.public_key = key.public_key().public_bytes_raw().hex()

    def allocate_counter(self) -> int:
        """Store and return the next counter: the time in milliseconds, or the last counter plus 1 if that is
        higher.
        """
        counter_file = self._path.with_name(f"{self._path.name}.counter")
        with FileLock(f"{counter_file}.lock"):
            try:
                last_counter = int(counter_file.read_text("utf-8-sig")) if counter_file.exists() else 0
            except ValueError:
                raise KeyFileError(
                    f"{counter_file} must hold the last release's counter, and nothing else"
                ) from None
            counter = max(last_counter + 1, time.time_ns() // 10**6)
            with replace_atomically(counter_file) as temporary_path:
                temporary_path.write_text(f"{counter}\n")
        return counter

    def sign_statement(self, statement: Release | KeyList, model: bytes = b"") -> SignedStatement:
        """Sign `statement`, and attach the `model` file to the result."""
        return SignedStatement(statement, self._build_envelope(statement), model)

    def sign_order(self, site: str, by: str, request: str, arguments: dict[str, Any]) -> bytes:
        """Return the envelope of an order. Raises `Refused` if it exceeds the envelope size limit.

        Orders do not use the counter file, so several people can share a key.
        """
        order = Order(site=site, counter=time.time_ns() // 10**6, by=by, request=request, arguments=arguments)
        if len(envelope := self._build_envelope(order)) > MAX_ENVELOPE_BYTES:
            raise RejectedError(
                f"an order may have {MAX_ENVELOPE_BYTES // 1024} KiB at most: send it in parts"
            )
        return envelope

    def sign_release(self, site: str, model: bytes, **release_fields: Any) -> SignedStatement:
        """Sign a release of the `model` file for `site`. `release_fields` are further fields of `Release`."""
        sha256, counter = hashlib.sha256(model).hexdigest(), self.allocate_counter()
        return self.sign_statement(
            Release(site=site, counter=counter, sha256=sha256, size=len(model), **release_fields), model
        )

    def sign_rollback(self, site: str, sha256: str, acceptance: Acceptance | None = None) -> SignedStatement:
        """Sign a release that immediately activates the model `sha256`, which the gateway already has."""
        counter = self.allocate_counter()
        return self.sign_statement(
            Release(site=site, counter=counter, sha256=sha256, now=True, acceptance=acceptance)
        )

    def sign_key_list(self, site: str, other_keys: Iterable[str]) -> SignedStatement:
        """Sign a statement that makes `site` trust only this key and `other_keys`."""
        return self.sign_statement(
            KeyList(
                site=site, counter=self.allocate_counter(), keys=tuple(sorted({self.public_key, *other_keys}))
            )
        )

    def _build_envelope(self, statement: Statement) -> bytes:
        text = msgspec.json.encode(statement)
        return msgspec.json.encode(
            Envelope(FORMAT, self.public_key, self._key.sign(SIGNATURE_CONTEXT + text), msgspec.Raw(text))
        )
