"""From enrolment to orders, over the shipped central broker with its certificates and its ACL."""

import json
import subprocess
import sys
from contextlib import ExitStack, closing
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

from edge_runtime.alerts.log import AlertLog
from edge_runtime.mqtt.endpoint import parse_endpoint
from edge_runtime.protocol.orders import build_order_topic
from edge_runtime.protocol.release import compute_envelope_id
from edge_runtime.readings import Reading
from edge_runtime.store.deliveries import get_pending_release_key
from edge_runtime.store.sites import open_site_record
from edge_runtime.times import HOUR
from export.release.delivery import Delivery
from tests.support.broker import Peer, wait_until
from tests.support.browser import DESKTOP, PHONE, fits_viewport, launch_chromium, open_page
from tests.support.gateway import START, GatewayProcess, as_messages, generate_scans
from tests.support.hub import PLAIN_SITE, HubProcess, find_differences
from tests.support.releases import SigningKey, run_damsight

SITE = f'{PLAIN_SITE}[gateway]\nheartbeat = "1s"  # short, for a test\n[page]\nport = 0\n'


class CentreHarness:
    def __init__(self, central, directory, stack):
        self.central, self.directory, self.stack = central, directory, stack
        self.models, self.operator = SigningKey(directory / "models"), SigningKey(directory / "operator")
        self.publisher = central.create_client_url("publisher")
        settings = f'operator_key_file = "{self.operator.file}"'
        self.hub = stack.enter_context(
            HubProcess(directory, central.create_client_url("hub"), settings)
        ).start()

    def enrol_site(self, name, *options, status=0):
        (site_file := self.directory / f"{name}.toml").write_text(SITE.replace("alto", name))
        key_options = "--trust", self.models.public_file, "--operator", self.operator.public_file
        broker_options = "--authority", self.central.directory, "--uplink", self.central.url
        return run_damsight(
            "enrol",
            site_file,
            *broker_options,
            *key_options,
            "--out",
            self.directory / "sites" / name,
            *options,
            status=status,
        )

    def send_order(self, *arguments, key=None, status=0):
        order_options = (
            "--key",
            (key or self.operator).file,
            "--broker",
            self.publisher,
            "--by",
            "duty",
            "--note",
            "why",
        )
        return run_damsight(*arguments, *order_options, status=status)

    def read_log(self, site):
        with open_site_record(self.hub.state, site) as record:
            return [(entry.event, entry.by) for _, entry in AlertLog(record.archive).iter_entries()]

    def has_whole_release(self, site):
        with open_site_record(self.hub.state, site) as record:
            pending = get_pending_release_key(site).read_value(record.archive.database)
        return pending and not pending.missing_parts

    def get_only_open_alert(self, site):
        with open_site_record(self.hub.state, site) as record:
            [alert] = AlertLog(record.archive).list_open_alerts()
        return alert


@pytest.fixture
def centre(central, tmp_path):
    with ExitStack() as stack:
        yield CentreHarness(central, tmp_path, stack)


def test_hub_mirrors_the_gateway_and_orders_are_executed(centre, broker):
    hub, directory = centre.hub, centre.directory / "sites/alto"
    assert "install.sh --enrolled" in centre.enrol_site("alto")
    assert "never overwritten" in centre.enrol_site("alto", status=1)
    assert "the centre's own" in centre.enrol_site("publisher", status=1)
    keys = "--trust", directory / "signing.pub", "--operator", directory / "operator.pub"
    gateway = GatewayProcess(directory / "site.toml", directory / "state", "--broker", broker.url, *keys)
    centre.stack.enter_context(gateway).start()
    logger = centre.stack.enter_context(Peer(broker.port))
    logger.publish_messages(as_messages(generate_scans(20)))
    hub.wait_for_site("alto", running=True)

    def wait_until_synchronised():
        wait_until(
            lambda: not find_differences(hub.state, gateway.state), "the hub to agree with the gateway"
        )

    # Everything published while the hub is stopped is lost when the broker is killed.
    hub.stop()
    logger.publish_messages(
        as_messages([*generate_scans(20, START + 20 * HOUR), Reading("P1", START + 40 * HOUR, 101.0)])
    )
    gateway.wait_for_status(lambda status: status.alerts and status.scored == 81 and not status.outbox)
    centre.central.broker.kill(delete_database=True)
    centre.central.broker.start()
    hub.start().wait_for_site("alto", state="alarm", handling="unacknowledged", complete=True)
    wait_until_synchronised()
    alarm = centre.get_only_open_alert("alto")

    # A model key cannot sign orders, and an order applies only to the alert revision that the operator saw.
    assert "--operator" in centre.send_order("acknowledge", "alto", alarm.id, key=centre.models, status=1)
    assert "refused" in centre.send_order("acknowledge", "alto", f"{alarm.id}@7", status=1)
    assert "acknowledged" in centre.send_order("acknowledge", "alto", alarm.id)
    hub.wait_for_site("alto", handling="acknowledged by duty", orders=0)

    # An order waits for an offline gateway, even if the broker loses it meanwhile, and is executed once.
    gateway.stop()
    entered = {"channel": "P2", "time": START + 41 * HOUR, "value": 55.0}
    envelope = centre.operator.sign_order("alto", "reader", "enter", entered)

    def publish_order():
        with closing(
            Delivery(parse_endpoint(centre.publisher), [], [build_order_topic("alto", "+")])
        ) as delivery:
            delivery.publish_and_confirm(build_order_topic("alto", compute_envelope_id(envelope)), envelope)

    publish_order()
    hub.wait_for_site("alto", orders=1)
    release = centre.models.sign_release(
        "alto", b"no model" * 2000, part_size=1024
    )  # it waits and survives too
    with closing(Delivery(parse_endpoint(centre.publisher), ["alto"])) as delivery:
        delivery.send_statement(release)
    wait_until(lambda: centre.has_whole_release("alto"), "the hub to fetch the release")
    centre.central.broker.kill(delete_database=True)
    centre.central.broker.start()
    gateway.start()
    wait_until(lambda: ("order carried out", "reader") in centre.read_log("alto"), "the order that waited")
    gateway.wait_for_status(
        lambda status: status.updates.release and status.updates.release.outcome == "refused"
    )
    shelve = "shelve", "alto", alarm.id, "--for", "8h"
    assert "changed" in centre.send_order(*shelve, status=1), "the broker has lost what became of the alarm"
    assert "shelved" in centre.send_order(*shelve)
    assert "ithdr" in centre.send_order("withdraw", "alto", "P2", "--time", "2020-01-02 17:00")
    publish_order()
    assert "50" in centre.send_order("correct", "alto", "P2", "-50", "--time", "2020-01-01 03:00")
    wait_until_synchronised()
    assert centre.read_log("alto").count(("entered", "reader")) == 1
    assert {("order sent", "duty"), ("order refused", ""), ("order refused", "duty")} <= {
        *centre.read_log("alto")
    }

    # Site file orders: the diff is shown first, the gateway validates the edit, and it can be undone.
    original_text, limit = gateway.site_file.read_text(), "channels.P1.limits.high"
    assert f"{limit}: 100 -> 120" in centre.send_order(
        "configure", "alto", f"{limit} = 120", status=1
    )  # not confirmed
    assert "`low` must be below" in centre.send_order(
        "configure", "alto", "channels.P1.limits.low = 500", "--yes", status=1
    )
    assert "only at the gateway" in centre.send_order(
        "configure", "alto", "gateway.uplink.url = 'x'", "--yes", status=1
    )
    assert gateway.site_file.read_text() == original_text
    centre.send_order("configure", "alto", f"{limit} = 120", "--yes")
    assert gateway.site_file.read_text() == original_text.replace("high = 100", "high = 120")
    wait_until(lambda: ("site file changed", "duty") in centre.read_log("alto"), "the change to count")
    assert f"{limit}: 120 -> 100" in centre.send_order("configure", "alto", "--undo", "--yes")
    assert gateway.site_file.read_text() == original_text

    with urlopen(f"{hub.get_status().page}metrics") as response:
        assert 'damsight_point_value{point="P1",site="alto"} 101.0' in response.read().decode()
    assert hub.wait_for_status(lambda status: not status.outbox).healthy and not hub.get_status().refused
    assert gateway.wait_for_status(lambda status: not status.outbox).healthy


def test_a_dam_without_a_gateway_is_run_and_handled_from_the_fleets_page(centre):
    hub, sites = centre.hub, centre.directory / "sites"
    centre.enrol_site("ribeira", "--hosted")
    (sites / "broken").mkdir()
    (sites / "broken/site.toml").write_text("name =")
    host = subprocess.Popen([sys.executable, "-c", "from trainer.cli import main; main()", "host", sites])
    centre.stack.callback(host.wait)
    centre.stack.callback(host.kill)
    hub.wait_for_site("ribeira", running=True)
    (sheet := centre.directory / "round.csv").write_text("time,level,P1,P2\n2020-01-01 10:00,50,101,50\n")
    saving = "round", "ribeira", sheet, "--state", hub.state, "--save", "--suspicious"
    assert "Stored 3 readings" in centre.send_order(*saving)
    hub.wait_for_site("ribeira", state="alarm")

    with launch_chromium() as browser:
        with open_page(browser, hub.get_status().page, PHONE) as page:
            page.get_by_role("link", name="ribeira", exact=True).click()
            page.get_by_role("button", name="Acknowledge").click()
            page.locator("#act [name=by]").fill("duty")
            page.locator("#act button.primary").click()
            expect(page.locator("article.alert")).to_contain_text("duty")
            hub.wait_for_site("ribeira", handling="acknowledged by duty")
        with open_page(browser, hub.get_status().page, DESKTOP) as page:
            page.get_by_role("link", name="Settings of ribeira").click()
            page.get_by_label("channels.P1.limits.high").fill("120")
            page.get_by_role("button", name="Show the difference").click()
            expect(page.locator(".difference")).to_have_text("channels.P1.limits.high100 → 120")
            page.get_by_label("Your name").fill("duty")
            page.get_by_label("Why").fill("a new study")
            page.get_by_role("button", name="Send").click()
            expect(page.get_by_role("status")).to_contain_text("100 -> 120")
            assert fits_viewport(page) and "high = 120" in (sites / "ribeira/site.toml").read_text()

            host.terminate()
            assert host.wait(60) == 0
            hub.wait_for_site("ribeira", running=False)
            page.get_by_role("link", name="Fleet").click()
            page.get_by_role("button", name="Remove ribeira").click()
            page.get_by_label("Your name").fill("duty")
            page.get_by_label("Why").fill("retired")
            page.get_by_role("button", name="Remove", exact=True).click()
            expect(page.locator("tbody")).to_have_text("No sites.")
    assert json.loads(run_damsight("fleet", "--state", hub.state, "--json")) == []
