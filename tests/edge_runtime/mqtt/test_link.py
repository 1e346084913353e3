"""Links to a real Mosquitto: TLS, passwords, denials and persistent sessions."""

import subprocess
from contextlib import closing
from itertools import product

import pytest
import trustme
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edge_runtime.mqtt.endpoint import LinkError, parse_endpoint
from edge_runtime.mqtt.flow_control import FlowControlledSender
from edge_runtime.mqtt.link import Link
from tests.support.broker import Peer, wait_until
from tests.support.gateway import SITE, as_messages, generate_scans, run_edge_command
from tests.support.proxy import Proxy


@pytest.fixture
def tls_broker(mosquitto, tmp_path):
    """A broker that requires a client certificate and a password, whose files are in `tmp_path`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, hostname in (("broker", "127.0.0.1"), ("alto", "alto.example")):
        authority.issue_cert(hostname).private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    (tmp_path / "password").write_text("hunter2\n")
    (tmp_path / "wrong").write_text("hunter3\n")
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "users", "alto", "hunter2"], check=True)
    return mosquitto(
        f"cafile {tmp_path}/ca.pem\ncertfile {tmp_path}/broker.pem\nkeyfile {tmp_path}/broker.pem\n"
        f"require_certificate true\nallow_anonymous false\npassword_file {tmp_path}/users"
    )


def test_a_gateway_works_through_tls_and_shows_its_password_nowhere(
    tls_broker, start_gateway, tmp_path, monkeypatch
):
    settings = {"username": "alto", "password_file": "password", "ca_file": "ca.pem", "cert_file": "alto.pem"}
    url = f"mqtts://127.0.0.1:{tls_broker.port}"
    table = "".join(f'{key} = "{value}"\n' for key, value in (settings | {"url": url}).items())
    gateway = start_gateway(site=f"{SITE}[gateway.broker]\n{table}")
    monkeypatch.chdir(tmp_path)
    sender = FlowControlledSender(
        parse_endpoint(url + "?" + "&".join(map("=".join, settings.items()))), "alto"
    )
    with closing(sender.link):
        assert sender.find_gateway(60)
        assert sum(sender.send_messages(as_messages(generate_scans(500)))) == 1500
    assert gateway.get_status().stored == 1500
    gateway.wait_until_scored(1000)
    output = gateway.log + run_edge_command("status", "--state", gateway.state, "--json").stdout
    gateway.stop()
    assert "hunter2" not in output
    assert not any(b"hunter2" in path.read_bytes() for path in gateway.state.iterdir())


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("127.0.0.1:{}?cert_file=alto.pem&password_file=password", "certificate verify failed"),
        ("localhost:{}?ca_file=ca.pem&cert_file=alto.pem&password_file=password", "Hostname mismatch"),
        ("127.0.0.1:{}?ca_file=ca.pem&cert_file=alto.pem&password_file=wrong", "Not authorized"),
        ("127.0.0.1:{}?ca_file=ca.pem&password_file=password", "client certificate"),
    ],
)
def test_tls_and_login_failures_report_their_cause(tls_broker, tmp_path, monkeypatch, address, cause):
    monkeypatch.chdir(tmp_path)
    with closing(Link(parse_endpoint("mqtts://alto@" + address.format(tls_broker.port)), "test")) as link:
        assert link.wait_until(lambda: cause in link.error_message, 30), link.error_message
        with pytest.raises(LinkError, match="cannot use the broker"):
            link.wait_until_connected(0)


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_persistent_session_queues_and_stale_acknowledgements_are_dropped(mosquitto, version):
    broker = mosquitto()
    with (
        Proxy(broker.port) as proxy,
        Peer(broker.port) as logger,
        closing(Link(parse_endpoint(f"{proxy.url}?mqtt={version}"), "test", ["t"])) as link,
    ):
        link.wait_until_connected(60)
        link.close()
        logger.publish_messages([("t", b"while away")])
        for connection in (2, 3, 4):
            messages = []
            assert link.wait_until(lambda: messages.extend(link.pop_messages()) or messages, 60)  # noqa: B023
            assert [message.payload for message in messages] == [b"while away"]
            proxy.drop_connections()
            assert link.wait_until(lambda: link.connection_number > connection, 60)  # noqa: B023
            link.acknowledge_messages(messages)
            link.close()
            link.pop_messages()


def test_what_the_broker_denies_stays_in_the_outbox_and_is_reported(mosquitto, start_gateway, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite damsight/baixo/#\n")
    broker, centre = mosquitto(), mosquitto(f"acl_file {tmp_path}/acl")
    gateway = start_gateway("--broker", broker.url, "--uplink", centre.url + "?mqtt=5")
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages(generate_scans(10)))
    gateway.wait_until_scored(20)
    gateway.wait_for_status(lambda status: "Not authorized" in status.problems.get("uplink", ""))
    gateway.stop()
    (tmp_path / "acl").write_text("topic readwrite damsight/alto/#\n")
    centre.stop()
    centre.start()
    with Peer(centre.port, "damsight/alto/scores") as hub:
        gateway.start()
        wait_until(lambda: sum(len(batch["scores"]) for batch in hub.get_json_payloads("scores")) == 20)


def test_retained_topics_arrive_on_request_despite_a_full_window(mosquitto):
    broker, received = mosquitto(), []
    link = Link(parse_endpoint(broker.url + "?mqtt=3.1.1"), "follower", ["in"])

    def subscribe_to_topics(topics, refresh_topics=()):
        link.subscribe_retained("news/", lambda *message: received.append(message), topics, refresh_topics)

    with Peer(broker.port) as peer, closing(link):
        peer.publish_messages([("news/a", b"1"), ("news/b", b"2")], retain=True)
        subscribe_to_topics(["news/a"])
        assert link.wait_until(lambda: received, 60)
        peer.publish_messages([("in", b"never acknowledged")] * 30)
        subscribe_to_topics(["news/a"], refresh_topics=["news/a"])
        subscribe_to_topics(["news/b"])
        assert link.wait_until(lambda: len(received) == 3, 60)
        peer.publish_messages([("news/a", b"3"), ("news/b", b"4")])
        assert link.wait_until(lambda: len(received) == 4, 60)
        assert received == [("news/a", b"1"), ("news/a", b"1"), ("news/b", b"2"), ("news/b", b"4")]
        assert {message.topic for message in link.pop_messages()} == {"in"}


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_a_senders_properties_qos_and_size_do_not_change_the_payload(mosquitto, version):
    broker, sent = mosquitto(), []
    with closing(Link(parse_endpoint(f"{broker.url}?mqtt={version}"), "listener", ["#"])) as link:
        link.wait_until_connected(60)
        for qos, size, length in product((0, 1, 2), (0, 1, 70_000), (0, 5, 20_000)):
            properties = Properties(PacketTypes.PUBLISH)
            if length:
                properties.UserProperty = "note", "x" * length
            sent.append((f"é/{len(sent)}", bytes([len(sent)]) * size, bool(qos)))
            sender = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
            sender.connect("127.0.0.1", broker.port)
            message = sender.publish(*sent[-1][:2], qos, properties=properties)
            wait_until(lambda: sender.loop(0.01) or message.is_published())  # noqa: B023
            assert link.wait_until(lambda: link._inbox, 60)
            (arrived,) = link.pop_messages()
            link.acknowledge_messages([arrived])
            sender.disconnect()
            assert (arrived.topic, arrived.payload, arrived.packet_id is not None) == sent[-1]
