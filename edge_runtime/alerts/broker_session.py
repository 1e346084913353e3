"""The source of the watch that reports a period whose messages the broker has discarded."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import numpy as np

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.justification import Person
from edge_runtime.alerts.source import AlertSource, Instant
from edge_runtime.readings import Reading
from edge_runtime.store import stored_values
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database
from edge_runtime.times import MINUTE, MISSED_INTERVALS, NEVER, to_iso

LOST_SESSION_CHECK = "lost_session"
MIN_QUEUE_LIMIT = 1000  # messages: Mosquitto's default. A shorter backlog has not filled a queue.
BACKLOG_TIMEOUT = 5 * MINUTE  # without a reading from the outage, after which the backlog is complete


class BrokerSessionSource(AlertSource):
    """Raises a watch when the broker has lost the gateway's session or overflowed its queue.

    The watch stays until a person acknowledges it.
    """

    checks = (LOST_SESSION_CHECK,)

    def __init__(
        self, alerts: ActiveAlerts, database: Database, archive: Archive, timezone: ZoneInfo
    ) -> None:
        super().__init__(alerts)
        self._database, self._archive, self._timezone = database, archive, timezone
        self._outage = stored_values.UNCHECKED_OUTAGE.read_value(database)
        self._backlog_time: int | None = None  # when a reading from within `_outage` last arrived

    def observe_new_session(self, session_name: str, is_resumed: bool, now: int) -> None:
        """Record a connection under `session_name`, which identifies the broker and the client id.

        Call it before storing that connection's messages. A session that existed before and `is_resumed` false means
        that whatever was sent since the last stored message may be lost.
        """
        was_open = stored_values.BROKER_SESSION.read_value(self._database) == session_name
        stored_values.BROKER_SESSION.write_value(self._database, session_name)
        gap_start = max((channel.received_at for channel in self._archive.channels.values()), default=NEVER)
        if not was_open or gap_start == NEVER:
            return
        if is_resumed:
            self._set_outage(self._outage or (gap_start, now))
        else:
            self._report_gap("the broker has lost this gateway's session", gap_start, now, now)

    def observe_readings(self, new_readings: Sequence[Reading], instant: Instant) -> None:
        """Record when the backlog last advanced."""
        if self._outage and any(reading.time < self._outage[1] for reading in new_readings):
            self._backlog_time = instant.now

    def run_checks(self, instant: Instant) -> None:
        """Check the backlog of a resumed session. End the watch once it is acknowledged, since no observation could."""
        if self._outage:
            self._backlog_time = self._backlog_time or instant.now
            if abs(instant.now - self._backlog_time) >= BACKLOG_TIMEOUT:
                self._check_backlog(*self._outage, instant.now)
        alert = self.alerts.open.get((LOST_SESSION_CHECK, ""))
        if alert and alert.state == "acknowledged":
            self.alerts.clear_condition(LOST_SESSION_CHECK, "", Person(alert.by, alert.note), instant.now)

    def _check_backlog(self, first: int, last: int, now: int) -> None:
        """Report a long backlog that ends well before the outage from `first` to `last` did.

        A full queue drops the newest messages, and MQTT has no notification of that.
        """
        self._set_outage(None)
        times, reading_count = self._archive.summarise_reading_times(first, last)
        gaps = np.diff(times, prepend=first, append=last)
        if reading_count >= MIN_QUEUE_LIMIT and gaps[-1] > MISSED_INTERVALS * gaps[:-1].max():
            cause = "the broker's queue seems to have filled while this gateway was disconnected"
            self._report_gap(cause, int(times[-1]), last, now)

    def _set_outage(self, outage: tuple[int, int] | None) -> None:
        self._outage, self._backlog_time = outage, None
        stored_values.UNCHECKED_OUTAGE.write_value(self._database, outage)

    def _report_gap(self, cause: str, first: int, last: int, now: int) -> None:
        if (alert := self.alerts.open.get((LOST_SESSION_CHECK, ""))) and alert.active:
            first = min(first, stored_values.SESSION_GAP_START.read_value(self._database))
        stored_values.SESSION_GAP_START.write_value(self._database, first)
        start, end = (to_iso(time - time % 1000, self._timezone) for time in (first, last))
        reason = f"{cause}, so readings sent from {start} to {end} may be missing: send them again from the loggers"
        self.alerts.update_state_alert(LOST_SESSION_CHECK, "", "instrument", "watch", reason, now)
