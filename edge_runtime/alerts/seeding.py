"""Detects that a gateway is being loaded with its dam's history, so that old alarms send no notifications.

A seeding is a sequence of readings from before the gateway's first start, whose timestamps advance faster than real
time. During it, notifications for old readings are delayed. Episodes that end within it go to the log and to one
summary. Those still open at its end are notified as usual.
"""

from datetime import tzinfo

import msgspec

from edge_runtime.alerts.alert import LogEntry
from edge_runtime.alerts.notification import Notification
from edge_runtime.times import DAY, NEVER, SECOND, to_datetime

MIN_HISTORY_AGE = 30 * DAY  # an episode that ended more recently is notified as usual
MIN_SEEDING_SPAN = 60 * DAY  # a shorter span is more likely a logger with a wrong date
MIN_SEEDING_DAYS = 10  # days with readings; one timestamp from a reset clock is not a history
# A seeding ends when its timestamps have not advanced by a day for this long. The shorter timeout applies once they
# have reached the present.
IDLE_TIMEOUT, CAUGHT_UP_IDLE_TIMEOUT = 10 * SECOND, 2 * SECOND
_MAX_SUMMARY_CHANNELS = 10


class Seeding(msgspec.Struct):
    """Progress of one seeding: its `first` and `last` timestamps, its `days` with readings, and its archived
    episodes.
    """

    first: int
    last: int
    days: int = 0
    alarms: dict[str, int] = {}  # count of archived alarms by channel
    others: int = 0

    @property
    def is_confirmed(self) -> bool:
        """Whether it spans enough time and days to be treated as a history load."""
        return self.last - self.first >= MIN_SEEDING_SPAN and self.days >= MIN_SEEDING_DAYS

    def count_episode(self, entry: LogEntry) -> None:
        """Count the archived episode of the log `entry`."""
        if (entry.kind, entry.level) == ("behaviour", "alarm"):
            self.alarms[entry.channel] = self.alarms.get(entry.channel, 0) + 1
        else:
            self.others += 1

    def build_summary(self, site: str, zone: tzinfo) -> Notification:
        """Return the notification that summarises the archived episodes."""
        first, last = (to_datetime(time, zone).date() for time in (self.first, self.last))
        total = sum(self.alarms.values())
        channels = [
            f"{name}: {count}" for name, count in sorted(self.alarms.items(), key=lambda pair: -pair[1])
        ]
        lines = [
            f"The gateway was loaded with readings from {first} to {last}.",
            "These episodes were long over, so they need no acknowledgement. The log has each as `historical`.",
            f"Alarms: {total}",
            *channels[:_MAX_SUMMARY_CHANNELS],
            *(
                [f"and alarms on {len(channels) - _MAX_SUMMARY_CHANNELS} more channels"]
                if len(channels) > _MAX_SUMMARY_CHANNELS
                else []
            ),
            f"Watches, and alerts on instruments or the model: {self.others}",
        ]
        alarms = "1 past alarm" if total == 1 else f"{total} past alarms"
        headline = f"HISTORY {site[:30]}: {alarms} from {first} to {last}, all over"
        return Notification(headline, "\n".join(lines))


class SeedingDetector:
    """Tracks the current seeding.

    `first_start_time` is when the gateway first ran. `seeding` is one in progress before a restart, if any.
    """

    def __init__(self, first_start_time: int, seeding: Seeding | None, monotonic_ms: int) -> None:
        self.current_seeding, self._first_start_time, self._last_progress_at = (
            seeding,
            first_start_time,
            monotonic_ms,
        )

    def observe_timestamps(self, timestamps: list[int], now: int, monotonic_ms: int) -> None:
        """Start or extend the seeding from the `timestamps` of new readings."""
        cutoff = self._compute_cutoff(now)
        if not (old_timestamps := [timestamp for timestamp in timestamps if timestamp < cutoff]):
            return
        first, last, day_count = (
            min(old_timestamps),
            max(old_timestamps),
            len({timestamp // DAY for timestamp in old_timestamps}),
        )
        if not (seeding := self.current_seeding):
            self.current_seeding, self._last_progress_at = Seeding(first, last, day_count), monotonic_ms
        elif last >= seeding.last + DAY or first <= seeding.first - DAY:
            seeding.first, seeding.last, seeding.days = (
                min(first, seeding.first),
                max(last, seeding.last),
                seeding.days + day_count,
            )
            self._last_progress_at = monotonic_ms

    def reset_idle_timeout(self, monotonic_ms: int) -> None:
        """Keep the seeding open while its readings are still being scored."""
        self._last_progress_at = monotonic_ms

    def get_history_cutoff(self, now: int) -> int:
        """Return the time before which episodes are only logged, or NEVER if no seeding is confirmed."""
        return (
            self._compute_cutoff(now) if self.current_seeding and self.current_seeding.is_confirmed else NEVER
        )

    def pop_finished_seeding(self, now: int, monotonic_ms: int) -> Seeding | None:
        """Remove and return the seeding if its idle timeout has expired. Otherwise return None."""
        has_caught_up = (
            self.current_seeding is not None
            and self.current_seeding.last >= self._compute_cutoff(now) - MIN_HISTORY_AGE
        )
        if monotonic_ms - self._last_progress_at < (
            CAUGHT_UP_IDLE_TIMEOUT if has_caught_up else IDLE_TIMEOUT
        ):
            return None
        seeding, self.current_seeding = self.current_seeding, None
        return seeding

    def _compute_cutoff(self, now: int) -> int:
        return min(self._first_start_time, now - MIN_HISTORY_AGE)
