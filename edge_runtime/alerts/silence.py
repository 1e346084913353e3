"""Detects channels that have stopped reporting.

Silence is measured from a reading's arrival, because back-filled readings have old timestamps. It uses a monotonic
time in milliseconds, `monotonic_ms`, because the system clock may jump.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median_high

import msgspec

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Alert, Condition
from edge_runtime.alerts.justification import Recovery
from edge_runtime.alerts.source import AlertSource, Instant
from edge_runtime.readings import Reading
from edge_runtime.scoring.detectors.silence import get_silence_timeout
from edge_runtime.site.alerts import Level
from edge_runtime.site.file import Site
from edge_runtime.store import stored_values
from edge_runtime.store.archive import Archive
from edge_runtime.times import DAY, HOUR, MINUTE, NEVER, compute_stale_timeout, format_duration

BURST_WINDOW = MINUTE  # readings that arrive within this time are one delivery
GAP_HISTORY_LENGTH = 5  # gaps from which the typical interval is estimated
MIN_REGULAR_DELIVERIES = 50  # after which the observed interval overrides the model's spacing
STARTUP_GRACE_PERIOD = 2 * MINUTE  # for the broker to deliver its queued messages
GROUPING_FRACTION = 0.9  # once a channel is overdue, those past this fraction of their timeout join it
ARRIVAL_SAVE_INTERVAL = 10 * MINUTE
_CLOCK_ADVICE = ", only ones stamped long ago: check the logger's clock"
_UNKNOWN_INTERVAL_ADVICE = (
    ", and its usual interval is not known yet: if it is read this rarely, set its `silent_after`"
)


class ArrivalStatistics(msgspec.Struct, array_like=True):
    """One channel's recent arrivals. `last_arrival` and `delivery_start` are monotonic milliseconds."""

    last_arrival: int
    delivery_start: int  # of the latest delivery
    time: int = NEVER  # of the newest reading
    gaps: list[int] = []
    regular_count: int = 0  # consecutive deliveries that were not overdue

    def record_gap(self, gap: int) -> None:
        """Record the `gap` between two deliveries, and update `regular_count`."""
        is_regular = self.gaps and gap <= compute_stale_timeout(median_high(self.gaps))
        self.gaps, self.regular_count = (
            [*self.gaps, gap][-GAP_HISTORY_LENGTH:],
            self.regular_count + 1 if is_regular else 0,
        )

    def get_watch_timeout(self) -> int:
        """Return the silence after which a watch is raised while the typical gap is unknown."""
        return compute_stale_timeout(max(self.gaps, default=0), DAY)

    def estimate_typical_gap(self, trained_spacing: int | None) -> int | None:
        """Return the typical gap between deliveries, or None if it is unknown.

        A logger that reads hourly and uploads daily has a gap of one day. `trained_spacing` is the model's reading
        interval; it is a lower bound until `MIN_REGULAR_DELIVERIES` is reached.
        """
        observed_gap = median_high(self.gaps) if len(self.gaps) > GAP_HISTORY_LENGTH // 2 else 0
        return (
            observed_gap
            if self.regular_count >= MIN_REGULAR_DELIVERIES
            else max(trained_spacing or 0, observed_gap) or None
        )


class SilenceDetector:
    """Raises and clears the "silent" alerts.

    `saved` is the result of `serialize_state`, or None. `arrivals` maps channels to the clock time of their last
    arrival, which may be later than `saved`.
    """

    def __init__(self, saved: bytes | None, arrivals: Mapping[str, int], now: int, monotonic_ms: int) -> None:
        self._started = self._next_check = monotonic_ms
        self._statistics: dict[str, ArrivalStatistics] = {}
        self._channels_with_old_timestamps: set[str] = set()
        if saved:
            saved_at, saved_monotonic_ms, self._statistics = msgspec.msgpack.decode(
                saved, type=tuple[int, int, dict[str, ArrivalStatistics]]
            )
            shift = monotonic_ms - saved_monotonic_ms - max(0, now - saved_at)
            for statistics in self._statistics.values():
                statistics.last_arrival += shift
                statistics.delivery_start += shift
        for name, arrival in arrivals.items():
            arrived = monotonic_ms - max(0, now - arrival)
            statistics = self._statistics.setdefault(name, ArrivalStatistics(arrived, arrived))
            if arrived > statistics.last_arrival:
                statistics.last_arrival = statistics.delivery_start = arrived

    def restart_grace_period(self, monotonic_ms: int) -> None:
        """Raise no alert for `STARTUP_GRACE_PERIOD` from `monotonic_ms`."""
        self._started = monotonic_ms

    def serialize_state(self, now: int, monotonic_ms: int) -> bytes:
        """Return the arrival statistics as MessagePack, for the constructor's `saved` parameter."""
        return msgspec.msgpack.encode((now, monotonic_ms, self._statistics))

    def record_arrivals(
        self, active_alerts: ActiveAlerts, readings: Iterable[Reading], now: int, monotonic_ms: int
    ) -> None:
        """Record the arrival of `readings` and clear their silence alerts.

        Pass only new readings: a logger that repeats one record is silent.
        """
        for name, time, _ in readings:
            statistics = self._statistics.get(name) or self._statistics.setdefault(
                name, ArrivalStatistics(monotonic_ms, monotonic_ms)
            )
            time = min(time, now)  # a future timestamp would make later correct ones look old
            if time < statistics.time - DAY:  # not current, and the logger's clock may have been reset
                self._channels_with_old_timestamps.add(name)
                continue
            self._channels_with_old_timestamps.discard(name)
            if monotonic_ms - statistics.delivery_start >= BURST_WINDOW:
                if statistics.time != NEVER:
                    statistics.record_gap(
                        max(monotonic_ms - statistics.delivery_start, time - statistics.time)
                    )
                statistics.delivery_start = monotonic_ms
            statistics.last_arrival = monotonic_ms
            if time > statistics.time:
                statistics.time = time
            if active_alerts.open:
                active_alerts.clear_condition("silent", name, Recovery(now, "a reading arrived"), now)

    def check_timeouts(
        self,
        active_alerts: ActiveAlerts,
        site: Site,
        get_spacing: Callable[[str], int | None],
        now: int,
        monotonic_ms: int,
    ) -> None:
        """Raise or update an alert for each overdue channel.

        `get_spacing` returns a channel's reading interval from the model, or None.
        """
        if monotonic_ms < self._next_check:
            return
        elapsed_fractions: dict[tuple[str, Level], float] = {}
        min_timeout = HOUR
        for name, channel in site.channels.items():
            statistics = self._statistics.get(name) or self._statistics.setdefault(
                name, ArrivalStatistics(monotonic_ms, monotonic_ms)
            )
            timeout = max(
                1,
                get_silence_timeout(
                    channel,
                    typical_gap := channel.interval or statistics.estimate_typical_gap(get_spacing(name)),
                ),
            )
            min_timeout = min(min_timeout, timeout)
            alert = active_alerts.open.get(("silent", name))
            active_condition = alert.condition if alert and alert.active else None
            if (
                active_condition
                and (reason := self._format_reason(name, active_condition.level, monotonic_ms))
                != active_condition.reason
            ):
                active_alerts.observe_condition(msgspec.structs.replace(active_condition, reason=reason), now)
            if monotonic_ms - self._started >= min(
                timeout, STARTUP_GRACE_PERIOD
            ) * GROUPING_FRACTION and not (active_condition and active_condition.level == "alarm"):
                if not active_condition and typical_gap is None and channel.silent_after is None:
                    elapsed_fractions[name, "watch"] = (
                        monotonic_ms - statistics.last_arrival
                    ) / statistics.get_watch_timeout()
                elapsed_fractions[name, "alarm"] = (monotonic_ms - statistics.last_arrival) / timeout
        self._next_check = monotonic_ms + min_timeout // 200  # an idle gateway need not check every second
        if max(elapsed_fractions.values(), default=0) <= 1:
            return
        # An alarm replaces its watch.
        overdue = dict(key for key, fraction in elapsed_fractions.items() if fraction > GROUPING_FRACTION)
        for name, level in overdue.items():
            silence_duration = monotonic_ms - self._statistics[name].last_arrival
            condition = Condition(
                check="silent",
                channel=name,
                kind="instrument",
                level=level,
                time=now - silence_duration,
                cause="silent",
                reason=self._format_reason(name, level, monotonic_ms),
                action=site.channels[name].action,
            )
            active_alerts.observe_condition(condition, now)

    def _format_reason(self, name: str, level: Level, monotonic_ms: int) -> str:
        advice = (
            _CLOCK_ADVICE
            if name in self._channels_with_old_timestamps
            else _UNKNOWN_INTERVAL_ADVICE * (level == "watch")
        )
        return f"no reading for {format_duration(monotonic_ms - self._statistics[name].last_arrival)}{advice}"


class SilenceSource(AlertSource):
    """Runs a `SilenceDetector` and stores its statistics. `spacings` holds the model's reading interval by channel."""

    checks = ("silent",)

    def __init__(self, alerts: ActiveAlerts, site: Site, archive: Archive, instant: Instant) -> None:
        super().__init__(alerts)
        self._site, self._database = site, archive.database
        self.spacings: dict[str, int | None] = {}
        arrival_times = {
            name: c.received_at for name, c in archive.channels.items() if c.received_at != NEVER
        }
        saved = stored_values.ARRIVAL_STATISTICS.read_value(archive.database)
        self._detector = SilenceDetector(saved, arrival_times, instant.now, instant.monotonic_ms)
        self._saved_at = instant.monotonic_ms
        self._has_unsaved_arrivals = arrival_times.keys() != site.channels.keys()

    def is_monitored(self, alert: Alert) -> bool:
        """Return whether the site file still has the alert's channel."""
        return alert.condition.channel in self._site.channels

    def observe_readings(self, new_readings: Sequence[Reading], instant: Instant) -> None:
        """Record the arrival of `new_readings`, which ends their channels' silence."""
        self._detector.record_arrivals(self.alerts, new_readings, instant.now, instant.monotonic_ms)
        self._has_unsaved_arrivals = True

    def run_checks(self, instant: Instant) -> None:
        """Raise an alert for each overdue channel, and store the statistics every `ARRIVAL_SAVE_INTERVAL`."""
        self._detector.check_timeouts(
            self.alerts, self._site, self.spacings.get, instant.now, instant.monotonic_ms
        )
        if instant.monotonic_ms - self._saved_at >= ARRIVAL_SAVE_INTERVAL:
            self.save_statistics(instant)

    def postpone_checks(self, instant: Instant) -> None:
        """Raise no alert until the broker has had time to deliver its queue."""
        self._detector.restart_grace_period(instant.monotonic_ms)

    def save_statistics(self, instant: Instant) -> None:
        """Store the arrival statistics if they have changed."""
        if self._has_unsaved_arrivals:
            state = self._detector.serialize_state(instant.now, instant.monotonic_ms)
            stored_values.ARRIVAL_STATISTICS.write_value(self._database, state)
        self._saved_at, self._has_unsaved_arrivals = instant.monotonic_ms, False
