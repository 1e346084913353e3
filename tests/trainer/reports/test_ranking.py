"""What leads the periodic report: rank, groups, worst readings and true starts, on the simulated arch dam."""

import re
from datetime import UTC, date

import numpy as np
import pandas as pd
import pytest
import tomli_w

from edge_runtime.readings import Series
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, YEAR, to_millis
from trainer.reports.periodic.findings import Findings
from trainer.reports.periodic.page import write_periodic_report
from trainer.reports.periodic.period import Period, PeriodRequest
from trainer.reports.periodic.record import ReportRecord, build_record_from_files
from trainer.simulate import inject_step
from trainer.simulate.dam import SimulatedDam

FIRST = to_millis(date(2021, 1, 1), UTC)
TIMES = FIRST + np.arange(-5 * 52, 52) * 7 * DAY
WEEKS = (TIMES - FIRST) // (7 * DAY)


def build_findings(departures, channels=None, creep=(), emergency="", **site_keys):
    """Return the findings for points with a band of ±1, which are in alarm where they depart by more than 2."""
    rng, readings, scores = np.random.default_rng(0), {}, []
    for name, departure in departures.items():
        expected = 10 + (name in creep) * (TIMES - FIRST) / YEAR
        measured = expected + departure + rng.normal(0, 0.2, len(TIMES))
        readings[name] = Series(TIMES, measured)
        alarm = ("alarm", "accelerating at +1 mm/day", "acceleration") if name == emergency else None
        scores += [
            Score(time, name, value, mean, mean - 1, mean + 1, value, *verdict)
            for time, value, mean in zip(TIMES.tolist(), measured, expected, strict=True)
            for verdict in [
                (alarm or ("alarm", "one reading does not end an alarm", "step"))
                if abs(value - mean) > 2
                else ("normal",)
            ]
        ]
    tables = {name: {"role": "point", "unit": "mm"} | (channels or {}).get(name, {}) for name in departures}
    site = parse_site(tomli_w.dumps({"name": "alto", "timezone": "UTC", "channels": tables} | site_keys))
    return Findings(
        ReportRecord(
            site=site,
            period=Period(FIRST, int(TIMES[-1]) + DAY),
            event=None,
            readings=readings,
            scores=pd.DataFrame(scores),
            flagged_since={},
            model=None,
        )
    )


def build_pulse(size, first_week, last_week=52):
    return size * ((first_week <= WEEKS) & (last_week >= WEEKS))


def read_summary(findings, directory):
    write_periodic_report(findings, directory / "r.html", FIRST, 0)
    summary = (directory / "r.html").read_text().split('id="summary"')[1].split("</section>")[0]
    return " ".join(re.sub("<[^>]*>", " ", summary).split())


def test_months_of_alarm_at_a_record_flow_outrank_short_and_safe_alarms(tmp_path):
    findings = build_findings(
        {
            "quiet": 0,
            "late": build_pulse(3, 50),
            "safe": build_pulse(-4, 30),
            "weir": build_pulse(3, 18, 35) + build_pulse(4, 25, 25),
        },
        {"weir": {"unit": "l/s"}, "safe": {"danger": "up"}},
    )
    summary = read_summary(findings, tmp_path)
    points = pd.read_csv(tmp_path / "r-points.csv").set_index("point")
    assert points["rank"].sort_values().index[[0, -1]].tolist() == ["weir", "quiet"]
    assert sorted(points["rank"]) == [1, 2, 3, 4] and points.status["weir"] == "review"
    assert re.search(r"Worst on 2021-06-25: 1[67]\.\d+ l/s.*highest on record", points.reasons["weir"])
    assert "In alarm in the period, 2 at its end 3" in summary and "one reading" not in summary


def test_an_emergency_leads_even_after_it_has_ended(tmp_path):
    findings = build_findings({"gross": build_pulse(50, 0), "toe": build_pulse(3, 9, 9)}, emergency="toe")
    assert [(point.name, point.label) for point in findings.points_by_rank] == [
        ("toe", "emergency"),
        ("gross", "alarm"),
    ]
    write_periodic_report(findings, tmp_path / "r.html", FIRST, 0)
    header = (tmp_path / "r.html").read_text().partition("<header>")[2].partition("<nav>")[0]
    assert "Emergency. The movement of toe" in " ".join(re.sub("<[^>]*>", " ", header).split())


@pytest.mark.parametrize("by_position", [False, True])
def test_neighbours_with_one_finding_share_a_row(tmp_path, by_position):
    names = list("abcdefghijkl") if by_position else [f"EX-{number}" for number in range(1, 13)]
    creeping, alarmed = names[:4], names[5:8]
    departures = {name: build_pulse(4, 20) * (name in (*alarmed, names[-1])) for name in names}
    positions = {name: {"position": [20 * index, 0]} for index, name in enumerate(names) if by_position}
    findings = build_findings(departures, positions, creeping)
    assert [sorted(point.name for point in group.points) for group in findings.groups[:3]] == [
        alarmed,
        names[-1:],
        creeping,
    ]
    assert {point.grade for point in findings.groups[2].points} == {"review"}
    summary = read_summary(findings, tmp_path)
    assert "3 neighbouring points were in alarm together" in summary
    assert re.search("4 neighbouring points move the same way.*highest on record was read at 4", summary)


def test_an_old_alarm_has_the_same_start_in_every_report(dam, tmp_path):
    readings = dam.readings | {"crest": inject_step(dam.readings["crest"], dam.trained_until + 30 * DAY, 15)}
    _, history_file = SimulatedDam(dam.site_file.read_text(), readings, {}).write_files(tmp_path)
    starts = set()
    for first in (date(2021, 6, 1), date(2022, 11, 1)):
        request = PeriodRequest(first, first.replace(day=30))
        record = build_record_from_files(dam.site, [history_file], dam.model, request, None, FIRST)
        starts.add(Findings(record).points_by_rank[0].reasons[0].split(".")[0])
    assert len(starts) == 1 and re.fullmatch(r"In alarm, and flagged since 2021-0[12]-\d\d", starts.pop())


@pytest.mark.parametrize(("direction", "expected_first"), [("up", "uplift"), ("down", "crest")])
def test_evidence_of_a_failure_mode_outranks_a_slightly_larger_alarm(direction, expected_first):
    findings = build_findings(
        {"crest": build_pulse(5, 10, 20), "uplift": build_pulse(4, 10, 20)},
        failure_modes={"sliding": {"channels": ["uplift"], "directions": {"uplift": direction}}},
    )
    assert findings.points_by_rank[0].name == expected_first
