"""The source of the alerts that readings raise: by their scores, by the engineer's limits, or by being invalid."""

from collections.abc import Mapping, Sequence

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Alert
from edge_runtime.alerts.conditions import is_departure, is_outside_model_domain
from edge_runtime.alerts.episodes import EPISODE_CHECKS, EpisodeTracker
from edge_runtime.alerts.reconciliation import ChannelReconciliation
from edge_runtime.alerts.record import VerdictRecord, is_quiet
from edge_runtime.alerts.source import AlertSource, Instant, OperatorChange
from edge_runtime.clock import is_unset
from edge_runtime.readings import Amendment, Reading, group_by_channel
from edge_runtime.scoring.detectors.limits import is_latched
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, NEVER, SECOND

MIN_PACE_INTERVAL = 5 * SECOND  # over less time, a back-fill could match real time by chance
_ESTIMATE_NOTE = "it is an estimate, since an input has no recent temperature for its calibration"


class ReadingSource(AlertSource):
    """Passes each verdict to `episodes`, and reconciles the alerts with `record`."""

    checks = EPISODE_CHECKS

    def __init__(self, alerts: ActiveAlerts, record: VerdictRecord) -> None:
        super().__init__(alerts)
        self._record, self._is_reconciled = record, False
        latest_scores = record.archive.get_latest_scores()
        self.episodes = EpisodeTracker(
            self.alerts,
            record.site,
            latest_times={
                name: record.get_latest_plausible_time(name)
                for name in record.monitored_channels & record.archive.channels.keys()
            },
            unrated_points={
                point for point, score in latest_scores.items() if is_outside_model_domain(score)
            },
        )
        self._last_late_readings: dict[str, tuple[int, int]] = {}  # (timestamp, monotonic ms)
        # (channel, reading time) -> (deadline in monotonic ms, estimate), in the order of the deadlines
        self._pending_estimates: dict[tuple[str, int], tuple[int, Reading]] = {}

    def set_site(self, site: Site) -> None:
        """Switch to `site`, in which an operator has added or undone a re-baseline."""
        self._record.site = site
        self.episodes.set_site(site)

    def is_monitored(self, alert: Alert) -> bool:
        """Return whether the alert's channel is still rated, and is still a point if a model raised the alert."""
        channels = self._record.points if alert.rests_on else self._record.monitored_channels
        return not alert.condition.channel or alert.condition.channel in channels

    def observe_readings(self, new_readings: Sequence[Reading], instant: Instant) -> None:
        """Rate the loads among `new_readings`, and check the limits of late points without waiting for rescoring."""
        self._detect_logger_clock_reset(new_readings, instant.monotonic_ms)
        record, statistics = self._record, self._record.archive.channels
        rated_readings = (
            reading
            for reading in new_readings
            if (name := reading.channel) in record.unscored_channels
            or (name in record.limits.channels and reading.time < statistics[name].scored)
        )
        for name, raw in group_by_channel(rated_readings).items():
            if name in record.limits.channels:
                self._rate_changes(name, dict.fromkeys(raw.times.tolist()), instant)
            else:
                verdicts = record.limits.rate_validity(name, raw, instant.now)
                self.episodes.process_scores(
                    verdicts, lambda _: None, instant.now, instant.max_plausible_time
                )

    def observe_amendments(self, amendments: Sequence[Amendment], instant: Instant) -> None:
        """Check the limits of readings that have just been amended. The rest waits for `reconcile_alerts`."""
        changes: dict[str, dict[int, float | None]] = {}
        for amendment in amendments:
            changes.setdefault(amendment.channel, {}).setdefault(amendment.time, amendment.old)
        for name, old_values in changes.items():
            if name in self._record.limits.channels:
                self._rate_changes(name, old_values, instant)

    def observe_scores(self, scores: Sequence[Score], instant: Instant) -> None:
        """Update the alerts from `scores`. The limits rate a new reading in an exclusion that covers the present."""
        record, now = self._record, instant.now
        muted_times: dict[str, dict[int, float | None]] = {}
        for score in scores:
            if (
                score.cause == "excluded"
                and record.is_muted(score, now)
                and not record.get_stored_status(score)
            ):
                muted_times.setdefault(score.point, {})[score.time] = None
        if muted_times:
            verdicts = {
                verdict[:2]: verdict
                for name, times in muted_times.items()
                for verdict, _ in record.limits.rate_changes(name, times, now, NEVER)
                if verdict.time in times
            }
            scores = [verdicts.get(score[:2], score) for score in scores]
        self.episodes.process_scores(scores, record.get_stored_status, now, instant.max_plausible_time)

    def observe_quarantined_readings(self, readings: Sequence[tuple[Reading, str]], instant: Instant) -> None:
        """Check the limits of `readings`, each paired with the reason why it was not stored, and count them as
        invalid. They can raise an alert, but never end one.
        """
        episodes, limits, now = self.episodes, self._record.limits, instant.now
        for reading, reason in readings:
            name, latest_time = reading.channel, episodes.latest_times.get(reading.channel, NEVER)
            if name not in limits.channels:
                pass
            elif not is_unset(reading.time) and reading.time < latest_time - DAY:
                # For example, resent with other rounding.
                episodes.process_past_score(
                    limits.rate_unstored_reading(reading, now, follows_unstored=False), now
                )
            elif is_departure(verdict := limits.rate_unstored_reading(reading._replace(time=now), now)):
                episodes.process_unstored_departure(verdict, now)
                # The value stored for this timestamp arrived earlier, so its score must not end the alert either.
                if reading.time <= instant.max_plausible_time:
                    episodes.latest_times[name] = max(latest_time, reading.time + 1)
            elif verdict.status != "fault":
                episodes.previous_scores[name] = verdict
            if name in self._record.monitored_channels:  # otherwise nothing would end the alert
                episodes.process_quarantined_reading(name, f"its readings are set aside: {reason}", now)

    def enqueue_estimates(self, readings: Sequence[Reading], deadline_ms: int) -> None:
        """Queue the estimated `readings` for the first `run_checks` from the monotonic time `deadline_ms`."""
        for reading in readings:
            first_deadline_ms, _ = self._pending_estimates.get(reading[:2], (deadline_ms, None))
            self._pending_estimates[reading[:2]] = first_deadline_ms, reading

    def run_checks(self, instant: Instant) -> None:
        """Check the estimates that are due, except those that a stored reading has replaced in the meantime."""
        pending, archive = self._pending_estimates, self._record.archive
        due_keys = [key for key, (deadline_ms, _) in pending.items() if deadline_ms <= instant.monotonic_ms]
        estimates = [pending.pop(key)[1] for key in due_keys]
        self._check_estimates(
            [r for r in estimates if archive.get_stored_reading(r.channel, r.time).value is None], instant
        )

    def _check_estimates(self, readings: Sequence[Reading], instant: Instant) -> None:
        """Check the limits of `readings`, which are not stored. They can raise an alarm, but never end one."""
        episodes, now = self.episodes, instant.now
        for reading in readings:
            verdict = self._record.limits.rate_unstored_reading(reading, now)
            if verdict.status != "alarm" or is_latched(verdict.reason):
                continue
            verdict = verdict._replace(reason=f"{verdict.reason}; {_ESTIMATE_NOTE}")
            if reading.time < episodes.latest_times.get(reading.channel, NEVER):
                episodes.process_past_score(verdict, now)
                continue
            episodes.process_unstored_departure(verdict, now)
            if reading.time <= instant.max_plausible_time:
                episodes.latest_times[reading.channel] = reading.time

    def mark_released_readings(self, readings: Sequence[Reading]) -> None:
        """Mark `readings`, which leave the quarantine, as delayed: they arrived before an open alert's evidence."""
        self.episodes.delayed_readings |= {
            (name, time) for name, time, _ in readings if ("behaviour", name) in self.alerts.open
        }

    def reconcile_alerts(self, changes: Mapping[str, OperatorChange], instant: Instant) -> None:
        """Reconcile the changed channels, and after a start every channel that has an alert or is not quiet."""
        record, episodes = self._record, self.episodes
        latest_scores = record.archive.get_latest_scores()
        names = set(changes)
        if not self._is_reconciled:
            names |= record.unscored_channels | {channel for _, channel in self.alerts.open}
            names |= {
                point
                for point, score in latest_scores.items()
                if not is_quiet(score) or score.time > episodes.latest_times.get(point, NEVER)
            }
        self._is_reconciled = True
        episodes.amended_channels.clear()
        for name in sorted(names & record.monitored_channels & record.archive.channels.keys()):
            if name in changes:
                episodes.latest_times[name] = record.get_latest_plausible_time(name)
            reconciliation = ChannelReconciliation(episodes, record, name, changes.get(name), instant.now)
            reconciliation.reconcile_behaviour_alert()
            reconciliation.reconcile_invalid_alert()
        if changes:
            episodes.unrated_points = {
                point
                for point in record.points & latest_scores.keys()
                if is_outside_model_domain(latest_scores[point])
            }
            if not episodes.unrated_points:
                self.alerts.clear_condition("unrated", "", [*changes.values()][-1].person, instant.now)

    def _rate_changes(self, name: str, old_values: Mapping[int, float | None], instant: Instant) -> None:
        """Pass on the verdicts that a change produces. For a point, its scores decide all but a limit alarm."""
        rated = self._record.limits.rate_changes(name, old_values, instant.now, instant.max_plausible_time)
        old_statuses = {verdict.time: old_status for verdict, old_status in rated}
        self.episodes.process_scores(
            [verdict for verdict, _ in rated if verdict.status == "alarm" or name not in self._record.points],
            lambda verdict: old_statuses[verdict.time],
            instant.now,
            instant.max_plausible_time,
        )

    def _detect_logger_clock_reset(self, new_readings: Sequence[Reading], monotonic_ms: int) -> None:
        """Treat late readings as current if their timestamps advance at the pace of real time: the logger's clock
        was set back, and they are not a back-fill.
        """
        latest_times = self.episodes.latest_times
        late_timestamps = {
            name: timestamp
            for name, timestamp, _ in new_readings
            if timestamp < latest_times.get(name, NEVER)
        }
        if self._last_late_readings:
            for name in (
                self._last_late_readings.keys()
                & {reading.channel for reading in new_readings} - late_timestamps.keys()
            ):
                del self._last_late_readings[name]
        for name, timestamp in late_timestamps.items():
            previous_timestamp, previous_arrival = self._last_late_readings.get(name, (timestamp, NEVER))
            if (elapsed_ms := monotonic_ms - previous_arrival) < MIN_PACE_INTERVAL:
                continue
            self._last_late_readings[name] = timestamp, monotonic_ms
            if elapsed_ms / 2 <= timestamp - previous_timestamp <= 2 * elapsed_ms:
                latest_times[name] = timestamp
