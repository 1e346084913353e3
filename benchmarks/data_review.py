"""Measures the data review: what it leaves out of the real records, which planted faults it finds, and its CPU time."""

import time
from collections import Counter

import numpy as np

from benchmarks.records import iter_cases
from edge_runtime.readings import Series
from edge_runtime.times import DAY
from trainer.data_review import review_data
from trainer.data_review.review import EXCLUDED_KINDS
from trainer.data_review.survey import survey_data
from trainer.simulate import simulate_dam

EXPECTED_KINDS = {
    "zero": "dead",
    "held": "dead",
    "flicker": "dead",
    "restart": "rezero",
    "joint restart": "rezero",  # all points of a record in one outage, as the gauges of one instrument
    "outage alone": "rezero",  # no fault: each finding is false
    "joint outage about zero": "rezero",  # no fault either, in points whose median is moved to zero
    "times 1000": "unit",
    "feet": "unit",
}


def plant_fault(series, fault, rng, joint_time):
    """Return `series` with `fault` near its middle, and the time from which it should be found.

    A joint fault begins at `joint_time`.
    """
    times, values = series.times, series.values.copy()
    start = int(len(series) * rng.uniform(0.4, 0.7))
    if fault.startswith("joint"):
        start = int(times.searchsorted(joint_time).clip(1, len(series) - 1))
    if EXPECTED_KINDS[fault] == "rezero":
        stop = min(times.searchsorted(times[start] + 270 * DAY), len(series) - 1)
        if fault.endswith("about zero"):
            values -= np.median(values)
        elif fault.endswith("restart"):  # by the point's usual range, to zero
            values -= values[stop]
            values[:stop] += np.ptp(np.quantile(series.values[len(series) // 3 :], [0.05, 0.95]))
        return Series(times, values)[np.r_[:start, stop : len(series)]], times[stop]
    if EXPECTED_KINDS[fault] == "unit":
        values[start:] *= 1000 if fault == "times 1000" else 3.28084
    else:
        run = values[start : max(start + 18, times.searchsorted(times[start] + 120 * DAY))]
        flicker = np.diff(np.unique(values)).min() * rng.integers(0, 2, len(run))
        run[:] = {"zero": 0.01, "held": run[0], "flicker": run[0] + flicker}[fault]
    return Series(times, values), times[start]


def measure_records():
    """Print the findings on each record's last split, as it is and with a fault planted in every point."""
    rng, totals, found = np.random.default_rng(0), Counter(), Counter()
    for case in {case.record: case for case in iter_cases()}.values():
        points = [name for name in case.site.points if len(case.readings.get(name, ())) >= 100]
        findings = review_data(case.site, case.readings).findings
        totals.update(
            points=len(points),
            readings=sum(len(case.readings[name]) for name in points),
            excluded=sum(finding.reading_count for finding in findings if finding.kind in EXCLUDED_KINDS),
            rezeroings=sum(finding.kind == "rezero" for finding in findings),
        )
        joint_time = np.median([np.median(case.readings[name].times) for name in points])
        for fault, kind in EXPECTED_KINDS.items():
            planted = {name: plant_fault(case.readings[name], fault, rng, joint_time) for name in points}
            readings = case.readings | {name: series for name, (series, _) in planted.items()}
            found[fault] += len(
                {
                    finding.channel
                    for finding in review_data(case.site, readings).findings
                    if finding.kind == kind
                    and finding.channel in planted
                    and finding.since - 30 * DAY <= planted[finding.channel][1] <= finding.until + 30 * DAY
                }
            )
    print(f"untouched: {dict(totals)}")
    print(*(f"{fault}: {found[fault] / totals['points']:.0%}" for fault in EXPECTED_KINDS), sep=", ")


def measure_speed():
    """Print the CPU time of the part that training runs, and of all findings, on simulated dams."""
    for copies, spacing in ((5, 7 * DAY), (50, 7 * DAY), (5, DAY // 24)):
        dam = simulate_dam("gravity", years=10, step=min(spacing, DAY), spacing=spacing, copies=copies)
        site, durations = dam.site, []
        for run_review in (review_data, survey_data):
            start = time.process_time()
            run_review(site, dam.readings)
            durations.append(f"{run_review.__name__} {time.process_time() - start:.1f} s")
        print(
            f"{len(site.points)} points, {len(dam.readings[site.points[0]])} readings each:",
            *durations,
            flush=True,
        )


if __name__ == "__main__":
    measure_speed()
    measure_records()
