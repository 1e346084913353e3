"""A new or worse condition reaches a route, regardless of operator actions and clock errors."""

import re
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from edge_runtime import clock
from edge_runtime.alerts.alert import AlertError
from edge_runtime.readings import Reading
from edge_runtime.times import DAY, HOUR, MINUTE, YEAR
from tests.support.alerting import NOW, SITE, build_route_toml, run_webhook_server
from tests.support.gateway_harness import GatewayHarness

LIMITS = {"P1": 50, "level": 240}
CHANNELS = st.sampled_from(sorted(LIMITS))
TIMESTAMP_OFFSETS = [0, 0, 0, -3 * DAY, 9 * HOUR, 20 * HOUR, 40 * HOUR, 300 * DAY, "repeated", "1970"]


class ReferenceChannel:
    """The reference model of one channel. It tracks the values that were sent, and has no alert state."""

    def __init__(self):
        self.sent = set()
        self.last_timestamp = NOW
        self.max_excess = 0  # over all readings sent
        self.normal_count = 0  # consecutive correctly timestamped readings within the limit
        self.last_excess = None  # None unless the last reading was correctly timestamped

    def must_notify(self, excess, has_correct_timestamp):
        return excess > 0 and (
            excess > 2 * self.max_excess or (has_correct_timestamp and self.normal_count >= 3)
        )


class GatewayStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack, self.time, self.clock_error = ExitStack(), NOW, 0
        state_directory = tempfile.mkdtemp()
        self.stack.callback(shutil.rmtree, state_directory)
        self.stack.enter_context(
            mock.patch.object(clock, "get_system_time", lambda: self.time + self.clock_error)
        )
        self.site = SITE + build_route_toml("duty", self.url, level="alarm", kinds=["behaviour"])
        self.gateway_harness = self.stack.enter_context(
            GatewayHarness(Path(state_directory), self.site, routes=True)
        )
        self.channels = {name: ReferenceChannel() for name in LIMITS}
        self.was_clock_correct = True

    def teardown(self):
        self.stack.close()

    def was_announced(self, name):
        return any(
            re.search(rf"^ALARM (\(now \w+\) )?{name} at", message.body, re.M)
            for message in self.gateway_harness.pop_notifications()
        )

    @rule(
        name=CHANNELS,
        stamp=st.sampled_from(TIMESTAMP_OFFSETS),
        excess=st.sampled_from([-5, -5, 1, 3, 9, 27, "more"]),
    )
    def send_reading(self, name, stamp, excess):
        channel = self.channels[name]
        self.time += 2 * HOUR + MINUTE
        excess = 3 * channel.max_excess + 1 if excess == "more" else excess
        time = {"repeated": channel.last_timestamp, "1970": HOUR}.get(stamp) or self.time + stamp
        if (time, excess) in channel.sent:
            return
        self.gateway_harness.pop_notifications()
        self.gateway_harness.ingest_readings([Reading(name, time, LIMITS[name] + excess)])
        announced, has_correct_timestamp = self.was_announced(name), stamp == 0 and self.was_clock_correct
        if channel.must_notify(excess, has_correct_timestamp):
            assert announced
        if has_correct_timestamp and excess > 0:
            assert self.gateway_harness.open_alerts["behaviour", name].active
            if excess == channel.last_excess:
                assert not announced
        channel.sent.add((time, excess))
        channel.last_timestamp, channel.max_excess = time, max(channel.max_excess, excess)
        channel.last_excess = excess if has_correct_timestamp else None
        # A reading with a future timestamp falls among later readings, and extends the alarm when its time is
        # reached.
        has_pending_excess = any(
            sent_time >= self.time - 3 * HOUR and sent_excess > 0 for sent_time, sent_excess in channel.sent
        )
        channel.normal_count = (
            channel.normal_count + 1 if has_correct_timestamp and excess < 0 and not has_pending_excess else 0
        )

    @rule(name=CHANNELS)
    def send_normal_readings(self, name):
        for _ in range(4):
            self.send_reading(name, 0, -5)

    @rule(name=CHANNELS, verb=st.sampled_from(["acknowledge", "shelve", "suspend", "resume"]))
    def apply_action(self, name, verb):
        if alert := self.gateway_harness.open_alerts.get(("behaviour", name)):
            with suppress(AlertError):
                self.gateway_harness.execute_request(
                    "act",
                    verb=verb,
                    ids=[alert.id],
                    by="duty",
                    note="why",
                    duration=30 * DAY,
                    seen={alert.id: alert.revision},
                )

    @rule(error=st.sampled_from([0, 0, -3 * HOUR, -90 * DAY, -NOW, 2 * DAY, 5 * YEAR]))
    def set_clock_error(self, error):
        self.clock_error = error
        self.was_clock_correct &= error == 0

    @rule()
    def kill_gateway(self):
        self.gateway_harness.restart_gateway()

    @rule(edit=st.sampled_from(["", '[channels.P4]\nrole = "point"\n', "[alerts]\nrepeat_after = '1h'\n"]))
    def reload_site(self, edit):
        with self.gateway_harness.gateway.transaction():
            self.gateway_harness.gateway.flush_scoring()
        self.gateway_harness.restart_gateway(
            self.site.replace("[[alerts.routes]]", edit + "[[alerts.routes]]")
        )


def test_every_new_or_worse_condition_reaches_a_route():
    with run_webhook_server() as hook:
        GatewayStateMachine.url = hook.url
        case = GatewayStateMachine.TestCase
        case.settings = settings(max_examples=40, stateful_step_count=25, derandomize=True, deadline=None)
        case().runTest()
