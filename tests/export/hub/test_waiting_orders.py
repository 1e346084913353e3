"""Orders and releases for a gateway that is away."""

from contextlib import ExitStack
from types import SimpleNamespace

import msgspec
import pytest

from edge_runtime.actions.definitions.cancellation import CancelRequest
from edge_runtime.actions.registry import decode_request, execute_request
from edge_runtime.clock import get_system_time
from edge_runtime.errors import DamsightError
from edge_runtime.gateway.orders import OrderExecutor
from edge_runtime.protocol.orders import EditableSettings, build_order_topic
from edge_runtime.protocol.release import Report, UpdateStatus, compute_envelope_id, shorten_hex
from edge_runtime.readings import Reading
from edge_runtime.times import DAY, HOUR, MINUTE
from export.hub.orders import dismiss_refused_order, read_waiting_orders
from export.release.site_changes import build_edits
from export.release.waiting_orders import apply_waiting_edits, sign_request
from tests.support.gateway import START
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import PLAIN_SITE, HubHarness, advance_hub_clock, build_heartbeat, drain_outbox
from tests.support.releases import SigningKey, run_damsight

LIMIT_KEY = ("channels", "P1", "limits", "high")
SETTINGS = EditableSettings(1, [(("channels", "P1", "role"), '"point"'), (LIMIT_KEY, "100")], [])


class OrderHarness:
    """A hub that tracks orders, and a gateway that executes them only when `deliver_orders` is called."""

    def __init__(self, directory, stack):
        self.key, self.hub = SigningKey(directory / "key"), stack.enter_context(HubHarness(directory / "hub"))
        self.gateway = stack.enter_context(GatewayHarness(directory, PLAIN_SITE))
        self.send_heartbeat(running=False)

    def send_heartbeat(self, **fields):
        operators = [shorten_hex(self.key.public_key)]
        self.hub.ingest_messages(
            [build_heartbeat("alto", **{"operators": operators, "order_format": 2} | fields)]
        )

    def get_status(self):
        return self.hub.hub.intake.contacts["alto"].status

    def list_waiting_orders(self):
        return read_waiting_orders(self.hub.database, "alto", self.get_status())

    def send_order(self, name, **arguments):
        request = decode_request(name, {"by": "duty", "note": "why"} | arguments)
        envelope = sign_request(self.key, "alto", request, self.get_status(), self.list_waiting_orders())
        self.hub.ingest_messages([(build_order_topic("alto", compute_envelope_id(envelope)), envelope)])
        return envelope

    def deliver_orders(self, *envelopes):
        executor = OrderExecutor(
            SimpleNamespace(worker=self.gateway.gateway), [self.key.public_key], execute_request
        )
        for envelope in envelopes:
            executor.execute_order(self.gateway.gateway, envelope)
        self.hub.ingest_messages(drain_outbox(self.gateway))

    def ingest_value(self, hour, value):
        self.gateway.ingest_readings([Reading("P1", START + hour * HOUR, value)])
        self.gateway.run_until_idle()

    def read_order_remarks(self):
        return [
            text
            for text in self.hub.read_fleet_rows()["alto"].remarks
            if "order" in text or "waiting" in text
        ]


@pytest.fixture
def harness(tmp_path):
    with ExitStack() as stack:
        yield OrderHarness(tmp_path, stack)


def test_a_second_change_of_a_limit_builds_on_the_waiting_one(harness):
    for value in (4100, 410):
        settings = apply_waiting_edits(SETTINGS, harness.list_waiting_orders())
        harness.send_order("configure", edits=build_edits(settings, [f"channels.P1.limits.high = {value}"]))
    assert harness.read_order_remarks() == [
        "order waiting: change channels.P1.limits.high: 100 -> 4100",
        "order waiting: change channels.P1.limits.high: 4100 -> 410",
    ]
    with pytest.raises(DamsightError, match=r"4100 -> 410.* builds on it"):
        harness.send_order("cancel", order=harness.list_waiting_orders()[0].id)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("channels.P1.limits.hihg = 1", "unknown key `hihg`"),
        ("channels.P11.limits.high = 1", "check the channel's name"),
        ("channels.P1.limits.high.x = 1", "high is a value"),
        ("alerts.routes.duty.levle = 'alarm'", "unknown key `levle`"),
    ],
)
def test_a_misspelt_key_is_refused_before_it_is_sent(line, message):
    with pytest.raises(DamsightError, match=message):
        build_edits(SETTINGS, [line])


def test_a_second_correction_builds_on_the_waiting_one(harness):
    harness.ingest_value(0, 50.0)
    fields = {"channel": "P1", "time": START, "seen": 50.0}
    harness.deliver_orders(*[harness.send_order("correct", value=value, **fields) for value in (510.0, 51.0)])
    assert harness.gateway.store.archive.get_series("P1").values.tolist() == [51.0]
    assert not harness.read_order_remarks()


@pytest.mark.parametrize(("later_value", "state"), [(101.0, "shelved"), (500.0, "unacknowledged")])
def test_a_shelving_that_builds_on_an_acknowledgement_mutes_nothing_unseen(harness, later_value, state):
    harness.ingest_value(0, 101.0)
    [alert] = [alert for alert in harness.gateway.open_alerts.values() if alert.condition.channel == "P1"]
    fields = {"ids": [alert.id], "seen": {alert.id: alert.revision}}
    envelopes = [
        harness.send_order("act", verb=verb, duration=HOUR, **fields) for verb in ("acknowledge", "shelve")
    ]
    harness.ingest_value(1, later_value)  # a rise also advances the revision by one
    harness.deliver_orders(*envelopes)
    assert harness.gateway.open_alerts[alert.key].state == state


@pytest.mark.parametrize("is_late", [False, True])
def test_a_cancelled_order_is_not_executed_or_else_people_are_told(harness, is_late):
    order = harness.send_order("enter", channel="P1", time=START, value=5.0)
    cancellation = harness.send_order("cancel", order=(order_id := compute_envelope_id(order)))
    assert (build_order_topic("alto", order_id), b"") in harness.hub.pop_sent_messages()
    assert [type(entry.request) for entry in harness.list_waiting_orders()] == [CancelRequest]
    harness.deliver_orders(*([order, cancellation] if is_late else [cancellation, order]))
    assert len(harness.gateway.store.archive.get_series("P1")) == is_late
    assert ["too late" in text for text in harness.read_order_remarks()] == [True] * is_late


def test_a_refused_or_expired_order_is_listed_with_its_values_until_it_is_seen(harness):
    harness.ingest_value(0, 50.0)
    readings = [{"channel": name, "time": START, "value": 51.5} for name in ("P1", "P2")]
    harness.deliver_orders(round_order := harness.send_order("round", readings=readings))
    assert harness.gateway.store.archive.get_series("P2").values.tolist() == [51.5]
    harness.send_order("withdraw", channel="P2", time=START)
    with advance_hub_clock(15 * DAY):
        harness.send_heartbeat()
    harness.hub.restart_hub()
    first, second = run_damsight("orders", "alto", "--state", harness.hub.state).splitlines()
    assert (
        "REFUSED" in first
        and "Not stored: P1 = 51.5" in first
        and "withdraw P2" in second
        and "expired" in second
    )
    with harness.hub.hub.transaction():
        replica = harness.hub.hub.intake.get_replica("alto")
        dismiss_refused_order(replica, compute_envelope_id(round_order), "ana", get_system_time())
    assert [text[:26] for text in harness.read_order_remarks()] == ["REFUSED order: withdraw P2"]
    assert ("refusal seen", "ana") in [(entry.event, entry.by) for entry in harness.hub.read_log()]


def test_a_gateway_of_version_0_2_gets_no_field_that_it_would_refuse(harness):
    harness.send_heartbeat(order_format=1)
    fields = {"ids": ["a"], "seen": {"a": 1}, "seen_readings": {"a": {"measured": 1.0}}}
    for verb in ("acknowledge", "suspend"):
        arguments = msgspec.json.decode(harness.send_order("act", verb=verb, **fields))["statement"][
            "arguments"
        ]
        assert arguments == {"note": "why", "verb": verb, "ids": ["a"], "seen": {"a": 1}}


def test_a_waiting_release_is_shown_and_republished_until_the_gateway_has_it(harness):
    hub, signed = harness.hub, harness.key.sign_release("alto", bytes(range(256)) * 10, part_size=1024)
    *parts, envelope = signed.to_messages()
    hub.ingest_messages([envelope])
    assert list(hub.hub.intake.releases.iter_missing_part_topics("alto")) == [topic for topic, _ in parts]
    with hub.hub.transaction():
        for part in parts:
            hub.hub.intake.releases.store_part(*part)
    hub.restart_hub()
    assert harness.read_order_remarks() == [
        f"waiting: the release of the model {signed.statement.sha256[:12]}"
    ]

    def pop_release_messages(**fields):
        with advance_hub_clock(MINUTE):
            harness.send_heartbeat(**fields)
        return [message for message in hub.pop_sent_messages() if "/release/" in message[0]]

    assert pop_release_messages(running=False) == []
    assert pop_release_messages() == [*parts, envelope]
    assert pop_release_messages(updates=UpdateStatus(release=Report(signed.id, "activated"))) == []
    hub.ingest_messages([envelope], retained=True)
    assert not harness.read_order_remarks()
