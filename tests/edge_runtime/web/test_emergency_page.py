"""A runaway on a real gateway without a model, from its readings to the page."""

import numpy as np
from playwright.sync_api import expect

from edge_runtime.alerts.lifecycle import create_alert
from edge_runtime.alerts.log import AlertLog
from edge_runtime.readings import Reading
from edge_runtime.store.store import open_store
from edge_runtime.times import HOUR
from tests.support.alerting import NOW, SITE, build_condition
from tests.support.broker import Peer
from tests.support.browser import PHONE, browser, fits_viewport, open_page
from tests.support.gateway import START, as_messages

__all__ = ["browser"]


def test_an_emergency_leads_the_page_and_shows_its_velocity(browser, broker, start_gateway):
    hours = np.arange(200)
    values = -5 * np.log(1 - hours / 210) + np.random.default_rng(0).normal(0, 0.005, len(hours))
    readings = [Reading("P2", START + hour * HOUR, value) for hour, value in enumerate(values.tolist())]
    gateway = start_gateway("--broker", broker.url, site=SITE)
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages([*readings, Reading("P1", readings[-1].time, 60.0)], "Lac Noir"))

    with open_page(browser, gateway.wait_until_scored(len(readings) + 1).page, PHONE) as page:
        expect(page.locator(".verdict h1")).to_have_text("Emergency: P2")
        card = page.locator(".alert").first
        expect(card).to_contain_text("▲emergency")
        expect(card).to_contain_text("inverse velocity gives failure in")
        expect(page.locator(".channels tbody tr").first).to_contain_text("▲emergencyP2")
        card.get_by_role("link", name="P2").tap()
        expect(page.locator("#emergency-notice:visible")).to_have_text("Emergency: P2")
        titles = page.locator(".plots figcaption b")
        expect(titles).to_have_text(["Reading", "Velocity (unit/day)", "Inverse velocity (days/unit)"])
        assert fits_viewport(page)
        page.get_by_role("button", name="Velocity").tap()
        expect(titles).to_have_text(["Reading"])


def test_a_zones_movement_is_one_card_and_one_alarm(browser, broker, start_gateway):
    gateway = start_gateway("--broker", broker.url, site=SITE)
    with open_store(gateway.state, write=True) as store, store.database.transaction():
        conditions = (build_condition(channel=name, zone="heel", company="zone") for name in ("P1", "P2"))
        AlertLog(store.archive).save_alerts(
            create_alert("Lac Noir", condition, NOW)[0] for condition in conditions
        )
    with open_page(browser, gateway.get_status().page, PHONE) as page:
        expect(page.locator(".verdict h1")).to_have_text("1 alarm, not acknowledged")
        expect(page.locator(".alert h3")).to_have_text(["2 points moved in zone heel"])
