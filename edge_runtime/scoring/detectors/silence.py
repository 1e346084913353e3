"""How long a channel may be silent. It needs no model; the alerts, which have a clock, apply it."""

from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY, HOUR, compute_stale_timeout

MIN_SILENCE_TIMEOUT = HOUR
DEFAULT_SILENCE_TIMEOUT = 35 * DAY  # longer than a monthly round of manual readings


def get_silence_timeout(channel: Channel, spacing: int | None) -> int:
    """Return how long, in milliseconds, `channel` may go without a reading.

    `spacing` is the typical time between its readings, or None if that is unknown.
    """
    if channel.silent_after is not None:
        return channel.silent_after
    return DEFAULT_SILENCE_TIMEOUT if spacing is None else compute_stale_timeout(spacing, MIN_SILENCE_TIMEOUT)
