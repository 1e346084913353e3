"""The views of several channels, from an archive to the page."""

import math

import numpy as np
import pytest
import requests
from playwright.sync_api import expect

from edge_runtime.errors import SiteError
from edge_runtime.protocol.description import decode_site, encode_site
from edge_runtime.readings import Reading
from edge_runtime.site.file import parse_site
from edge_runtime.store.downsampling import MEASURED, TIME
from edge_runtime.store.sampling import read_latest_rows
from edge_runtime.times import DAY, HOUR, NEVER
from edge_runtime.views.plan import build_projections
from edge_runtime.views.profile import compute_reservoir_polygon
from tests.support import views
from tests.support.browser import PHONE, browser, fits_viewport, open_page
from tests.support.gateway_harness import GatewayHarness
from tests.support.views import LEVELS, SITE_TEXT, START, TIMES, YEARS

__all__ = ["browser"]
DERIVED_CHANNELS = """
[channels.largest]
role = "point"
formula = "largest_displacement(I)"
[channels.strain]
role = "point"
formula = "largest_shear_strain('I')"
limits = { high = 0.2 }
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    path = tmp_path_factory.mktemp("views") / "db"
    views.write_archive(path, views.simulate_scores())
    with views.serve_page(views.ArchivePage(path)) as page_url:
        yield page_url


@pytest.fixture
def get_view(url):
    return lambda view, **query: requests.get(f"{url}api/{view}", query).json()


def test_a_failure_mode_gives_its_channels_calibrated_and_as_departures(get_view):
    weir, piezometer, level = get_view("comparison", mode="internal erosion")["lines"]
    assert weir["time"] == TIMES.tolist()
    assert piezometer["departure"] == piezometer["scaled"] == pytest.approx(YEARS**2 / 8, abs=1e-5)
    assert level["measured"] == pytest.approx(LEVELS)


def test_many_channels_are_sampled_without_losing_a_sparse_reading(get_view):
    comparison = get_view("comparison", profile="I")
    assert (len(comparison["lines"]), comparison["sample_interval"]) == (12, 4 * DAY)
    line = next(line for line in comparison["lines"] if line["name"] == "I 8 A")
    assert line["measured"] == pytest.approx(3 * YEARS, abs=1e-5)


def test_latest_rows_equal_a_direct_search_inside_and_outside_the_outline(tmp_path):
    rng, names = np.random.default_rng(0), ["weir", "PZ1", "PZ2"]
    score = views.simulate_scores()[0]
    times = {name: np.unique(START + rng.integers(0, 2000, 20 * 5**i) * HOUR) for i, name in enumerate(names)}
    scores = [
        score._replace(point=name, time=time, measured=time)
        for name in names
        for time in times[name].tolist()
    ]
    views.write_archive(tmp_path / "db", scores)
    with views.ArchivePage(tmp_path / "db").open_archive() as archive:
        for first, last in np.sort(START + rng.integers(-50, 2100, (60, 2)) * HOUR).tolist():
            expected = [max((t for t in times[name] if first <= t <= last), default=np.nan) for name in names]
            rows = read_latest_rows(archive, [*names, "unknown"], first, last)
            np.testing.assert_array_equal(rows[:, [TIME, MEASURED]].T, [[*expected, np.nan]] * 2)


def test_the_response_has_each_year_and_recovers_the_expected_curve(get_view):
    response = get_view("response", channel="weir")
    assert response["level"] == pytest.approx(LEVELS)
    assert list(response["year_colours"]) == ["2015", "2016", "2017", "2018", "2019"]
    assert response["year"].count(2015) == 27
    true_curve = (np.array(response["curve_level"]) - 110) ** 2 / 20
    assert response["curve_expected"] == pytest.approx(true_curve, abs=0.05)


def test_an_inclinometer_is_summed_from_the_bottom_against_its_base(get_view):
    query = {"name": "I", "at": TIMES[52], "base": TIMES[26] + DAY}
    years, profile = YEARS[26], get_view("profile", **query)
    (survey,) = profile["surveys"]
    assert (profile["coordinates"], profile["base_time"]) == ([12, 10, 8, 6, 4, 2], TIMES[26])
    assert survey["measured"] == pytest.approx([0, 0] + [5 * years] * 4)
    assert survey["direction"] == pytest.approx([None] * 2 + [90 + math.degrees(math.atan2(4, 3))] * 4)
    (survey,) = get_view("profile", **query, accumulation="incremental", component="b")["surveys"]
    assert survey["measured"] == pytest.approx([0, 0, 4 * years, 0, 0, 0])
    (survey,) = get_view("profile", name="I", at=TIMES[52], component="a")["surveys"]
    assert survey["upper"] == pytest.approx(np.sqrt(np.arange(1, 7)))


def test_a_section_has_the_reservoir_against_its_upstream_face(get_view):
    newest = get_view("profile", name="section")["surveys"][0]
    assert (newest["time"], newest["notable_index"]) == (TIMES[-1], 2)
    assert newest["reservoir"][-1] == pytest.approx([2 * (LEVELS[-1] - 100), LEVELS[-1]])
    assert compute_reservoir_polygon(views.OUTLINE, 131)[-2:].tolist() == [[60, 130], [60, 131]]
    assert not len(compute_reservoir_polygon(views.OUTLINE, math.nan))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("comparison?zone=x", "no zone 'x'"),
        ("response?channel=x", "no channel 'x'"),
        ("profile?name=I&at=soon", "`at` must be a time"),
        ("profile?name=I&base=0", "no survey in the 3 years"),
        ("profile?name=I&component=c", "no component 'c'"),
    ],
)
def test_a_bad_address_names_its_fault(url, query, message):
    response = requests.get(f"{url}api/{query}")
    assert response.status_code == 400 and message in response.text


@pytest.mark.parametrize(
    ("positions", "expected_x"),
    [
        ([(40, 0), (140, 9), (300, 2)], [40, 140, 300]),
        ([(0, 40), (9, 140), (2, 300)], [40, 140, 300]),
        ([(5030, 7040), (5060, 7080), (5090, 7120)], [0, 50, 100]),
    ],
)
def test_a_plan_keeps_coordinates_that_already_follow_the_dam(positions, expected_x):
    channels = "".join(
        f'P{i} = {{ role = "point", position = {list(p)} }}\n' for i, p in enumerate(positions)
    )
    site = parse_site(f'name = "dam"\ntimezone = "UTC"\n[channels]\n{channels}')
    (plan,) = build_projections(site, site.points)
    assert plan.x == pytest.approx(expected_x)


def test_a_gateway_derives_largest_displacement_and_shear_strain_and_follows_an_edit(tmp_path):
    increments = {"I 8 A": 3.0, "I 8 B": 4.0, "I 2 A": 3.0, "I 2 B": -4.0}
    names = [*views.DEPTHS, *views.PAIRED.values()]
    with GatewayHarness(tmp_path, SITE_TEXT + DERIVED_CHANNELS) as harness:

        def read_derived_values():
            harness.run_until_idle()
            return [
                harness.store.archive.get_series(name, NEVER).values.item() for name in ("largest", "strain")
            ]

        harness.ingest_readings([Reading(name, START, increments.get(name, 0.0)) for name in names])
        assert read_derived_values() == pytest.approx([6, 0.25])
        assert "strain" in {channel for _, channel in harness.open_alerts}
        assert decode_site(encode_site(harness.site)).profiles == harness.site.profiles
        harness.restart_gateway(SITE_TEXT.replace('"incremental"', '"cumulative"') + DERIVED_CHANNELS)
        assert read_derived_values() == pytest.approx([5, 0.25])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("PZ1 = 55.0", "PZ9 = 55.0", "profiles.section: 'PZ9' is not in"),
        ("PZ1 = 55.0", "weir = 55.0", "profiles.section: its channels must have one unit"),
        ("PZ1 = 55.0", "PZ1 = nan", "profiles.section: the coordinates"),
        ('"I 2 A" = 2.0', '"I 2 A" = 4.0', "same coordinate"),
        ('"I 2 A" = "I 2 B"', "", "`paired` must name"),
        ('unit = "mm"', 'unit = "kPa"', "the unit must be one of"),
        ("displacement(I)", "displacement(section)", "channels.largest.formula: 'section' must be a profile"),
    ],
)
def test_an_invalid_profile_is_refused(old, new, message):
    with pytest.raises(SiteError, match=message):
        parse_site((SITE_TEXT + DERIVED_CHANNELS).replace(old, new))


def test_each_view_is_one_tap_away_on_a_phone_and_has_an_address(browser, url):
    with open_page(browser, f"{url}#views", PHONE) as page:
        expect(page.locator("figure").first).to_contain_text("▲2 alarm✓3 normal")
        expect(page.locator("figure").first).to_contain_text("12 points without a position.I 8 A ▲alarm")
        page.get_by_role("link", name="core").tap()
        page.get_by_role("button", name="Departure").tap()
        page.get_by_role("button", name="Remove PZ1").tap()
        page.reload()
        expect(page.locator(".lines a")).to_have_text(["PZ2", "PZ3", "PZ4"])
        expect(page.locator("figcaption b")).to_have_text("Measured minus expected (m)")
        assert fits_viewport(page)

        page.get_by_role("link", name="PZ3").tap()
        page.get_by_role("link", name="Against the level").tap()
        expect(page.locator("path.dots")).to_have_count(5)
        assert fits_viewport(page)

        page.go_back()
        page.get_by_role("link", name="Profile section").tap()
        expect(page.locator("p.readout")).to_contain_text("PZ3 · station 95 m")
        page.get_by_label("Add a date").fill("2015-06-01")
        expect(page.locator("path.shape")).to_have_count(5)
        assert fits_viewport(page)
