"""A harness that passes releases to a gateway directly, and functions that kill their process during an update."""

import itertools
import os
import signal
import sys
from collections import Counter
from unittest import mock

from edge_runtime.alerts.log import AlertLog
from edge_runtime.model.graph import Graph
from edge_runtime.updates import recent
from edge_runtime.updates.model_repository import ModelRepository
from tests.support.gateway_harness import GatewayHarness

SHADOW_RUN_INTERVALS = 4  # a batch of a few readings takes nearly as long as one of a thousand


class UpdateHarness(GatewayHarness):
    """A `GatewayHarness` that trusts `keys`, with `first` as its initial model.

    A shadow run divides the stored readings into `SHADOW_RUN_INTERVALS` batches.
    """

    def __init__(self, state, site, *keys, first=None):
        if first:
            ModelRepository(state).save_initial_model(first.content)
        super().__init__(state, site, checkpoint_interval=1000, keys=keys)
        self._patches.append(patch := mock.patch.object(recent, "INTERVAL_COUNT", SHADOW_RUN_INTERVALS))
        patch.start()

    @property
    def running_sha256(self):
        """The hash of the running model, or None."""
        return self.gateway.model and self.gateway.model.sha256

    @property
    def update_state(self):
        """The update state that the gateway reports in its status."""
        return self.gateway.updater.get_update_status()

    @property
    def alerts(self):
        """The open alerts that are active."""
        return [alert for alert in AlertLog(self.store.archive).list_open_alerts() if alert.active]

    def read_log(self):
        """Return the log entries, oldest first."""
        return [entry for _, entry in AlertLog(self.store.archive).iter_entries()][::-1]

    def feed_readings(self, readings):
        """Ingest `readings`, then run two more commits ten seconds apart."""
        self.ingest_readings(readings)
        self.ingest_readings([], seconds=10)
        self.ingest_readings([], seconds=10)

    def offer_release(self, signed, parts=None):
        """Deliver the envelope of `signed` and up to `parts` of the parts that the gateway requests.

        Return their indices.
        """
        updater, requested_indices = self.gateway.updater, []
        with self.gateway.transaction():
            updater.submit_envelope(signed.envelope)
        while updater.next_part and len(requested_indices) != parts:
            release, index = updater.next_part
            requested_indices.append(index)
            with self.gateway.transaction():
                updater.receive_part(release.extract_part(signed.model, index))
        return requested_indices

    def install_release(self, signed, concurrent_readings=()):
        """Deliver `signed`, run until it is checked, and return the report.

        Each step ingests one of `concurrent_readings`.
        """
        self.offer_release(signed)
        arrivals = iter(concurrent_readings)
        for _ in range(5000):
            if (report := self.update_state.find_report(signed.id)).outcome not in ("fetching", "checking"):
                return report
            self.ingest_readings(list(itertools.islice(arrivals, 1)), seconds=10)
        raise AssertionError(report)


def crash_at_step(step, state, site, key, signed, readings):
    """Install `signed` and ingest `readings`, but kill this process after `step` changes to the disk.

    A repeated change counts only the first two times, or six for updates.json.
    """
    write_counts = Counter()

    def count_write(*write_key):
        write_counts[write_key] += 1
        if write_counts[write_key] <= (6 if "updates.json" in str(write_key) else 2):
            write_counts["steps"] += 1
            if write_counts["steps"] > step:
                os.kill(os.getpid(), signal.SIGKILL)

    def audit_file_event(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or (event in ("os.rename", "os.truncate", "os.remove") and os.path.lexists(arguments[0])):
            count_write(event, str(arguments[0]))

    def trace_statement(statement):
        if statement == "COMMIT":
            count_write(statement, gateway_harness.update_state.release, gateway_harness.score_count)

    with UpdateHarness(state, site, key) as gateway_harness:
        gateway_harness.database._connection.set_trace_callback(trace_statement)
        sys.addaudithook(audit_file_event)
        gateway_harness.install_release(signed)
        gateway_harness.feed_readings(readings)


def crash_during_inference(state, site, key, readings):
    """Kill this process when a graph runs, as if onnxruntime had crashed or run out of memory."""
    with UpdateHarness(state, site, key) as gateway_harness:
        Graph.__call__ = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        gateway_harness.feed_readings(readings)
        gateway_harness.run_until_idle()
