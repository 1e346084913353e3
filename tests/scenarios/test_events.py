"""An earthquake that is declared from the centre, followed on phones, and ended by a command."""

import msgspec
from playwright.sync_api import expect

from edge_runtime.clock import get_system_time
from edge_runtime.protocol.orders import Receipt
from edge_runtime.readings import Reading
from edge_runtime.times import DAY
from tests.support.broker import Peer
from tests.support.browser import PHONE, browser, fits_viewport, open_page, refresh_page
from tests.support.events import SITE, simulate_history
from tests.support.gateway import as_messages
from tests.support.hub import HubProcess
from tests.support.releases import SigningKey, run_damsight

__all__ = ["browser"]


def test_an_earthquake_from_declaration_to_its_end(browser, broker, start_gateway, tmp_path):
    key, history = SigningKey(tmp_path / "operator"), simulate_history(get_system_time() - DAY)
    site = SITE.partition("[[alerts.routes]]")[0] + '[page]\nport = 0\n[gateway]\nheartbeat = "1s"\n'
    with (
        HubProcess(tmp_path, broker.url, f'operator_key_file = "{key.file}"\n[sites.cimo]') as hub,
        Peer(broker.port) as logger,
    ):
        hub.start()
        gateway = start_gateway("--broker", broker.url, "--operator", key.public_file, site=site)
        logger.publish_messages(as_messages(history, "alto"))
        site_url = gateway.wait_until_scored(180).page
        hub.wait_for_site("alto", running=True)

        with open_page(browser, hub.get_status().page, PHONE) as fleet:
            fleet.get_by_role("button", name="Declare an event").tap()
            dialog = fleet.locator("#event-dialog")
            dialog.get_by_label("Event").select_option("earthquake")
            dialog.get_by_label("All of these sites").check()
            dialog.get_by_label("Your name").fill("duty")
            dialog.get_by_role("button", name="Declare an event").tap()
            expect(fleet.locator("#toast")).to_contain_text("Sent to 1 site")
            now = get_system_time()
            logger.publish_messages(
                as_messages([Reading("crest", now, 22.0), Reading("uplift", now, 20.0)], "alto")
            )
            gateway.wait_until_scored(182)

            with open_page(browser, site_url, PHONE) as page:
                expect(page.locator("#event-notice")).to_be_visible()
                page.locator("#event-notice").tap()
                expect(page.locator(".verdict")).to_contain_text(
                    "2 of 4 read · 0 of 2 inspected · declared by duty"
                )
                expect(page.locator(".event-list li").first).to_contain_text("changedcrest")
                assert fits_viewport(page)
                refresh_page(fleet)
                expect(fleet.locator(".event-progress")).to_contain_text("Changed: crest")
                assert fits_viewport(fleet)

                options = (
                    "--key",
                    key.file,
                    "--broker",
                    broker.url,
                    "--note",
                    "all checked",
                    "--timeout",
                    "0.1s",
                )
                output = run_damsight("end-event", "--all", hub.state, *options, status=3)
                assert "cimo: order" in output and "alto: " in output
                refresh_page(page)
                expect(page.locator(".verdict")).to_contain_text("Ended ")
                page.get_by_role("button", name="Declare an event").tap()


def test_a_command_reports_each_sites_answer(broker, tmp_path):
    def answer_order(client, _, message):
        _, site, _, order_id = message.topic.split("/")
        if order_id != "index":
            receipt = Receipt(1, order_id, site == "alto", f"answer of {site}")
            client.publish(f"damsight/{site}/receipts/{order_id}", msgspec.json.encode(receipt), 1)

    options = "--key", SigningKey(tmp_path).file, "--broker", broker.url
    with Peer(broker.port, "damsight/+/orders/+") as gateways:
        gateways.client.on_message = answer_order
        output = run_damsight("declare-event", "alto", "baixo", "flood", *options, status=1)
    assert output.splitlines() == [
        "alto: answer of alto",
        "baixo: REFUSED: answer of baixo",
        "Error: it failed at 1 of 2 sites",
    ]
