"""An inspection on a phone that loses contact, on a real gateway."""

from playwright.sync_api import expect

from tests.support.browser import PHONE, browser, fits_viewport, open_page, refresh_page
from tests.support.surveillance import SITE, simulate_photo

__all__ = ["browser"]


def test_a_finding_with_a_photo_survives_a_reload_and_an_outage(browser, broker, start_gateway):
    gateway = start_gateway("--broker", broker.url, site=SITE + "[page]\nport = 0")
    with open_page(browser, gateway.wait_for_status(lambda status: status.page).page, PHONE) as page:
        expect(page.locator(".modes > li")).to_contain_text("not fully knowninternal-erosion")
        expect(page.locator(".due > li")).to_contain_text(["overduetoe", "overdueweir"])
        page.get_by_role("link", name="Inspect").tap()
        toe, spillway = page.locator(".inspection ol > li").nth(0), page.locator(".inspection ol > li").nth(1)
        spillway.get_by_role("button", name="normal").tap()
        toe.get_by_role("button", name="alarm").tap()
        toe.locator("textarea").fill("<b>sand boil</b>")
        photo = {"name": "toe.jpg", "mimeType": "image/jpeg", "buffer": simulate_photo()}
        toe.locator("[type=file]").set_input_files(photo)
        expect(toe.locator("canvas")).to_be_visible()
        page.reload()
        expect(toe.locator("canvas")).to_be_visible()
        assert fits_viewport(page)

        page.context.set_offline(True)
        page.get_by_label("Your name").fill("Ada")
        page.get_by_role("button", name="Save").tap()
        expect(page.locator("#unsent p")).to_contain_text(["Inspection of 2 items", "1 photo"])
        page.context.set_offline(False)
        refresh_page(page)
        card = page.locator(".alert")
        expect(card).to_contain_text("toe: <b>sand boil</b> (found by Ada)")
        expect(card.locator(".action")).to_contain_text("Call the chief engineer.")
        expect(page.locator(".modes > li")).to_contain_text("▲alarminternal-erosion")
        response = page.request.get(page.url.partition("#")[0] + card.locator("img").get_attribute("src"))
        assert (response.headers["content-type"], response.body()[:2]) == ("image/jpeg", b"\xff\xd8")

        card.get_by_role("button", name="Close the finding").tap()
        page.locator("dialog textarea").fill("ringed with sandbags")
        page.locator("dialog .primary").tap()
        expect(card).to_have_count(0)
