"""The central broker's configuration as it is shipped, and the centre's units."""

import shutil
import subprocess
import sys
from contextlib import closing

import pytest
import trustme

from edge_runtime.mqtt.endpoint import parse_endpoint
from edge_runtime.mqtt.link import Link
from edge_runtime.readings import Reading
from export.release import delivery
from tests.support.broker import Peer, require_dependency
from tests.support.central import SYSTEMD
from tests.support.gateway import as_messages
from tests.support.hub import HubProcess
from tests.support.releases import SigningKey, run_damsight


@pytest.fixture
def url_for(central):
    return central.create_client_url


def open_link(url, *topics, client_id="any"):
    link = Link(parse_endpoint(url), client_id, topics, persistent_session=False)
    link.wait_until_connected(60)
    return closing(link)


def publish_and_get_denial(link, topic):
    link.publish_message(topic, b"1")
    outcomes = []
    assert link.wait_until(lambda: outcomes.extend(link.pop_publish_results()) or outcomes, 60)
    return outcomes[0][1]


def collect_topics_until(link, last_topic):
    topics = []
    assert link.wait_until(
        lambda: topics.extend(message.topic for message in link.pop_messages()) or last_topic in topics, 60
    )
    return topics


def test_a_site_reaches_its_own_topics_and_no_others(url_for):
    with (
        open_link(url_for("hub"), "#", client_id="hub") as hub,
        open_link(url_for("alto"), "#", "damsight/baixo/#", client_id="hub") as alto,
        open_link(url_for("baixo")) as baixo,
        open_link(url_for("publisher")) as publisher,
    ):
        for topic in (
            "baixo/readings",
            "baixo/status",
            "baixo/release/model",
            "alto/release/model",
            "hub/alerts/1",
            "alto/question",
            "baixo/orders/1",
            "baixo/receipts/1",
        ):
            assert publish_and_get_denial(alto, f"damsight/{topic}") == "Not authorized"
        assert publish_and_get_denial(publisher, "damsight/alto/readings") == "Not authorized"
        assert publish_and_get_denial(hub, "damsight/alto/release/keys/1") == "Not authorized"
        assert publish_and_get_denial(publisher, "damsight/alto/receipts/1") == "Not authorized"
        allowed = {
            "damsight/baixo/readings": baixo,
            "damsight/alto/alerts/1": alto,
            "damsight/baixo/orders/1": publisher,
            "damsight/baixo/release/model": publisher,
            "damsight/alto/release/model": publisher,
        }
        assert [publish_and_get_denial(link, topic) for topic, link in allowed.items()] == [None] * 5
        assert collect_topics_until(alto, "damsight/alto/release/model") == ["damsight/alto/release/model"]
        assert collect_topics_until(hub, "damsight/alto/release/model") == list(allowed)
        assert hub.connection_number == 1, (
            "a site that calls itself by the hub's client id does not throw it out"
        )


def test_only_a_certificate_of_our_authority_gets_in(url_for):
    for url in (
        url_for(None),
        url_for("alto", trustme.CA()),
        url_for(None).split("?")[0].replace("mqtts", "mqtt"),
    ):
        with closing(Link(parse_endpoint(url), "any")) as link:
            assert link.wait_until(lambda: link.connected or link.error_message != "not connected yet", 60)
            assert not link.connected


def test_gateway_hub_and_publisher_need_no_more_than_it_allows(url_for, dam, broker, start_gateway, tmp_path):
    key, site = SigningKey(tmp_path / "key"), dam.site.name
    with HubProcess(tmp_path, url_for("hub")) as hub:
        hub.start()
        options = "--broker", broker.url, "--uplink", url_for(site), "--trust", key.public_file
        gateway = start_gateway(*options, site=f"{dam.site_file.read_text()}[page]\nport = 0")
        gateway.wait_for_status(lambda status: status.links["uplink"])
        with Peer(broker.port) as logger:
            logger.publish_messages(as_messages([Reading("crest", dam.trained_until, -9999.0)], site))
        run_damsight("publish", dam.model_file, "--key", key.file, "--broker", url_for("publisher"))
        hub.wait_for_site(site, model_sha256=dam.model.sha256, watches=1)
        assert gateway.wait_for_status(lambda status: not status.outbox).healthy


@pytest.mark.parametrize(
    ("version", "expected_message"), [("5", "Not authorized"), ("3.1.1", "check its ACL")]
)
def test_a_denied_release_is_not_taken_for_sent(
    url_for, dam, tmp_path, monkeypatch, version, expected_message
):
    monkeypatch.setattr(delivery, "_ECHO_TIMEOUT_SECONDS", 1)
    delivery_arguments = (
        "--key",
        SigningKey(tmp_path / "key").file,
        "--broker",
        f"{url_for(dam.site.name)}&mqtt={version}",  # a gateway may read its releases, but not write one
        "--no-wait",
    )
    output = run_damsight("publish", dam.model_file, *delivery_arguments, status=1)
    assert expected_message in output


def run_systemd_analyze(*arguments):
    require_dependency(
        shutil.which("systemd-analyze"), "this test needs systemd-analyze, which is not installed"
    )
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


def test_the_units_are_sound_and_confined(tmp_path):
    for name in {path.name for path in SYSTEMD.glob("damsight-*")} - {"damsight-edge.service"}:
        text = (SYSTEMD / name).read_text()
        (tmp_path / name).write_text(text.replace("/opt/damsight-centre/bin/damsight", sys.executable))
    result = run_systemd_analyze("verify", "--recursive-errors=no", *tmp_path.iterdir())
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    for unit in tmp_path.glob("*.service"):
        result = run_systemd_analyze("security", "--offline=true", "--threshold=25", unit)
        assert result.returncode == 0 and "Overall exposure level" in result.stdout, result.stdout
