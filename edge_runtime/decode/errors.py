"""Payload limits, the decoding exception, and length-limited formatting of values for error messages."""

import reprlib

MAX_PAYLOAD_BYTES = 2**20
MAX_RECORDS = 50_000  # also limits JSON containers and Sparkplug metrics
MAX_READINGS = 100_000
MAX_DEPTH = 32
MAX_REFUSALS = 10
MAX_REASON_LENGTH = 240

_TRUNCATING_REPR = reprlib.Repr()
_TRUNCATING_REPR.maxstring, _TRUNCATING_REPR.maxlevel = 60, 1


class PayloadError(Exception):
    """A message, record or value is invalid. The exception text is shown to the user as the refusal reason."""


def format_value(value: object) -> str:
    """Return a truncated, printable `repr` of an untrusted value."""
    return _TRUNCATING_REPR.repr(value)
