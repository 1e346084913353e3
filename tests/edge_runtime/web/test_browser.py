"""The page in a real browser, on a real gateway."""

import re

import pytest
from playwright.sync_api import expect

from edge_runtime.readings import Reading, slice_readings
from edge_runtime.times import DAY, to_iso
from tests.support.alerting import SITE, sort_by_arrival
from tests.support.broker import Peer
from tests.support.browser import DESKTOP, PHONE, browser, fits_viewport, open_page, refresh_page
from tests.support.gateway import START, as_messages
from trainer.simulate.faults import inject_step

__all__ = ["browser"]
MARKUP = "<img src=x onerror=alert(1)> #1/2 & 100%"


@pytest.mark.parametrize("device", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_an_engineer_sees_an_alarm_looks_into_it_and_acknowledges_it(
    browser, broker, start_gateway, dam, device
):
    point, readings = (
        dam.site.points[0],
        slice_readings(dam.readings, dam.trained_until + 1, dam.trained_until + 200 * DAY),
    )
    readings[point] = inject_step(
        readings[point], readings[point].times[-8], 3 * readings[point].values.std()
    )
    gateway = start_gateway("--broker", broker.url, "--model", dam.model_file, site=dam.site_file)
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages(sort_by_arrival(dam.site, readings), dam.site.name))
    url = gateway.wait_until_scored(sum(len(readings[name]) for name in dam.site.points)).page

    with open_page(browser, url, device) as page:
        expect(page.locator(".verdict h1")).to_contain_text("1 alarm")
        card = page.locator(".alert.alarm")
        expect(card).to_contain_text(
            re.compile(rf"Not acknowledged{point} .* expected .*{dam.model.version}")
        )
        expect(page.locator(".channels tbody tr").first).to_contain_text(f"▲alarm{point}")
        expect(card.locator(".sketch path.ours")).to_have_count(1)
        assert fits_viewport(page)

        link = card.get_by_role("link", name=point)
        link.tap() if device is PHONE else link.click()
        expect(page.locator(".plots figcaption b")).to_have_text(
            [re.compile(f"^{t}") for t in ("Reading", "Measured minus", "Reservoir")]
        )
        expect(page.locator(".plots figcaption").first).to_contain_text("▲ alarmalert raised")
        plot, readout = page.locator(".u-over").first, page.locator(".readout").first
        plot.tap() if device is PHONE else plot.hover()
        expect(readout).to_contain_text(re.compile(r"expected .* band [\d.]+ to [\d.]+"))
        assert fits_viewport(page) and readout.evaluate("text => text.scrollWidth <= text.clientWidth")
        with page.expect_response(re.compile("series.*&to=")) as zoomed:
            if device is PHONE:
                page.get_by_role("button", name="Zoom in").tap()
            else:
                plot.drag_to(
                    plot, source_position={"x": 300, "y": 50}, target_position={"x": 600, "y": 50}, steps=4
                )
        times = zoomed.value.json()["readings"]["time"]
        assert readings[point].times[0] < times[0] < times[-1] < readings[point].times[-1]
        expect(page.locator("[aria-pressed=true]")).to_have_count(0)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").first.click()
        lines = download.value.path().read_text("utf-8-sig").splitlines()
        assert [line.split(",")[0] for line in lines[1:]] == [
            to_iso(int(time), dam.site.timezone)[:19].replace("T", " ") for time in times
        ]

        card.get_by_role("button", name="Acknowledge").click()
        page.locator("#act").get_by_label("Your name").fill("duty")
        page.locator("#act").get_by_role("button", name="Acknowledge").click()
        expect(card.locator(".state")).to_have_text("Acknowledged")
        expect(page.locator(".log tbody tr").first).to_contain_text(re.compile("acknowledged.*duty"))

        card.get_by_role("button", name="Re-baseline").click()
        page.locator("#act").get_by_label("Note").fill("re-hung")
        page.locator("#act").get_by_role("button", name="Re-baseline").click()
        expect(page.locator(".heading")).to_contain_text(
            re.compile(r"waiting.*Re-baselined by \+.*duty: re-hung")
        )
        page.get_by_role("button", name="All").click()
        expect(page.locator(".plots figcaption").first).to_contain_text("re-baseline")
        expect(card).to_have_count(0)
        page.get_by_role("button", name="Undo").click()
        page.locator("#act").get_by_label("Note").fill("another point")
        page.locator("#act").get_by_role("button", name="Undo").click()
        expect(card.locator(".state")).to_have_text("Not acknowledged")


def test_many_alerts_share_a_card_and_are_acknowledged_together(browser, broker, start_gateway):
    names = [f"Q{number}" for number in range(12)]
    extra_channels = "".join(
        f'[channels.{name}]\nrole = "point"\nlimits = {{ high = 50 }}\n' for name in names
    )
    gateway = start_gateway("--broker", broker.url, site=SITE + extra_channels)
    with Peer(broker.port) as logger:
        readings = [Reading(name, START + day * DAY, 60) for day, name in enumerate(names)]
        logger.publish_messages(as_messages([Reading("level", START + 12 * DAY, 241), *readings], "Lac Noir"))
    with open_page(browser, gateway.wait_until_scored(12).page, PHONE) as page:
        expect(page.locator(".alert h3")).to_have_text(["12 points moved, and 1 load past a limit"])
        expect(page.locator(".alert li").nth(1)).to_contain_text("Measured: 60 · Reading: 2020-01-02")
        expect(page.locator(".gateway")).to_contain_text(
            re.compile("nobody gets a message.*Broker.*Disk.*Model")
        )
        assert fits_viewport(page)
        page.get_by_role("button", name="Acknowledge all 13").click()
        page.locator("#act").get_by_label("Your name").fill("duty engineer")
        page.locator("#act").get_by_role("button", name="Acknowledge").click()
        expect(page.locator(".state")).to_have_text(["Acknowledged"])
        expect(page.locator(".verdict:not(.calls) h1")).to_have_text("13 alarms, acknowledged")
        expect(page.locator(".alert")).to_contain_text("duty engineer")
        assert gateway.get_status().unacknowledged == 0
        page.get_by_role("link", name="Log").click()
        expect(page.locator(".log td.by", has_text="duty engineer")).to_have_count(13)


def test_names_and_notes_are_escaped_and_a_lost_connection_is_shown(browser, broker_proxy, start_gateway):
    site = SITE.replace("[channels.P3]", f'[channels."{MARKUP}"]') + "[alerts]\nnotified_elsewhere = true\n"
    gateway = start_gateway("--broker", broker_proxy.url, site=site)
    with open_page(browser, gateway.get_status().page, PHONE) as page:
        expect(page.locator(".verdict")).to_contain_text("3 points not rated")
        broker_proxy.accepting = False
        expect(page.locator(".verdict h1")).to_have_text("State unknown")
        expect(page.locator("#lost")).to_contain_text("No reading can arrive. Broker")
        page.get_by_role("button", name="Enter a reading").click()
        form = page.locator("#enter")
        form.get_by_label("Channel").select_option(MARKUP)
        form.get_by_label("Time").fill("2020-01-01T01:00")  # site time; the browser is in Tokyo
        form.get_by_label("Your name").fill(MARKUP)
        form.get_by_label("Value").fill("sixty")
        form.get_by_role("button", name="Save").click()
        expect(form.locator(".error")).to_contain_text("plain number")
        form.get_by_label("Value").fill("60,5")
        form.get_by_role("button", name="Save").click()
        expect(form.locator(".error")).to_contain_text(re.compile("above the fixed limit.*years ago"))
        form.get_by_role("button", name="Save anyway").click()
        assert gateway.wait_until_scored(1).newest_reading == START

        page.locator(".alert").get_by_role("link", name=MARKUP).click()
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(page.locator(".heading")).to_contain_text("60.5 at 2020-01-01 01:00")
        expect(page.locator(".plots figcaption")).to_contain_text("limit 50")
        page.get_by_role("button", name="Shelve").click()
        page.locator("#act").get_by_label("Note").fill(MARKUP)
        page.locator("#act").get_by_role("button", name="Shelve").click()
        expect(page.locator(".alert")).to_contain_text(re.compile(f"Shelved until.*{re.escape(MARKUP)}"))
        expect(page.locator(".log td.note").first).to_contain_text(MARKUP)
        assert (page.locator("main img").count(), fits_viewport(page)) == (0, True)

        gateway.kill()
        refresh_page(page)
        expect(page.locator("#lost")).to_contain_text("No contact with the gateway. What you see is from")
