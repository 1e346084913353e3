"""A `Gateway` on a real database, called directly: no process, no broker and no waiting."""

import time
from types import SimpleNamespace
from unittest import mock

import msgspec

from edge_runtime.alerts import annunciator, engine
from edge_runtime.alerts.notification import Notification
from edge_runtime.alerts.notifier import Notifier, build_recipients
from edge_runtime.clock import Clock
from edge_runtime.gateway import scorer
from edge_runtime.gateway.gateway import Gateway
from edge_runtime.gateway.requests import execute_request
from edge_runtime.protocol import messages
from edge_runtime.site.file import parse_site
from edge_runtime.store.database import Database
from edge_runtime.store.outbox import UPLINK, Priority
from edge_runtime.store.store import DATABASE_FILENAME
from tests.support.gateway import SITE, as_csv


class GatewayHarness:
    """Drives a `Gateway` in the directory `state`, with a monotonic clock that tests advance.

    A small `checkpoint_interval` gives short histories checkpoints. With `routes`, notifications are queued.
    """

    def __init__(self, state, site=SITE, checkpoint_interval=10, keys=(), routes=False):
        self.state, self.keys, self._clock_offset_seconds = state, keys, 0.0
        self._routes = routes
        self._patches = [
            mock.patch.object(
                annunciator, "get_monotonic_ms", lambda: int(1000 * self._get_monotonic_time())
            ),
            mock.patch.object(engine, "get_monotonic_ms", lambda: int(1000 * self._get_monotonic_time())),
            mock.patch.object(engine, "time", SimpleNamespace(monotonic=self._get_monotonic_time)),
            mock.patch.object(Clock, "get_monotonic_seconds", lambda _: self._get_monotonic_time()),
            mock.patch.multiple(
                scorer, CHECKPOINT_INTERVAL=checkpoint_interval, CHECKPOINT_INTERVAL_PER_POINT=0
            ),
        ]
        for patch in self._patches:
            patch.start()
        self.database = Database(state / DATABASE_FILENAME, write=True)
        self.database.execute("PRAGMA synchronous = OFF")
        self.restart_gateway(site)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.database.close()
        for patch in self._patches:
            patch.stop()

    def _get_monotonic_time(self):
        return time.monotonic() + self._clock_offset_seconds

    def restart_gateway(self, site=None):
        """Rebuild the gateway from committed data, as after a kill, optionally with another `site`."""
        self.site = parse_site(site) if isinstance(site, str) else site or self.site
        with self.database.transaction():
            self.notifier = notifier = Notifier(
                build_recipients(self.site.alerts) if self._routes else {}, wake=lambda: None
            )
            self.gateway = Gateway(
                self.site, self.state, self.database, Clock(), [UPLINK], notifier, self.keys
            )
        self.store = self.gateway.store

    def replace_database(self, backup_file, site=None):
        """Restart the gateway on `backup_file`, which is moved into the state directory."""
        self.database.close()
        backup_file.replace(self.state / DATABASE_FILENAME)
        self.database = Database(self.state / DATABASE_FILENAME, write=True)
        self.database.execute("PRAGMA synchronous = OFF")
        self.restart_gateway(site)

    def ingest_readings(self, readings, seconds=0.1):
        """Advance the clock by `seconds`, ingest `readings` in one commit, and return the gateway's result."""
        self._clock_offset_seconds += seconds
        with self.gateway.transaction():
            result = self.gateway.ingest_readings(readings)
            self.gateway.run_due_work()
        return result

    def run_until_idle(self):
        """Run the periodic tasks once, then advance the clock until no work is due except alert timers."""
        with self.gateway.transaction():
            self.gateway.run_periodic_checks(self.gateway.get_problems())
        self.ingest_readings([], seconds=5)
        while (
            self.gateway.next_due_time < float("inf")
            and self.gateway.next_due_time != self.gateway.alert_engine.next_due_time
        ):
            self.ingest_readings([], seconds=5)

    def execute_request(self, name, **arguments):
        """Execute the control request `name` in a transaction, and return its result."""
        with self.gateway.transaction():
            return execute_request(name, arguments, self.gateway)

    @property
    def open_alerts(self):
        """The open alerts, by check and channel."""
        return self.gateway.alert_engine.active_alerts.open

    def pop_notifications(self, route="duty"):
        """Advance the clock past the notification delay, then remove and return those queued for `route`.

        None is sent.
        """
        self.run_until_idle()
        self.ingest_readings([], seconds=61)
        notifications = []
        while queued := self.store.outbox.get_next_message(f"to {route}/1", Priority.ALERT):
            notifications.append(msgspec.json.decode(queued.payload, type=Notification))
            self.store.outbox.remove_messages([queued.id])
        return notifications

    def read_scores_csv(self):
        """Return the stored scores as lines of CSV."""
        return as_csv(self.site, self.store.archive.iter_scores())

    @property
    def score_count(self):
        """The number of scores so far."""
        return self.store.archive.get_counts()[1]

    def pop_published_payloads(self, level=messages.SCORES, priority=Priority.DATA):
        """Remove the uplink messages of this topic `level` and `priority` from the outbox, and return their
        payloads.
        """
        payloads, last_id = [], 0
        while queued := self.store.outbox.get_next_message(UPLINK, priority, last_id):
            last_id = queued.id
            if f"/{level}" in queued.topic:
                payloads.append(queued.payload)
                self.store.outbox.remove_messages([queued.id])
        return payloads

    def pop_published_scores(self):
        """Remove the score messages from the outbox, and return their decoded scores."""
        return [
            score for payload in self.pop_published_payloads() for score in messages.decode_scores(payload)[0]
        ]
