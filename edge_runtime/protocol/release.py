"""The message formats of signed releases and key lists, and of a gateway's reports on them."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from edge_runtime.errors import DamsightError
from edge_runtime.protocol import topics

FORMAT = 1
SIGNATURE_CONTEXT = b"damsight release\n"  # prefixed to the statement, for domain separation
MAX_ENVELOPE_BYTES = 2**16
MAX_KEYS = 20
PART_SIZE = 2**16

Hex32 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]  # a SHA-256 hash, or an Ed25519 public key
Outcome = Literal["fetching", "checking", "waiting", "activated", "refused", "rolled_back"]


class RejectedError(DamsightError):
    """A gateway rejects a release, key list or order. The message gives the reason."""


class Acceptance(Struct, frozen=True, forbid_unknown_fields=True):
    """A named person's approval for the model to treat a change in the dam's behaviour as normal."""

    by: str
    note: str
    alarms: tuple[str, ...] = ()  # ids
    drift: tuple[str, ...] = ()  # points


class Statement(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    """The base of every signed message. `counter` protects against replay."""

    site: str
    counter: Annotated[int, Meta(gt=0, lt=2**62)]


class Release(Statement, frozen=True, kw_only=True, tag="model"):
    """A statement that tells a gateway to activate the model with the hash `sha256`."""

    sha256: Hex32
    size: Annotated[int, Meta(ge=0)] = 0  # zero for a roll-back, whose model the gateway still has
    part_size: Annotated[int, Meta(ge=1024, le=2**20)] = PART_SIZE
    now: bool = False
    acceptance: Acceptance | None = None

    @property
    def is_rollback(self) -> bool:
        """Whether the release names a model that the gateway already has."""
        return not self.size

    @property
    def part_indices(self) -> range:
        """The indices of the parts in which the model file is transferred."""
        return range(-(-self.size // self.part_size))

    def extract_part(self, content: bytes, index: int) -> bytes:
        """Return part `index` of the model file `content`."""
        return content[index * self.part_size : (index + 1) * self.part_size]

    def build_part_topic(self, index: int) -> str:
        """Return the topic of part `index` of the model file."""
        return topics.build_topic(self.site, "release", "parts", self.sha256, str(index))


class KeyList(Statement, frozen=True, kw_only=True, tag="keys"):
    """A statement that replaces the gateway's trusted keys with `keys`."""

    keys: Annotated[tuple[Hex32, ...], Meta(min_length=1, max_length=MAX_KEYS)]


class Envelope(Struct, frozen=True):
    """A serialised statement with its Ed25519 signature and the signer's public key."""

    format: int
    key: Hex32
    signature: bytes
    statement: msgspec.Raw  # the signed bytes, not parsed until the signature is verified


class Report(Struct, frozen=True, omit_defaults=True):
    """The outcome of the envelope `id`."""

    id: str
    outcome: Outcome
    reason: str = ""

    @property
    def failed(self) -> bool:
        """Whether the release was refused or rolled back."""
        return self.outcome in ("refused", "rolled_back")

    @property
    def is_final(self) -> bool:
        """Whether the gateway has finished processing the envelope."""
        return self.failed or self.outcome == "activated"

    def __str__(self) -> str:
        return replace_unprintable(
            self.outcome.replace("_", " ") + (f": {self.reason}" if self.reason else "")
        )


class UpdateStatus(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The part of a gateway's status that the centre needs for its releases."""

    keys: tuple[str, ...] = ()  # abbreviated
    counter: int = 0
    earlier: tuple[str, ...] = ()  # the hashes of the roll-back models, the latest first
    release: Report | None = None  # the last with a valid signature
    key_list: Report | None = None
    refusal: Report | None = None  # the last envelope rejected for its signature or counter

    @property
    def reports(self) -> list[Report]:
        """Those of `release`, `key_list` and `refusal` that are set."""
        return [report for report in (self.release, self.key_list, self.refusal) if report]

    @property
    def latest_report(self) -> Report | None:
        """The report on the last release sent. Admitting a release clears `refusal`."""
        return self.refusal or self.release

    def find_report(self, id_: str) -> Report | None:
        """Return the report on the envelope `id_`, or None."""
        return next((report for report in self.reports if report.id == id_), None)


def compute_envelope_id(envelope: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 hash of `envelope`."""
    import hashlib  # lazy, since `--help` imports this module

    return hashlib.sha256(envelope).hexdigest()[:16]


def shorten_hex(key_or_hash: str) -> str:
    """Return the first 12 digits of a hexadecimal key or hash, for display."""
    return key_or_hash[:12]


def replace_unprintable(text: str) -> str:
    """Replace unprintable characters with spaces, so that text from a gateway is safe to show on a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def decode_envelope(envelope: bytes) -> Envelope:
    """Decode `envelope` without verifying its signature.

    Raises RejectedError if it is too large, malformed or of an unsupported format.
    """
    if len(envelope) > MAX_ENVELOPE_BYTES:
        raise RejectedError(
            f"it is no release: its signed part is larger than {MAX_ENVELOPE_BYTES // 1024} KiB"
        )
    try:
        if (format_version := msgspec.json.decode(envelope, type=_Format).format) != FORMAT:
            raise RejectedError(f"it has format {format_version}, but this damsight reads format {FORMAT}")
        return msgspec.json.decode(envelope, type=Envelope)
    except (ValueError, RecursionError) as error:
        raise RejectedError(f"it is no release, or a damaged one ({str(error)[:200]})") from None


def read_statement(envelope: Envelope) -> Release | KeyList:
    """Decode the statement in `envelope`, or raise RejectedError.

    The signature is not verified here: see `trust.admit_statement`.
    """
    try:
        statement: Release | KeyList = msgspec.json.decode(envelope.statement, type=Release | KeyList)
    except ValueError as error:
        raise RejectedError(f"this damsight does not understand it ({str(error)[:200]})") from None
    return statement


def build_release_topic(site: str) -> str:
    """Return the topic of the current model release for `site`."""
    return topics.build_topic(site, "release", "model")


def build_key_list_topic(site: str, counter: int | Literal["+"]) -> str:
    """Return the topic of the key list `counter`, or the filter for all lists if `counter` is "+".

    Every list stays retained, so that a gateway that has missed several can apply them in order.
    """
    return f"{topics.build_topic(site, 'release', 'keys')}/{counter}"


class _Format(Struct):
    format: int
