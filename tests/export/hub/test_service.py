"""`damsight hub` as a process."""

import json
import shutil
from contextlib import ExitStack
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

from edge_runtime.readings import Reading
from edge_runtime.times import HOUR, YEAR
from tests.support.alerting import build_route_toml, run_webhook_server
from tests.support.broker import PERSISTENT_SETTINGS, Peer, wait_until
from tests.support.browser import DESKTOP, PHONE, fits_viewport, launch_chromium, open_page
from tests.support.gateway import START, generate_scans, run_edge_command
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import (
    PLAIN_SITE,
    HubProcess,
    build_heartbeat,
    build_model_age_fields,
    drain_outbox,
    read_stored_history,
)
from tests.support.releases import run_damsight


@pytest.fixture
def gateway(tmp_path):
    with GatewayHarness(tmp_path, PLAIN_SITE) as gateway_harness:
        yield gateway_harness


@pytest.fixture
def start_hub(tmp_path):
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(HubProcess(tmp_path, *arguments)).start()


def generate_day_messages(gateway, day_index):
    gateway.ingest_readings(generate_scans(24, START + day_index * 24 * HOUR))
    gateway.run_until_idle()
    return drain_outbox(gateway)


def test_it_loses_nothing_when_killed_and_is_restored_from_a_backup(mosquitto, start_hub, gateway, tmp_path):
    broker = mosquitto(PERSISTENT_SETTINGS)
    hub, days = start_hub(broker.url), [generate_day_messages(gateway, number) for number in range(30)]
    with Peer(broker.port) as uplink:
        for number, messages in enumerate(days):
            uplink.publish_messages(messages)
            if number == 10:
                hub.kill()
            elif number == 20:
                hub.start(wait=False)
        wait_until(
            lambda: hub.read_site_history("alto") == read_stored_history(gateway.database, "alto"),
            "every reading and score",
        )

        run_edge_command("backup", "--state", hub.state, "--out", tmp_path / "copy")
        hub.kill()
        shutil.rmtree(hub.state)
        (tmp_path / "copy").rename(hub.state)
        uplink.publish_messages([*generate_day_messages(gateway, 30), build_heartbeat("alto")])
    hub.start().wait_for_site("alto", running=True)
    assert hub.read_site_history("alto") == read_stored_history(gateway.database, "alto")
    hub.stop()


def test_a_silent_gateway_and_its_recovery_are_notified(broker, start_hub):
    with run_webhook_server() as hook, Peer(broker.port, "damsight/hub/#") as uplink:
        settings = f'silent_after = "1s"\n[alerts]\ngather = "0s"\n{build_route_toml("centre", hook.url)}'
        hub = start_hub(broker.url, settings)
        uplink.publish_messages([build_heartbeat("alto")])
        wait_until(lambda: hook.received and uplink.messages, "the alarm")
        assert hook.received[0]["title"].startswith("ALARM hub: alto: its gateway has gone silent")
        [alert] = json.loads(run_edge_command("alerts", "--state", hub.state, "--json").stdout)
        assert (
            "acknowledged"
            in run_edge_command("acknowledge", alert["id"], "--state", hub.state, "--by", "centre").stdout
        )
        uplink.publish_messages([build_heartbeat("alto", heartbeat=HOUR)])
        wait_until(lambda: hook.received[-1]["title"].startswith("OVER"), "the all-clear")
        assert "sent to centre/1" in run_damsight("hub", hub.site_file, "--state", hub.state, "--test-routes")
        assert hook.received[-1]["title"].startswith("TEST hub")


def test_the_page_shows_the_fleet_and_each_site(broker, start_hub, gateway):
    name = "<img src=x onerror=alert(1)>"
    with launch_chromium() as browser, Peer(broker.port) as uplink:
        hub = start_hub(broker.url, '[sites.baixo]\nsilent_after = "1s"')
        gateway.ingest_readings([*generate_scans(40), Reading("P1", START + 40 * HOUR, 101.0)])
        gateway.run_until_idle()
        uplink.publish_messages([*drain_outbox(gateway), build_heartbeat("alto", alerts={"alarm": 1})])
        uplink.publish_messages(
            [build_heartbeat(name, model="2010-12-31-" + "0" * 24, **build_model_age_fields(2 * YEAR))]
        )
        hub.wait_for_site(name, due=True)
        hub.wait_for_site("baixo", silent=True)
        url = hub.get_status().page
        with open_page(browser, url, PHONE) as page:
            expect(page.locator("h1")).to_have_text(
                "1 site in alarm, 1 gateway silent, the hub has a problem"
            )
            expect(page.locator(".verdict")).to_contain_text("no route on which to tell anyone")
            table, panel = (page.locator(part).bounding_box() for part in ("table", ".fleet"))
            assert fits_viewport(page) and table["width"] <= panel["width"]
        with open_page(browser, url, DESKTOP) as page:
            expect(page.locator("td.name a")).to_have_text(["alto", "baixo", name])
            page.get_by_role("searchbox").fill("due")
            expect(page.locator("td.name a")).to_have_text([name])
            page.get_by_role("searchbox").fill("")
            page.get_by_role("link", name="alto").click()
            expect(page.locator("article.alert")).to_contain_text("above the fixed limit")
            expect(page.locator("article.alert button")).to_have_count(0)
            page.get_by_role("link", name="P1").first.click()
            expect(page.locator("canvas").first).to_be_visible()
            page.get_by_role("link", name="Fleet").click()
            page.get_by_role("link", name="The hub's alerts (1)").click()
            page.get_by_role("button", name="Acknowledge").click()
            page.locator("#act [name=by]").fill("duty engineer")
            page.locator("#act button.primary").click()
            expect(page.locator("article.alert")).to_contain_text("duty engineer")
        with urlopen(f"{url}api/fleet") as response:
            assert json.load(response)["hub"]["unacknowledged"] == 0


@pytest.mark.parametrize(
    ("settings", "host", "expected_message"),
    [
        ("", "0.0.0.0", "needs TLS"),
        ('page.listen = "0.0.0.0"', "127.0.0.1", "needs a `logins_file`"),
        ("silent_after = 5", "127.0.0.1", "silent_after"),
        ("sites.hub = {}", "127.0.0.1", "'hub' cannot be a site's name"),
        pytest.param("a" + ".a" * 60000 + "=1", "127.0.0.1", "key", id="a key of many parts"),
        ('postgres.url = "postgresql://me:secret@localhost/x"', "127.0.0.1", "`password_file`"),
        ('operator_key_file = "hub.toml"', "127.0.0.1", "not an unencrypted Ed25519 private key"),
        ("silent =", "127.0.0.1", "line 1"),
    ],
)
def test_wrong_settings_stop_it_before_it_starts(broker, tmp_path, settings, host, expected_message):
    (tmp_path / "hub.toml").write_text(
        f'{settings}\npage.port = 0\nbroker.url = "mqtt://{host}:{broker.port}"'
    )
    assert expected_message in run_damsight(
        "hub", tmp_path / "hub.toml", "--state", tmp_path / "hub", status=1
    )
    assert not (tmp_path / "hub").exists()


def test_a_hub_without_routes_is_unhealthy_until_its_alarm_is_acknowledged(broker, start_hub):
    hub = start_hub(broker.url, 'silent_after = "1s"\n[sites.alto]')
    hub.wait_for_status(lambda status: "no route" in status.problems.get("messages", ""), timeout_seconds=30)
    [alert] = json.loads(run_edge_command("alerts", "--state", hub.state, "--json").stdout)
    run_edge_command("acknowledge", alert["id"], "--state", hub.state, "--by", "centre")
    hub.wait_for_status(lambda status: status.healthy)
