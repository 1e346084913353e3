"""The outbox and links against a real Mosquitto: with limits, over faulty connections, and emulating other brokers."""

import json
import time
from contextlib import ExitStack, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.actions.definitions.readings import EnterRequest
from edge_runtime.mqtt import send_window
from edge_runtime.mqtt.endpoint import LinkError, parse_endpoint
from edge_runtime.mqtt.link import Link, poll_links
from edge_runtime.mqtt.reconnection import ReconnectionPolicy
from edge_runtime.protocol import messages
from edge_runtime.protocol.release import shorten_hex
from edge_runtime.readings import Reading
from edge_runtime.service.batches import BatchMessage
from edge_runtime.service.connections import Connections
from edge_runtime.store.database import Database
from edge_runtime.store.outbox import BROKER, UPLINK, Outbox, Priority
from edge_runtime.store.store import DATABASE_FILENAME
from export.release.delivery import Delivery
from export.release.sending import OrderSender as OrderSender
from tests.support import broker_emulator
from tests.support.broker import Peer, wait_until
from tests.support.broker_emulator import BrokerEmulator
from tests.support.decoding import build_source_toml
from tests.support.gateway import SITE, START, run_edge_command
from tests.support.releases import SigningKey, run_damsight

READINGS = [Reading("a piezometer with a long name " * 4, START + n, n / 7) for n in range(500)]
ALERT = "damsight/alto/alerts/1"


class OutboxHarness:
    """The links and the outbox of a service, with an alert and two batches of 40 kB to send."""

    def __init__(self, state_directory, url):
        state_directory.mkdir(exist_ok=True)
        self.connections = Connections("alto", {BROKER: parse_endpoint(url)})
        self.connections.load_client_id(state_directory)
        self.link, self.database = (
            self.connections.broker,
            Database(state_directory / DATABASE_FILENAME, write=True),
        )
        self.database.execute("PRAGMA synchronous = OFF")
        self.outbox = Outbox(self.database)
        self.connections.attach_outbox(self.outbox)
        self.outbox.enqueue_message([UPLINK], Priority.ALERT, ALERT, b"{}", retain=True)
        for payload in messages.encode_readings(READINGS, "mqtt"):
            self.outbox.enqueue_message([UPLINK], Priority.DATA, "damsight/alto/readings", payload)

    def run_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.connections.get_problems()
            self.connections.send_pending()
            self.connections.poll_sockets(0.02)
            self.connections.remove_delivered()

    def deliver_messages(self, remaining_count=0):
        self.run_until(lambda: self.outbox.count_pending().get(UPLINK, 0) == remaining_count)

    def close(self):
        self.connections.close()
        self.database.close()


@pytest.fixture
def sender(tmp_path):
    with ExitStack() as stack:
        yield lambda url, name="state": stack.enter_context(closing(OutboxHarness(tmp_path / name, url)))


def assert_all_arrive(hub):
    def get_received_readings():
        batches = [payload for topic, payload in list(hub.messages) if topic.endswith("readings")]
        return {row for batch in batches for row in messages.decode_readings(batch)[0]}

    wait_until(lambda: get_received_readings() == set(READINGS), "the readings", 20)
    assert hub.get_json_payloads(ALERT)


@pytest.mark.parametrize(
    ("limit", "note"),
    [
        ("retain_available false", "retains no messages"),
        ("max_qos 0", "QoS 0 only"),
        ("max_packet_size 10000", ""),
        ("max_inflight_messages 1", ""),
    ],
)
def test_a_brokers_limits_are_obeyed_on_one_connection(mosquitto, sender, limit, note):
    broker = mosquitto(limit)
    with Peer(broker.port, "#") as hub:
        (gateway := sender(broker.url)).deliver_messages()
        assert_all_arrive(hub)
    assert (gateway.link.connection_number, gateway.connections.get_problems()) == (1, {})
    notes = gateway.connections.get_broker_limitations()
    assert note in notes[BROKER] if note else not notes


@pytest.mark.parametrize(
    ("limit", "version"),
    [("max_packet_size", "5"), ("max_packet_size", "3.1.1"), ("message_size_limit", "5")],
)
def test_a_message_that_is_too_large_is_kept_and_reported_and_blocks_nothing(
    mosquitto, sender, limit, version
):
    broker = mosquitto(f"{limit} 10000")
    with Peer(broker.port, "#") as hub:
        gateway = sender(f"{broker.url}?mqtt={version}")
        gateway.outbox.enqueue_message([UPLINK], Priority.HEARTBEAT, "damsight/alto/site", b" " * 20_000)
        gateway.deliver_messages(remaining_count=1)
        gateway.run_until(lambda: "kept" in gateway.connections.get_problems()[BROKER])
        assert_all_arrive(hub)
    assert (
        "damsight/alto/site, so they are kept: it has 20,028 bytes"
        in gateway.connections.get_problems()[BROKER]
    )


def test_releases_are_refused_by_a_broker_that_retains_nothing(mosquitto):
    with pytest.raises(LinkError, match="retains no messages"):
        Delivery(parse_endpoint(mosquitto("retain_available false").url), ["alto"])


def test_connections_that_end_at_once_are_spaced_out_and_stay_reported(mosquitto, sender):
    gateway = sender(mosquitto("retain_available false").url + "?mqtt=3.1.1")
    started = time.monotonic()
    gateway.run_until(lambda: gateway.link.connection_number == 5)
    assert time.monotonic() - started >= 0.1 + 0.2 + 0.4 + 0.8
    assert list(gateway.connections.get_problems()) == [BROKER]
    assert gateway.outbox.count_pending() == {UPLINK: 3}


def test_the_brokers_reason_for_a_disconnect_is_reported(mosquitto):
    class QuotaExceededSession(broker_emulator.Session):
        def filter_broker_packet(self, packet):
            return packet.raw + b"\xe0\x09\x97\x07\x1f\x00\x04full"

    with (
        BrokerEmulator(mosquitto().port, QuotaExceededSession) as proxy,
        closing(Link(parse_endpoint(proxy.url), "test")) as link,
    ):
        assert link.wait_until(lambda: link.connection_number and link.error_message, 60)
        assert link.error_message == "it ended the connection: Quota exceeded ('full')"


@pytest.mark.parametrize("cuts", [1, 2, 3, 4, 5])
def test_cut_handshakes_cause_no_fall_back_so_a_denied_alarm_is_kept(mosquitto, sender, tmp_path, cuts):
    (tmp_path / "acl").write_text("topic readwrite damsight/baixo/#\n")
    broker = mosquitto(f"acl_file {tmp_path}/acl")

    def create_session(*sockets):
        return (broker_emulator.DropsHandshake if len(proxy.sessions) < cuts else broker_emulator.Session)(
            *sockets
        )

    with BrokerEmulator(broker.port, create_session) as proxy:
        gateway = sender(proxy.url)
        gateway.run_until(lambda: "Not authorized" in str(gateway.connections.get_problems()))
        assert proxy.sessions[-1].version == 5
    assert (gateway.outbox.count_pending(), gateway.connections.get_broker_limitations()) == ({UPLINK: 3}, {})


def test_no_fallback_on_silence_after_broker_has_accepted_version_5(mosquitto):
    with BrokerEmulator(mosquitto().port) as proxy, closing(Link(parse_endpoint(proxy.url), "test")) as link:
        link.wait_until_connected(60)
        proxy.kind = broker_emulator.ThingsStack
        proxy.drop_connections()
        assert link.wait_until(lambda: len(proxy.sessions) > 4, 60)
        assert {session.version for session in proxy.sessions[:4]} == {5}


@pytest.mark.parametrize("kind", [broker_emulator.RefusesVersion5, broker_emulator.ThingsStack])
def test_a_real_refusal_of_version_5_is_followed_and_shown_until_it_ends(mosquitto, sender, kind):
    with BrokerEmulator(mosquitto().port, kind) as proxy:
        (gateway := sender(proxy.url)).deliver_messages()
        assert "refuses MQTT 5" in gateway.connections.get_broker_limitations()[BROKER]
        proxy.kind = broker_emulator.Session
        proxy.drop_connections()
        gateway.run_until(lambda: gateway.link.connection_number == 2)
        assert gateway.connections.get_broker_limitations() == {}


def test_batches_are_split_when_transmission_would_exceed_keepalive(mosquitto, sender, monkeypatch):
    # The bandwidth is 40 times 4 kbit/s, and the time constants are divided by 40.
    monkeypatch.setattr(send_window, "_TARGET_DELAY_SECONDS", send_window._TARGET_DELAY_SECONDS / 40)
    broker, rate = mosquitto(), 40 * 500
    with (
        Peer(broker.port, "#") as hub,
        BrokerEmulator(broker.port, broker_emulator.create_throttled_session(rate)) as proxy,
    ):
        gateway = sender(proxy.url)
        gateway.run_until(lambda: len(hub.messages) > 10)
        proxy.drop_connections()  # acknowledged parts are not sent again
        gateway.deliver_messages()
        assert_all_arrive(hub)
    sizes = [len(payload) for _, payload in hub.messages]
    assert max(sizes) / rate < send_window.KEEPALIVE_SECONDS / 40 / 2
    assert sum(sizes) < 1.15 * sum(map(len, messages.encode_readings(READINGS, "mqtt")))


def test_keepalive_grows_for_a_message_that_cannot_be_split():
    window, keepalives = send_window.SendWindow(), []
    for waited in (45, 90, 0):
        window.record_publish(1, 0, 60_000, now=0)
        window.record_disconnection(now=waited)
        window.clear_in_flight()
        keepalives.append(window.keepalive)
    assert keepalives == [60, 120, 30]


@given(st.lists(st.text(max_size=40), min_size=1, max_size=30), st.integers(0, 400))
def test_the_parts_of_a_batch_fit_and_hold_all_its_rows_in_order(names, size):
    readings = [Reading(name, index, 1.5) for index, name in enumerate(names)]
    batch, first, rows = (
        BatchMessage.from_message("damsight/a/readings", next(messages.encode_readings(readings, "me"))),
        0,
        [],
    )
    while first < len(readings):
        payload, first = batch.encode_part(first, size)
        part, origin = messages.decode_readings(payload)
        assert origin == "me" and (len(payload) <= size or len(part) == 1)
        rows += part
    assert rows == readings


def test_the_things_stack_configuration_reports_no_problems(mosquitto, start_gateway):
    paths = 'time = "received_at"\nvalues = "uplink_message.decoded_payload"\nchannels = { P1 = "p" }'
    uplink = {
        "received_at": "2024-06-01T11:00:00.014773143Z",
        "uplink_message": {"decoded_payload": {"p": 4}},
    }
    broker = mosquitto()
    with BrokerEmulator(broker.port, broker_emulator.ThingsStack) as proxy, Peer(broker.port) as device:
        gateway = start_gateway(
            "--broker", proxy.url, site=SITE + build_source_toml("v3/+/devices/pz-1/up", "json", paths)
        )
        device.publish_messages([("v3/dam@ttn/devices/pz-1/up", json.dumps(uplink))], qos=0)
        assert gateway.wait_until_scored(1).problems == {}
        checked = run_edge_command("check", gateway.site_file, "--broker", proxy.url, "--seconds", 0).stdout
        assert "note    it refuses the topics under damsight/" in checked
        # Without a source, nothing could ever arrive.
        with (
            closing(Link(parse_endpoint(proxy.url), "test", ["damsight/alto/in/#"])) as link,
            pytest.raises(LinkError, match="refuses the subscription to damsight/alto/in/#"),
        ):
            link.wait_until_connected(0)


def test_on_aws_an_offline_gateway_receives_many_sources_and_every_revocation(
    mosquitto, start_gateway, tmp_path
):
    broker, (first, second, third) = mosquitto(), (SigningKey(tmp_path / name) for name in "abc")
    with BrokerEmulator(broker.port, broker_emulator.AwsIot) as proxy, Peer(broker.port) as logger:
        for signer, others in ((first, [second]), (second, [third]), (third, []), (third, [first])):
            with closing(Delivery(parse_endpoint(proxy.url), ["alto"])) as delivery:
                delivery.send_statement(
                    signed := signer.sign_key_list("alto", [key.public_key for key in others])
                )
                if others == [first]:
                    delivery.withdraw_statement(signed)
        sources = "".join(build_source_toml(f"plc/{n}", "number", 'channel = "P1"') for n in range(20))
        gateway = start_gateway("--broker", proxy.url, "--trust", first.public_file, site=SITE + sources)
        logger.publish_messages([("plc/19", b"1.5")])
        status = gateway.wait_for_status(
            lambda status: status.stored and status.updates.keys == (shorten_hex(third.public_key),)
        )
        assert (status.problems, status.updates.refusal) == ({}, None)


def test_gateways_with_separate_state_directories_both_receive_readings(mosquitto, sender):
    broker = mosquitto()
    live, spare = (sender(broker.url, name).link for name in ("live", "spare"))
    for link in (live, spare):
        link.set_subscriptions(["in"])
        link.wait_until_connected(60)
    with Peer(broker.port) as logger:
        logger.publish_messages([("in", b"1")])
    for link in (live, spare):
        assert link.wait_until(link.pop_messages, 60) and link.connection_number == 1
    assert sender(broker.url, "live").link.client_id == live.client_id != spare.client_id


def test_existing_state_directory_keeps_its_session_and_queued_messages(mosquitto, sender, tmp_path):
    broker = mosquitto()
    with Peer(broker.port, "in", client_id="damsight-alto"):
        (tmp_path / "state").mkdir()
        Database(tmp_path / "state" / DATABASE_FILENAME, write=True).close()
    with Peer(broker.port) as logger:
        logger.publish_messages([("in", b"while away")])
    link = sender(broker.url).link
    assert link.wait_until(link.pop_messages, 60)
    assert (tmp_path / "state" / "client-id").read_text() == "damsight-alto\n"


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_a_session_that_keeps_being_taken_over_is_a_problem_on_both_sides(mosquitto, sender, version):
    url = f"{mosquitto().url}?mqtt={version}"
    clients = [sender(url).connections, sender(url).connections]
    wait_until(
        lambda: (
            poll_links([client.broker for client in clients], 0)
            or all("session" in client.get_problems() for client in clients)
        ),
        "the problem",
    )
    assert clients[0].broker.client_id in clients[0].get_problems()["session"]


def test_outages_are_not_takeovers_and_takeover_detection_expires():
    outages, takeovers = ReconnectionPolicy(local=False), ReconnectionPolicy(local=False)
    for now in range(0, 200, 20):
        for policy in (outages, takeovers):
            policy.record_disconnection(now, is_possible_takeover=True)
        outages.record_disconnection(now + 1)
        for policy in (outages, takeovers):
            policy.record_connection(now + 2)
    assert [outages.is_contested(190), takeovers.is_contested(190), takeovers.is_contested(300)] == [0, 1, 0]


def test_on_aws_an_offline_gateway_receives_its_orders_without_a_hub(mosquitto, start_gateway, tmp_path):
    broker, key = mosquitto(), SigningKey(tmp_path / "key")
    with BrokerEmulator(broker.port, broker_emulator.AwsIot) as proxy:
        with closing(OrderSender(parse_endpoint(proxy.url), key, "alto")) as sender:
            for number in range(9):
                sender.send_order(EnterRequest(by="duty", channel="P1", value=1.0, time=START + number))
        route = "--key", key.file, "--broker", proxy.url, "--by", "duty", "--no-wait"
        run_damsight("enter", "alto", "P2", "2", *route)
        gateway = start_gateway("--broker", proxy.url, "--operator", key.public_file)
        assert not gateway.wait_for_status(lambda status: status.stored == 10, timeout_seconds=30).problems
