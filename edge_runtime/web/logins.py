"""The page's logins file: one `name:scheme$rounds$salt$hash[:role]` per line. A line may be a `#` comment."""

import hashlib
import hmac
import os
import re
import threading
from pathlib import Path
from typing import cast

from edge_runtime.actions.action import ROLES, Role
from edge_runtime.alerts.alert import validate_author_and_note
from edge_runtime.errors import DamsightError
from edge_runtime.secret_files import read_secret

ROUNDS = 600_000  # PBKDF2 iterations; scrypt or Argon2 would use a fifth of the gateway's memory
MIN_PASSWORD_LENGTH = 10
DEFAULT_ROLE: Role = "engineer"  # of a line without one, as written before roles existed
ROLE_KEY = "damsight.role"  # of the WSGI environment
_LOGIN_PATTERN = re.compile(
    rf"([^:]+):pbkdf2-sha256\$([1-9]\d{{0,6}})\$([0-9a-f]{{32}})\$([0-9a-f]{{64}})(?::({'|'.join(ROLES)}))?"
)


class PageError(DamsightError):
    """A request to the page is refused, or its logins cannot be used."""


class Logins:
    """Verifies passwords against the logins file.

    The file is read on every call, so removing a login takes effect immediately. While the file is unreadable or
    invalid, every login fails.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._hmac_key = os.urandom(32)
        self._verified_tokens: set[bytes] = set()  # cached, since every request carries the password
        self._hash_lock = threading.Lock()  # rate-limits guessing, and leaves a core for scoring

    @property
    def error_message(self) -> str:
        """Why the logins file is unusable, or "" if it is valid."""
        try:
            self._read_hashes()
        except DamsightError as error:
            return str(error)
        return ""

    def authenticate_user(self, name: str, password: str) -> Role | None:
        """Return the role of `name`, or None if `password` is wrong. Raise DamsightError if the file is unusable."""
        rounds, salt, expected_hash, role = self._read_hashes().get(name, (ROUNDS, "", "", None))
        token = hmac.digest(self._hmac_key, repr((name, password, expected_hash)).encode(), "sha256")
        if token not in self._verified_tokens:
            with self._hash_lock:
                if hmac.compare_digest(_hash_password(password, rounds, salt), expected_hash):
                    self._verified_tokens.add(token)
        return role if token in self._verified_tokens else None

    def _read_hashes(self) -> dict[str, tuple[int, str, str, Role]]:
        hashes = {}
        for line_number, line in enumerate(map(str.strip, read_secret(self._path).splitlines()), 1):
            if not line or line.startswith("#"):
                continue
            if not (match := _LOGIN_PATTERN.fullmatch(line)):
                raise PageError(
                    f"{self._path}: line {line_number} is not a valid login: write it with `damsight-edge add-login`"
                )
            hashes[match[1]] = (int(match[2]), match[3], match[4], cast(Role, match[5] or DEFAULT_ROLE))
        if not hashes:
            raise PageError(f"{self._path} holds no login: add one with `damsight-edge add-login`")
        return hashes


def add_login(path: Path, name: str, password: str, role: Role | None = None) -> Role:
    """Add a login to the file at `path`, replacing any with the same `name`, and return its role.

    Without `role`, an existing login keeps its role, and a new one is an engineer.
    Raise a DamsightError if `name` is invalid or `password` is shorter than `MIN_PASSWORD_LENGTH`.
    """
    validate_author_and_note(name, "")
    if ":" in name or name.startswith("#") or name != name.strip():
        raise PageError(
            f"login name {name!r} may not contain a colon, begin with #, or begin or end with a space"
        )
    if len(password) < MIN_PASSWORD_LENGTH:
        raise PageError(f"use a password of at least {MIN_PASSWORD_LENGTH} characters")
    path.touch(0o600)
    lines = path.read_text("utf-8-sig").splitlines()
    other_lines = [line for line in lines if line.strip().partition(":")[0] != name]
    previous_roles = [line.strip().split(":")[2:] for line in lines if line not in other_lines]
    role = role or cast(Role, next((suffix[0] for suffix in previous_roles[::-1] if suffix), DEFAULT_ROLE))
    if role not in ROLES:
        raise PageError(f"{path}: {name} has the unknown role {role!r}: give --role")
    salt = os.urandom(16).hex()
    line = f"{name}:pbkdf2-sha256${ROUNDS}${salt}${_hash_password(password, ROUNDS, salt)}:{role}"
    path.write_text("\n".join([*other_lines, line, ""]), "utf-8")
    return role


def _hash_password(password: str, rounds: int, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", password.encode(), bytes.fromhex(salt), rounds).hex()
