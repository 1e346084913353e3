"""No message blocks a session's queue, and a lost session is reported."""

import json
from contextlib import closing

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edge_runtime.mqtt.endpoint import parse_endpoint
from edge_runtime.mqtt.link import Link
from edge_runtime.times import HOUR, format_duration
from tests.support.broker import PERSISTENT_SETTINGS, Peer, wait_until
from tests.support.broker_emulator import CONNACK, BrokerEmulator, Session
from tests.support.gateway import as_messages, generate_scans, run_edge_command


def receive_payloads(link, count):
    messages = []
    assert link.wait_until(lambda: messages.extend(link.pop_messages()) or len(messages) >= count, 30)
    return [message.payload for message in messages]


@pytest.mark.parametrize(
    ("name", "value"),
    [("UserProperty", ("note", "\ufeffa")), ("ContentType", "\ufeff"), ("UserProperty", [("a", "b")] * 200)],
)
def test_no_property_of_a_message_blocks_those_behind_it(mosquitto, name, value):
    broker, properties = mosquitto(), Properties(PacketTypes.PUBLISH)
    setattr(properties, name, value)
    with closing(Link(parse_endpoint(broker.url), "gateway", ["in"])) as link:
        link.wait_until_connected()
        sender = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        sender.connect("127.0.0.1", broker.port)
        sender.publish("in", b"first", 1, properties=properties)
        last_message = sender.publish("in", b"second", 1)
        wait_until(lambda: sender.loop(0.1) or last_message.is_published())
        sender.disconnect()
        assert receive_payloads(link, 2) == [b"first", b"second"]
        assert link.connection_number == 1


def test_a_failing_handler_of_a_retained_message_blocks_nothing(mosquitto):
    broker = mosquitto()
    with Peer(broker.port) as sender, closing(Link(parse_endpoint(broker.url), "gateway", ["in"])) as link:
        sender.publish_messages([("release/1", b"not a number")], retain=True)
        link.subscribe_retained("release/", lambda _, payload: int(payload), ["release/1"])
        link.wait_until_connected()
        sender.publish_messages([("in", b"reading")])
        assert receive_payloads(link, 1) == [b"reading"]
        assert link.connection_number == 1


class ExpiresAfterAnHour(Session):
    """Adds the property Session Expiry Interval (17) of 3,600 seconds to the CONNACK."""

    def filter_broker_packet(self, packet):
        if packet.kind != CONNACK:
            return packet.raw
        properties = packet.body[3:] + bytes([17]) + (3600).to_bytes(4)
        return bytes([CONNACK << 4, len(properties) + 3, *packet.body[:2], len(properties)]) + properties


def test_a_session_expiry_that_the_broker_announces_is_a_limitation(mosquitto):
    with (
        BrokerEmulator(mosquitto().port, ExpiresAfterAnHour) as proxy,
        closing(Link(parse_endpoint(proxy.url), "gateway")) as link,
    ):
        link.wait_until_connected()
        (limitation,) = link.broker_limitations
        assert "discards the session" in limitation and format_duration(HOUR) in limitation


def test_a_lost_session_is_told_with_its_period_until_it_is_acknowledged(mosquitto, start_gateway):
    broker = mosquitto(PERSISTENT_SETTINGS)
    gateway = start_gateway("--broker", broker.url)

    def list_session_alerts():
        alerts = json.loads(run_edge_command("alerts", "--json", "--state", gateway.state).stdout)
        return [alert for alert in alerts if alert["cause"] == "lost_session"]

    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages(generate_scans(2)))
    gateway.wait_until_scored(4)
    gateway.stop()
    gateway.start()
    assert not list_session_alerts()
    broker.kill(delete_database=True)
    broker.start()
    (alert,) = wait_until(list_session_alerts)
    assert alert["level"] == "watch" and "readings sent from 20" in alert["reason"]
    run_edge_command("acknowledge", alert["id"], "--by", "duty", "--state", gateway.state)
    wait_until(lambda: not list_session_alerts())
