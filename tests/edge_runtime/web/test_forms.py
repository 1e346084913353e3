"""Entering and amending readings on the page, in a real browser on a real gateway."""

import csv
import re
from datetime import datetime

import openpyxl
import pytest
from playwright.sync_api import expect

from edge_runtime.actions.registry import decode_request
from edge_runtime.clock import get_system_time
from edge_runtime.gateway.requests import submit_request
from edge_runtime.store.store import open_store
from edge_runtime.times import DAY, MINUTE, to_iso
from edge_runtime.web import logins
from tests.support.broker import wait_until
from tests.support.browser import (
    DESKTOP,
    LAN_HOSTNAME,
    PHONE,
    browser,
    fits_viewport,
    open_page,
    refresh_page,
)
from tests.support.gateway import START

__all__ = ["browser"]
SMALL_PHONE = PHONE | {"viewport": {"width": 320, "height": 568}}
PERSIAN = "علی\N{ZERO WIDTH NON-JOINER}رضا 👷\N{ZERO WIDTH JOINER}♀️"
SITE = """
name = "Lac Noir"
timezone = "Asia/Tehran"
[channels.weir]
role = "point"
unit = "l/min"
[channels.level]
role = "level"
unit = "m"
limits = { high = 240 }
[channels.PZ]
role = "point"
unit = "m"
limits = { watch_high = 410, high = 420 }
calibration = [{ offset = 400 }]
[channels.head]
role = "point"
formula = "PZ - level"
[page]
port = 0
"""
TODAY = get_system_time() // DAY * DAY - DAY


@pytest.fixture
def gateway(broker, start_gateway):
    """A running gateway with one round per day for the last eight days."""
    running = start_gateway("--broker", broker.url, site=SITE)
    readings = [
        {"channel": name, "time": TODAY - day * DAY, "value": base_value + day % 3 / 4}
        for day in range(1, 9)
        for name, base_value in (("level", 230), ("weir", 12), ("PZ", 4))
    ]
    submit_round(running, readings)
    running.url = running.wait_until_scored(24).page
    return running


def submit_round(gateway, readings):
    submit_request(gateway.state, decode_request("round", {"readings": readings, "by": "ana"}))


def format_local_time(gateway, time):
    with open_store(gateway.state) as store:
        return to_iso(time, store.zone)[:16]


def read_stored_values(gateway, channel):
    with open_store(gateway.state) as store:
        return store.archive.get_series(channel).values.tolist()


def test_a_mistyped_reading_is_flagged_saved_corrected_and_withdrawn(browser, gateway):
    with open_page(browser, gateway.url + "#channel/PZ", SMALL_PHONE) as page:
        form, rows = page.locator("dialog[open]"), page.locator(".readings tbody tr")
        page.get_by_role("button", name="Enter a reading").click()
        expect(form.locator(".explain")).to_contain_text("Last: 4.25 at")  # the input field takes raw values
        form.get_by_label("Your name").fill(PERSIAN)
        form.get_by_label("Value").fill("0_12")
        form.get_by_role("button", name="Save").click()
        expect(form.locator(".error")).to_contain_text("plain number")
        form.get_by_label("Value").fill("44.5")
        form.get_by_role("textbox", name="Note").fill(
            "n" * int(form.get_by_role("textbox", name="Note").get_attribute("maxlength"))
        )
        form.get_by_role("button", name="Save").click()
        expect(form.locator(".error")).to_contain_text("444.5 m is far from the reading before, 404.25 m")
        assert read_stored_values(gateway, "PZ")[-1] == 4.25
        form.get_by_role("button", name="Save anyway").click()

        card = page.locator(".alert.alarm")
        gateway.wait_until_scored(25)
        refresh_page(page)
        expect(card).to_contain_text(re.compile("read by handAction Call the engineer.*Measured444.5 m"))
        page.get_by_role("link", name="Overview").click()
        expect(page.locator(".verdict.calls h1")).to_have_text("1 alarm, not acknowledged")
        box = card.locator(".action").bounding_box()
        assert box["y"] + box["height"] < 568 and fits_viewport(page)

        card.get_by_role("link", name="PZ").click()
        rows.first.get_by_role("button", name="Correct").click()
        form.get_by_label("Right value").fill("4,45")
        form.get_by_role("textbox", name="Note").fill("a slip")
        form.get_by_role("button", name="Correct").click()
        expect(rows.first).to_contain_text(re.compile(f"404.45 m.*raw 4.45 · was 44.5 · read by {PERSIAN}"))
        expect(card).to_have_count(0)

        rows.nth(3).get_by_role("button", name="Withdraw").click()  # not the newest
        form.get_by_role("textbox", name="Note").fill("a wrong date")
        form.get_by_role("button", name="Withdraw").click()
        expect(rows.nth(3)).to_contain_text("withdrawn")
        expect(page.locator(".log td.note").first).to_contain_text("was 4: a wrong date")
        assert len(read_stored_values(gateway, "head")) == 7 and fits_viewport(page)


def test_a_slow_save_is_sent_once_and_leaves_the_next_form_alone(browser, gateway):
    with open_page(browser, gateway.url + "#channel/weir", DESKTOP) as page:
        form, pending_routes = page.locator("dialog[open]"), []
        page.route("**/api/enter", lambda route: pending_routes.append(route))
        page.get_by_role("button", name="Enter a reading").click()
        form.get_by_label("Your name").fill("ana")
        form.get_by_label("Time").fill(format_local_time(gateway, TODAY - 3 * DAY + MINUTE))  # not the newest
        form.get_by_label("Value").fill("12.125")
        with page.expect_request("**/api/enter"):
            form.get_by_role("button", name="Save").dblclick()
        expect(form.locator(".primary[aria-busy]")).to_be_disabled()
        form.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Enter a reading").click()
        (route,) = pending_routes
        route.continue_()
        expect(page.locator("#toast")).to_contain_text("Stored weir = 12.125")
        expect(page.locator(".readings")).to_contain_text("12.125")
        expect(form).to_be_visible()


HAS_OFFLINE_COPY = """import(new URL("offline.js", document.querySelector("script[type=module]").src))
    .then((offline) => offline.loadOfflineCopy()).then(Boolean)"""


@pytest.mark.parametrize("hostname", ["127.0.0.1", LAN_HOSTNAME], ids=["service worker", "HTTP cache"])
def test_a_round_is_typed_without_contact_and_sent_from_another_view(browser, gateway, hostname):
    url, is_secure = gateway.url.replace("127.0.0.1", hostname), hostname != LAN_HOSTNAME
    with open_page(browser, url, SMALL_PHONE) as page:
        expect(page.locator(".verdict")).to_be_visible()
        assert page.evaluate("isSecureContext") == is_secure
        wait_until(lambda: page.evaluate(HAS_OFFLINE_COPY), "the overview to be saved")
        if is_secure:
            page.evaluate("navigator.serviceWorker.ready.then(() => {})")
        page.context.set_offline(True)
        page.goto("about:blank")
        page.goto(url + "#round")
        expect(page.locator("#lost")).to_contain_text("No contact with the gateway. What you see is from")
        expect(page.locator(".round li b")).to_have_text(["weir", "level", "PZ"])
        page.get_by_label("Your name").fill("bob")
        page.get_by_label("weir", exact=True).fill("12..5")
        page.keyboard.press("Enter")
        page.keyboard.type("240,4")
        page.get_by_text("State or remark").last.click()
        page.get_by_label("Remark on PZ").fill("lid stuck")
        if is_secure:
            page.reload()
        page.get_by_role("button", name="Save 3 readings").click()
        banner = page.locator("#unsent")
        expect(banner).to_contain_text(re.compile("3 readings of .* kept on this device"))
        page.goto("about:blank")
        page.goto(url + "#log")
        expect(banner).to_contain_text("not stored yet")

        page.context.set_offline(False)
        refresh_page(page)
        expect(banner).to_contain_text(
            re.compile("1 reading of .*not stored. weir.*check it. level: 240.4 is above")
        )
        gateway.wait_for_status(lambda status: status.alerts.get("alarm"))
        banner.get_by_role("button", name="Seen").click()
        expect(page.locator(".log tbody tr", has_text="remarked")).to_contain_text("lid stuck")
        assert read_stored_values(gateway, "level")[-1] == 240.4 and fits_viewport(page)
        banner.get_by_role("link", name="Mend").click()
        expect(page.get_by_label("weir", exact=True)).to_have_value("12..5")
        page.get_by_label("weir", exact=True).fill("12.5")
        page.get_by_role("button", name="Save 1 reading").click()
        expect(banner).to_be_empty()
    assert read_stored_values(gateway, "weir")[-1] == 12.5


def test_an_old_draft_asks_for_its_time_and_a_clash_leaves_only_its_own_reading(browser, gateway):
    old_time = format_local_time(gateway, TODAY - 20 * DAY)
    submit_round(gateway, [{"channel": "level", "time": TODAY - 20 * DAY, "value": 230}])
    readings = [{"channel": name, "value": value} for name, value in (("weir", "12"), ("level", "231"))]
    with open_page(browser, gateway.url, PHONE) as page:
        draft = {"format": 1, "time": old_time, "by": "bob", "readings": readings}
        page.evaluate("draft => localStorage.setItem('round Lac Noir', JSON.stringify(draft))", draft)
        page.get_by_role("link", name="Round").click()
        expect(page.locator(".stale")).to_contain_text(old_time.replace("T", " "))
        expect(page.locator(".round form .primary")).to_be_hidden()
        page.get_by_role("button", name="At that time").click()
        page.get_by_role("button", name="Save 2 readings").click()
        page.get_by_role("button", name="Save 2 readings with this date").click()
        expect(page.locator("#toast")).to_have_text("Stored 1 reading.")
        expect(page.locator(".doubt").nth(1)).to_contain_text("Another value, 230, is already stored")
        expect(page.get_by_label("weir", exact=True)).to_have_value("")
        expect(page.get_by_label("level", exact=True)).to_have_value("231")


def test_an_ambiguous_backdated_sheet_is_settled_on_the_page(browser, gateway, tmp_path):
    submit_round(gateway, [{"channel": "weir", "time": START, "value": 12}])
    (sheet := tmp_path / "round.csv").write_text('date,weir,level\n09/01/2020,125.5,"230,215"\n')
    with open_page(browser, gateway.url + "#round", PHONE) as page:
        page.get_by_label("Your name").fill("bob")
        page.get_by_label("A round's sheet").set_input_files(sheet)
        expect(page.locator(".sheet .error")).to_contain_text("may be day-first or month-first")
        page.get_by_label("Numbers such as").evaluate("select => { select.value = ',' }")
        page.get_by_label("Dates such as").select_option("day-first")
        page.get_by_label("The dates are right").check()
        page.get_by_role("button", name="Save 1 reading from the sheet").click()
        expect(page.locator(".sheet .result")).to_contain_text(re.compile("Not saved: 1 row.*weir.*125.5"))
        assert fits_viewport(page)
    assert read_stored_values(gateway, "level")[0] == 230.215


def test_a_sheet_is_shown_before_it_is_saved(browser, gateway, tmp_path):
    yesterday, today = (
        datetime.fromisoformat(format_local_time(gateway, time)) for time in (TODAY - DAY, TODAY)
    )
    table = [
        ["time", "weir", "level", "PZ", "remark"],
        [yesterday, 12.25, 231.5, None, None],
        [today, 122.5, 230.5, "blocked", "turbid water"],
    ]
    workbook = openpyxl.Workbook()
    for row in table:
        workbook.active.append(row)
    workbook.save(tmp_path / "round.xlsx")
    with open_page(browser, gateway.url + "#round", SMALL_PHONE) as page:
        page.get_by_label("A round's sheet").set_input_files(tmp_path / "round.xlsx")
        expect(page.locator(".counts")).to_have_text(
            re.compile("1 conflict.*1 suspicious.*2 new.*1 repeated")
        )
        assert fits_viewport(page) and len(read_stored_values(gateway, "level")) == 8
        page.get_by_label("Your name").fill("bob")
        page.get_by_role("button", name="Save 2 readings from the sheet").click()
        expect(page.locator("#toast")).to_have_text("Stored 2 readings.")
        expect(page.locator(".sheet tbody .status")).to_have_text(["▲conflict", "◆suspicious"])
    with open_store(gateway.state) as store:
        assert sorted(remark[::2] for remark in store.archive.get_remarks(TODAY)) == [
            ("PZ", "bob", "blocked"),
            ("level", "bob", ""),
        ]
        assert store.archive.get_stored_reading("level", TODAY).remark.text == "turbid water"


def test_the_selected_period_persists_and_the_plot_follows_the_colour_scheme(browser, gateway):
    with open_page(browser, gateway.url + "#channel/level", DESKTOP) as page:
        expect(page.locator("figcaption")).to_contain_text("read by hand")
        first, last = (format_local_time(gateway, TODAY - days * DAY)[:10] for days in (4, 2))
        page.get_by_label("From", exact=True).fill(first)
        page.get_by_label("To", exact=True).fill(last)
        page.reload()
        expect(page.get_by_label("From", exact=True)).to_have_value(first)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").first.click()
        assert download.value.suggested_filename == f"Lac Noir level {first} to {last}.csv"
        rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
        assert [(row["time"], row["unit"], row["measured"], row["manual"]) for row in rows[-1:]] == [
            (f"{last} 03:30:00", "m", "230.5", "yes")
        ]

        light = page.locator("canvas").evaluate("canvas => canvas.toDataURL()")
        page.emulate_media(color_scheme="dark")
        expect(page.locator("canvas")).to_have_count(1)
        page.wait_for_function("light => document.querySelector('canvas').toDataURL() !== light", arg=light)


def test_an_action_applies_to_the_displayed_revision_and_alerts_stay_visible_offline(browser, gateway):
    def enter_readings(minute, **values):
        readings = [
            {"channel": name, "time": TODAY + minute * MINUTE, "value": v} for name, v in values.items()
        ]
        submit_round(gateway, readings)

    enter_readings(0, level=230, PZ=11)
    gateway.wait_until_scored(26)
    with open_page(browser, gateway.url, PHONE) as page:
        form = page.locator("dialog[open]")
        page.locator(".alert.watch").get_by_role("button", name="Out of service").click()
        form.get_by_label("Your name").fill("bob")
        form.get_by_label("Note").fill("being flushed")
        enter_readings(1, level=230, PZ=21)
        gateway.wait_for_status(lambda status: status.alerts.get("alarm"))
        form.get_by_role("button", name="Take out of service").click()
        expect(form.locator(".error")).to_contain_text("above the fixed limit of 420")
        form.get_by_role("button", name="Cancel").click()

        page.locator(".alert.alarm").get_by_role("button", name="Shelve").click()
        form.get_by_label("Your name").fill("bob")
        form.get_by_label("Note").fill("being flushed")
        enter_readings(2, level=230, PZ=41)
        gateway.wait_until_scored(30)
        form.get_by_role("button", name="Shelve").click()  # refused: the dialog still shows 421 m
        expect(form.locator(".error")).not_to_be_empty()
        expect(form.locator(".what")).to_contain_text("441")
        expect(form.get_by_label("Note")).to_have_value("being flushed")
        form.get_by_role("button", name="Shelve").click()
        expect(page.locator(".verdict:not(.calls)")).to_contain_text(
            re.compile("1 alarm, muted.*1 point muted")
        )

        gateway.kill()
        refresh_page(page)
        expect(page.locator(".verdict")).to_contain_text("State unknownlast known: 1 alarm")
        expect(page.locator(".health .normal")).to_have_count(0)
        page.locator(".alert").get_by_role("link", name="PZ").click()
        expect(page.locator(".channel .alert.alarm")).to_be_visible()
        page.get_by_role("link", name="Log").click()
        expect(page.locator("#lost")).to_contain_text("Last known: 1 alarm (PZ)")


def test_the_log_shows_each_entry_once_and_a_person_can_log_out(browser, gateway, monkeypatch):
    readings = [{"channel": "weir", "time": TODAY + minute * MINUTE, "value": 12} for minute in range(200)]
    submit_round(gateway, readings)
    monkeypatch.setattr(logins, "ROUNDS", 1)
    logins.add_login(gateway.site_file.with_name("logins"), "bob", "a long password")
    gateway.site_file.write_text(SITE + 'logins_file = "logins"')
    gateway.reload()
    url = gateway.wait_for_status(lambda status: status.page not in (None, gateway.url)).page
    with browser.new_context() as context:
        page, prompts = context.new_page(), []
        # A DevTools handler replaces the browser's password dialog: it logs in once, and cancels later prompts.
        devtools = context.new_cdp_session(page)

        def handle_auth_challenge(event):
            login = {"response": "ProvideCredentials", "username": "bob", "password": "a long password"}
            reply = {"response": "CancelAuth"} if prompts else login
            prompts.append(event)
            devtools.send(
                "Fetch.continueWithAuth", {"requestId": event["requestId"], "authChallengeResponse": reply}
            )

        devtools.on("Fetch.authRequired", handle_auth_challenge)
        devtools.on(
            "Fetch.requestPaused",
            lambda e: devtools.send("Fetch.continueRequest", {"requestId": e["requestId"]}),
        )
        devtools.send("Fetch.enable", {"handleAuthRequests": True})
        page.goto(url + "#log")
        rows, older = page.locator(".log tbody tr"), page.get_by_role("button", name="Show older")
        expect(rows.first).to_contain_text("page.logins_file from not set to")
        older.evaluate("button => [button.click(), button.click()]")
        expect(rows).to_have_count(200)
        older.click()
        expect(rows).to_have_count(225)

        with page.expect_response(lambda response: response.status == 401):
            page.get_by_role("button", name="Log out").click()
        expect(page.locator("body")).to_contain_text("You are logged out")
        assert page.reload().status == 401  # the browser has forgotten the password


def test_after_a_long_stop_the_page_does_not_wait_for_the_silence_alarm(browser, gateway):
    gateway.stop()
    with open_store(gateway.state, write=True) as store:
        store.database.execute("UPDATE channels SET heard = heard - ?", [30 * DAY])
        store.database.execute("UPDATE scores SET status = 'normal'")  # as a model would have rated them
    with open_page(browser, gateway.start().get_status().page, DESKTOP) as page:
        expect(page.locator(".verdict")).to_contain_text("State unknown3 points silent")
