"""Verifies signed releases and key lists against the trusted keys. This module does no I/O and reads no clock."""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from edge_runtime.model.file import MAX_BYTES
from edge_runtime.protocol.release import (
    SIGNATURE_CONTEXT,
    Envelope,
    KeyList,
    RejectedError,
    Release,
    decode_envelope,
    read_statement,
    shorten_hex,
)


class UnknownKeyError(RejectedError):
    """The signing key is not trusted or has been revoked."""


class IntegrityError(RejectedError):
    """The received bytes differ from those that were signed."""


class SiteMismatchError(RejectedError):
    """The statement was signed for another site."""


class OutdatedError(RejectedError):
    """The statement is a replay, has been superseded, or has expired."""


class ModelTooLargeError(RejectedError):
    """The model exceeds the size limit."""


class SelfRevocationError(RejectedError):
    """A key list omits its own signing key, which could leave no key that is known to work."""


class Trust(Struct, frozen=True, kw_only=True):
    """The trusted and revoked keys, and the highest counter accepted from each.

    Counters are stored by key, so that revoking a stolen key also discards its counter, however high.
    """

    anchor: frozenset[str] = frozenset()  # the keys of --trust
    keys: frozenset[str] = frozenset()
    revoked: frozenset[str] = frozenset()
    releases: Mapping[str, int] = {}
    key_lists: Mapping[str, int] = {}

    @property
    def counter(self) -> int:
        """The counter that a new release must exceed."""
        return self.get_highest_counter(self.releases)

    def get_highest_counter(self, counters: Mapping[str, int]) -> int:
        """Return the highest of `counters` among the trusted keys, or 0."""
        return max((counters.get(key, 0) for key in self.keys), default=0)


def apply_trust_anchor(trust: Trust, anchor: Collection[str]) -> Trust:
    """Return `trust` for the keys `anchor` of --trust.

    If they are unchanged, the signed key lists still apply. Otherwise someone on site has replaced the file, and
    its unrevoked keys become the trusted keys.
    """
    keys = frozenset(anchor)
    return trust if keys == trust.anchor else replace(trust, anchor=keys, keys=keys - trust.revoked)


def admit_statement(trust: Trust, site: str, content: bytes) -> tuple[Trust, Release | KeyList]:
    """Verify the envelope `content` for `site`, and return the updated trust state and the statement.

    Raises RejectedError, or a subclass that identifies the reason.
    """
    envelope = decode_envelope(content)
    check_signer(trust, envelope.key)
    check_signature(envelope)
    statement = read_statement(envelope)
    if statement.site != site:
        raise SiteMismatchError(f"it is for the site {statement.site[:200]!r}, not {site!r}")
    if isinstance(statement, Release):
        counters = _advance_counter(trust, trust.releases, envelope.key, statement.counter)
        if statement.size > MAX_BYTES:
            raise ModelTooLargeError(f"its model has {statement.size:,} bytes, and {MAX_BYTES:,} is the most")
        return replace(trust, releases=counters), statement
    counters = _advance_counter(trust, trust.key_lists, envelope.key, statement.counter)
    keys = frozenset(statement.keys)
    if envelope.key not in keys:
        raise SelfRevocationError("a list of keys must hold the key that signs it")
    if revoked_keys := keys & trust.revoked:
        raise UnknownKeyError(
            f"it lists the key {shorten_hex(min(revoked_keys))}, which has been revoked for good"
        )
    return replace(
        trust, keys=keys, revoked=trust.revoked | (trust.keys - keys), key_lists=counters
    ), statement


def check_signer(trust: Trust, key: str) -> None:
    """Raise UnknownKeyError unless `key` is trusted."""
    if key in trust.revoked:
        raise UnknownKeyError(f"it is signed by the key {shorten_hex(key)}, which has been revoked")
    if not trust.keys:
        raise UnknownKeyError("this gateway trusts no key, so it takes no updates: start it with --trust")
    if key not in trust.keys:
        trusted = ", ".join(sorted(map(shorten_hex, trust.keys)))
        raise UnknownKeyError(
            f"it is signed by the unknown key {shorten_hex(key)}; this gateway trusts {trusted}"
        )


def check_signature(envelope: Envelope) -> None:
    """Raise IntegrityError unless the Ed25519 signature of `envelope` is valid for its key."""
    # Imported lazily: it takes several megabytes, and a gateway needs it only for an update.
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(envelope.key))
        key.verify(envelope.signature, SIGNATURE_CONTEXT + bytes(envelope.statement))
    except InvalidSignature:
        raise IntegrityError("its signature does not hold: it was changed after it was signed") from None


def _advance_counter(trust: Trust, counters: Mapping[str, int], key: str, counter: int) -> Mapping[str, int]:
    if counter <= (highest := trust.get_highest_counter(counters)):
        raise OutdatedError(
            f"it is older than one that was already taken: its counter {counter} is not above {highest}. "
            "If it is new, check the signer's clock"
        )
    return {**counters, key: counter}
